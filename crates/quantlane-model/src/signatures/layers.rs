//! Those of the hand-made quantized layers.

/// All but the constructors' own parts, for a layer whose field `kernel` [holds](crate::Holder) a
/// [`QLayer`](quantlane::QLayer).
///
/// The type supplies `fold(float, norm)`. `operand` must be in scope, to make [`Data`](crate::Data) of an input,
/// and `user_codes`, to make `$codes` of the backend's.
#[macro_export]
macro_rules! qlayer_methods {
    (
        $(#[$from_float:meta])* from_float($float:ty);
        $(#[$with_norm:meta])* from_float_with_norm($norm:ty);
        $(#[$forward:meta])* forward[$($generics:tt)*]($input:ty, $residual_codes:ty) -> $floats:ty, $codes:ty;
    ) => {
        /// Quantizes a float layer, so that each output channel's largest weight becomes ±127. Its
        /// parameters may be f16, bf16, f32 or f64, and may track gradients.
        ///
        /// # Errors
        /// - [`Quantization`](crate::ErrorKind::Quantization) if a weight or a bias is not finite.
        /// - [`DType`](crate::ErrorKind::DType) if one is of another type.
        /// - [`Shape`](crate::ErrorKind::Shape) if the bias does not fit the weights, and as
        ///   [`from_weights`](Self::from_weights).
        $(#[$from_float])*
        pub fn from_float(layer: &$float) -> Result<Self> {
            Self::fold(layer, None)
        }

        /// [`from_float`](Self::from_float), having folded in the batch norm that follows the layer,
        /// with its running statistics.
        ///
        $(#[$with_norm])*
        ///
        /// # Errors
        /// As `from_float`, and [`Shape`](crate::ErrorKind::Shape) unless `norm` has one feature for
        /// each output channel.
        pub fn from_float_with_norm(layer: &$float, norm: &$norm) -> Result<Self> {
            Self::fold(layer, Some(norm))
        }

        /// The same weights, with other options.
        ///
        /// # Errors
        /// [`DType`](crate::ErrorKind::DType) if parameters are not for u8, and
        /// [`Argument`](crate::ErrorKind::Argument) if a slope is not finite.
        pub fn with_options(self, options: quantlane::LayerOptions) -> Result<Self> {
            let layer = $crate::Holder::get(&self.kernel).and_then(|layer| layer.clone().with_options(options));
            Ok(Self { kernel: $crate::Holder::hold(lift(layer)?) })
        }

        $(#[$forward])*
        ///
        /// The result is f32, or of the 16-bit type of `x`.
        ///
        /// # Errors
        /// - [`DType`](crate::ErrorKind::DType) unless `x` is f32, f16, bf16, or u8 codes with u8 parameters.
        /// - [`Shape`](crate::ErrorKind::Shape) if it does not fit the weights.
        /// - [`Gradient`](crate::ErrorKind::Gradient) [where a gradient would be lost](crate#layers).
        pub fn forward $($generics)* (&self, x: $input) -> Result<$floats> {
            self.run(operand(x), None, quantlane::OutputKind::Floats).map($crate::Data::into_floats)
        }

        /// [`forward`](Self::forward), then [`quantize`](crate::quantize) with
        /// [`LayerOptions::output`](crate::LayerOptions::output), in one pass and with the same bits.
        ///
        /// # Errors
        /// As `forward`, and [`Quantization`](crate::ErrorKind::Quantization) if that option is unset.
        /// `x` may not track gradients.
        pub fn forward_quantized $($generics)* (&self, x: $input) -> Result<$codes> {
            self.run(operand(x), None, quantlane::OutputKind::Codes).map(user_codes)
        }

        /// [`forward`](Self::forward), with `residual` added before the activation, in the same pass.
        /// It is shaped like the result, and is floats or codes.
        ///
        /// # Errors
        /// As `forward`, for `residual` too. Neither may track gradients.
        pub fn forward_residual $($generics)* (&self, x: $input, residual: $input) -> Result<$floats> {
            self.run(operand(x), Some(operand(residual)), quantlane::OutputKind::Floats).map($crate::Data::into_floats)
        }

        /// [`forward_residual`](Self::forward_residual), then [`quantize`](crate::quantize) with
        /// [`LayerOptions::output`](crate::LayerOptions::output), in one pass and with the same bits.
        ///
        /// # Errors
        /// As [`forward_quantized`](Self::forward_quantized), for `residual` too.
        pub fn forward_residual_quantized $($generics)* (&self, x: $input, residual: $input) -> Result<$codes> {
            self.run(operand(x), Some(operand(residual)), quantlane::OutputKind::Codes).map(user_codes)
        }

        /// [`forward_quantized`](Self::forward_quantized), then [`quantized_add`](crate::quantized_add)
        /// with `residual`, in one pass and with the same bits. `residual` is shaped like the result.
        ///
        /// That rounds to codes twice, as a model that was calibrated with a separate sum expects.
        /// [`forward_residual_quantized`](Self::forward_residual_quantized) rounds once.
        ///
        /// # Errors
        /// As both calls.
        pub fn forward_quantized_add $($generics)* (
            &self,
            x: $input,
            residual: $residual_codes,
            output: quantlane::QParams,
            activation: quantlane::Activation,
        ) -> Result<$codes> {
            self.run(operand(x), Some(operand(residual)), quantlane::OutputKind::Sum(output, activation)).map(user_codes)
        }

        fn run<B: $crate::Backend<Error = Failure>>(
            &self,
            x: $crate::Data<B>,
            residual: Option<$crate::Data<B>>,
            kind: quantlane::OutputKind,
        ) -> Result<$crate::Data<B>> {
            lift($crate::run_layer(lift($crate::Holder::get(&self.kernel))?, x, residual, kind))
        }

        /// The options in use.
        pub fn options(&self) -> quantlane::LayerOptions {
            $crate::Holder::layer(&self.kernel).options()
        }

        /// The quantized weights, unpacked, with the output channel as axis 0.
        ///
        /// # Panics
        /// Where [`try_to_weights`](Self::try_to_weights) gives an error.
        pub fn to_weights(&self) -> quantlane::QWeights {
            $crate::Holder::layer(&self.kernel).to_weights()
        }

        /// [`to_weights`](Self::to_weights), for a caller that may run out of memory.
        ///
        /// # Errors
        /// [`Allocation`](crate::ErrorKind::Allocation) if there is no room for them.
        pub fn try_to_weights(&self) -> Result<quantlane::QWeights> {
            lift($crate::Holder::get(&self.kernel).and_then(|layer| layer.try_to_weights()))
        }

        /// The memory that the packed weights, scales and bias take.
        pub fn size_in_bytes(&self) -> usize {
            $crate::Holder::layer(&self.kernel).size_in_bytes()
        }
    };
}

/// `from_weights` and `conv_options` of a convolution layer, as [`qlayer_methods`]. `$weights` is their shape.
#[macro_export]
macro_rules! qconv_methods {
    ($kernel:ty, $options:ty, $weights:literal) => {
        #[doc = concat!("Packs weights that are already quantized, shaped `", $weights, "`.")]
        ///
        /// # Errors
        /// [`Shape`](crate::ErrorKind::Shape) if they have another rank or more than 32,768 weights a
        /// filter, if the groups do not divide the outputs, or if a stride or dilation is 0.
        pub fn from_weights(weights: &quantlane::QWeights, options: $options) -> Result<Self> {
            let layer = with_context(|cx| <$kernel>::new(cx, weights, options))?;
            Ok(Self {
                kernel: $crate::Holder::hold(layer),
            })
        }

        /// The stride, padding, dilation and groups.
        pub fn conv_options(&self) -> $options {
            $crate::Holder::layer(&self.kernel).conv_options()
        }
    };
}

/// All but the `from_float` forms of a `QConvTranspose`, as [`qlayer_methods`].
#[macro_export]
macro_rules! qconv_transpose_methods {
    (forward[$($generics:tt)*]($input:ty) -> $floats:ty, $codes:ty;) => {
        $crate::qconv_methods!(quantlane::QConvTranspose, quantlane::ConvTransposeOptions, "[out, in / groups, ..]");

        /// As [`QConv2d::with_options`](crate::QConv2d::with_options).
        ///
        /// # Errors
        /// As that.
        pub fn with_options(self, options: quantlane::LayerOptions) -> Result<Self> {
            let layer = $crate::Holder::get(&self.kernel).and_then(|layer| layer.clone().with_options(options));
            lift(layer).map(|layer| Self { kernel: $crate::Holder::hold(layer) })
        }

        /// Runs the layer on images or sequences, giving floats.
        ///
        /// # Errors
        /// As [`QConv2d::forward`](crate::QConv2d::forward).
        pub fn forward $($generics)* (&self, x: $input) -> Result<$floats> {
            let (layer, kind) = (lift($crate::Holder::get(&self.kernel))?, quantlane::OutputKind::Floats);
            lift($crate::run_layer(layer, operand(x), None, kind)).map($crate::Data::into_floats)
        }

        /// The same, giving codes of [`LayerOptions::output`](crate::LayerOptions::output).
        ///
        /// # Errors
        /// As [`QConv2d::forward_quantized`](crate::QConv2d::forward_quantized).
        pub fn forward_quantized $($generics)* (&self, x: $input) -> Result<$codes> {
            let (layer, kind) = (lift($crate::Holder::get(&self.kernel))?, quantlane::OutputKind::Codes);
            lift($crate::run_layer(layer, operand(x), None, kind)).map(user_codes)
        }
    };
}
