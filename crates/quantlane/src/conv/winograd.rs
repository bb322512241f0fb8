//! 3x3 convolution on AVX2, by Winograd's F(2x2, 3x3) in integers.
//!
//! Each 2x2 tile of output takes 16 products a channel in place of 36. The usual filter transform
//! has halves in it; doubled on both axes it is integral, and the result is exactly four times the
//! true sum. Transformed codes lie within ±1020 and filters within ±1152, so both fit i16, and
//! `vpmaddwd` multiplies them with no saturation.
//!
//! CPUs with a dot-product instruction gain more from staying in 8 bits, and do not use this.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::ops::{Add, Range, Sub};

use fearless_simd::prelude::*;
use fearless_simd::{Avx2, i16x16, i32x8, kernel, u8x16};

use super::Job;
use crate::buffer::{Buffer, zeros};
use crate::error::Result;
use crate::gemm::tile::{PANEL, add_pairs};
use crate::gemm::{self, Epilogue, Row, Split, Sums};
use crate::simd::{BLOCK, Block, Level, four, load, store};
use crate::{Context, Conv2dOptions, Isa};

/// The points of a transformed 4x4 tile.
const POINTS: usize = 16;

/// The channels of one vector, to which the input's are padded.
const LANES: usize = 16;

/// The tiles of a block. Their products at all points of a panel fill most of the L1 cache.
const TILES: usize = 24;

/// Transformed filters, as `[panel][point][pair of channels][column][2]`.
pub(super) struct Winograd {
    avx2: Avx2,
    filters: Buffer<i16>,
    sums: Vec<i32>,
    inputs: usize,
    outputs: usize,
}

impl Winograd {
    /// The token to pack with, if this is the faster way to run weights of `shape`.
    pub(super) fn suits(
        cx: &Context,
        [outputs, inputs, height, width]: [usize; 4],
        options: &Conv2dOptions,
    ) -> Option<Avx2> {
        let plain = (options.stride, options.dilation, options.groups) == ([1, 1], [1, 1], 1);
        // With few channels the transforms outweigh the saving. With many, the filters, which grow
        // to 3.6 bytes a weight, come from memory too slowly for the small images they meet.
        // At most 1024 inputs also keeps four times the sum in i32: 4 * 9 * 1024 * 255 * 128 < 2^31.
        let sized = (16..=1024).contains(&inputs) && outputs >= 16 && outputs <= 256 * 256 / inputs;
        match cx.level() {
            Level::Avx2(avx2)
                if cx.isa() == Isa::Avx2 && (height, width) == (3, 3) && plain && sized =>
            {
                Some(avx2)
            }
            _ => None,
        }
    }

    /// `weights` is `[outputs][3][3][inputs]`.
    pub(super) fn new(op: &'static str, avx2: Avx2, weights: &[i8], inputs: usize) -> Result<Self> {
        let outputs = weights.len() / (9 * inputs);
        let lens = [
            outputs.next_multiple_of(PANEL),
            POINTS,
            inputs.next_multiple_of(LANES),
        ];
        let mut packed = Self {
            avx2,
            filters: Buffer::try_new(op, &lens)?,
            sums: zeros(op, outputs.next_multiple_of(BLOCK))?,
            inputs,
            outputs,
        };
        let spread = |[a, b, c]: [i16; 3]| [2 * a, a + b + c, a - b + c, 2 * c];
        for (output, weights) in weights.chunks(9 * inputs).enumerate() {
            packed.sums[output] = weights.iter().map(|&weight| i32::from(weight)).sum();
            for input in 0..inputs {
                let rows = [0, 3, 6].map(|row| {
                    spread([0, 1, 2].map(|x| weights[(row + x) * inputs + input].into()))
                });
                for x in 0..4 {
                    for (y, value) in spread(rows.map(|row| row[x])).into_iter().enumerate() {
                        let place = packed.place(output, 4 * y + x, input);
                        packed.filters[place] = value;
                    }
                }
            }
        }
        Ok(packed)
    }

    fn depth(&self) -> usize {
        self.inputs.next_multiple_of(LANES)
    }

    fn place(&self, output: usize, point: usize, input: usize) -> usize {
        let plane = (output / PANEL * POINTS + point) * self.depth() * PANEL;
        plane + (input / 2 * PANEL + output % PANEL) * 2 + input % 2
    }

