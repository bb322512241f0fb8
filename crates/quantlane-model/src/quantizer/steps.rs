//! The steps from a float model to a saved int8 one.

use std::cmp::Reverse;
use std::fmt;
use std::sync::{Arc, Mutex};

use quantlane::{Error, ErrorKind, FloatReason, ModelFile, Progress, Recipe, Result, Step};

use crate::error::{OP, bail};
use crate::layer::float::FloatLayer;
use crate::layer::identity::Builder;
use crate::layer::kernel::Kernel;
use crate::layer::observer::{Observer, Sample, Statistics, lock};
use crate::layer::spec::Kind;
use crate::layer::state::{Layer, State};
use crate::quantizer::listener::Listener;
use crate::quantizer::pattern::matches;
use crate::quantizer::registry::{Loose, Registry};

/// What patterns and reports call all of a model's attention.
pub(crate) const ATTENTION: &str = "attention";

/// All of an adapter's `Quantizer` but its tensors. The adapters document each step.
pub struct Steps<F> {
    pub(crate) members: Vec<Member<F>>,
    /// The model's other tensors.
    pub(crate) loose: Vec<Loose>,
    pub(crate) builder: Builder,
    /// What a file records of a compiled model.
    pub(crate) compiled: Option<serde_json::Value>,
    pub(crate) listener: Listener,
    allow_unused: bool,
}

/// A layer, and what is to become of it.
pub(crate) struct Member<F> {
    pub(crate) name: String,
    /// The names of its parts, which patterns match too.
    aliases: Vec<String>,
    pub(crate) layer: Arc<Layer<F>>,
    /// Why it stays in float, if it does.
    pub(crate) kept: Option<FloatReason>,
    pub(crate) recipe: Recipe,
    stats: Statistics,
}

impl<F> Default for Steps<F> {
    fn default() -> Self {
        Self {
            members: Vec::new(),
            loose: Vec::new(),
            builder: Builder::default(),
            compiled: None,
            listener: Listener::default(),
            allow_unused: false,
        }
    }
}

