//! The command line of `candle-classify` and `burn-classify`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser};
use image::RgbImage;
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator, ProgressStyle};
use quantlane_example_support::destination::Kind;
use quantlane_example_support::photo::{MAX_JPEG_PIXELS, MAX_PIXELS, SAMPLES};

use super::calibration::Contrast;
use super::card::Card;
use super::photos::Reader;
use super::report::{Answer, Comparison};
use super::{Pixels, default_calibration};
use crate::cli::{self, ModelArgs};
use crate::hub::Source;

const DEFAULT_MODEL: &str = "timm/resnet18.a1_in1k";

const SAVED: Kind = Kind {
    name: "a ResNet written by --save",
    model: true,
    tensors: &["card"],
};

/// What the program needs from a framework. Any error ends it.
pub trait Framework {
    /// The program's name.
    const PROGRAM: &str;
    /// The ResNet on built-in layers.
    type Float;
    /// The quantized ResNet.
    type Int8;

    /// Loads a timm checkpoint.
    fn load_float(path: &Path) -> Result<Self::Float>;
    /// Calibrates and quantizes.
    fn quantize(
        model: &Self::Float,
        calibration: impl Iterator<Item = Result<Pixels>>,
    ) -> Result<Self::Int8>;
    /// [`quantize`](Self::quantize), for a model that is not needed afterwards.
    fn into_int8(
        model: Self::Float,
        calibration: impl Iterator<Item = Result<Pixels>>,
    ) -> Result<Self::Int8> {
        Self::quantize(&model, calibration)
    }
    /// Writes the model and the text `card` to one file.
    fn save(model: &Self::Int8, card: &str, path: &Path) -> Result<()>;
    /// Reads what [`save`](Self::save) wrote.
    fn load_saved(path: &Path) -> Result<(Self::Int8, String)>;
    /// One photo's logits in f32.
    fn run_float(model: &Self::Float, pixels: Pixels) -> Result<Vec<f32>>;
    /// One photo's logits in int8.
    fn run_int8(model: &Self::Int8, pixels: Pixels) -> Result<Vec<f32>>;
    /// The bytes that the weights of each take.
    fn sizes(int8: &Self::Int8, float: &Self::Float) -> (usize, usize);
}

/// Prints the five best classes of each photo, from a ResNet that runs in int8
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
    /// Calibrate on the photos in this folder, not on crops of the embedded ones
    #[arg(long, value_name = "FOLDER", conflicts_with = "f32")]
    calibrate: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArgs,
    /// Let --save overwrite a file that holds something other than such a model
    #[arg(long, requires = "save")]
    force: bool,
}

/// Runs the program on the framework `F`.
pub fn main<F: Framework>() -> ExitCode {
    let matches = Args::command().name(F::PROGRAM).get_matches();
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    cli::finish(run::<F>(&args))
}

fn run<F: Framework>(args: &Args) -> Result<()> {
    args.model.check(&SAVED, args.force)?;
    let mut reader = Reader::default();
    let loaded = load::<F>(args, &mut reader);
    let (mut model, card) = loaded.map_err(|error| args.model.name_once(error))?;
    if let (Some(path), Model::Int8(int8) | Model::Both(int8, ..)) = (&args.model.save, &model) {
        F::save(int8, &serde_json::to_string(&card)?, path)?;
    }

    let mut classify = |input: &str, photo: &RgbImage| {
        let answer = model.answer(input, card.preprocess.apply(photo))?;
        if args.model.json {
            answer.write_json(io::stdout())
        } else {
            answer.write_text(io::stdout(), &card)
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
    if let Model::Both(.., comparison) = &model {
        args.model.print_summary(comparison)?;
    }
    reader.finish()
}

fn load<F: Framework>(args: &Args, reader: &mut Reader) -> Result<(Model<F>, Card)> {
    let source = args.model.source(DEFAULT_MODEL)?;
    if let Source::Saved(path) = &source {
        ensure!(
            args.calibrate.is_none(),
            "--calibrate needs f32 weights, but a saved file like {source} is calibrated already"
        );
        return F::load_saved(path)
            .and_then(|(int8, card)| Ok((Model::Int8(int8), Card::from_json(&card)?)))
            .with_context(|| format!("{source} is unreadable or not {}", SAVED.name));
    }
    let card = Card::fetch(&source)?;
    let float = F::load_float(&source.file("model.safetensors")?)?;
    if args.model.f32 {
        return Ok((Model::Float(float), card));
    }

    let style = ProgressStyle::with_template("calibrating on photo {pos}")?;
    let bar = ProgressBar::no_length().with_style(style);
    let bar = bar.with_finish(ProgressFinish::AndClear);
    let quantize = |pixels: &mut dyn Iterator<Item = Result<Pixels>>| {
        let pixels = pixels.progress_with(bar);
        if !args.model.compare {
            return F::into_int8(float, pixels).map(Model::Int8);
        }
        let (int8, mut comparison) = (F::quantize(&float, pixels)?, Comparison::default());
        (comparison.costs.int8.bytes, comparison.costs.f32.bytes) = F::sizes(&int8, &float);
        Ok(Model::Both(int8, float, comparison))
    };
    let Some(folder) = &args.calibrate else {
        let model = quantize(&mut default_calibration(&card.preprocess))?;
        return Ok((model, card));
    };
    let mut photos = reader.photos(folder).peekable();
    ensure!(
        photos.peek().is_some(),
        "no photo to calibrate on in {folder:?}"
    );
    let mut contrast = Contrast::new(&card.preprocess);
    let pixels = photos.map(|(_, photo)| card.preprocess.apply(&photo));
    let model = quantize(&mut pixels.inspect(|pixels| contrast.add(pixels)).map(Ok))?;
    if contrast.is_flat() {
        cli::warn(format_args!(
            "every photo in {folder:?} is nearly flat, so the int8 model will answer poorly: \
             calibrate on photos like those that it is to classify"
        ));
    }
    Ok((model, card))
}

enum Model<F: Framework> {
    Int8(F::Int8),
    Float(F::Float),
    Both(F::Int8, F::Float, Comparison),
}

impl<F: Framework> Model<F> {
    /// With both precisions, the answer is that of int8.
    fn answer<'a>(&mut self, input: &'a str, pixels: Pixels) -> Result<Answer<'a>> {
        match self {
            Self::Int8(int8) => Answer::new(input, &F::run_int8(int8, pixels)?),
            Self::Float(float) => Answer::new(input, &F::run_float(float, pixels)?),
            Self::Both(int8, float, comparison) => {
                let costs = &mut comparison.costs;
                if costs.inputs == 0 {
                    // A first call starts threads and touches new memory, so it is not timed.
                    F::run_int8(int8, pixels.clone())?;
                    F::run_float(float, pixels.clone())?;
                }
                let copy = pixels.clone();
                let int8 = Answer::new(input, &costs.int8.timed(|| F::run_int8(int8, copy))?)?;
                let float = Answer::new(input, &costs.f32.timed(|| F::run_float(float, pixels))?)?;
                comparison.add(&int8, &float);
                Ok(int8)
            }
        }
    }
}
