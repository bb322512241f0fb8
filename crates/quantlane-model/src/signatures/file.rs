//! Those of `ModelFile`.

/// All but the tensors' methods of a `ModelFile(quantlane::ModelFile)`. The layers' types must be in scope.
#[macro_export]
macro_rules! model_file_methods {
    () => {
        impl From<quantlane::ModelFile> for ModelFile {
            fn from(file: quantlane::ModelFile) -> Self {
                Self(file)
            }
        }

        impl From<ModelFile> for quantlane::ModelFile {
            fn from(file: ModelFile) -> Self {
                file.0
            }
        }

        impl ModelFile {
            /// A file with no entries.
            pub fn new() -> Self {
                Self::default()
            }

            /// Reads the file at `path`.
            ///
            /// # Errors
            /// [`Io`](crate::ErrorKind::Io) if it cannot be read, and otherwise as
            /// [`from_bytes`](Self::from_bytes).
            pub fn load(path: impl AsRef<std::path::Path>) -> Result<Self> {
                lift(quantlane::ModelFile::load(path).map(Self))
            }

            /// Reads a file that is in memory.
            ///
            /// # Errors
            /// [`Format`](crate::ErrorKind::Format), naming the tensor or the cause, if the bytes are
            /// truncated, are in another format or a newer version, or hold an unusable entry.
            pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
                lift(quantlane::ModelFile::from_bytes(bytes).map(Self))
            }

            /// Writes the file to `path`, replacing an old one only once the new one is whole and on disk.
            ///
            /// # Errors
            /// [`Io`](crate::ErrorKind::Io) if writing fails, and otherwise as
            /// [`to_bytes`](Self::to_bytes). The old file is then untouched.
            pub fn save(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
                lift(self.0.save(path))
            }

            /// The bytes that [`save`](Self::save) writes.
            ///
            /// # Errors
            /// [`Format`](crate::ErrorKind::Format) if the names overflow the header of safetensors.
            pub fn to_bytes(&self) -> Result<Vec<u8>> {
                lift(self.0.to_bytes())
            }

            /// Adds a scale and a zero point, such as those of a residual sum.
            ///
            /// # Errors
            /// [`Argument`](crate::ErrorKind::Argument) if `name` is taken.
            pub fn insert_params(&mut self, name: &str, params: quantlane::QParams) -> Result<()> {
                lift(self.0.insert_params(name, params))
            }

            /// Adds a text, such as a tokenizer or the names of classes.
            ///
            /// # Errors
            /// [`Argument`](crate::ErrorKind::Argument) if `name` is taken.
            pub fn insert_text(&mut self, name: &str, text: &str) -> Result<()> {
                lift(self.0.insert_text(name, text))
            }

            /// The parameters called `name`.
            ///
            /// # Errors
            /// [`Format`](crate::ErrorKind::Format) if there is no such entry or it is of another kind.
            pub fn params(&self, name: &str) -> Result<quantlane::QParams> {
                lift(self.0.params(name))
            }

            /// The text called `name`.
            ///
            /// # Errors
            /// As [`params`](Self::params).
            pub fn text(&self, name: &str) -> Result<&str> {
                lift(self.0.text(name))
            }

            /// Whether an entry of any kind is called `name`.
            pub fn contains(&self, name: &str) -> bool {
                self.0.contains(name)
            }

            /// Drops the entry called `name`, and says whether there was one.
            pub fn remove(&mut self, name: &str) -> bool {
                self.0.remove(name)
            }

            /// The names of the entries, sorted.
            pub fn names(&self) -> impl Iterator<Item = &str> {
                self.0.names()
            }

            $crate::stored_layer_methods! {
                /// Adds a linear layer, with its options.
                insert_linear, linear(cx): QLinear;
                /// Adds a convolution layer for sequences, as one for images of one row.
                insert_conv1d, conv1d(cx): QConv1d;
                /// Adds a convolution layer, with its options.
                insert_conv2d, conv2d(cx): QConv2d;
                /// Adds a transposed convolution layer, with its options.
                insert_conv_transpose, conv_transpose(cx): QConvTranspose;
                /// Adds a layer norm, as the tensors `NAME.weight`, `NAME.bias` and `NAME.epsilon`.
                insert_layer_norm, layer_norm(cx): LayerNorm;
                /// Adds an RMS norm, as the tensors `NAME.weight` and `NAME.rms_epsilon`.
                insert_rms_norm, rms_norm(cx): RmsNorm;
                /// Adds a table of embeddings, as the linear layer that is tied to it. Either loads as the other.
                insert_embedding, embedding(): QEmbedding;
            }
        }
    };
}

/// A `ModelFile`'s pair of methods for each kind of layer.
#[macro_export]
macro_rules! stored_layer_methods {
    ($($(#[$doc:meta])* $insert:ident, $get:ident($($cx:ident)?): $layer:ident;)+) => {
        $(
            $(#[$doc])*
            ///
            /// # Errors
            /// [`Argument`](crate::ErrorKind::Argument) if `name`, or that of one of its tensors, is taken.
            /// Nothing is then added.
            pub fn $insert(&mut self, name: &str, layer: &$layer) -> Result<()> {
                lift($crate::Holder::get(&layer.kernel).and_then(|layer| self.0.$insert(name, layer)))
            }

            #[doc = concat!("The [`", stringify!($layer), "`] called `name`, as it was saved.")]
            ///
            /// # Errors
            /// As [`params`](Self::params), and as the layer's constructor if its tensors do not fit each other.
            pub fn $get(&self, name: &str) -> Result<$layer> {
                let layer = with_context(|_cx| {
                    $(let $cx = _cx;)?
                    self.0.$get($($cx,)? name)
                })?;
                Ok($layer { kernel: $crate::Holder::hold(layer) })
            }
        )+
    };
}
