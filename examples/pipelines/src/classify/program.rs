//! The command line of `candle-classify` and `burn-classify`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use image::RgbImage;
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator, ProgressStyle};
use quantlane_example_support::destination::Kind;
use quantlane_example_support::photo::{MAX_JPEG_PIXELS, MAX_PIXELS, SAMPLES};

use super::calibration::Contrast;
use super::card::{Card, Scoring};
use super::photos::Reader;
use super::report::{Answer, Comparison};
use super::vit::{Vit, VitConfig};
use super::{Pixels, Preprocess, default_calibration};
use crate::cli::{self, ModelArgs};
use crate::hub::Source;
use crate::model::{Description, Found, Models, Open};

const DEFAULT_MODEL: &str = "timm/resnet18.a1_in1k";

const SAVED: Kind = Vit::SAVED;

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
    /// Let --save overwrite a file that holds something other than such a model
    #[arg(long, requires = "save")]
    force: bool,
}

/// Runs the program on the framework `F`, for ResNets alone.
pub fn main<F: Framework>() -> ExitCode {
    main_with_vit::<F>(|_, _| bail!("this program runs only a ResNet"))
}

/// Runs the program on the framework `F`, which makes a ViT by `open`.
pub fn main_with_vit<F: Framework>(open: Open<VitConfig, Pixels>) -> ExitCode {
    cli::finish(run::<F>(&cli::parse(F::PROGRAM), open))
}

fn run<F: Framework>(args: &Args, open: Open<VitConfig, Pixels>) -> Result<()> {
    args.model.check(&SAVED, args.force)?;
    let mut reader = Reader::default();
    let loaded = load::<F>(args, &mut reader, open);
    let (model, card) = loaded.map_err(|error| args.model.name_once(error))?;
    if let (Some(path), Model::Int8(int8) | Model::Both(int8, ..)) = (&args.model.save, &model) {
        F::save(int8, &serde_json::to_string(&card)?, path)?;
    }

    cli::until_closed(|| classify_all(args, &mut reader, model, &card))?;
    reader.finish()
}

fn classify_all<F: Framework>(
    args: &Args,
    reader: &mut Reader,
    mut model: Model<F>,
    card: &Card,
) -> Result<()> {
    let mut classify = |input: &str, photo: &RgbImage| {
        let answer = model.answer(input, card.preprocess.apply(photo), card.scoring)?;
        if args.model.json {
            answer.write_json(io::stdout())
        } else {
            answer.write_text(io::stdout(), card)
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
    if let Some(comparison) = model.comparison() {
        args.model.print_summary(comparison)?;
    }
    Ok(())
}

fn load<F: Framework>(
    args: &Args,
    reader: &mut Reader,
    open: Open<VitConfig, Pixels>,
) -> Result<(Model<F>, Card)> {
    let source = args.model.source(DEFAULT_MODEL)?;
    ensure!(
        args.calibrate.is_none() || !matches!(source, Source::Saved(_)),
        "--calibrate needs f32 weights, but a saved file like {source} is calibrated already"
    );
    if Vit::is_at(&source)? {
        let found = Found::<Vit>::new(source)?;
        let preprocess = found.description.card.preprocess.clone();
        let models = match &args.calibrate {
            None => found.load(&args.model, open, &mut std::iter::empty())?,
            Some(folder) => calibrate(folder, reader, &preprocess, |pixels| {
                found.load(&args.model, open, pixels)
            })?,
        };
        return Ok((
            Model::Vit(models, Comparison::default()),
            found.description.card,
        ));
    }
    if let Source::Saved(path) = &source {
        return F::load_saved(path)
            .and_then(|(int8, card)| Ok((Model::Int8(int8), Card::from_json(&card)?)))
            .with_context(|| format!("{source} is unreadable or not {}", SAVED.name));
    }
    let card = Card::fetch(&source)?;
    let float = F::load_float(&source.weights()?)?;
    if args.model.f32 {
        return Ok((Model::Float(float), card));
    }

    let quantize = |pixels: &mut dyn Iterator<Item = Result<Pixels>>| {
        if !args.model.compare {
            return F::into_int8(float, pixels).map(Model::Int8);
        }
        let (int8, mut comparison) = (F::quantize(&float, pixels)?, Comparison::default());
        (comparison.costs.int8.bytes, comparison.costs.f32.bytes) = F::sizes(&int8, &float);
        Ok(Model::Both(int8, float, comparison))
    };
    let model = match &args.calibrate {
        None => {
            quantize(&mut default_calibration(&card.preprocess).progress_with(progress_bar()?))?
        }
        Some(folder) => calibrate(folder, reader, &card.preprocess, |pixels| {
            quantize(&mut pixels.map(Ok))
        })?,
    };
    Ok((model, card))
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

enum Model<F: Framework> {
    Int8(F::Int8),
    Float(F::Float),
    Both(F::Int8, F::Float, Comparison),
    Vit(Models<Pixels>, Comparison),
}

impl<F: Framework> Model<F> {
    fn comparison(self) -> Option<Comparison> {
        match self {
            Self::Int8(_) | Self::Float(_) => None,
            Self::Both(.., comparison) => Some(comparison),
            Self::Vit(models, mut comparison) => {
                comparison.costs = models.costs(comparison.costs.inputs)?;
                Some(comparison)
            }
        }
    }

    /// With both precisions, the answer is that of int8.
    fn answer<'a>(
        &mut self,
        input: &'a str,
        pixels: Pixels,
        scoring: Scoring,
    ) -> Result<Answer<'a>> {
        let new = |logits: &[f32]| Answer::new(input, logits, scoring);
        match self {
            Self::Int8(int8) => new(&F::run_int8(int8, pixels)?),
            Self::Float(float) => new(&F::run_float(float, pixels)?),
            Self::Vit(models, comparison) => {
                let (logits, float) = models.run(&pixels)?;
                let answer = new(&logits)?;
                if let Some(float) = float {
                    comparison.add(&answer, &new(&float)?);
                }
                Ok(answer)
            }
            Self::Both(int8, float, comparison) => {
                let costs = &mut comparison.costs;
                if costs.inputs == 0 {
                    // A first call starts threads and touches new memory, so it is not timed.
                    F::run_int8(int8, pixels.clone())?;
                    F::run_float(float, pixels.clone())?;
                }
                let copy = pixels.clone();
                let int8 = new(&costs.int8.timed(|| F::run_int8(int8, copy))?)?;
                let float = new(&costs.f32.timed(|| F::run_float(float, pixels))?)?;
                comparison.add(&int8, &float);
                Ok(int8)
            }
        }
    }
}
