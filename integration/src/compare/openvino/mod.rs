//! OpenVINO's runtime, behind a safe interface.

#![expect(unsafe_code, reason = "OpenVINO is reached through its C interface")]

mod api;

use std::ffi::{CStr, CString, c_int};
use std::path::Path;
use std::ptr;

use anyhow::{Result, ensure};

use self::api::{Api, Dimension, Object, PartialShape, Property, Status, api};

/// A type that a tensor can hold.
///
/// # Safety
/// `CODE` must be OpenVINO's name for this very type, and any bits must be a value of it.
pub unsafe trait Element: Copy {
    const CODE: c_int;
}

// SAFETY: this is the header's code for f32, which has no invalid bits.
unsafe impl Element for f32 {
    const CODE: c_int = api::F32;
}

// SAFETY: this is the header's code for i64, which has no invalid bits.
unsafe impl Element for i64 {
    const CODE: c_int = api::I64;
}

/// A live object, which is freed on drop.
struct Owned {
    object: Object,
    free: unsafe extern "C" fn(Object),
}

impl Owned {
    /// # Safety
    /// If `create` succeeds, it must have written an object that `free` takes.
    unsafe fn new(
        free: unsafe extern "C" fn(Object),
        create: impl FnOnce(*mut Object) -> Status,
    ) -> Result<Self> {
        let mut object = ptr::null_mut();
        create(&raw mut object).check()?;
        Ok(Self { object, free })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: `new` paired the object with this function, and nothing else frees it.
        unsafe { (self.free)(self.object) }
    }
}

/// A model compiled for the CPU, with requests that each own their input and output tensors.
///
/// No request is running between calls of its methods.
pub struct Network {
    api: &'static Api,
    has_run: bool,
    // Each of these is dropped before the one that made it.
    requests: Vec<Owned>,
    compiled: Owned,
    _core: Owned,
}

impl Network {
    /// Compiles the model at `path` with its inputs fixed at `shapes`.
    pub fn compile(
        path: &Path,
        shapes: &[(&str, &[usize])],
        properties: &[(&str, &str)],
        requests: usize,
    ) -> Result<Self> {
        let api = api()?;
        // SAFETY: the call writes a core.
        let core = unsafe { Owned::new(api.ov_core_free, |core| (api.ov_core_create)(core)) }?;
        let path = CString::new(path.as_os_str().as_encoded_bytes())?;
        // SAFETY: the core is live, the path is a C string, and the weights' path may be null.
        // The call writes a model.
        let model = unsafe {
            Owned::new(api.ov_model_free, |model| {
                (api.ov_core_read_model)(core.object, path.as_ptr(), ptr::null(), model)
            })
        }?;
        reshape(api, &model, shapes)?;

        let keys = c_strings(properties.iter().map(|&(key, _)| key))?;
        let values = c_strings(properties.iter().map(|&(_, value)| value))?;
        let properties = Vec::from_iter(keys.iter().zip(&values).map(|(key, value)| Property {
            key: key.as_ptr(),
            value: value.as_ptr(),
        }));
        // SAFETY: the core and the model are live, and the properties point to C strings that
        // outlive the call. It writes a compiled model, which needs `model` no longer.
        let compiled = unsafe {
            Owned::new(api.ov_compiled_model_free, |compiled| {
                (api.ov_core_compile_model_props)(
                    core.object,
                    model.object,
                    c"CPU".as_ptr(),
                    properties.len(),
                    properties.as_ptr(),
                    compiled,
                )
            })
        }?;
        let request = |_| {
            // SAFETY: the compiled model is live, and the call writes a request.
            unsafe {
                Owned::new(api.ov_infer_request_free, |request| {
                    (api.ov_compiled_model_create_infer_request)(compiled.object, request)
                })
            }
        };
        Ok(Self {
            api,
            has_run: false,
            requests: (0..requests).map(request).collect::<Result<_>>()?,
            compiled,
            _core: core,
        })
    }

    /// The value that OpenVINO settled on, which may not be the one asked for.
    pub fn property(&self, key: &str) -> Result<String> {
        let (api, key, mut value) = (self.api, CString::new(key)?, ptr::null());
        // SAFETY: the compiled model is live and the key is a C string. On success `value` is a
        // C string of ours, which is copied before it is freed.
        unsafe {
            (api.ov_compiled_model_get_property)(
                self.compiled.object,
                key.as_ptr(),
                &raw mut value,
            )
            .check()?;
            let text = CStr::from_ptr(value).to_string_lossy().into_owned();
            (api.ov_free)(value);
            Ok(text)
        }
    }

