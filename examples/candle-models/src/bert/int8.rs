//! BERT with int8 linear layers. Each quantizes its input row by row, so there is no calibration,
//! and a sentence's embedding has the same bits in any batch.

use anyhow::{Context, ensure};
use candle_core::{DType, Device, Result, Tensor};
use candle_nn::Embedding;
use quantlane_candle::{
    Activation, LayerNorm, LayerOptions, ModelFile, QLinear, ScatterMode, scatter, self_attention,
};
use quantlane_example_pipelines::embed::{Batch, Config, Encoder, normalize};

use super::float::{Bert, Layer};
use super::{Embeddings, indices};

/// The quantized model.
#[derive(Clone, Debug)]
pub struct QBert {
    embeddings: Embeddings,
    norm: LayerNorm,
    layers: Vec<QLayer>,
    heads: usize,
}

impl QBert {
    /// Quantizes the linear layers of `model`, and shares its other weights.
    ///
    /// # Errors
    /// If a weight is not finite.
    pub fn from_float(model: &Bert) -> Result<Self> {
        Ok(Self {
            embeddings: model.embeddings.clone(),
            norm: LayerNorm::from_float(&model.norm)?,
            layers: model
                .layers
                .iter()
                .map(QLayer::from_float)
                .collect::<Result<_>>()?,
            heads: model.config.num_attention_heads,
        })
    }

    /// The embeddings of a batch's sentences, as `[sentences, hidden]` with rows of length 1.
    ///
    /// # Errors
    /// If the batch was packed for a larger model.
    pub fn forward(&self, batch: &Batch) -> Result<Tensor> {
        let x = self.states(batch)?;
        let sentences = batch.lengths.len();
        let zeros = Tensor::zeros((sentences, x.dim(1)?), DType::F32, &Device::Cpu)?;
        let sums = scatter(&zeros, 0, &indices(&batch.owners)?, &x, ScatterMode::Add)?;
        // The sums point where the means do. candle's own reductions would differ between CPUs.
        let mut values = sums.flatten_all()?.to_vec1()?;
        values.chunks_mut(x.dim(1)?).for_each(normalize);
        Tensor::from_vec(values, sums.shape(), &Device::Cpu)
    }

    /// The last layer's states, as `[tokens, hidden]`.
    fn states(&self, batch: &Batch) -> Result<Tensor> {
        let mut x = self.norm.forward(&self.embeddings.forward(batch)?)?;
        for layer in &self.layers {
            x = layer.forward(&x, self.heads, &batch.lengths)?;
        }
        Ok(x)
    }

    /// The weights, ready to save.
    ///
    /// # Errors
    /// If there is no memory for the copy.
    pub fn to_file(&self) -> Result<ModelFile> {
        let mut file = ModelFile::new();
        file.insert_tensor("words", self.embeddings.words.embeddings())?;
        file.insert_tensor("positions", self.embeddings.positions.embeddings())?;
        file.insert_layer_norm("norm", &self.norm)?;
        for (i, layer) in self.layers.iter().enumerate() {
            layer.save(&mut file, i)?;
        }
        Ok(file)
    }

    /// Reads what [`to_file`](Self::to_file) made, here or in Burn.
    ///
    /// # Errors
    /// If an entry is missing.
    pub fn from_file(file: &ModelFile, config: &Config) -> Result<Self> {
        let table = |name| {
            file.tensor(name)
                .map(|table| Embedding::new(table, config.hidden_size))
        };
        Ok(Self {
            embeddings: Embeddings {
                words: table("words")?,
                positions: table("positions")?,
            },
            norm: file.layer_norm("norm")?,
            layers: (0..config.num_hidden_layers)
                .map(|i| QLayer::load(file, i))
                .collect::<Result<_>>()?,
            heads: config.num_attention_heads,
        })
    }

