//! Attention on padded batches, against the packed call on each sequence alone.

use std::ops::Range;

use fastrand::Rng;
use quantlane::{AttentionMask, AttentionOptions, Context, CrossAttentionCache, View};

use super::transformer::{assert_close_everywhere, moderate};
use crate::support::{Tensor, assert_same, pick};

/// `[batch, tokens, heads * depth]`, or at random `[batch, heads, tokens, depth]`, in any layout.
fn either_form(
    rng: &mut Rng,
    values: &[f32],
    [batch, tokens, heads, depth]: [usize; 4],
) -> Tensor<f32> {
    if rng.bool() {
        return Tensor::holding(rng, &[batch, tokens, heads * depth], values);
    }
    let mut x = Tensor::holding(rng, &[batch, tokens, heads, depth], values);
    x.shape.swap(1, 2);
    x.strides.swap(1, 2);
    x
}

pub fn batched_attention(rng: &mut Rng, shape: &[usize]) {
    let (batch, keys) = (shape.len() % 4, shape.iter().sum::<usize>() % 75);
    let (key_heads, group, depth) = (
        rng.usize(1..=2),
        rng.usize(1..=2),
        pick(rng, &[1, 3, 16, 21]),
    );
    let (heads, queries) = (key_heads * group, pick(rng, &[1, 5, keys % 20]));
    let options = AttentionOptions::new(heads)
        .with_key_heads(key_heads)
        .with_causal(rng.u8(..4) == 0);
    let sizes = [(queries, heads), (keys, key_heads), (keys, key_heads)]
        .map(|(tokens, heads)| [batch, tokens, heads, depth]);
    let values = sizes.map(|size| moderate(rng, &size, 2.0).values());
    let [q, k, v] = [0, 1, 2].map(|i| either_form(rng, &values[i], sizes[i]));

    // What each sequence sees: a run of keys, and perhaps only those up to its own, or with holes.
    let (form, is_causal, has_holes) = (rng.u8(..4), rng.u8(..3) == 0, rng.u8(..5) == 0);
    let window = |_| {
        if form == 0 {
            0..keys
        } else {
            pick(rng, &[0, keys / 4])..rng.usize(keys / 2..=keys)
        }
    };
    let windows = Vec::from_iter((0..batch).map(window));
    let rows = if form < 2 { 1 } else { queries };
    let hidden = Vec::from_iter((0..batch * rows * keys).map(|i| {
        let (sequence, query, key) = (i / keys / rows, i / keys % rows, i % keys);
        u8::from(
            !windows[sequence].contains(&key)
                || form >= 2 && is_causal && key + queries > query + keys
                || form > 0 && has_holes && key % 3 == 1,
        )
    }));
    let bias = Vec::from_iter(
        hidden
            .iter()
            .map(|&hidden| [0.0, f32::NEG_INFINITY][usize::from(hidden)]),
    );
    let (bytes, floats) = (
        Tensor::holding(rng, &[batch, 1, rows, keys], &hidden),
        Tensor::holding(rng, &[batch, 1, rows, keys], &bias),
    );
    let mask = match form {
        0 => None,
        1 => Some(AttentionMask::Padding(
            View::new(&hidden, &[batch, keys]).unwrap(),
        )),
        2 => Some(AttentionMask::Hidden(bytes.view())),
        _ => Some(AttentionMask::Bias(floats.view())),
    };

    let cx = Context::new().unwrap();
    let tokens = |operand: usize, sequence: usize, rows: Range<usize>, outer: &[usize]| {
        let [_, tokens, heads, depth] = sizes[operand];
        let own = &values[operand][(sequence * tokens + rows.start) * heads * depth..]
            [..rows.len() * heads * depth];
        View::new(own, &[outer, &[rows.len(), heads * depth]].concat()).unwrap()
    };
    let expected = Vec::from_iter((0..batch).flat_map(|i| {
        let [q, k, v] = [0, 1, 2].map(|operand| tokens(operand, i, 0..sizes[operand][1], &[]));
        let bias = View::new(&bias[i * rows * keys..][..rows * keys], &[1, rows, keys]).unwrap();
        quantlane::attention(&cx, &q, &k, &v, Some(&bias), &[(queries, keys)], options)
            .unwrap()
            .into_vec()
            .into_iter()
            .map(f64::from)
    }));
    let run = |cx: &Context, options| {
        quantlane::batched_attention(cx, &q.view(), &k.view(), &v.view(), mask.as_ref(), options)
    };
    assert_close_everywhere(&[batch, queries, heads * depth], &expected, 1e-5, |cx| {
        run(cx, options)
    });
    let options = options.with_integer(rng.bool());
    if options.integer {
        // The values reach 2.
        assert_close_everywhere(&[batch, queries, heads * depth], &expected, 0.1, |cx| {
            run(cx, options)
        });
    }

    let (y, cache) = (
        run(&cx, options).unwrap().into_vec(),
        CrossAttentionCache::new(&cx, &k.view(), &v.view(), options).unwrap(),
    );
    // A call with no mask leaves it packed for other keys.
    cache.attend(&cx, &q.view(), None).unwrap();
    assert_same(
        &cache
            .clone()
            .attend(&cx, &q.view(), mask.as_ref())
            .unwrap()
            .into_vec(),
        &y,
    );
    if !(options.causal || has_holes || form >= 2 && is_causal) {
        for (i, (own, window)) in y
            .chunks((queries * heads * depth).max(1))
            .zip(windows)
            .enumerate()
        {
            let [q, k, v] = [(0, 0..queries), (1, window.clone()), (2, window)]
                .map(|(operand, rows)| tokens(operand, i, rows, &[1]));
            assert_same(
                own,
                &quantlane::batched_attention(&cx, &q, &k, &v, None, options)
                    .unwrap()
                    .into_vec(),
            );
        }
    }
}
