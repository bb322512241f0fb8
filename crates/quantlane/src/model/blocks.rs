//! A convolution block on a value, alone or with the sum that follows it.

use super::joins::can_add;
use super::kernel::Kernel;
use super::layer::{Layer, State, values};
use super::spec::Builtin;
use super::tensors::{Data, Images, Outcome};
use super::value::{Trace, Value, as_codes};
use crate::activation::Activation;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::layers::{AnyLayer, FloatsOrCodes, LayerOptions, QConv2d};
use crate::quantized::Quantized;
use crate::to_vec::to_vec;
use crate::view::View;

const OP: &str = "ConvBlock";

impl<T: Images> Value<T> {
    /// Runs the convolution block `layer`. `float` does so on the framework's own layers.
    pub fn convolve<F: Builtin>(
        &self,
        layer: &Layer<F>,
        float: impl FnOnce(&F, T::Floats) -> Outcome<T::Floats, T>,
    ) -> Outcome<Self, T> {
        layer.call(|state| {
            let flat = self.show(layer, state)?;
            let trace = |exact| Trace {
                dtype: Some(state.dtype()),
                exact,
                maker: state.watch.clone().filter(|_| exact),
                flat,
                meter: state.meter.clone(),
            };
            let in_float = |builtin: &F, ()| {
                layer
                    .spec()
                    .output_shape(&self.shape())
                    .map_err(|cause| layer.about(cause))?;
                let y = float(builtin, T::cast(self.floats()?, state.dtype())?)?;
                Ok(Self {
                    data: Data::Floats(y),
                    trace: trace(false),
                })
            };
            let on_kernel = |()| {
                let Some(Kernel::Conv { conv, .. }) = &state.kernel else {
                    unreachable!("a block with no floats has a kernel");
                };
                let data = self.through(layer, conv, None)?;
                if let (Some(watch), Data::Floats(y)) = (&state.watch, &data) {
                    T::read(y, |_, y| watch.seen().output.observe(y))?;
                }
                Ok(Self {
                    data,
                    trace: trace(true),
                })
            };
            state.choose((), in_float, on_kernel, |y| values::<T>(&[y.floats()?]))
        })
    }

    /// In calibration, shows a block its input, and says whether that comes of a dummy sample.
    fn show<F: Builtin>(&self, layer: &Layer<F>, state: &State<F>) -> Outcome<bool, T> {
        let Some(watch) = &state.watch else {
            return Ok(false);
        };
        let (mut flat, from_outside) = (self.trace.flat, self.trace.maker.is_none());
        T::read(&self.floats()?, |cx, x| {
            if from_outside {
                flat |= watch.observe_images(cx, x, |cause| layer.about(cause))?;
            }
            watch.seen().input.observe(x)
        })?;
        if state.kernel.is_some() {
            self.ask_for_codes();
        }
        let mut seen = watch.seen();
        seen.takes_floats |= from_outside && self.codes().is_none();
        seen.varied |= !flat;
        Ok(flat)
    }

    /// What `conv` gives with `shortcut` added: codes if it has output parameters.
    fn through<F>(
        &self,
        layer: &Layer<F>,
        conv: &QConv2d,
        shortcut: Option<&Self>,
    ) -> Outcome<Data<T>, T> {
        let both = [
            &self.data,
            shortcut.map_or(&self.data, |shortcut| &shortcut.data),
        ];
        let (operands, named) = (&both[..1 + usize::from(shortcut.is_some())], |cause| {
            layer.about(cause)
        });
        Ok(match conv.options().output {
            Some(params) => {
                let codes = T::codes(OP, operands, &|cx, x| {
                    check_finite(cx, &x[0])
                        .and_then(|()| conv.codes(cx, &x[0], x.get(1)))
                        .map_err(named)
                })?;
                Data::Codes(Quantized::new(codes, params))
            }
            None => Data::Floats(T::floats(OP, operands, &|cx, x| {
                if conv.options().input.is_some() {
                    check_finite(cx, &x[0]).map_err(named)?;
                }
                conv.floats(cx, &x[0], x.get(1)).map_err(named)
            })?),
        })
    }

