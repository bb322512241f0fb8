//! Bad input to the operations of transformers and mobile networks names its cause.

use quantlane::ErrorKind::{Argument, Index, Shape};
use quantlane::{
    Activation, AttentionMask, AttentionOptions, BatchNorm, Conv1dOptions, KvCache, Pool2dOptions,
    QConv1d, QEmbedding, QParams, QWeights, Quantized, Rope, View,
};

use crate::refusals::{cx, refused};

fn ones(shape: &[usize]) -> View<'static, f32> {
    View::new(&[1.0; 256][..shape.iter().product()], shape).unwrap()
}

fn unit() -> QParams {
    QParams::u8(1.0, 0).unwrap()
}

fn codes(shape: &[usize]) -> Quantized<View<'static, u8>> {
    Quantized::new(
        View::new(&[1; 256][..shape.iter().product()], shape).unwrap(),
        unit(),
    )
}

#[test]
fn attention() {
    let (q, k, plain) = (
        ones(&[3, 8]),
        ones(&[5, 4]),
        AttentionOptions::new(4).with_key_heads(2),
    );
    let attend = |bias: Option<&View<f32>>, lengths: &[_], options| {
        quantlane::attention(&cx(), &q, &k, &k, bias, lengths, options)
    };
    attend(Some(&ones(&[4, 1, 5])), &[(3, 5)], plain).unwrap();
    refused(
        attend(None, &[(3, 5)], plain.with_key_heads(3)),
        Shape,
        "do not split among 3",
    );
    refused(
        attend(None, &[(3, 5)], plain.with_key_heads(0)),
        Shape,
        "0 key heads",
    );
    refused(
        attend(None, &[(3, 5)], plain.with_key_heads(4)),
        Shape,
        "have shapes",
    );
    refused(attend(None, &[(3, 4)], plain), Shape, "lengths sum to");
    refused(
        attend(None, &[(usize::MAX, 5), (4, 0)], plain),
        Shape,
        "lengths sum to",
    );
    refused(
        attend(Some(&ones(&[2, 3, 5])), &[(3, 5)], plain),
        Shape,
        "the bias has shape [2, 3, 5]",
    );
    for scale in [0.0, -1.0, f32::NAN, f32::INFINITY] {
        refused(
            attend(None, &[(3, 5)], plain.with_scale(scale)),
            Argument,
            "the scale",
        );
    }
}

#[test]
fn attention_on_batches() {
    let (x, options) = (ones(&[2, 3, 8]), AttentionOptions::new(2));
    let attend = |k: &[usize], mask: Option<AttentionMask<View<u8>, View<f32>>>, options| {
        quantlane::batched_attention(&cx(), &x, &ones(k), &ones(k), mask.as_ref(), options)
    };
    attend(
        &[1, 2, 5, 4],
        Some(AttentionMask::Bias(ones(&[3, 5]))),
        options,
    )
    .unwrap();
    refused(
        attend(&[2, 5, 7], None, options),
        Shape,
        "k has shape [2, 5, 7]",
    );
    refused(
        attend(&[3, 5, 8], None, options),
        Shape,
        "their batch or their depth",
    );
    refused(
        attend(&[2, 5, 8], None, options.with_scale(0.0)),
        Argument,
        "the scale",
    );
    refused(
        attend(
            &[2, 5, 8],
            Some(AttentionMask::Bias(ones(&[5, 3]))),
            options,
        ),
        Shape,
        "[5, 3]",
    );
    let padding = AttentionMask::Padding(codes(&[2, 3]).into_codes());
    refused(
        attend(&[2, 5, 8], Some(padding), options),
        Shape,
        "the padding mask has shape [2, 3], not [2, 5]",
    );
}

#[test]
fn softmax_channels_and_cells() {
    let (x, three, none) = (ones(&[2, 3, 4]), ones(&[3]), Activation::None);
    refused(quantlane::softmax(&cx(), &x, 3), Shape, "[2, 3, 4]");
    refused(
        quantlane::activate(&cx(), &x, Activation::LeakyRelu(f32::NAN)),
        Argument,
        "NaN",
    );
    for groups in [0, 2] {
        refused(
            quantlane::group_norm(&cx(), &x, groups, &three, &three, 0.0, none),
            Shape,
            &format!("{groups} groups"),
        );
    }
    refused(
        quantlane::group_norm(&cx(), &x, 1, &ones(&[4]), &three, 0.0, none),
        Shape,
        "[4]",
    );
    refused(
        quantlane::group_norm(&cx(), &x, 1, &three, &three, -1.0, none),
        Argument,
        "epsilon",
    );
    refused(
        quantlane::batch_norm(&cx(), &x, BatchNorm::new(&[0.0; 4], &[1.0; 4], 0.0), none),
        Shape,
        "4",
    );
    refused(
        quantlane::rope_with_tables(&cx(), &x, &three, &three, false),
        Shape,
        "[3]",
    );
    refused(
        quantlane::lstm_cell(&cx(), &ones(&[2, 9]), &ones(&[2, 3])),
        Shape,
        "[2, 9]",
    );
    refused(
        quantlane::gru_cell(&cx(), &ones(&[2, 9]), &ones(&[2, 6]), &ones(&[2, 3])),
        Shape,
        "[2, 6]",
    );
}

