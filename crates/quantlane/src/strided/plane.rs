//! Copies one tile, with a vector form for each common layout.
//!
//! Here operand 0 is the destination and operand 1 the source. Elements are opaque, and may be
//! unaligned, since a short run is moved as one larger element.

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u16x8, u32x4, u64x2};

use super::operand::Address;
use super::plan::{Axis, for_each_position};
use crate::arch::{Arch, Native, STREAM_ALIGN};
use crate::layout::PerAxis;
use crate::simd::{Level, dispatch, hot_loop, interleave};

/// Copies the elements of `size` bytes that the loops `axes` reach.
///
/// # Safety
/// From `to` they must be writable and distinct. From `from` they must be initialized, and apart
/// from those.
pub(super) unsafe fn copy_tile(
    level: Level,
    size: usize,
    axes: &[Axis],
    to: Address,
    from: Address,
) {
    // SAFETY: the caller's contract.
    unsafe { copy_or_stream(level, size, axes, [to, from], false) }
}

/// [`copy_tile`], for part of an output so large that it would only flush the caches.
///
/// # Safety
/// The same.
pub(super) unsafe fn stream_tile(
    level: Level,
    size: usize,
    axes: &[Axis],
    to: Address,
    from: Address,
) {
    // SAFETY: the caller's contract. A tile writes each streamed element once, and reads none.
    unsafe { copy_or_stream(level, size, axes, [to, from], true) };
    Native::fence();
}

/// # Safety
/// As [`copy_tile`]. If it `streams`, a fence must follow.
unsafe fn copy_or_stream(
    level: Level,
    size: usize,
    axes: &[Axis],
    ends: [Address; 2],
    streams: bool,
) {
    let (all, axes) = (axes, &mut PerAxis::new());
    for axis in all.iter().filter(|axis| axis.len > 1) {
        axes.push(*axis);
    }
    let mut size = size;
    if let Some(run) = axes.last()
        && run.steps[..2] == [size as isize; 2]
        && matches!(run.len * size, 2 | 4 | 8)
    {
        size *= run.len;
        axes.pop();
    }
    // SAFETY: the same bytes are reached as before, by elements of `size`.
    unsafe {
        match size {
            1 => copy_as::<u8>(level, axes, ends, streams),
            2 => copy_as::<u16>(level, axes, ends, streams),
            4 => copy_as::<u32>(level, axes, ends, streams),
            8 => copy_as::<u64>(level, axes, ends, streams),
            _ => unreachable!("no element has {size} bytes"),
        }
    }
}

/// An element size, with its 128-bit vector and its level's widest.
trait Lane: Copy {
    type Narrow<S: Simd>: SimdBase<S, Element = Self>;
    type Wide<S: Simd>: SimdBase<S, Element = Self>;

    /// [`Plane::transpose`], with the narrow vector's length.
    unsafe fn transpose<S: Simd>(simd: S, plane: Plane);
}

macro_rules! lanes {
    ($($type:ty: $narrow:ident, $wide:ident;)+) => {$(
        impl Lane for $type {
            type Narrow<S: Simd> = $narrow<S>;
            type Wide<S: Simd> = S::$wide;

            #[inline(always)]
            unsafe fn transpose<S: Simd>(simd: S, plane: Plane) {
                // SAFETY: the two functions have one contract.
                unsafe { plane.transpose::<S, Self, { 16 / size_of::<$type>() }>(simd) }
            }
        }
    )+};
}

lanes! {
    u8: u8x16, u8s;
    u16: u16x8, u16s;
    u32: u32x4, u32s;
    u64: u64x2, u64s;
}

