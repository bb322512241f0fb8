//! A layer norm that owns its parameters, and its three tensors in a file.

use quantlane::ErrorKind::{Allocation, Argument, Format, Shape};
use quantlane::{Context, LayerNorm, ModelFile, QLinear, QWeights, View, layer_norm};

use crate::{assert_refused, bits, contexts};

const FEATURES: usize = 37;
/// Not an f32, so that storing it rounds.
const EPSILON: f64 = 0.1;

fn ramp(len: usize, step: f32) -> Vec<f32> {
    (0..len).map(|i| (i * i % 23) as f32 * step - 1.0).collect()
}

fn norm(cx: &Context) -> LayerNorm {
    let (weight, bias) = (ramp(FEATURES, 0.3), ramp(FEATURES, -0.7));
    LayerNorm::new(cx, &weight[..].into(), Some(&bias[..].into()), EPSILON).unwrap()
}

fn output(cx: &Context, norm: &LayerNorm) -> Vec<u32> {
    let x = ramp(3 * FEATURES, 1.1);
    let y = norm.forward(cx, &View::new(&x, &[3, FEATURES]).unwrap());
    bits(y.unwrap().into_vec())
}

/// A file whose `n.weight`, `n.bias` and `n.epsilon` have these shapes, and are all `value`.
fn file_of(shapes: [&[usize]; 3], value: f32) -> ModelFile {
    let mut file = ModelFile::new();
    for (name, shape) in ["n.weight", "n.bias", "n.epsilon"].into_iter().zip(shapes) {
        let values = vec![value; shape.iter().product()];
        let tensor = View::new(&values, shape).unwrap();
        file.insert_tensor(name, &tensor).unwrap();
    }
    file
}

#[test]
fn it_is_the_operation_on_parameters_of_any_layout() {
    let (values, x) = (ramp(2 * FEATURES, 0.3), ramp(3 * FEATURES, 1.1));
    let x = View::new(&x, &[3, FEATURES]).unwrap();
    let flipped = View::strided(&values, FEATURES, &[FEATURES], &[-1]).unwrap();
    let stepped = View::strided(&values, 1, &[FEATURES], &[2]).unwrap();
    let zeros = View::from(&[0.0; FEATURES]);
    for cx in contexts() {
        for bias in [Some(&stepped), None] {
            let norm = LayerNorm::new(&cx, &flipped, bias, EPSILON).unwrap();
            let expected = layer_norm(&cx, &x, &flipped, bias.unwrap_or(&zeros), EPSILON);
            assert_eq!(output(&cx, &norm), bits(expected.unwrap().into_vec()));
            assert_eq!(norm.size_in_bytes(), 8 * FEATURES);
        }
    }
}

#[test]
fn it_may_have_no_features() {
    let cx = Context::new().unwrap();
    let norm = LayerNorm::new(&cx, &View::from(&[]), None, 0.0).unwrap();
    let y = norm.forward(&cx, &View::new(&[], &[2, 0]).unwrap());
    assert_eq!(y.unwrap().shape(), [2, 0]);
}

#[test]
fn unusable_parameters_are_refused_when_it_is_made() {
    let cx = Context::new().unwrap();
    let ones = |shape: &[usize]| View::strided(&[1.0], 0, shape, &vec![0; shape.len()]).unwrap();
    let new =
        |weight, bias, epsilon| LayerNorm::new(&cx, &ones(weight), Some(&ones(bias)), epsilon);
    assert_refused(new(&[], &[], 0.0), Shape, "weight has shape []");
    assert_refused(new(&[1, 2], &[2], 0.0), Shape, "weight has shape [1, 2]");
    assert_refused(new(&[2], &[3], 0.0), Shape, "bias has shape [3]");
    assert_refused(new(&[2], &[1, 2], 0.0), Shape, "bias has shape [1, 2]");
    for epsilon in [-1.0, f64::NAN, f64::INFINITY, f64::MAX] {
        assert_refused(new(&[2], &[2], epsilon), Argument, "epsilon");
    }
    const HUGE: &[usize] = &[isize::MAX as usize / 2];
    assert_refused(new(HUGE, HUGE, 0.0), Allocation, "LayerNorm");
    assert_refused(norm(&cx).forward(&cx, &ones(&[2])), Shape, "x has [2]");
}

#[test]
fn it_is_stored_as_three_tensors_and_loads_with_the_same_bits() {
    let mut tensors = ModelFile::new();
    for (name, values) in [
        ("n.weight", ramp(FEATURES, 0.3)),
        ("n.bias", ramp(FEATURES, -0.7)),
        ("n.epsilon", vec![EPSILON as f32]),
    ] {
        tensors.insert_tensor(name, &values[..].into()).unwrap();
    }
    for cx in contexts() {
        let mut file = ModelFile::new();
        file.insert_layer_norm("n", &norm(&cx)).unwrap();
        let bytes = file.to_bytes().unwrap();
        assert_eq!(bytes, tensors.to_bytes().unwrap());
        let loaded = ModelFile::from_bytes(&bytes).unwrap().layer_norm(&cx, "n");
        assert_eq!(output(&cx, &loaded.unwrap()), output(&cx, &norm(&cx)));
    }
}

#[test]
fn a_taken_name_leaves_the_file_as_it_was() {
    let cx = Context::new().unwrap();
    let refuses = |mut file: ModelFile, words| {
        let before = file.to_bytes().unwrap();
        assert_refused(file.insert_layer_norm("n", &norm(&cx)), Argument, words);
        assert_eq!(file.to_bytes().unwrap(), before);
    };
    for name in ["n.weight", "n.bias", "n.epsilon"] {
        let mut file = ModelFile::new();
        file.insert_text(name, "taken").unwrap();
        refuses(file, name);
    }
    let weights = QWeights::new(vec![1], &[1, 1], &[1.0], None).unwrap();
    let mut file = ModelFile::new();
    let layer = QLinear::new(&cx, &weights).unwrap();
    file.insert_linear("n", &layer).unwrap();
    refuses(file, "n.weight");
}

#[test]
fn tensors_that_make_no_norm_are_refused() {
    let cx = Context::new().unwrap();
    let load = |shapes, value| file_of(shapes, value).layer_norm(&cx, "n");
    assert_refused(load([&[2], &[2], &[2]], 1.0), Format, "not one number");
    assert_refused(load([&[2], &[2], &[0]], 1.0), Format, "not one number");
    assert_refused(load([&[2], &[3], &[1]], 1.0), Shape, "`n`: bias");
    assert_refused(load([&[1, 2], &[2], &[1]], 1.0), Shape, "`n`: weight");
    assert_refused(load([&[2], &[2], &[1]], -1.0), Argument, "epsilon -1.0");

    let mut file = ModelFile::new();
    assert_refused(file.layer_norm(&cx, "n"), Format, "no entry `n.epsilon`");
    file.insert_tensor("n.epsilon", &View::from(&[1.0]))
        .unwrap();
    file.insert_text("n.weight", "").unwrap();
    assert_refused(file.layer_norm(&cx, "n"), Format, "`n.weight` is a text");
}

#[test]
fn a_scalar_stands_for_one_number() {
    let cx = Context::new().unwrap();
    for shapes in [[&[][..], &[], &[]], [&[1], &[1], &[1, 1]]] {
        let norm = file_of(shapes, 2.0).layer_norm(&cx, "n").unwrap();
        let y = norm.forward(&cx, &View::from(&[5.0])).unwrap();
        assert_eq!(y.into_vec(), [2.0]);
    }
}
