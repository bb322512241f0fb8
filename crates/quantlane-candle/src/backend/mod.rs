//! candle's tensors, as the layers of `quantlane-model` need them.

mod images;
mod sequences;

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Mutex;

use candle_core::{DType, Result, Tensor};
use quantlane::{Activation, Array, Context, ErrorKind, QParams, Quantized, View};
use quantlane_model::{Backend, Data, FloatType, Work};
use smallvec::SmallVec;

use crate::bridge::Output;
use crate::custom_op::{apply, apply_differentiable, check_untracked, inspect};
use crate::error::{Failure, refusal};
use crate::halves::{narrow, single, widen};

pub(crate) struct Candle;

#[derive(Clone)]
pub(crate) struct Codes {
    pub(crate) tensor: Tensor,
    /// A tracked tensor that they came from. No backward pass reaches codes, so it goes beside them.
    source: Option<Tensor>,
}

impl From<Tensor> for Codes {
    fn from(tensor: Tensor) -> Self {
        Self {
            tensor,
            source: None,
        }
    }
}

type Outcome<T> = std::result::Result<T, Failure>;

/// The tensor, and its parameters if it holds codes.
fn parts(x: &Data<Candle>) -> (&Tensor, Option<QParams>) {
    match x {
        Data::Floats(x) => (x, None),
        Data::Codes(x) => (&x.codes().tensor, Some(*x.params())),
    }
}

impl Backend for Candle {
    type Floats = Tensor;
    type Codes = Codes;
    type Error = Failure;

    fn apply<const N: usize>(
        op: &'static str,
        names: &'static [&'static str],
        operands: [Data<Self>; N],
        work: Work,
    ) -> Outcome<Data<Self>> {
        let source = operands.iter().find_map(|operand| match operand {
            Data::Floats(x) => x.track_op().then(|| x.clone()),
            Data::Codes(x) => x.codes().source.clone(),
        });
        let parts = operands.each_ref().map(parts);
        let mut tensors = parts.map(|(x, _)| Cow::Borrowed(x));
        for (i, &(x, _)) in parts
            .iter()
            .enumerate()
            .filter(|(_, (_, params))| params.is_none())
        {
            tensors[i] = widen(op, (names[i], x))?;
        }
        let (params, held) = (Cell::new(None), Cell::new(None));
        let y = apply::<N>(
            op,
            std::array::from_fn(|i| (names[i], &*tensors[i])),
            |cx, operands| {
                let mut inputs = SmallVec::<[_; 3]>::new();
                for (operand, (_, params)) in operands.into_iter().zip(parts) {
                    inputs.push(operand.input(params)?);
                }
                Ok(match work(cx, &inputs)? {
                    // It becomes a tensor below, as one that has a place in the graph.
                    quantlane::Output::Floats(y) if source.is_some() => {
                        held.set(Some(y));
                        Output::new(Array::<f32>::new(Vec::new(), &[0])?)
                    }
                    quantlane::Output::Floats(y) => Output::new(y),
                    quantlane::Output::Codes(y) => {
                        params.set(Some(*y.params()));
                        Output::new(y.into_codes())
                    }
                })
            },
        )?;
        if let Some(params) = params.get() {
            return Ok(Data::Codes(Quantized::new(
                Codes { tensor: y, source },
                params,
            )));
        }
        let y = match held.take().zip(source) {
            Some((y, source)) => refusing_backward(op, y, &source)?,
            None => y,
        };
        Ok(Data::Floats(narrow(op, y, parts[0].0.dtype())?))
    }

    fn refuse_tracked(op: &'static str, name: &'static str, x: &Data<Self>) -> Outcome<()> {
        Ok(check_untracked(op, (name, parts(x).0))?)
    }

    fn read<R>(
        x: &Tensor,
        mut read: impl FnMut(&Context, &View<f32>) -> quantlane::Result<R>,
    ) -> Outcome<R> {
        Ok(inspect("Quantizer", ("x", &single(x)?), |cx, x| {
            read(cx, &x.view()?)
        })?)
    }

    fn shape(x: &Tensor) -> Vec<usize> {
        x.dims().to_vec()
    }

    fn dtype(x: &Tensor) -> FloatType {
        float_type(x.dtype())
    }

    fn cast(x: Tensor, dtype: FloatType) -> Outcome<Tensor> {
        Ok(x.to_dtype(dtype_of(dtype))?)
    }

    fn narrow(x: &Tensor, axis: usize, start: usize, len: usize) -> Outcome<Tensor> {
        Ok(x.narrow(axis, start, len)?)
    }

    fn cat(parts: Vec<Tensor>, axis: usize) -> Outcome<Tensor> {
        Ok(Tensor::cat(&parts, axis)?)
    }

    fn add(a: Tensor, b: Tensor) -> Outcome<Tensor> {
        Ok(a.broadcast_add(&b)?)
    }

    fn multiply(a: Tensor, b: Tensor) -> Outcome<Tensor> {
        Ok(a.broadcast_mul(&b)?)
    }

    fn activate(x: Tensor, activation: Activation) -> Outcome<Tensor> {
        Ok(activate(x, activation)?)
    }
}

/// `y`, which a kernel made from the tracked `source`. The backward pass fails there, where it would
/// otherwise stop without a word.
fn refusing_backward(op: &'static str, y: Array<f32>, source: &Tensor) -> Result<Tensor> {
    let (y, why) = (
        Mutex::new(Some(y)),
        "the layer is for inference, and has no gradient",
    );
    apply_differentiable(
        op,
        [("x", source)],
        move |_, _| {
            Ok(Output::new(
                y.lock()
                    .ok()
                    .and_then(|mut y| y.take())
                    .expect("an op runs once"),
            ))
        },
        move |_, _| Err(refusal(ErrorKind::Gradient, op, why)),
    )
}

/// `x`, of a type that candle can multiply on its device.
pub(crate) fn for_product(x: &Tensor) -> Result<Tensor> {
    match x.dtype() {
        DType::BF16 if x.device().is_cpu() => x.to_dtype(DType::F32),
        _ => Ok(x.clone()),
    }
}

/// Any other type is saved, and so loaded, as f32.
pub(crate) fn float_type(dtype: DType) -> FloatType {
    match dtype {
        DType::F16 => FloatType::F16,
        DType::BF16 => FloatType::Bf16,
        DType::F64 => FloatType::F64,
        _ => FloatType::F32,
    }
}

pub(crate) fn dtype_of(float: FloatType) -> DType {
    match float {
        FloatType::F16 => DType::F16,
        FloatType::Bf16 => DType::BF16,
        FloatType::F32 => DType::F32,
        FloatType::F64 => DType::F64,
    }
}

/// candle's own form of `activation`.
fn activate(x: Tensor, activation: Activation) -> Result<Tensor> {
    match activation {
        Activation::None => Ok(x),
        Activation::Relu => x.relu(),
        Activation::Relu6 => x.clamp(0f32, 6f32),
        Activation::LeakyRelu(slope) => candle_nn::ops::leaky_relu(&x, slope.into()),
        Activation::Gelu => x.gelu_erf(),
        Activation::GeluTanh => x.gelu(),
        Activation::Silu => x.silu(),
        Activation::Sigmoid => candle_nn::ops::sigmoid(&x),
        Activation::HardSwish => &x * candle_nn::ops::hard_sigmoid(&x)?,
        Activation::HardSigmoid => candle_nn::ops::hard_sigmoid(&x),
        Activation::Tanh => x.tanh(),
        other => Err(refusal(
            ErrorKind::Argument,
            "Quantizer",
            format_args!("candle has no {other:?}"),
        )),
    }
}
