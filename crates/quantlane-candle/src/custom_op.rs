//! Runs a closure over [`Operand`]s as a custom op, with the checks that all operations share.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use candle_core::backend::BackendDevice;
use candle_core::cpu_backend::CpuDevice;
use candle_core::{
    CpuStorage, CustomOp1, CustomOp2, CustomOp3, Error, InplaceOp1, InplaceOp3, Layout, Result,
    Shape, Storage, Tensor,
};
use quantlane::{Context, ErrorKind};

use crate::bridge::{Operand, Output, Place, Target};
use crate::error::refusal;
use crate::threads::with_context;

/// A tensor, and what errors call it.
pub(crate) type Named<'a> = (&'static str, &'a Tensor);

/// The gradient of each input, where it has one.
pub(crate) type Gradients<const N: usize> = Result<[Option<Tensor>; N]>;

/// Runs `forward`, and records nothing for the backward pass.
pub(crate) fn apply<const N: usize>(
    op: &'static str,
    inputs: [Named; N],
    forward: impl Fn(&Context, [Operand; N]) -> quantlane::Result<Output>,
) -> Result<Tensor> {
    let call = Call::new(op, inputs)?;
    let channels_last = Cell::new(false);
    let forward = |cx: &Context, operands: [Operand; N]| {
        forward(cx, operands).inspect(|output| channels_last.set(output.channels_last))
    };
    let backward = |_: [&Tensor; N], _: &Tensor| Err(Error::BackwardNotSupported { op });
    let custom = Custom {
        call,
        forward,
        backward,
    };
    let stored = match inputs.map(|(_, tensor)| tensor)[..] {
        [a] => a.apply_op1_no_bwd(&custom),
        [a, b] => a.apply_op2_no_bwd(b, &custom),
        [a, b, c] => a.apply_op3_no_bwd(b, c, &custom),
        _ => unreachable!("`Call::new` checks the arity"),
    };
    in_logical_order(stored?, channels_last.get())
}

/// Runs `forward`. If an input is tracked, `backward` later gets the inputs and the result's
/// gradient. candle panics if it gives no gradient to a tracked input, so detach such inputs.
pub(crate) fn apply_differentiable<const N: usize>(
    op: &'static str,
    inputs: [Named; N],
    forward: impl Fn(&Context, [Operand; N]) -> quantlane::Result<Output> + Send + Sync + 'static,
    backward: impl Fn([&Tensor; N], &Tensor) -> Gradients<N> + Send + Sync + 'static,
) -> Result<Tensor> {
    // Recording an op allocates, which inference should not pay for.
    if !inputs.iter().any(|(_, tensor)| tensor.track_op()) {
        return apply(op, inputs, forward);
    }
    let call = Call::new(op, inputs)?;
    let channels_last = Arc::new(AtomicBool::new(false));
    let (written, read) = (channels_last.clone(), channels_last.clone());
    let forward = move |cx: &Context, operands: [Operand; N]| {
        forward(cx, operands).inspect(|output| written.store(output.channels_last, Relaxed))
    };
    let backward = move |inputs: [&Tensor; N], grad: &Tensor| {
        backward(inputs, &in_logical_order(grad.clone(), read.load(Relaxed))?)
    };
    let custom = Custom {
        call,
        forward,
        backward,
    };
    let stored = match inputs.map(|(_, tensor)| tensor)[..] {
        [a] => a.apply_op1(custom),
        [a, b] => a.apply_op2(b, custom),
        [a, b, c] => a.apply_op3(b, c, custom),
        _ => unreachable!("`Call::new` checks the arity"),
    };
    in_logical_order(stored?, channels_last.load(Relaxed))
}

/// Runs `write` on the storage of `x`, with no sources or with two.
pub(crate) fn apply_inplace<const N: usize>(
    op: &'static str,
    x: &Tensor,
    sources: [Named; N],
    write: impl Fn(&Context, Target, [Operand; N]) -> quantlane::Result<()>,
) -> Result<()> {
    const { assert!(N == 0 || N == 2) };
    for input @ (name, tensor) in [("x", x)].into_iter().chain(sources) {
        check_device(op, input)?;
        if tensor.track_op() {
            let why = format_args!("{name} tracks gradients, which an in-place call would corrupt");
            return Err(refusal(ErrorKind::Gradient, op, why));
        }
    }
    let call = Call {
        op,
        names: sources.map(|(name, _)| name),
    };
    if x.elem_count() == 0 {
        return check_only(&call, x, sources, write);
    }
    // candle makes the next two checks as well, but its errors have no kind.
    if !x.is_contiguous() && x.layout().has_internal_overlap() {
        let (shape, strides) = (x.dims(), x.stride());
        let why = format_args!("x of shape {shape:?} with strides {strides:?} overlaps itself");
        return Err(refusal(ErrorKind::Shape, op, why));
    }
    if let Some((name, _)) = sources
        .iter()
        .find(|(_, source)| address(source) == address(x))
    {
        let why = format_args!("{name} shares its storage with x, which is written in place");
        return Err(refusal(ErrorKind::Argument, op, why));
    }
    let custom = InPlace { call, write };
    match sources[..] {
        [(_, a), (_, b)] => x.inplace_op3(a, b, &custom),
        _ => x.inplace_op1(&custom),
    }
}

