//! Buffers that touch a guard page, so that a stray access is a crash.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut, Range};

use quantlane::Element;

pub use pages::Pages;

/// Where a [`Buffer`] lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Valgrind and the address sanitizer watch both ends of such a buffer.
    Heap,
    AfterGuard,
    BeforeGuard,
}

pub struct Buffer<T> {
    placement: Placement,
    heap: Vec<T>,
    guarded: Option<(Pages, Range<usize>)>,
}

thread_local! {
    /// Mapping costs more than most checks do, so dropped buffers leave their pages here.
    static SPARE: RefCell<Vec<Pages>> = const { RefCell::new(Vec::new()) };
}

impl<T: Element> Buffer<T> {
    pub fn new(values: &[T], placement: Placement) -> Self {
        let mut buffer = Self {
            placement,
            heap: Vec::new(),
            guarded: None,
        };
        if placement == Placement::Heap {
            buffer.heap = values.to_vec();
            return buffer;
        }
        let bytes = size_of_val(values);
        let spare = SPARE.with_borrow_mut(|spare| {
            let fits = spare.iter().position(|pages| pages.len() >= bytes)?;
            Some(spare.swap_remove(fits))
        });
        let pages = spare.unwrap_or_else(|| Pages::new(bytes.next_power_of_two()));
        let range = match placement {
            Placement::BeforeGuard => pages.len() - bytes..pages.len(),
            _ => 0..bytes,
        };
        buffer.guarded = Some((pages, range));
        buffer.copy_from_slice(values);
        buffer
    }
}

impl<T: Element> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self::new(self, self.placement)
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.extend(self.guarded.take().map(|(pages, _)| pages)));
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.guarded {
            Some((pages, range)) => bytemuck::cast_slice(&pages[range.clone()]),
            None => &self.heap,
        }
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.guarded {
            Some((pages, range)) => bytemuck::cast_slice_mut(&mut pages[range.clone()]),
            None => &mut self.heap,
        }
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
mod pages {
    use std::io::Error;
    use std::ops::{Deref, DerefMut};
    use std::{ptr, slice};

    /// Zeroed pages between two inaccessible ones. They take no memory until they are written.
    pub struct Pages {
        start: *mut u8,
        len: usize,
        guard: usize,
    }

    impl Pages {
        /// At least `bytes` bytes.
        pub fn new(bytes: usize) -> Self {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
            // SAFETY: this maps new memory, and opens a part of that alone.
            unsafe {
                let guard = libc::sysconf(libc::_SC_PAGESIZE) as usize;
                let len = bytes.next_multiple_of(guard);
                let all = libc::mmap(
                    ptr::null_mut(),
                    len + 2 * guard,
                    libc::PROT_NONE,
                    flags,
                    -1,
                    0,
                );
                assert_ne!(all, libc::MAP_FAILED, "{}", Error::last_os_error());
                let start = all.cast::<u8>().add(guard);
                let status = libc::mprotect(start.cast(), len, libc::PROT_READ | libc::PROT_WRITE);
                assert_eq!(status, 0, "{}", Error::last_os_error());
                Self { start, len, guard }
            }
        }
    }

    impl Drop for Pages {
        fn drop(&mut self) {
            // SAFETY: this is the whole mapping, which nothing borrows any more.
            unsafe { libc::munmap(self.start.sub(self.guard).cast(), self.len + 2 * self.guard) };
        }
    }

    impl Deref for Pages {
        type Target = [u8];

        fn deref(&self) -> &[u8] {
            // SAFETY: these bytes are mapped, initialized and owned by `self`.
            unsafe { slice::from_raw_parts(self.start, self.len) }
        }
    }

    impl DerefMut for Pages {
        fn deref_mut(&mut self) -> &mut [u8] {
            // SAFETY: as in `deref`, and the borrow is exclusive.
            unsafe { slice::from_raw_parts_mut(self.start, self.len) }
        }
    }

    #[test]
    fn the_byte_beside_a_guarded_buffer_is_inaccessible() {
        use super::{Buffer, Placement};

        // A system call reports a bad address, where a load would crash.
        let faults = |address: *const u8| {
            // SAFETY: the system checks the address, and only reads from it.
            let status = unsafe { libc::access(address.cast(), libc::F_OK) };
            status != 0 && Error::last_os_error().raw_os_error() == Some(libc::EFAULT)
        };
        let after = Buffer::new(&[0u8; 5], Placement::AfterGuard);
        assert!(faults(after.as_ptr().wrapping_sub(1)) && !faults(after.as_ptr()));
        let before = Buffer::new(&[0u8; 5], Placement::BeforeGuard);
        assert!(faults(before.as_ptr_range().end) && !faults(&before[4]));
    }
}

#[cfg(not(unix))]
mod pages {
    use std::ops::{Deref, DerefMut};

    /// Zeroed bytes, aligned for any element, with no guards.
    pub struct Pages(Vec<u64>);

    impl Pages {
        /// At least `bytes` bytes.
        pub fn new(bytes: usize) -> Self {
            Self(vec![0; bytes.div_ceil(8)])
        }
    }

    impl Deref for Pages {
        type Target = [u8];

        fn deref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }

    impl DerefMut for Pages {
        fn deref_mut(&mut self) -> &mut [u8] {
            bytemuck::cast_slice_mut(&mut self.0)
        }
    }
}
