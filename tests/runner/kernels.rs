//! Runs a case through every form of its kernel.

use anyhow::{Result, bail};
use quantlane::{
    Array, Code, CodeType, Context, Float, Index, PackedFilters, PackedMatrix, QParams, Quantized,
    ScatterMode, Signed, View, ViewMut, bf16, f16,
};

use crate::case::{Addition, Case, Op};
use crate::value::{Stored, Value};

/// Evaluates `$body` with `$T` standing for the element type of the operand `$role`.
macro_rules! typed {
    ($case:ident[$role:literal] as $T:ident in [$($type:ty),+] => $body:expr) => {
        match $case.operand($role)?.dtype {
            $(dtype if dtype == <$type>::STORED_AS => {
                type $T = $type;
                $body
            })+
            dtype => bail!("{} cannot be {dtype:?}", $role),
        }
    };
}

pub fn run(cx: &Context, case: &Case) -> Result<()> {
    match case.op {
        Op::LeakyRelu { slope } => {
            typed!(case["x"] as T in [f16, bf16, f32, f64] => leaky_relu::<T>(cx, case, slope))
        }
        Op::WideningSub { overflow } => {
            typed!(case["a"] as A in [u8, i16] => typed!(case["b"] as B in [u8, i16] => {
                let (a, b) = (Buffer::<A>::read(case, "a")?, Buffer::<B>::read(case, "b")?);
                let (a, b) = (a.view()?, b.view()?);
                check_new(case, quantlane::widening_sub(cx, &a, &b, overflow))?;
                check_into(case, |out| quantlane::widening_sub_into(cx, &a, &b, overflow, out))
            }))
        }
        Op::QuantizedAdd(add) => {
            typed!(case["a"] as T in [u8, i8] => quantized_add::<T>(cx, case, add))
        }
        Op::Scatter { dim, mode } => {
            typed!(case["x"] as T in [u8, i16, i32, i64, f16, bf16, f32, f64] => {
                typed!(case["index"] as I in [u8, u32, i32, i64] => {
                    scatter::<T, I>(cx, case, dim, mode)
                })
            })
        }
        Op::Interleave => {
            typed!(case["x"] as T in [u8, i8, i16, u32, i32, i64, f16, bf16, f32, f64] => {
                let x = Buffer::<T>::read(case, "x")?;
                let x = x.view()?;
                check_new(case, quantlane::interleave_4x4(cx, &x))?;
                check_into(case, |out| quantlane::interleave_4x4_into(cx, &x, out))
            })
        }
        Op::Quantize { scale, zero } => match case.code_type() {
            CodeType::I8 => quantize::<i8>(cx, case, QParams::i8(scale, zero)),
            _ => quantize::<u8>(cx, case, QParams::u8(scale, zero)),
        },
        Op::Dequantize { scale, zero } => {
            let params = QParams::new(case.code_type(), scale, zero);
            typed!(case["x"] as T in [u8, i8] => dequantize::<T>(cx, case, params))
        }
        Op::MatmulInteger { a_zero } => {
            let (a, b) = (Buffer::read(case, "a")?, Buffer::read(case, "b")?);
            let (a, zeros) = (a.view()?, case.operand("b_zero")?.elements()?);
            let b = PackedMatrix::new(cx, &b.view()?, &zeros);
            check_new(
                case,
                b.clone()
                    .and_then(|b| quantlane::matmul_integer(cx, &a, a_zero, &b)),
            )?;
            check_into(case, |out| {
                quantlane::matmul_integer_into(cx, &a, a_zero, &b?, out)
            })
        }
        Op::Conv2dInteger(conv) => {
            let (x, w) = (Buffer::read(case, "x")?, Buffer::read(case, "w")?);
            let (x, zero) = (x.view()?, conv.x_zero);
            let w = PackedFilters::new(cx, &w.view()?, &[], conv.options());
            check_new(
                case,
                w.clone()
                    .and_then(|w| quantlane::conv2d_integer(cx, &x, zero, &w)),
            )?;
            check_into(case, |out| {
                quantlane::conv2d_integer_into(cx, &x, zero, &w?, out)
            })
        }
    }
}

fn leaky_relu<T: Stored + Float + Signed>(cx: &Context, case: &Case, slope: f64) -> Result<()> {
    let x = Buffer::<T>::read(case, "x")?;
    let x = x.view()?;
    check_new(case, quantlane::leaky_relu(cx, &x, slope))?;
    check_into(case, |out| quantlane::leaky_relu_into(cx, &x, slope, out))?;
    check_inplace::<T>(case, |x| quantlane::leaky_relu_inplace(cx, x, slope))?;
    if slope == 0.0 {
        check_new(case, quantlane::relu(cx, &x))?;
        check_into(case, |out| quantlane::relu_into(cx, &x, out))?;
        check_inplace::<T>(case, |x| quantlane::relu_inplace(cx, x))?;
    }
    Ok(())
}

