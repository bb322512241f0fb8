//! The steps for a whole model.

use std::path::Path;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use quantlane::Report;
use quantlane_model::{Borrower, Steps, exact_floats};

use super::builtin::{Builtin, OP};
use super::recorder::recorder;
use super::scope;
use crate::backend::{dtype_of, float_type};
use crate::custom_op::inspect;
use crate::error::lift;
use crate::error::{Failure, from_candle, to_candle};
use crate::file::ModelFile;

/// Takes a model that is written on [`nn`](crate::nn) from float to a saved int8 file, and back.
///
/// [`build`](Self::build) or [`load`](Self::load) runs the model's own constructor, and learns its
/// layers. The other steps then change those layers in place. The model does not need the quantizer
/// to run.
///
/// ```
/// use candle_core::{DType, Device, Module, Tensor};
/// use quantlane_candle::Quantizer;
/// use quantlane_candle::nn::{VarBuilder, VarMap, linear, seq};
///
/// let new_model = |vb: VarBuilder| {
///     let (body, head) = (linear(64, 256, vb.pp("body"))?, linear(256, 10, vb.pp("head"))?);
///     Ok(seq().add(body).add_fn(Tensor::relu).add(head))
/// };
/// let vb = VarBuilder::from_varmap(&VarMap::new(), DType::F32, &Device::Cpu);
/// let samples = [Tensor::randn(0f32, 1.0, (8, 64), &Device::Cpu)?];
///
/// let mut quantizer = Quantizer::new();
/// let model = quantizer.build(vb, new_model)?;
/// quantizer.keep_float("head")?;
/// assert!(quantizer.report(&samples, |x| model.forward(x))?.error < 0.02);
/// quantizer.quantize()?;
///
/// let loaded = Quantizer::new().load_file(quantizer.to_file()?, new_model)?;
/// assert_eq!(
///     loaded.forward(&samples[0])?.to_vec2::<f32>()?,
///     model.forward(&samples[0])?.to_vec2::<f32>()?
/// );
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Names and patterns
/// A layer's name is the prefix of its `VarBuilder`, and a second layer called `x` is `x#2`. A
/// pattern is a layer's name or that of a module around it, and `*` in it stands for any text:
/// `encoder.layer.0` and `*.attention` are patterns.
///
/// # Errors
/// The steps that need float weights give [`Argument`](crate::ErrorKind::Argument) if there is no
/// model yet, or it is quantized already. An error about a layer names it, and changes nothing.
#[derive(Debug, Default)]
pub struct Quantizer {
    steps: Steps<Builtin>,
    /// The model's tensors that no layer of ours holds.
    loose: Vec<Tensor>,
}

impl Quantizer {
    quantlane_model::quantizer_methods!();

    /// Makes a float model by `construct`, from the tensors of `vb`. It replaces any earlier model.
    ///
    /// `construct` must fetch every tensor through the builder that it is given, on this thread.
    /// That builder's root is `vb`. The tensors that no layer of ours fetches are saved as f32.
    ///
    /// A layer made by `new` from the tensors `X.weight` and `X.bias` is called `X`, and owns them.
    /// One made from an [embedding's table](crate::nn::Embedding::embeddings) is that layer, or
    /// `X.tied` if it has a bias. Any other is `unnamed`, and the tensors that it was computed from
    /// are saved too. A layer whose tensors are also fetched for another use stays in float. If
    /// `construct` reads a layer's weights for anything but another layer, those are saved as well.
    ///
    /// # Errors
    /// Those of `construct`.
    pub fn build<'a, M>(
        &mut self,
        vb: VarBuilder<'a>,
        construct: impl FnOnce(VarBuilder<'a>) -> Result<M>,
    ) -> Result<M> {
        self.construct(None, Some(vb), construct)
    }

