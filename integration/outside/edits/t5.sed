# For candle-transformers' t5.rs, which has a linear layer of its own.
/^pub struct Linear/,/^}/s/weight: Tensor/weight: candle_nn::Linear/
s/Ok\(Linear \{ weight,/Ok(Linear { weight: candle_nn::Linear::new(weight, None),/
/let weight = self\.weight\.to_dtype\(xs/,/xs\.matmul/c \        self.weight.forward(xs)
