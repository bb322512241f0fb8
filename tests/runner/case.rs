//! Reads the cases, in the format that `generate.py` describes, and judges results against them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use quantlane::{Activation, CodeType, Conv2dOptions, ErrorKind, Overflow, QParams, ScatterMode};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use crate::value::Value;

/// A case's operation and attributes.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Op {
    LeakyRelu {
        slope: f64,
    },
    WideningSub {
        #[serde(with = "OverflowName")]
        overflow: Overflow,
    },
    QuantizedAdd(Addition),
    Scatter {
        dim: usize,
        #[serde(with = "ScatterModeName")]
        mode: ScatterMode,
    },
    #[serde(rename = "interleave_4x4")]
    Interleave,
    Quantize {
        scale: f32,
        zero: i32,
    },
    Dequantize {
        scale: f32,
        zero: i32,
    },
    MatmulInteger {
        a_zero: u8,
    },
    Conv2dInteger(Convolution),
}

/// The attributes of `conv2d_integer`, which are the same on every axis and side.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Convolution {
    pub x_zero: u8,
    stride: usize,
    padding: usize,
    dilation: usize,
    groups: usize,
}

impl Convolution {
    pub fn options(self) -> Conv2dOptions {
        Conv2dOptions::new()
            .with_stride([self.stride; 2])
            .with_padding([self.padding; 4])
            .with_dilation([self.dilation; 2])
            .with_groups(self.groups)
    }
}

#[derive(Deserialize)]
#[serde(remote = "Overflow", rename_all = "snake_case")]
enum OverflowName {
    Wrap,
    Saturate,
}

#[derive(Deserialize)]
#[serde(remote = "ScatterMode", rename_all = "snake_case")]
enum ScatterModeName {
    Overwrite,
    Add,
    ZeroThenAdd,
}

/// The attributes of `quantized_add`.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Addition {
    a_scale: f32,
    a_zero: i32,
    b_scale: f32,
    b_zero: i32,
    out_scale: f32,
    out_zero: i32,
    relu: bool,
}

impl Addition {
    /// The parameters of `a`, `b` and the output.
    pub fn params(self, codes: CodeType) -> quantlane::Result<[QParams; 3]> {
        Ok([
            QParams::new(codes, self.a_scale, self.a_zero)?,
            QParams::new(codes, self.b_scale, self.b_zero)?,
            QParams::new(codes, self.out_scale, self.out_zero)?,
        ])
    }

    pub fn activation(self) -> Activation {
        if self.relu {
            Activation::Relu
        } else {
            Activation::None
        }
    }
}

#[derive(Deserialize)]
struct Attributes {
    #[serde(flatten)]
    op: Op,
    error: Option<String>,
}

/// One call, and what must come of it.
#[derive(Debug)]
pub struct Case {
    pub name: String,
    pub op: Op,
    pub operands: BTreeMap<String, Value>,
    pub expected: Result<Value, ErrorKind>,
}

impl Case {
    pub fn operand(&self, role: &str) -> Result<&Value> {
        self.operands
            .get(role)
            .with_context(|| format!("the case has no tensor {role:?}"))
    }

    /// An operand that is packed from a slice, and its shape.
    #[cfg(any(feature = "burn", feature = "candle"))]
    pub fn weights<const RANK: usize>(&self, role: &str) -> Result<(Vec<i8>, [usize; RANK])> {
        let value = self.operand(role)?;
        Ok((value.elements()?, value.shape[..].try_into()?))
    }

    /// The type of the quantized activations: that of `a`, `x` or the answer, as the case may be.
    pub fn code_type(&self) -> CodeType {
        let inputs = ["a", "x"]
            .into_iter()
            .filter_map(|role| self.operands.get(role));
        let signed = inputs
            .chain(&self.expected)
            .any(|value| value.dtype == Dtype::I8);
        if signed { CodeType::I8 } else { CodeType::U8 }
    }

    /// Judges what one form of the operation returned.
    pub fn check(&self, form: &str, found: Result<Value, ErrorKind>) -> Result<()> {
        match (found, &self.expected) {
            (Ok(found), Ok(expected)) => found.must_equal(expected).context(form.to_owned()),
            (Err(found), Err(expected)) if found == *expected => Ok(()),
            (Err(found), Err(expected)) => bail!("{form}: a {found:?} error, not {expected:?}"),
            (Err(found), Ok(_)) => bail!("{form}: a {found:?} error, not an answer"),
            (Ok(_), Err(expected)) => bail!("{form}: an answer, not a {expected:?} error"),
        }
    }

    /// Judges a form that writes to a buffer, which an error must leave as it was.
    pub fn check_write(
        &self,
        form: &str,
        status: Result<(), ErrorKind>,
        before: &Value,
        after: Value,
    ) -> Result<()> {
        ensure!(
            status.is_ok() || after == *before,
            "{form}: wrote before it failed"
        );
        self.check(form, status.map(|()| after))
    }
}

/// Every case of every `*.safetensors` file in `folder`.
pub fn load(folder: &Path) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "safetensors")
        {
            cases.extend(parse(&fs::read(&path)?).with_context(|| path.display().to_string())?);
        }
    }
    ensure!(!cases.is_empty(), "{} holds no vectors", folder.display());
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(cases)
}

fn parse(file: &[u8]) -> Result<Vec<Case>> {
    let mut tensors = BTreeMap::<String, BTreeMap<String, Value>>::new();
    for (name, view) in SafeTensors::deserialize(file)?.iter() {
        let (case, role) = name
            .split_once('/')
            .with_context(|| format!("{name} has no role"))?;
        let value = Value {
            dtype: view.dtype(),
            shape: view.shape().to_vec(),
            bytes: view.data().to_vec(),
        };
        tensors
            .entry(case.to_owned())
            .or_default()
            .insert(role.to_owned(), value);
    }
    let (_, header) = SafeTensors::read_metadata(file)?;
    let mut cases = Vec::new();
    for (name, json) in header.metadata().iter().flatten() {
        let operands = tensors.remove(name).unwrap_or_default();
        cases.push(assemble(name, json, operands).with_context(|| name.clone())?);
    }
    ensure!(
        tensors.is_empty(),
        "cases {:?} have no attributes",
        tensors.keys()
    );
    Ok(cases)
}

fn assemble(name: &str, json: &str, mut operands: BTreeMap<String, Value>) -> Result<Case> {
    let Attributes { op, error } = serde_json::from_str(json)?;
    let expected = match error.as_deref() {
        None => Ok(operands
            .remove("expected")
            .context("neither an answer nor an error")?),
        Some("shape") => Err(ErrorKind::Shape),
        Some("index") => Err(ErrorKind::Index),
        Some("quantization") => Err(ErrorKind::Quantization),
        Some(other) => bail!("unknown kind of error {other:?}"),
    };
    Ok(Case {
        name: name.to_owned(),
        op,
        operands,
        expected,
    })
}
