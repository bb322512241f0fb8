//! Scatter and interleave.

use fastrand::Rng;
use quantlane::{Index, ScatterMode, bf16, f16};

use super::any_type;
use crate::support::{Tensor, Value, assert_array, contexts};

pub fn scatter(rng: &mut Rng, shape: &[usize]) {
    fn check<T: Value, I: Value + Index + Into<i64> + TryFrom<i64>>(
        rng: &mut Rng,
        shape: &[usize],
    ) {
        let dim = rng.usize(..shape.len());
        let len = shape[dim];
        let most = if rng.u8(..4) == 0 && shape.iter().product::<usize>() < 100 * len {
            600
        } else {
            2 * len
        };
        let count = if len == 0 { 0 } else { rng.usize(..=most) };
        let mode = [
            ScatterMode::Overwrite,
            ScatterMode::Add,
            ScatterMode::ZeroThenAdd,
            ScatterMode::Min,
            ScatterMode::Max,
            ScatterMode::Mul,
        ][rng.usize(..6)];

        let index_shape = &[count, 1][..rng.usize(1..=2)];
        let mut index = Tensor::<I>::readable(rng, index_shape);
        for entry in index.data.iter_mut().filter(|_| len > 0) {
            let mut draws = std::iter::repeat_with(|| rng.i64(-(len as i64)..len as i64));
            *entry = draws.find_map(|slice| I::try_from(slice).ok()).unwrap();
        }
        let mut updates_shape = shape.to_vec();
        updates_shape[dim] = count;
        let updates = Tensor::<T>::readable(rng, &updates_shape);
        let (x, out) = (
            Tensor::<T>::readable(rng, shape),
            Tensor::<T>::writable(rng, shape),
        );

        let inner: usize = shape[dim + 1..].iter().product();
        let slices = Vec::from_iter(
            index
                .values()
                .into_iter()
                .map(|i| i.into().rem_euclid(len as i64) as usize),
        );
        let target =
            |i: usize| (i / inner / count * len + slices[i / inner % count]) * inner + i % inner;
        let naive = |mut x: Vec<T>| {
            let updates = updates.values();
            if mode == ScatterMode::ZeroThenAdd {
                (0..updates.len()).for_each(|i| x[target(i)] = T::default());
            }
            for (i, update) in updates.into_iter().enumerate() {
                let (old, nan) = (x[target(i)], update.partial_cmp(&update).is_none());
                x[target(i)] = match mode {
                    ScatterMode::Overwrite => update,
                    ScatterMode::Min if update < old || nan => update,
                    ScatterMode::Max if update > old || nan => update,
                    ScatterMode::Min | ScatterMode::Max => old,
                    ScatterMode::Mul => old.product(update),
                    _ => old.plus(update),
                };
            }
            x
        };
        let (expected, in_place) = (naive(x.values()), naive(out.values()));

        for cx in contexts() {
            let (x, index, updates) = (x.view(), index.view(), updates.view());
            assert_array(
                quantlane::scatter(&cx, &x, dim, &index, &updates, mode).unwrap(),
                shape,
                &expected,
            );
            out.expect_write(&expected, |mut out| {
                quantlane::scatter_into(&cx, &x, dim, &index, &updates, mode, &mut out)
            });
            out.expect_write(&in_place, |mut x| {
                quantlane::scatter_inplace(&cx, &mut x, dim, &index, &updates, mode)
            });
        }
    }
    let shape = if shape.is_empty() { &[1] } else { shape };
    any_type!(check, rng, shape:
        [f32, i64] [f32, u32] [f64, i32] [f16, i64] [bf16, u8] [u8, i32] [i16, u8] [i32, u32] [i64, i64]);
}

pub fn interleave(rng: &mut Rng, shape: &[usize]) {
    fn check<T: Value>(rng: &mut Rng, shape: &[usize]) {
        let [batch @ .., rows, columns] = shape else {
            unreachable!()
        };
        let (rows, groups, width) = (*rows, rows.div_ceil(4), 4 * columns);
        let packed_shape = [batch, &[groups, width]].concat();
        let place = |i: usize| {
            let (matrix, row, column) = (i / columns / rows, i / columns % rows, i % columns);
            (matrix * groups + row / 4) * width + 4 * column + row % 4
        };

        let (x, plain_out) = (
            Tensor::<T>::readable(rng, shape),
            Tensor::writable(rng, shape),
        );
        let packed = Tensor::<T>::readable(rng, &packed_shape);
        let packed_out = Tensor::writable(rng, &packed_shape);
        let packed_values = packed.values();
        let mut interleaved = vec![T::default(); packed_values.len()];
        x.values()
            .into_iter()
            .enumerate()
            .for_each(|(i, x)| interleaved[place(i)] = x);
        let unpacked = Vec::from_iter((0..shape.iter().product()).map(|i| packed_values[place(i)]));

        for cx in contexts() {
            let (x, packed) = (x.view(), packed.view());
            assert_array(
                quantlane::interleave_4x4(&cx, &x).unwrap(),
                &packed_shape,
                &interleaved,
            );
            packed_out.expect_write(&interleaved, |mut out| {
                quantlane::interleave_4x4_into(&cx, &x, &mut out)
            });
            assert_array(
                quantlane::deinterleave_4x4(&cx, &packed, rows).unwrap(),
                shape,
                &unpacked,
            );
            plain_out.expect_write(&unpacked, |mut out| {
                quantlane::deinterleave_4x4_into(&cx, &packed, rows, &mut out)
            });
        }
    }
    let shape = &[&[5, 3][shape.len().min(2)..], shape].concat();
    any_type!(check, rng, shape: [u8] [i16] [f32] [i64]);
}
