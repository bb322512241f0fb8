//! Any layer in and out of a file, for an adapter whose framework has records of its own.

use std::fmt::Debug;

use quantlane::{
    Activation, Context, LayerNorm, LayerOptions, ModelFile, QConv1d, QConv2d, QConvTranspose,
    QEmbedding, QLinear, Result, RmsNorm,
};

use crate::error::bail;

const OP: &str = "ModelFile";

/// Where an adapter's type keeps its layer. Any layer is its own holder.
pub trait Holder {
    /// The layer.
    type Layer;

    /// One that holds `layer`.
    fn hold(layer: Self::Layer) -> Self;

    /// The layer, whatever has befallen it.
    fn layer(&self) -> &Self::Layer;

    /// The layer, unless it must not run.
    fn get(&self) -> Result<&Self::Layer> {
        Ok(self.layer())
    }
}

impl<L: Storable> Holder for L {
    type Layer = L;

    fn hold(layer: L) -> Self {
        layer
    }

    fn layer(&self) -> &L {
        self
    }
}

/// A layer that a file can hold.
pub trait Storable: Clone + Debug + Send + Sync + 'static {
    /// The bytes of its weights, scales and bias in a file.
    fn tensor_bytes(&self) -> usize;

    /// Adds it to `file`.
    fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()>;

    /// The layer of its kind in `file`, unless that cannot stand in for this one.
    fn replaced_from(&self, cx: &Context, file: &ModelFile, name: &str) -> Result<Self>;
}

/// A byte for each weight, two floats for each output channel, and one for each input if `smoothed`.
fn layer_bytes(shape: &[usize], smoothed: bool) -> usize {
    shape.iter().product::<usize>()
        + (2 * shape[0] + usize::from(smoothed) * shape[1]) * size_of::<f32>()
}

/// A layer with no activation takes the stored one's, as it takes its other options.
fn check_fit(stored: (&[usize], LayerOptions), own: (&[usize], LayerOptions)) -> Result<()> {
    let (found, wanted) = (stored.0, own.0);
    if found != wanted {
        bail!(
            Shape,
            OP,
            "the stored layer has shape {found:?}, not {wanted:?}"
        );
    }
    let (found, wanted) = (stored.1.activation, own.1.activation);
    if found != wanted && wanted != Activation::None {
        bail!(
            Shape,
            OP,
            "the stored layer has activation {found:?}, not {wanted:?}"
        );
    }
    Ok(())
}

/// Implements [`Storable`] from the file's `$insert`, and the bodies of the other two methods.
macro_rules! storable {
    ($type:ty, $insert:ident, |$own:ident| $bytes:expr, |$cx:pat_param, $file:ident, $name:ident| $replaced:expr) => {
        impl Storable for $type {
            fn tensor_bytes(&self) -> usize {
                let $own = self;
                $bytes
            }

            fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()> {
                file.$insert(name, self)
            }

            fn replaced_from(&self, $cx: &Context, $file: &ModelFile, $name: &str) -> Result<Self> {
                #[allow(unused_variables, reason = "any norm stands in for another")]
                let $own = self;
                $replaced
            }
        }
    };
}

/// `$stored`, if it has the shape and the activation of `$own`.
macro_rules! fitted {
    ($own:ident, $stored:expr) => {
        $stored.and_then(|stored| {
            check_fit(
                (&stored.shape(), stored.options()),
                (&$own.shape(), $own.options()),
            )
            .map(|()| stored)
        })
    };
}

storable!(
    QLinear,
    insert_linear,
    |own| layer_bytes(&own.shape(), own.is_smoothed()),
    |cx, file, name| {
        let stored = fitted!(own, file.linear(cx, name))?;
        // Earlier releases did not store this.
        let folded = stored.has_folded_norm() || own.has_folded_norm();
        Ok(stored.with_folded_norm(folded))
    }
);
storable!(
    QConv1d,
    insert_conv1d,
    |own| layer_bytes(&own.shape(), false),
    |cx, file, name| fitted!(own, file.conv1d(cx, name))
);
storable!(
    QConv2d,
    insert_conv2d,
    |own| layer_bytes(&own.shape(), false),
    |cx, file, name| fitted!(own, file.conv2d(cx, name))
);
storable!(
    QConvTranspose,
    insert_conv_transpose,
    |own| layer_bytes(&own.shape(), false),
    |cx, file, name| fitted!(own, file.conv_transpose(cx, name))
);
storable!(
    LayerNorm,
    insert_layer_norm,
    |own| own.size_in_bytes(),
    |cx, file, name| file.layer_norm(cx, name)
);
storable!(
    RmsNorm,
    insert_rms_norm,
    |own| own.size_in_bytes(),
    |cx, file, name| file.rms_norm(cx, name)
);
storable!(
    QEmbedding,
    insert_embedding,
    |own| {
        let factors = usize::from(own.weights().is_smoothed()) * own.weights().shape()[1];
        own.size_in_bytes() + factors * size_of::<f32>()
    },
    |_, file, name| {
        let (stored, options) = (file.embedding(name)?, LayerOptions::new());
        check_fit(
            (stored.weights().shape(), options),
            (own.weights().shape(), options),
        )?;
        Ok(stored)
    }
);