    /// The weights again.
    pub(super) fn unpack(&self) -> Vec<i8> {
        let gather = |[a, b, c, d]: [i16; 4]| [a / 2, (b - c) / 2, d / 2];
        let weight = |i: usize| {
            let (output, tap, input) = (i / self.inputs / 9, i / self.inputs % 9, i % self.inputs);
            let row = |y: usize| {
                gather([0, 1, 2, 3].map(|x| self.filters[self.place(output, 4 * y + x, input)]))
            };
            gather([0, 1, 2, 3].map(|y| row(y)[tap % 3]))[tap / 3] as i8
        };
        (0..self.outputs * 9 * self.inputs).map(weight).collect()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.filters[..]) + size_of_val(&self.sums[..])
    }

    /// # Safety
    /// As [`Job`] says.
    pub(super) unsafe fn run(&self, cx: &Context, job: &Job) {
        let ([vertical, horizontal], depth, avx2) = (job.slides, self.depth(), self.avx2);
        let across = horizontal.output.div_ceil(2);
        let tiles = vertical.output.div_ceil(2) * across;
        let workers = gemm::workers_for(cx, &[tiles, POINTS, depth, self.outputs]);
        // A little over `TILES` beats one more pass over the filters.
        let split = Split::new(workers, tiles, self.outputs, TILES + 6, 6);
        let most = split.block_rows().min(tiles);
        let epilogue = Epilogue {
            finish: job.finish,
            grid: job.grid,
            first: 0,
            column_sums: &self.sums,
        };

        cx.share(workers, split.tasks(), &|tasks| {
            // The odd line keeps the points' planes from sharing cache sets.
            let plane = most * depth + 32;
            let mut inputs = Buffer::<i16>::new(POINTS * plane);
            let mut products = Buffer::<i32>::new(most * POINTS * PANEL);
            let mut sums = Sums::new(4 * most);
            // The pixels that exist, and which of them each tile has.
            let (mut rows, mut present) = (Vec::<Row>::new(), Vec::new());
            let mut current = 0..0;
            for (block, strips) in tasks.map(|task| split.task(task)) {
                if block != current {
                    rows.clear();
                    present.clear();
                    for tile in block.clone() {
                        present.push(four!(|i| {
                            let (y, x) = (tile / across * 2 + i / 2, tile % across * 2 + i % 2);
                            let exists = y < vertical.output && x < horizontal.output;
                            rows.extend(exists.then(|| job.row(y * horizontal.output + x)));
                            exists
                        }));
                    }
                    avx2.vectorize(
                        #[inline(always)]
                        || transform_input(avx2, job, block.clone(), depth, &mut inputs, plane),
                    );
                    current = block.clone();
                }
                for strip in strips {
                    let columns = strip * BLOCK..self.outputs.min((strip + 1) * BLOCK);
                    let sums = sums.rows(rows.len());
                    let products = &mut products
                        .as_chunks_mut::<PANEL>()
                        .0
                        .as_chunks_mut::<POINTS>()
                        .0[..block.len()];
                    for half in 0..columns.len().div_ceil(PANEL) {
                        for point in 0..POINTS {
                            let filters =
                                &self.filters[self.place(columns.start + half * PANEL, point, 0)..];
                            multiply(
                                avx2,
                                &inputs[point * plane..],
                                &filters[..depth * PANEL],
                                products,
                                point,
                            );
                        }
                        avx2.vectorize(
                            #[inline(always)]
                            || transform_output(avx2, products, &present, sums, half),
                        );
                    }
                    // SAFETY: the tiles partition the job's rows, and the tasks partition the tiles
                    // and the columns.
                    unsafe { epilogue.store(cx.level(), sums, &rows, columns) };
                }
            }
        });
    }
}

/// One axis of the input transform.
#[inline(always)]
fn spread<V: Copy + Add<Output = V> + Sub<Output = V>>([a, b, c, d]: [V; 4]) -> [V; 4] {
    [a - c, b + c, c - b, b - d]
}

/// One axis of the output transform.
#[inline(always)]
fn fold<V: Copy + Add<Output = V> + Sub<Output = V>>([a, b, c, d]: [V; 4]) -> [V; 2] {
    [a + b + c, b - c - d]
}

