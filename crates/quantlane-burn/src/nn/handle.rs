//! What each drop-in layer is inside. As a module it is Burn's own layer, or one recorded kernel.

use std::fmt;
use std::sync::Arc;

use burn::module::{Content, Devices, Module, ModuleMapper, ModuleVisitor, ParamId};
use burn::tensor::{Device, FloatDType, Tensor};
use quantlane::Result;
use quantlane::adapter::{Kernel, Layer, Spec, State};

use super::builtin::{Builtin, activate, each};
use super::walk::{MARK, offer};
use crate::apply::{apply_kernel, apply_unary};
use crate::layers::record::Recorded;
use crate::layers::weights::single;

/// Its field in a record, and the type that has that field.
const FIELD: [&str; 2] = ["kernel", "Struct:Quantized"];

/// A clone is a layer of its own, as any module's is: a quantizer does not change it.
pub(super) struct Handle {
    pub(super) layer: Arc<Layer<Builtin>>,
    /// That of the kernel, in a record.
    id: ParamId,
}

impl Handle {
    pub(super) fn new(spec: Spec, float: Option<Builtin>) -> Self {
        Self::with_state(spec, State::new(float, None))
    }

    pub(super) fn with_state(spec: Spec, state: State<Builtin>) -> Self {
        Self {
            layer: Layer::new(spec, state),
            id: ParamId::new(),
        }
    }

    /// Runs the kernel if there is one, and otherwise `float`.
    pub(super) fn forward<const D: usize>(
        &self,
        op: &'static str,
        x: Tensor<D>,
        residual: Option<Tensor<D>>,
        float: impl FnOnce(&Builtin, Tensor<D>) -> Tensor<D>,
    ) -> Result<Tensor<D>> {
        self.layer
            .call(|state| match (&state.kernel, &state.float) {
                (None, Some(builtin)) => {
                    let y = residual.into_iter().fold(float(builtin, x), Tensor::add);
                    activate(y, self.layer.spec().activation)
                }
                _ => self.on_kernel(op, state, x, residual),
            })
    }

    pub(super) fn on_kernel<const D: usize>(
        &self,
        op: &'static str,
        state: &State<Builtin>,
        x: Tensor<D>,
        residual: Option<Tensor<D>>,
    ) -> Result<Tensor<D>> {
        in_f32(x, |x| match residual {
            None => apply_unary(op, &["x"], x, |cx, x| {
                self.layer.floats(state, cx, &x.view()?, None)
            }),
            Some(residual) => {
                let rest = [single(residual).into_dispatch()];
                apply_kernel(op, &["x", "residual"], x, rest, |cx, x, rest| {
                    self.layer
                        .floats(state, cx, &x.view()?, Some(&rest[0].view()?))
                })
            }
        })
    }

    pub(super) fn describe(&self, content: Content) -> Option<Content> {
        let (spec, quantized) = (self.layer.spec(), self.layer.state().kernel.is_some());
        let content = content
            .add_debug_attribute("shape", &spec.shape)
            .add("bias", &spec.bias);
        content
            .add_debug_attribute("activation", &spec.activation)
            .add("quantized", &quantized)
            .optional()
    }

    /// Changes the float layer where it is, so that a quantizer still knows it.
    fn change(self, change: impl FnOnce(Builtin) -> Builtin) -> Self {
        let mut state = State::clone(&self.layer.state());
        state.float = state.float.map(change);
        self.layer.set_state(state);
        self
    }

    /// The kernel, if it is all that the layer has, and a record can hold it.
    fn recorded(&self, state: &State<Builtin>) -> Option<Recorded<Kernel>> {
        let layer = state
            .kernel
            .clone()
            .filter(|kernel| !matches!(kernel, Kernel::Nameless))?;
        state
            .float
            .is_none()
            .then_some(Recorded { layer, id: self.id })
    }
}

/// Runs `kernel` on `x` as f32, for a result of the type that `x` has.
pub(super) fn in_f32<const D: usize>(
    x: Tensor<D>,
    kernel: impl FnOnce(Tensor<D>) -> Result<Tensor<D>>,
) -> Result<Tensor<D>> {
    let dtype = x.dtype();
    let y = kernel(single(x))?;
    Ok(if y.dtype() == dtype {
        y
    } else {
        y.cast(FloatDType::from(dtype))
    })
}

/// The result of a layer whose `forward` is Burn's, and so cannot return an error.
#[track_caller]
pub(super) fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(y) => y,
        Err(error) => panic!("{error}"),
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        Self {
            layer: self.layer.fork(),
            id: self.id,
        }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layer.fmt(f)
    }
}

