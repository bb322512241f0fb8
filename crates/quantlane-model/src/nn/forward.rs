//! The drop-in layers that take and give floats: products, norms, tables and gates.
//!
//! Each method gets `float`, which runs the framework's own layer. A kernel's error names the layer.

use quantlane::{Activation, Context, QEmbedding, View, gated_product};

use crate::backend::{Backend, Outcome};
use crate::layer::float::FloatLayer;
use crate::layer::kernel::Kernel;
use crate::layer::spec::Kind;
use crate::layer::state::Layer;
use crate::run::infer;
use crate::shape::{check_broadcast, spans};

impl<F: FloatLayer> Layer<F> {
    /// Runs a linear layer, a convolution or a norm, then adds `residual`, then activates.
    pub fn forward<B: Backend>(
        &self,
        op: &'static str,
        x: B::Floats,
        residual: Option<B::Floats>,
        float: impl FnOnce(&F, B::Floats) -> Outcome<B::Floats, B>,
    ) -> Outcome<B::Floats, B> {
        let in_float = |layer: &F, x| {
            let y = residual
                .iter()
                .cloned()
                .try_fold(float(layer, x)?, B::add)?;
            Ok([B::activate(y, self.spec().activation)?])
        };
        let [y] = self.observed::<B, 1>(x, in_float, |kernel, x| {
            Ok([self.on_kernel::<B>(op, kernel, x, residual.clone())?])
        })?;
        Ok(y)
    }

    /// Runs `N` linear layers that are fused. `float` gets the number of a part.
    pub fn forward_parts<B: Backend, const N: usize>(
        &self,
        x: B::Floats,
        float: impl Fn(&F, usize, B::Floats) -> Outcome<B::Floats, B>,
    ) -> Outcome<[B::Floats; N], B> {
        let all =
            |parts: Outcome<Vec<_>, B>| Ok(parts?.try_into().ok().expect("there are N parts"));
        let in_float = |layer: &F, x: B::Floats| {
            all((0..N).map(|part| float(layer, part, x.clone())).collect())
        };
        self.observed::<B, N>(x, in_float, |kernel, x| {
            let y = self.on_kernel::<B>("FusedLinear", kernel, x, None)?;
            let last = B::shape(&y).len() - 1;
            all(spans(&self.spec().parts)
                .map(|(start, len)| B::narrow(&y, last, start, len))
                .collect())
        })
    }

    /// Looks up `ids` in a table. `look_up` does so in a quantized one.
    pub fn embed<B: Backend, I: Clone>(
        &self,
        ids: I,
        float: impl FnOnce(&F, I) -> Outcome<B::Floats, B>,
        look_up: impl FnOnce(&QEmbedding, I) -> Outcome<B::Floats, B>,
    ) -> Outcome<B::Floats, B> {
        self.call(|state| {
            let on_kernel = |ids| match &state.kernel {
                Some(Kernel::Embedding(table)) => {
                    B::cast(look_up(&table.rows(), ids)?, state.dtype())
                }
                _ => unreachable!("a table with no floats has a kernel"),
            };
            state.choose(ids, float, on_kernel, |rows| {
                values::<B>(std::slice::from_ref(rows))
            })
        })
    }

    /// `activation(a) * b`, with broadcasting.
    pub fn gate<B: Backend>(
        &self,
        a: B::Floats,
        b: B::Floats,
        activation: Activation,
    ) -> Outcome<B::Floats, B> {
        self.call(|state| {
            if state.kernel.is_some() {
                return infer::<B, 2>("Gate", &["a", "b"], [a, b], |cx, [a, b]| {
                    gated_product(cx, a, b, activation)
                });
            }
            check_broadcast("Gate", &B::shape(&a), &B::shape(&b))?;
            B::multiply(B::activate(a, activation)?, b)
        })
    }

    /// One call that gives `N` tensors, and whose input calibration observes.
    fn observed<B: Backend, const N: usize>(
        &self,
        x: B::Floats,
        float: impl FnOnce(&F, B::Floats) -> Outcome<[B::Floats; N], B>,
        kernel: impl FnOnce(&Kernel, B::Floats) -> Outcome<[B::Floats; N], B>,
    ) -> Outcome<[B::Floats; N], B> {
        self.call(|state| {
            if let Some(observer) = &state.observer {
                let is_linear = matches!(self.spec().kind, Kind::Linear | Kind::Embedding);
                let depth = self.spec().shape.get(1).copied().filter(|_| is_linear);
                B::read(&x, |cx, x| observer.observe_tensor(cx, x, depth))?;
            }
            let on_kernel = |x| {
                kernel(
                    state
                        .kernel
                        .as_ref()
                        .expect("a layer with no floats has a kernel"),
                    x,
                )
            };
            state.choose(x, float, on_kernel, |y| values::<B>(y))
        })
    }

    fn on_kernel<B: Backend>(
        &self,
        op: &'static str,
        kernel: &Kernel,
        x: B::Floats,
        residual: Option<B::Floats>,
    ) -> Outcome<B::Floats, B> {
        let run = |cx: &Context, x: &View<f32>, residual: Option<&View<f32>>| {
            kernel
                .floats(cx, self.spec(), x, residual)
                .map_err(|cause| self.about(cause))
        };
        match residual {
            None => infer::<B, 1>(op, &["x"], [x], |cx, [x]| run(cx, x, None)),
            Some(residual) => infer::<B, 2>(
                op,
                &["x", "residual"],
                [x, residual],
                |cx, [x, residual]| run(cx, x, Some(residual)),
            ),
        }
    }
}

/// The values of `tensors`, one after another.
pub(crate) fn values<B: Backend>(tensors: &[B::Floats]) -> Outcome<Vec<f32>, B> {
    let parts = tensors.iter().map(|x| B::read(x, |cx, x| x.to_vec(cx)));
    Ok(parts.collect::<Outcome<Vec<_>, B>>()?.concat())
}