impl<F: FloatLayer> Steps<F> {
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
            listener: self.listener.clone(),
            allow_unused: self.allow_unused,
            ..Self::default()
        }
    }

    /// Starts a model, whose layers come from `file` if there is one.
    pub fn registry(&self, file: Option<ModelFile>) -> Result<Registry<F>> {
        let registry = Registry::new(file, self.listener.clone())?;
        if registry.compiled().is_some() {
            bail!(
                Format,
                OP,
                "the file is a compiled model's: load it with `Compiled::load`, in Burn"
            );
        }
        Ok(registry)
    }

    /// Takes a whole model in place of any other.
    pub fn adopt(&mut self, registry: Registry<F>) -> Result<()> {
        registry.finish(self.allow_unused)?;
        let member = |(name, layer): (String, _)| {
            let kept = registry
                .pinned
                .contains(&name)
                .then_some(FloatReason::Shared);
            Member::new(name, Vec::new(), layer, kept)
        };
        self.members = registry.layers.into_iter().map(member).collect();
        (self.loose, self.builder) = (registry.loose, registry.builder);
        Ok(())
    }

    /// The layers' names, in the model's order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let named = self.members.iter().filter(|member| !member.is_stateless());
        named.map(|member| member.name.as_str())
    }

    /// The layers in the model's order, each with whether it stays in float.
    pub fn layers(&self) -> impl Iterator<Item = (&Arc<Layer<F>>, bool)> {
        self.members
            .iter()
            .map(|member| (&member.layer, member.kept.is_some()))
    }

    /// For a framework with no builder: the type of the first weights stands for the model's.
    pub fn take_builder_from_layers(&mut self) {
        let first = self
            .members
            .iter()
            .find(|member| !member.layer.spec().shape.is_empty());
        self.builder.dtype = first
            .map(|member| member.layer.state().dtype())
            .unwrap_or_default();
    }

    /// Leaves layers in float.
    pub fn keep_float(&mut self, pattern: &str) -> Result<()> {
        self.matching(pattern)?
            .for_each(|member| member.kept = member.kept.or(Some(FloatReason::Kept)));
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
                let folded = float.with_values(weight, Some(bias), float.dtype())?;
                layer.set_state(State::in_float(Some(folded)));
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
        let blank = Statistics {
            gives_codes: true,
            ..Statistics::default()
        };
        let kernels = self.kernels(|member| member.kernel(&blank))?;
        let current = Arc::new(Mutex::new(Sample::default()));
        let observer = |member: &Member<F>| {
            let (stats, sample) = (Mutex::new(member.stats.clone()), current.clone());
            Arc::new(Observer { stats, sample })
        };
        let observers = Vec::from_iter(self.members.iter().map(observer));
        let trial = Trial::new(&self.members);
        trial.set(|i, state| {
            (state.kernel, state.observer) = (kernels[i].clone(), Some(observers[i].clone()))
        });

        let (least, most) = samples.size_hint();
        let mut advance = self
            .listener
            .start(Step::Calibrate, most.filter(|&most| most == least));
        let (mut count, mut reached) = (0, false);
        for sample in samples {
            run(sample)?;
            let sample = std::mem::take(&mut *lock(&current));
            if let Some(fault) = sample.fault {
                return Err(fault.about(format_args!("sample {count}")).into());
            }
            advance();
            (count, reached) = (count + 1, reached || sample.reached);
        }
        drop(trial);
        check_samples(count)?;
        check_reached(reached)?;
        for (member, observer) in self.members.iter_mut().zip(observers) {
            member.stats = observer.stats().clone();
        }
        Ok(())
    }

    /// Gives the layers their kernels, and frees their floats. All that can fail comes first, so on
    /// an error no layer has changed.
    pub fn quantize(&mut self) -> Result<()> {
        self.check_float()?;
        let states =
            self.final_states(&floats(&self.members), self.kernels(Member::final_kernel)?)?;
        let origins = self
            .members
            .iter()
            .map(|member| member.layer.current_origin());
        let origins = origins.collect::<Result<Vec<_>>>()?;
        for ((member, state), origin) in self.members.iter().zip(states).zip(origins) {
            member.layer.set_origin(origin);
            member.layer.set_state(match &state.kernel {
                Some(kernel) => State::quantized(kernel.clone(), state.dtype()),
                None => state,
            });
        }
        Ok(())
    }

    /// How the layers run once they have these `kernels`. One that has none is as a file gives it back.
    pub(crate) fn final_states(
        &self,
        floats: &[Option<F>],
        mut kernels: Vec<Option<Kernel>>,
    ) -> Result<Vec<State<F>>> {
        self.settle_stateless(&mut kernels);
        let state = |(i, kernel): (usize, Option<Kernel>)| {
            let (member, mut state) = (&self.members[i], State::in_float(floats[i].clone()));
            if let (None, Some(float)) = (&kernel, &mut state.float) {
                *float = as_loaded(float).map_err(|cause| member.layer.about(cause))?;
            }
            state.kernel = kernel;
            Ok(state)
        };
        kernels.into_iter().enumerate().map(state).collect()
    }

    /// The memory that the model's weights take, counting floats as f32.
    pub fn size_in_bytes(&self) -> usize {
        let bytes = |Member { layer, .. }: &Member<F>| {
            let kernel = layer.state().kernel.as_ref().map(Kernel::bytes);
            kernel.unwrap_or_else(|| layer.spec().float_bytes())
        };
        let loose = self.loose.iter().filter(|tensor| tensor.copy_of.is_none());
        let loose: usize = loose
            .map(|tensor| tensor.shape.iter().product::<usize>())
            .sum();
        self.members.iter().map(bytes).sum::<usize>() + loose * size_of::<f32>()
    }

    /// `make` of each layer that is not kept in float.
    pub(crate) fn kernels(
        &self,
        make: impl Fn(&Member<F>) -> Result<Option<Kernel>>,
    ) -> Result<Vec<Option<Kernel>>> {
        let wanted =
            |i: &usize| self.members[*i].kept.is_none() && !self.members[*i].is_stateless();
        let mut order = Vec::from_iter((0..self.members.len()).filter(wanted));
        // A layer needs spare room while it is packed, and there is most of that at the start.
        order.sort_by_key(|&i| Reverse(self.members[i].layer.spec().float_bytes()));
        let is_integer = |member: &Member<F>| member.is_attention() && member.kept.is_none();
        let mut kernels = Vec::from_iter(
            self.members
                .iter()
                .map(|member| is_integer(member).then_some(Kernel::IntegerAttention)),
        );
        let mut advance = self.listener.start(Step::Quantize, Some(order.len()));
        for i in order {
            kernels[i] = make(&self.members[i])?;
            advance();
        }
        self.settle_stateless(&mut kernels);
        Ok(kernels)
    }

    /// Puts the stateless layers on their kernels if any other layer has one, as loading does. Attention is in integers
    /// only if all of it is.
    fn settle_stateless(&self, kernels: &mut [Option<Kernel>]) {
        let all = || self.members.iter().zip(&*kernels);
        let any = all().any(|(member, kernel)| {
            !member.is_stateless() && !matches!(kernel, None | Some(Kernel::Join(None)))
        });
        let integer = all().all(|(member, kernel)| {
            !member.is_attention() || matches!(kernel, Some(Kernel::IntegerAttention))
        });
        for (member, kernel) in self
            .members
            .iter()
            .zip(kernels)
            .filter(|(member, _)| member.is_stateless())
        {
            *kernel = any.then(|| {
                if integer && member.is_attention() {
                    Kernel::IntegerAttention
                } else {
                    Kernel::Stateless
                }
            });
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
    pub(crate) fn check_float(&self) -> Result<()> {
        self.check_layers()?;
        let done =
            |member: &&Member<F>| !member.is_stateless() && member.layer.state().kernel.is_some();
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
        if !self.members.iter().any(|member| member.matches(pattern)) {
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
            .filter(move |member| member.matches(pattern)))
    }
}

impl<F: FloatLayer> Member<F> {
    pub(crate) fn new(
        name: String,
        aliases: Vec<String>,
        layer: Arc<Layer<F>>,
        kept: Option<FloatReason>,
    ) -> Self {
        Self {
            name,
            aliases,
            layer,
            kept,
            recipe: Recipe::default(),
            stats: Statistics::default(),
        }
    }

    pub(crate) fn matches(&self, pattern: &str) -> bool {
        if self.is_attention() {
            return matches(pattern, ATTENTION);
        }
        !self.is_stateless()
            && self
                .aliases
                .iter()
                .chain([&self.name])
                .any(|name| matches(pattern, name))
    }

    pub(crate) fn is_stateless(&self) -> bool {
        self.layer.spec().is_stateless()
    }

    pub(crate) fn is_attention(&self) -> bool {
        matches!(self.layer.spec().kind, Kind::Attention)
    }

    /// Its kernel, given all that calibration saw.
    pub(crate) fn final_kernel(&self) -> Result<Option<Kernel>> {
        self.kernel(&self.stats)
    }

    fn kernel(&self, stats: &Statistics) -> Result<Option<Kernel>> {
        let (spec, recipe) = (self.layer.spec(), self.recipe);
        let kernel = match &self.layer.state().float {
            Some(float) => {
                float.read(|cx, floats| Kernel::new(cx, spec, floats, recipe, stats).map(Some))
            }
            None => Kernel::join(recipe, stats),
        };
        kernel.map_err(|cause| self.layer.about(cause))
    }
}

/// `float` as a file gives it back: with its norm folded in, and its weights in the usual layout.
fn as_loaded<F: FloatLayer>(float: &F) -> Result<F> {
    if float.is_as_loaded() {
        return Ok(float.clone());
    }
    let values = float.read(|cx, floats| {
        floats.with_folded(cx, |weight, bias| {
            Ok((weight.to_vec(cx)?, bias.map(<[_]>::to_vec)))
        })
    });
    match values {
        Ok((weight, bias)) => float.with_values(weight, bias, float.dtype()),
        // It runs where it is, and only saving has to read it.
        Err(cause) if matches!(cause.kind(), ErrorKind::Device | ErrorKind::DType) => {
            Ok(float.clone())
        }
        Err(cause) => Err(cause),
    }
}

/// Each layer's floats.
pub(crate) fn floats<F: FloatLayer>(members: &[Member<F>]) -> Vec<Option<F>> {
    members
        .iter()
        .map(|member| member.layer.state().float.clone())
        .collect()
}

impl<F> fmt::Debug for Steps<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.members.iter().map(|member| &member.layer))
            .finish()
    }
}