fn quantized_add<T: Stored + Code>(cx: &Context, case: &Case, add: Addition) -> Result<()> {
    let [pa, pb, output] = match add.params(case.code_type()) {
        Ok(params) => params,
        Err(error) => return case.check("parameters", Err(error.kind())),
    };
    let (a, b) = (Buffer::<T>::read(case, "a")?, Buffer::<T>::read(case, "b")?);
    let (a, b) = (Quantized::new(a.view()?, pa), Quantized::new(b.view()?, pb));
    let sum = quantlane::quantized_add(cx, &a, &b, output, add.activation());
    check_new(case, sum.map(Quantized::into_codes))?;
    check_into(case, |out| {
        quantlane::quantized_add_into(cx, &a, &b, output, add.activation(), out)
    })
}

fn scatter<T: Stored, I: Stored + Index>(
    cx: &Context,
    case: &Case,
    dim: usize,
    mode: ScatterMode,
) -> Result<()> {
    let (x, updates) = (
        Buffer::<T>::read(case, "x")?,
        Buffer::<T>::read(case, "updates")?,
    );
    let index = Buffer::<I>::read(case, "index")?;
    let (x, index, updates) = (x.view()?, index.view()?, updates.view()?);
    check_new(
        case,
        quantlane::scatter(cx, &x, dim, &index, &updates, mode),
    )?;
    check_into(case, |out| {
        quantlane::scatter_into(cx, &x, dim, &index, &updates, mode, out)
    })?;
    check_inplace(case, |x| {
        quantlane::scatter_inplace(cx, x, dim, &index, &updates, mode)
    })
}

fn quantize<T: Stored + Code>(
    cx: &Context,
    case: &Case,
    params: quantlane::Result<QParams>,
) -> Result<()> {
    let x = Buffer::<f32>::read(case, "x")?;
    let x = x.view()?;
    let codes = params
        .clone()
        .and_then(|params| quantlane::quantize(cx, &x, params));
    check_new::<T>(case, codes.map(Quantized::into_codes))?;
    check_into::<T>(case, |out| quantlane::quantize_into(cx, &x, params?, out))
}

fn dequantize<T: Stored + Code>(
    cx: &Context,
    case: &Case,
    params: quantlane::Result<QParams>,
) -> Result<()> {
    let codes = Buffer::<T>::read(case, "x")?;
    let codes = codes.view()?;
    let x = params.map(|params| Quantized::new(codes, params));
    check_new(case, x.clone().and_then(|x| quantlane::dequantize(cx, &x)))?;
    check_into(case, |out| quantlane::dequantize_into(cx, &x?, out))
}

fn check_new<T: Stored>(case: &Case, result: quantlane::Result<Array<T>>) -> Result<()> {
    let found = result.map_err(|error| error.kind()).map(|array| {
        let shape = array.shape().to_vec();
        Value::new(&array.into_vec(), &shape)
    });
    case.check("new", found)
}

/// The output starts as the answer's complement, so no element can be right without being written.
/// A case that fails has no answer, and gets an output shaped like its first operand.
fn check_into<T: Stored>(
    case: &Case,
    call: impl FnOnce(&mut ViewMut<T>) -> quantlane::Result<()>,
) -> Result<()> {
    let out = match &case.expected {
        Ok(answer) => Value {
            bytes: answer.bytes.iter().map(|byte| !byte).collect(),
            ..answer.clone()
        },
        Err(_) => {
            let shape = case
                .operand("x")
                .or_else(|_| case.operand("a"))?
                .shape
                .clone();
            let bytes = vec![0xa5; shape.iter().product::<usize>() * size_of::<T>()];
            Value {
                dtype: T::STORED_AS,
                shape,
                bytes,
            }
        }
    };
    check_write(case, "into", &out, call)
}

fn check_inplace<T: Stored>(
    case: &Case,
    call: impl FnOnce(&mut ViewMut<T>) -> quantlane::Result<()>,
) -> Result<()> {
    check_write(case, "in place", case.operand("x")?, call)
}

fn check_write<T: Stored>(
    case: &Case,
    form: &str,
    before: &Value,
    call: impl FnOnce(&mut ViewMut<T>) -> quantlane::Result<()>,
) -> Result<()> {
    let mut elements = before.elements()?;
    let status = call(&mut ViewMut::new(&mut elements, &before.shape)?);
    let after = Value::new(&elements, &before.shape);
    case.check_write(form, status.map_err(|error| error.kind()), before, after)
}

/// An input in aligned memory. Kernels get a shared borrow of it, so they cannot change it.
struct Buffer<'a, T> {
    elements: Vec<T>,
    shape: &'a [usize],
}

impl<'a, T: Stored> Buffer<'a, T> {
    fn read(case: &'a Case, role: &str) -> Result<Self> {
        let value = case.operand(role)?;
        Ok(Self {
            elements: value.elements()?,
            shape: &value.shape,
        })
    }

    fn view(&self) -> quantlane::Result<View<'_, T>> {
        View::new(&self.elements, self.shape)
    }
}
