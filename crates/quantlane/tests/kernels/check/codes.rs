//! Products, joins and enlargements of codes.

use fastrand::Rng;
use quantlane::{QParams, Quantized};

use super::arithmetic::{Byte, naive_quantize};
use super::product::{image_tensor, images};
use crate::support::{Tensor, assert_array, contexts, pick};

fn centred(code: u8, params: QParams) -> f32 {
    (i32::from(code) - params.zero_point()) as f32
}

pub fn quantized_mul(rng: &mut Rng, shape: &[usize]) {
    let narrow = Vec::from_iter(
        shape
            .iter()
            .map(|&len| if rng.u8(..3) == 0 { 1 } else { len }),
    );
    let (a, b) = (
        Tensor::<u8>::readable(rng, shape),
        Tensor::<u8>::readable(rng, &narrow),
    );
    let [pa, pb, mut output] = [(); 3].map(|()| u8::params(rng));
    if let (true, Ok(fitting)) = (rng.bool(), QParams::u8(pa.scale() * pb.scale() * 64.0, 128)) {
        output = fitting;
    }
    let [sa, sb, sd] = [pa, pb, output].map(|params| f64::from(params.scale()));
    let ratio = (sa * sb / sd).min(512.0) as f32;
    let code = |(a, b)| {
        ((centred(a, pa) * centred(b, pb) * ratio).round_ties_even() + output.zero_point() as f32)
            as u8
    };
    let expected = Vec::from_iter(a.values().into_iter().zip(b.broadcast(shape)).map(code));
    for cx in contexts() {
        let y = quantlane::quantized_mul(
            &cx,
            &Quantized::new(a.view(), pa),
            &Quantized::new(b.view(), pb),
            output,
        );
        assert_array(y.unwrap().into_codes(), shape, &expected);
    }
}

pub fn quantized_cat(rng: &mut Rng, shape: &[usize]) {
    let mut shape = if shape.is_empty() {
        vec![1]
    } else {
        shape.to_vec()
    };
    let (dim, output) = (rng.usize(..shape.len()), u8::params(rng));
    let lengths = [shape[dim], rng.usize(..3), rng.usize(..=shape[dim].min(70))];
    let parts = lengths.map(|len| {
        shape[dim] = len;
        let other = u8::params(rng);
        (
            image_tensor::<u8>(rng, &shape, Tensor::readable),
            pick(rng, &[output, other, other]),
        )
    });
    shape[dim] = lengths.iter().sum();

    let (values, mut expected) = (
        parts.each_ref().map(|part| part.0.values()),
        Vec::<u8>::new(),
    );
    let inner: usize = shape[dim + 1..].iter().product();
    for outer in 0..shape[..dim].iter().product() {
        for ((values, len), (_, params)) in values.iter().zip(lengths).zip(&parts) {
            let requantize =
                |&code| naive_quantize::<u8>(centred(code, *params) * params.scale(), output);
            expected.extend(
                values[outer * len * inner..][..len * inner]
                    .iter()
                    .map(requantize),
            );
        }
    }
    for cx in contexts() {
        let parts = parts
            .each_ref()
            .map(|(x, params)| Quantized::new(x.view(), *params));
        assert_array(
            quantlane::quantized_cat(&cx, &parts, dim, output)
                .unwrap()
                .into_codes(),
            &shape,
            &expected,
        );
    }
}

pub fn upsample(rng: &mut Rng, shape: &[usize]) {
    let channels = pick(rng, &[1, 3, 64, 70]);
    let input @ [batch, _, h, w] = images(rng, shape, channels);
    let size @ [height, width] = [h, w].map(|len| rng.usize(..=2 * len + 1));
    let (x, params) = (
        image_tensor::<u8>(rng, &input, Tensor::readable),
        u8::params(rng),
    );
    let mut expected = Vec::new();
    for plane in x.values().chunks(h * w) {
        expected.extend(
            (0..height * width).map(|i| plane[i / width * h / height * w + i % width * w / width]),
        );
    }
    for cx in contexts() {
        let y =
            quantlane::upsample_nearest2d(&cx, &Quantized::new(x.view(), params), size).unwrap();
        assert_eq!(y.params(), &params);
        assert_array(y.into_codes(), &[batch, channels, height, width], &expected);
    }
}
