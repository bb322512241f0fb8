//! The steps from a float model to a saved int8 one.

use std::cmp::Reverse;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::assembly::Assembly;
use super::kernel::Kernel;
use super::layer::{Layer, State};
use super::pattern::matches;
use super::progress::{Listener, Progress, Step};
use super::recipe::Recipe;
use super::spec::{Builtin, Kind, OP};
use super::watch::{Seen, Watch};
use crate::error::{Error, Result, bail};
use crate::file::ModelFile;
use crate::file::storable::Storable;
use crate::view::View;

/// All of an adapter's `Quantizer` but its tensors. The adapters document each step.
pub struct Steps<F> {
    pub(super) members: Vec<Member<F>>,
    pub(super) listener: Listener,
    allow_unused: bool,
}

/// A layer, and what is to become of it.
pub(super) struct Member<F> {
    pub(super) name: String,
    pub(super) layer: Arc<Layer<F>>,
    pub(super) keep_float: bool,
    recipe: Recipe,
    seen: Seen,
}

impl<F> Default for Steps<F> {
    fn default() -> Self {
        Self {
            members: Vec::new(),
            listener: Listener::default(),
            allow_unused: false,
        }
    }
}

impl<F: Builtin> Steps<F> {
    /// Sets the callback.
    pub fn set_progress(&mut self, callback: impl Fn(Progress) + Send + Sync + 'static) {
        self.listener = Listener(Some(Arc::new(callback)));
    }

    /// Lets a file have entries that the model does not use.
    pub fn allow_unused(&mut self) {
        self.allow_unused = true;
    }

    /// One with the same settings, and no model.
    pub fn sibling(&self) -> Self {
        Self {
            members: Vec::new(),
            listener: self.listener.clone(),
            ..*self
        }
    }

    /// Starts a model, whose layers come from `file` if there is one.
    pub fn assemble(&self, file: Option<ModelFile>) -> Assembly<F> {
        Assembly::new(file, self.listener.clone())
    }

    /// Takes a whole model in place of any other. Its layers for which `pinned` holds stay in float.
    pub fn adopt(&mut self, assembly: Assembly<F>, pinned: impl Fn(&str) -> bool) -> Result<()> {
        assembly.finish(self.allow_unused)?;
        let member = |(name, layer): (String, _)| Member {
            keep_float: pinned(&name),
            name,
            layer,
            recipe: Recipe::default(),
            seen: Seen::default(),
        };
        self.members = assembly.layers.into_iter().map(member).collect();
        Ok(())
    }

