//! A kernel's call on a backend's tensors.

use quantlane::{Array, Context, Input, Output, OutputKind, QLayer, Quantized, Result, View};

use crate::backend::{Backend, Data, FloatType, Outcome, Work};

/// The one way to run a [`QLayer`] on tensors. Only a plain float call takes a tracked operand.
///
/// # Errors
/// As [`QLayer::run`] and [`Backend::apply`].
pub fn run_layer<B: Backend, L: QLayer>(
    layer: &L,
    x: Data<B>,
    residual: Option<Data<B>>,
    kind: OutputKind,
) -> Outcome<Data<B>, B> {
    let names = &["x", "residual"];
    if !matches!(
        (&x, &residual, kind),
        (Data::Floats(_), None, OutputKind::Floats)
    ) {
        for (name, operand) in names
            .iter()
            .zip([Some(&x), residual.as_ref()].into_iter().flatten())
        {
            B::refuse_tracked(L::NAME, name, operand)?;
        }
    }
    apply_either(L::NAME, names, x, residual, &|cx, x| {
        layer.run(cx, &x[0], x.get(1), kind)
    })
}

/// Runs a norm's `kernel` on `x`, which may not be tracked.
///
/// # Errors
/// As `kernel` and [`Backend::apply`].
pub fn run_norm<B: Backend>(
    op: &'static str,
    x: B::Floats,
    kernel: impl Fn(&Context, &View<f32>) -> Result<Array<f32>>,
) -> Outcome<B::Floats, B> {
    let x = Data::Floats(x);
    B::refuse_tracked(op, "x", &x)?;
    B::apply(op, &["x"], [x], &|cx, x| {
        kernel(cx, as_floats(&x[0])).map(Output::Floats)
    })
    .map(Data::into_floats)
}

/// [`Backend::apply`] on one operand or two.
pub(crate) fn apply_either<B: Backend>(
    op: &'static str,
    names: &'static [&'static str],
    x: Data<B>,
    other: Option<Data<B>>,
    work: Work,
) -> Outcome<Data<B>, B> {
    match other {
        None => B::apply(op, names, [x], work),
        Some(other) => B::apply(op, names, [x, other], work),
    }
}

/// Runs `kernel` where a float layer stood: in f32 on any float type, for a result of the first
/// operand's type.
pub(crate) fn infer<B: Backend, const N: usize>(
    op: &'static str,
    names: &'static [&'static str; N],
    operands: [B::Floats; N],
    kernel: impl Fn(&Context, [&View<f32>; N]) -> Result<Array<f32>>,
) -> Outcome<B::Floats, B> {
    let (dtype, mut operands) = (B::dtype(&operands[0]), operands.map(Data::<B>::Floats));
    for operand in &mut operands {
        if let Data::Floats(x) = operand
            && B::dtype(x) == FloatType::F64
        {
            *x = B::cast(x.clone(), FloatType::F32)?;
        }
    }
    let work: Work =
        &|cx, x| kernel(cx, std::array::from_fn(|i| as_floats(&x[i]))).map(Output::Floats);
    let y = B::apply(op, names, operands, work)?.into_floats();
    if dtype == FloatType::F64 {
        B::cast(y, dtype)
    } else {
        Ok(y)
    }
}

pub(crate) fn as_codes<'a>(x: &'a Input) -> &'a Quantized<View<'a, u8>> {
    match x {
        Input::Codes(x) => x,
        Input::Floats(_) => unreachable!("the caller has looked"),
    }
}

pub(crate) fn as_floats<'a>(x: &'a Input) -> &'a View<'a, f32> {
    match x {
        Input::Floats(x) => x,
        Input::Codes(_) => unreachable!("the caller has looked"),
    }
}
