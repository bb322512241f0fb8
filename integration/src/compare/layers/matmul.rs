//! The integer product beside ONNX Runtime's and rten's.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use anyhow::{Context, Result};
use quantlane::{PackedMatrix, View};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, QuantParams};
use rten_tensor::NdTensorView;

use super::data::{Weights, ZERO_POINT, activations, dot, seven_bit, transpose};
use super::runtime::Form;
use crate::compare::answer::{Answer, Tolerance};
use crate::compare::harness::{Contender, Field, Layer, writing};
use crate::compare::onnx::Graph;
use crate::compare::threads;

/// `[m, k]` times `[k, n]`.
#[derive(Clone, Copy)]
pub struct Product {
    pub m: usize,
    pub k: usize,
    pub n: usize,
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.m, self.k, self.n)
    }
}

impl Product {
    pub fn layer(self, packed_bytes: usize) -> Layer {
        Layer {
            macs: self.m * self.k * self.n,
            weights: self.k * self.n,
            packed_bytes,
            float: None,
        }
    }
}

pub struct Matmul {
    size: Product,
    a: Vec<u8>,
    b: Vec<i8>,
}

impl Matmul {
    pub fn new(size: Product, weights: Weights) -> Self {
        let Product { m, k, n } = size;
        let (a, b) = (activations(m * k), transpose(&weights.codes(n, k), n, k));
        Self { size, a, b }
    }

    pub fn beside_onnxruntime(&self, form: Form, threads: usize) -> Result<Field> {
        let Product { m, k, n } = self.size;
        let text = format!(
            "(uint8[{m}, {k}] x) => (int32[{m}, {n}] y)
            <{}, uint8 x_zero = {{{ZERO_POINT}}}>
            {{ y = MatMulInteger(x, w, x_zero, w_zero) }}",
            form.weights(&[k, n], &self.b)
        );
        let graph = Graph::parse("MatMulInteger", &text, threads)?;
        let reference = |a: &[u8]| self.reference(a);
        let theirs = form.contender::<i32>(graph, (&[m, k], &self.a), reference, Tolerance::Exact);
        self.field(vec![theirs?])
    }

    pub fn beside_rten(&self) -> Result<Field> {
        let small = seven_bit(&self.a);
        let expected = self.reference(&small);
        // rten has a kernel for a single row, which takes only unpacked weights.
        let ways: &[bool] = if self.size.m == 1 {
            &[true, false]
        } else {
            &[true]
        };
        let checked = |&prepack| {
            expected
                .check(self.rten(&small, prepack)?.answer()?, Tolerance::Exact)
                .context("rten is wrong on 7-bit activations")?;
            self.rten(&self.a, prepack)
        };
        self.field(ways.iter().map(checked).collect::<Result<_>>()?)
    }

    fn rten(&self, a: &[u8], prepack: bool) -> Result<Contender> {
        let Product { m, k, n } = self.size;
        let gemm = GemmExecutor::<u8, i8, i32>::new();
        let may_saturate = gemm.may_saturate();
        let (a, b, zero_points) = (a.to_vec(), self.b.clone(), vec![ZERO_POINT; m]);
        let packed = prepack.then(|| gemm.prepack_b(NdTensorView::from_data([k, n], &b[..])));
        let buffer = Rc::new(RefCell::new(vec![0; m * n]));
        let out = Rc::clone(&buffer);
        let call = move || {
            let a = GemmInputA::Unpacked(NdTensorView::from_data([m, k], &a[..]));
            let b = match &packed {
                Some(packed) => GemmInputB::Packed(packed),
                None => GemmInputB::Unpacked(NdTensorView::from_data([k, n], &b[..])),
            };
            let options = GemmOptions {
                a_quant: Some(QuantParams {
                    zero_point: &zero_points,
                }),
                ..GemmOptions::default()
            };
            Ok(gemm.gemm(&mut out.borrow_mut(), a, b, options)?)
        };
        let way = if prepack { "prepacked" } else { "unpacked" };
        let peer = Contender::new(way, call, |()| Ok(Answer::new(&[m, n], &buffer.borrow())))?;
        Ok(if may_saturate {
            peer.saturating()
        } else {
            peer
        })
    }

    fn field(&self, theirs: Vec<Contender>) -> Result<Field> {
        let Product { m, k, n } = self.size;
        let b = PackedMatrix::new(&threads::context()?, &View::new(&self.b, &[k, n])?, &[])?;
        let (a, layer) = (self.a.clone(), self.size.layer(b.size_in_bytes()));
        let ours = writing(&[m, n], move |cx, out| {
            quantlane::matmul_integer_into(cx, &View::new(&a, &[m, k])?, ZERO_POINT, &b, out)
        })?;
        ours.answer()?
            .check(&self.reference(&self.a), Tolerance::Exact)
            .context("the reference disagrees")?;
        Ok(Field {
            ours,
            theirs,
            tolerance: Tolerance::Exact,
            bytes: Some(m * k + k * n + m * n * size_of::<i32>()),
            layer: Some(layer),
            reference: None,
        })
    }

    fn reference(&self, a: &[u8]) -> Answer {
        let Product { m, k, n } = self.size;
        let columns = transpose(&self.b, k, n);
        let sums = a
            .chunks(k)
            .flat_map(|row| columns.chunks(k).map(|column| dot(row, column)));
        Answer::new(&[m, n], &Vec::from_iter(sums))
    }
}