/// Writes `tiles` to `inputs` as `[point][tile][channel]`, the points `plane` apart.
#[inline(always)]
fn transform_input(
    avx2: Avx2,
    job: &Job,
    tiles: Range<usize>,
    depth: usize,
    inputs: &mut [i16],
    plane: usize,
) {
    let (image, [vertical, horizontal]) = (job.image, job.slides);
    let across = horizontal.output.div_ceil(2);
    let padding = i16x16::splat(avx2, image.coding.zero as i16);
    for (slot, tile) in tiles.enumerate() {
        let ys = four!(|tap| vertical.pixel(tile / across * 2, tap));
        let xs = four!(|tap| horizontal.pixel(tile % across * 2, tap));
        for channel in (0..depth).step_by(LANES) {
            let rows = four!(|y| spread(four!(|x| match ys[y].zip(xs[x]) {
                Some((y, x)) => widen(avx2, image.codes_at(image.offset(y, x) + channel)),
                None => padding,
            })));
            let at = slot * depth + channel;
            let _ = four!(|x| {
                let column = spread(four!(|y| rows[y][x]));
                let _ = four!(|y| store(column[y], &mut inputs[(4 * y + x) * plane + at..], 0));
            });
        }
    }
}

kernel!(
    #[inline(always)]
    fn widen(avx2: Avx2, codes: [u8; LANES]) -> i16x16<Avx2> {
        _mm256_cvtepu8_epi16(u8x16::load_array(avx2, codes).into()).simd_into(avx2)
    }
);

/// The products of one tile: for each point, a panel's columns.
type Products = [[i32; PANEL]; POINTS];

/// Turns each tile's products into one `half` of the sums of the pixels that it has.
#[inline(always)]
fn transform_output(
    avx2: Avx2,
    products: &[Products],
    present: &[[bool; 4]],
    sums: &mut [Block<i32>],
    half: usize,
) {
    let mut first = 0;
    for (products, present) in products.iter().zip(present) {
        let mut row = first;
        for vector in 0..PANEL / 8 {
            let rows = four!(|y| fold(four!(|x| load::<_, i32x8<_>>(
                avx2,
                &products[4 * y + x],
                vector
            ))));
            let columns = [fold(four!(|y| rows[y][0])), fold(four!(|y| rows[y][1]))];
            row = first;
            let _ = four!(|i| if present[i] {
                store(
                    columns[i % 2][i / 2] >> 2,
                    &mut sums[row],
                    2 * half + vector,
                );
                row += 1;
            });
        }
        first = row;
    }
}

kernel!(
    /// Sets `point` of each tile's products to its row of `inputs` times `filters`.
    fn multiply(
        avx2: Avx2,
        inputs: &[i16],
        filters: &[i16],
        products: &mut [Products],
        point: usize,
    ) {
        let filters = filters.as_chunks::<{ 2 * PANEL }>().0;
        let mut done = 0;
        macro_rules! sweep {
            ($($height:literal)+) => {$(
                while products.len() - done >= $height {
                    let sums = tile::<$height>(&inputs[done * 2 * filters.len()..], filters);
                    for (products, sums) in products[done..].iter_mut().zip(sums) {
                        products[point] = bytemuck::cast(sums);
                    }
                    done += $height;
                }
            )+};
        }
        sweep!(6 4 2 1);
    }
);

#[inline]
#[target_feature(enable = "avx2")]
fn tile<const R: usize>(inputs: &[i16], filters: &[[i16; 2 * PANEL]]) -> [[__m256i; 2]; R] {
    let depth = 2 * filters.len();
    assert!(inputs.len() >= R * depth);
    let mut sums = [[_mm256_setzero_si256(); 2]; R];
    for (quad, filters) in filters.as_chunks::<2>().0.iter().enumerate() {
        for (pair, filters) in filters.iter().enumerate() {
            // The next point's filters.
            _mm_prefetch::<_MM_HINT_T0>(filters.as_ptr().wrapping_add(depth * PANEL).cast());
            // SAFETY: the pair is within each row, by the assertion.
            unsafe {
                add_pairs(
                    &mut sums,
                    inputs.as_ptr().add(4 * quad + 2 * pair),
                    depth,
                    bytemuck::cast(*filters),
                )
            };
        }
    }
    sums
}
