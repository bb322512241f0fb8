//! Transposed convolutions, against a loop that spreads each input in i64.

use fastrand::Rng;
use quantlane::{
    ConvTransposeOptions, Input, LayerOptions, Output, OutputKind, QConvTranspose, QLayer, QParams,
    QWeights, Quantized,
};

use super::arithmetic::naive_quantize;
use super::weights::Kind;
use crate::support::{Tensor, assert_array, packed};

pub fn conv_transpose(rng: &mut Rng, shape: &[usize]) {
    let (is_sequence, len) = (rng.u8(..4) == 0, shape.iter().sum::<usize>());
    let mut pair = |least: usize, most: usize| {
        [
            if is_sequence {
                least
            } else {
                rng.usize(least..=most)
            },
            rng.usize(least..=most),
        ]
    };
    let (kernel, stride, dilation, padding, added) =
        (pair(1, 4), pair(1, 3), pair(1, 2), pair(0, 3), pair(0, 2));
    let size = [if is_sequence { 1 } else { 1 + len % 5 }, 1 + len % 11];
    let (batch, groups, inputs, outputs) = (
        shape.len() % 3,
        rng.usize(1..=2),
        rng.usize(1..=9),
        rng.usize(1..=7),
    );
    let options = ConvTransposeOptions::new()
        .with_stride(stride)
        .with_dilation(dilation)
        .with_padding(padding)
        .with_output_padding(added)
        .with_groups(groups);
    let own = |shape: [usize; 4]| {
        Vec::from_iter(
            (0..4)
                .filter(|&axis| axis != 2 || !is_sequence)
                .map(|axis| shape[axis]),
        )
    };
    let (channels, taps) = (groups * outputs, kernel[0] * kernel[1]);
    let [scales, bias] =
        [1e-3, 4.0].map(|most| Vec::from_iter((0..channels).map(|_| most * (0.1 + rng.f32()))));
    let codes = Kind::draw(rng).weights(rng, channels, inputs * taps);
    let weights = QWeights::new(
        codes.clone(),
        &own([channels, inputs, kernel[0], kernel[1]]),
        &scales,
        Some(&bias),
    )
    .unwrap();
    let x = Tensor::<u8>::readable(rng, &own([batch, groups * inputs, size[0], size[1]]));
    let (from, to) = (
        QParams::u8(0.02, rng.i32(0..256)).unwrap(),
        QParams::u8(0.1, rng.i32(0..256)).unwrap(),
    );
    let layers = packed(|cx| {
        QConvTranspose::new(cx, &weights, options)?
            .with_options(LayerOptions::new().with_output(to))
    });
    let input = Input::Codes(Quantized::new(x.view(), from));

    let len = |axis: usize| {
        ((size[axis] - 1) * stride[axis] + dilation[axis] * (kernel[axis] - 1) + 1 + added[axis])
            .saturating_sub(2 * padding[axis])
    };
    let (height, width) = (len(0), len(1));
    if height * width == 0 {
        let (cx, layer) = &layers[0];
        return assert!(layer.run(cx, &input, None, OutputKind::Floats).is_err());
    }
    let mut sums = vec![0i64; batch * channels * height * width];
    for (i, code) in x.values().into_iter().enumerate() {
        let (plane, pixel) = (
            i / (size[0] * size[1]),
            [i / size[1] % size[0], i % size[1]],
        );
        let (image, group) = (plane / (groups * inputs), plane / inputs % groups);
        for (channel, tap) in (0..outputs * taps).map(|i| (group * outputs + i / taps, i % taps)) {
            let place = |axis: usize, tap: usize| {
                (pixel[axis] * stride[axis] + tap * dilation[axis])
                    .checked_sub(padding[axis])
                    .filter(|&place| place < len(axis))
            };
            if let (Some(row), Some(column)) =
                (place(0, tap / kernel[1]), place(1, tap % kernel[1]))
            {
                let weight = codes[(channel * inputs + plane % inputs) * taps + tap];
                sums[((image * channels + channel) * height + row) * width + column] +=
                    i64::from(weight) * i64::from(i32::from(code) - from.zero_point());
            }
        }
    }
    let expected = Vec::from_iter(sums.into_iter().enumerate().map(|(i, sum)| {
        let channel = i / (height * width) % channels;
        sum as f32 * scales[channel] * from.scale() + bias[channel]
    }));
    let (shape, rounded) = (
        own([batch, channels, height, width]),
        Vec::from_iter(expected.iter().map(|&y| naive_quantize::<u8>(y, to))),
    );
    for (cx, layer) in layers {
        match [OutputKind::Floats, OutputKind::Codes]
            .map(|kind| layer.run(&cx, &input, None, kind).unwrap())
        {
            [Output::Floats(floats), Output::Codes(codes)] => {
                assert_array(floats, &shape, &expected);
                assert_array(codes.into_codes(), &shape, &rounded);
            }
            _ => panic!("a result is of the wrong kind"),
        }
        assert_eq!(layer.try_to_weights().unwrap().codes(), codes);
    }
}