    /// The layers' names, in the model's order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let named = self.members.iter().filter(|member| !member.is_nameless());
        named.map(|member| member.name.as_str())
    }

    /// The layers, in the model's order.
    pub fn layers(&self) -> impl Iterator<Item = &Arc<Layer<F>>> {
        self.members.iter().map(|member| &member.layer)
    }

    /// Leaves layers in float.
    pub fn keep_float(&mut self, pattern: &str) -> Result<()> {
        self.matching(pattern)?
            .for_each(|member| member.keep_float = true);
        Ok(())
    }

    /// Gives layers a recipe.
    pub fn configure(&mut self, pattern: &str, recipe: Recipe) -> Result<()> {
        if !(recipe.headroom.is_normal() && recipe.headroom > 0.0) {
            bail!(
                Argument,
                OP,
                "headroom {:?} is not finite and positive",
                recipe.headroom
            );
        }
        self.matching(pattern)?
            .for_each(|member| member.recipe = recipe);
        Ok(())
    }

    /// Folds each block's batch norm into its float convolution.
    pub fn fold_norms(&mut self) -> Result<()> {
        for Member { layer, .. } in &self.members {
            let state = layer.state();
            let (Some(float), Kind::Conv(_)) = (&state.float, &layer.spec().kind) else {
                continue;
            };
            let folded = float.read(|cx, floats| floats.folded(cx));
            if let Some((weight, bias)) = folded.map_err(|cause| layer.about(cause))? {
                layer.set_state(State::new(
                    Some(float.with_values(weight, Some(bias))?),
                    None,
                ));
            }
        }
        Ok(())
    }

    /// Observes the layers while `run` passes each sample through the model.
    ///
    /// The layers run in int8 meanwhile, each quantizing its input on the fly. That is faster than
    /// float, and leaves no sum to the framework, so what they see is the same on every CPU.
    pub fn calibrate<S, E: From<Error>>(
        &mut self,
        samples: impl Iterator<Item = S>,
        mut run: impl FnMut(S) -> Result<(), E>,
    ) -> Result<(), E> {
        self.check_float()?;
        let kernels = self.kernels(|member| member.kernel(&Seen::default()))?;
        let watch = |member: &Member<F>| Arc::new(Watch(Mutex::new(member.seen.clone())));
        let watches = Vec::from_iter(self.members.iter().map(watch));
        let trial = Trial::new(&self.members);
        trial.set(|i, state| {
            state.kernel = kernels[i].clone();
            state.watch = Some(watches[i].clone()).filter(|_| !self.members[i].keep_float);
        });

        let (least, most) = samples.size_hint();
        let mut advance = self
            .listener
            .start(Step::Calibrate, most.filter(|&most| most == least));
        let mut count = 0;
        for sample in samples {
            run(sample)?;
            advance();
            count += 1;
        }
        drop(trial);
        check_samples(count)?;
        for (member, watch) in self.members.iter_mut().zip(watches) {
            member.seen = watch.seen().clone();
        }
        Ok(())
    }

    /// Gives the layers their kernels, and frees their floats. On an error none has changed.
    pub fn quantize(&mut self) -> Result<()> {
        self.check_float()?;
        let kernels = self.kernels(Member::final_kernel)?;
        for (member, kernel) in self.members.iter().zip(kernels) {
            if kernel.is_some() {
                member.layer.set_state(State::new(None, kernel));
            }
        }
        Ok(())
    }

    /// The layers, each as it is now.
    pub fn to_file(&self) -> Result<ModelFile> {
        let mut file = ModelFile::new();
        let mut advance = self.listener.start(Step::Save, Some(self.members.len()));
        for member in &self.members {
            (member.insert_into(&mut file)).map_err(|cause| member.layer.about(cause))?;
            advance();
        }
        Ok(file)
    }

    /// The memory that the layers' weights take, counting floats as f32.
    pub fn size_in_bytes(&self) -> usize {
        let bytes = |layer: &Arc<Layer<F>>| {
            let kernel = layer.state().kernel.as_ref().map(Kernel::bytes);
            kernel.unwrap_or_else(|| layer.spec().float_bytes())
        };
        self.layers().map(bytes).sum()
    }

    /// `make` of each layer that is not kept in float.
    pub(super) fn kernels(
        &self,
        make: impl Fn(&Member<F>) -> Result<Option<Kernel>>,
    ) -> Result<Vec<Option<Kernel>>> {
        let wanted = |i: &usize| !self.members[*i].keep_float && !self.members[*i].is_nameless();
        let mut order = Vec::from_iter((0..self.members.len()).filter(wanted));
        // A layer needs spare room while it is packed, and there is most of that at the start.
        order.sort_by_key(|&i| Reverse(self.members[i].layer.spec().float_bytes()));
        let mut kernels = vec![None; self.members.len()];
        let mut advance = self.listener.start(Step::Quantize, Some(order.len()));
        for i in order {
            kernels[i] = make(&self.members[i])?;
            advance();
        }
        self.settle_nameless(&mut kernels);
        Ok(kernels)
    }

    /// Puts the nameless layers on their kernels if any other layer has one, as loading does.
    pub(super) fn settle_nameless(&self, kernels: &mut [Option<Kernel>]) {
        let any = kernels
            .iter()
            .flatten()
            .any(|kernel| !matches!(kernel, Kernel::Nameless));
        for (member, kernel) in self.members.iter().zip(kernels) {
            if member.is_nameless() {
                *kernel = any.then_some(Kernel::Nameless);
            }
        }
    }

    /// Refuses a model that has no layers of ours.
    pub fn check_layers(&self) -> Result<()> {
        if self.names().next().is_none() {
            bail!(
                Argument,
                OP,
                "it holds no layers: make the model of this crate's `nn` layers, and hand it over first"
            );
        }
        Ok(())
    }

    /// Refuses a model that has no layers of ours, or no floats any more.
    pub(super) fn check_float(&self) -> Result<()> {
        self.check_layers()?;
        let done =
            |member: &&Member<F>| !member.is_nameless() && member.layer.state().kernel.is_some();
        if let Some(Member { name, .. }) = self.members.iter().find(done) {
            bail!(
                Argument,
                OP,
                "layer `{name}` is quantized already, and its floats are gone"
            );
        }
        Ok(())
    }

    fn matching(&mut self, pattern: &str) -> Result<impl Iterator<Item = &mut Member<F>>> {
        self.check_float()?;
        if !self.names().any(|name| matches(pattern, name)) {
            let some = Vec::from_iter(self.names().take(3)).join("`, `");
            bail!(
                Argument,
                OP,
                "no layer matches `{pattern}`: the first are `{some}`"
            );
        }
        Ok(self
            .members
            .iter_mut()
            .filter(move |member| matches(pattern, &member.name)))
    }
}

