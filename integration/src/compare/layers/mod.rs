//! The rows of the int8 products and layers.

mod conv2d;
mod data;
mod linear;
mod matmul;
mod runtime;

use anyhow::Result;

use self::conv2d::{Conv2d, Geometry};
use self::data::Weights;
use self::linear::Linear;
use self::matmul::{Matmul, Product};
use self::runtime::Form;
use crate::harness::{Case, Field, Label};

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
const LARGE: Product = Product {
    m: 512,
    k: 1024,
    n: 1024,
};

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
    for size in [TOKEN, PARAGRAPH] {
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
    cases
}

/// Layers of ResNet, and one of MobileNet.
fn convolutions() -> [Geometry; 7] {
    let dense = |kernel, stride, [inputs, outputs]: [usize; 2], side| Geometry {
        kernel,
        stride,
        inputs,
        outputs,
        side,
        depthwise: false,
    };
    [
        dense(3, 1, [64, 64], 56),
        dense(3, 1, [256, 256], 14),
        dense(3, 1, [512, 512], 7),
        dense(3, 2, [64, 128], 56),
        dense(1, 1, [256, 64], 56),
        dense(7, 2, [3, 64], 224),
        Geometry {
            depthwise: true,
            ..dense(3, 1, [144, 144], 56)
        },
    ]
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