#[test]
fn a_refused_call_leaves_a_cache_as_it_was() {
    let (mut cache, x, wide) = (
        KvCache::new(AttentionOptions::new(2)),
        ones(&[3, 4]),
        ones(&[3, 8]),
    );
    cache.attend(&cx(), &x, &x, &x, None).unwrap();
    refused(
        cache.attend(&cx(), &wide, &wide, &wide, None),
        Shape,
        "those that it holds",
    );
    refused(
        cache.attend(&cx(), &x, &x, &x, Some(&ones(&[1, 3, 3]))),
        Shape,
        "the bias",
    );
    assert_eq!(cache.len(), 3);
}

#[test]
fn rotary_positions() {
    refused(Rope::new(5, 1e4), Shape, "depth of 5");
    refused(Rope::new(usize::MAX - 1, 1e4), Shape, "depth of");
    refused(Rope::new(4, f64::NAN), Argument, "the base");
    refused(
        Rope::from_frequencies(&[1.0, -1.0]),
        Argument,
        "the frequency -1",
    );
    let turn =
        |shape, start| quantlane::rope(&cx(), &ones(shape), &Rope::new(4, 1e4).unwrap(), start);
    refused(turn(&[2, 6], 0), Shape, "[2, 6]");
    refused(turn(&[2, 8], usize::MAX), Argument, "past 2^24");
}

#[test]
fn norms_and_products() {
    refused(
        quantlane::rms_norm(&cx(), &ones(&[2, 3]), &ones(&[2]), 0.0),
        Shape,
        "weight has shape [2]",
    );
    refused(
        quantlane::rms_norm(&cx(), &ones(&[2, 3]), &ones(&[3]), -1.0),
        Argument,
        "epsilon",
    );
    refused(
        quantlane::gated_product(&cx(), &ones(&[2, 3]), &ones(&[2]), Activation::Silu),
        Shape,
        "[2, 3]",
    );
}

#[test]
fn tables_and_one_row_convolutions() {
    let weights = |shape| QWeights::from_float(&cx(), &ones(shape), None, None).unwrap();
    let table = QEmbedding::new(weights(&[3, 4])).unwrap();
    for id in [3, -1, i64::MAX] {
        refused(
            table.forward(&cx(), &[0, id][..].into()),
            Index,
            &format!("id {id} is outside"),
        );
    }
    refused(
        QEmbedding::new(weights(&[3, 4, 1, 1])),
        Shape,
        "[rows, width]",
    );
    refused(
        QConv1d::new(&cx(), &weights(&[3, 4]), Conv1dOptions::new()),
        Shape,
        "[3, 4]",
    );
    let conv = QConv1d::new(&cx(), &weights(&[3, 4, 2]), Conv1dOptions::new()).unwrap();
    refused(conv.forward(&cx(), &ones(&[4, 5])), Shape, "[n, c, length]");
}

#[test]
fn operations_on_codes() {
    let (a, b) = (codes(&[1, 2, 3, 3]), codes(&[1, 3, 3, 2]));
    refused(
        quantlane::quantized_mul(&cx(), &a, &b, unit()),
        Shape,
        "[1, 3, 3, 2]",
    );
    refused(
        quantlane::quantized_cat(&cx(), &[], 0, unit()),
        Shape,
        "no parts",
    );
    refused(
        quantlane::avg_pool2d(&cx(), &a, Pool2dOptions::new([4, 4])),
        Shape,
        "avg_pool2d",
    );
    refused(
        quantlane::upsample_nearest2d(&cx(), &codes(&[1, 2, 0, 3]), [2, 2]),
        Shape,
        "upsample_nearest2d",
    );
    let parts = [a, b];
    refused(
        quantlane::quantized_cat(&cx(), &parts, 1, unit()),
        Shape,
        "part 1 has shape",
    );
    refused(
        quantlane::quantized_cat(&cx(), &parts, 4, unit()),
        Shape,
        "dim 4",
    );
}
