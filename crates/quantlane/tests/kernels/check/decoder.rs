//! What a decoder needs: close to an f64 reference, and the same bits in every context.

use fastrand::Rng;
use quantlane::{AttentionOptions, Context, KvCache, QEmbedding, QLinear, QWeights, Rope, View};

use super::transformer::{assert_close_everywhere, moderate, wide};
use super::weights::Kind;
use crate::support::{Tensor, assert_array, assert_same, contexts, packed, pick};

pub fn rms_norm(rng: &mut Rng, shape: &[usize]) {
    let shape = if shape.is_empty() { &[1] } else { shape };
    let len = shape[shape.len() - 1];
    let (x, weight) = (moderate(rng, shape, 4.0), moderate(rng, &[len], 1.0));
    let (weights, mut expected) = (wide(&weight), Vec::new());
    for row in wide(&x).chunks(len.max(1)) {
        let root = (row.iter().map(|x| x * x).sum::<f64>() / len as f64 + 0.01).sqrt();
        expected.extend(
            row.iter()
                .zip(&weights)
                .map(|(x, weight)| x / root * weight),
        );
    }
    let tolerance = 4e-6 + len as f64 / 32.0 * f64::from(f32::EPSILON);
    assert_close_everywhere(shape, &expected, tolerance, |cx| {
        quantlane::rms_norm(cx, &x.view(), &weight.view(), 0.01)
    });
}

pub fn rope(rng: &mut Rng, shape: &[usize]) {
    let (heads, pairs, interleaved) = (rng.usize(..4), rng.usize(1..=40), rng.bool());
    let shape = [shape.iter().sum::<usize>() % 700, heads * pairs * 2];
    let (start, base) = (
        pick(rng, &[0, 7, 100_000, (1 << 24) - 700]),
        pick(rng, &[1.0, 1e4, 5e5]),
    );
    let rope = Rope::new(2 * pairs, base)
        .unwrap()
        .with_interleaved(interleaved);
    let x = moderate(rng, &shape, 1.0);
    let mut expected = wide(&x);
    for (pair, &frequency) in rope.frequencies().iter().enumerate() {
        assert!((f64::from(frequency) * base.powf(pair as f64 / pairs as f64) - 1.0).abs() < 2e-7);
        let [i, j] = if interleaved {
            [2 * pair, 2 * pair + 1]
        } else {
            [pair, pair + pairs]
        };
        for (row, head) in expected.chunks_mut(2 * pairs).enumerate() {
            let (sin, cos) = f64::from((start + row / heads) as f32 * frequency).sin_cos();
            (head[i], head[j]) = (head[i] * cos - head[j] * sin, head[i] * sin + head[j] * cos);
        }
    }
    assert_close_everywhere(&shape, &expected, 3e-7, |cx| {
        quantlane::rope(cx, &x.view(), &rope, start)
    });
}

pub fn rope_with_tables(rng: &mut Rng, shape: &[usize]) {
    let (pairs, interleaved, each_value) = (rng.usize(1..=40), rng.bool(), rng.bool());
    let outer = Vec::from_iter(shape.iter().take(3).map(|len| len % 9));
    let entries = pairs << usize::from(each_value);
    let narrow = Vec::from_iter(
        outer
            .iter()
            .map(|&len| pick(rng, &[1, len]))
            .chain([entries]),
    );
    let (shape, full) = (
        [&outer[..], &[2 * pairs]].concat(),
        [&outer[..], &[entries]].concat(),
    );
    let (x, cos, sin) = (
        moderate(rng, &shape, 1.0),
        moderate(rng, &narrow, 1.0),
        moderate(rng, &narrow, 1.0),
    );
    let (values, tables) = (wide(&x), [&cos, &sin].map(|table| table.broadcast(&full)));
    let expected = Vec::from_iter((0..values.len()).map(|i| {
        let (row, at) = (i / (2 * pairs), i % (2 * pairs));
        let (pair, is_second, gap) = if interleaved {
            (at / 2, at % 2 == 1, 1)
        } else {
            (at % pairs, at >= pairs, pairs)
        };
        let [cos, sin] = tables
            .each_ref()
            .map(|table| f64::from(table[row * entries + if each_value { at } else { pair }]));
        values[i] * cos
            + sin
                * if is_second {
                    values[i - gap]
                } else {
                    -values[i + gap]
                }
    }));
    assert_close_everywhere(&shape, &expected, 3e-7, |cx| {
        quantlane::rope_with_tables(cx, &x.view(), &cos.view(), &sin.view(), interleaved)
    });
}

pub fn embedding(rng: &mut Rng, shape: &[usize]) {
    let shape = Vec::from_iter(shape.iter().take(3).map(|len| len % 23));
    let (rows, width) = (pick(rng, &[1, 3, 8, 21, 90]), rng.usize(1..90));
    let codes = Kind::draw(rng).weights(rng, rows, width);
    let scales = Vec::from_iter((0..rows).map(|_| 0.01 + rng.f32()));
    let table =
        QEmbedding::new(QWeights::new(codes.clone(), &[rows, width], &scales, None).unwrap())
            .unwrap();
    let mut ids = Tensor::<u32>::readable(rng, &shape);
    ids.data.iter_mut().for_each(|id| *id %= rows as u32);
    let mut expected = Vec::new();
    for id in ids.values().into_iter().map(|id| id as usize) {
        expected.extend(
            codes[id * width..][..width]
                .iter()
                .map(|&code| f32::from(code) * scales[id]),
        );
    }
    for (cx, tied) in packed(|cx| Ok(QEmbedding::tied(&QLinear::new(cx, table.weights())?))) {
        for table in [&table, &tied] {
            assert_array(
                table.forward(&cx, &ids.view()).unwrap(),
                &[&shape[..], &[width]].concat(),
                &expected,
            );
        }
    }
}

