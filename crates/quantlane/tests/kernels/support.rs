//! Tensors of arbitrary layout, and the contexts to run them in.

use std::cell::Cell;
use std::sync::LazyLock;

use fastrand::Rng;
use quantlane::{Array, Context, Element, Isa, Threads, View, ViewMut, bf16, f16};

use crate::buffer::{Buffer, Placement};

/// Three threads, whatever the machine has, so that work is always split.
pub struct Pool;

impl Threads for Pool {
    fn count(&self) -> usize {
        3
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        // There is one thread, so the helper runs first.
        if cfg!(target_family = "wasm") {
            return job();
        }
        static POOL: LazyLock<rayon::ThreadPool> = LazyLock::new(|| {
            rayon::ThreadPoolBuilder::new()
                .num_threads(2)
                .build()
                .unwrap()
        });
        POOL.spawn(job);
    }
}

/// What a test fixes for the checks that it runs, which otherwise draw all this at random.
#[derive(Clone, Copy)]
pub struct Setting {
    pub placement: Option<Placement>,
    /// Makes tensors row-major, and this many elements away from their guard page.
    pub skew: Option<usize>,
    /// Runs a check on each of its element types, and not on one.
    pub every_type: bool,
    pub threads: &'static dyn Threads,
}

thread_local!(static SETTING: Cell<Setting> = const { Cell::new(Setting::DEFAULT) });

impl Setting {
    pub const DEFAULT: Self = Self {
        placement: None,
        skew: None,
        every_type: false,
        threads: &Pool,
    };

    pub fn current() -> Self {
        SETTING.get()
    }

    /// Runs `checks` on this thread, under this setting.
    pub fn apply(self, checks: impl FnOnce()) {
        let outer = SETTING.replace(self);
        checks();
        SETTING.set(outer);
    }
}

/// Each available instruction set, or those that `QUANTLANE_TEST_ISAS` lists. One that an older CPU
/// runs with other code comes in that form too, unless there is a list.
pub fn unthreaded() -> impl Iterator<Item = Context<'static>> {
    static ALL: LazyLock<Vec<Context>> = LazyLock::new(|| {
        let on = |isa| Context::for_isa(isa).unwrap();
        if let Ok(names) = std::env::var("QUANTLANE_TEST_ISAS") {
            return names
                .split(',')
                .map(|name| on(name.parse().unwrap()))
                .collect();
        }
        let forms = |cx| {
            quantlane::inspect::on_older_cpu(&cx)
                .into_iter()
                .chain([cx])
        };
        Isa::available().map(on).flat_map(forms).collect()
    });
    ALL.iter().copied()
}

/// Each of the [`unthreaded`] contexts, and each with threads.
pub fn contexts() -> impl Iterator<Item = Context<'static>> {
    unthreaded().flat_map(|cx| [cx, cx.with_threads(Setting::current().threads)])
}

/// One of `options`.
pub fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

/// Each of the [`contexts`], with what `pack` makes for its instruction set.
pub fn packed<P: Clone>(
    pack: impl Fn(&Context) -> quantlane::Result<P>,
) -> Vec<(Context<'static>, P)> {
    let mut all = Vec::new();
    for cx in unthreaded() {
        let threaded = cx.with_threads(Setting::current().threads);
        let packed = pack(&threaded).unwrap();
        all.extend([(cx, packed.clone()), (threaded, packed)]);
    }
    all
}

/// An element that tests can draw, add and compare.
pub trait Value: Element {
    /// Any value, extremes often.
    fn draw(rng: &mut Rng) -> Self;
    /// The sum that scatter computes.
    fn plus(self, other: Self) -> Self;
    /// The product that scatter computes.
    fn product(self, other: Self) -> Self;

    /// Equal in every bit, or both NaN.
    fn same(self, other: Self) -> bool {
        let nan = |x: Self| x.partial_cmp(&x).is_none();
        bytemuck::bytes_of(&self) == bytemuck::bytes_of(&other) || nan(self) && nan(other)
    }
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Value for $type {
            fn draw(rng: &mut Rng) -> Self {
                let any = rng.u64(..) as Self;
                [Self::MIN, Self::MAX, 0, any, any, any, any, any][rng.usize(..8)]
            }
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            fn product(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }
    )+};
}
integers!(u8, i8, i16, u32, i32, i64);

macro_rules! floats {
    ($($type:ty: $from:expr, $to:expr;)+) => {$(
        impl Value for $type {
            fn draw(rng: &mut Rng) -> Self {
                let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];
                match rng.u8(..8) {
                    0 => $from(special[rng.usize(..special.len())]),
                    1 | 2 => Self::from_bits(rng.u64(..) as _),
                    // Eighths, which land on rounding ties.
                    3 => $from(f64::from(rng.i8(..)) / 8.0),
                    _ => $from(rng.f64() * 40.0 - 20.0),
                }
            }
            fn plus(self, other: Self) -> Self {
                $from($to(self) + $to(other))
            }
            fn product(self, other: Self) -> Self {
                $from($to(self) * $to(other))
            }
        }
    )+};
}
floats! {
    f64: |x: f64| x, |x: f64| x;
    f32: |x: f64| x as f32, f64::from;
    f16: |x: f64| f16::from_f32_const(x as f32), f16::to_f64_const;
    bf16: |x: f64| bf16::from_f32_const(x as f32), bf16::to_f64_const;
}

/// A buffer and a layout within it.
#[derive(Clone)]
pub struct Tensor<T: Element> {
    pub data: Buffer<T>,
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

impl<T: Value> Tensor<T> {
    /// Random values, in a layout that may be permuted, narrowed, stepped or flipped.
    pub fn writable(rng: &mut Rng, shape: &[usize]) -> Self {
        Self::draw(rng, shape, false)
    }

