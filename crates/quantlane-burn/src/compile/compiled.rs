//! What a user calls in place of a model.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use quantlane::{Error, ErrorKind, Progress, Recipe, Report, Result};
use quantlane_model::graph::{Program, Runtime};

use super::capture::Recorder;
use super::kinds::from_flex;
use super::model::Model;
use super::panics::OP;
use super::plans::{Inputs, Planned, Plans};
use super::runtime::Dynamic;
use super::tensors::{Flat, Tensors, rebuild};
use crate::context::context;
use crate::file::ModelFile;

/// Turns a model of Burn's own layers to int8, as it is. `forward` runs it, and `samples` are some real inputs.
///
/// ```
/// use burn::tensor::{Device, Distribution, Tensor};
/// use burn_nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput};
///
/// let model = TransformerEncoderConfig::new(64, 256, 4, 2).init(&Device::flex());
/// let text = |tokens| Tensor::<3>::random([1, tokens, 64], Distribution::Default, &Device::flex());
///
/// let fast = quantlane_burn::compile(model, |model, x| model.forward(TransformerEncoderInput::new(x)), &[text(16)])?;
/// assert_eq!(fast.forward(text(40))?.dims(), [1, 40, 64]);
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// It is [`Compiled::new`], [`calibrate`](Compiled::calibrate) and [`quantize`](Compiled::quantize).
///
/// # Errors
/// As those.
pub fn compile<M: Model, I: Tensors + Clone, O: Tensors>(
    model: M,
    forward: impl Fn(&M::Module, I) -> O + Send + 'static,
    samples: &[I],
) -> Result<Compiled<I, O>> {
    let first = samples
        .first()
        .ok_or_else(|| Error::new(ErrorKind::Argument, OP, "there are no samples"))?;
    let mut compiled = Compiled::new(model, forward, first)?;
    compiled.calibrate(samples)?;
    compiled.quantize()?;
    Ok(compiled)
}

/// A model that takes `I` and gives `O`, fused onto Quantlane's kernels. It is `Send` and `Sync`.
///
/// The closure is recorded once for each set of input shapes, on tensors that have no values. What no kernel
/// computes runs in Burn's interpreter, on Flex. [`compile`] takes the usual steps at once.
///
/// ```
/// use burn::tensor::{Device, Distribution, Tensor, activation::relu};
/// use burn_nn::{Linear, LinearConfig};
/// use quantlane_burn::Compiled;
///
/// let device = Device::flex();
/// let new_model = || [[64, 256], [256, 10]].map(|[i, o]| LinearConfig::new(i, o).init(&device));
/// let forward = |[body, head]: &[Linear; 2], x: Tensor<2>| head.forward(relu(body.forward(x)));
/// let samples = [Tensor::random([8, 64], Distribution::Normal(0.0, 1.0), &device)];
///
/// let mut model = Compiled::new(new_model(), forward, &samples[0])?;
/// model.keep_float("1")?;
/// assert!(model.report(&samples)?.error < 0.02);
/// model.quantize()?;
///
/// let loaded = Compiled::load_file(model.to_file()?, new_model(), forward)?;
/// assert_eq!(loaded.forward(samples[0].clone())?.into_data(), model.forward(samples[0].clone())?.into_data());
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
///
/// # Layers and their names
///
/// A layer is a product, a convolution or a table whose weights are a parameter, and it is called by that one's
/// path. Layers that read one input merge, as `attention.key+query+value`, and a
/// [pattern](crate::Quantizer#names-and-patterns) that matches one part matches the whole. A linear layer or a table of
/// under 2,048 weights stays in float.
///
/// The layers are those that have run by the time it is quantized. A later input may take another branch. Weights
/// that no layer has then run in float, and the others are had from their codes.
///
/// # What cannot be compiled
///
/// Each of these is an error that says so. Burn's own panics become errors too, and are not printed, unless the
/// program aborts on a panic.
///
/// | The closure | The way out |
/// |---|---|
/// | Reads a tensor's values: `into_scalar`, `into_data`, `argwhere` | Do that outside, or compile the parts apart |
/// | Keeps a cache or a count between calls | Take it and return it, as [tensors or a `usize`](Tensors) |
/// | Uses a device that the model stores | Hand the model over as a [`Constructed`](crate::Constructed) |
/// | Uses a tensor from outside | Make it an input or a field of the module |
pub struct Compiled<I, O> {
    program: Program<Dynamic>,
    plans: Plans,
    signature: PhantomData<fn(I) -> O>,
}

