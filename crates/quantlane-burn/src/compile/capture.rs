//! One run of a user's closure on Burn's capture device, which records operations and computes nothing.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use burn::backend::flex::FlexTensor;
use burn::backend::ops::{BoolTensorOps, FloatTensorOps, IntTensorOps};
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::module::Module;
use burn::tensor::{DType, Device, DeviceConfig, Shape, TensorData};
use burn_ir::{IrVisitorMut, OperationIr, TensorId, TensorIr};
use quantlane::{Error, ErrorKind, Result};
use quantlane_model::graph::{Param, SMALL_PARAM};

use super::kinds::{captured_id, dtype_of};
use super::model::{Identities, Model, Params, StandIns, take_params};
use super::panics::{self, OP, STATE};
use super::runtime::Dynamic;
use super::tensors::{Flat, Numbers, Tensors, rebuild};

/// Runs a model on a device, with these parameters and inputs. It gives nothing if that has changed the model.
type Run = Box<dyn Fn(&Device, StandIns, Flat) -> Option<Flat> + Send>;

/// A user's model and closure, with no weights.
pub(super) struct Recorder {
    run: Run,
    /// As [`Params::order`].
    order: Vec<usize>,
}

/// What one run did.
pub(super) struct Recording {
    pub(super) operations: Vec<OperationIr>,
    /// The tensors that were made from data.
    pub(super) constants: HashMap<TensorId, TensorData>,
    /// In the order of the program's.
    pub(super) params: Vec<TensorId>,
    pub(super) inputs: Vec<TensorId>,
    pub(super) outputs: Vec<TensorId>,
    /// All of the result but its tensors.
    pub(super) numbers: Numbers,
}

/// A process gets only so many capture devices, and each records one run at a time. These are idle.
static DEVICES: Mutex<Vec<Device>> = Mutex::new(Vec::new());

impl Recorder {
    /// That of `model`, and the parameters that it had.
    pub(super) fn new<M: Model, I: Tensors, O: Tensors>(
        model: M,
        is_blank: bool,
        forward: impl Fn(&M::Module, I) -> O + Send + 'static,
    ) -> Result<(Self, Vec<Param<Dynamic>>)> {
        let (model, constructor) = model.split();
        let (hollow, Params { sorted, order }) = panics::run(|| Ok(take_params(model, is_blank)))?;
        let run = move |device: &Device, mut params: StandIns, inputs: Flat| {
            let model = constructor
                .as_ref()
                .map_or_else(|| hollow.valid(), |new| new(device));
            // That reaches the tensors that are no parameters.
            let model = model.map(&mut params).to_device(device);
            assert!(
                params.0.len() == 0,
                "the constructor makes a model with fewer parameters"
            );
            let before = Identities::of(&model);
            let outputs = Flat::of(forward(
                &model,
                rebuild(inputs.tensors.into_iter(), &inputs.numbers),
            ));
            (Identities::of(&model) == before).then_some(outputs)
        };
        Ok((
            Self {
                run: Box::new(run),
                order,
            },
            sorted,
        ))
    }

    /// Records a run on inputs like these. With `twice`, it refuses a model whose next run differs.
    pub(super) fn record(
        &self,
        params: &[Param<Dynamic>],
        inputs: &[FlexTensor],
        numbers: &Numbers,
        twice: bool,
    ) -> Result<Recording> {
        let idle = || DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
        let device = idle().pop();
        let device = device.unwrap_or_else(new_device);
        let once = || self.record_on(&device, params, inputs, numbers);
        let recording =
            once().and_then(
                |first| match twice && once()?.fingerprint() != first.fingerprint() {
                    true => Err(Error::new(ErrorKind::Argument, OP, STATE)),
                    false => Ok(first),
                },
            );
        idle().push(device);
        recording
    }

