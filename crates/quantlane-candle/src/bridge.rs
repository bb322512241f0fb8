//! candle's storage as views, and arrays as candle's storage. Nothing here copies an element.

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, DType, Layout, Shape, WithDType};
use float8::F8E4M3;
use quantlane::Input;
use quantlane::{Array, Element, Error, ErrorKind, QParams, Quantized, Result, View, ViewMut};

/// A tensor that an operation reads.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub storage: &'a CpuStorage,
    pub place: Place<'a>,
}

impl<'a> Operand<'a> {
    /// The operand, where only one element type will do. [`dispatch`] chooses among several.
    #[inline]
    pub fn view<T: Element + WithDType>(self) -> Result<View<'a, T>> {
        match T::cpu_storage_as_slice(self.storage) {
            Ok(data) => self.place.view(data),
            Err(_) => Err(self
                .place
                .wrong_dtype(self.storage, &[<T as WithDType>::DTYPE])),
        }
    }

    /// A layer's operand: u8 codes if it has `params`, and otherwise f32.
    pub fn input(self, params: Option<QParams>) -> Result<Input<'a>> {
        Ok(match params {
            None => Input::Floats(self.view()?),
            Some(params) => Input::Codes(Quantized::new(self.view()?, params)),
        })
    }
}

/// A tensor that an operation overwrites.
pub(crate) struct Target<'a> {
    pub storage: &'a mut CpuStorage,
    pub place: Place<'a>,
}

/// Where an operand lies in its storage, and what errors call it.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub op: &'static str,
    pub name: &'static str,
    pub layout: &'a Layout,
}

impl Place<'_> {
    #[inline]
    pub fn view<T: Element>(self, data: &[T]) -> Result<View<'_, T>> {
        self.try_view(data).map_err(|cause| self.unusable(&cause))
    }

    /// [`view`](Self::view), with an error that [`unusable`](Self::unusable) has yet to name.
    #[inline]
    pub fn try_view<T: Element>(self, data: &[T]) -> Result<View<'_, T>> {
        let strides = bytemuck::cast_slice(self.layout.stride());
        View::strided(
            data,
            self.layout.start_offset(),
            self.layout.dims(),
            strides,
        )
    }

    #[inline]
    pub fn view_mut<T: Element>(self, data: &mut [T]) -> Result<ViewMut<'_, T>> {
        let (offset, shape) = (self.layout.start_offset(), self.layout.dims());
        ViewMut::strided(
            data,
            offset,
            shape,
            bytemuck::cast_slice(self.layout.stride()),
        )
        .map_err(|cause| self.unusable(&cause))
    }

    #[cold]
    pub fn unusable(self, cause: &Error) -> Error {
        Error::new(
            cause.kind(),
            self.op,
            format_args!("cannot use {}: {cause}", self.name),
        )
    }

    #[cold]
    pub fn wrong_dtype(self, storage: &CpuStorage, accepted: &[DType]) -> Error {
        let accepted: Vec<_> = accepted.iter().map(DType::as_str).collect();
        let (name, found, accepted) = (self.name, storage.dtype().as_str(), accepted.join(" or "));
        Error::new(
            ErrorKind::DType,
            self.op,
            format_args!("{name} is {found}, not {accepted}"),
        )
    }
}

/// Evaluates the body with `x` rebound to a view of whichever of the listed dtypes it has.
///
/// `dispatch!(x: F32 | F64 => body)` takes an [`Operand`] and gives a `&View`, borrowed where it
/// was built: a view is large enough for a small operation to feel it move. `dispatch!(mut x: ..)`
/// takes a [`Target`] and gives a `ViewMut`.
macro_rules! dispatch {
    (mut $x:ident: $($dtype:ident)|+ => $body:expr) => {
        dispatch!(@ $x, $($dtype)+, |data| {
            #[allow(unused_mut)]
            let mut $x = $x.place.view_mut(data)?;
            $body
        })
    };
    ($x:ident: $($dtype:ident)|+ => $body:expr) => {
        dispatch!(@ $x, $($dtype)+, |data| match &$x.place.try_view(data) {
            Ok($x) => $body,
            Err(cause) => Err($x.place.unusable(cause)),
        })
    };
    (@ $x:ident, $($dtype:ident)+, |$data:ident| $arm:expr) => {
        match $x.storage {
            $(candle_core::CpuStorage::$dtype($data) => $arm,)+
            other => Err($x.place.wrong_dtype(other, &[$(candle_core::DType::$dtype),+])),
        }
    };
}
pub(crate) use dispatch;

/// An operation's result, ready to become a tensor.
pub(crate) struct Output {
    pub storage: CpuStorage,
    /// The shape in storage order: `[n, h, w, c]` if channels-last.
    pub shape: Shape,
    pub channels_last: bool,
}

impl Output {
    #[inline]
    pub fn new<T: Element + WithDType>(array: Array<T>) -> Self {
        Self::stored_as(array, T::to_cpu_storage_owned)
    }

    #[inline]
    pub fn stored_as<T: Element>(array: Array<T>, store: fn(Vec<T>) -> CpuStorage) -> Self {
        let channels_last = array.is_channels_last();
        let shape = match *array.shape() {
            [n, c, h, w] if channels_last => Shape::from((n, h, w, c)),
            ref shape => Shape::from(shape),
        };
        Self {
            storage: store(array.into_storage()),
            shape,
            channels_last,
        }
    }
}

/// The bytes of 8-bit floats, which the kernels can move but do not know.
#[allow(unsafe_code)]
pub(crate) fn f8_bytes(data: &[F8E4M3]) -> &[u8] {
    // SAFETY: `F8E4M3` is a `repr(transparent)` wrapper of `u8`, and the borrow carries over.
    unsafe { std::slice::from_raw_parts(data.as_ptr().cast(), data.len()) }
}

/// The inverse of [`f8_bytes`]. Collecting reuses the buffer.
pub(crate) fn f8_storage(bytes: Vec<u8>) -> CpuStorage {
    CpuStorage::F8E4M3(bytes.into_iter().map(F8E4M3::from_bits).collect())
}
