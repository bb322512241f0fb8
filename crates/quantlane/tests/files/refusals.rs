//! Each way for a file or a name to be wrong gives an error that says which.

use std::collections::BTreeMap;

use quantlane::ErrorKind::{Allocation, Argument, Format, Shape};
use quantlane::{Context, ModelFile, Result, View};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::assert_refused;
use crate::fixture::{BYTES, SAVED};

type Tensors<'a> = BTreeMap<String, TensorView<'a>>;

/// Loads the fixture, as another tool would write it after `edit`.
fn edited<'a>(edit: impl FnOnce(&mut Tensors<'a>, &mut String)) -> Result<ModelFile> {
    let mut tensors = Tensors::from_iter(SafeTensors::deserialize(BYTES).unwrap().tensors());
    let (_, header) = SafeTensors::read_metadata(BYTES).unwrap();
    let mut metadata = header.metadata().clone().unwrap();
    metadata.insert("format".into(), "pt".into());
    edit(&mut tensors, metadata.get_mut("quantlane").unwrap());
    ModelFile::from_bytes(&safetensors::serialize(tensors, Some(metadata)).unwrap())
}

fn with_tensor(name: &str, dtype: Dtype, shape: &[usize], bytes: &[u8]) -> Result<ModelFile> {
    let tensor = TensorView::new(dtype, shape.to_vec(), bytes).unwrap();
    edited(|tensors, _| drop(tensors.insert(name.into(), tensor)))
}

fn with_manifest(from: &str, to: &str) -> Result<ModelFile> {
    edited(|_, manifest| *manifest = manifest.replace(from, to))
}

fn with_header(header: &str) -> Result<ModelFile> {
    ModelFile::from_bytes(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())
}

#[test]
fn other_metadata_changes_no_entry() -> Result<()> {
    let bytes = edited(|_, _| ())?.to_bytes()?;
    assert_eq!(
        crate::checksum::with_metadata(&bytes, "format", None),
        crate::checksum::with_metadata(SAVED, "format", None)
    );
    Ok(())
}

#[test]
fn wrong_lengths() {
    for len in 0..BYTES.len() {
        assert_refused(ModelFile::from_bytes(&BYTES[..len]), Format, "truncated");
    }
    assert_refused(
        ModelFile::from_bytes(&[BYTES, &[0; 3]].concat()),
        Format,
        "3 bytes follow",
    );
}

