//! Exact 3x3 convolution by Winograd's F(4x4, 3x3): 36 products a channel for 16 pixels, not 144.
//!
//! The products are of i16, at half the rate of 8-bit dot products, so this can pass their peak by
//! up to a factor of two. The price is 8 bytes a weight. [`transform`] has the arithmetic.

mod block;
mod transform;

use std::ops::Range;

use super::job::Job;
use super::window::Conv2dOptions;
use crate::arch::{AnyKernels, Kernels, with_kernels};
use crate::buffer::{Buffer, reserved, zeroed};
use crate::context::Context;
use crate::error::Result;
use crate::gemm::microkernel;
use crate::simd::LANES;
use block::Filters;
use transform::{HEAVIEST, POINTS, SIDE};

/// The most inputs times outputs, at which the filters take 4.7 MB.
const MAX_FILTERS: usize = 256 * 256;

pub(super) struct Winograd {
    kernels: AnyKernels,
    filters: Filters,
}

impl Winograd {
    /// Whether this is exact for `weights`, which are `[outputs][taps][inputs]`, and the faster way.
    pub(super) fn suits(
        cx: &Context,
        weights: &[i8],
        [outputs, inputs, height, width]: [usize; 4],
        options: &Conv2dOptions,
    ) -> bool {
        let plain = (options.stride, options.dilation, options.groups) == ([1, 1], [1, 1], 1);
        // With few channels the transforms outweigh the saving. With many, the filters come from
        // memory too slowly for the small images that they meet.
        let sized = inputs >= 32 && outputs >= 32 && outputs <= MAX_FILTERS / inputs;
        let light = |filter: &[i8]| {
            filter
                .iter()
                .map(|w| u32::from(w.unsigned_abs()))
                .sum::<u32>()
                < HEAVIEST
        };
        units(cx.kernels()) > 0
            && (height, width) == (3, 3)
            && plain
            && sized
            && weights.chunks(9 * inputs).all(light)
    }

    /// `weights` is `[outputs][kernel column][kernel line][inputs]`, and must [suit](Self::suits).
    pub(super) fn new(
        cx: &Context,
        op: &'static str,
        weights: &[i8],
        inputs: usize,
    ) -> Result<Self> {
        let (outputs, pairs) = (weights.len() / (9 * inputs), inputs.div_ceil(2));
        let padded = outputs.next_multiple_of(LANES);
        let mut filters = Filters {
            values: Buffer::try_new(op, &[padded, POINTS, 2 * pairs])?,
            sums: zeroed(op, padded)?,
            panels: reserved(op, padded / LANES)?,
            inputs,
        };
        filters
            .panels
            .extend(microkernel::panels(outputs, units(cx.kernels()) * LANES));
        for (sum, filter) in filters.sums.iter_mut().zip(weights.chunks(9 * inputs)) {
            *sum = filter.iter().map(|&weight| i32::from(weight)).sum();
        }
        let (mut parts, mut rest) = (reserved(op, filters.panels.len())?, &mut filters.values[..]);
        for panel in &filters.panels {
            let len = panel.len().next_multiple_of(LANES) * POINTS * 2 * pairs;
            parts.extend(rest.split_off_mut(..len).map(|values| (panel, values)));
        }
        cx.try_share_chunks(
            cx.workers_for(64 * weights.len()),
            &mut parts,
            1,
            |_, part| {
                let (panel, values) = &mut part[0];
                for (input, output) in (0..inputs)
                    .flat_map(|input| (*panel).clone().map(move |output| (input, output)))
                {
                    let tap = |x: usize, y: usize| {
                        weights[((output * 3 + x) * 3 + y) * inputs + input].into()
                    };
                    let columns =
                        [0, 1, 2].map(|x| transform::filter([0, 1, 2].map(|y| tap(x, y))));
                    for y in 0..SIDE {
                        for (x, value) in transform::filter(columns.map(|column| column[y]))
                            .into_iter()
                            .enumerate()
                        {
                            values[place(panel, pairs, [output, y * SIDE + x, input])] = value;
                        }
                    }
                }
                Ok(())
            },
        )?;
        Ok(Self {
            kernels: cx.kernels(),
            filters,
        })
    }

    /// The weights again, as [`new`](Self::new) took them.
    pub(super) fn unpack(&self, op: &'static str) -> Result<Vec<i8>> {
        let Filters { panels, inputs, .. } = &self.filters;
        let mut weights = zeroed(op, panels.last().map_or(0, |last| last.end) * 9 * inputs)?;
        for panel in panels {
            let values = self.filters.of(panel);
            for (input, output) in
                (0..*inputs).flat_map(|input| panel.clone().map(move |output| (input, output)))
            {
                let value =
                    |point| values[place(panel, inputs.div_ceil(2), [output, point, input])];
                let lines: [_; SIDE] = std::array::from_fn(|y| {
                    transform::unfilter(std::array::from_fn(|x| value(y * SIDE + x)))
                });
                for x in 0..3 {
                    for (y, weight) in transform::unfilter(lines.map(|line| line[x]))
                        .into_iter()
                        .enumerate()
                    {
                        weights[((output * 3 + x) * 3 + y) * inputs + input] = weight as i8;
                    }
                }
            }
        }
        Ok(weights)
    }

    pub(super) fn bytes(&self) -> usize {
        let Filters {
            values,
            sums,
            panels,
            ..
        } = &self.filters;
        size_of_val(&values[..]) + size_of_val(&sums[..]) + size_of_val(&panels[..])
    }

    pub(super) fn describe(&self, names: &mut Vec<&'static str>) {
        names.push("winograd");
    }

    /// # Safety
    /// As [`Job`] says.
    pub(super) unsafe fn run(&self, cx: &Context, op: &'static str, job: &Job) -> Result<()> {
        // SAFETY: the caller's contract, and the panels are no wider than this target's.
        unsafe { with_kernels!(self.kernels, kernels => self.run_on(kernels, cx, op, job)) }
    }

    /// # Safety
    /// As [`block::run`].
    #[inline(always)]
    unsafe fn run_on<K: Kernels<KR>, const KR: usize>(
        &self,
        kernels: K,
        cx: &Context,
        op: &'static str,
        job: &Job,
    ) -> Result<()> {
        if const { K::WINOGRAD } {
            // SAFETY: the caller's contract.
            unsafe { block::run(kernels.target(), cx, op, &self.filters, job) }
        } else {
            unreachable!("`suits` refuses this instruction set")
        }
    }
}

/// The units of a panel, which is none if the instruction set does not take this method.
fn units(any: AnyKernels) -> usize {
    fn of<K: Kernels<KR>, const KR: usize>(_: K) -> usize {
        usize::from(K::WINOGRAD) * block::units::<K::Target>()
    }
    with_kernels!(any, kernels => of(kernels))
}

/// Where a transformed weight lies in its panel.
#[inline(always)]
fn place(panel: &Range<usize>, pairs: usize, [output, point, input]: [usize; 3]) -> usize {
    let row = (point * pairs + input / 2) * panel.len().next_multiple_of(LANES);
    (row + output - panel.start) * 2 + input % 2
}
