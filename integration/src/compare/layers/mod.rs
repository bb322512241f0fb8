//! The rows of the int8 products and layers.

mod conv2d;
mod data;
mod float_conv2d;
mod geometry;
mod linear;
mod matmul;
mod runtime;

use anyhow::Result;

use self::conv2d::Conv2d;
use self::data::Weights;
use self::float_conv2d::FloatConv2d;
use self::geometry::Geometry;
use self::linear::Linear;
use self::matmul::{Matmul, Product};
use self::runtime::Form;
use crate::compare::harness::{Case, Field, Label};

const TOKEN: Product = Product {
    m: 1,
    k: 768,
    n: 3072,
};
const PHRASE: Product = Product {
    m: 16,
    k: 384,
    n: 1536,
};
const PARAGRAPH: Product = Product {
    m: 128,
    k: 384,
    n: 1536,
};
/// candle's Q8_0 is many times slower unless `k` is a multiple of 256, which it is here and is not
/// in `PARAGRAPH`.
const WIDE_PARAGRAPH: Product = Product {
    m: 128,
    k: 768,
    n: 3072,
};
const LARGE: Product = Product {
    m: 512,
    k: 1024,
    n: 1024,
};

const DEPTHWISE: Geometry = grouped(3, 144, [144, 144], 56);

const FORMS: [Form; 2] = [Form::Fast, Form::Exact];
const WEIGHTS: [Weights; 2] = [Weights::Gaussian, Weights::Uniform];

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (size, threads) in [
        (TOKEN, 1),
        (PHRASE, 1),
        (PARAGRAPH, 1),
        (LARGE, 1),
        (LARGE, 2),
    ] {
        cases.extend(
            WEIGHTS
                .into_iter()
                .flat_map(|weights| matmul(size, weights, threads)),
        );
    }
    for size in [TOKEN, PARAGRAPH, WIDE_PARAGRAPH] {
        cases.extend([
            linear(size, "candle", "builtin", Linear::beside_candle),
            linear(size, "candle", "candle-q8_0", Linear::beside_q8_0),
            linear(size, "burn", "builtin", Linear::beside_burn),
        ]);
    }
    for geometry in convolutions() {
        cases.extend(conv2d(geometry, Weights::Gaussian));
        if geometry.kernel == 3 {
            cases.extend(conv2d(geometry, Weights::Uniform));
        }
    }
    cases.extend([
        float_conv2d("candle", FloatConv2d::beside_candle),
        float_conv2d("burn", FloatConv2d::beside_burn),
    ]);
    cases
}

/// Layers of ResNet, MobileNet and ResNeXt, and one with a depth multiplier.
fn convolutions() -> [Geometry; 12] {
    [
        dense(3, 1, [64, 64], 56),
        dense(3, 1, [256, 256], 14),
        dense(3, 1, [512, 512], 7),
        dense(3, 2, [64, 128], 56),
        dense(1, 1, [256, 64], 56),
        dense(1, 1, [64, 256], 56),
        dense(1, 1, [24, 144], 56),
        dense(7, 2, [3, 64], 224),
        DEPTHWISE,
        grouped(5, 240, [240, 240], 28),
        grouped(3, 32, [128, 128], 56),
        grouped(3, 64, [64, 128], 56),
    ]
}

const fn dense(kernel: usize, stride: usize, channels: [usize; 2], side: usize) -> Geometry {
    Geometry {
        kernel,
        stride,
        inputs: channels[0],
        outputs: channels[1],
        side,
        groups: 1,
    }
}

const fn grouped(kernel: usize, groups: usize, channels: [usize; 2], side: usize) -> Geometry {
    Geometry {
        groups,
        ..dense(kernel, 1, channels, side)
    }
}

fn matmul(size: Product, weights: Weights, threads: usize) -> [Case; 3] {
    let label = |peer| Label {
        op: "matmul",
        case: format!("{size}{}", weights.suffix()),
        through: "kernel",
        threads,
        peer,
    };
    let work = move || Matmul::new(size, weights);
    let [fast, exact] = FORMS.map(|form| {
        Case::new(label(form.peer()), move || {
            work().beside_onnxruntime(form, threads)
        })
    });
    [
        fast,
        exact,
        Case::new(label("rten"), move || work().beside_rten()),
    ]
}

fn linear(
    size: Product,
    through: &'static str,
    peer: &'static str,
    set_up: fn(&Linear) -> Result<Field>,
) -> Case {
    let label = Label {
        op: "linear",
        case: size.to_string(),
        through,
        threads: 1,
        peer,
    };
    Case::new(label, move || set_up(&Linear::new(size)))
}

fn conv2d(geometry: Geometry, weights: Weights) -> [Case; 2] {
    FORMS.map(|form| {
        let label = Label {
            op: "conv2d",
            case: format!("{geometry}{}", weights.suffix()),
            through: "kernel",
            threads: 1,
            peer: form.peer(),
        };
        Case::new(label, move || {
            Conv2d::new(geometry, weights).beside_onnxruntime(form, 1)
        })
    })
}

fn float_conv2d(through: &'static str, set_up: fn(&FloatConv2d) -> Result<Field>) -> Case {
    let label = Label {
        op: "conv2d",
        case: format!("{DEPTHWISE} f32"),
        through,
        threads: 1,
        peer: "builtin",
    };
    Case::new(label, move || set_up(&FloatConv2d::new(DEPTHWISE)))
}