/// # Safety
/// As [`copy_or_stream`].
unsafe fn copy_as<T: Lane>(
    level: Level,
    axes: &mut PerAxis<Axis>,
    [to, from]: [Address; 2],
    streams: bool,
) {
    let size = size_of::<T>() as isize;
    let at = [to, from, Address::NULL];
    if let Some(table) = Table::take::<T>(axes) {
        let outer = axes.pop().unwrap_or(Axis::ONCE);
        // SAFETY: the table holds the loops that it took, so all of them still run.
        return for_each_position(axes, at, &mut |[to, from, _]| unsafe {
            dispatch!(level, simd => table.copy::<_, T>(simd, outer, to, from));
        });
    }
    let columns = axes.pop().unwrap_or(Axis::ONCE);
    let stored_along = axes.iter().rposition(|axis| axis.steps[1] == size);
    let rows = match stored_along {
        Some(axis) if columns.steps[1].abs() > size => axes.remove(axis),
        _ => axes.pop().unwrap_or(Axis::ONCE),
    };
    for_each_position(axes, at, &mut |[to, from, _]| {
        let plane = Plane {
            to,
            from,
            rows,
            columns,
            streams,
            level,
        };
        // SAFETY: a plane is two of the tile's loops, at one position of the others.
        dispatch!(level, simd => unsafe { plane.copy::<_, T>(simd) });
    });
}

/// The innermost loops of a tile, flattened, when they are too short to run as loops.
struct Table {
    /// Each element's distance in the destination and in the source.
    offsets: [[isize; 2]; Self::MAX],
    len: usize,
}

impl Table {
    const MAX: usize = 64;

    /// Takes two or more short loops, such as the 3 by 4 blocks in interleaving three columns.
    #[inline(always)]
    fn take<T>(axes: &mut PerAxis<Axis>) -> Option<Self> {
        let [_, .., rows, columns] = axes[..] else {
            return None;
        };
        let len = rows.len * columns.len;
        if len > Self::MAX || rows.len.max(columns.len) * size_of::<T>() >= 32 {
            return None;
        }
        let mut offsets = [[0; 2]; Self::MAX];
        for (i, offset) in offsets[..len].iter_mut().enumerate() {
            let (row, column) = ((i / columns.len) as isize, (i % columns.len) as isize);
            *offset = [0, 1].map(|side| row * rows.steps[side] + column * columns.steps[side]);
        }
        axes.truncate(axes.len() - 2);
        Some(Self { offsets, len })
    }

    /// # Safety
    /// As [`copy_tile`], for the loop `outer` around the table's.
    #[inline(always)]
    unsafe fn copy<S: Simd, T: Lane>(&self, simd: S, outer: Axis, to: Address, from: Address) {
        let (offsets, size) = (&self.offsets[..self.len], size_of::<T>());
        let bytes = self.len * size;
        let mut done = 0;
        // Blocks that follow each other on both sides, each shuffled within itself.
        let inside = |offset: isize| (0..=(bytes - size) as isize).contains(&offset);
        if bytes <= 16
            && outer.steps[..2] == [bytes as isize; 2]
            && offsets
                .iter()
                .flatten()
                .all(|&offset| inside(offset) && offset % size as isize == 0)
            && (1..self.len).all(|i| offsets[..i].iter().all(|other| other[1] != offsets[i][1]))
        {
            let mut control = [0; 16];
            for (&[to, from], byte) in offsets.iter().flat_map(|o| (0..size).map(move |b| (o, b))) {
                control[to as usize + byte] = from as u8 + byte as u8;
            }
            let control = u8x16::load_array(simd, control);
            while (outer.len - done) * bytes >= 16 {
                // SAFETY: the blocks fill both sides with no gaps, and 16 bytes of them remain.
                // What spills into the next block is written again.
                unsafe {
                    let block: u8x16<S> = load(simd, from.step(done, bytes as isize));
                    store(
                        block.swizzle_dyn_within_blocks(control),
                        to.step(done, bytes as isize),
                    );
                }
                done += 1;
            }
        }
        for i in done..outer.len {
            let (to, from) = (to.step(i, outer.steps[0]), from.step(i, outer.steps[1]));
            for offset in offsets {
                // SAFETY: this is an element of the loops.
                unsafe { put(to.step(1, offset[0]), get::<T>(from.step(1, offset[1]))) };
            }
        }
    }
}

