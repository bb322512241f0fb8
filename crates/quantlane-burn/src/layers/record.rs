//! A packed layer in Burn's records.
//!
//! It shows itself to visitors and mappers as one u8 tensor, which holds a model file of that layer.
//! The tensor is lazy, so only a visitor that reads it pays for the unpacking.

use std::borrow::Cow;
use std::fmt;

use burn::module::{
    Content, Devices, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor,
    Param, ParamId,
};
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use quantlane::{Error, ErrorKind, ModelFile, Result};
use quantlane_model::{Holder, Storable};

use crate::context::context;

/// The layer's name in its file.
const ENTRY: &str = "layer";

/// Room for the file's length, its header and the layer's options. Burn checks a tensor's shape, so
/// that must depend on the layer's shape alone.
const SPARE: usize = 4096;

#[derive(Clone)]
pub(crate) struct Recorded<L> {
    pub(crate) layer: L,
    pub(crate) id: ParamId,
    /// Why the last record did not load. With `allow_partial` Burn does not say, so the layer must.
    pub(crate) fault: Option<Error>,
    /// Whether it came from a record of 0.1.1, whose last byte is 0. Later ones end in 1.
    pub(crate) is_old: bool,
}

impl<L: Storable> From<L> for Recorded<L> {
    fn from(layer: L) -> Self {
        let (id, fault) = (ParamId::new(), None);
        Self {
            layer,
            id,
            fault,
            is_old: false,
        }
    }
}

impl<L: Storable> Holder for Recorded<L> {
    type Layer = L;

    fn hold(layer: L) -> Self {
        layer.into()
    }

    fn layer(&self) -> &L {
        &self.layer
    }

    /// The layer, unless a record has failed to replace it.
    fn get(&self) -> Result<&L> {
        self.fault.clone().map_or(Ok(&self.layer), Err)
    }
}

impl<L: Storable> Recorded<L> {
    fn param(&self) -> Param<Tensor<1, Int>> {
        let (layer, len) = (self.get().cloned(), self.layer.tensor_bytes() + SPARE);
        let mark = u8::from(!self.is_old);
        let init = move |device: &Device, _| {
            // Zeros are a record that is refused in its turn.
            let bytes = layer.map_or_else(
                |_| vec![0; len],
                |layer| {
                    encode(&layer, len, mark)
                        .unwrap_or_else(|cause| panic!("cannot record a Quantlane layer: {cause}"))
                },
            );
            Tensor::from_data(TensorData::new(bytes, [len]), (device, DType::U8))
        };
        Param::uninitialized(self.id, init, Device::flex(), false, [len].into())
    }
}

/// Makes the call that drives `mapper` fail with `cause`. A module has no way to return an error, but
/// a loader reports each tensor that it is asked for and lacks, or has in another shape.
fn refuse(mapper: &mut impl ModuleMapper, cause: &Error) {
    let empty = || {
        Param::initialized(
            ParamId::new(),
            Tensor::<1, Int>::empty([0], &Device::flex()),
        )
    };
    mapper.map_int(empty());
    let why = format!("<refused by {cause}>");
    mapper.enter_module(&why, "Struct:Quantized");
    mapper.map_int(empty());
    mapper.exit_module(&why, "Struct:Quantized");
}

/// `len` bytes: the length of the file, the file, zeros, and `mark`.
fn encode(layer: &impl Storable, len: usize, mark: u8) -> Result<Vec<u8>> {
    let mut file = ModelFile::new();
    layer.insert_into(&mut file, ENTRY)?;
    let file = file.to_bytes()?;
    let mut bytes = [&(file.len() as u64).to_le_bytes()[..], &file].concat();
    assert!(bytes.len() < len, "one layer's header fits in SPARE");
    bytes.resize(len - 1, 0);
    bytes.push(mark);
    Ok(bytes)
}

fn decode<L: Storable>(old: &L, bytes: &[u8]) -> Result<L> {
    let file = bytes
        .split_first_chunk()
        .and_then(|(len, rest)| rest.get(..usize::try_from(u64::from_le_bytes(*len)).ok()?))
        .ok_or_else(|| Error::new(ErrorKind::Format, "ModelFile", "its length is damaged"))?;
    old.replaced_from(&context()?, &ModelFile::from_bytes(file)?, ENTRY)
}

impl<L: Storable> Module for Recorded<L> {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        visitor.visit_int(&self.param());
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        let param = mapper.map_int(self.param());
        let id = param.id;
        if !param.is_initialized() {
            return Self { id, ..self };
        }
        let data = param.val().into_data();
        let bytes = match data.dtype() {
            DType::U8 => Cow::from(data.as_bytes()),
            _ => data.iter::<f64>().map(|byte| byte as u8).collect(),
        };
        match decode(&self.layer, &bytes) {
            Ok(layer) => Self {
                id,
                is_old: bytes.last() == Some(&0),
                ..layer.into()
            },
            Err(cause) => {
                refuse(mapper, &cause);
                let why = format_args!("the layer's record was not loaded: {cause}");
                Self {
                    fault: Some(Error::new(cause.kind(), "Module", why)),
                    ..self
                }
            }
        }
    }

    // The layer stays on the CPU, and has no training mode.
    fn collect_devices(&self, mut devices: Devices) -> Devices {
        if !devices.contains(&Device::flex()) {
            devices.push(Device::flex());
        }
        devices
    }

    fn fork(self, _: &Device) -> Self {
        self
    }

    fn to_device(self, _: &Device) -> Self {
        self
    }

    fn materialize(self) -> Self {
        self
    }

    fn train(self) -> Self {
        self
    }

    fn valid(&self) -> Self {
        self.clone()
    }
}

impl<L: Storable> fmt::Debug for Recorded<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layer.fmt(f)
    }
}

impl<L: Storable> ModuleDisplayDefault for Recorded<L> {
    fn content(&self, content: Content) -> Option<Content> {
        content.add_formatted(&format!("{self:?}")).optional()
    }
}

impl<L: Storable> ModuleDisplay for Recorded<L> {}
