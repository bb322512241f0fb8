//! What the shared checks need of a framework.

use crate::host::{DType, Host, Shape};
use crate::op::{Op, Refusal};

#[derive(Clone, Copy)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
}

/// A framework's rank-3 tensor. Only `ours` and `ours_inplace` reach the adapter; the rest are the
/// framework's own operations.
pub trait Tensor: Clone {
    const HAS_I8: bool;

    fn ours(op: &Op, inputs: &[Self]) -> Result<Self, Refusal>;
    fn ours_inplace(&mut self, op: &Op, others: &[Self]) -> Result<(), Refusal>;

    fn new(host: &Host) -> Self;
    /// An untracked tensor that may be combined with this one.
    fn constant(&self, host: &Host) -> Self;
    fn read(&self) -> Host;
    fn dtype(&self) -> DType;
    fn shape(&self) -> Shape;
    /// The gradients of the sum of `f`'s result.
    fn gradients(inputs: &[Host], f: impl FnOnce(&[Self]) -> Self) -> Vec<Host>;

    fn transpose(&self, a: usize, b: usize) -> Self;
    fn narrow(&self, dim: usize, start: usize, len: usize) -> Self;
    fn expand(&self, shape: Shape) -> Self;
    fn flip(&self) -> Self;
    /// `[a, 1, n]` as its overlapping windows, `[a, n - size + 1, size]`.
    fn windows(&self, size: usize) -> Self;
    fn reshape(&self, shape: Shape) -> Self;
    fn cat(&self, other: &Self, dim: usize) -> Self;
    fn cast(&self, dtype: DType) -> Self;

    fn relu(&self) -> Self;
    fn leaky_relu(&self, slope: f64) -> Self;
    /// Broadcasts both sides.
    fn binary(&self, op: Binary, other: &Self) -> Self;
    fn matmul(&self, other: &Self) -> Self;
    fn select(&self, dim: usize, index: &[i64]) -> Self;
    fn index_add(&self, dim: usize, index: &[i64], updates: &Self) -> Self;

    fn scalar(&self, op: Binary, value: f64) -> Self {
        self.binary(op, &self.constant(&Host::full(self.dtype(), [1; 3], value)))
    }

    /// Those of `dtypes` that the framework has.
    fn supported(dtypes: &[DType]) -> impl Iterator<Item = DType> {
        dtypes
            .iter()
            .copied()
            .filter(|&dtype| Self::HAS_I8 || dtype != DType::I8)
    }
}

/// Our result, having checked that the in-place form agrees and that the inputs are unchanged.
#[track_caller]
pub fn run<T: Tensor>(op: &Op, inputs: &[T]) -> Host {
    let before: Vec<_> = inputs.iter().map(T::read).collect();
    let result = T::ours(op, inputs).unwrap().read();
    if op.has_inplace() {
        let mut x = T::new(&before[0]);
        x.ours_inplace(op, &inputs[1..]).unwrap();
        assert!(x.read().is_identical(&result), "{op:?} differs in place");
    }
    for (input, before) in inputs.iter().zip(&before) {
        assert!(input.read().is_identical(before), "{op:?} changed an input");
    }
    result
}

#[track_caller]
pub fn assert_gives<T: Tensor>(op: &Op, inputs: &[Host], expected: &Host) {
    let found = run(op, &inputs.iter().map(T::new).collect::<Vec<_>>());
    assert!(
        found.is_identical(expected),
        "{op:?} gave {found:?}, not {expected:?}"
    );
}
