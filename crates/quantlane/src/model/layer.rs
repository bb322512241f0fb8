//! One layer of a model, which runs in float until it is given a kernel.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::kernel::Kernel;
use super::spec::{Kind, Spec};
use super::watch::Watch;
use crate::array::Array;
use crate::context::Context;
use crate::element::Index;
use crate::error::{Error, Result};
use crate::view::View;

/// What a drop-in layer shares with the steps that change it. `F` is the framework's own layer.
pub struct Layer<F> {
    spec: Spec,
    name: OnceLock<String>,
    /// A call keeps the state that it started with, and holds no lock.
    state: RwLock<Arc<State<F>>>,
}

/// How a layer runs: on its kernel if it has one, and otherwise in float.
#[derive(Clone)]
pub struct State<F> {
    /// Absent once it is freed, and in a layer with no weights.
    pub float: Option<F>,
    /// Present once it is quantized, and on trial.
    pub kernel: Option<Kernel>,
    /// Present while samples calibrate it.
    pub(super) watch: Option<Arc<Watch>>,
    /// Present while a report times it.
    pub(super) clock: Option<Arc<Mutex<Duration>>>,
}

impl<F> State<F> {
    /// One that nothing observes.
    pub fn new(float: Option<F>, kernel: Option<Kernel>) -> Self {
        Self {
            float,
            kernel,
            watch: None,
            clock: None,
        }
    }
}

impl<F> Layer<F> {
    /// A layer with no name yet.
    pub fn new(spec: Spec, state: State<F>) -> Arc<Self> {
        let (name, state) = (OnceLock::new(), RwLock::new(Arc::new(state)));
        Arc::new(Self { spec, name, state })
    }

    /// One that starts as this one is now, and that no step knows.
    pub fn fork(&self) -> Arc<Self> {
        Arc::new(Self {
            spec: self.spec.clone(),
            name: self.name.clone(),
            state: RwLock::new(self.state()),
        })
    }

    /// What it is.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// How it runs now.
    pub fn state(&self) -> Arc<State<F>> {
        self.state
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Changes how it runs.
    pub fn set_state(&self, state: State<F>) {
        *self.state.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(state);
    }

    /// Runs one call of the layer, which a report may time.
    pub fn call<R>(&self, call: impl FnOnce(&Arc<State<F>>) -> R) -> R {
        let state = self.state();
        let Some(clock) = &state.clock else {
            return call(&state);
        };
        let start = Instant::now();
        let result = call(&state);
        *clock.lock().unwrap_or_else(PoisonError::into_inner) += start.elapsed();
        result
    }

    /// Runs a linear layer, a convolution or a norm on the kernel that `state` has.
    ///
    /// # Errors
    /// The kernel's, with the layer's name.
    ///
    /// # Panics
    /// If there is no such kernel, or it takes no residual.
    pub fn floats(
        &self,
        state: &State<F>,
        cx: &Context,
        x: &View<f32>,
        residual: Option<&View<f32>>,
    ) -> Result<Array<f32>> {
        let kernel = state.kernel.as_ref().expect("the caller has looked");
        let y = (kernel.floats(cx, &self.spec, x, residual)).map_err(|cause| self.about(cause))?;
        if let (Some(watch), Kind::Linear | Kind::Embedding) = (&state.watch, &self.spec.kind) {
            watch.observe_rows(cx, x, self.spec.shape[1])?;
        }
        Ok(y)
    }

    /// Looks up `ids` in the table that is the kernel of `state`.
    ///
    /// # Errors
    /// The kernel's, with the layer's name.
    ///
    /// # Panics
    /// If there is no such kernel.
    pub fn look_up<I: Index + Into<i64>>(
        &self,
        state: &State<F>,
        cx: &Context,
        ids: &View<I>,
    ) -> Result<Array<f32>> {
        let Some(Kernel::Embedding(table)) = &state.kernel else {
            unreachable!("the caller has looked");
        };
        table
            .rows
            .forward(cx, ids)
            .map_err(|cause| self.about(cause))
    }

    /// The first name that it is given stays.
    pub(super) fn set_name(&self, name: &str) {
        self.name.get_or_init(|| name.to_owned());
    }

    pub(super) fn about(&self, cause: Error) -> Error {
        match self.name.get() {
            Some(name) => cause.about(format_args!("layer `{name}`")),
            None => cause,
        }
    }
}

impl<F> fmt::Debug for Layer<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layer")
            .field("name", &self.name.get())
            .field("shape", &self.spec.shape)
            .field("activation", &self.spec.activation)
            .field("quantized", &self.state().kernel.is_some())
            .finish()
    }
}
