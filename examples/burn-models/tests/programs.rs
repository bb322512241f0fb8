//! Runs Burn's programs on tiny models, and holds its networks against candle's.

#[path = "../../pipelines/tests/programs/mod.rs"]
mod suite;

use anyhow::Result;
use quantlane::ModelFile;
use quantlane_example_pipelines::classify::{self, Architecture, Pixels, Preprocess, VitConfig};
use quantlane_example_pipelines::embed::{Batch, Config, read_bert};
use quantlane_example_pipelines::hub::Source;
use quantlane_example_pipelines::model::{Model, Open};

use suite::Sandbox;
use suite::classify::tiny::{Kind, Tiny};

const CLASSIFY: &str = env!("CARGO_BIN_EXE_burn-classify");
const EMBED: &str = env!("CARGO_BIN_EXE_burn-embed");
const RERANK: &str = env!("CARGO_BIN_EXE_burn-rerank");

macro_rules! in_both {
    ($network:ident) => {
        [
            candle_models::open::<candle_models::$network>,
            burn_models::open::<burn_models::$network>,
        ]
    };
}

/// Once `prepare` has run, both write the same file, and give the same bits before and after saving.
fn assert_same<C, I>(
    frameworks: [Open<C, I>; 2],
    (file, config): (ModelFile, &C),
    prepare: impl Fn(&mut dyn Model<I>) -> Result<()>,
    input: &I,
) -> Result<()> {
    let [in_candle, in_burn] = frameworks.map(|open| {
        let mut model = open(file.clone(), config)?;
        prepare(&mut *model)?;
        let (output, saved) = (model.run(input)?, model.to_file()?.to_bytes()?);
        assert_eq!(
            open(ModelFile::from_bytes(&saved)?, config)?.run(input)?,
            output
        );
        anyhow::Ok((output, saved))
    });
    assert!(in_candle? == in_burn?);
    Ok(())
}

fn quantize<I>(model: &mut dyn Model<I>) -> Result<()> {
    model.quantize(&mut std::iter::empty())
}

fn batch(config: &Config) -> Result<Batch> {
    Batch::pack(&[vec![2, 7, 3, 8, 9, 3], vec![2, 6, 3]], config)
}

#[test]
fn candle_has_the_same_resnet() -> Result<()> {
    let tiny = Tiny::new(Kind::Bottleneck);
    let file = classify::read_resnet(&Sandbox::with_resnet(&tiny).path("model/model.safetensors"))?;
    let architecture = Architecture::of(&file)?;
    let preprocess: Preprocess = suite::read(&tiny.config["pretrained_cfg"]);
    let calibrate = |model: &mut dyn Model<Pixels>| {
        for (pattern, recipe) in classify::recipes(&architecture) {
            model.configure(pattern, recipe)?;
        }
        model.quantize(&mut classify::default_calibration(&preprocess))
    };
    let photo = preprocess.apply(&suite::classify::photo(0));
    assert_same(in_both!(ResNet), (file, &architecture), calibrate, &photo)
}

#[test]
fn candle_has_the_same_vit() -> Result<()> {
    let sandbox = Sandbox::new(CLASSIFY, "vit");
    let source = Source::Folder(sandbox.path("model"));
    let config = VitConfig::fetch(&source)?;
    let file = config.read_checkpoint(&source.weights()?)?;
    let photo = Pixels {
        values: (0..588).map(|at| (at % 23) as f32 / 11.0 - 1.0).collect(),
        shape: [1, 3, 14, 14],
    };
    assert_same(in_both!(Vit), (file, &config), quantize, &photo)
}

#[test]
fn candle_has_the_same_bert() -> Result<()> {
    for sandbox in [Sandbox::bert(), Sandbox::new(EMBED, "sentence")] {
        let config = Config::load(sandbox.path("model/config.json"))?;
        let file = read_bert(&config, &sandbox.path("model/model.safetensors"))?;
        assert_same(in_both!(Bert), (file, &config), quantize, &batch(&config)?)?;
    }
    Ok(())
}

#[test]
fn candle_gives_the_same_bits_from_a_saved_reranker() -> Result<()> {
    let sandbox = Sandbox::new(RERANK, "reranker");
    assert_eq!(
        sandbox.run("--model model --save saved", &[]).status,
        Some(0)
    );
    let mut config = Config::load(sandbox.path("model/config.json"))?;
    // The saved table has the positions of both token types.
    config.max_position_embeddings *= 2;
    let file = ModelFile::load(sandbox.path("saved"))?;
    assert_same(
        in_both!(Reranker),
        (file, &config),
        |_| Ok(()),
        &batch(&config)?,
    )
}