    /// Copies `values` to an input of one request, in memory that OpenVINO has aligned.
    pub fn write<T: Element>(&mut self, request: usize, name: &str, values: &[T]) -> Result<()> {
        let (_tensor, data) = self.tensor::<T>(request, name, values.len())?;
        // SAFETY: `data` has room for that many, in OpenVINO's own memory, and no request runs.
        unsafe { data.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        Ok(())
    }

    /// The output `name` of each request in turn, of `len` values each.
    pub fn read<T: Element>(&self, name: &str, len: usize) -> Result<Vec<T>> {
        ensure!(self.has_run, "nothing has written {name}");
        let mut values = Vec::new();
        for request in 0..self.requests.len() {
            let (_tensor, data) = self.tensor::<T>(request, name, len)?;
            // SAFETY: `data` holds that many, which a run has written, and no request runs.
            values.extend_from_slice(unsafe { std::slice::from_raw_parts(data, len) });
        }
        Ok(values)
    }

    pub fn run_in_turn(&mut self) -> Result<()> {
        for request in &self.requests {
            // SAFETY: the request is live.
            unsafe { (self.api.ov_infer_request_infer)(request.object) }.check()?;
        }
        self.has_run = true;
        Ok(())
    }

    /// Hands every request to OpenVINO's streams, and waits for them all.
    pub fn run_side_by_side(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for step in [
            self.api.ov_infer_request_start_async,
            self.api.ov_infer_request_wait,
        ] {
            for request in &self.requests {
                // SAFETY: the request is live. Even after a failure, each is waited for.
                outcome = outcome.and(unsafe { step(request.object) }.check());
            }
        }
        self.has_run |= outcome.is_ok();
        outcome
    }

    /// A tensor that holds exactly `len` of `T`, and its data, which lasts as long as it does.
    fn tensor<T: Element>(
        &self,
        request: usize,
        name: &str,
        len: usize,
    ) -> Result<(Owned, *mut T)> {
        let (api, request, key) = (self.api, &self.requests[request], CString::new(name)?);
        // SAFETY: the request is live, the name is a C string, and the call writes a tensor.
        let tensor = unsafe {
            Owned::new(api.ov_tensor_free, |tensor| {
                (api.ov_infer_request_get_tensor)(request.object, key.as_ptr(), tensor)
            })
        }?;
        let (mut element, mut size, mut data) = (0, 0, ptr::null_mut());
        // SAFETY: the tensor is live, and each call writes one local of the declared type.
        unsafe {
            (api.ov_tensor_get_element_type)(tensor.object, &raw mut element).check()?;
            (api.ov_tensor_get_size)(tensor.object, &raw mut size).check()?;
            (api.ov_tensor_data)(tensor.object, &raw mut data).check()?;
        }
        ensure!(
            (element, size) == (T::CODE, len),
            "{name} has {size} elements of type {element}, not {len} of type {}",
            T::CODE
        );
        Ok((tensor, data.cast()))
    }
}

fn reshape(api: &Api, model: &Owned, shapes: &[(&str, &[usize])]) -> Result<()> {
    let names = c_strings(shapes.iter().map(|&(name, _)| name))?;
    let pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    let fixed = |shape: &[usize]| Vec::from_iter(shape.iter().copied().map(Dimension::fixed));
    let dimensions = Vec::from_iter(shapes.iter().map(|(_, shape)| fixed(shape)));
    let shapes = Vec::from_iter(dimensions.iter().map(|dimensions| PartialShape {
        rank: Dimension::fixed(dimensions.len()),
        dimensions: dimensions.as_ptr(),
    }));
    // SAFETY: the model is live. There are as many names as shapes, each shape has its rank's
    // dimensions, and all of them outlive the call, which only reads them.
    unsafe {
        (api.ov_model_reshape)(
            model.object,
            pointers.as_ptr(),
            shapes.as_ptr(),
            shapes.len(),
        )
    }
    .check()
}

fn c_strings<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Vec<CString>> {
    texts.map(|text| Ok(CString::new(text)?)).collect()
}
