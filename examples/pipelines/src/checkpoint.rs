//! A checkpoint of transformers as a model file, which either framework loads as it does a saved
//! model.

use anyhow::Result;
use quantlane::{ModelFile, View};

use crate::hub::Weights;

/// Copies tensors to the names that saved models have.
pub struct Converter {
    pub weights: Weights,
    /// What goes before each name in the checkpoint.
    pub prefix: &'static str,
    pub file: ModelFile,
}

impl Converter {
    pub fn new(weights: Weights, prefix: &'static str) -> Self {
        Self {
            weights,
            prefix,
            file: ModelFile::new(),
        }
    }

    pub fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.weights
            .finite(&format!("{}{name}", self.prefix), shape)
    }

    pub fn insert(&mut self, name: &str, values: &[f32], shape: &[usize]) -> Result<()> {
        Ok(self.file.insert_tensor(name, &View::new(values, shape)?)?)
    }

    pub fn copy(&mut self, name: &str, source: &str, shape: &[usize]) -> Result<()> {
        self.insert(name, &self.read(source, shape)?, shape)
    }

    /// A linear layer with a bias.
    pub fn linear(
        &mut self,
        name: &str,
        source: &str,
        [outputs, inputs]: [usize; 2],
    ) -> Result<()> {
        self.fused(name, &[(source.into(), outputs)], inputs, true)
    }

    /// One layer with the outputs of all of `parts`, which are named with their outputs.
    pub fn fused(
        &mut self,
        name: &str,
        parts: &[(String, usize)],
        inputs: usize,
        bias: bool,
    ) -> Result<()> {
        for (tensor, rank) in [("weight", 2), ("bias", 1)]
            .into_iter()
            .take(1 + usize::from(bias))
        {
            let (mut values, mut rows) = (Vec::new(), 0);
            for (part, outputs) in parts {
                let more = self.read(&format!("{part}.{tensor}"), &[*outputs, inputs][..rank])?;
                values.try_reserve_exact(more.len())?;
                values.extend(more);
                rows += outputs;
            }
            self.insert(
                &format!("{name}.{tensor}"),
                &values,
                &[rows, inputs][..rank],
            )?;
        }
        Ok(())
    }

    /// The linear layers of layer `i` of BERT or ViT, which call their `attention` by other names.
    pub fn encoder_layer(
        &mut self,
        i: usize,
        attention: &str,
        [hidden, inner]: [usize; 2],
        qkv_bias: bool,
    ) -> Result<()> {
        let (ours, theirs) = (format!("layers.{i}"), format!("encoder.layer.{i}"));
        let qkv =
            ["query", "key", "value"].map(|part| (format!("{theirs}.{attention}.{part}"), hidden));
        self.fused(&format!("{ours}.qkv"), &qkv, hidden, qkv_bias)?;
        for (name, source, shape) in [
            ("attention_output", "attention.output", [hidden, hidden]),
            ("intermediate", "intermediate", [inner, hidden]),
            ("output", "output", [hidden, inner]),
        ] {
            let source = format!("{theirs}.{source}.dense");
            self.linear(&format!("{ours}.{name}"), &source, shape)?;
        }
        Ok(())
    }

    pub fn norm(&mut self, name: &str, source: &str, len: usize) -> Result<()> {
        // The first BERT checkpoints have TensorFlow's names.
        for (tensor, old) in [("weight", "gamma"), ("bias", "beta")] {
            let has_old = self
                .weights
                .shape(&format!("{}{source}.{old}", self.prefix))
                .is_some();
            self.copy(
                &format!("{name}.{tensor}"),
                &format!("{source}.{}", if has_old { old } else { tensor }),
                &[len],
            )?;
        }
        Ok(())
    }
}