    fn record_on(
        &self,
        device: &Device,
        params: &[Param<Dynamic>],
        inputs: &[FlexTensor],
        numbers: &Numbers,
    ) -> Result<Recording> {
        let ids = |tensors: &[DispatchTensor]| {
            tensors.iter().map(captured_id).collect::<Option<Vec<_>>>()
        };
        let run = || {
            let params = Vec::from_iter(params.iter().map(|param| stand_in(param, device)));
            // With no values in them, a model that reads its input fails, and bakes nothing in.
            let tensors =
                Vec::from_iter(inputs.iter().map(|x| empty(x.shape(), x.dtype(), device)));
            let known = ids(&params)
                .zip(ids(&tensors))
                .expect("they were made on the device");
            let params = StandIns(
                Vec::from_iter(self.order.iter().map(|&place| params[place].clone())).into_iter(),
            );
            let outputs = (self.run)(
                device,
                params,
                Flat {
                    tensors,
                    numbers: numbers.clone(),
                },
            )?;
            let own = ids(&outputs.tensors)
                .expect("an output is on Flex, or on another device than the inputs");
            Some((known, own, outputs.numbers))
        };
        let mut ran = None;
        let captured = device.capture_scope(|scope| {
            ran = Some(panics::capture(run));
            scope.complete([], [])
        });
        // A tensor of an earlier run is one that this run did not make.
        let ran = ran.transpose()?.flatten().zip(captured.ok());
        let (((params, inputs), outputs, numbers), captured) =
            ran.ok_or_else(|| Error::new(ErrorKind::Argument, OP, STATE))?;
        let (operations, constants) = (
            captured.graph.operations,
            captured.values.into_iter().collect(),
        );
        Ok(Recording {
            operations,
            constants,
            params,
            inputs,
            outputs,
            numbers,
        })
    }
}

/// A capture device with the types of Flex, which its own defaults are not.
fn new_device() -> Device {
    let (device, flex) = (Device::capture(), Device::flex().settings());
    let types = DeviceConfig::default()
        .float_dtype(flex.float_dtype)
        .int_dtype(flex.int_dtype)
        .bool_dtype(flex.bool_dtype);
    let configured = device.capture_scope(|scope| {
        device.clone().configure(types).expect("the device is new");
        scope.complete([], [])
    });
    configured.expect("nothing was recorded");
    device
}

fn empty(shape: Shape, dtype: DType, device: &Device) -> DispatchTensor {
    match dtype {
        DType::Bool(_) => Dispatch::bool_empty(shape, device.as_dispatch(), dtype.into()),
        _ if dtype.is_float() => Dispatch::float_empty(shape, device.as_dispatch(), dtype.into()),
        _ => Dispatch::int_empty(shape, device.as_dispatch(), dtype.into()),
    }
}

/// It has the values of a parameter that is always held, and otherwise none.
fn stand_in(param: &Param<Dynamic>, device: &Device) -> DispatchTensor {
    let is_held =
        |x: &&FlexTensor| !param.dtype.is_float() || x.layout().num_elements() <= SMALL_PARAM;
    match param
        .tensor
        .as_ref()
        .filter(is_held)
        .map(|x| (x.dtype(), x.clone().into_data()))
    {
        None => empty(Shape::from(&param.shape[..]), dtype_of(param.dtype), device),
        Some((DType::Bool(_), data)) => Dispatch::bool_from_data(data, device.as_dispatch()),
        Some((dtype, data)) if dtype.is_float() => {
            Dispatch::float_from_data(data, device.as_dispatch())
        }
        Some((_, data)) => Dispatch::int_from_data(data, device.as_dispatch()),
    }
}

impl Recording {
    /// A hash of all that it does, whatever its tensors are called.
    fn fingerprint(&self) -> u64 {
        struct Names<'a>(HashMap<TensorId, u64>, &'a Recording, DefaultHasher);

        impl Names<'_> {
            fn of(&mut self, id: TensorId) -> TensorId {
                let next = self.0.len() as u64;
                TensorId::new(*self.0.entry(id).or_insert_with(|| {
                    self.1
                        .constants
                        .get(&id)
                        .map(TensorData::as_bytes)
                        .hash(&mut self.2);
                    next
                }))
            }
        }

        impl IrVisitorMut for Names<'_> {
            fn visit_tensor_mut(&mut self, tensor: &mut TensorIr) {
                *tensor = TensorIr::uninit(self.of(tensor.id), tensor.shape.clone(), tensor.dtype);
            }
        }

        let mut names = Names(HashMap::new(), self, DefaultHasher::new());
        for mut operation in self.operations.iter().cloned() {
            operation.visit_mut(&mut names);
            operation.hash(&mut names.2);
        }
        (
            Vec::from_iter(self.outputs.iter().map(|&id| names.of(id))),
            &self.numbers,
        )
            .hash(&mut names.2);
        names.2.finish()
    }
}
