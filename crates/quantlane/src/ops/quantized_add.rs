//! Addition and subtraction of quantized tensors.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use crate::activation::Activation;
use crate::array::Array;
use crate::context::Context;
use crate::element::{Code, DType};
use crate::error::Result;
use crate::join::Join;
use crate::layout::{Order, broadcast};
use crate::quantized::{QParams, Quantized};
use crate::simd::{Block, Byte, Codes, Elementwise, Routine, four, hot_loop, round_to_i32};
use crate::strided::{self, Output, Source};
use crate::view::{View, ViewMut};

/// `activation(a + b)`, requantized to `output`, with NumPy broadcasting.
///
/// With scales `s` and zero points `z`, and `d` for the output, it computes in f32:
///
/// ```text
/// ra = sa / sd      rb = sb / sd      t = zd - (ra * za + rb * zb)
/// code = clamp(round(fma(a, ra, fma(b, rb, t))), low, type max)
/// ```
///
/// `low` is the type's minimum, or `zd` with [`Activation::Relu`].
///
/// A calibration that saw only zeros gives the least scale, `f32::MIN_POSITIVE`. With that as `sd`,
/// a ratio above 1024 is no error, and every code is `zd`.
///
/// ```
/// use quantlane::{Activation, Context, QParams, Quantized, View};
///
/// let a = Quantized::new(View::from(&[12u8, 0]), QParams::u8(0.5, 10)?); // 1, -5
/// let b = Quantized::new(View::from(&[28u8, 20]), QParams::u8(0.25, 20)?); // 2, 0
/// let output = QParams::u8(1.0, 5)?;
/// let sum = quantlane::quantized_add(&Context::new()?, &a, &b, output, Activation::Relu)?;
/// assert_eq!(sum.into_codes().into_vec(), [8, 5]); // 3, 0
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// - [`Shape`](crate::ErrorKind::Shape) if the operands do not broadcast.
/// - [`Quantization`](crate::ErrorKind::Quantization) if `ra` or `rb` is above 1024.
/// - [`DType`](crate::ErrorKind::DType) if any parameters are for another code type.
/// - [`Argument`](crate::ErrorKind::Argument) for an activation other than `None` and `Relu`.
/// - [`Allocation`](crate::ErrorKind::Allocation) if the result is too large.
pub fn quantized_add<T: Code>(
    cx: &Context,
    a: &Quantized<View<T>>,
    b: &Quantized<View<T>>,
    output: QParams,
    activation: Activation,
) -> Result<Quantized<Array<T>>> {
    Addition::new(Sign::Plus, a, b, output, activation).collect(cx)
}

/// [`quantized_add`], with the codes going into `out`.
///
/// # Errors
/// As [`quantized_add`], and [`Shape`](crate::ErrorKind::Shape) if `out` has another shape.
pub fn quantized_add_into<T: Code>(
    cx: &Context,
    a: &Quantized<View<T>>,
    b: &Quantized<View<T>>,
    output: QParams,
    activation: Activation,
    out: &mut ViewMut<T>,
) -> Result<()> {
    Addition::new(Sign::Plus, a, b, output, activation).run(cx, out)
}

/// `activation(a - b)`: [`quantized_add`] with `rb` negated.
///
/// ```
/// use quantlane::{Activation, Context, QParams, Quantized, View};
///
/// let params = QParams::i8(0.5, 0)?;
/// let a = Quantized::new(View::from(&[4i8, -100]), params);
/// let b = Quantized::new(View::from(&[6i8, 100]), params);
/// let d = quantlane::quantized_sub(&Context::new()?, &a, &b, params, Activation::None)?;
/// assert_eq!(d.into_codes().into_vec(), [-2, -128]);
/// # Ok::<(), quantlane::Error>(())
/// ```
///
/// # Errors
/// As [`quantized_add`].
pub fn quantized_sub<T: Code>(
    cx: &Context,
    a: &Quantized<View<T>>,
    b: &Quantized<View<T>>,
    output: QParams,
    activation: Activation,
) -> Result<Quantized<Array<T>>> {
    Addition::new(Sign::Minus, a, b, output, activation).collect(cx)
}

/// [`quantized_sub`], with the codes going into `out`.
///
/// # Errors
/// As [`quantized_add_into`].
pub fn quantized_sub_into<T: Code>(
    cx: &Context,
    a: &Quantized<View<T>>,
    b: &Quantized<View<T>>,
    output: QParams,
    activation: Activation,
    out: &mut ViewMut<T>,
) -> Result<()> {
    Addition::new(Sign::Minus, a, b, output, activation).run(cx, out)
}

#[derive(Clone, Copy)]
enum Sign {
    Plus,
    Minus,
}

/// One call's arguments.
struct Addition<'a> {
    sign: Sign,
    codes: [Source<'a>; 2],
    inputs: [(&'static str, QParams); 2],
    output: QParams,
    activation: Activation,
}

impl<'a> Addition<'a> {
    fn new<T: Code>(
        sign: Sign,
        a: &'a Quantized<View<T>>,
        b: &'a Quantized<View<T>>,
        output: QParams,
        activation: Activation,
    ) -> Self {
        Self {
            sign,
            codes: [a.codes.source(), b.codes.source()],
            inputs: [("a", a.params), ("b", b.params)],
            output,
            activation,
        }
    }

    fn collect<T: Code>(&self, cx: &Context) -> Result<Quantized<Array<T>>> {
        let codes = Array::collect(|out| self.run(cx, out))?;
        Ok(Quantized::new(codes, self.output))
    }

    fn run(&self, cx: &Context, out: &mut dyn Output) -> Result<()> {
        match self.codes[0].dtype() {
            DType::U8 => self.run_as::<u8>(cx, out),
            _ => self.run_as::<i8>(cx, out),
        }
    }

    fn run_as<T: Byte>(&self, cx: &Context, out: &mut dyn Output) -> Result<()> {
        let (op, sign) = match self.sign {
            Sign::Plus => ("quantized_add", 1.0),
            Sign::Minus => ("quantized_sub", -1.0),
        };
        let join = Join::new(
            op,
            T::DTYPE,
            self.inputs,
            sign,
            self.output,
            self.activation,
        )?;
        let kernel = AddCodes::<T>(join, PhantomData);
        let [a, b] = self.codes;
        let shape = broadcast(op, a.shape(), b.shape())?;
        let order = Order::following(&shape, &[a.layout(), b.layout()]);
        strided::zip(cx, op, (&shape, order), [a, b], kernel, out)
    }
}

#[derive(Clone, Copy)]
struct AddCodes<T>(Join, PhantomData<T>);

impl<T: Byte> Elementwise for AddCodes<T> {
    type A = T;
    type B = T;
    type Out = T;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, a: &Block<T>, b: &Block<T>) -> Block<T> {
        hot_loop!("quantized add {}", T::SIGNED as u8);
        let sums = four!(|i| {
            let [sum] = self.0.add(
                [T::permuted_to_f32(simd, a, i)],
                [T::permuted_to_f32(simd, b, i)],
            );
            round_to_i32(simd, sum)
        });
        let low = Codes::splat(simd, self.0.low as u8);
        T::block(T::greater(T::saturate_permuted(simd, sums), low))
    }

    #[inline(always)]
    fn routine(self) -> Option<Routine> {
        Some(Routine::AddCodes(T::DTYPE, self.0.terms(), self.0.low))
    }
}
