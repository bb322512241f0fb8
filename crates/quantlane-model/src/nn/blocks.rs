//! A convolution block on a feature map, alone or with the sum that follows it.

use quantlane::{Activation, Context, Input, OutputKind, Result, View};

use crate::backend::{Data, Images, Outcome};
use crate::error::bail;
use crate::layer::float::FloatLayer;
use crate::layer::kernel::Kernel;
use crate::layer::state::{Layer, State};
use crate::nn::feature_map::{FeatureMap, Trace};
use crate::nn::forward::values;
use crate::nn::joins::can_add;

const OP: &str = "ConvBlock";

impl<B: Images> FeatureMap<B> {
    /// Runs the convolution block `layer`. `float` runs the framework's own convolution and norm.
    pub fn convolve<F: FloatLayer>(
        &self,
        layer: &Layer<F>,
        float: impl FnOnce(&F, B::Floats) -> Outcome<B::Floats, B>,
    ) -> Outcome<Self, B> {
        layer.call(|state| {
            let flat = self.show(layer, state)?;
            let trace = |exact| Trace {
                dtype: Some(state.dtype()),
                exact,
                maker: state.observer.clone().filter(|_| exact),
                flat,
                profile: state.profile.clone(),
            };
            let in_float = |builtin: &F, ()| {
                layer
                    .spec()
                    .output_shape(&self.shape())
                    .map_err(|cause| layer.about(cause))?;
                let y = float(builtin, B::cast(self.floats()?, state.dtype())?)?;
                let y = B::activate(y, layer.spec().activation)?;
                Ok(Self {
                    data: Data::Floats(y),
                    trace: trace(false),
                })
            };
            let on_kernel = |()| {
                let conv = state
                    .kernel
                    .as_ref()
                    .expect("a block with no floats has a kernel");
                let data = self.through(layer, conv, None, own_output(conv))?;
                if let (Some(observer), Data::Floats(y)) = (&state.observer, &data) {
                    B::read(y, |_, y| observer.stats().output.observe(y))?;
                }
                Ok(Self {
                    data,
                    trace: trace(true),
                })
            };
            state.choose((), in_float, on_kernel, |y| values::<B>(&[y.floats()?]))
        })
    }

    /// In calibration, shows a block its input, and says whether that comes of a dummy sample.
    fn show<F: FloatLayer>(&self, layer: &Layer<F>, state: &State<F>) -> Outcome<bool, B> {
        let Some(observer) = &state.observer else {
            return Ok(false);
        };
        let (mut flat, from_outside) = (self.trace.flat, self.trace.maker.is_none());
        B::read(&self.floats()?, |cx, x| {
            if from_outside {
                flat |= observer.observe_images(cx, x, |cause| layer.about(cause))?;
            }
            observer.stats().input.observe(x)
        })?;
        if state.kernel.is_some() {
            self.ask_for_codes();
        }
        let mut stats = observer.stats();
        stats.takes_floats |= from_outside && self.codes().is_none();
        stats.varied |= !flat;
        Ok(flat)
    }

    /// Runs `conv`, the kernel of `layer`.
    fn through<F>(
        &self,
        layer: &Layer<F>,
        conv: &Kernel,
        shortcut: Option<&Self>,
        kind: OutputKind,
    ) -> Outcome<Data<B>, B> {
        let is_static = kind != OutputKind::Floats || conv.conv_options().input.is_some();
        self.apply(OP, shortcut, &|cx, x| {
            let checked = if is_static {
                check_finite(cx, &x[0])
            } else {
                Ok(())
            };
            checked
                .and_then(|()| conv.convolve(cx, &x[0], x.get(1), kind))
                .map_err(|cause| layer.about(cause))
        })
    }

    /// [`convolve`](Self::convolve), then [`join`](Self::join): one pass, once it is calibrated.
    pub fn convolve_and_join<F: FloatLayer>(
        &self,
        layer: &Layer<F>,
        float: impl FnOnce(&F, B::Floats) -> Outcome<B::Floats, B>,
        shortcut: &Self,
        join: &Layer<F>,
    ) -> Outcome<Self, B> {
        let (state, sum) = (layer.state(), join.state());
        let shape = layer.spec().output_shape(&self.shape()).ok().flatten();
        let fits = shape.is_some_and(|shape| shape == shortcut.shape());
        if let (
            true,
            None,
            false,
            Some(
                kernel @ Kernel::Conv {
                    conv,
                    adds_shortcut,
                },
            ),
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
                let mut options = own.with_activation(activation);
                options.output = output;
                let conv = Kernel::Conv {
                    conv: conv.clone().with_options(options)?,
                    adds_shortcut: true,
                };
                return layer
                    .call(|_| self.through(layer, &conv, Some(shortcut), own_output(&conv)))
                    .map(made);
            }
            if let (Some(own), Some(other), Some(output)) = (own.output, shortcut.codes(), output)
                && can_add(own, *other.params(), output)
            {
                let kind = OutputKind::Sum(output, activation);
                return layer
                    .call(|_| self.through(layer, kernel, Some(shortcut), kind))
                    .map(made);
            }
        }
        let y = self.convolve(layer, float)?;
        match &state.observer {
            // No one else can read the block's output, so it is never rounded, and needs no range.
            Some(observer) if fits && layer.spec().activation == Activation::None => {
                observer.stats().adds_shortcut = true;
                y.add(shortcut, join, &[shortcut])
            }
            _ => y.join(shortcut, join),
        }
    }
}

/// Codes if calibration gave `conv` a range for them, and otherwise floats.
fn own_output(conv: &Kernel) -> OutputKind {
    conv.conv_options()
        .output
        .map_or(OutputKind::Floats, |_| OutputKind::Codes)
}

/// Refuses floats that codes cannot stand for. They would become zeros, or the end of a range.
fn check_finite(cx: &Context, x: &Input) -> Result<()> {
    let Input::Floats(x) = x else {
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
        None => find(&x.to_vec(cx)?),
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
    let (data, offset, strides) = x.raw_parts();
    let mut axes = Vec::from_iter(strides.iter().zip(x.shape()).filter(|&(_, &len)| len != 1));
    axes.sort_unstable();
    let follow =
        |step: usize, (&stride, &len)| (usize::try_from(stride) == Ok(step)).then(|| step * len);
    data.get(offset..)?
        .get(..axes.into_iter().try_fold(1, follow)?)
}