    /// Tries each layer on one token, to find one from a file that does not fit `config`.
    ///
    /// # Errors
    /// If there is such a layer, which is then named.
    pub fn check(&self, config: &Config) -> anyhow::Result<()> {
        let (tables, hidden) = (&self.embeddings, config.hidden_size);
        for (name, table, rows) in [
            ("words", &tables.words, config.vocab_size),
            (
                "positions",
                &tables.positions,
                config.max_position_embeddings,
            ),
        ] {
            let shape = table.embeddings().dims();
            ensure!(
                shape == [rows, hidden],
                "the table {name} is shaped {shape:?}, not [{rows}, {hidden}]"
            );
        }
        let x = Tensor::zeros((1, hidden), DType::F32, &Device::Cpu)?;
        self.norm.forward(&x).context("the layer norm")?;
        for (i, layer) in self.layers.iter().enumerate() {
            let name = || format!("the layer layers.{i}");
            let qkv = layer.qkv.forward(&x).with_context(name)?;
            ensure!(
                qkv.dims() == [1, 3 * hidden],
                "{} has a qkv of the wrong width",
                name()
            );
            layer.forward(&x, self.heads, &[1]).with_context(name)?;
        }
        Ok(())
    }
}

impl Encoder for QBert {
    fn embed(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
        Ok(self.forward(batch)?.flatten_all()?.to_vec1()?)
    }

    fn token_states(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
        Ok(self.states(batch)?.flatten_all()?.to_vec1()?)
    }

    fn size_in_bytes(&self) -> usize {
        let layers: usize = self.layers.iter().map(QLayer::size_in_bytes).sum();
        self.embeddings.size_in_bytes() + self.norm.size_in_bytes() + layers
    }
}

#[derive(Clone, Debug)]
struct QLayer {
    qkv: QLinear,
    attention_output: QLinear,
    attention_norm: LayerNorm,
    /// Ends in GELU.
    intermediate: QLinear,
    output: QLinear,
    output_norm: LayerNorm,
}

impl QLayer {
    fn from_float(layer: &Layer) -> Result<Self> {
        let gelu = LayerOptions::new().with_activation(Activation::Gelu);
        Ok(Self {
            qkv: QLinear::from_float(&layer.qkv)?,
            attention_output: QLinear::from_float(&layer.attention_output)?,
            attention_norm: LayerNorm::from_float(&layer.attention_norm)?,
            intermediate: QLinear::from_float(&layer.intermediate)?.with_options(gelu)?,
            output: QLinear::from_float(&layer.output)?,
            output_norm: LayerNorm::from_float(&layer.output_norm)?,
        })
    }

    fn forward(&self, x: &Tensor, heads: usize, lengths: &[usize]) -> Result<Tensor> {
        let (qkv, hidden) = (self.qkv.forward(x)?, x.dim(1)?);
        let part = |i| qkv.narrow(1, i * hidden, hidden);
        let attended = self_attention(&part(0)?, &part(1)?, &part(2)?, heads, lengths)?;
        let x = self
            .attention_norm
            .forward(&self.attention_output.forward_residual(&attended, x)?)?;
        let inner = self.intermediate.forward(&x)?;
        self.output_norm
            .forward(&self.output.forward_residual(&inner, &x)?)
    }

    fn size_in_bytes(&self) -> usize {
        let linears = [
            &self.qkv,
            &self.attention_output,
            &self.intermediate,
            &self.output,
        ];
        let norms = self.attention_norm.size_in_bytes() + self.output_norm.size_in_bytes();
        linears.map(QLinear::size_in_bytes).iter().sum::<usize>() + norms
    }

    fn save(&self, file: &mut ModelFile, index: usize) -> Result<()> {
        let name = |part| format!("layers.{index}.{part}");
        file.insert_linear(&name("qkv"), &self.qkv)?;
        file.insert_linear(&name("attention_output"), &self.attention_output)?;
        file.insert_layer_norm(&name("attention_norm"), &self.attention_norm)?;
        file.insert_linear(&name("intermediate"), &self.intermediate)?;
        file.insert_linear(&name("output"), &self.output)?;
        file.insert_layer_norm(&name("output_norm"), &self.output_norm)
    }

    fn load(file: &ModelFile, index: usize) -> Result<Self> {
        let name = |part| format!("layers.{index}.{part}");
        Ok(Self {
            qkv: file.linear(&name("qkv"))?,
            attention_output: file.linear(&name("attention_output"))?,
            attention_norm: file.layer_norm(&name("attention_norm"))?,
            intermediate: file.linear(&name("intermediate"))?,
            output: file.linear(&name("output"))?,
            output_norm: file.layer_norm(&name("output_norm"))?,
        })
    }
}
