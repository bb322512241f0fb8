//! The arguments and the output of the programs that quantize an unchanged ResNet-18.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use image::RgbImage;
use quantlane_example_support::destination::Kind;
use quantlane_example_support::photo::SAMPLES;

use super::card::Card;
use super::photos::Reader;
use super::report::Answer;
use super::{Pixels, default_calibration};
use crate::cli;
use crate::hub::Source;

/// From a photo to its logits.
pub type Classifier = Box<dyn Fn(&Pixels) -> Result<Vec<f32>>>;

/// From a checkpoint and some photos to calibrate on, to a file. It gives the model that it saved, and that one loaded.
type Steps = fn(&Path, &[Pixels], &Path) -> Result<[Classifier; 2]>;

/// Quantizes an unchanged ResNet-18, saves it, loads it, and prints the five best classes of each photo
#[derive(Parser)]
#[command(version)]
struct Args {
    /// Photos, or folders to search for them [default: an embedded photo]
    #[arg(value_name = "PHOTO|FOLDER")]
    inputs: Vec<PathBuf>,
    /// A ResNet-18 in timm's layout: a name on the Hugging Face Hub, or a folder
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: String,
    /// Keep the int8 model in this new file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Let --save overwrite a file
    #[arg(long, requires = "save")]
    force: bool,
    /// Print one JSON object for each photo
    #[arg(long)]
    json: bool,
}

/// Runs the program called `name` on this process's arguments.
pub fn tour(name: &'static str, steps: Steps) -> ExitCode {
    cli::finish(run(&cli::parse(name), steps))
}

fn run(args: &Args, steps: Steps) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let file = args
        .save
        .clone()
        .unwrap_or_else(|| scratch.path().join("int8"));
    Kind {
        name: "a model",
        model: true,
        tensors: &[],
    }
    .check(&file, true)?;
    ensure!(
        args.force || !file.exists(),
        "{file:?} exists; --force overwrites it"
    );

    let source = Source::resolve(&args.model)?;
    let card = Card::of_timm(&source)?;
    let [saved, loaded] = steps(
        &source.weights()?,
        &Vec::from_iter(default_calibration(&card.preprocess)),
        &file,
    )?;
    let classify = |input: &str, photo: &RgbImage| {
        let pixels = card.preprocess.apply(photo);
        let logits = loaded(&pixels)?;
        ensure!(
            logits == saved(&pixels)?,
            "the loaded model answers differently"
        );
        let answer = Answer::new(input, &logits, card.scoring)?;
        if args.json {
            answer.write_json(io::stdout())
        } else {
            answer.write_text(io::stdout(), &card)
        }
    };
    let mut reader = Reader::default();
    cli::until_closed(|| match &args.inputs[..] {
        [] => classify(SAMPLES[0].name, &SAMPLES[0].decode()?),
        inputs => inputs.iter().try_for_each(|input| {
            reader
                .photos(input)
                .try_for_each(|(path, photo)| classify(&path.to_string_lossy(), &photo))
        }),
    })?;
    reader.finish()
}
