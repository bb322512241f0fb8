//! Those of the drop-in layers that the frameworks lack.

/// All of an `Attention` that has a [`Layer`](crate::Layer) at `$layer` and an
/// [`AttentionConfig`](crate::AttentionConfig) at `config`, but `from_options`. `owned` must be in scope,
/// to make a tensor of an `$input` or a `$bias`.
#[macro_export]
macro_rules! attention_methods {
    ($backend:ty, $($layer:ident).+, $input:ty, $bias:ty, $floats:ty) => {
        /// Plain attention with that many heads.
        pub fn new(heads: usize) -> Self {
            Self::from_options(quantlane::AttentionOptions::new(heads))
        }

        /// Gives the queries and the keys [rotary positions](crate::rope). A sequence's keys have the
        /// positions from 0 on, and its last query has that of its last key.
        #[must_use]
        pub fn with_rope(mut self, rope: quantlane::Rope) -> Self {
            self.config.rope = Some(rope);
            self
        }

        /// `softmax(scale * q · kᵀ) · v`. Each has a row for each token, and the sequences follow each
        /// other with the given `lengths`.
        ///
        /// # Errors
        /// As [`attention`](crate::attention).
        pub fn forward(&self, q: $input, k: $input, v: $input, lengths: &[usize]) -> Result<$floats> {
            lift(self.$($layer).+.self_attention::<$backend>(&self.config, [q, k, v].map(owned), lengths))
        }

        /// [`forward`](Self::forward) with a `bias`, and with the number of queries and of keys in each
        /// sequence. [`quantlane::attention`] gives the shapes.
        ///
        /// # Errors
        /// As `forward`.
        pub fn forward_cross(
            &self,
            q: $input,
            k: $input,
            v: $input,
            bias: Option<$bias>,
            lengths: &[(usize, usize)],
        ) -> Result<$floats> {
            let (operands, bias) = ([q, k, v].map(owned), bias.map(owned));
            lift(self.$($layer).+.attention::<$backend>(&self.config, operands, bias.as_ref(), lengths))
        }

        /// Appends `k` and `v` to `cache`, and attends to all that it then holds. In a quantized model a
        /// token has the same bits whether it came with others or alone.
        ///
        /// # Errors
        /// As [`forward`](Self::forward), and [`Argument`](crate::ErrorKind::Argument) if the cache was
        /// filled in the other precision. It then holds what it held.
        pub fn forward_cached(&self, q: $input, k: $input, v: $input, cache: &mut AttentionCache) -> Result<$floats> {
            lift(self.$($layer).+.cached_attention::<$backend>(&self.config, [q, k, v].map(owned), &mut cache.0))
        }
    };
}

/// The type `AttentionCache`, for float keys and values of `$floats`.
#[macro_export]
macro_rules! attention_cache {
    ($floats:ty) => {
        /// The keys and values that one [`Attention`] layer has seen of one sequence. A clone goes its
        /// own way, as a beam of a search does.
        #[derive(Clone, Debug, Default)]
        pub struct AttentionCache($crate::Cache<$floats>);

        impl AttentionCache {
            /// An empty one.
            pub fn new() -> Self {
                Self::default()
            }

            $crate::cache_methods!();
        }
    };
}

/// All of a `FeatureMap(quantlane_model::FeatureMap)` but `dims` and `to_codes`.
#[macro_export]
macro_rules! feature_map_methods {
    ($floats:ty) => {
        /// Its values, of the type that they have in the float model. They may not be contiguous.
        ///
        /// # Errors
        /// If there is no memory for them.
        pub fn to_tensor(&self) -> Result<$floats> {
            lift(self.0.to_floats())
        }

        /// Whether it holds codes.
        pub fn is_quantized(&self) -> bool {
            matches!(self.0.data, $crate::Data::Codes(_))
        }

        /// The largest value in each window. Padding takes no part.
        ///
        /// # Errors
        /// [`Shape`](crate::ErrorKind::Shape), as [`max_pool2d`](crate::max_pool2d) gives it.
        pub fn max_pool2d(&self, options: quantlane::Pool2dOptions) -> Result<Self> {
            lift(self.0.max_pool(options)).map(Self)
        }

        /// The mean of each window.
        ///
        /// # Errors
        /// [`Shape`](crate::ErrorKind::Shape), as [`avg_pool2d`](crate::avg_pool2d) gives it.
        pub fn avg_pool2d(&self, options: quantlane::Pool2dOptions) -> Result<Self> {
            lift(self.0.avg_pool(options)).map(Self)
        }

        /// The same images at `size`, as [`upsample_nearest2d`](crate::upsample_nearest2d) makes them.
        ///
        /// # Errors
        /// Unless it is a batch of images that have pixels.
        pub fn upsample_nearest2d(&self, size: [usize; 2]) -> Result<Self> {
            lift(self.0.upsample(size)).map(Self)
        }

        /// The mean of each channel, as `[n, c, 1, 1]`.
        ///
        /// # Errors
        /// As [`global_avg_pool2d`](crate::global_avg_pool2d).
        pub fn global_avg_pool2d(&self) -> Result<$floats> {
            lift(self.0.global_avg_pool())
        }
    };
}

/// The calls of a `Join` that has a [`Layer`](crate::Layer) at `$layer`.
#[macro_export]
macro_rules! join_methods {
    ($($layer:ident).+) => {
        /// `activation(a + b)`, with broadcasting.
        ///
        /// # Errors
        /// If the shapes do not broadcast.
        pub fn forward(&self, a: &FeatureMap, b: &FeatureMap) -> Result<FeatureMap> {
            lift(a.0.join(&b.0, &self.$($layer).+)).map(FeatureMap)
        }

        /// `a * b`, with broadcasting, as squeeze-and-excite needs.
        ///
        /// # Errors
        /// If the shapes do not broadcast, or the join has an activation.
        pub fn multiply(&self, a: &FeatureMap, b: &FeatureMap) -> Result<FeatureMap> {
            lift(a.0.multiply(&b.0, &self.$($layer).+)).map(FeatureMap)
        }

        /// The channels of `parts`, side by side.
        ///
        /// # Errors
        /// If there are none, they differ on another axis, or the join has an activation.
        pub fn cat(&self, parts: &[&FeatureMap]) -> Result<FeatureMap> {
            let parts = Vec::from_iter(parts.iter().map(|part| &part.0));
            lift($crate::FeatureMap::cat(&parts, &self.$($layer).+)).map(FeatureMap)
        }
    };
}
