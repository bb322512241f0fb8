//! Runs the method on blocks of tiles: transform the input once, then for each panel of filters
//! multiply at every point and transform back.

use std::ops::Range;

use fearless_simd::i16x32;

use super::transform::{self, CENTRE, CONSTANT_POINT, OUT, POINTS, SIDE};
use crate::arch::{Arch, Native};
use crate::buffer::{Buffer, reserved};
use crate::context::Context;
use crate::conv::job::Job;
use crate::error::Result;
use crate::gemm::{self, Columns, OutputBlock, RowQParams, Split};
use crate::simd::target::Dot;
use crate::simd::{Ints, LANES, across, each, four, hot_loop, unroll};

/// The channels that are transformed together: a unit of i16.
const CHANNELS: usize = 2 * LANES;

/// The tiles that are multiplied together, whose sums take three quarters of the registers.
const TILES: usize = 6;

/// About how many tiles share a pass over the filters. Their products stay in the L2 cache.
const BLOCK_TILES: usize = 20;

/// The units of a panel.
pub(super) const fn units<T: Dot<2>>() -> usize {
    T::REGISTER_UNITS / 8
}

/// Transformed filters.
pub(super) struct Filters {
    /// `[panel][point][pair of inputs][output][2]`.
    pub(super) values: Buffer<i16>,
    /// The sum of each filter's weights, padded to whole units.
    pub(super) sums: Vec<i32>,
    pub(super) panels: Vec<Range<usize>>,
    pub(super) inputs: usize,
}

impl Filters {
    pub(super) fn of(&self, panel: &Range<usize>) -> &[i16] {
        let each = POINTS * self.inputs.next_multiple_of(2);
        &self.values[panel.start * each..panel.end.next_multiple_of(LANES) * each]
    }
}

/// Where a tile's first output pixel is.
#[derive(Clone, Copy)]
struct Corner {
    image: usize,
    y: usize,
    x: usize,
}

/// One thread's block of tiles. Its two large arrays are written before they are read.
struct Workspace<'a, T: Dot<2>> {
    target: T,
    job: &'a Job<'a>,
    filters: &'a Filters,
    corners: Vec<Corner>,
    /// The transformed input, as `[point][tile][unit of channels]`.
    inputs: *mut i16x32<T::S>,
    /// The units from one tile to the next there, and from one point to the next.
    tile_step: usize,
    point_step: usize,
    /// One panel's products, as `[tile][point][unit of outputs]`.
    products: *mut Ints<T::S>,
}

/// # Safety
/// As [`Job`] says, and no panel may be wider than [`units`].
pub(super) unsafe fn run<T: Dot<2>>(
    target: T,
    cx: &Context,
    op: &'static str,
    filters: &Filters,
    job: &Job,
) -> Result<()> {
    let [height, width] = job.slides.map(|slide| slide.output);
    let (down, across) = (height.div_ceil(OUT), width.div_ceil(OUT));
    let tiles = job.rows.len() / (height * width) * down * across;
    let workers = gemm::workers_for(cx, &[tiles, 2 * POINTS, filters.inputs, filters.sums.len()]);
    let split = Split::new(workers, tiles, filters.panels.len(), BLOCK_TILES, TILES);
    let (most, tile_step) = (split.block_rows(), filters.inputs.div_ceil(CHANNELS));
    // An odd number of lines keeps the points from sharing cache sets.
    let point_step = (most * tile_step) | 1;

    cx.try_share(workers, split.tasks(), &|tasks| {
        let mut inputs = reserved(op, POINTS * point_step)?;
        let mut products = reserved(op, most * POINTS * units::<T>())?;
        let mut workspace = Workspace {
            target,
            job,
            filters,
            corners: reserved(op, most)?,
            inputs: inputs.as_mut_ptr(),
            tile_step,
            point_step,
            products: products.as_mut_ptr(),
        };
        let mut held = 0..0;
        for (block, panels) in tasks.map(|task| split.task(task)) {
            if block != held {
                workspace.corners.clear();
                workspace.corners.extend(block.clone().map(|tile| Corner {
                    image: tile / across / down,
                    y: tile / across % down * OUT,
                    x: tile % across * OUT,
                }));
                // SAFETY: the arrays have room for the largest block.
                unsafe { workspace.transform_input() };
                held = block;
            }
            for panel in &filters.panels[panels] {
                // SAFETY: so they have for the widest panel, and the input is transformed. The
                // tasks partition the tiles and the panels, and so the job's rows and columns.
                unsafe {
                    match panel.len().div_ceil(LANES) {
                        4 if const { units::<T>() >= 4 } => workspace.convolve::<4>(panel),
                        2 if const { units::<T>() >= 2 } => workspace.convolve::<2>(panel),
                        _ => workspace.convolve::<1>(panel),
                    }
                }
            }
        }
        Ok(())
    })
}

