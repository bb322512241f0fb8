//! The bridge between Flex's tensors and the kernels' views and arrays. Nothing here copies.

use burn::backend::flex::{FlexTensor, Layout};
use burn::tensor::{Bytes, DType, Shape};
use quantlane::Input;
use quantlane::small::Dense;
use quantlane::{Array, Error, ErrorKind, QParams, Quantized, Result, View, ViewMut};
use smallvec::SmallVec;

/// An element type that both Burn and the kernels know.
pub(crate) trait Element: burn::tensor::Element + quantlane::Element {}

impl<T: burn::tensor::Element + quantlane::Element> Element for T {}

/// A tensor, with the names that its errors give.
pub(crate) struct Operand<'a> {
    pub(crate) op: &'static str,
    pub(crate) name: &'static str,
    pub(crate) tensor: &'a mut FlexTensor,
}

impl Operand<'_> {
    /// The elements, which must be `T`.
    #[inline]
    pub(crate) fn view<T: Element>(&self) -> Result<View<'_, T>> {
        if self.tensor.dtype() != T::dtype() {
            return Err(self.wrong_dtype(&[T::dtype()]));
        }
        self.bits()
    }

    /// [`view`](Self::view) without the last axis, which must be 1 long. An operation keeps its
    /// operand's rank, so one that adds an axis is given a spare one.
    pub(crate) fn view_without_last<T: Element>(&self) -> Result<View<'_, T>> {
        let (layout, rank) = (self.tensor.layout(), self.view::<T>()?.shape().len() - 1);
        View::strided(
            self.storage()?,
            layout.start_offset(),
            &layout.shape()[..rank],
            &layout.strides()[..rank],
        )
    }

    /// A layer's operand: u8 codes if it has `params`, and otherwise f32.
    pub(crate) fn input(&self, params: Option<QParams>) -> Result<Input<'_>> {
        Ok(match params {
            None => Input::Floats(self.view()?),
            Some(params) => Input::Codes(Quantized::new(self.view()?, params)),
        })
    }

    /// The elements, whatever their type, as a `T` of the same size.
    #[inline]
    pub(crate) fn bits<T: Element>(&self) -> Result<View<'_, T>> {
        let layout = self.tensor.layout();
        let (offset, strides) = (layout.start_offset(), layout.strides());
        View::strided(self.storage()?, offset, layout.shape(), strides)
            .map_err(|cause| self.bad_layout(&cause))
    }

    /// The elements, if they are `T` and may be overwritten. That takes more than a unique buffer:
    /// after `expand` or `unfold`, a unique tensor overlaps itself.
    #[inline]
    pub(crate) fn view_mut<T: Element>(&mut self) -> Option<ViewMut<'_, T>> {
        if !self.tensor.is_unique() || self.tensor.dtype() != T::dtype() {
            return None;
        }
        // Flex panics on a buffer that it cannot cast.
        bytemuck::try_cast_slice::<u8, T>(self.tensor.bytes()).ok()?;
        let layout = self.tensor.layout();
        let (offset, shape) = (layout.start_offset(), layout.shape().clone());
        let strides = SmallVec::<[isize; 6]>::from_slice(layout.strides());
        ViewMut::strided(self.tensor.try_storage_mut()?, offset, &shape, &strides).ok()
    }

    /// Replaces the tensor with the elementwise `f` of it. As with Flex's own operations, a
    /// tensor that fills its buffer is read as one run and keeps its strides, so that nothing is
    /// transposed.
    pub(crate) fn map_in_storage_order<T: Element>(
        &mut self,
        f: impl FnOnce(&View<T>) -> Result<Array<T>>,
    ) -> Result<()> {
        let (layout, storage) = (self.tensor.layout(), self.storage::<T>()?);
        if !fills(layout, storage.len()) {
            let y = f(&self.view()?)?;
            self.adopt(y);
            return Ok(());
        }
        let bytes = Bytes::from_elems(f(&storage.into())?.into_storage());
        *self.tensor = FlexTensor::new(bytes, layout.clone(), T::dtype());
        Ok(())
    }

    /// The elements, if they are a row-major run of `T`.
    #[inline]
    pub(crate) fn dense<T: Element>(&self) -> Option<Dense<'_, T>> {
        let layout = self.tensor.layout();
        let (start, end) = layout
            .contiguous_offsets()
            .filter(|_| self.tensor.dtype() == T::dtype())?;
        let data = bytemuck::try_cast_slice(self.tensor.bytes()).ok()?;
        Some((data.get(start..end)?, layout.shape()))
    }

    /// Becomes what `kernel` makes of its [`dense`](Self::dense) elements, in the same shape, and
    /// says whether it did. For a small call, views would cost more than the work.
    #[inline]
    pub(crate) fn map_small<T: Element>(
        &mut self,
        kernel: impl FnOnce(Dense<T>) -> Option<Vec<T>>,
    ) -> bool {
        let Some(y) = self.dense().and_then(kernel) else {
            return false;
        };
        let layout = match self.tensor.layout() {
            layout if layout.start_offset() == 0 => layout.clone(),
            layout => Layout::contiguous(layout.shape().clone()),
        };
        *self.tensor = FlexTensor::new(Bytes::from_elems(y), layout, T::dtype());
        true
    }

    /// Becomes `array`.
    #[inline]
    pub(crate) fn adopt<T: Element>(&mut self, array: Array<T>) {
        self.adopt_bits(array, T::dtype());
    }

    /// Becomes `array`, read as a `dtype` of the same size.
    #[inline]
    pub(crate) fn adopt_bits<T: Element>(&mut self, array: Array<T>, dtype: DType) {
        *self.tensor = tensor_of(array, dtype);
    }

    /// The error for elements that are none of `expected`.
    #[cold]
    pub(crate) fn wrong_dtype(&self, expected: &[DType]) -> Error {
        let found = self.tensor.dtype();
        let names: Vec<_> = expected.iter().map(DType::name).collect();
        let (name, names) = (self.name, names.join(" or "));
        let mut message = format!("{name} is {}, but must be {names}", found.name());
        let integer = expected.iter().find(|dtype| !dtype.is_float());
        if let (DType::I32 | DType::I64, Some(wanted)) = (found, integer) {
            message += &format!("; cast it with `cast(IntDType::{wanted:?})`");
            // Flex's default. Nobody has i64 by accident.
            if found == DType::I32 {
                message += &format!(
                    ". `from_data(data, &device)` converts to the device's default integer type, \
                     unless you name the type: `from_data(data, (&device, DType::{wanted:?}))`"
                );
            }
        }
        Error::new(ErrorKind::DType, self.op, message)
    }

    #[inline]
    fn storage<T: Element>(&self) -> Result<&[T]> {
        match self.tensor.bytes() {
            // An empty buffer's address need not be aligned.
            [] => Ok(&[]),
            bytes => bytemuck::try_cast_slice(bytes).map_err(|cause| self.bad_buffer(cause)),
        }
    }

    #[cold]
    fn bad_layout(&self, cause: &Error) -> Error {
        Error::new(
            cause.kind(),
            self.op,
            format_args!("{}: {cause}", self.name),
        )
    }

    #[cold]
    fn bad_buffer(&self, cause: bytemuck::PodCastError) -> Error {
        let (name, dtype) = (self.name, self.tensor.dtype().name());
        let message = format_args!("the buffer of {name} is not one of {dtype}: {cause}");
        Error::new(ErrorKind::DType, self.op, message)
    }
}

