//! Those of the types that go with the operations.

/// All but `observe` of a `Calibrator(quantlane::Calibrator)`.
#[macro_export]
macro_rules! calibrator_methods {
    () => {
        /// Spans every value seen.
        pub fn min_max() -> Self {
            Self(quantlane::Calibrator::min_max())
        }

        /// Clips outliers: at 99.99, the lowest 0.01% of the values and the highest 0.01%.
        ///
        /// # Errors
        /// [`Argument`](crate::ErrorKind::Argument) unless `percent` is above 50 and at most 100.
        pub fn percentile(percent: f64) -> Result<Self> {
            lift(quantlane::Calibrator::percentile(percent).map(Self))
        }

        /// Parameters that span the chosen range.
        ///
        /// # Errors
        /// [`Quantization`](crate::ErrorKind::Quantization) if no finite value has been seen.
        pub fn params(&self) -> Result<quantlane::QParams> {
            lift(self.0.params())
        }
    };
}

/// The type `PackedMatrix`.
#[macro_export]
macro_rules! packed_matrix {
    () => {
        /// The right operand of [`matmul_integer`], packed once for many products. Clones share it.
        #[derive(Clone, Debug)]
        pub struct PackedMatrix(quantlane::PackedMatrix);

        impl PackedMatrix {
            /// Packs the row-major `b`, of `shape` `[k, n]`. `zero_points` is empty, or has one entry, or
            /// one for each column.
            ///
            /// # Errors
            /// [`Shape`](crate::ErrorKind::Shape) if `b` or the zero points do not fit `shape`, or `k` is
            /// above 32,768.
            pub fn new(b: &[i8], shape: [usize; 2], zero_points: &[i8]) -> Result<Self> {
                with_context(|cx| {
                    quantlane::PackedMatrix::new(cx, &quantlane::View::new(b, &shape)?, zero_points)
                })
                .map(Self)
            }

            /// `[k, n]`.
            pub fn shape(&self) -> [usize; 2] {
                self.0.shape()
            }

            /// The memory that the packed weights take.
            pub fn size_in_bytes(&self) -> usize {
                self.0.size_in_bytes()
            }
        }
    };
}

/// The type `PackedFilters`.
#[macro_export]
macro_rules! packed_filters {
    () => {
        /// The weights and options of [`conv2d_integer`], packed once for many calls. Clones share them.
        #[derive(Clone, Debug)]
        pub struct PackedFilters(quantlane::PackedFilters);

        impl PackedFilters {
            /// Packs the row-major `w`, of `shape` `[out, in / groups, h, w]`. `zero_points` is empty, or
            /// has one entry, or one for each output channel.
            ///
            /// # Errors
            /// [`Shape`](crate::ErrorKind::Shape) if `w` is empty or has more than 32,768 weights a filter,
            /// if it, the groups or the zero points do not fit `shape`, or if a stride or dilation is 0.
            pub fn new(
                w: &[i8],
                shape: [usize; 4],
                zero_points: &[i8],
                options: quantlane::Conv2dOptions,
            ) -> Result<Self> {
                with_context(|cx| {
                    quantlane::PackedFilters::new(
                        cx,
                        &quantlane::View::new(w, &shape)?,
                        zero_points,
                        options,
                    )
                })
                .map(Self)
            }

            /// `[out, in / groups, h, w]`.
            pub fn shape(&self) -> [usize; 4] {
                self.0.shape()
            }

            /// The memory that the packed weights take.
            pub fn size_in_bytes(&self) -> usize {
                self.0.size_in_bytes()
            }
        }
    };
}

/// Those of any KV cache, whose field `0` has the same.
#[macro_export]
macro_rules! cache_methods {
    () => {
        /// The tokens that it holds, which is also the position of the next.
        pub fn len(&self) -> usize {
            self.0.len()
        }

        /// Whether it holds none.
        pub fn is_empty(&self) -> bool {
            self.0.is_empty()
        }

        /// Forgets all but the first `len` tokens, and keeps their memory.
        pub fn truncate(&mut self, len: usize) {
            self.0.truncate(len);
        }
    };
}