    /// The same, and it may be broadcast or overlap itself.
    pub fn readable(rng: &mut Rng, shape: &[usize]) -> Self {
        Self::draw(rng, shape, true)
    }

    /// The row-major `values`, in a layout like [`writable`](Self::writable)'s.
    pub fn holding(rng: &mut Rng, shape: &[usize], values: &[T]) -> Self {
        let layout = Self::writable(rng, shape);
        let (mut tensor, mut values) = (layout.clone(), values.iter());
        layout.visit(shape, layout.offset, &mut |at| {
            tensor.data[at] = *values.next().unwrap()
        });
        tensor
    }

    fn draw(rng: &mut Rng, shape: &[usize], overlap: bool) -> Self {
        let Setting {
            placement, skew, ..
        } = Setting::current();
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if skew.is_none() && rng.bool() {
            rng.shuffle(&mut order);
        }
        let plain = skew.is_some() || rng.bool();
        let (mut strides, mut step) = (vec![0; shape.len()], 1);
        for axis in order {
            let len = shape[axis].max(1) as isize;
            (strides[axis], step) = match rng.u8(..10) {
                // No layout may trust the stride of an axis of one element.
                0..5 if len == 1 => (rng.isize(..), step),
                _ if plain => (step, step * len),
                0 if overlap => (0, step),
                1 if overlap => (step, step * (len / 2).max(1)),
                2 | 3 => (-step, step * len),
                4 => (step, step * (len + rng.isize(1..4))),
                5 if step == 1 => {
                    let gap = rng.isize(2..6);
                    (gap, gap * len)
                }
                _ => (step, step * len),
            };
        }
        let reach = |backward: bool| -> usize {
            let axes = shape
                .iter()
                .zip(&strides)
                .filter(|&(_, &stride)| (stride < 0) == backward);
            axes.map(|(len, stride)| len.saturating_sub(1) * stride.unsigned_abs())
                .sum()
        };
        let any = [
            Placement::Heap,
            Placement::AfterGuard,
            Placement::BeforeGuard,
        ];
        let placement = placement.unwrap_or_else(|| any[rng.usize(..any.len())]);
        let (before, after) = match (skew, placement) {
            (Some(skew), Placement::BeforeGuard) => (0, skew),
            (Some(skew), _) => (skew, 0),
            (None, _) => (if rng.bool() { 0 } else { rng.usize(..40) }, 0),
        };
        let offset = before + reach(true);
        let span = if shape.contains(&0) {
            0
        } else {
            reach(false) + 1
        };
        let values = Vec::from_iter((0..offset + span + after).map(|_| T::draw(rng)));
        Self {
            data: Buffer::new(&values, placement),
            offset,
            shape: shape.to_vec(),
            strides,
        }
    }

    pub fn view(&self) -> View<'_, T> {
        View::strided(&self.data, self.offset, &self.shape, &self.strides).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::strided(&mut self.data, self.offset, &self.shape, &self.strides).unwrap()
    }

    /// The elements, broadcast to `shape`, in row-major order.
    pub fn broadcast(&self, shape: &[usize]) -> Vec<T> {
        let (data, mut values) = (&self.data[..], Vec::with_capacity(shape.iter().product()));
        self.visit(shape, self.offset, &mut |at| values.push(data[at]));
        values
    }

    /// The elements in row-major order.
    pub fn values(&self) -> Vec<T> {
        self.broadcast(&self.shape)
    }

    /// Calls `f` with each position that the last axes, broadcast to `shape`, reach from `start`.
    fn visit(&self, shape: &[usize], start: usize, f: &mut impl FnMut(usize)) {
        let Some((&len, inner)) = shape.split_first() else {
            return f(start);
        };
        let own = self.shape.len().checked_sub(shape.len());
        let stride = own
            .filter(|&own| self.shape[own] > 1)
            .map_or(0, |own| self.strides[own]);
        let along = (0..len).map(|i| start.wrapping_add_signed(i as isize * stride));
        if inner.is_empty() {
            along.for_each(f);
        } else {
            along.for_each(|at| self.visit(inner, at, f));
        }
    }

    /// Checks that `write` makes a copy of this tensor hold `expected`, and changes nothing else.
    #[track_caller]
    pub fn expect_write(
        &self,
        expected: &[T],
        write: impl FnOnce(ViewMut<T>) -> quantlane::Result<()>,
    ) {
        let (mut actual, mut wanted) = (self.clone(), self.data.to_vec());
        write(actual.view_mut()).unwrap();
        let mut expected = expected.iter();
        self.visit(&self.shape, self.offset, &mut |at| {
            wanted[at] = *expected.next().unwrap()
        });
        assert_same(&actual.data, &wanted);
    }
}

#[track_caller]
pub fn assert_same<T: Value>(actual: &[T], expected: &[T]) {
    assert_eq!(actual.len(), expected.len());
    if bytemuck::cast_slice::<T, u8>(actual) == bytemuck::cast_slice::<T, u8>(expected) {
        return;
    }
    if let Some(i) = (0..actual.len()).find(|&i| !actual[i].same(expected[i])) {
        panic!("element {i} is {:?}, not {:?}", actual[i], expected[i]);
    }
}

#[track_caller]
pub fn assert_array<T: Value>(actual: Array<T>, shape: &[usize], expected: &[T]) {
    assert_eq!(actual.shape(), shape);
    assert_same(&actual.into_vec(), expected);
}
