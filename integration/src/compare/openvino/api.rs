//! The part of OpenVINO's C interface that the benchmark calls, as `openvino/c/*.h` declares it.
//!
//! `QUANTLANE_OPENVINO` names the shared library.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use libloading::Library;

use crate::compare::graphs;

/// A pointer to one of the opaque types.
pub type Object = *mut c_void;
pub type Text = *const c_char;

/// Values of `ov_element_type_e`.
pub const F32: c_int = 4;
pub const I64: c_int = 10;

/// `ov_status_e`.
#[must_use]
#[repr(transparent)]
pub struct Status(c_int);

/// `ov_property_t`, with text for its value.
#[repr(C)]
pub struct Property {
    pub key: Text,
    pub value: Text,
}

/// `ov_dimension_t`.
#[repr(C)]
pub struct Dimension {
    min: i64,
    max: i64,
}

/// `ov_partial_shape_t`.
#[repr(C)]
pub struct PartialShape {
    pub rank: Dimension,
    pub dimensions: *const Dimension,
}

macro_rules! api {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter: $type),*) $(-> $result)?,)*
            _library: Library,
        }

        impl Api {
            fn new(library: Library) -> Result<Self> {
                Ok(Self {
                    // SAFETY: the type is the header's, and `_library` keeps the code loaded.
                    $($name: *unsafe { library.get(stringify!($name)) }?,)*
                    _library: library,
                })
            }
        }
    };
}

api! {
    fn ov_get_last_err_msg() -> Text;
    fn ov_free(text: Text);

    fn ov_core_create(core: *mut Object) -> Status;
    fn ov_core_read_model(core: Object, path: Text, weights: Text, model: *mut Object) -> Status;
    fn ov_core_compile_model_props(
        core: Object,
        model: Object,
        device: Text,
        count: usize,
        properties: *const Property,
        compiled: *mut Object
    ) -> Status;
    fn ov_core_free(core: Object);

    fn ov_model_reshape(
        model: Object,
        names: *const Text,
        shapes: *const PartialShape,
        count: usize
    ) -> Status;
    fn ov_model_free(model: Object);

    fn ov_compiled_model_get_property(compiled: Object, key: Text, value: *mut Text) -> Status;
    fn ov_compiled_model_create_infer_request(compiled: Object, request: *mut Object) -> Status;
    fn ov_compiled_model_free(compiled: Object);

    fn ov_infer_request_get_tensor(request: Object, name: Text, tensor: *mut Object) -> Status;
    fn ov_infer_request_infer(request: Object) -> Status;
    fn ov_infer_request_start_async(request: Object) -> Status;
    fn ov_infer_request_wait(request: Object) -> Status;
    fn ov_infer_request_free(request: Object);

    fn ov_tensor_get_element_type(tensor: Object, element: *mut c_int) -> Status;
    fn ov_tensor_get_size(tensor: Object, len: *mut usize) -> Status;
    fn ov_tensor_data(tensor: Object, data: *mut *mut c_void) -> Status;
    fn ov_tensor_free(tensor: Object);
}

/// Loads the library on the first call. It then stays loaded.
pub fn api() -> Result<&'static Api> {
    static API: OnceLock<Api> = OnceLock::new();
    if let Some(api) = API.get() {
        return Ok(api);
    }
    let path = graphs::setting("QUANTLANE_OPENVINO")?;
    // SAFETY: OpenVINO's initializers ask nothing of the process that loads it.
    let library = unsafe { Library::new(&path) };
    let api = Api::new(library.with_context(|| format!("cannot load {path:?}"))?)?;
    Ok(API.get_or_init(|| api))
}

impl Status {
    pub fn check(self) -> Result<()> {
        if self.0 == 0 {
            return Ok(());
        }
        // SAFETY: the call has no precondition.
        let message = unsafe { (api()?.ov_get_last_err_msg)() };
        if message.is_null() {
            bail!("OpenVINO fails with status {}", self.0);
        }
        // SAFETY: a message that is not null is a C string.
        let message = unsafe { CStr::from_ptr(message) }.to_string_lossy();
        bail!("OpenVINO fails with status {}: {message}", self.0)
    }
}

impl Dimension {
    pub fn fixed(len: usize) -> Self {
        Self {
            min: len as i64,
            max: len as i64,
        }
    }
}
