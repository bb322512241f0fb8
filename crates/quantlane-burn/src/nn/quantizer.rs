//! The steps for a whole model.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use burn::module::Module;
use burn::tensor::Tensor;
use quantlane::adapter::Steps;
use quantlane::{Progress, Recipe, Report, Result};

use super::builtin::Builtin;
use super::loose::{Finder, Loader};
use super::walk::{Names, Walk};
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
    /// The number of the model's values that no layer of ours holds.
    loose: usize,
}

/// What a model gives to a [`Quantizer`]: a float [`Tensor`], or a [`Result`] of one. Sealed.
pub trait ModelOutput: sealed::SealedOutput {}

impl<const D: usize> ModelOutput for Tensor<D> {}
impl<const D: usize> ModelOutput for Result<Tensor<D>> {}

mod sealed {
    use super::{Result, Tensor};

    pub trait SealedOutput {
        fn into_values(self) -> Result<Vec<f32>>;
    }

    impl<const D: usize> SealedOutput for Tensor<D> {
        fn into_values(self) -> Result<Vec<f32>> {
            Ok(self.into_data().iter().collect())
        }
    }

    impl<const D: usize> SealedOutput for Result<Tensor<D>> {
        fn into_values(self) -> Result<Vec<f32>> {
            self?.into_values()
        }
    }
}

impl Quantizer {
    /// One with no model.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has the long steps tell `callback` how far they are.
    #[must_use]
    pub fn on_progress(mut self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.steps.set_progress(callback);
        self
    }

    /// Lets a file hold layers and tensors that the model does not use.
    #[must_use]
    pub fn allow_unused(mut self) -> Self {
        self.steps.allow_unused();
        self
    }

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
        (self.steps, self.loose) = self.find(model)?;
        Ok(())
    }

    fn find(&self, model: &impl Module) -> Result<(Steps<Builtin>, usize)> {
        let mut finder = Finder::new(Walk::new(&self.names), None);
        model.visit(&mut finder);
        let mut steps = self.steps.sibling();
        let mut assembly = steps.assemble(None);
        for (name, layer) in finder.layers {
            assembly.add(assembly.free_name(&name), layer);
        }
        steps.adopt(assembly, |_| false)?;
        steps.check_layers()?;
        Ok((steps, finder.values))
    }

    /// Fills a new `model` from the file at `path`, and attaches it. It needs no checkpoint, and
    /// the model's initializers never run.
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
    /// many, and [`Shape`](crate::ErrorKind::Shape) if one does not fit the model.
    pub fn load_file<M: Module>(&mut self, file: ModelFile, model: M) -> Result<M> {
        let mut assembly = self.steps.assemble(Some(file.0));
        let mut loader = Loader {
            walk: Walk::new(&self.names),
            assembly: &mut assembly,
            failure: None,
        };
        let model = model.map(&mut loader);
        loader.failure.take().map_or(Ok(()), Err)?;
        drop(loader);
        self.steps.adopt(assembly, |_| false)?;
        self.attach(&model).map(|()| model)
    }

    /// The layers' names, in the model's order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.steps.names()
    }

    /// Leaves the layers that match `pattern` in float.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if none does.
    pub fn keep_float(&mut self, pattern: &str) -> Result<()> {
        self.steps.keep_float(pattern)
    }

    /// Gives `recipe` to the layers that match `pattern`.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if none does, or the headroom is not positive.
    pub fn configure(&mut self, pattern: &str, recipe: Recipe) -> Result<()> {
        self.steps.configure(pattern, recipe)
    }

    /// Folds each block's batch norm into its convolution, for faster inference in float.
    /// Quantizing and saving do this themselves.
    ///
    /// # Errors
    /// [`Quantization`](crate::ErrorKind::Quantization) if a norm is not finite.
    pub fn fold_norms(&mut self) -> Result<()> {
        self.steps.fold_norms()
    }

    /// Watches the layers while `run` passes each sample through the model. Calls add up.
    ///
    /// It is optional. It lets blocks pass u8, and [smooths](crate::Outliers::Smooth) linear layers.
    ///
    /// # Errors
    /// Those of `run` and of [`quantize`](Self::quantize), and if there are no samples.
    pub fn calibrate<S, R: ModelOutput>(
        &mut self,
        samples: impl IntoIterator<Item = S>,
        mut run: impl FnMut(S) -> R,
    ) -> Result<()> {
        self.steps.calibrate(samples.into_iter(), |sample| {
            run(sample).into_values().map(drop)
        })
    }

    /// Measures what quantizing would do to the output that `run` gives, layer by layer. The model
    /// stays in float. It runs the samples once for each layer, so a few will do.
    ///
    /// # Errors
    /// As [`calibrate`](Self::calibrate), and if the float model gives NaN.
    pub fn report<S, R: ModelOutput>(
        &mut self,
        samples: &[S],
        mut run: impl FnMut(&S) -> R,
    ) -> Result<Report> {
        self.steps
            .report(samples.len(), &mut |i| run(&samples[i]).into_values(), None)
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
        mut run: impl FnMut(&S) -> R,
    ) -> Result<Report> {
        self.steps.report(
            samples.len(),
            &mut |i| run(&samples[i]).into_values(),
            Some(budget),
        )
    }

    /// Turns the layers to int8, and lets go of their float weights. A clone of the model may still
    /// hold those.
    ///
    /// # Errors
    /// As [`QLinear::from_float`](crate::QLinear::from_float) and
    /// [`QConv2d::from_float`](crate::QConv2d::from_float).
    pub fn quantize(&mut self) -> Result<()> {
        self.steps.quantize()
    }

    /// `model` as it is now, as a file to which more can be added. It need not be attached.
    ///
    /// # Errors
    /// As [`attach`](Self::attach), [`DType`](crate::ErrorKind::DType) if an integer parameter has no
    /// exact f32 form, and [`Allocation`](crate::ErrorKind::Allocation) if there is no room.
    pub fn to_file(&self, model: &impl Module) -> Result<ModelFile> {
        // A running statistic lacks the last training step until it is made valid.
        let model = model.valid();
        let mut file = self.find(&model)?.0.to_file()?;
        let mut finder = Finder::new(Walk::new(&self.names), Some(&mut file));
        model.visit(&mut finder);
        let failure = finder.failure.take();
        drop(finder);
        failure.map_or(Ok(ModelFile(file)), Err)
    }

    /// Writes `model` to `path`.
    ///
    /// # Errors
    /// As [`to_file`](Self::to_file) and [`ModelFile::save`].
    pub fn save(&self, path: impl AsRef<Path>, model: &impl Module) -> Result<()> {
        self.to_file(model)?.save(path)
    }

    /// The memory that the attached model's weights take, counting every other value as f32.
    pub fn size_in_bytes(&self) -> usize {
        self.steps.size_in_bytes() + self.loose * size_of::<f32>()
    }
}

impl fmt::Debug for Quantizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quantizer")
            .field("steps", &self.steps)
            .finish_non_exhaustive()
    }
}