    /// Makes the model that was saved at `path`, by the same `construct`. It needs no checkpoint.
    /// Its builder is on the CPU, and has the first one's type and answers.
    ///
    /// # Errors
    /// As [`ModelFile::load`] and [`load_file`](Self::load_file).
    pub fn load<M>(
        &mut self,
        path: impl AsRef<Path>,
        construct: impl FnOnce(VarBuilder<'static>) -> Result<M>,
    ) -> Result<M> {
        self.load_file(ModelFile::load(path)?, construct)
    }

    /// [`load`](Self::load), from a file in memory. Each entry is freed once it is used, and texts
    /// are ignored.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if the file lacks a layer or a tensor, or has one too
    /// many, and [`Shape`](crate::ErrorKind::Shape) if one is not the model's own.
    pub fn load_file<M>(
        &mut self,
        file: ModelFile,
        construct: impl FnOnce(VarBuilder<'static>) -> Result<M>,
    ) -> Result<M> {
        self.construct(Some(file.0), None, construct)
    }

    fn construct<'a, M>(
        &mut self,
        file: Option<quantlane::ModelFile>,
        vb: Option<VarBuilder<'a>>,
        construct: impl FnOnce(VarBuilder<'a>) -> Result<M>,
    ) -> Result<M> {
        let mut registry = self.steps.registry(file).map_err(to_candle)?;
        let dtype = vb
            .as_ref()
            .map_or(dtype_of(registry.builder.dtype), VarBuilder::dtype);
        registry.builder.dtype = float_type(dtype);
        let (model, registry, loose) =
            scope::run(registry, |id| construct(recorder(id, vb, dtype)))?;
        self.steps.adopt(registry).map_err(to_candle)?;
        self.loose = loose;
        Ok(model)
    }

    /// Watches the layers while `run` passes each sample through the model. Calls add up.
    ///
    /// It is optional. It lets blocks pass u8, and [smooths](crate::Outliers::Smooth) linear layers.
    /// A block that sees only dummy samples, such as zeros, goes on finding its scales as it runs.
    ///
    /// # Errors
    /// Those of `run` and of [`quantize`](Self::quantize), and if there are no samples, none reaches
    /// a layer, or one brings a block a NaN or an infinity. That error counts the samples from 0.
    pub fn calibrate<S, R>(
        &mut self,
        samples: impl IntoIterator<Item = S>,
        mut run: impl FnMut(S) -> Result<R>,
    ) -> Result<()> {
        let run = |sample| run(sample).map(drop).map_err(Failure);
        Ok(self.steps.calibrate(samples.into_iter(), run)?)
    }

    /// Measures what quantizing would do to the output that `run` gives, to the model's time and to its
    /// file. The model stays in float. It runs the samples three times, and once more for each of the
    /// worst layers, so a few will do.
    ///
    /// # Errors
    /// As [`calibrate`](Self::calibrate), and if the float model gives NaN or nothing.
    pub fn report<S>(
        &mut self,
        samples: &[S],
        run: impl FnMut(&S) -> Result<Tensor>,
    ) -> Result<Report> {
        self.measure(samples, run, None)
    }

    /// [`report`](Self::report), which also leaves as few layers in float as bring the whole
    /// model's [`error`](Report::error) down to `budget`.
    ///
    /// # Errors
    /// As `report`, and [`Argument`](crate::ErrorKind::Argument) if the budget cannot be met.
    pub fn meet_budget<S>(
        &mut self,
        budget: f64,
        samples: &[S],
        run: impl FnMut(&S) -> Result<Tensor>,
    ) -> Result<Report> {
        self.measure(samples, run, Some(budget))
    }

    fn measure<S>(
        &mut self,
        samples: &[S],
        mut run: impl FnMut(&S) -> Result<Tensor>,
        budget: Option<f64>,
    ) -> Result<Report> {
        let mut run = |i: usize| -> std::result::Result<_, Failure> {
            Ok(run(&samples[i])?
                .to_dtype(DType::F32)?
                .flatten_all()?
                .to_vec1()?)
        };
        Ok(self.steps.report(samples.len(), &mut run, budget)?)
    }

    /// Turns the layers to int8, and lets go of their float weights. A `VarBuilder` or a `VarMap`
    /// that you have kept may still hold those.
    ///
    /// # Errors
    /// As [`QLinear::from_float`](crate::QLinear::from_float) and
    /// [`QConv2d::from_float`](crate::QConv2d::from_float).
    pub fn quantize(&mut self) -> Result<()> {
        self.steps.quantize().map_err(to_candle)
    }

    /// The model as it is now, as a file to which more can be added.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if there is no model,
    /// [`DType`](crate::ErrorKind::DType) if an integer tensor has no exact f32 form, and
    /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room.
    pub fn to_file(&self) -> Result<ModelFile> {
        let lend = |i: usize, name: &str, borrower: Borrower| {
            let tensor = self.loose[i].detach().to_device(&Device::Cpu)?;
            if tensor.dtype().is_int() {
                let values = tensor.to_dtype(DType::I64)?.flatten_all()?.to_vec1()?;
                exact_floats(name, values.into_iter()).map_err(to_candle)?;
            }
            inspect(OP, ("a tensor", &tensor.to_dtype(DType::F32)?), |_, x| {
                borrower(&x.view()?)
            })
        };
        let file = self.steps.to_file(|i, name, borrower| {
            lend(i, name, borrower).map_err(|error| from_candle(OP, &error))
        });
        file.map(ModelFile).map_err(to_candle)
    }

    /// Writes the model to `path`.
    ///
    /// # Errors
    /// As [`to_file`](Self::to_file) and [`ModelFile::save`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.to_file()?.save(path)
    }
}
