//! Loads the models that the flags ask for, and compares them.

use std::fmt::{self, Display};

use anyhow::{Context, Result, bail};

use super::report::cosine;
use super::{Batch, Encoder, Framework, Metadata};
use crate::cli::{Costs, ModelArgs};
use crate::hub::Source;
use crate::model::finite;

const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

pub struct Models {
    pub metadata: Metadata,
    pub comparison: Option<Comparison>,
    /// The one whose embeddings are printed.
    main: Box<dyn Encoder>,
}

impl Models {
    pub fn load<F: Framework>(args: &ModelArgs) -> Result<Self> {
        let source = args.source(DEFAULT_MODEL)?;
        let (metadata, int8, float) = if let Source::Saved(path) = &source {
            let (int8, metadata) = F::open(path).with_context(|| format!("cannot use {source}"))?;
            (metadata, int8, None)
        } else {
            let metadata = Metadata::fetch(&source)?;
            let weights = source.weights()?;
            let unusable = || format!("cannot use {}", weights.display());
            let float = F::load(&metadata.config, &weights).with_context(unusable)?;
            if args.f32 {
                return Ok(Self {
                    metadata,
                    comparison: None,
                    main: Box::new(float),
                });
            }
            let (int8, float) = match args.compare {
                true => (F::quantize(&float), Some(float)),
                false => (F::into_int8(float), None),
            };
            (metadata, int8.with_context(unusable)?, float)
        };
        if let Some(path) = &args.save {
            F::save(&int8, &metadata, path)?;
        }
        let comparison = float.map(|float| Comparison::new(&int8, Box::new(float)));
        Ok(Self {
            metadata,
            comparison,
            main: Box::new(int8),
        })
    }

    /// Embeds a query, which is no part of a comparison.
    pub fn embed_query(&self, ids: &[u32]) -> Result<Vec<f32>> {
        if let Some(name) = &self.metadata.settings.similarity {
            bail!("cannot rank: the model's similarity_fn_name is {name:?}, not \"cosine\"");
        }
        let batch = self.metadata.pack(&[ids])?;
        finite(self.metadata.embed(&*self.main, &batch)?)
    }

    pub fn embed(&mut self, sentences: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let batch = self.metadata.pack(sentences)?;
        let values = finite(match &mut self.comparison {
            Some(comparison) => comparison.embed(&self.metadata, &*self.main, &batch)?,
            None => self.metadata.embed(&*self.main, &batch)?,
        })?;
        Ok(values
            .chunks(values.len() / sentences.len())
            .map(<[f32]>::to_vec)
            .collect())
    }
}

/// The f32 model, and how the int8 one has fared against it so far.
pub struct Comparison {
    float: Box<dyn Encoder>,
    costs: Costs,
    cosine_sum: f64,
    lowest_cosine: f64,
}

impl Comparison {
    fn new(int8: &dyn Encoder, float: Box<dyn Encoder>) -> Self {
        let mut costs = Costs::default();
        costs.int8.bytes = int8.size_in_bytes();
        costs.f32.bytes = float.size_in_bytes();
        Self {
            float,
            costs,
            cosine_sum: 0.0,
            lowest_cosine: f64::INFINITY,
        }
    }

    /// Runs both models, and gives the embeddings of `int8`.
    fn embed(
        &mut self,
        metadata: &Metadata,
        int8: &dyn Encoder,
        batch: &Batch,
    ) -> Result<Vec<f32>> {
        if self.costs.inputs == 0 {
            // Neither should be charged for starting threads and touching memory for the first time.
            metadata.embed(int8, batch)?;
            metadata.embed(&*self.float, batch)?;
        }
        let quantized = self.costs.int8.timed(|| metadata.embed(int8, batch))?;
        let exact = self
            .costs
            .f32
            .timed(|| metadata.embed(&*self.float, batch))?;
        let width = exact.len() / batch.lengths.len();
        for (quantized, exact) in quantized.chunks(width).zip(exact.chunks(width)) {
            let cosine = cosine(quantized, exact);
            self.cosine_sum += cosine;
            self.lowest_cosine = self.lowest_cosine.min(cosine);
            self.costs.inputs += 1;
        }
        Ok(quantized)
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = self.costs.inputs;
        if texts > 0 {
            let (mean, lowest) = (self.cosine_sum / texts as f64, self.lowest_cosine);
            writeln!(
                f,
                "agreement  cosine between int8 and f32: mean {mean:.4}, lowest {lowest:.4} of {texts}"
            )?;
        }
        self.costs.fmt(f)
    }
}