/// `attention`, and a `KvCache` that gets the first sequence in pieces.
pub fn attention(rng: &mut Rng, shape: &[usize]) {
    let (key_heads, group) = (rng.usize(1..=2), pick(rng, &[1, 1, 2, 3]));
    let [depth, value_depth] = [(); 2].map(|()| pick(rng, &[1, 3, 3, 16, 21, 80]));
    let (heads, most) = (
        key_heads * group,
        if depth + value_depth > 30 { 11 } else { 47 },
    );
    let draw = |&len: &usize| {
        (
            len % most,
            pick(rng, &[len % most, len % most + 66, len % 7]),
        )
    };
    let lengths = Vec::from_iter(shape.iter().take(3).map(draw));
    let (queries, keys) = lengths
        .iter()
        .fold((0, 0), |sum, len| (sum.0 + len.0, sum.1 + len.1));
    let mut options = AttentionOptions::new(heads)
        .with_key_heads(key_heads)
        .with_causal(rng.bool());
    options.scale = rng.bool().then_some(0.3);
    let q = moderate(rng, &[queries, heads * depth], 2.0);
    let k = moderate(rng, &[keys, key_heads * depth], 2.0);
    let v = moderate(rng, &[keys, key_heads * value_depth], 1.0);
    let full = lengths.iter().fold([heads, 0, 0], |most, len| {
        [heads, most[1].max(len.0), most[2].max(len.1)]
    });
    let bias = rng.bool().then(|| {
        let shape = full.map(|len| if rng.u8(..3) == 0 { 1 } else { len });
        let mut bias = moderate(rng, &shape, 3.0);
        bias.data
            .iter_mut()
            .filter(|bias| **bias < -1.0)
            .for_each(|bias| *bias = f32::NEG_INFINITY);
        bias
    });

    let ([qs, ks, vs], biases) = (
        [&q, &k, &v].map(wide),
        bias.as_ref().map(|bias| bias.broadcast(&full)),
    );
    let scale = options.scale.map_or(1.0 / (depth as f64).sqrt(), f64::from);
    let (mut expected, mut first) = (Vec::new(), (0, 0));
    for &(queries, keys) in &lengths {
        for (query, head) in (0..queries * heads).map(|i| (i / heads, i % heads)) {
            let q = &qs[((first.0 + query) * heads + head) * depth..][..depth];
            let place = |key: usize| (first.1 + key) * key_heads + head / group;
            let seen = (0..keys).filter(|key| !options.causal || key + queries <= query + keys);
            let weights = Vec::from_iter(seen.map(|key| {
                // Rounded at each term, as in the kernel. Large scores make that the largest error.
                let terms = q.iter().zip(&ks[place(key) * depth..]);
                let dot = terms.fold(0.0, |sum, (q, k)| f64::from((sum + q * k) as f32));
                let bias = biases
                    .as_ref()
                    .map_or(0.0, |all| all[(head * full[1] + query) * full[2] + key]);
                (dot * scale + f64::from(bias)).exp()
            }));
            let total = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
            let terms = |d| {
                weights
                    .iter()
                    .enumerate()
                    .map(|(key, w)| w * vs[place(key) * value_depth + d])
                    .sum::<f64>()
            };
            expected.extend((0..value_depth).map(|d| terms(d) / total));
        }
        first = (first.0 + queries, first.1 + keys);
    }
    assert_close_everywhere(&[queries, heads * value_depth], &expected, 2e-5, |cx| {
        let bias = bias.as_ref().map(Tensor::view);
        quantlane::attention(
            cx,
            &q.view(),
            &k.view(),
            &v.view(),
            bias.as_ref(),
            &lengths,
            options,
        )
    });

    if let Some(len) = lengths.first().map(|len| len.0.min(len.1)) {
        let operands = [
            (q, heads * depth),
            (k, key_heads * depth),
            (v, key_heads * value_depth),
        ];
        in_pieces(
            rng,
            operands.map(|(x, width)| (x.values(), width)),
            len,
            options.with_causal(true),
        );
    }
}

pub(super) fn in_pieces(
    rng: &mut Rng,
    operands: [(Vec<f32>, usize); 3],
    len: usize,
    options: AttentionOptions,
) {
    let rows = |start: usize, count: usize| {
        operands.each_ref().map(|(x, width)| {
            View::new(&x[start * width..][..count * width], &[count, *width]).unwrap()
        })
    };
    let [q, k, v] = rows(0, len);
    let whole = quantlane::attention(
        &Context::new().unwrap(),
        &q,
        &k,
        &v,
        None,
        &[(len, len)],
        options,
    );
    let whole = whole.unwrap().into_vec();
    for cx in contexts() {
        let (mut cache, mut pieces) = (KvCache::new(options), Vec::new());
        while cache.len() < len {
            let count = pick(rng, &[0, 1, 1, 2, 19]).min(len - cache.len());
            let [q, k, v] = rows(cache.len(), count);
            if rng.u8(..4) == 0 {
                cache.attend(&cx, &q, &k, &v, None).unwrap();
                cache.truncate(cache.len() - count);
            }
            pieces.extend(cache.attend(&cx, &q, &k, &v, None).unwrap().into_vec());
        }
        assert_same(&pieces, &whole);
    }
}
