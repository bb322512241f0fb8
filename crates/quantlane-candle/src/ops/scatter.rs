//! Scatter of whole slices along one axis.

use std::borrow::Cow;

use candle_core::shape::Dim;
use candle_core::{Device, Error, Result, Tensor};
use quantlane::{ErrorKind, ScatterMode};
use quantlane_model::scatter_routes;

use crate::bridge::{Output, dispatch};
use crate::custom_op::{Gradients, apply_differentiable, apply_inplace, check_untracked, inspect};
use crate::error::{refusal, unwrapped};
use crate::small;

const OP: &str = "scatter";

/// Sends slice `i` of `updates` along `dim` to slice `index[i]` of `x`. Slices that are not hit
/// keep their values.
///
/// `index` is u8, u32, i32 or i64, shaped `[n]` or `[n, 1]`; negative entries count from the end.
/// `updates` has the dtype and shape of `x`, but with `n` slices. Integer sums wrap.
///
/// Gradients flow to `x` and `updates`. A value that was overwritten gets none. `Min`, `Max` and
/// `Mul` have no gradient, and give a [`Gradient`](ErrorKind::Gradient) error for a tracked tensor.
///
/// ```
/// use candle_core::{Device, Tensor, Var};
/// use quantlane_candle::{ScatterMode, scatter};
///
/// let x = Var::new(&[10.0f32, 20.0, 30.0], &Device::Cpu)?;
/// let updates = Var::new(&[1.0f32, 4.0], &Device::Cpu)?;
/// let index = Tensor::new(&[2i64, -1], &Device::Cpu)?;
/// let y = scatter(&x, 0, &index, &updates, ScatterMode::Overwrite)?;
/// assert_eq!(y.to_vec1::<f32>()?, [10.0, 20.0, 4.0]);
///
/// let gradients = y.backward()?;
/// assert_eq!(gradients.get(&x).unwrap().to_vec1::<f32>()?, [1.0, 1.0, 0.0]);
/// assert_eq!(gradients.get(&updates).unwrap().to_vec1::<f32>()?, [0.0, 1.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// - [`Index`](ErrorKind::Index) if an index is outside `-len..len`.
/// - [`Shape`](ErrorKind::Shape) if `dim` or a shape does not fit.
/// - [`DType`](ErrorKind::DType) if a dtype does not fit, or `x` is a float of under 16 bits.
pub fn scatter(
    x: &Tensor,
    dim: impl Dim,
    index: &Tensor,
    updates: &Tensor,
    mode: ScatterMode,
) -> Result<Tensor> {
    scatter_along(x, axis(x, dim)?, index, updates, mode)
}

/// Not generic, so that a caller's crate does not compile every pair of dtypes again.
fn scatter_along(
    x: &Tensor,
    dim: usize,
    index: &Tensor,
    updates: &Tensor,
    mode: ScatterMode,
) -> Result<Tensor> {
    if let Some(y) = small::scatter(x, dim, index, updates, mode) {
        return Ok(y);
    }
    if matches!(mode, ScatterMode::Min | ScatterMode::Max | ScatterMode::Mul) {
        check_untracked(OP, ("x", x))?;
        check_untracked(OP, ("updates", updates))?;
    }
    apply_differentiable(
        OP,
        [
            ("x", x),
            ("index", &*untracked(index)),
            ("updates", updates),
        ],
        move |cx, [x, index, updates]| {
            dispatch!(x: U8 | I16 | U32 | I32 | I64 | F16 | BF16 | F32 | F64 => {
                let updates = updates.view()?;
                dispatch!(index: U8 | U32 | I32 | I64 => {
                    quantlane::scatter(cx, x, dim, index, &updates, mode).map(Output::new)
                })
            })
        },
        move |inputs, grad| scatter_gradients(inputs, grad, dim, mode),
    )
}

