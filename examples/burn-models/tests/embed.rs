//! Runs `burn-embed` on a tiny seeded model.

#[path = "../../pipelines/tests/embed_suite/mod.rs"]
mod suite;

const PROGRAM: &str = env!("CARGO_BIN_EXE_burn-embed");

#[test]
fn candle_writes_the_same_file_and_runs_this_one() -> anyhow::Result<()> {
    use candle_models::bert::{Bert, QBert};
    use quantlane_example_pipelines::embed::{Batch, Encoder, Metadata};

    let sandbox = suite::Sandbox::new();
    let in_burn = sandbox.embed("model", &["--save", "saved"]).quiet();
    let saved = std::fs::read(sandbox.path().join("saved"))?;
    let file = quantlane_candle::ModelFile::from_bytes(&saved)?;
    let metadata = Metadata::from_texts(|name| file.text(name).ok())?;

    let batch = Batch::pack(&suite::TEXTS.map(suite::tiny::ids), &metadata.config)?;
    let in_candle = QBert::from_file(&file, &metadata.config)?.embed(&batch)?;
    let in_candle: Vec<_> = in_candle.into_iter().map(f64::from).collect();
    // Each framework normalizes with its own sum, so the last bit may differ.
    suite::assert_close(&in_candle, &in_burn.embeddings().concat(), 2e-7);

    let model = Bert::load(
        &metadata.config,
        sandbox.path().join("model/model.safetensors"),
    )?;
    let mut from_candle = QBert::from_float(&model)?.to_file()?;
    for (name, text) in metadata.texts() {
        from_candle.insert_text(name, text)?;
    }
    assert!(from_candle.to_bytes()? == saved);
    Ok(())
}