impl<F: Builtin> Member<F> {
    fn is_nameless(&self) -> bool {
        matches!(self.layer.spec().kind, Kind::Nameless)
    }

    /// Its kernel, given all that calibration saw.
    pub(super) fn final_kernel(&self) -> Result<Option<Kernel>> {
        self.kernel(&self.seen)
    }

    fn kernel(&self, seen: &Seen) -> Result<Option<Kernel>> {
        let (spec, recipe) = (self.layer.spec(), self.recipe);
        let kernel = match &self.layer.state().float {
            Some(float) => {
                float.read(|cx, floats| Kernel::new(cx, spec, floats, recipe, seen).map(Some))
            }
            None => Kernel::join(recipe, seen),
        };
        kernel.map_err(|cause| self.layer.about(cause))
    }

    fn insert_into(&self, file: &mut ModelFile) -> Result<()> {
        let (name, state) = (&self.name, self.layer.state());
        match (&state.kernel, &state.float) {
            (Some(kernel), _) => kernel.insert_into(file, name),
            (None, Some(float)) => float.read(|cx, floats| {
                floats.with_folded(cx, |weight, bias| {
                    file.insert_tensor(&format!("{name}.weight"), weight)?;
                    let insert =
                        |bias: &[f32]| file.insert_tensor(&format!("{name}.bias"), &bias.into());
                    bias.map_or(Ok(()), insert)
                })
            }),
            _ if self.is_nameless() => Ok(()),
            // A join in float leaves a mark, so that one which is missing is an error.
            _ => file.insert_tensor(name, &View::new(&[], &[0])?),
        }
    }
}

impl<F> fmt::Debug for Steps<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.members.iter().map(|member| &member.layer))
            .finish()
    }
}

pub(super) fn check_samples(count: usize) -> Result<()> {
    if count == 0 {
        bail!(Argument, OP, "there are no samples");
    }
    Ok(())
}

/// Runs a float model in other states. Dropping it restores them, after an error or a panic too.
pub(super) struct Trial<'a, F: Builtin>(&'a [Member<F>]);

impl<'a, F: Builtin> Trial<'a, F> {
    pub(super) fn new(members: &'a [Member<F>]) -> Self {
        Self(members)
    }

    /// Gives each layer its plain float state, as `change` leaves that.
    pub(super) fn set(&self, change: impl Fn(usize, &mut State<F>)) {
        for (i, Member { layer, .. }) in self.0.iter().enumerate() {
            let mut state = State::new(layer.state().float.clone(), None);
            change(i, &mut state);
            layer.set_state(state);
        }
    }
}

impl<F: Builtin> Drop for Trial<'_, F> {
    fn drop(&mut self) {
        self.set(|_, _| {});
    }
}
