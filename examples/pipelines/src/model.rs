//! A model that a framework writes once, and the way from the shared flags to its running forms.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use quantlane::{ModelFile, Progress, Recipe, Step};
use quantlane_example_support::destination::Kind;

use crate::cli::{Costs, ModelArgs};
use crate::hub::Source;

/// A network in either precision, which takes an `I`. Any error ends the program.
pub trait Model<I> {
    /// Its outputs, row-major.
    fn run(&mut self, input: &I) -> Result<Vec<f32>>;

    /// Has the layers whose names match `pattern` quantized by `recipe`.
    fn configure(&mut self, pattern: &str, recipe: Recipe) -> Result<()>;

    /// Turns it to int8, having calibrated on `samples` if there are any.
    fn quantize(&mut self, samples: &mut dyn Iterator<Item = I>) -> Result<()>;

    /// Its weights, as they are now.
    fn to_file(&self) -> Result<ModelFile>;

    /// The memory that they take.
    fn size_in_bytes(&self) -> usize;
}

/// Makes a framework's network from a float checkpoint or a saved model, and its sizes `C`.
pub type Open<C, I> = fn(ModelFile, &C) -> Result<Box<dyn Model<I>>>;

/// A callback for a quantizer, which draws each step on stderr if that is a terminal.
pub fn progress_bar() -> impl Fn(Progress) + Send + Sync + 'static {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}")
        .expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style);
    move |Progress {
              step, done, total, ..
          }| {
        // A step of unknown length could not be cleared at its end.
        let Some(total) = total else { return };
        if done == 0 {
            bar.reset();
            bar.set_length(total as u64);
            bar.set_message(match step {
                Step::Load => "loading",
                Step::Calibrate => "calibrating",
                Step::Save => "saving",
                _ => "quantizing",
            });
        }
        bar.set_position(done as u64);
        if done == total {
            bar.finish_and_clear();
        }
    }
}

/// All of a model but its weights. It is read first, so that a mistake costs no long work.
pub(crate) trait Description: Sized {
    /// What a framework needs to make the network.
    type Config;
    const SAVED: Kind;

    /// Reads the small files of a model's folder, and refuses what it cannot follow.
    fn fetch(source: &Source) -> Result<Self>;

    /// Reads back what [`insert_into`](Self::insert_into) added, and removes any tensors of it.
    fn from_saved(file: &mut ModelFile) -> Result<Self>;

    /// What an error says of a saved file at `source` that cannot be read back.
    fn unreadable(source: &Source) -> String {
        format!("{source} is unreadable or not {}", Self::SAVED.name)
    }

    fn insert_into(&self, config: &Self::Config, file: &mut ModelFile) -> Result<()>;

    /// The float layers of the checkpoint at `path`.
    fn read_checkpoint(&self, path: &Path) -> Result<ModelFile>;

    /// The sizes of the network in `file`, which is a checkpoint's or a saved model's.
    fn config(&self, file: &ModelFile) -> Result<Self::Config>;

    /// The patterns of the layers that are not quantized in the default way, and their recipes.
    fn recipes(_: &Self::Config) -> Vec<(&str, Recipe)> {
        Vec::new()
    }
}

/// A model whose weights have yet to be made into a network.
pub(crate) struct Found<D> {
    pub description: D,
    source: Source,
    /// Loading takes it, while the description may be in use.
    saved: Cell<Option<ModelFile>>,
}

impl<D: Description> Found<D> {
    pub fn new(source: Source) -> Result<Self> {
        let (description, saved) = match &source {
            Source::Saved(path) => ModelFile::load(path)
                .map_err(anyhow::Error::from)
                .and_then(|mut file| Ok((D::from_saved(&mut file)?, Some(file))))
                .with_context(|| D::unreadable(&source))?,
            _ => (
                D::fetch(&source).with_context(|| format!("cannot use {source}"))?,
                None,
            ),
        };
        Ok(Self {
            description,
            source,
            saved: saved.into(),
        })
    }

