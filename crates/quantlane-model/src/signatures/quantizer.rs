//! Those of `Quantizer`.

/// The steps that take no model and no samples, for a type whose field `steps` is [`Steps`](crate::Steps).
#[macro_export]
macro_rules! quantizer_methods {
    () => {
        /// One with no model.
        pub fn new() -> Self {
            Self::default()
        }

        /// Has the long steps tell `callback` how far they are.
        #[must_use]
        pub fn on_progress(
            mut self,
            callback: impl Fn(quantlane::Progress) + Send + Sync + 'static,
        ) -> Self {
            self.steps.set_progress(callback);
            self
        }

        /// Lets a file hold layers and tensors that the model does not use.
        #[must_use]
        pub fn allow_unused(mut self) -> Self {
            self.steps.allow_unused();
            self
        }

        /// The layers' names, in the model's order.
        pub fn names(&self) -> impl Iterator<Item = &str> {
            self.steps.names()
        }

        /// Leaves the layers that match `pattern` in float. All of a model's attention is called `attention`.
        ///
        /// # Errors
        /// [`Argument`](crate::ErrorKind::Argument) if none does.
        pub fn keep_float(&mut self, pattern: &str) -> Result<()> {
            lift(self.steps.keep_float(pattern))
        }

        /// Gives `recipe` to the layers that match `pattern`.
        ///
        /// # Errors
        /// [`Argument`](crate::ErrorKind::Argument) if none does, or the headroom is not positive.
        pub fn configure(&mut self, pattern: &str, recipe: quantlane::Recipe) -> Result<()> {
            lift(self.steps.configure(pattern, recipe))
        }

        /// Folds each block's batch norm into its convolution, for faster inference in float.
        /// Quantizing and saving do this themselves.
        ///
        /// # Errors
        /// [`Quantization`](crate::ErrorKind::Quantization) if a norm is not finite.
        pub fn fold_norms(&mut self) -> Result<()> {
            lift(self.steps.fold_norms())
        }

        /// The memory that the model's weights take, counting whatever is not quantized as f32.
        pub fn size_in_bytes(&self) -> usize {
            self.steps.size_in_bytes()
        }
    };
}