/// `array`, read as a `dtype` of the same size.
#[inline]
pub(crate) fn tensor_of<T: Element>(array: Array<T>, dtype: DType) -> FlexTensor {
    let shape = Shape::from(array.shape());
    let layout = if array.is_channels_last() {
        Layout::new(shape, array.strides().to_vec(), 0)
    } else {
        Layout::contiguous(shape)
    };
    FlexTensor::new(Bytes::from_elems(array.into_storage()), layout, dtype)
}

/// Whether a valid `layout` reaches each of `len` elements once.
fn fills(layout: &Layout, len: usize) -> bool {
    if layout.is_contiguous() {
        return len > 0 && layout.start_offset() == 0 && layout.num_elements() == len;
    }
    let strides = layout.strides().iter().map(|stride| stride.unsigned_abs());
    let mut axes: SmallVec<[_; 6]> = strides.zip(layout.shape().iter().copied()).collect();
    axes.sort_unstable();
    let follow = |step, &(stride, count)| (count == 1 || stride == step).then(|| step * count);
    axes.iter().try_fold(1, follow) == Some(len)
}

/// Evaluates `$body`, a `Result`, with `$T` as the operand's element type. A type that is not
/// listed is an error.
macro_rules! with_element {
    ($operand:expr, $T:ident in [$($type:ty),+] => $body:expr) => {
        match $operand.tensor.dtype() {
            $(dtype if dtype == <$type as burn::tensor::Element>::dtype() => {
                type $T = $type;
                $body
            })+
            _ => Err($operand.wrong_dtype(&[$(<$type as burn::tensor::Element>::dtype()),+])),
        }
    };
}
pub(crate) use with_element;
