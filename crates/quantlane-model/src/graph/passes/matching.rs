//! The pieces that patterns are made of.

use crate::graph::ir::{Graph, Id};
use crate::graph::key::{Form, Key};
use crate::graph::op::{Arithmetic, Op, Reduction, View};
use crate::graph::runtime::Runtime;

/// Whether a model's constant is `wanted`, but for the digits that it was typed or stored with.
pub(super) fn is_near(value: f64, wanted: f64) -> bool {
    (value - wanted).abs() <= 1e-4 * wanted.abs()
}

impl<R: Runtime> Graph<R> {
    /// Tries `rule` on each live node in order, and sorts the graph.
    pub(super) fn rewrite(&mut self, mut rule: impl FnMut(&mut Self, Id) -> Option<()>) {
        for v in 0..self.nodes.len() {
            if self.readers(v) > 0 {
                rule(self, v);
            }
        }
        self.sort();
    }

    /// `v`, if it has one reader.
    pub(super) fn sole(&self, v: Id) -> Option<Id> {
        (self.readers(v) == 1).then_some(v)
    }

    /// The `N` operands of `v`, if it is `op`.
    pub(super) fn operands<const N: usize>(&self, v: Id, op: &Op) -> Option<[Id; N]> {
        self.inputs(v).try_into().ok().filter(|_| self.op(v) == op)
    }

    /// The operand of `v`, if it is `op`.
    pub(super) fn operand(&self, v: Id, op: &Op) -> Option<Id> {
        self.operands(v, op).map(|[x]| x)
    }

    /// What `rule` makes of the operands of the sum or product `v`, in either order.
    pub(super) fn either<T>(
        &self,
        v: Id,
        arithmetic: Arithmetic,
        rule: impl Fn(Id, Id) -> Option<T>,
    ) -> Option<T> {
        let [a, b] = self.operands(v, &Op::Binary(arithmetic))?;
        rule(a, b).or_else(|| rule(b, a))
    }

    /// `v` as an operation on a tensor of its shape and a number, which comes second.
    pub(super) fn with_number(&self, v: Id) -> Option<(Arithmetic, Id, f64)> {
        let number = |x: Id, c: Id| {
            Some((
                x,
                self.nodes[c]
                    .scalar
                    .filter(|_| self.shape(x) == self.shape(v))?,
            ))
        };
        let (arithmetic, (x, c)) = match (self.op(v), self.inputs(v)) {
            (&Op::Scalar(arithmetic, c), &[x]) => (arithmetic, (x, c)),
            (&Op::Binary(arithmetic @ (Arithmetic::Add | Arithmetic::Mul)), _) => {
                (arithmetic, self.either(v, arithmetic, number)?)
            }
            (&Op::Binary(arithmetic), &[x, c]) => (arithmetic, number(x, c)?),
            _ => return None,
        };
        Some(match arithmetic {
            Arithmetic::Sub => (Arithmetic::Add, x, -c),
            Arithmetic::Div => (Arithmetic::Mul, x, 1.0 / c),
            _ => (arithmetic, x, c),
        })
    }

    /// `(x, c)`, if `v` is that operation on them.
    pub(super) fn number(&self, v: Id, arithmetic: Arithmetic) -> Option<(Id, f64)> {
        self.with_number(v)
            .filter(|found| found.0 == arithmetic)
            .map(|(_, x, c)| (x, c))
    }

    /// `(x, scale, offset)`, where `v` is `x * scale + offset`.
    pub(super) fn affine(&self, mut v: Id) -> (Id, f64, f64) {
        let (mut scale, mut offset) = (1.0, 0.0);
        loop {
            let from_number = self
                .operands(v, &Op::Binary(Arithmetic::Sub))
                .filter(|&[_, x]| self.shape(x) == self.shape(v));
            match (
                self.with_number(v),
                from_number.and_then(|[c, x]| Some((self.nodes[c].scalar?, x))),
            ) {
                (Some((Arithmetic::Add, x, c)), _) => (v, offset) = (x, offset + scale * c),
                (Some((Arithmetic::Mul, x, c)), _) => (v, scale) = (x, scale * c),
                (_, Some((c, x))) => (v, scale, offset) = (x, -scale, offset + scale * c),
                _ => return (v, scale, offset),
            }
        }
    }

    /// `(x, axis)`, if `v` is the mean of `x` along that.
    pub(super) fn mean(&self, v: Id) -> Option<(Id, usize)> {
        let (v, factor) = self.number(v, Arithmetic::Mul).unwrap_or((v, 1.0));
        let (&Op::Reduce(reduction, axis), &[x]) = (self.op(v), self.inputs(v)) else {
            return None;
        };
        let is_mean = match reduction {
            Reduction::Mean => factor == 1.0,
            Reduction::Sum => (factor * self.shape(x)[axis] as f64 - 1.0).abs() < 1e-6,
            Reduction::Max => false,
        };
        is_mean.then_some((x, axis))
    }

    /// `v` before any casts between floats.
    pub(super) fn uncast(&self, mut v: Id) -> Id {
        while let Some(x) = self.operand(v, &Op::Cast) {
            v = x;
        }
        v
    }

    /// `v` before any such casts, if it and they have one reader each.
    pub(super) fn sole_uncast(&self, mut v: Id) -> Option<Id> {
        while let Some(x) = self.operand(self.sole(v)?, &Op::Cast) {
            v = x;
        }
        Some(v)
    }

    /// `v` before any reshapes that keep its rows.
    pub(super) fn rows(&self, mut v: Id) -> Id {
        while let Some(x) = self
            .operand(v, &Op::View(View::Reshape))
            .filter(|&x| self.shape(x).last() == self.shape(v).last())
        {
            v = x;
        }
        v
    }

    /// The layer whose result `v` is, in any shape if it is linear, and its node. Nothing else reads either.
    pub(super) fn layer(&self, v: Id) -> Option<(&Key, Id)> {
        let reshaped = self.operand(self.sole(v)?, &Op::View(View::Reshape));
        let node = self.sole(reshaped.unwrap_or(v))?;
        match self.op(node) {
            Op::Layer(key) if reshaped.is_none() || key.form == Form::Linear => Some((key, node)),
            _ => None,
        }
    }

    /// Whether `v` has one element for each place on an `axis` of `x`, and broadcasts along the others.
    pub(super) fn lies_along(&self, v: Id, x: Id, axis: usize) -> bool {
        let (own, shape) = (self.shape(v), self.shape(x));
        own.len() == shape.len() && own[axis] == shape[axis] && self.size(v) == shape[axis]
    }
}
