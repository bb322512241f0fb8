# For candle-transformers' whisper/model.rs: GELU, attention with its cache, and the tied output layer.
/^use candle_nn::/a use candle_nn::quantlane::{batched_attention, AttentionOptions, CrossAttentionCache};
s/\.gelu\(\)/.apply(\&candle_nn::Activation::NewGelu)/
s/kv_cache: Option<.*>/kv_cache: Option<CrossAttentionCache>/
/self\.query\.forward/a \        let options = AttentionOptions::new(self.n_head).with_causal(mask.is_some()).with_integer(true);
s/Some\(\(k, v\)\) = /Some(cache) = /
s/^( +)\(k\.clone.*/\1return self.out.forward(\&cache.attend(\&q, None)?);/
s/kv_cache = Some.*/kv_cache = Some(CrossAttentionCache::new(\&k, \&v, options)?);/
s/self\.qkv_attention.*/batched_attention(\&q, \&k, \&v, None, options)?;/
/let b_size|broadcast_left/d
s/x\.matmul.*/self.token_embedding.project(x)?/
