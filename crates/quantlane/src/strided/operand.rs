//! Views with their element types erased, and the places that results go.

use std::marker::PhantomData;

use crate::element::{DType, Element};
use crate::error::{Result, bail};
use crate::layout::{Layout, Order};
use crate::view::{View, ViewMut};

/// An address that threads may share. Whoever dereferences it answers for doing so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address(pub(crate) *mut u8);

// SAFETY: the type has no safe way to reach what it points to.
unsafe impl Sync for Address {}

impl Address {
    pub(crate) const NULL: Self = Self(std::ptr::null_mut());

    #[inline(always)]
    pub(crate) fn step(self, count: usize, bytes: isize) -> Self {
        Self(self.0.wrapping_offset((count as isize).wrapping_mul(bytes)))
    }
}

/// Elements of `size` bytes, laid out from `base`. It promises nothing by itself.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub(super) base: Address,
    pub(super) size: usize,
    pub(super) layout: &'a Layout,
}

impl Operand<'_> {
    /// The address of element `[0, 0, ..]`.
    #[inline]
    pub(super) fn origin(self) -> Address {
        self.base.step(self.layout.offset, self.size as isize)
    }

    /// The same buffer, under a layout derived from this one's.
    pub(super) fn with(self, layout: &Layout) -> Operand<'_> {
        Operand {
            base: self.base,
            size: self.size,
            layout,
        }
    }

    /// The distance in bytes between neighbours along `axis`.
    pub(super) fn step(self, axis: usize) -> isize {
        self.layout.strides[axis] * self.size as isize
    }
}

/// Elements that are initialized, aligned and unchanging for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub(super) raw: Operand<'a>,
    dtype: DType,
}

impl<'a> Source<'a> {
    pub(crate) fn dtype(self) -> DType {
        self.dtype
    }

    pub(crate) fn layout(self) -> &'a Layout {
        self.raw.layout
    }

    pub(crate) fn shape(self) -> &'a [usize] {
        &self.raw.layout.shape
    }
}

/// Aligned elements at distinct addresses, which nothing else reaches for `'a`. They are
/// initialized, unless [`Output::try_write`] provided them.
pub(crate) struct Sink<'a> {
    pub(super) raw: Operand<'a>,
    dtype: DType,
    exclusive: PhantomData<&'a mut [u8]>,
}

impl<'a> Sink<'a> {
    fn new<T: Element>(base: *mut T, layout: &'a Layout) -> Self {
        let (base, size) = (Address(base.cast()), size_of::<T>());
        Self {
            raw: Operand { base, size, layout },
            dtype: T::DTYPE,
            exclusive: PhantomData,
        }
    }
}

impl<T: Element> View<'_, T> {
    pub(crate) fn source(&self) -> Source<'_> {
        let (data, layout) = self.parts();
        let (base, size) = (Address(data.as_ptr().cast_mut().cast()), size_of::<T>());
        Source {
            raw: Operand { base, size, layout },
            dtype: T::DTYPE,
        }
    }
}

impl<T: Element> ViewMut<'_, T> {
    pub(crate) fn sink(&mut self) -> Sink<'_> {
        let (data, layout) = self.parts();
        Sink::new(data.as_mut_ptr(), layout)
    }
}

/// Where a result goes: an [`Allocation`], or a [`ViewMut`] of the caller's.
pub(crate) trait Output {
    fn dtype(&self) -> DType;

    /// Has `fill` write a result of `shape`, unless that is empty. A new array is in `order`.
    ///
    /// # Safety
    /// Unless it fails, `fill` must write every element of the sink. It must read none before it has.
    unsafe fn try_write(
        &mut self,
        op: &'static str,
        result: (&[usize], Order),
        fill: &mut dyn FnMut(Sink) -> Result<()>,
    ) -> Result<()>;
}

impl dyn Output + '_ {
    /// [`try_write`](Output::try_write), with a `fill` that cannot fail.
    ///
    /// # Safety
    /// The same.
    #[inline(always)]
    pub(super) unsafe fn write(
        &mut self,
        op: &'static str,
        result: (&[usize], Order),
        mut fill: impl FnMut(Sink),
    ) -> Result<()> {
        let fill = &mut |sink: Sink| {
            fill(sink);
            Ok(())
        };
        // SAFETY: the caller's contract.
        unsafe { self.try_write(op, result, fill) }
    }
}

/// A result in a buffer of its own, which is empty until it is written.
#[derive(Clone, Debug)]
pub(crate) struct Allocation<T> {
    pub(crate) data: Vec<T>,
    pub(crate) layout: Layout,
}

impl<T: Element> Output for Allocation<T> {
    fn dtype(&self) -> DType {
        T::DTYPE
    }

    unsafe fn try_write(
        &mut self,
        op: &'static str,
        (shape, order): (&[usize], Order),
        fill: &mut dyn FnMut(Sink) -> Result<()>,
    ) -> Result<()> {
        let layout = Layout::dense(op, shape, order)?;
        let (len, mut data) = (layout.len(), Vec::<T>::new());
        if data.try_reserve_exact(len).is_err() {
            bail!(
                Allocation,
                op,
                "an output of shape {shape:?} is too large to allocate"
            );
        }
        if len > 0 {
            fill(Sink::new(data.as_mut_ptr(), &layout))?;
        }
        // SAFETY: a dense layout covers `0..len`, all of which `fill` has written.
        unsafe { data.set_len(len) };
        *self = Self { data, layout };
        Ok(())
    }
}

impl<T: Element> Output for ViewMut<'_, T> {
    fn dtype(&self) -> DType {
        T::DTYPE
    }

    unsafe fn try_write(
        &mut self,
        op: &'static str,
        (shape, _): (&[usize], Order),
        fill: &mut dyn FnMut(Sink) -> Result<()>,
    ) -> Result<()> {
        if self.shape() != shape {
            bail!(
                Shape,
                op,
                "out has shape {:?}, but the result has {shape:?}",
                self.shape()
            );
        }
        if !shape.contains(&0) {
            fill(self.sink())?;
        }
        Ok(())
    }
}

/// An operation's first operand, and where the result of the same shape goes.
pub(crate) enum Io<'a, 'b> {
    Apart(Source<'a>, &'b mut dyn Output),
    InPlace(Sink<'a>),
}

impl<'a> Io<'a, '_> {
    /// The operand's element type.
    pub(crate) fn dtype(&self) -> DType {
        match self {
            Self::Apart(x, _) => x.dtype,
            Self::InPlace(x) => x.dtype,
        }
    }

    /// The operand's layout.
    pub(crate) fn layout(&self) -> &'a Layout {
        match self {
            Self::Apart(x, _) => x.raw.layout,
            Self::InPlace(x) => x.raw.layout,
        }
    }
}