impl<I: Tensors + Clone, O: Tensors> Compiled<I, O> {
    /// Takes `model` over, for inference, and finds the layers that `forward` runs on an input like `example`. It
    /// runs in float until it is quantized.
    ///
    /// # Errors
    /// As [`forward`](Self::forward), and [`Argument`](ErrorKind::Argument) if no layer runs.
    pub fn new<M: Model>(
        model: M,
        forward: impl Fn(&M::Module, I) -> O + Send + 'static,
        example: &I,
    ) -> Result<Self> {
        let (recorder, params) = Recorder::new(model, false, forward)?;
        let mut compiled = Self {
            program: Program::new(params),
            plans: Plans::new(recorder),
            signature: PhantomData,
        };
        compiled.prepare(std::slice::from_ref(example))?;
        compiled.program.float_steps()?;
        Ok(compiled)
    }

    /// The model that was saved at `path`. `model` is a new one, whose initializers never run.
    ///
    /// # Errors
    /// As [`ModelFile::load`] and [`load_file`](Self::load_file).
    pub fn load<M: Model>(
        path: impl AsRef<Path>,
        model: M,
        forward: impl Fn(&M::Module, I) -> O + Send + 'static,
    ) -> Result<Self> {
        Self::load_file(ModelFile::load(path)?, model, forward)
    }

    /// [`load`](Self::load), from a file in memory. Texts in it are ignored.
    ///
    /// # Errors
    /// [`Format`](ErrorKind::Format) if it is no compiled model's, or its parameters have other names than those of
    /// `model`, and [`Shape`](ErrorKind::Shape) if one has another shape.
    pub fn load_file<M: Model>(
        file: ModelFile,
        model: M,
        forward: impl Fn(&M::Module, I) -> O + Send + 'static,
    ) -> Result<Self> {
        let (recorder, params) = Recorder::new(model, true, forward)?;
        Ok(Self {
            program: Program::load(&context()?, file.0, &params)?,
            plans: Plans::new(recorder),
            signature: PhantomData,
        })
    }

    /// Runs the model. The first call with new shapes makes a plan, which takes a millisecond or so.
    ///
    /// # Errors
    /// - [`Shape`](ErrorKind::Shape) if the model refuses these shapes, and [`Index`](ErrorKind::Index) or
    ///   [`Argument`](ErrorKind::Argument) if an operation refuses their values.
    /// - [`Argument`](ErrorKind::Argument) or [`Device`](ErrorKind::Device) if it
    ///   [cannot be compiled](Self#what-cannot-be-compiled).
    /// - [`Gradient`](ErrorKind::Gradient) if an input tracks gradients.
    /// - [`Quantization`](ErrorKind::Quantization) if a calibrated convolution gets a NaN or an infinity.
    pub fn forward(&self, input: I) -> Result<O> {
        let inputs = Inputs::new(Flat::of(input))?;
        let planned = self.plans.get(&self.program, &inputs)?;
        Ok(rebuild(
            planned.run(&inputs)?.into_iter().map(from_flex),
            &planned.numbers,
        ))
    }

    /// Each sample with its plan. Planning finds their layers.
    fn prepare(&self, samples: &[I]) -> Result<Vec<(Arc<Planned>, Inputs)>> {
        let prepare = |sample: &I| {
            let inputs = Inputs::new(Flat::of(sample.clone()))?;
            Ok((self.plans.get(&self.program, &inputs)?, inputs))
        };
        samples.iter().map(prepare).collect()
    }

    /// As [`Quantizer::calibrate`](crate::Quantizer::calibrate). Without it, convolutions pass floats to each other.
    ///
    /// # Errors
    /// As that and [`forward`](Self::forward), and [`Argument`](ErrorKind::Argument) if it is quantized already.
    pub fn calibrate(&mut self, samples: &[I]) -> Result<()> {
        let samples = self.prepare(samples)?;
        self.program
            .float_steps()?
            .calibrate(samples.iter(), |(planned, inputs)| {
                planned.run(inputs).map(drop)
            })
    }