#[test]
fn foreign_files() {
    assert_refused(
        ModelFile::from_bytes(&[0xFF; 64]),
        Format,
        "not a safetensors file",
    );
    assert_refused(with_header("[1, 2]"), Format, "header is invalid");
    assert_refused(with_header("{}"), Format, "not a Quantlane model");
    assert_refused(
        with_header(r#"{"__metadata__":{"format":"pt"}}"#),
        Format,
        "not a Quantlane model",
    );
    assert_refused(with_manifest("{", "["), Format, "metadata is invalid");
}

#[test]
fn huge_claims() {
    // Together they end within a few bytes of the greatest offset.
    let len = usize::MAX / 8;
    let tensors = Vec::from_iter((0..8).map(|i| {
        let offsets = [i * len, (i + 1) * len];
        format!(r#""{i}":{{"dtype":"I8","shape":[{len}],"data_offsets":{offsets:?}}}"#)
    }));
    assert_refused(
        with_header(&format!("{{{}}}", tensors.join(","))),
        Format,
        "truncated",
    );
    let overflow =
        format!(r#"{{"a":{{"dtype":"F32","shape":[{len},{len}],"data_offsets":[0,0]}}}}"#);
    assert_refused(with_header(&overflow), Format, "overflow");
    assert_refused(
        with_tensor("embedding", Dtype::F32, &[0, len, len], &[]),
        Format,
        "`embedding`",
    );
    assert_refused(
        with_tensor("fc.weight", Dtype::I8, &[len, 0], &[]),
        Format,
        "`fc.weight`",
    );
}

#[test]
fn what_a_later_release_may_write() {
    for (from, to, words) in [
        (
            r#""version":1"#,
            r#""version":2,"more":[]"#,
            "version 2 is newer",
        ),
        (r#""version":1"#, r#""version":0"#, "version 0 is not"),
        (r#""version":1,"#, "", "`version`"),
        ("relu6", "swish", "`swish`"),
        ("relu6", "swish", "entry `conv`"),
        (r#""i8""#, r#""i4""#, "`i4`"),
        (r#""linear""#, r#""lstm""#, "`lstm`"),
        (
            r#""groups":2"#,
            r#""groups":2,"transposed":true"#,
            "`transposed`",
        ),
        (r#""kind":"text""#, r#""kind":"text","zip":true"#, "`zip`"),
    ] {
        assert_refused(with_manifest(from, to), Format, words);
    }
}

#[test]
fn each_tensor_missing_or_of_the_wrong_dtype_or_shape() {
    for (name, tensor) in SafeTensors::deserialize(BYTES).unwrap().iter() {
        let says = |fault| format!("tensor `{name}` {fault}");
        let (dtype, shape, bytes) = (tensor.dtype(), tensor.shape(), tensor.data());
        assert_refused(
            edited(|tensors, _| drop(tensors.remove(name))),
            Format,
            &says("is missing"),
        );
        let other = if dtype == Dtype::F32 {
            Dtype::I32
        } else {
            Dtype::BOOL
        };
        assert_refused(
            with_tensor(name, other, shape, bytes),
            Format,
            &says("has dtype"),
        );
        if name != "embedding" {
            let deeper = [shape, &[1]].concat();
            assert_refused(
                with_tensor(name, dtype, &deeper, bytes),
                Format,
                &says("has shape"),
            );
        }
    }
}

#[test]
fn tensors_that_do_not_fit_their_entry() {
    let cases: [(_, _, &[usize], &[u8], _); 5] = [
        (
            "fc.bias",
            Dtype::F32,
            &[1],
            &[0; 4],
            "has shape [1], not [2]",
        ),
        (
            "fc.weight",
            Dtype::U8,
            &[2, 2],
            &[0; 4],
            "has dtype U8, not I8",
        ),
        (
            "fc.input_zero_point",
            Dtype::I8,
            &[],
            &[0],
            "has dtype I8, not U8",
        ),
        ("classes", Dtype::U8, &[1], &[0xFF], "is not UTF-8"),
        ("fc.wieght", Dtype::I8, &[1], &[0], "belongs to no entry"),
    ];
    for (name, dtype, shape, bytes, fault) in cases {
        assert_refused(
            with_tensor(name, dtype, shape, bytes),
            Format,
            &format!("`{name}` {fault}"),
        );
    }
    let shared = with_manifest(r#""sum":"#, r#""fc.bias":{"kind":"tensor"},"sum":"#);
    assert_refused(shared, Format, "`fc.bias`");
}

#[test]
fn bad_numbers() {
    let refused = |name, shape: &[usize], values: &[f32]| {
        let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        let words = format!("`{name}` has {:?}", values[values.len() - 1]);
        assert_refused(with_tensor(name, Dtype::F32, shape, &bytes), Format, &words);
    };
    for bad in [0.0, -1.0, 1e-40, f32::INFINITY, f32::NAN] {
        refused("conv.weight_scale", &[2], &[1.0, bad]);
        for name in ["fc.input_scale", "fc.output_scale", "sum.scale"] {
            refused(name, &[], &[bad]);
        }
    }
    for bad in [f32::NEG_INFINITY, f32::NAN] {
        refused("fc.bias", &[2], &[1.0, bad]);
        refused("fc.activation_slope", &[], &[bad]);
    }
}

#[test]
fn layers_that_cannot_be_packed() -> Result<()> {
    let cx = Context::new()?;
    for (from, to) in [
        (r#""groups":2"#, r#""groups":0"#),
        (r#""groups":2"#, r#""groups":3"#),
        ("[2,1]", "[0,1]"),
    ] {
        assert_refused(
            with_manifest(from, to)?.conv2d(&cx, "conv"),
            Shape,
            "entry `conv`",
        );
    }
    let deep = with_tensor("fc.weight", Dtype::I8, &[2, 32_769], &vec![0; 2 * 32_769])?;
    assert_refused(deep.linear(&cx, "fc"), Shape, "entry `fc`");
    Ok(())
}

#[test]
fn missing_entries_and_other_kinds() -> Result<()> {
    let (cx, file) = (Context::new()?, ModelFile::from_bytes(BYTES)?);
    assert_refused(file.linear(&cx, "head"), Format, "no entry `head`");
    assert_refused(
        file.linear(&cx, "conv"),
        Format,
        "`conv` is a convolution layer, not a linear layer",
    );
    assert_refused(file.conv2d(&cx, "fc"), Format, "`fc` is a linear layer");
    assert_refused(file.params("classes"), Format, "`classes` is a text");
    assert_refused(file.tensor("sum"), Format, "`sum` is a scale");
    assert_refused(file.text("embedding"), Format, "`embedding` is a tensor");
    Ok(())
}

#[test]
fn a_refused_insertion_changes_nothing() -> Result<()> {
    let mut file = ModelFile::from_bytes(BYTES)?;
    // `conv` has no input scale, but would seem to.
    for name in [
        "fc",
        "classes",
        "fc.bias",
        "sum.scale",
        "conv.input_scale",
        "__metadata__",
    ] {
        assert_refused(file.insert_text(name, ""), Argument, &format!("`{name}`"));
    }
    let absurd = View::strided(&[0.0], 0, &[isize::MAX as usize / 2], &[0])?;
    assert_refused(
        file.insert_tensor("absurd", &absurd),
        Allocation,
        "too large",
    );
    assert_eq!(file.to_bytes()?, SAVED);

    let layer = file.linear(&Context::new()?, "fc")?;
    file.insert_text("head.bias", "")?;
    assert_refused(file.insert_linear("head", &layer), Argument, "`head.bias`");
    file.insert_text("head.weight", "")
}