pub(crate) fn check_samples(count: usize) -> Result<()> {
    if count == 0 {
        bail!(Argument, OP, "there are no samples");
    }
    Ok(())
}

pub(crate) fn check_reached(reached: bool) -> Result<()> {
    if !reached {
        bail!(
            Argument,
            OP,
            "none of the layers ran: `run` must call the very model that the quantizer has, and not a copy"
        );
    }
    Ok(())
}

/// Runs a float model in other states. Dropping it restores them, after an error or a panic too.
pub(crate) struct Trial<'a, F: FloatLayer> {
    members: &'a [Member<F>],
    floats: Vec<Option<F>>,
}

impl<'a, F: FloatLayer> Trial<'a, F> {
    pub(crate) fn new(members: &'a [Member<F>]) -> Self {
        let floats = floats(members);
        Self { members, floats }
    }

    /// Gives each layer its plain float state, as `change` leaves that.
    pub(crate) fn set(&self, mut change: impl FnMut(usize, &mut State<F>)) {
        for (i, (member, float)) in self.members.iter().zip(&self.floats).enumerate() {
            let mut state = State::in_float(float.clone());
            change(i, &mut state);
            member.layer.set_state(state);
        }
    }
}

impl<F: FloatLayer> Drop for Trial<'_, F> {
    fn drop(&mut self) {
        self.set(|_, _| {});
    }
}