/// [`scatter`], [in place](crate#in-place-forms). Every index is checked before the first write.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use quantlane_candle::{ErrorKind, ScatterMode, error_kind, scatter_inplace};
///
/// let x = Tensor::new(&[10i64, 20, 30], &Device::Cpu)?;
/// let index = Tensor::new(&[2u32, 2], &Device::Cpu)?;
/// scatter_inplace(&x, 0, &index, &Tensor::new(&[1i64, 4], &Device::Cpu)?, ScatterMode::Add)?;
/// assert_eq!(x.to_vec1::<i64>()?, [10, 20, 35]);
///
/// let shared = scatter_inplace(&x, 0, &index, &x.narrow(0, 0, 2)?, ScatterMode::Add);
/// assert_eq!(error_kind(&shared.unwrap_err()), Some(ErrorKind::Argument));
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As [`scatter`], and those of every in-place form.
pub fn scatter_inplace(
    x: &Tensor,
    dim: impl Dim,
    index: &Tensor,
    updates: &Tensor,
    mode: ScatterMode,
) -> Result<()> {
    let dim = axis(x, dim)?;
    let sources = [("index", &*untracked(index)), ("updates", updates)];
    apply_inplace(OP, x, sources, |cx, x, [index, updates]| {
        dispatch!(mut x: U8 | I16 | U32 | I32 | I64 | F16 | BF16 | F32 | F64 => {
            let updates = updates.view()?;
            dispatch!(index: U8 | U32 | I32 | I64 => {
                quantlane::scatter_inplace(cx, &mut x, dim, index, &updates, mode)
            })
        })
    })
}

/// An index that was cast from a tracked float is tracked too, but has no gradient. Any other is
/// borrowed, since `detach` would count a reference to it.
fn untracked(index: &Tensor) -> Cow<'_, Tensor> {
    if index.track_op() {
        Cow::Owned(index.detach())
    } else {
        Cow::Borrowed(index)
    }
}

/// Resolves `dim`, with an error that [`error_kind`](crate::error_kind) knows.
fn axis(x: &Tensor, dim: impl Dim) -> Result<usize> {
    dim.to_index(x.shape(), OP)
        .map_err(|error| match unwrapped(&error) {
            Error::DimOutOfRange { dim, shape, .. } => {
                let why = format_args!("dim {dim} is not an axis of x, of shape {shape:?}");
                refusal(ErrorKind::Shape, OP, why)
            }
            _ => error,
        })
}

fn scatter_gradients(
    [x, index, updates]: [&Tensor; 3],
    grad: &Tensor,
    dim: usize,
    mode: ScatterMode,
) -> Gradients<3> {
    let zeros = Tensor::zeros((), grad.dtype(), &Device::Cpu)?.broadcast_as(updates.shape())?;
    let of_x = || match mode {
        ScatterMode::Add => Ok(grad.clone()),
        _ => scatter(grad, dim, index, &zeros, ScatterMode::Overwrite),
    };
    let of_updates = || {
        if updates.elem_count() == 0 {
            return updates.zeros_like();
        }
        let len = x.dim(dim)?;
        let routes = inspect(
            OP,
            ("index", index),
            |cx, index| dispatch!(index: U8 | U32 | I32 | I64 => scatter_routes(cx, index, len, mode)),
        )?;
        let slices = Tensor::new(routes.slices, &Device::Cpu)?;
        let gathered = grad.contiguous()?.index_select(&slices, dim)?;
        if !routes.survives.contains(&0) {
            return Ok(gathered);
        }
        let mut along_dim = vec![1; updates.rank()];
        along_dim[dim] = routes.survives.len();
        // Selecting, since multiplying by the mask would turn an infinite gradient into NaN.
        Tensor::from_vec(routes.survives, along_dim, &Device::Cpu)?
            .broadcast_as(updates.shape())?
            .where_cond(&gathered, &zeros)
    };
    Ok([
        x.track_op().then(of_x).transpose()?,
        None,
        updates.track_op().then(of_updates).transpose()?,
    ])
}
