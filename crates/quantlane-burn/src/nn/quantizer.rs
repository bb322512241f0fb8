//! The steps for a whole model.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use burn::module::Module;
use quantlane::Error;
use quantlane::{ErrorKind, Report, Result};
use quantlane_model::{Origin, Steps};

use super::builtin::{Builtin, OP};
use super::loose::{Finder, Lender, Loader, tracks_gradients};
use super::output::ModelOutput;
use super::walk::{Names, Walk};
use crate::error::lift;
use crate::file::ModelFile;

/// Takes a model that is written on [`nn`](crate::nn) from float to a saved int8 file, and back.
///
/// [`attach`](Self::attach) or [`load`](Self::load) finds the model's layers, and the other steps
/// then change those in place. A clone of the model is another model, which they leave alone. The
/// model does not need the quantizer to run.
///
/// ```
/// use burn::tensor::{Device, Distribution, Tensor};
/// use quantlane_burn::Quantizer;
/// use quantlane_burn::nn::{Linear, LinearConfig};
///
/// let device = Device::flex();
/// let new_model = || [[64, 256], [256, 10]].map(|[i, o]| LinearConfig::new(i, o).init(&device));
/// let run = |[body, head]: &[Linear; 2], x: &Tensor<2>| head.forward(body.forward(x.clone()).tanh());
/// let samples = [Tensor::random([8, 64], Distribution::Normal(0.0, 1.0), &device)];
///
/// let (model, mut quantizer) = (new_model(), Quantizer::new());
/// quantizer.attach(&model)?;
/// quantizer.keep_float("1")?;
/// assert!(quantizer.report(&samples, |x| run(&model, x))?.error < 0.02);
/// quantizer.quantize()?;
///
/// let loaded = Quantizer::new().load_file(quantizer.to_file(&model)?, new_model())?;
/// assert_eq!(run(&loaded, &samples[0]).into_data(), run(&model, &samples[0]).into_data());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Names and patterns
///
/// A layer's name is its path in the module, less the variants of enums. A pattern is a layer's
/// name or that of a module around it, and `*` in it stands for any text: `encoder.layer.0` and
/// `*.attention` are patterns.
///
/// So that a file loads in candle too, it has the `gamma` and `beta` of Burn's norms as `weight` and
/// `bias`, and the weights of Burn's linear layers as `[out, in]`.
///
/// # Errors
///
/// The steps that need float weights give [`Argument`](crate::ErrorKind::Argument) if there is no
/// model yet, or it is quantized already. An error about a layer names it, and changes nothing.
#[derive(Default)]
pub struct Quantizer {
    steps: Steps<Builtin>,
    names: Names,
    /// A parameter outside our layers that tracks gradients.
    tracked: Option<String>,
}

impl Quantizer {
    quantlane_model::quantizer_methods!();

    /// Calls each layer and each other parameter `rename(path)`, in patterns and in files. It is for
    /// a model whose fields are not named as its counterpart in candle names them.
    #[must_use]
    pub fn with_names(mut self, rename: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        self.names = Some(Arc::new(rename));
        self
    }

    /// Finds the layers of `model`, in place of those of any earlier one.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if it has none that [`nn`](crate::nn) defines.
    pub fn attach(&mut self, model: &impl Module) -> Result<()> {
        (self.steps, _, self.tracked) = self.find(model)?;
        Ok(())
    }

    /// The steps of `model`, what lends its loose tensors, and the first of those that is tracked.
    fn find(&self, model: &impl Module) -> Result<(Steps<Builtin>, Vec<Lender>, Option<String>)> {
        let mut finder = Finder::new(Walk::new(&self.names));
        model.visit(&mut finder);
        let mut steps = self.steps.sibling();
        let mut registry = steps.registry(None)?;
        for (name, layer) in finder.layers {
            let name = registry.free_name(&name);
            registry.add(name, layer, Origin::default());
        }
        registry.loose = finder.loose;
        steps.adopt(registry)?;
        steps.check_layers()?;
        Ok((steps, finder.lenders, finder.tracked))
    }

    /// Refuses an attached model that is gone, or that would hand a quantized layer a tracked tensor.
    /// With `all`, any layer may run in float.
    fn check_runnable(&self, all: bool) -> Result<()> {
        self.steps.check_layers()?;
        if self
            .steps
            .layers()
            .all(|(layer, _)| Arc::strong_count(layer) == 1)
        {
            let why = "no attached layer can run, since the model was dropped: `valid` and `clone` make another model, so keep that one and use it";
            return Err(Error::new(ErrorKind::Argument, OP, why));
        }
        let floats = self.steps.layers().filter(|&(_, kept)| all || kept);
        let mut floats =
            floats.filter_map(|(layer, _)| Some((layer, layer.state().float.clone()?)));
        let refusal = |what: fmt::Arguments| {
            let why = format_args!(
                "{what} tracks gradients, which a quantized layer refuses: do `let model = model.valid()`, and attach that"
            );
            Error::new(ErrorKind::Gradient, OP, why)
        };
        match (
            &self.tracked,
            floats.find(|(_, float)| tracks_gradients(float)),
        ) {
            (Some(name), _) => Err(refusal(format_args!("`{name}`"))),
            (None, Some((layer, _))) => Err(layer.about(refusal(format_args!("it")))),
            (None, None) => Ok(()),
        }
    }

    /// Fills a new `model` from the file at `path`, and attaches it. It needs no checkpoint, and
    /// the model's initializers never run. Its floats get the type that they were saved with.
    ///
    /// # Errors
    /// As [`ModelFile::load`] and [`load_file`](Self::load_file).
    pub fn load<M: Module>(&mut self, path: impl AsRef<Path>, model: M) -> Result<M> {
        self.load_file(ModelFile::load(path)?, model)
    }

