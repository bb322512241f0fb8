//! A model into a file.

use quantlane::{ModelFile, Result, Step, View};

use crate::backend::FloatType;
use crate::error::{OP, bail};
use crate::layer::float::FloatLayer;
use crate::layer::identity::{Identity, LayerIdentity, TensorIdentity};
use crate::layer::kernel::Kernel;
use crate::layer::state::{Layer, State};
use crate::quantizer::registry::Loose;
use crate::quantizer::steps::Steps;

/// Takes a tensor that is lent.
pub type Borrower<'a> = &'a mut dyn FnMut(&View<f32>) -> Result<()>;

impl<F: FloatLayer> Steps<F> {
    /// The model as it is now. `lend` lends the [loose](Loose) tensor of each number and name.
    pub fn to_file(&self, lend: impl Fn(usize, &str, Borrower) -> Result<()>) -> Result<ModelFile> {
        if self.loose.is_empty() {
            self.check_layers()?;
        }
        let advance = self.listener.start(Step::Save, Some(self.members.len()));
        Ok(self.write(lend, advance)?.0)
    }

    /// The file, and the entry of each loose tensor that is in it.
    pub(crate) fn write(
        &self,
        lend: impl Fn(usize, &str, Borrower) -> Result<()>,
        mut advance: impl FnMut(),
    ) -> Result<(ModelFile, Vec<Option<String>>)> {
        let (mut file, mut identity) = (ModelFile::new(), Identity::default());
        (identity.builder, identity.compiled) = (self.builder.clone(), self.compiled.clone());
        for member in &self.members {
            if !member.is_stateless() {
                let layer = insert_layer(&mut file, &member.name, &member.layer);
                let layer = layer.map_err(|cause| member.layer.about(cause))?;
                identity.layers.insert(member.name.clone(), layer);
            }
            identity.integer_attention |= member.layer.state().is_integer_attention();
            advance();
        }
        let (mut entries, mut names) = (Vec::new(), std::collections::HashSet::new());
        for (
            i,
            Loose {
                name,
                dtype,
                copy_of,
                ..
            },
        ) in self.loose.iter().enumerate()
        {
            if copy_of
                .as_ref()
                .is_some_and(|layer| file.stored_weights(layer).is_none())
            {
                entries.push(None);
                continue;
            }
            if !names.insert(name) {
                bail!(Argument, OP, "two tensors are called `{name}`");
            }
            let mut numbered = (2..).map(|number| format!("{name}#{number}"));
            let entry = (!is_free(&mut file, name))
                .then(|| numbered.find(|name| is_free(&mut file, name)))
                .flatten();
            let used = entry.clone().unwrap_or_else(|| name.clone());
            lend(i, name, &mut |tensor| file.insert_tensor(&used, tensor))?;
            entries.push(Some(used));
            let tensor = TensorIdentity {
                dtype: *dtype,
                entry,
            };
            if tensor != TensorIdentity::default() {
                identity.tensors.insert(name.clone(), tensor);
            }
        }
        identity.insert_into(&mut file)?;
        Ok((file, entries))
    }
}

/// Whether a tensor could be added as `name`, which neither an entry nor one of its tensors may have.
fn is_free(file: &mut ModelFile, name: &str) -> bool {
    file.insert_tensor(name, &View::from(&[0f32; 0])).is_ok() && file.remove(name)
}

fn insert_layer<F: FloatLayer>(
    file: &mut ModelFile,
    name: &str,
    layer: &Layer<F>,
) -> Result<LayerIdentity> {
    let state = layer.state();
    match &*state {
        State {
            fault: Some(fault), ..
        } => return Err(fault.clone()),
        State {
            kernel: Some(kernel),
            ..
        } => kernel.insert_into(file, name)?,
        State {
            float: Some(float), ..
        } => float.read(|cx, floats| {
            floats.with_folded(cx, |weight, bias| {
                file.insert_tensor(&format!("{name}.weight"), weight)?;
                let insert =
                    |bias: &[f32]| file.insert_tensor(&format!("{name}.bias"), &bias.into());
                bias.map_or(Ok(()), insert)
            })
        })?,
        _ => Kernel::Join(None).insert_into(file, name)?,
    }
    let adds_shortcut = state.kernel.as_ref().is_some_and(Kernel::adds_shortcut);
    let dtype = if layer.spec().shape.is_empty() {
        FloatType::F32
    } else {
        state.dtype()
    };
    Ok(LayerIdentity::new(
        layer.spec(),
        layer.current_origin()?,
        dtype,
        adds_shortcut,
    ))
}

/// `values` as f32, for a file. It is an error if that would change one.
pub fn exact_floats(name: &str, values: impl Iterator<Item = i64>) -> Result<Vec<f32>> {
    let exact = |value: i64| {
        if value.unsigned_abs() > 1 << f32::MANTISSA_DIGITS {
            bail!(
                DType,
                OP,
                "tensor `{name}` holds {value}, which a file's f32 cannot"
            );
        }
        Ok(value as f32)
    };
    values.map(exact).collect()
}
