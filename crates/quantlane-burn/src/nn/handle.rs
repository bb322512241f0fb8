//! What each drop-in layer is inside. As a module it is Burn's own layer, or one recorded kernel.

use std::fmt;
use std::sync::Arc;

use burn::module::{Content, Devices, Module, ModuleMapper, ModuleVisitor, Param, ParamId};
use burn::tensor::{Device, Tensor};
use quantlane::Error;
use quantlane::{ErrorKind, Result};
use quantlane_model::{Kind, Layer, Snapshot, Spec, State};

use super::builtin::{Builtin, each};
use super::migration;
use super::walk::{MARK, offer};
use crate::backend::Burn;
use crate::layers::record::Recorded;

/// Its field in a record, and the type that has that field.
const FIELD: [&str; 2] = ["kernel", "Struct:Quantized"];

/// A clone is a layer of its own, as any module's is: a quantizer does not change it.
pub(super) struct Handle {
    pub(super) layer: Arc<Layer<Builtin>>,
    /// That of the kernel, in a record.
    id: ParamId,
    /// See [`Recorded::is_old`].
    is_old: bool,
}

impl Handle {
    pub(super) fn new(spec: Spec, float: Option<Builtin>) -> Self {
        Self::with_state(spec, State::in_float(float))
    }

    pub(super) fn with_state(spec: Spec, state: State<Builtin>) -> Self {
        Self {
            layer: Layer::new(spec, state),
            id: ParamId::new(),
            is_old: false,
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
        let residual = residual
            .map(|residual| self.like_result(op, &x, residual))
            .transpose()?;
        self.layer
            .forward::<Burn<D>>(op, x, residual, |builtin, x| {
                self.output_shape(&x).map(|_| float(builtin, x))
            })
    }

    /// Refuses an `x` that Burn's layer would panic on.
    pub(super) fn output_shape<const D: usize>(&self, x: &Tensor<D>) -> Result<Option<Vec<usize>>> {
        let shape = self.layer.spec().output_shape(&x.dims());
        shape.map_err(|cause| self.layer.about(cause))
    }

    /// `residual`, broadcast to the shape of the result for `x`.
    fn like_result<const D: usize>(
        &self,
        op: &'static str,
        x: &Tensor<D>,
        residual: Tensor<D>,
    ) -> Result<Tensor<D>> {
        let (shape, own) = (
            self.output_shape(x)?.expect("it is a linear layer"),
            residual.dims(),
        );
        if shape == own {
            return Ok(residual);
        }
        if shape
            .iter()
            .zip(own)
            .any(|(&len, own)| own != len && own != 1)
        {
            let why = format_args!("the residual has shape {own:?}, but the result has {shape:?}");
            return Err(self.layer.about(Error::new(ErrorKind::Shape, op, why)));
        }
        Ok(residual.expand(std::array::from_fn::<_, D, _>(|axis| shape[axis])))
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
    fn recorded(&self, state: &State<Builtin>) -> Option<Recorded<Snapshot>> {
        let kernel = state.kernel.clone().filter(|_| state.float.is_none());
        let layer = Snapshot {
            kernel: kernel.filter(|_| !self.layer.spec().is_stateless())?,
            spec: self.layer.spec().clone(),
            dtype: state.dtype(),
        };
        Some(Recorded {
            layer,
            id: self.id,
            fault: state.fault.clone(),
            is_old: self.is_old,
        })
    }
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
            ..*self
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
        } else if state.float.is_none() && std::any::type_name::<V>().contains("Module::num_params")
        {
            // It counts floats, and a tuple or an `Option` would not ask this module's own method.
            let len = self.layer.spec().num_params();
            let zeros = move |device: &Device, _| Tensor::<1>::zeros([len], device);
            visitor.visit_float(&Param::uninitialized(
                self.id,
                zeros,
                Device::flex(),
                false,
                [len].into(),
            ));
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
        if matches!(self.layer.spec().kind, Kind::Attention) {
            migration::meet_attention(mapper, &self.layer);
        }
        let Some(kernel) = self.recorded(&self.layer.state()) else {
            return self.change(|float| each!(map float, module => Module::map(module, mapper)));
        };
        mapper.enter_module(FIELD[0], FIELD[1]);
        let Recorded {
            layer,
            id,
            fault,
            is_old,
        } = kernel.map(mapper);
        migration::meet_kernel(mapper, is_old);
        mapper.exit_module(FIELD[0], FIELD[1]);
        let mut state = State::quantized(layer.kernel, layer.dtype);
        state.fault = fault;
        self.layer.set_state(state);
        Self { id, is_old, ..self }
    }

    fn collect_devices(&self, devices: Devices) -> Devices {
        let state = self.layer.state();
        match (&state.float, self.recorded(&state)) {
            (Some(float), _) => each!(float, module => module.collect_devices(devices)),
            (None, Some(kernel)) => kernel.collect_devices(devices),
            (None, None) => devices,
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
        /// As that does, where [`try_forward`](Self::try_forward) gives an error.
        #[track_caller]
        pub fn forward $(<const $d: usize>)? (&self, input: $tensor) -> $tensor {
            super::handle::or_panic(self.try_forward(input))
        }

        /// [`forward`](Self::forward), with an error in place of a panic.
        ///
        /// # Errors
        /// If `input` does not fit the weights. Once the layer is quantized, also if it tracks
        /// gradients or is not on the Flex device.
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
