"""SmolLM2-135M in llama.cpp: its GGUF files, and a process that the benchmark times.

Usage: compare_llama.py MODEL.gguf THREADS CALLS

CALLS is a JSON list with the tokens of a prompt, and then of each call. Each line of input makes
the calls, after the prompt alone, and gets a line in reply: the last token's logits if it was
"logits", and otherwise nothing.
"""

import json
import sys
from pathlib import Path

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401  (numpy learns bf16 from it)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write(path: Path, quantized: bool) -> None:
    """The weights with no tokenizer, every matrix in Q8_0 or in f32."""
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    depth = config["hidden_size"] // heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(depth)
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, stored in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items():
        values = stored.astype(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp turns neighbours, where transformers turns the halves of a head.
            halves = values.reshape(-1, 2, depth // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        kinds = gguf.GGMLQuantizationType
        kind = kinds.Q8_0 if quantized and values.ndim == 2 else kinds.F32
        theirs = f"{names.get_name(name.removesuffix('.weight'))}.weight"
        writer.add_tensor(theirs, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def serve(path: Path, threads: int, calls: list[list[int]]) -> None:
    llama_cpp.set_verbose(False)
    llama_cpp.llama_backend_init()
    model = llama_cpp.llama_model_load_from_file(
        bytes(path), llama_cpp.llama_model_default_params()
    )
    settings = llama_cpp.llama_context_default_params()
    settings.n_threads = settings.n_threads_batch = threads
    settings.n_ctx = sum(map(len, calls))
    settings.n_batch = max(settings.n_batch, len(calls[0]))
    settings.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
    if path.stem.endswith("f32"):
        # This one is the reference, so nothing in it may be rounded to f16.
        settings.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        settings.type_k = settings.type_v = llama_cpp.GGML_TYPE_F32
    if not model or not (context := llama_cpp.llama_init_from_model(model, settings)):
        raise RuntimeError(f"cannot load {path}")
    words = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
    tokens = [(llama_cpp.llama_token * len(call))(*call) for call in calls]
    prompt, *batches = (llama_cpp.llama_batch_get_one(call, len(call)) for call in tokens)
    if calls[0] and llama_cpp.llama_decode(context, prompt):
        raise RuntimeError("llama_decode fails")
    for request in sys.stdin:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(context), 0, len(calls[0]), -1)
        for batch in batches:
            if llama_cpp.llama_decode(context, batch):
                raise RuntimeError("llama_decode fails")
        logits = llama_cpp.llama_get_logits_ith(context, -1)
        print(json.dumps(logits[:words]) if request == "logits\n" else "", flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3]))
