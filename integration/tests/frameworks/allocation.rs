//! A call allocates its output, if it has one, and nothing else that grows with the values.

use std::alloc::{self, GlobalAlloc, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use quantlane::{
    Activation, AxisQParams, Context, Conv2dOptions, ErrorKind, Isa, Overflow, QConv2d, QLinear,
    QWeights, View, WeightMethod,
};
use quantlane_integration::weights;

use crate::child::alone;
use crate::framework::Tensor;
use crate::host::DType::{self, F32, I16, U8};
use crate::host::{Host, Shape};
use crate::layouts::Layout;
use crate::op::{MODES, Op, Params, qparams};

in_both_frameworks!(only_the_output_is_allocated);

/// Large enough for threads, and for the smallest operand to be twice the [`OVERHEAD`].
const SHAPE: Shape = [4, 256, 256];
const INDEX: [i64; 32] = [3; 32];

/// Bytes for tensor handles, shapes, the index and the pool's queue.
const OVERHEAD: usize = 16 << 10;

/// The bytes that all threads have ever asked for, so that a short-lived copy counts too.
static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
/// The bytes held now, and the most held since [`peak`] began.
static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// Counts down the allocations of [`LARGE`] bytes or more. The one that takes it to 0 fails.
static UNTIL_FAILURE: AtomicUsize = AtomicUsize::new(0);
const LARGE: usize = 4096;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

#[allow(unsafe_code)]
// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        let countdown = |left: usize| left.checked_sub(1);
        if layout.size() >= LARGE
            && UNTIL_FAILURE.fetch_update(Relaxed, Relaxed, countdown) == Ok(1)
        {
            return std::ptr::null_mut();
        }
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        // SAFETY: the two functions have one contract.
        let pointer = unsafe { System.alloc(layout) };
        if !pointer.is_null() {
            let live = LIVE.fetch_add(layout.size(), Relaxed) + layout.size();
            PEAK.fetch_max(live, Relaxed);
        }
        pointer
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: alloc::Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the two functions have one contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The most bytes that `call` holds at once. Scratch that is freed and taken again counts once.
pub fn peak<R>(call: impl FnOnce() -> R) -> (R, usize) {
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    let result = call();
    (result, PEAK.load(Relaxed) - before)
}

/// The bytes that the process holds now.
pub fn live() -> usize {
    LIVE.load(Relaxed)
}

fn counted<R>(call: impl FnOnce() -> R) -> (R, usize) {
    let before = ALLOCATED.load(Relaxed);
    let result = call();
    (result, ALLOCATED.load(Relaxed) - before)
}

fn bytes<T: Tensor>(tensor: &T) -> usize {
    let size = match tensor.dtype() {
        U8 => 1,
        I16 => 2,
        F32 => 4,
        other => unreachable!("no call here returns {other:?}"),
    };
    size * tensor.shape().iter().product::<usize>()
}

/// The operations on an `x` of `dtype`.
fn ops(dtype: DType) -> Vec<Op> {
    let unit = qparams(U8, 1.0, 3);
    let per_axis = Params::Axis(AxisQParams::new(1, vec![unit; SHAPE[1]]).unwrap());
    let params = [Params::Tensor(unit), per_axis];
    let mut ops = vec![Op::Interleave, Op::Deinterleave(4 * SHAPE[1] - 1)];
    ops.extend(MODES.map(|mode| Op::scatter(1, &INDEX, mode)));
    if dtype == F32 {
        ops.extend([Op::Relu, Op::LeakyRelu(0.5)]);
        ops.extend(params.map(Op::Quantize));
    } else {
        ops.push(Op::WideningSub(Overflow::Saturate));
        ops.extend([Op::QuantizedAdd, Op::QuantizedSub].map(|op| op([unit; 3], Activation::Relu)));
        ops.extend(params.clone().map(Op::QuantizedRelu));
        ops.extend(params.map(Op::Dequantize));
    }
    ops
}

fn assert_allocations<T: Tensor>(dtype: DType, layout: Layout) {
    let tensor = |shape| layout.view(&T::new(&Host::full(dtype, layout.base(shape), 1.0)), shape);
    let (x, updates) = (tensor(SHAPE), tensor([SHAPE[0], INDEX.len(), SHAPE[2]]));
    let mut unshared = tensor(SHAPE);
    for op in ops(dtype) {
        let second = if let Op::Scatter { .. } = op {
            &updates
        } else {
            &x
        };
        let inputs = [x.clone(), second.clone()];
        let (y, allocated) = counted(|| T::ours(&op, &inputs).unwrap());
        let output = bytes(&y);
        assert!(
            (output..output + OVERHEAD).contains(&allocated),
            "{} of {dtype:?}, {layout:?}: {allocated} bytes for an output of {output}",
            op.name()
        );
        if op.has_inplace() && !layout.overlaps() {
            let ((), allocated) = counted(|| unshared.ours_inplace(&op, &inputs[1..]).unwrap());
            assert!(
                allocated < OVERHEAD,
                "{} of {dtype:?} in place, {layout:?}: {allocated} bytes",
                op.name()
            );
        }
    }
}

fn only_the_output_is_allocated<T: Tensor>() {
    alone(|| {
        // Starting the pool and choosing the instruction set are paid for once.
        rayon::broadcast(|_| rayon::yield_now());
        T::ours(&Op::Relu, &[T::new(&Host::full(F32, SHAPE, 1.0))]).unwrap();
        for layout in Layout::ALL {
            assert_allocations::<T>(F32, layout);
            assert_allocations::<T>(U8, layout);
        }
    });
}

/// Has each large allocation of `call` fail in its turn. One that is not checked aborts the process.
fn assert_survives<R>(call: impl Fn() -> quantlane::Result<R>) -> R {
    for turn in 1.. {
        UNTIL_FAILURE.store(turn, Relaxed);
        let (result, left) = (call(), UNTIL_FAILURE.swap(0, Relaxed));
        match result {
            Ok(result) if left > 0 && turn > 1 => return result,
            result => assert_eq!(
                result.err().map(|error| error.kind()),
                Some(ErrorKind::Allocation)
            ),
        }
    }
    unreachable!("a call allocates only so often")
}

#[test]
fn making_and_unpacking_a_layer_survives_any_large_allocation_that_fails() {
    alone(|| {
        for cx in Isa::available().map(|isa| Context::for_isa(isa).unwrap()) {
            for shape in [
                &[1200, 16][..],
                &[16, 4200],
                &[48, 48, 3, 3],
                &[1200, 1, 3, 3],
            ] {
                let (floats, ones) = (weights(shape, 1.0, 0), vec![1.0; 4200]);
                let (floats, bias) = (View::new(&floats, shape).unwrap(), Some(&ones[..shape[0]]));
                if let [_, inputs] = *shape {
                    let method = WeightMethod::Compensated {
                        magnitudes: &ones[..inputs],
                        mean: &ones[..inputs],
                    };
                    let weights =
                        assert_survives(|| QWeights::from_float_by(&cx, &floats, bias, method));
                    let layer = assert_survives(|| QLinear::new(&cx, &weights));
                    assert_eq!(assert_survives(|| layer.try_to_weights()), weights);
                } else {
                    let window = Conv2dOptions::new().with_groups(shape[0] / shape[1]);
                    let weights =
                        assert_survives(|| QWeights::from_float(&cx, &floats, bias, None));
                    let layer = assert_survives(|| QConv2d::new(&cx, &weights, window));
                    assert_eq!(assert_survives(|| layer.try_to_weights()), weights);
                }
            }
        }
    });
}
