//! One layer of a model, which runs in float until it is given a kernel.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::time::Instant;

use super::identity::{Origin, Sketch};
use super::kernel::Kernel;
use super::meter::Meter;
use super::spec::{Builtin, Kind, OP, Spec};
use super::tensors::{FloatType, Outcome, Tensors};
use super::watch::{Watch, lock};
use crate::array::Array;
use crate::context::Context;
use crate::element::Index;
use crate::error::{Error, Result};
use crate::to_vec::to_vec;
use crate::view::View;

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
    pub(super) watch: Option<Arc<Watch>>,
    /// Present while a report measures it.
    pub(super) meter: Option<Arc<Mutex<Meter>>>,
}

impl<F: Builtin> State<F> {
    /// That of a layer in float, which has none of its own if it has no weights.
    pub fn in_float(float: Option<F>) -> Self {
        Self {
            float,
            kernel: None,
            fault: None,
            dtype: FloatType::F32,
            watch: None,
            meter: None,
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

    /// Whether a report is comparing its two forms.
    pub(super) fn is_compared(&self) -> bool {
        self.meter.as_ref().is_some_and(|meter| lock(meter).compare)
    }

    /// Runs `x` through the `float` form or the `kernel`, or through both for a report. `values`
    /// reads a result.
    pub fn choose<X: Clone, R, E>(
        &self,
        x: X,
        float: impl FnOnce(&F, X) -> Result<R, E>,
        kernel: impl FnOnce(X) -> Result<R, E>,
        values: impl Fn(&R) -> Result<Vec<f32>, E>,
    ) -> Result<R, E> {
        match (&self.kernel, &self.float, &self.meter) {
            (None, Some(builtin), _) => float(builtin, x),
            (_, Some(builtin), Some(meter)) if self.is_compared() => {
                let (exact, start) = (float(builtin, x.clone())?, Instant::now());
                let (rounded, time) = (kernel(x)?, start.elapsed());
                let (rounded, reference) = (values(&rounded)?, values(&exact)?);
                let mut meter = lock(meter);
                meter.kernel_time += time;
                meter.outputs += reference.len();
                meter.squares.add(&rounded, &reference);
                Ok(exact)
            }
            _ => kernel(x),
        }
    }
}

/// The values of `tensors`, one after another.
pub fn values<T: Tensors>(tensors: &[T::Floats]) -> Outcome<Vec<f32>, T> {
    let read = |x| T::read(x, |cx, x| to_vec(cx, OP, x));
    Ok(tensors
        .iter()
        .map(read)
        .collect::<Outcome<Vec<_>, T>>()?
        .concat())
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
    pub fn call<R, E: From<Error>>(
        &self,
        call: impl FnOnce(&Arc<State<F>>) -> Result<R, E>,
    ) -> Result<R, E> {
        let state = self.state();
        if let Some(fault) = &state.fault {
            return Err(self.about(fault.clone()).into());
        }
        if let Some(watch) = &state.watch {
            lock(&watch.sample).reached = true;
        }
        let Some(meter) = &state.meter else {
            return call(&state);
        };
        let start = Instant::now();
        let result = call(&state);
        let mut meter = lock(meter);
        meter.time += start.elapsed();
        meter.calls += 1;
        result
    }

    /// One call of a linear layer, a convolution or a norm, which gives `N` tensors.
    pub fn forward<T: Tensors, const N: usize>(
        &self,
        x: T::Floats,
        float: impl FnOnce(&F, T::Floats) -> Outcome<[T::Floats; N], T>,
        kernel: impl FnOnce(&State<F>, T::Floats) -> Outcome<[T::Floats; N], T>,
    ) -> Outcome<[T::Floats; N], T>
    where
        F: Builtin,
    {
        self.call(|state| {
            if let Some(watch) = &state.watch {
                let is_linear = matches!(self.spec.kind, Kind::Linear | Kind::Embedding);
                let depth = self.spec.shape.get(1).copied().filter(|_| is_linear);
                T::read(&x, |cx, x| watch.observe_tensor(cx, x, depth))?;
            }
            state.choose(x, float, |x| kernel(state, x), |y| values::<T>(y))
        })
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
        (kernel.floats(cx, &self.spec, x, residual)).map_err(|cause| self.about(cause))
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

    /// Its origin, with the sketch of its floats as they are now: training may have changed them.
    pub(super) fn current_origin(&self) -> Result<Origin>
    where
        F: Builtin,
    {
        let mut origin = self.origin();
        if let (Some(sketch), Some(float)) = (&mut origin.sketch, &self.state().float) {
            *sketch = float.read(|_, floats| Ok(Sketch::new(floats)))?;
        }
        Ok(origin)
    }

    /// The first name that it is given stays.
    pub(super) fn set_name(&self, name: &str) {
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
