//! One layer of a model, which runs in float until it is given a kernel.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use quantlane::{Error, Result};

use crate::backend::FloatType;
use crate::layer::float::FloatLayer;
use crate::layer::identity::{Origin, Sketch};
use crate::layer::kernel::Kernel;
use crate::layer::observer::{Observer, lock};
use crate::layer::profile::Profile;
use crate::layer::spec::Spec;
use crate::stopwatch::Instant;

/// What a drop-in layer shares with the steps that change it. `F` is the framework's own layer.
pub struct Layer<F> {
    spec: Spec,
    name: OnceLock<String>,
    origin: Mutex<Origin>,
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
    /// Why it must not run: a load has failed that could return no error.
    pub fault: Option<Error>,
    /// That of the floats which are gone.
    dtype: FloatType,
    /// Present while samples calibrate it.
    pub(crate) observer: Option<Arc<Observer>>,
    /// Present while a report measures it.
    pub(crate) profile: Option<Arc<Mutex<Profile>>>,
}

impl<F: FloatLayer> State<F> {
    /// That of a layer in float, which has none of its own if it has no weights.
    pub fn in_float(float: Option<F>) -> Self {
        Self {
            float,
            kernel: None,
            fault: None,
            dtype: FloatType::F32,
            observer: None,
            profile: None,
        }
    }

    /// That of a layer whose floats were of `dtype`.
    pub fn quantized(kernel: Kernel, dtype: FloatType) -> Self {
        Self {
            kernel: Some(kernel),
            dtype,
            ..Self::in_float(None)
        }
    }

    /// The type of the layer's floats, and so of what a table or a block gives.
    pub fn dtype(&self) -> FloatType {
        self.float.as_ref().map_or(self.dtype, F::dtype)
    }

    /// Whether it is attention that runs in integers.
    pub(crate) fn is_integer_attention(&self) -> bool {
        matches!(self.kernel, Some(Kernel::IntegerAttention))
    }

    /// Whether a report is comparing its two forms.
    pub(crate) fn is_compared(&self) -> bool {
        self.profile
            .as_ref()
            .is_some_and(|profile| lock(profile).compare)
    }

    /// Runs `x` through the `float` form or the `kernel`, or through both for a report. `values`
    /// reads a result.
    pub(crate) fn choose<X: Clone, R, E>(
        &self,
        x: X,
        float: impl FnOnce(&F, X) -> Result<R, E>,
        kernel: impl FnOnce(X) -> Result<R, E>,
        values: impl Fn(&R) -> Result<Vec<f32>, E>,
    ) -> Result<R, E> {
        match (&self.kernel, &self.float, &self.profile) {
            (None, Some(builtin), _) => float(builtin, x),
            (_, Some(builtin), Some(profile)) if self.is_compared() => {
                let (exact, start) = (float(builtin, x.clone())?, Instant::now());
                let (rounded, time) = (kernel(x)?, start.elapsed());
                let (rounded, reference) = (values(&rounded)?, values(&exact)?);
                let mut profile = lock(profile);
                profile.kernel_time += time;
                profile.outputs += reference.len();
                profile.squares.add(&rounded, &reference);
                Ok(exact)
            }
            _ => kernel(x),
        }
    }
}

impl<F> Layer<F> {
    /// A layer with no name yet.
    pub fn new(spec: Spec, state: State<F>) -> Arc<Self> {
        Arc::new(Self {
            spec,
            name: OnceLock::new(),
            origin: Mutex::default(),
            state: RwLock::new(Arc::new(state)),
        })
    }

    /// One that starts as this one is now, and that no step knows.
    pub fn fork(&self) -> Arc<Self> {
        Arc::new(Self {
            spec: self.spec.clone(),
            name: self.name.clone(),
            origin: Mutex::new(self.origin()),
            state: RwLock::new(self.state()),
        })
    }

    /// Where its weights came from.
    pub fn origin(&self) -> Origin {
        lock(&self.origin).clone()
    }

    /// Says where its weights came from.
    pub fn set_origin(&self, origin: Origin) {
        *lock(&self.origin) = origin;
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

    /// Runs one call of the layer, which calibration or a report may count.
    pub(crate) fn call<R, E: From<Error>>(
        &self,
        call: impl FnOnce(&Arc<State<F>>) -> Result<R, E>,
    ) -> Result<R, E> {
        let state = self.state();
        if let Some(fault) = &state.fault {
            return Err(self.about(fault.clone()).into());
        }
        if let Some(observer) = &state.observer {
            lock(&observer.sample).reached = true;
        }
        let Some(profile) = &state.profile else {
            return call(&state);
        };
        let start = Instant::now();
        let result = call(&state);
        let mut profile = lock(profile);
        profile.time += start.elapsed();
        profile.calls += 1;
        result
    }

    /// Its origin, with the sketch of its floats as they are now: training may have changed them.
    pub(crate) fn current_origin(&self) -> Result<Origin>
    where
        F: FloatLayer,
    {
        let mut origin = self.origin();
        if let (Some(sketch), Some(float)) = (&mut origin.sketch, &self.state().float) {
            *sketch = float.read(|_, floats| Ok(Sketch::new(floats)))?;
        }
        Ok(origin)
    }

    /// The first name that it is given stays.
    pub(crate) fn set_name(&self, name: &str) {
        self.name.get_or_init(|| name.to_owned());
    }

    /// `cause`, with the layer's name.
    pub fn about(&self, cause: Error) -> Error {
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