impl<T: Dot<2>> Workspace<'_, T> {
    /// # Safety
    /// `inputs` must have room for the block.
    unsafe fn transform_input(&self) {
        let (nhwc, [vertical, horizontal]) = (self.job.nhwc, self.job.slides);
        let padding = vec![nhwc.qparams.zero as u8; self.tile_step * CHANNELS];
        // Channels are read in whole units. Where that would pass the end, a longer copy stands in.
        let safe = nhwc.codes.len().saturating_sub(padding.len());
        let end = [&nhwc.codes[safe..], &padding].concat();
        let pixel = |offset: usize| match offset.checked_sub(safe) {
            None => nhwc.codes[offset..].as_ptr(),
            Some(offset) => end[offset..].as_ptr(),
        };
        self.target.vectorize(
            #[inline(always)]
            || {
                let (simd, point_step) = (self.target.simd(), self.point_step);
                for (tile, corner) in self.corners.iter().enumerate() {
                    let mut pixels = [[padding.as_ptr(); SIDE]; SIDE];
                    let last = vertical.pixel(corner.y, SIDE - 1).zip(horizontal.pixel(corner.x, SIDE - 1));
                    let first = vertical.pixel(corner.y, 0).zip(horizontal.pixel(corner.x, 0));
                    if let Some((y, x)) = first
                        && last.is_some_and(|(y, x)| nhwc.offset(corner.image, y, x) < safe)
                    {
                        let start = nhwc.codes.as_ptr().wrapping_add(nhwc.offset(corner.image, y, x));
                        across!(i < POINTS => pixels[i / SIDE][i % SIDE] = start.wrapping_add(nhwc.offset(0, i / SIDE, i % SIDE)));
                    } else {
                        for (tap, line) in pixels.iter_mut().enumerate() {
                            let Some(y) = vertical.pixel(corner.y, tap) else { continue };
                            for (tap, codes) in line.iter_mut().enumerate() {
                                if let Some(x) = horizontal.pixel(corner.x, tap) {
                                    *codes = pixel(nhwc.offset(corner.image, y, x));
                                }
                            }
                        }
                    }
                    for unit in 0..self.tile_step {
                        // SAFETY: every pixel has this unit of channels, and `inputs` has its place.
                        unsafe {
                            let lines = each!([0 1 2 3 4 5], |y| transform::input(each!([0 1 2 3 4 5], |x| {
                                Native::codes_to_i16(simd, pixels[y][x].cast::<[u8; CHANNELS]>().add(unit).read())
                            })));
                            let to = self.inputs.add(tile * self.tile_step + unit);
                            unroll!(x < SIDE => {
                                let mut column = transform::input(each!([0 1 2 3 4 5], |y| lines[y][x]));
                                if x == CONSTANT_POINT % SIDE {
                                    column[CONSTANT_POINT / SIDE] -= 36 * i16::from(CENTRE);
                                }
                                unroll!(y < SIDE => to.add((y * SIDE + x) * point_step).write(column[y]));
                            });
                        }
                    }
                }
            },
        );
    }

    /// Writes the block's pixels of one panel.
    ///
    /// # Safety
    /// The input must be transformed, and `products` have room. The panel must be `V` units wide,
    /// and those elements of the output this thread's to write.
    unsafe fn convolve<const V: usize>(&self, panel: &Range<usize>) {
        // SAFETY: the caller's contract.
        unsafe {
            self.multiply::<V>(self.filters.of(panel));
            self.transform_output::<V>(panel);
        }
    }

    /// # Safety
    /// As [`convolve`](Self::convolve).
    unsafe fn multiply<const V: usize>(&self, filters: &[i16]) {
        self.target.vectorize(
            #[inline(always)]
            || {
                let (count, pairs) = (self.corners.len(), self.filters.inputs.div_ceil(2));
                // Each pass over a point's filters prefetches its share of the next point's.
                let pace = (V * size_of::<T::Unit>()).div_ceil(count.div_ceil(TILES));
                for (point, filters) in filters.chunks_exact(pairs * V * 2 * LANES).enumerate() {
                    let (mut done, mut next) = (0, filters.as_ptr_range().end.cast::<u8>());
                    macro_rules! heights {
                        ($($height:literal)+) => {$(
                            // Two fours keep the multipliers busier than a six and a two.
                            while count - done >= $height && ($height, count - done) != (6, 8) {
                                // SAFETY: the block has these tiles.
                                unsafe { self.tiles::<$height, V>(point, done, filters, (next, pace)) };
                                (done, next) = (done + $height, next.wrapping_add(pairs * pace));
                            }
                        )+};
                    }
                    heights!(6 4 2 1);
                }
            },
        );
    }

    /// Sets the products at `point` of `R` tiles from `first` on.
    ///
    /// # Safety
    /// As [`convolve`](Self::convolve), and the block must have those tiles.
    #[inline(always)]
    unsafe fn tiles<const R: usize, const V: usize>(
        &self,
        point: usize,
        first: usize,
        filters: &[i16],
        (next, pace): (*const u8, usize),
    ) {
        let (target, weights) = (self.target, filters.as_ptr().cast::<[T::Unit; V]>());
        let mut sums = [[target.splat(0); V]; R];
        // SAFETY: the caller's contract; the filters have no more pairs than the tiles have.
        unsafe {
            let mut rows = [std::ptr::null::<i32>(); R];
            unroll!(r < R => rows[r] = self.inputs.add(point * self.point_step + (first + r) * self.tile_step).cast());
            for pair in 0..filters.len() / (V * 2 * LANES) {
                hot_loop!("winograd {}", R);
                unroll!(line < V.div_ceil(2) => Native::prefetch_l2(next.wrapping_add(pair * pace + 64 * line)));
                let weights = weights.add(pair).read_unaligned();
                unroll!(r < R => {
                    let inputs = target.splat(rows[r].add(pair).read());
                    unroll!(v < V => sums[r][v] = target.add(sums[r][v], inputs, weights[v]));
                });
            }
            let to = self.products.add((first * POINTS + point) * V);
            unroll!(r < R => unroll!(v < V => to.add(r * POINTS * V + v).write(target.ints(sums[r][v]))));
        }
    }

    /// # Safety
    /// As [`convolve`](Self::convolve), and the panel's products must be set.
    unsafe fn transform_output<const V: usize>(&self, panel: &Range<usize>) {
        let (job, [height, width]) = (self.job, self.job.slides.map(|slide| slide.output));
        let mut output = OutputBlock::new(
            job.epilogue,
            job.rows.start,
            RowQParams::Same(job.nhwc.qparams),
        );
        output.set_columns(Columns {
            range: panel.clone(),
            sums: &self.filters.sums[panel.start..],
            zeros: None,
        });
        self.target.vectorize(
            #[inline(always)]
            || {
                let simd = self.target.simd();
                let [start] = output.compensation::<T::S, V>(simd, CENTRE).rows(0);
                let (mut sums, mut rows) = ([start; OUT * OUT], [0; OUT * OUT]);
                for (tile, corner) in self.corners.iter().enumerate() {
                    for v in 0..V {
                        // SAFETY: the caller's contract.
                        let lines = each!([0 1 2 3 4 5], |y| transform::output(each!([0 1 2 3 4 5], |x| unsafe {
                            self.products.add((tile * POINTS + y * SIDE + x) * V + v).read()
                        })));
                        let _ = four!(|x| {
                            let column = transform::output(each!([0 1 2 3 4 5], |y| lines[y][x]));
                            let _ = four!(|y| sums[y * OUT + x][v] = transform::unscale(column[y]) + start[v]);
                        });
                    }
                    let first = (corner.image * height + corner.y) * width + corner.x;
                    let (down, across) = (OUT.min(height - corner.y), OUT.min(width - corner.x));
                    for (i, row) in rows.iter_mut().enumerate() {
                        *row = first + i / OUT * width + i % OUT;
                    }
                    // SAFETY: these are the tile's pixels that exist.
                    unsafe {
                        if across == OUT {
                            output.finish(simd, &rows[..down * OUT], &sums);
                        } else {
                            for line in (0..down).map(|y| y * OUT) {
                                output.finish(simd, &rows[line..][..across], &sums[line..]);
                            }
                        }
                    }
                }
            },
        );
    }
}