/// Two nested loops of a copy. Every method is unsafe as [`copy_tile`] is, and also needs the
/// layout that its comment gives.
#[derive(Clone, Copy)]
struct Plane {
    to: Address,
    from: Address,
    rows: Axis,
    columns: Axis,
    /// Whether interleaving may store around the caches.
    streams: bool,
    level: Level,
}

impl Plane {
    #[inline(always)]
    unsafe fn copy<S: Simd, T: Lane>(self, simd: S) {
        let Self { rows, columns, .. } = self;
        let size = size_of::<T>() as isize;
        let step = columns.steps[1];
        let transposed = rows.steps[1] == size && step.abs() > size;
        let zips = transposed && rows.steps[0] == columns.len as isize * size;
        let unzips = transposed && step == rows.len as isize * size;
        // SAFETY: each arm's conditions are the layout that its method needs.
        unsafe {
            match (rows.len, columns.len) {
                _ if columns.steps[0] != size => self.gather::<T>(columns.steps[0], step),
                _ if step == size => self.copy_rows(columns.len * size as usize),
                _ if step == 0 => self.fill::<T>(),
                _ if step == -size => self.gather::<T>(size, -size),
                (_, 2) if zips => self.zip::<S, T, 2>(simd),
                (_, 3) if zips => self.zip::<S, T, 3>(simd),
                (_, 4) if zips => self.zip::<S, T, 4>(simd),
                (2, _) if unzips => self.unzip::<S, T, 2>(simd),
                (3, _) if unzips => self.unzip::<S, T, 3>(simd),
                (4, _) if unzips => self.unzip::<S, T, 4>(simd),
                _ if transposed && rows.len.min(columns.len) >= T::Narrow::<S>::LEN => {
                    T::transpose(simd, self);
                }
                // One channel of an image. A constant step lets the compiler use shuffles.
                _ if step == 2 * size => self.gather::<T>(size, 2 * size),
                _ if step == 3 * size => self.gather::<T>(size, 3 * size),
                _ if step == 4 * size => self.gather::<T>(size, 4 * size),
                _ => self.gather::<T>(size, step),
            }
        }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> (Address, Address) {
        let Self { to, from, .. } = self;
        (
            to.step(row, self.rows.steps[0])
                .step(column, self.columns.steps[0]),
            from.step(row, self.rows.steps[1])
                .step(column, self.columns.steps[1]),
        )
    }

    /// Any layout; the arguments are the columns' steps.
    #[inline(always)]
    unsafe fn gather<T: Lane>(self, to_step: isize, from_step: isize) {
        for row in 0..self.rows.len {
            let (to, from) = self.at(row, 0);
            for column in 0..self.columns.len as isize {
                // SAFETY: this is an element of the plane.
                unsafe {
                    let value: T = get(Address(from.0.offset(column * from_step)));
                    put(Address(to.0.offset(column * to_step)), value);
                }
            }
        }
    }

    /// Rows are runs of `bytes` on both sides.
    #[inline(always)]
    unsafe fn copy_rows(self, bytes: usize) {
        /// Copies rows of `N` to `2 * N` bytes, each as two pieces that may overlap.
        #[inline(always)]
        unsafe fn ends<const N: usize>(plane: Plane, bytes: usize) {
            for row in 0..plane.rows.len {
                let (to, from) = plane.at(row, 0);
                for offset in [0, bytes - N] {
                    // SAFETY: `N <= bytes`, so the piece is inside the row.
                    unsafe { put(to.step(offset, 1), get::<[u8; N]>(from.step(offset, 1))) };
                }
            }
        }
        // SAFETY: each row is `bytes` long, and each arm's pieces fit and cover that.
        unsafe {
            match bytes {
                2..4 => ends::<2>(self, bytes),
                4..8 => ends::<4>(self, bytes),
                8..16 => ends::<8>(self, bytes),
                16..32 => ends::<16>(self, bytes),
                32..=64 => ends::<32>(self, bytes),
                _ => {
                    for row in 0..self.rows.len {
                        let (to, from) = self.at(row, 0);
                        to.0.copy_from_nonoverlapping(from.0, bytes);
                    }
                }
            }
        }
    }

    /// Each destination row is a run, of one source element.
    #[inline(always)]
    unsafe fn fill<T: Lane>(self) {
        /// The same for rows of a known length, which the compiler turns into shuffles.
        #[inline(always)]
        unsafe fn short<T: Lane, const N: usize>(plane: Plane) {
            for row in 0..plane.rows.len {
                let (to, from) = plane.at(row, 0);
                // SAFETY: a row has `N` elements.
                unsafe { put(to, [get::<T>(from); N]) };
            }
        }
        // SAFETY: only the rows' elements are written.
        unsafe {
            match self.columns.len {
                2 => short::<T, 2>(self),
                3 => short::<T, 3>(self),
                4 => short::<T, 4>(self),
                len => {
                    for row in 0..self.rows.len {
                        let (to, from) = self.at(row, 0);
                        let value: T = get(from);
                        for column in 0..len {
                            to.0.cast::<T>().add(column).write_unaligned(value);
                        }
                    }
                }
            }
        }
    }

    /// The destination is one run, which takes turns between `N` source runs.
    #[inline(always)]
    unsafe fn zip<S: Simd, T: Lane, const N: usize>(self, simd: S) {
        let to = self.to.0.cast::<T>();
        let from: [*mut T; N] = std::array::from_fn(|column| self.at(0, column).1.0.cast());
        let (mut done, streams) = (0, self.streams && to.addr().is_multiple_of(STREAM_ALIGN));
        // SAFETY: the sources have `rows.len` elements each, and the destination `N` times that.
        // Whole vectors keep its alignment.
        unsafe {
            macro_rules! with {
                ($vector:ty, $streams:literal) => {
                    while N.is_power_of_two() && self.rows.len - done >= <$vector>::LEN {
                        hot_loop!("interleave {} {} {}", N, size_of::<T>(), $streams as u8);
                        let mut vectors =
                            [load::<S, $vector>(simd, Address(from[0].add(done).cast())); N];
                        for (vector, from) in vectors.iter_mut().zip(from) {
                            let from = Address(from.add(done).cast());
                            *vector = load(simd, from);
                            // The hardware is slow to find several short streams in memory. The
                            // next `N` runs usually follow these.
                            if $streams {
                                Native::prefetch_l2(from.step(N, self.columns.steps[1]).0);
                            }
                        }
                        for (i, vector) in interleave(vectors).into_iter().enumerate() {
                            let to = to.add(done * N + i * <$vector>::LEN).cast();
                            if $streams {
                                Native::stream(vector.to_array(), to);
                            } else {
                                store(vector, Address(to));
                            }
                        }
                        done += <$vector>::LEN;
                    }
                };
            }
            if let Ok(from) = from[..].try_into() {
                done = Native::zip_four::<T, false>(self.level, to, from, self.rows.len);
            }
            if streams && done == 0 {
                with!(T::Wide<S>, true);
            }
            with!(T::Wide<S>, false);
            with!(T::Narrow<S>, false);
            // The compiler has its own shuffles for three.
            for row in done..self.rows.len {
                for (column, from) in from.iter().enumerate() {
                    to.add(row * N + column)
                        .write_unaligned(from.add(row).read_unaligned());
                }
            }
        }
    }

    /// The source is one run, which is deinterleaved into `N` destination runs.
    #[inline(always)]
    unsafe fn unzip<S: Simd, T: Lane, const N: usize>(self, simd: S) {
        let from = self.from.0.cast::<T>();
        let to: [*mut T; N] = std::array::from_fn(|row| self.at(row, 0).0.0.cast());
        let mut done = 0;
        // SAFETY: the destinations have `columns.len` elements each, and the source `N` times that.
        unsafe {
            macro_rules! with {
                ($vector:ty) => {
                    while N.is_power_of_two() && self.columns.len - done >= <$vector>::LEN {
                        let first = Address(from.add(done * N).cast());
                        let mut vectors = [load::<S, $vector>(simd, first); N];
                        for (i, vector) in vectors.iter_mut().enumerate().skip(1) {
                            *vector = load(simd, first.step(i, size_of::<$vector>() as isize));
                        }
                        for (to, vector) in to.iter().zip(deinterleave(vectors)) {
                            store(vector, Address(to.add(done).cast()));
                        }
                        done += <$vector>::LEN;
                    }
                };
            }
            if let Ok(to) = to[..].try_into() {
                done = Native::zip_four::<T, true>(self.level, from, to, self.columns.len);
            }
            with!(T::Wide<S>);
            with!(T::Narrow<S>);
            for column in done..self.columns.len {
                for (row, to) in to.iter().enumerate() {
                    to.add(column)
                        .write_unaligned(from.add(column * N + row).read_unaligned());
                }
            }
        }
    }

    /// Destination rows and source columns are runs of at least `N` elements: one narrow vector.
    #[inline(always)]
    unsafe fn transpose<S: Simd, T: Lane, const N: usize>(self, simd: S) {
        // The last block in each direction overlaps its neighbour.
        let starts = |len: usize| (0..len).step_by(N).map(move |start| start.min(len - N));
        // A line of each source column is used up before the next is fetched, as strides that are
        // powers of two leave the cache little room for them. Bands do the same for the destination.
        let band = 4 * N;
        for first in (0..self.rows.len).step_by(band) {
            for column in starts(self.columns.len) {
                for row in (first..self.rows.len.min(first + band)).step_by(N) {
                    let (to, from) = self.at(row.min(self.rows.len - N), column);
                    // SAFETY: the `N` by `N` block lies inside the plane.
                    unsafe {
                        let mut vectors = [load::<S, T::Narrow<S>>(simd, from); N];
                        for (i, vector) in vectors.iter_mut().enumerate().skip(1) {
                            *vector = load(simd, from.step(i, self.columns.steps[1]));
                        }
                        for (i, vector) in interleave(vectors).into_iter().enumerate() {
                            store(vector, to.step(i, self.rows.steps[0]));
                        }
                    }
                }
            }
        }
    }
}

/// The inverse of [`interleave`].
#[inline(always)]
fn deinterleave<S: Simd, V: SimdBase<S>, const N: usize>(mut vectors: [V; N]) -> [V; N] {
    for _ in 0..N.ilog2() {
        let old = vectors;
        for i in 0..N / 2 {
            (vectors[i], vectors[i + N / 2]) = old[2 * i].deinterleave(old[2 * i + 1]);
        }
    }
    vectors
}

/// # Safety
/// `from` must start a readable, initialized `T`, at any alignment.
#[inline(always)]
pub(super) unsafe fn get<T>(from: Address) -> T {
    // SAFETY: the caller's contract.
    unsafe { from.0.cast::<T>().read_unaligned() }
}

/// # Safety
/// `to` must start writable room for a `T`, at any alignment.
#[inline(always)]
pub(super) unsafe fn put<T>(to: Address, value: T) {
    // SAFETY: the caller's contract.
    unsafe { to.0.cast::<T>().write_unaligned(value) }
}

/// # Safety
/// As [`get`].
#[inline(always)]
unsafe fn load<S: Simd, V: SimdBase<S>>(simd: S, from: Address) -> V {
    // SAFETY: the caller's contract.
    V::load_array(simd, unsafe { get(from) })
}

/// # Safety
/// As [`put`].
#[inline(always)]
unsafe fn store<S: Simd, V: SimdBase<S>>(vector: V, to: Address) {
    // SAFETY: the caller's contract.
    unsafe { put(to, vector.to_array()) }
}
