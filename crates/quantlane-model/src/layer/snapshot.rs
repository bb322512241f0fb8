//! One quantized layer in and out of a file, for a framework that has records of its own.

use quantlane::{Context, ModelFile, Result};

use crate::backend::FloatType;
use crate::error::{OP, bail};
use crate::layer::identity::{Identity, LayerIdentity, Origin};
use crate::layer::kernel::Kernel;
use crate::layer::spec::Spec;
use crate::storable::Storable;

/// A quantized drop-in layer.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// What it is. A stored layer must be the same.
    pub spec: Spec,
    /// Its kernel.
    pub kernel: Kernel,
    /// The type that its floats had.
    pub dtype: FloatType,
}

impl Storable for Snapshot {
    fn tensor_bytes(&self) -> usize {
        self.kernel.tensor_bytes()
    }

    fn insert_into(&self, file: &mut ModelFile, name: &str) -> Result<()> {
        self.kernel.insert_into(file, name)?;
        let layer = LayerIdentity::new(
            &self.spec,
            Origin::default(),
            self.dtype,
            self.kernel.adds_shortcut(),
        );
        let layers = [(name.to_owned(), layer)].into();
        Identity {
            layers,
            ..Identity::default()
        }
        .insert_into(file)
    }

    fn replaced_from(&self, cx: &Context, file: &ModelFile, name: &str) -> Result<Self> {
        let identity = Identity::of(file)?.and_then(|mut all| all.layers.remove(name));
        let (mut dtype, mut adds_shortcut) = (self.dtype, false);
        if let Some(identity) = identity {
            identity.check(name, &self.spec, &Origin::default())?;
            (dtype, adds_shortcut) = (identity.dtype, identity.adds_shortcut);
        }
        let kernel = match Kernel::take(cx, &mut file.clone(), name, &self.spec, adds_shortcut)? {
            Some(kernel) => kernel,
            None if self.spec.shape.is_empty() => Kernel::Join(None),
            None => bail!(Format, OP, "the stored layer is in float"),
        };
        Ok(Self {
            spec: self.spec.clone(),
            kernel,
            dtype,
        })
    }
}
