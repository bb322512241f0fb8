//! Linear layers.

use burn::config::Config;
use burn::tensor::{Device, Tensor};
use burn_nn::{Initializer, LinearLayout};
use quantlane::Error;
use quantlane::{Activation, ErrorKind, Result};
use quantlane_model::{Kind, Origin, Spec, State};

use super::builtin::{Builtin, dims};
use super::handle::{Handle, drop_in, module};
use crate::backend::Burn;

/// [`burn_nn::LinearConfig`], for a [`Linear`] that can be quantized.
#[derive(Config, Debug)]
pub struct LinearConfig {
    /// The length of an input row.
    pub d_input: usize,
    /// The length of an output row.
    pub d_output: usize,
    /// Whether there is a bias.
    #[config(default = true)]
    pub bias: bool,
    /// How the parameters start.
    #[config(
        default = "Initializer::KaimingUniform { gain: 1.0 / 3f64.sqrt(), fan_out_only: false }"
    )]
    pub initializer: Initializer,
    /// How a record stores the weights.
    #[config(default = "LinearLayout::Row")]
    pub layout: LinearLayout,
}

impl LinearConfig {
    /// A float layer.
    pub fn init(&self, device: &Device) -> Linear {
        let Self {
            d_input,
            d_output,
            bias,
            initializer,
            layout,
        } = self.clone();
        burn_nn::LinearConfig {
            d_input,
            d_output,
            bias,
            initializer,
            layout,
        }
        .init(device)
        .into()
    }
}

/// [`burn_nn::Linear`], which can be quantized.
#[derive(Clone, Debug)]
pub struct Linear {
    handle: Handle,
}

module!(Linear);

impl From<burn_nn::Linear> for Linear {
    fn from(linear: burn_nn::Linear) -> Self {
        Self {
            handle: Handle::new(spec(&linear), Some(Builtin::Linear(linear))),
        }
    }
}

impl Linear {
    drop_in!(Linear(burn_nn::Linear), "Linear", Tensor<D>, D);

    /// The same layer, followed by `activation`. In int8 the two are one pass.
    #[must_use]
    pub fn with_activation(self, activation: Activation) -> Self {
        let (layer, mut state) = (&self.handle.layer, State::clone(&self.handle.layer.state()));
        if let Some(kernel) = state.kernel.clone() {
            match kernel.with_activation(activation) {
                Ok(kernel) => state.kernel = Some(kernel),
                Err(cause) => state.fault = Some(cause),
            }
        }
        let spec = Spec {
            activation,
            ..layer.spec().clone()
        };
        Self {
            handle: Handle::with_state(spec, state),
        }
    }

    /// [`try_forward`](Self::try_forward), with `residual` added before any activation. In int8
    /// that is one pass.
    ///
    /// # Errors
    /// As `try_forward`, and if `residual` does not broadcast to the result.
    pub fn forward_residual<const D: usize>(
        &self,
        input: Tensor<D>,
        residual: Tensor<D>,
    ) -> Result<Tensor<D>> {
        self.handle
            .forward("Linear", input, Some(residual), |float, x| {
                Self::inner(float).forward(x)
            })
    }
}

fn spec(linear: &burn_nn::Linear) -> Spec {
    let [inputs, outputs] = dims(&linear.weight);
    Spec::new(Kind::Linear, &[outputs, inputs], linear.bias.is_some())
}

/// `N` linear layers that read one input, such as attention's query, key and value. In int8 they
/// are one layer, which quantizes that input once. In a float record they are `0`, `1` and so on.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use quantlane_burn::nn::{FusedLinear, LinearConfig};
///
/// let device = Device::flex();
/// let qkv = FusedLinear::new([64, 16, 16].map(|width| LinearConfig::new(64, width).init(&device)))?;
/// let results = qkv.forward(Tensor::<2>::ones([5, 64], &device))?;
/// assert_eq!(results.map(|y| y.dims()), [[5, 64], [5, 16], [5, 16]]);
/// # Ok::<(), quantlane_burn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct FusedLinear<const N: usize> {
    handle: Handle,
}

module!(FusedLinear<N>);

impl<const N: usize> FusedLinear<N> {
    /// Fuses `parts`.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) unless they are float layers with no activation and
    /// inputs of one length, of which all have a bias or none does.
    pub fn new(parts: [Linear; N]) -> Result<Self> {
        let refusal = |why| Error::new(ErrorKind::Argument, "FusedLinear", why);
        let specs = parts.each_ref().map(|part| part.handle.layer.spec());
        let mut fused = (*specs.first().ok_or_else(|| refusal("it has no parts"))?).clone();
        if specs
            .iter()
            .any(|spec| (spec.shape[1], spec.bias) != (fused.shape[1], fused.bias))
        {
            return Err(refusal(
                "its parts differ in their inputs, or in having a bias",
            ));
        }
        if specs.iter().any(|spec| spec.activation != Activation::None) {
            return Err(refusal("a part has an activation"));
        }
        let floats = parts.iter().map(Linear::to_float).collect::<Option<_>>();
        let floats = floats.ok_or_else(|| refusal("a part is quantized already"))?;
        let outputs = specs.map(|spec| spec.shape[0]);
        (fused.shape[0], fused.parts) = (outputs.iter().sum(), outputs.to_vec());
        Ok(Self {
            handle: Handle::new(fused, Some(Builtin::Fused(floats))),
        })
    }

    /// Names the parts, as candle's `fused_linear` does. A file that has them in another order is then
    /// refused, even if they are equally wide.
    #[must_use]
    pub fn with_names(self, names: [&str; N]) -> Self {
        let sources = names.map(str::to_owned).into();
        self.handle.layer.set_origin(Origin {
            sources,
            sketch: None,
        });
        self
    }

    /// The result of each part.
    ///
    /// # Errors
    /// As [`Linear::try_forward`].
    pub fn forward<const D: usize>(&self, input: Tensor<D>) -> Result<[Tensor<D>; N]> {
        self.handle
            .layer
            .forward_parts::<Burn<D>, N>(input, |float, part, x| match float {
                Builtin::Fused(parts) => {
                    self.handle.output_shape(&x).map(|_| parts[part].forward(x))
                }
                _ => unreachable!("a layer keeps its kind"),
            })
    }
}
