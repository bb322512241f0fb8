//! A model into a file.

use super::assembly::Loose;
use super::identity::{Identity, LayerIdentity, TensorIdentity};
use super::kernel::Kernel;
use super::layer::{Layer, State};
use super::progress::Step;
use super::spec::{Builtin, OP};
use super::steps::Steps;
use super::tensors::FloatType;
use crate::error::{Result, bail};
use crate::file::ModelFile;
use crate::view::View;

/// Takes a tensor that is lent.
pub type Borrower<'a> = &'a mut dyn FnMut(&View<f32>) -> Result<()>;

impl<F: Builtin> Steps<F> {
    /// The model as it is now. `lend` lends the [loose](Loose) tensor of each number and name.
    pub fn to_file(&self, lend: impl Fn(usize, &str, Borrower) -> Result<()>) -> Result<ModelFile> {
        if self.loose.is_empty() {
            self.check_layers()?;
        }
        let advance = self.listener.start(Step::Save, Some(self.members.len()));
        Ok(self.write(lend, advance)?.0)
    }

    /// The file, and the entry of each loose tensor that is in it.
    pub(super) fn write(
        &self,
        lend: impl Fn(usize, &str, Borrower) -> Result<()>,
        mut advance: impl FnMut(),
    ) -> Result<(ModelFile, Vec<Option<String>>)> {
        let (mut file, mut identity) = (ModelFile::new(), Identity::default());
        identity.builder = self.builder.clone();
        for member in &self.members {
            if !member.is_nameless() {
                let layer = insert_layer(&mut file, &member.name, &member.layer);
                let layer = layer.map_err(|cause| member.layer.about(cause))?;
                identity.layers.insert(member.name.clone(), layer);
            }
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
            let entry = (!file.is_free(name))
                .then(|| numbered.find(|name| file.is_free(name)))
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

fn insert_layer<F: Builtin>(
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