    /// [`convolve`](Self::convolve), then [`join`](Self::join): one pass, once it is calibrated.
    pub fn convolve_and_join<F: Builtin>(
        &self,
        layer: &Layer<F>,
        float: impl FnOnce(&F, T::Floats) -> Outcome<T::Floats, T>,
        shortcut: &Self,
        join: &Layer<F>,
    ) -> Outcome<Self, T> {
        let (state, sum) = (layer.state(), join.state());
        let shape = layer.spec().output_shape(&self.shape()).ok().flatten();
        let fits = shape.is_some_and(|shape| shape == shortcut.shape());
        if let (
            true,
            None,
            false,
            Some(Kernel::Conv {
                conv,
                adds_shortcut,
            }),
        ) = (fits, &sum.fault, state.is_compared(), &state.kernel)
        {
            let (own, activation) = (conv.options(), join.spec().activation);
            let output = sum.join_params().filter(|_| shortcut.codes().is_some());
            let made = |data| {
                let own = Trace {
                    dtype: Some(state.dtype()),
                    exact: true,
                    ..Trace::default()
                };
                let trace = Trace::merged([&own, &shortcut.trace].into_iter(), &state);
                Self { data, trace }
            };
            if *adds_shortcut {
                let options = LayerOptions {
                    activation,
                    output,
                    ..own
                };
                let conv = conv.clone().with_options(options)?;
                return layer
                    .call(|_| self.through(layer, &conv, Some(shortcut)))
                    .map(made);
            }
            if let (Some(own), Some(other), Some(output)) = (own.output, shortcut.codes(), output)
                && can_add(own, *other.params(), output)
            {
                let codes = layer.call(|_| {
                    T::codes(OP, &[&self.data, &shortcut.data], &|cx, x| {
                        check_finite(cx, &x[0])
                            .and_then(|()| {
                                conv.joined(cx, &x[0], as_codes(&x[1]), (output, activation))
                            })
                            .map_err(|cause| layer.about(cause))
                    })
                })?;
                return Ok(made(Data::Codes(Quantized::new(codes, output))));
            }
        }
        let y = self.convolve(layer, float)?;
        match &state.watch {
            // No one else can read the block's output, so it is never rounded, and needs no range.
            Some(watch) if fits && layer.spec().activation == Activation::None => {
                watch.seen().adds_shortcut = true;
                y.add(shortcut, join, &[shortcut])
            }
            _ => y.join(shortcut, join),
        }
    }
}

/// Refuses floats that codes cannot stand for. They would become zeros, or the end of a range.
fn check_finite(cx: &Context, x: &FloatsOrCodes) -> Result<()> {
    let FloatsOrCodes::Floats(x) = x else {
        return Ok(());
    };
    let find = |values: &[f32]| {
        // With no early exit, the first loop is vectorized.
        let all = values
            .iter()
            .fold(true, |all, value| all & value.is_finite());
        (!all).then(|| values.iter().copied().find(|value| !value.is_finite()))?
    };
    let found = match as_run(x) {
        Some(values) => find(values),
        None => find(&to_vec(cx, OP, x)?),
    };
    if let Some(value) = found {
        bail!(
            Quantization,
            OP,
            "x holds {value}, which a calibrated block has no code for"
        );
    }
    Ok(())
}

/// The elements of `x` in any order, if nothing lies between them.
fn as_run<'a>(x: &View<'a, f32>) -> Option<&'a [f32]> {
    let (data, layout) = x.parts();
    let reach = |(&len, &stride): (&usize, &isize)| {
        Some(len.saturating_sub(1) * usize::try_from(stride).ok()?)
    };
    let last: usize = layout
        .shape
        .iter()
        .zip(&layout.strides)
        .map(reach)
        .sum::<Option<_>>()?;
    let is_run = last + 1 == layout.len() && !layout.may_overlap();
    data.get(layout.offset..)?
        .get(..layout.len())
        .filter(|_| is_run)
}