impl Module for Handle {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        let state = self.layer.state();
        if offer(&self.layer) {
            visitor.enter_module(MARK, MARK);
            visitor.exit_module(MARK, MARK);
        } else if let Some(kernel) = self.recorded(&state) {
            visitor.enter_module(FIELD[0], FIELD[1]);
            kernel.visit(visitor);
            visitor.exit_module(FIELD[0], FIELD[1]);
        } else if let Some(float) = &state.float {
            each!(float, module => module.visit(visitor));
        }
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        if offer(&self.layer) {
            mapper.enter_module(MARK, MARK);
            mapper.exit_module(MARK, MARK);
            return self;
        }
        let Some(kernel) = self.recorded(&self.layer.state()) else {
            return self.change(|float| each!(map float, module => Module::map(module, mapper)));
        };
        mapper.enter_module(FIELD[0], FIELD[1]);
        let Recorded { layer, id } = kernel.map(mapper);
        mapper.exit_module(FIELD[0], FIELD[1]);
        self.layer.set_state(State::new(None, Some(layer)));
        Self { id, ..self }
    }

    fn collect_devices(&self, devices: Devices) -> Devices {
        match &self.layer.state().float {
            Some(float) => each!(float, module => module.collect_devices(devices)),
            None => devices,
        }
    }

    fn fork(self, device: &Device) -> Self {
        self.change(|float| each!(map float, module => module.fork(device)))
    }

    fn to_device(self, device: &Device) -> Self {
        self.change(|float| each!(map float, module => module.to_device(device)))
    }

    fn materialize(self) -> Self {
        self.change(|float| each!(map float, module => module.materialize()))
    }

    fn train(self) -> Self {
        self.change(|float| each!(map float, module => module.train()))
    }

    fn valid(&self) -> Self {
        self.clone()
            .change(|float| each!(map float, module => module.valid()))
    }
}

/// Makes a type whose field `handle` is a [`Handle`] a module, with no step of its own in a path.
macro_rules! module {
    ($type:ident $(<$n:ident>)?) => {
        const _: () = {
            use burn::module::{
                Content, Devices, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor,
            };
            use burn::tensor::Device;

            impl $(<const $n: usize>)? Module for $type $(<$n>)? {
                fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
                    self.handle.visit(visitor);
                }

                fn map<M: ModuleMapper>(mut self, mapper: &mut M) -> Self {
                    self.handle = self.handle.map(mapper);
                    self
                }

                fn collect_devices(&self, devices: Devices) -> Devices {
                    self.handle.collect_devices(devices)
                }

                fn fork(mut self, device: &Device) -> Self {
                    self.handle = self.handle.fork(device);
                    self
                }

                fn to_device(mut self, device: &Device) -> Self {
                    self.handle = self.handle.to_device(device);
                    self
                }

                fn materialize(mut self) -> Self {
                    self.handle = self.handle.materialize();
                    self
                }

                fn train(mut self) -> Self {
                    self.handle = self.handle.train();
                    self
                }

                fn valid(&self) -> Self {
                    let mut valid = self.clone();
                    valid.handle = self.handle.valid();
                    valid
                }
            }

            impl $(<const $n: usize>)? ModuleDisplayDefault for $type $(<$n>)? {
                fn content(&self, content: Content) -> Option<Content> {
                    self.handle.describe(content.set_top_level_type(stringify!($type)))
                }

                fn num_params(&self) -> usize {
                    Module::num_params(self)
                }
            }

            impl $(<const $n: usize>)? ModuleDisplay for $type $(<$n>)? {}

            impl $(<const $n: usize>)? std::fmt::Display for $type $(<$n>)? {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.write_str(&self.format(Default::default()))
                }
            }
        };
    };
}
pub(super) use module;

/// The methods of a drop-in layer that stands for `$burn`, the [`Builtin`] called `$variant`.
macro_rules! drop_in {
    ($variant:ident($burn:ty), $op:literal, $tensor:ty $(, $d:ident)?) => {
        /// As Burn's `forward`.
        ///
        /// # Panics
        /// If `input` does not fit the weights, and where [`try_forward`](Self::try_forward) gives an
        /// error.
        #[track_caller]
        pub fn forward $(<const $d: usize>)? (&self, input: $tensor) -> $tensor {
            super::handle::or_panic(self.try_forward(input))
        }

        /// [`forward`](Self::forward), with no panic once the layer is quantized.
        ///
        /// # Errors
        /// If `input` does not fit the weights, tracks gradients, or is not on the Flex device.
        pub fn try_forward $(<const $d: usize>)? (&self, input: $tensor) -> quantlane::Result<$tensor> {
            self.handle.forward($op, input, None, |float, x| Self::inner(float).forward(x))
        }

        /// Burn's own layer, with the same parameters, unless this one is quantized.
        pub fn to_float(&self) -> Option<$burn> {
            self.handle.layer.state().float.as_ref().map(Self::inner).cloned()
        }

        fn inner(float: &Builtin) -> &$burn {
            match float {
                Builtin::$variant(inner) => inner,
                _ => unreachable!("a layer keeps its kind"),
            }
        }
    };
}
pub(super) use drop_in;