    /// Makes the forms that `args` ask for, and saves the int8 one if they ask for that.
    pub fn load<I>(
        &self,
        args: &ModelArgs,
        open: Open<D::Config, I>,
        samples: &mut dyn Iterator<Item = I>,
    ) -> Result<Models<I>> {
        let (description, mut float) = (&self.description, None);
        let (config, main) = match self.saved.take() {
            Some(file) => {
                let config = description
                    .config(&file)
                    .with_context(|| D::unreadable(&self.source))?;
                let main =
                    open(file, &config).with_context(|| format!("cannot use {}", self.source))?;
                (config, main)
            }
            None => {
                let path = self.source.weights()?;
                let mut make = || {
                    let file = description.read_checkpoint(&path)?;
                    let config = description.config(&file)?;
                    if args.compare {
                        float = Some(open(file.clone(), &config)?);
                    }
                    let mut model = open(file, &config)?;
                    if !args.f32 {
                        for (pattern, recipe) in D::recipes(&config) {
                            model.configure(pattern, recipe)?;
                        }
                        model.quantize(samples)?;
                    }
                    anyhow::Ok((config, model))
                };
                make().with_context(|| format!("cannot use {}", path.display()))?
            }
        };
        if let Some(path) = &args.save {
            let mut file = main.to_file()?;
            description.insert_into(&config, &mut file)?;
            file.save(path)?;
        }
        Ok(Models {
            main,
            float,
            costs: Costs::default(),
            warm: false,
        })
    }
}

/// The description and the running forms of the model that `args` name. It is calibrated on its `sample`, if any.
pub(crate) fn load<D: Description, I>(
    args: &ModelArgs,
    default: &str,
    open: Open<D::Config, I>,
    sample: impl FnMut(&D) -> Option<I>,
) -> Result<(D, Models<I>)> {
    let load = || {
        let found = Found::<D>::new(args.source(default)?)?;
        let mut samples = std::iter::once(&found.description).filter_map(sample);
        let models = found.load(args, open, &mut samples)?;
        Ok((found.description, models))
    };
    load().map_err(|error| args.name_once(error))
}

/// The model whose answers are printed, and with `--compare` the f32 one too.
pub(crate) struct Models<I> {
    main: Box<dyn Model<I>>,
    float: Option<Box<dyn Model<I>>>,
    costs: Costs,
    warm: bool,
}

impl<I> Models<I> {
    /// The outputs of the main one, for an input that is no part of a comparison.
    pub fn run_main(&mut self, input: &I) -> Result<Vec<f32>> {
        finite(self.main.run(input)?)
    }

    /// The outputs of each.
    pub fn run(&mut self, input: &I) -> Result<(Vec<f32>, Option<Vec<f32>>)> {
        let Some(float) = &mut self.float else {
            return Ok((self.run_main(input)?, None));
        };
        if !std::mem::replace(&mut self.warm, true) {
            // A first call starts threads and touches new memory, so it is not timed.
            self.main.run(input)?;
            float.run(input)?;
        }
        let int8 = finite(self.costs.int8.timed(|| self.main.run(input))?)?;
        Ok((
            int8,
            Some(finite(self.costs.f32.timed(|| float.run(input))?)?),
        ))
    }

    /// With `--compare`, what the runs so far have cost, which were on that many `inputs`.
    pub fn costs(&self, inputs: usize) -> Option<Costs> {
        let mut costs = Costs {
            inputs,
            ..self.costs
        };
        (costs.int8.bytes, costs.f32.bytes) = (
            self.main.size_in_bytes(),
            self.float.as_ref()?.size_in_bytes(),
        );
        Some(costs)
    }
}

/// JSON has no NaN, and a ranking by it would mean nothing.
pub(crate) fn finite(values: Vec<f32>) -> Result<Vec<f32>> {
    // With no early exit, the loop is vectorized.
    let damaged = values.iter().filter(|value| !value.is_finite()).count();
    ensure!(
        damaged == 0,
        "the model gives values that are not finite: its weights may be damaged"
    );
    Ok(values)
}
