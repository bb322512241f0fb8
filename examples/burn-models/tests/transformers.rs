//! Runs Burn's programs on a tiny ViT, RoBERTa and reranker.

#[path = "../../pipelines/tests/transformer_suite/mod.rs"]
mod suite;

const CLASSIFY: &str = env!("CARGO_BIN_EXE_burn-classify");
const EMBED: &str = env!("CARGO_BIN_EXE_burn-embed");
const RERANK: &str = env!("CARGO_BIN_EXE_burn-rerank");

#[test]
fn candle_writes_the_same_vit_and_gives_the_same_bits() -> anyhow::Result<()> {
    use quantlane_example_pipelines::classify::{Pixels, VitConfig};
    use quantlane_example_pipelines::hub::Source;

    let sandbox = suite::Sandbox::new(CLASSIFY, "vit");
    let source = Source::resolve(sandbox.path("model").to_str().unwrap())?;
    let config = VitConfig::fetch(&source)?;
    let photo = Pixels {
        values: (0..588).map(|at| (at % 23) as f32 / 11.0 - 1.0).collect(),
        shape: [1, 3, 14, 14],
    };
    let [in_candle, in_burn] = [candle_models::vit::open, burn_models::vit::open].map(|open| {
        let mut model = open(config.read_checkpoint(&source.weights()?)?, &config)?;
        model.quantize(&mut std::iter::empty())?;
        anyhow::Ok((model.run(&photo)?, model.to_file()?.to_bytes()?))
    });
    assert!(in_candle? == in_burn?);
    Ok(())
}

#[test]
fn candle_gives_the_same_bits_from_its_saved_reranker() -> anyhow::Result<()> {
    use quantlane_example_pipelines::embed::{Batch, Config};

    let sandbox = suite::Sandbox::new(RERANK, "reranker");
    assert_eq!(
        sandbox.run("--model model --save saved", &[]).status,
        Some(0)
    );
    let mut config = Config::load(sandbox.path("model/config.json"))?;
    // The saved table has the positions of both token types.
    config.max_position_embeddings *= 2;
    let batch = Batch::pack(&[vec![2, 7, 3, 8, 9, 3], vec![2, 6, 3]], &config)?;
    let [in_candle, in_burn] = [candle_models::reranker::open, burn_models::reranker::open]
        .map(|open| open(quantlane::ModelFile::load(sandbox.path("saved"))?, &config)?.run(&batch));
    assert_eq!(in_candle?, in_burn?);
    Ok(())
}
