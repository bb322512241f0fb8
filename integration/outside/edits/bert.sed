# For candle-transformers' bert.rs: GELU and attention.
/^use candle_nn::/a use candle_nn::quantlane::{batched_attention, AttentionMask, AttentionOptions};
s/xs\.gelu_erf\(\)/xs.apply(\&candle_nn::Activation::Gelu)/
/transpose_for_scores\(&query/,/Ok\(context_layer\)/c \        let (mask, options) = (AttentionMask::Bias(attention_mask), AttentionOptions::new(self.num_attention_heads).with_integer(true));\
        batched_attention(&query_layer, &key_layer, &value_layer, Some(mask), options)