    /// [`load`](Self::load), from a file in memory. Each entry is freed once it is used, and texts
    /// are ignored.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if the file lacks a layer or a tensor, or has one too
    /// many, and [`Shape`](crate::ErrorKind::Shape) if one is not the model's own.
    pub fn load_file<M: Module>(&mut self, file: ModelFile, model: M) -> Result<M> {
        let mut registry = self.steps.registry(Some(file.0))?;
        let mut loader = Loader {
            walk: Walk::new(&self.names),
            registry: &mut registry,
            failure: None,
        };
        let model = model.map(&mut loader);
        loader.failure.take().map_or(Ok(()), Err)?;
        drop(loader);
        self.steps.adopt(registry)?;
        self.attach(&model).map(|()| model)
    }

    /// Watches the layers while `run` passes each sample through the model. Calls add up.
    ///
    /// It is optional. It lets blocks pass u8, and [smooths](crate::Outliers::Smooth) linear layers.
    /// A block that sees only dummy samples, such as zeros, goes on finding its scales as it runs.
    ///
    /// # Errors
    /// Those of `run` and of [`quantize`](Self::quantize), and if there are no samples, none reaches
    /// a layer, or one brings a block a NaN or an infinity. That error counts the samples from 0.
    pub fn calibrate<S, R: ModelOutput>(
        &mut self,
        samples: impl IntoIterator<Item = S>,
        mut run: impl FnMut(S) -> R,
    ) -> Result<()> {
        self.check_runnable(false)?;
        self.steps
            .calibrate(samples.into_iter(), |sample| run(sample).append(&mut None))
    }

    /// Measures what quantizing would do to the output that `run` gives, to the model's time and to its
    /// file. The model stays in float. It runs the samples three times, and once more for each of the
    /// worst layers, so a few will do.
    ///
    /// # Errors
    /// As [`calibrate`](Self::calibrate), and if the float model gives NaN or nothing.
    pub fn report<S, R: ModelOutput>(
        &mut self,
        samples: &[S],
        run: impl FnMut(&S) -> R,
    ) -> Result<Report> {
        self.measure(samples, run, None)
    }

    /// [`report`](Self::report), which also leaves as few layers in float as bring the whole
    /// model's [`error`](Report::error) down to `budget`.
    ///
    /// # Errors
    /// As `report`, and [`Argument`](crate::ErrorKind::Argument) if the budget cannot be met.
    pub fn meet_budget<S, R: ModelOutput>(
        &mut self,
        budget: f64,
        samples: &[S],
        run: impl FnMut(&S) -> R,
    ) -> Result<Report> {
        self.measure(samples, run, Some(budget))
    }

    fn measure<S, R: ModelOutput>(
        &mut self,
        samples: &[S],
        mut run: impl FnMut(&S) -> R,
        budget: Option<f64>,
    ) -> Result<Report> {
        self.check_runnable(true)?;
        self.steps.take_builder_from_layers();
        let mut run = |i: usize| {
            let mut values = Some(Vec::new());
            run(&samples[i])
                .append(&mut values)
                .map(|()| values.unwrap_or_default())
        };
        self.steps.report(samples.len(), &mut run, budget)
    }

    /// Turns the layers to int8, and lets go of their float weights. A clone of the model may still
    /// hold those.
    ///
    /// # Errors
    /// As [`QLinear::from_float`](crate::QLinear::from_float) and
    /// [`QConv2d::from_float`](crate::QConv2d::from_float). Also if the attached model has been
    /// dropped, and [`Gradient`](crate::ErrorKind::Gradient) if what stays in float tracks gradients.
    pub fn quantize(&mut self) -> Result<()> {
        self.check_runnable(false)?;
        self.steps.quantize()
    }

    /// `model` as it is now, as a file to which more can be added. It need not be attached.
    ///
    /// # Errors
    /// - As [`attach`](Self::attach).
    /// - [`Argument`](crate::ErrorKind::Argument) if this has quantized another model, and `model` is
    ///   all in float.
    /// - [`DType`](crate::ErrorKind::DType) if an integer parameter has no exact f32 form.
    /// - [`Allocation`](crate::ErrorKind::Allocation) if there is no room.
    pub fn to_file(&self, model: &impl Module) -> Result<ModelFile> {
        // A running statistic lacks the last training step until it is made valid.
        let (mut steps, lenders, _) = self.find(&model.valid())?;
        steps.take_builder_from_layers();
        let is_quantized = |steps: &Steps<Builtin>| {
            steps
                .layers()
                .any(|(layer, _)| layer.state().kernel.is_some())
        };
        if is_quantized(&self.steps) && !is_quantized(&steps) {
            let why = "this model is in float, and the attached one is quantized: save that, or save this with a new `Quantizer`";
            return Err(Error::new(ErrorKind::Argument, OP, why));
        }
        steps
            .to_file(|i, name, borrower| lenders[i](name, borrower))
            .map(ModelFile)
    }

    /// Writes `model` to `path`.
    ///
    /// # Errors
    /// As [`to_file`](Self::to_file) and [`ModelFile::save`].
    pub fn save(&self, path: impl AsRef<Path>, model: &impl Module) -> Result<()> {
        self.to_file(model)?.save(path)
    }
}

impl fmt::Debug for Quantizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quantizer")
            .field("steps", &self.steps)
            .finish_non_exhaustive()
    }
}
