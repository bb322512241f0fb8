//! The tiny model as plain loops in f64, sharing no code with either framework.

use super::dot;
use super::tiny::{EPSILON, HEADS, HIDDEN, LAYERS, Tiny, ids};

type Row = Vec<f64>;

impl Tiny {
    pub fn reference(&self, text: &str) -> Row {
        let table = |name| self.values(&format!("embeddings.{name}_embeddings.weight"));
        let [words, positions, types] = ["word", "position", "token_type"].map(table);
        let embed = |(position, id): (usize, u32)| {
            let word = add(&words[id as usize * HIDDEN..][..HIDDEN], &types);
            self.norm("embeddings", &add(&word, &positions[position * HIDDEN..]))
        };
        let tokens = ids(text).into_iter().enumerate().map(embed).collect();
        let tokens = (0..LAYERS).fold(tokens, |x: Vec<_>, i| self.layer(i, &x));

        let sum = tokens.into_iter().reduce(|a, b| add(&a, &b)).unwrap();
        sum.iter().map(|x| x / dot(&sum, &sum).sqrt()).collect()
    }

    fn layer(&self, index: usize, tokens: &[Row]) -> Vec<Row> {
        let name = |part: &str| format!("encoder.layer.{index}.{part}");
        let [queries, keys, values] = ["query", "key", "value"].map(|part| {
            let name = name(&format!("attention.self.{part}"));
            tokens
                .iter()
                .map(|x| self.linear(&name, x))
                .collect::<Vec<_>>()
        });
        let token = |(x, query): (&Row, &Row)| {
            let attended = self.linear(
                &name("attention.output.dense"),
                &attend(query, &keys, &values),
            );
            let x = self.norm(&name("attention.output"), &add(&attended, x));
            let inner: Row = self
                .linear(&name("intermediate.dense"), &x)
                .into_iter()
                .map(gelu)
                .collect();
            self.norm(
                &name("output"),
                &add(&self.linear(&name("output.dense"), &inner), &x),
            )
        };
        tokens.iter().zip(&queries).map(token).collect()
    }

    fn linear(&self, name: &str, x: &[f64]) -> Row {
        let weight = self.values(&format!("{name}.weight"));
        let products: Row = weight.chunks(x.len()).map(|row| dot(row, x)).collect();
        add(&products, &self.values(&format!("{name}.bias")))
    }

    fn norm(&self, name: &str, x: &[f64]) -> Row {
        let [weight, bias] =
            ["weight", "bias"].map(|part| self.values(&format!("{name}.LayerNorm.{part}")));
        let mean = x.iter().sum::<f64>() / HIDDEN as f64;
        let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / HIDDEN as f64;
        (0..HIDDEN)
            .map(|i| (x[i] - mean) / (variance + EPSILON).sqrt() * weight[i] + bias[i])
            .collect()
    }

    fn values(&self, name: &str) -> Row {
        self.tensors[name]
            .1
            .iter()
            .copied()
            .map(f64::from)
            .collect()
    }
}

fn attend(query: &[f64], keys: &[Row], values: &[Row]) -> Row {
    let width = HIDDEN / HEADS;
    let output = |i: usize| {
        let head = i / width * width;
        let score = |key: &Row| dot(&query[head..][..width], &key[head..][..width]);
        let weights: Row = keys
            .iter()
            .map(|key| (score(key) / (width as f64).sqrt()).exp())
            .collect();
        let column: Row = values.iter().map(|value| value[i]).collect();
        dot(&weights, &column) / weights.iter().sum::<f64>()
    };
    (0..HIDDEN).map(output).collect()
}

/// `x` times the normal distribution's mass below it, which the midpoint rule integrates.
fn gelu(x: f64) -> f64 {
    let step = x / 1000.0;
    let density = |i| (-((f64::from(i) + 0.5) * step).powi(2) / 2.0).exp();
    x * (0.5 + (0..1000).map(density).sum::<f64>() * step / std::f64::consts::TAU.sqrt())
}

fn add(a: &[f64], b: &[f64]) -> Row {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}
