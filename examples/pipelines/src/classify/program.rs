//! The command line of `candle-classify` and `burn-classify`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use image::RgbImage;
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator, ProgressStyle};
use quantlane_example_support::photo::{MAX_JPEG_PIXELS, MAX_PIXELS, SAMPLES};

use super::calibration::Contrast;
use super::card::Card;
use super::photos::Reader;
use super::report::Answer;
use super::resnet::ResNet;
use super::vit::Vit;
use super::{Architecture, Pixels, Preprocess, VitConfig, default_calibration};
use crate::cli::{self, ModelArgs};
use crate::hub::Source;
use crate::model::{Description, Found, Models, Open};

const DEFAULT_MODEL: &str = "timm/resnet18.a1_in1k";

/// Prints the five best classes of each photo, from a ResNet or a ViT that runs in int8
#[derive(Parser)]
#[command(version, after_help = format!(
    "The default model is {DEFAULT_MODEL}. Photos are JPEG of at most {} megapixels, or PNG or \
     WebP of at most {}. One that cannot be read is named and skipped, and the exit status is \
     then 1.",
    MAX_JPEG_PIXELS / 1_000_000,
    MAX_PIXELS / 1_000_000
))]
struct Args {
    /// Photos, or folders to search for them [default: an embedded photo]
    #[arg(value_name = "PHOTO|FOLDER")]
    inputs: Vec<PathBuf>,
    /// Calibrate on the photos in this folder; otherwise a ResNet uses crops of the embedded ones,
    /// and a ViT needs none
    #[arg(long, value_name = "FOLDER", conflicts_with = "f32")]
    calibrate: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArgs,
}

/// Runs the program called `name` on this process's arguments.
pub fn main(
    name: &'static str,
    resnet: Open<Architecture, Pixels>,
    vit: Open<VitConfig, Pixels>,
) -> ExitCode {
    cli::finish(run(&cli::parse(name), resnet, vit))
}

fn run(
    args: &Args,
    resnet: Open<Architecture, Pixels>,
    vit: Open<VitConfig, Pixels>,
) -> Result<()> {
    args.model.check(&ResNet::SAVED)?;
    let mut reader = Reader::default();
    let loaded = args.model.source(DEFAULT_MODEL).and_then(|source| {
        ensure!(
            args.calibrate.is_none() || !matches!(source, Source::Saved(_)),
            "--calibrate needs f32 weights, but a saved file like {source} is calibrated already"
        );
        match Vit::is_at(&source)? {
            true => load::<Vit>(args, source, &mut reader, vit, false),
            false => load::<ResNet>(args, source, &mut reader, resnet, true),
        }
    });
    let (models, card) = loaded.map_err(|error| args.model.name_once(error))?;
    cli::until_closed(|| classify_all(args, &mut reader, models, &card))?;
    reader.finish()
}

fn load<D: Description + AsRef<Card>>(
    args: &Args,
    source: Source,
    reader: &mut Reader,
    open: Open<D::Config, Pixels>,
    needs_samples: bool,
) -> Result<(Models<Pixels>, Card)> {
    let found = Found::<D>::new(source)?;
    let card = found.description.as_ref().clone();
    let load = |samples: &mut dyn Iterator<Item = Pixels>| found.load(&args.model, open, samples);
    let models = match &args.calibrate {
        Some(folder) => calibrate(folder, reader, &card.preprocess, load)?,
        None if needs_samples => {
            load(&mut default_calibration(&card.preprocess).progress_with(progress_bar()?))?
        }
        None => load(&mut std::iter::empty())?,
    };
    Ok((models, card))
}

fn classify_all(
    args: &Args,
    reader: &mut Reader,
    mut models: Models<Pixels>,
    card: &Card,
) -> Result<()> {
    let (mut inputs, mut agreed) = (0, 0);
    let mut classify = |input: &str, photo: &RgbImage| {
        let (logits, float) = models.run(&card.preprocess.apply(photo))?;
        let answer = Answer::new(input, &logits, card.scoring)?;
        if let Some(float) = float {
            inputs += 1;
            agreed +=
                usize::from(answer.best() == Answer::new(input, &float, card.scoring)?.best());
        }
        match args.model.json {
            true => answer.write_json(io::stdout()),
            false => answer.write_text(io::stdout(), card),
        }
    };
    if args.inputs.is_empty() {
        classify(SAMPLES[0].name, &SAMPLES[0].decode()?)?;
    }
    for input in &args.inputs {
        for (path, photo) in reader.photos(input) {
            classify(&path.to_string_lossy(), &photo)?;
        }
    }
    if let Some(costs) = models.costs(inputs) {
        let share = 100.0 * agreed as f64 / inputs as f64;
        let agreement = format!("int8 picks f32's class for {agreed} of {inputs} ({share:.1}%)");
        args.model.print_comparison(&agreement, costs)?;
    }
    Ok(())
}

fn progress_bar() -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("calibrating on photo {pos}")?;
    Ok(ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear))
}

/// Gives the photos in `folder` to `quantize`.
fn calibrate<M>(
    folder: &Path,
    reader: &mut Reader,
    preprocess: &Preprocess,
    quantize: impl FnOnce(&mut dyn Iterator<Item = Pixels>) -> Result<M>,
) -> Result<M> {
    let mut photos = reader.photos(folder).peekable();
    ensure!(
        photos.peek().is_some(),
        "no photo to calibrate on in {folder:?}"
    );
    let mut contrast = Contrast::new(preprocess);
    let pixels = photos.map(|(_, photo)| preprocess.apply(&photo));
    let model = quantize(
        &mut pixels
            .inspect(|pixels| contrast.add(pixels))
            .progress_with(progress_bar()?),
    )?;
    if contrast.is_flat() {
        cli::warn(format_args!(
            "every photo in {folder:?} is nearly flat, so the int8 model will answer poorly: \
             calibrate on photos like those that it is to classify"
        ));
    }
    Ok(model)
}
