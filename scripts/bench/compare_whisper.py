"""Whisper-tiny in CTranslate2: its int8 model, and a process that the benchmark times.

Usage: compare_whisper.py MODEL.ct2 THREADS SPECTROGRAM

SPECTROGRAM is a file of 80 by 3000 f32. Each line of input transcribes it greedily, and gets a line
in reply: the logits of every token if it was "logits", and otherwise nothing.
"""

import json
import sys
from pathlib import Path

import ctranslate2
import numpy as np
from ctranslate2.specs import attention_spec, common_spec
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPOSITORY = "openai/whisper-tiny"
LAYERS, HEADS = 4, 6
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def write(folder: Path) -> None:
    """CTranslate2's own converter would need PyTorch."""
    weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    spec = ctranslate2.specs.WhisperSpec(LAYERS, HEADS, LAYERS, HEADS)

    def linear(layer: common_spec.LinearSpec, *names: str) -> None:
        parts = [weights[f"model.{name}.weight"] for name in names]
        zeros = np.zeros(len(parts[0]), np.float32)
        layer.weight = np.concatenate(parts)
        layer.bias = np.concatenate([weights.get(f"model.{name}.bias", zeros) for name in names])

    def norm(layer: common_spec.LayerNormSpec, name: str) -> None:
        layer.gamma, layer.beta = (weights[f"model.{name}.{part}"] for part in ["weight", "bias"])

    def attention(
        layer: attention_spec.MultiHeadAttentionSpec, name: str, groups: list[str]
    ) -> None:
        norm(layer.layer_norm, f"{name}_layer_norm")
        for product, group in zip(layer.linear, groups, strict=True):
            linear(product, *(f"{name}.{part}_proj" for part in group.split()))

    for side, stack in [("encoder", spec.encoder), ("decoder", spec.decoder)]:
        stack.position_encodings.encodings = weights[f"model.{side}.embed_positions.weight"]
        norm(stack.layer_norm, f"{side}.layer_norm")
        for i, layer in enumerate(stack.layer):
            at = f"{side}.layers.{i}"
            attention(layer.self_attention, f"{at}.self_attn", ["q k v", "out"])
            if side == "decoder":
                attention(layer.attention, f"{at}.encoder_attn", ["q", "k v", "out"])
            norm(layer.ffn.layer_norm, f"{at}.final_layer_norm")
            linear(layer.ffn.linear_0, f"{at}.fc1")
            linear(layer.ffn.linear_1, f"{at}.fc2")
    linear(spec.encoder.conv1, "encoder.conv1")
    linear(spec.encoder.conv2, "encoder.conv2")
    table = weights["model.decoder.embed_tokens.weight"]
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = table

    tokenizer = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_text())
    words = {id: word for word, id in tokenizer["model"]["vocab"].items()}
    words |= {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    spec.register_vocabulary([words.get(id, f"<|{id}|>") for id in range(len(table))])
    spec.validate()
    spec.optimize(quantization="int8")
    folder.mkdir()
    spec.save(str(folder))


def serve(folder: Path, threads: int, spectrogram: Path) -> None:
    model = ctranslate2.models.Whisper(str(folder), compute_type="int8", intra_threads=threads)
    mel = np.fromfile(spectrogram, np.float32).reshape(1, 80, 3000)
    for request in sys.stdin:
        wanted = request == "logits\n"
        [result] = model.generate(
            ctranslate2.StorageView.from_array(mel),
            [PROMPT],
            beam_size=1,
            suppress_blank=False,
            suppress_tokens=[],
            return_logits_vocab=wanted,
        )
        steps = [np.array(step).ravel() for step in result.logits[0]] if wanted else []
        print(json.dumps(np.concatenate(steps).tolist()) if wanted else "", flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
