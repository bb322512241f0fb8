//! Transposed convolutions that can be quantized.
//!
//! One that is fetched at `X` is called `X.transposed`, since a file has its weights with the outputs first. One with
//! several groups stays in float.

use std::sync::OnceLock;

use candle_core::{Module, Result, Tensor};
use candle_nn::{ConvTranspose1dConfig, ConvTranspose2dConfig, VarBuilder};
use quantlane::Activation;

use super::builtin::Form;
use super::handle::{Handle, needs};
use crate::layers::conv_transpose::{options_1d, options_2d};

#[derive(Clone, Debug)]
enum Inner<F> {
    /// With its weights as candle-nn has them, once they are asked for.
    Ours(Handle, OnceLock<Tensor>),
    Theirs(F),
}

/// Defines a layer and its two constructors, which differ from the other's only in their rank.
macro_rules! transposed {
    ($layer:ident, $config:ident, $rank:literal, $options:ident, $($make:ident: $bias:literal),+) => {
        #[doc = concat!("[`candle_nn::", stringify!($layer), "`], which can be quantized.")]
        #[derive(Clone, Debug)]
        pub struct $layer {
            inner: Inner<candle_nn::$layer>,
            config: $config,
        }

        impl $layer {
            /// A layer with these tensors. It has no name, and a file holds the tensors too.
            pub fn new(weight: Tensor, bias: Option<Tensor>, config: $config) -> Self {
                let options = $options(config);
                let inner = match weight.transpose(0, 1) {
                    Ok(swapped) if options.groups == 1 && weight.rank() == $rank => {
                        Inner::Ours(Handle::new(Form::ConvTranspose(options), swapped, bias), OnceLock::new())
                    }
                    _ => Inner::Theirs(candle_nn::$layer::new(weight, bias, config)),
                };
                Self { inner, config }
            }

            /// Its stride, paddings and dilation.
            pub fn config(&self) -> &$config {
                &self.config
            }

            /// As [`Linear::weight`](super::Linear::weight).
            pub fn weight(&self) -> &Tensor {
                match &self.inner {
                    Inner::Ours(handle, lent) => lent.get_or_init(|| handle.weight().transpose(0, 1).expect("it has those axes")),
                    Inner::Theirs(layer) => layer.weight(),
                }
            }

            /// As [`Linear::bias`](super::Linear::bias).
            pub fn bias(&self) -> Option<&Tensor> {
                match &self.inner {
                    Inner::Ours(handle, _) => handle.tensors().1.as_ref(),
                    Inner::Theirs(layer) => layer.bias(),
                }
            }
        }

        impl Module for $layer {
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                match &self.inner {
                    Inner::Ours(handle, _) => handle.forward(stringify!($layer), x, None),
                    Inner::Theirs(layer) => layer.forward(x),
                }
            }
        }

        $(
            #[doc = concat!("As [`candle_nn::", stringify!($make), "`].")]
            pub fn $make(in_channels: usize, out_channels: usize, kernel_size: usize, config: $config, vb: VarBuilder) -> Result<$layer> {
                let (options, fetch) = ($options(config), || candle_nn::$make(in_channels, out_channels, kernel_size, config, vb.clone()));
                if options.groups != 1 {
                    return Ok($layer { inner: Inner::Theirs(fetch()?), config });
                }
                let form = Form::ConvTranspose(options);
                let spec = form.spec(&[out_channels, in_channels, kernel_size, kernel_size][..$rank], $bias, Activation::None);
                let float = || fetch().and_then(|own| Ok(form.assemble((own.weight().transpose(0, 1)?, own.bias().cloned()))));
                let needs = needs(&vb, &["weight", "bias"][..1 + usize::from($bias)]);
                let handle = Handle::request(&vb.pp("transposed"), spec, form.clone(), (Vec::new(), needs), float)?;
                Ok($layer { inner: Inner::Ours(handle, OnceLock::new()), config })
            }
        )+
    };
}

transposed!(ConvTranspose1d, ConvTranspose1dConfig, 3, options_1d, conv_transpose1d: true, conv_transpose1d_no_bias: false);
transposed!(ConvTranspose2d, ConvTranspose2dConfig, 4, options_2d, conv_transpose2d: true, conv_transpose2d_no_bias: false);