/// Runs `write` on a stand-in for the empty `x`, so that the other arguments are still checked.
/// candle takes the zero stride of an empty `[3, 0]` for an overlap, and would refuse the call.
#[cold]
fn check_only<const N: usize>(
    call: &Call<N>,
    x: &Tensor,
    sources: [Named; N],
    write: impl Fn(&Context, Target, [Operand; N]) -> quantlane::Result<()>,
) -> Result<()> {
    let layout = Layout::contiguous(x.shape());
    let place = Place {
        op: call.op,
        name: "x",
        layout: &layout,
    };
    let storage = &mut CpuDevice.zeros_impl(x.shape(), x.dtype())?;
    let guards = sources.map(|(_, source)| source.storage_and_layout());
    let inputs = guards
        .iter()
        .zip(sources)
        .map(|((storage, layout), input)| Ok((on_cpu(call.op, input, storage)?, *layout)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    call.run(&inputs, |cx, sources| {
        write(cx, Target { storage, place }, sources)
    })
}

/// Runs `read` on one tensor, for a result that is not a tensor.
pub(crate) fn inspect<R>(
    op: &'static str,
    input @ (name, tensor): Named,
    read: impl FnOnce(&Context, Operand) -> quantlane::Result<R>,
) -> Result<R> {
    let (storage, layout) = tensor.storage_and_layout();
    let storage = on_cpu(op, input, &storage)?;
    Call { op, names: [name] }.run(&[(storage, layout)], |cx, [operand]| read(cx, operand))
}

/// [`apply`], for an operation that has no gradient, and so refuses a tracked tensor.
pub(crate) fn apply_untracked<const N: usize>(
    op: &'static str,
    inputs: [Named; N],
    forward: impl Fn(&Context, [Operand; N]) -> quantlane::Result<Output>,
) -> Result<Tensor> {
    inputs
        .into_iter()
        .try_for_each(|input| check_untracked(op, input))?;
    apply(op, inputs, forward)
}

/// Lends any number of untracked tensors to `read`. A custom op itself takes only three.
pub(crate) fn lend<R>(
    op: &'static str,
    inputs: &[Named],
    read: impl FnOnce(&[Operand]) -> Result<R>,
) -> Result<R> {
    let guards = Vec::from_iter(inputs.iter().map(|(_, tensor)| tensor.storage_and_layout()));
    let operands = guards
        .iter()
        .zip(inputs)
        .map(|((storage, layout), &input @ (name, _))| {
            check_untracked(op, input)?;
            Ok(Operand {
                storage: on_cpu(op, input, storage)?,
                place: Place { op, name, layout },
            })
        });
    read(&operands.collect::<Result<Vec<_>>>()?)
}

/// For a call that reads or gives codes. candle's backward pass stops at integers without a word.
pub(crate) fn check_untracked(op: &'static str, (name, tensor): Named) -> Result<()> {
    if tensor.track_op() {
        let why = format_args!("{name} tracks gradients, which would be lost; `detach` it first");
        return Err(refusal(ErrorKind::Gradient, op, why));
    }
    Ok(())
}

/// Identifies a tensor's storage.
fn address(tensor: &Tensor) -> usize {
    std::ptr::from_ref(&*tensor.storage_and_layout().0).addr()
}

#[inline]
fn check_device(op: &'static str, input: Named) -> Result<()> {
    if input.1.device().is_cpu() {
        Ok(())
    } else {
        Err(wrong_device(op, input))
    }
}

fn on_cpu<'a>(op: &'static str, input: Named, storage: &'a Storage) -> Result<&'a CpuStorage> {
    match storage {
        Storage::Cpu(storage) => Ok(storage),
        _ => Err(wrong_device(op, input)),
    }
}

#[cold]
fn wrong_device(op: &'static str, (name, tensor): Named) -> Error {
    let device = tensor.device().location();
    refusal(
        ErrorKind::Device,
        op,
        format_args!("{name} is on {device:?}, not the CPU"),
    )
}

/// A custom op can only return row-major storage, so channels-last becomes a view of it.
#[inline]
fn in_logical_order(stored: Tensor, channels_last: bool) -> Result<Tensor> {
    if channels_last {
        stored.permute((0, 3, 1, 2))
    } else {
        Ok(stored)
    }
}

/// The names of an operation and of the tensors that it reads.
struct Call<const N: usize> {
    op: &'static str,
    names: [&'static str; N],
}

impl<const N: usize> Call<N> {
    #[inline]
    fn new(op: &'static str, inputs: [Named; N]) -> Result<Self> {
        const {
            assert!(
                matches!(N, 1..=3),
                "candle's custom ops take one to three tensors"
            )
        };
        inputs
            .into_iter()
            .try_for_each(|input| check_device(op, input))?;
        Ok(Self {
            op,
            names: inputs.map(|(name, _)| name),
        })
    }

    #[inline]
    fn run<'a, R>(
        &self,
        inputs: &[(&'a CpuStorage, &'a Layout)],
        kernel: impl FnOnce(&Context, [Operand<'a>; N]) -> quantlane::Result<R>,
    ) -> Result<R> {
        let operands = std::array::from_fn(|i| {
            let (storage, layout) = inputs[i];
            let place = Place {
                op: self.op,
                name: self.names[i],
                layout,
            };
            Operand { storage, place }
        });
        with_context(|cx| kernel(cx, operands))
    }
}

struct Custom<const N: usize, F, B> {
    call: Call<N>,
    forward: F,
    backward: B,
}

/// Implements one of candle's traits, which differ only in their number of tensors.
macro_rules! custom_op {
    ($trait:ident, $gradients:ty, $(($storage:ident, $layout:ident, $input:ident)),+) => {
        impl<const N: usize, F, B> $trait for Custom<N, F, B>
        where
            F: Fn(&Context, [Operand; N]) -> quantlane::Result<Output>,
            B: Fn([&Tensor; N], &Tensor) -> Gradients<N>,
        {
            fn name(&self) -> &'static str {
                self.call.op
            }

            fn cpu_fwd(
                &self,
                $($storage: &CpuStorage, $layout: &Layout),+
            ) -> Result<(CpuStorage, Shape)> {
                let output = self.call.run(&[$(($storage, $layout)),+], &self.forward)?;
                Ok((output.storage, output.shape))
            }

            fn bwd(&self, $($input: &Tensor,)+ _: &Tensor, grad: &Tensor) -> Result<$gradients> {
                let inputs = [$($input),+];
                let gradients = (self.backward)(std::array::from_fn(|i| inputs[i]), grad)?;
                let mut gradients = gradients.into_iter();
                $(let $input = gradients.next().flatten();)+
                Ok(($($input),+))
            }
        }
    };
}

type Gradient = Option<Tensor>;
custom_op!(CustomOp1, Gradient, (s1, l1, a));
custom_op!(CustomOp2, (Gradient, Gradient), (s1, l1, a), (s2, l2, b));
custom_op!(
    CustomOp3,
    (Gradient, Gradient, Gradient),
    (s1, l1, a),
    (s2, l2, b),
    (s3, l3, c)
);

struct InPlace<const N: usize, F> {
    call: Call<N>,
    write: F,
}

/// As [`custom_op`], for the in-place traits.
macro_rules! inplace_op {
    ($trait:ident $(, ($storage:ident, $layout:ident))*) => {
        impl<const N: usize, F> $trait for InPlace<N, F>
        where
            F: Fn(&Context, Target, [Operand; N]) -> quantlane::Result<()>,
        {
            fn name(&self) -> &'static str {
                self.call.op
            }

            fn cpu_fwd(
                &self,
                storage: &mut CpuStorage,
                layout: &Layout,
                $($storage: &CpuStorage, $layout: &Layout),*
            ) -> Result<()> {
                let place = Place { op: self.call.op, name: "x", layout };
                self.call.run(&[$(($storage, $layout)),*], |cx, sources| {
                    (self.write)(cx, Target { storage, place }, sources)
                })
            }
        }
    };
}

inplace_op!(InplaceOp1);
inplace_op!(InplaceOp3, (s1, l1), (s2, l2));
