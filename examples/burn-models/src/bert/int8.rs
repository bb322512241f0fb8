//! BERT with int8 linear layers. Each quantizes its input row by row, so there is no calibration,
//! and a sentence's embedding has the same bits in any batch.

use anyhow::{Context, ensure};
use burn::module::Module;
use burn::tensor::{Tensor, TensorData};
use quantlane_burn::{
    Activation, LayerNorm, LayerOptions, ModelFile, QLinear, Result, ScatterMode, scatter,
    self_attention,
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
        let layers = model
            .layers
            .iter()
            .map(|layer| QLayer::from_float(layer, model.epsilon));
        Ok(Self {
            embeddings: model.embeddings.clone(),
            norm: LayerNorm::from_float(&model.norm, model.epsilon)?,
            layers: layers.collect::<Result<_>>()?,
            heads: model.heads,
        })
    }

    /// The embeddings of a batch's sentences, as `[sentences, hidden]` with rows of length 1.
    ///
    /// # Errors
    /// If the layers do not fit each other.
    ///
    /// # Panics
    /// If the batch was packed for a larger model.
    pub fn forward(&self, batch: &Batch) -> Result<Tensor<2>> {
        let x = self.states(batch)?;
        let (shape, device) = ([batch.lengths.len(), x.dims()[1]], x.device());
        let zeros = Tensor::zeros(shape, &device);
        let sums = scatter(
            zeros,
            0,
            indices(&batch.owners, &device),
            x,
            ScatterMode::Add,
        )?;
        // The sums point where the means do. Burn's own reductions would differ between CPUs.
        let mut values: Vec<f32> = sums.into_data().iter().collect();
        values.chunks_mut(shape[1]).for_each(normalize);
        Ok(Tensor::from_data(TensorData::new(values, shape), &device))
    }

    /// The last layer's states, as `[tokens, hidden]`.
    fn states(&self, batch: &Batch) -> Result<Tensor<2>> {
        let mut x = self.norm.forward(self.embeddings.forward(batch))?;
        for layer in &self.layers {
            x = layer.forward(x, self.heads, &batch.lengths)?;
        }
        Ok(x)
    }

    /// The weights, ready to save.
    ///
    /// # Errors
    /// If there is no memory for the copy.
    pub fn to_file(&self) -> Result<ModelFile> {
        let mut file = ModelFile::new();
        file.insert_tensor("words", self.embeddings.words.weight.val())?;
        file.insert_tensor("positions", self.embeddings.positions.weight.val())?;
        file.insert_layer_norm("norm", &self.norm)?;
        for (i, layer) in self.layers.iter().enumerate() {
            layer.save(&mut file, i)?;
        }
        Ok(file)
    }

    /// Reads what [`to_file`](Self::to_file) made, here or in candle.
    ///
    /// # Errors
    /// If an entry is missing.
    pub fn from_file(file: &ModelFile, config: &Config) -> Result<Self> {
        Ok(Self {
            embeddings: Embeddings::new(file.tensor("words")?, file.tensor("positions")?),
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
            let shape = table.weight.val().dims();
            ensure!(
                shape == [rows, hidden],
                "the table {name} is shaped {shape:?}, not [{rows}, {hidden}]"
            );
        }
        let x = Tensor::<2>::zeros([1, hidden], &tables.words.weight.val().device());
        self.norm.forward(x.clone()).context("the layer norm")?;
        for (i, layer) in self.layers.iter().enumerate() {
            let name = || format!("the layer layers.{i}");
            let qkv = layer.qkv.forward(x.clone()).with_context(name)?;
            ensure!(
                qkv.dims() == [1, 3 * hidden],
                "{} has a qkv of the wrong width",
                name()
            );
            layer
                .forward(x.clone(), self.heads, &[1])
                .with_context(name)?;
        }
        Ok(())
    }
}

impl Encoder for QBert {
    fn embed(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
        Ok(self.forward(batch)?.into_data().try_into_vec()?)
    }

    fn token_states(&self, batch: &Batch) -> anyhow::Result<Vec<f32>> {
        Ok(self.states(batch)?.into_data().try_into_vec()?)
    }

    fn size_in_bytes(&self) -> usize {
        let layers: usize = self.layers.iter().map(QLayer::size_in_bytes).sum();
        self.embeddings.num_params() * size_of::<f32>() + self.norm.size_in_bytes() + layers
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
    fn from_float(layer: &Layer, epsilon: f64) -> Result<Self> {
        let gelu = LayerOptions::new().with_activation(Activation::Gelu);
        Ok(Self {
            qkv: QLinear::from_float(&layer.qkv)?,
            attention_output: QLinear::from_float(&layer.attention_output)?,
            attention_norm: LayerNorm::from_float(&layer.attention_norm, epsilon)?,
            intermediate: QLinear::from_float(&layer.intermediate)?.with_options(gelu)?,
            output: QLinear::from_float(&layer.output)?,
            output_norm: LayerNorm::from_float(&layer.output_norm, epsilon)?,
        })
    }

    fn forward(&self, x: Tensor<2>, heads: usize, lengths: &[usize]) -> Result<Tensor<2>> {
        let (qkv, [_, hidden]) = (self.qkv.forward(x.clone())?, x.dims());
        let [q, k, v] = [0, 1, 2].map(|i| qkv.clone().narrow(1, i * hidden, hidden));
        let attended = self_attention(q, k, v, heads, lengths)?;
        let x = self
            .attention_norm
            .forward(self.attention_output.forward_residual(attended, x)?)?;
        let inner = self.intermediate.forward(x.clone())?;
        self.output_norm
            .forward(self.output.forward_residual(inner, x)?)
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
