//! Runs `burn-embed` on a tiny seeded model.

#[path = "../../pipelines/tests/embed_suite/mod.rs"]
mod suite;

const PROGRAM: &str = env!("CARGO_BIN_EXE_burn-embed");

#[test]
fn candle_writes_the_same_file_and_gives_the_same_bits() -> anyhow::Result<()> {
    assert_same_in_candle(&suite::Sandbox::new(), "model", &suite::TEXTS)?;
    for case in suite::settings::Answers::load().cases {
        // A prompt would change the ids that candle is given here.
        if !case.name.contains("prompt") {
            println!("{}", case.name);
            let sandbox = suite::settings::edited(&case.edits);
            assert_same_in_candle(&sandbox, "edited", &["the cat sat on mat", "dog"])?;
        }
    }
    Ok(())
}

/// Runs the program on `texts`, which are whole words of the vocabulary, and then candle's model.
fn assert_same_in_candle(
    sandbox: &suite::Sandbox,
    model: &str,
    texts: &[&str],
) -> anyhow::Result<()> {
    use candle_models::bert::{Embedder, QBert};
    use quantlane_example_pipelines::embed::{Batch, Metadata};
    use serde_json::Value;

    let mut command = sandbox.command(model);
    let output = command
        .args(["--json", "--save", "saved"])
        .args(texts)
        .output()?;
    assert!(output.status.success(), "{output:?}");
    let saved = std::fs::read(sandbox.path().join("saved"))?;
    let file = quantlane_candle::ModelFile::from_bytes(&saved)?;
    let metadata = Metadata::from_saved(
        |name| file.text(name).ok(),
        |name| Ok(file.tensor(name)?.to_vec1()?),
    )?;

    let tokenizer: Value = serde_json::from_str(file.text("tokenizer.json")?)?;
    let ids = |text: &&str| -> Vec<u32> {
        let id = |word: &str| tokenizer["model"]["vocab"][word].as_u64().unwrap() as u32;
        let text = format!("[CLS] {} [SEP]", text.to_lowercase());
        text.split(' ').map(id).collect()
    };
    let batch = Batch::pack(&texts.iter().map(ids).collect::<Vec<_>>(), &metadata.config)?;
    let in_candle = metadata.embed(&QBert::from_file(&file, &metadata.config)?, &batch)?;
    let mut in_burn = Vec::new();
    for line in str::from_utf8(&output.stdout)?.lines() {
        let embedding = serde_json::from_str::<Value>(line)?["embedding"].take();
        in_burn.extend(serde_json::from_value::<Vec<f32>>(embedding)?);
    }
    assert_eq!(in_candle, in_burn);

    let weights = sandbox.path().join(model).join("model.safetensors");
    let float = Embedder::load(&metadata.config, &weights)?;
    let mut from_candle = float.quantize(quantlane_candle::Recipe::new())?.to_file()?;
    for (name, text) in metadata.texts() {
        from_candle.insert_text(name, text)?;
    }
    for (name, _) in metadata.vectors() {
        from_candle.insert_tensor(&name, &file.tensor(&name)?)?;
    }
    assert!(from_candle.to_bytes()? == saved);
    Ok(())
}