    /// As [`Quantizer::report`](crate::Quantizer::report), of all the outputs together. Its time outside Quantlane's
    /// layers is that of Burn's interpreter.
    ///
    /// # Errors
    /// As that, and as [`calibrate`](Self::calibrate).
    pub fn report(&mut self, samples: &[I]) -> Result<Report> {
        self.measure(samples, None)
    }

    /// As [`Quantizer::meet_budget`](crate::Quantizer::meet_budget).
    ///
    /// # Errors
    /// As that, and as [`calibrate`](Self::calibrate).
    pub fn meet_budget(&mut self, budget: f64, samples: &[I]) -> Result<Report> {
        self.measure(samples, Some(budget))
    }

    fn measure(&mut self, samples: &[I], budget: Option<f64>) -> Result<Report> {
        let samples = self.prepare(samples)?;
        let mut run = |i: usize| -> Result<_> {
            let outputs = samples[i].0.run(&samples[i].1)?;
            Ok(outputs
                .into_iter()
                .flat_map(|y| Vec::from_iter(Dynamic::compact(y).into_data().iter::<f32>()))
                .collect())
        };
        self.program
            .float_steps()?
            .report(samples.len(), &mut run, budget)
    }

    /// What the model does for an input like `example`, a step at a time. A kernel's step is in lower case, as
    /// `linear+gelu` or `attention`. The others are Burn's operations, as `Gather`.
    ///
    /// # Errors
    /// As [`forward`](Self::forward).
    pub fn steps(&self, example: &I) -> Result<Vec<String>> {
        Ok(self.prepare(std::slice::from_ref(example))?[0]
            .0
            .plan
            .steps()
            .collect())
    }
}

impl<I, O> Compiled<I, O> {
    /// Has the long steps tell `callback` how far they are.
    #[must_use]
    pub fn on_progress(mut self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.program.set_progress(callback);
        self
    }

    /// Keeps the plans of the last `limit` sets of shapes, and not of the last 64. A plan holds no weights.
    #[must_use]
    pub fn with_plan_limit(mut self, limit: usize) -> Self {
        self.plans.limit = limit;
        self.plans.truncate(limit);
        self
    }

    /// The plans that it holds.
    pub fn plan_count(&self) -> usize {
        self.plans.len()
    }

    /// The layers' names, in the order that they were found.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.program.steps().names()
    }

    /// Leaves the layers that match `pattern` in float, and any that later samples reach.
    ///
    /// # Errors
    /// [`Argument`](ErrorKind::Argument) if none does, or it is quantized already.
    pub fn keep_float(&mut self, pattern: &str) -> Result<()> {
        self.program.configure(pattern, None)
    }

    /// Gives `recipe` to the layers that match `pattern`.
    ///
    /// # Errors
    /// As [`keep_float`](Self::keep_float), and if the headroom is not positive.
    pub fn configure(&mut self, pattern: &str, recipe: Recipe) -> Result<()> {
        self.program.configure(pattern, Some(recipe))
    }

    /// Turns the layers to int8, and frees the float weights that they replace. A clone of the model may still hold
    /// those.
    ///
    /// # Errors
    /// [`Quantization`](ErrorKind::Quantization) if a weight is not finite, and [`Argument`](ErrorKind::Argument) if it
    /// is quantized already. Nothing has then changed.
    pub fn quantize(&mut self) -> Result<()> {
        self.program.quantize()?;
        self.plans.truncate(0);
        Ok(())
    }

    /// The memory that the weights take, counting whatever is not quantized as f32.
    pub fn size_in_bytes(&self) -> usize {
        self.program.steps().size_in_bytes()
    }

    /// The model, as a file to which more can be added.
    ///
    /// # Errors
    /// [`Argument`](ErrorKind::Argument) unless it is quantized, and otherwise as
    /// [`Quantizer::to_file`](crate::Quantizer::to_file).
    pub fn to_file(&self) -> Result<ModelFile> {
        self.program.to_file().map(ModelFile)
    }

    /// Writes the model to `path`.
    ///
    /// # Errors
    /// As [`to_file`](Self::to_file) and [`ModelFile::save`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.to_file()?.save(path)
    }
}

impl<I, O> fmt::Debug for Compiled<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(OP)
            .field("layers", self.program.steps())
            .field("plans", &self.plan_count())
            .finish()
    }
}
