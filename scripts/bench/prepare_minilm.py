"""Writes what integration/wasm reads: MiniLM under its network's names, and two texts as ids.

Usage: prepare_minilm.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
PROSE = Path(__file__).parents[2] / "integration/src/compare/models/prose.txt"
SENTENCE = "A man is playing a guitar on the steps of the old town hall."
RENAMES = {
    "embeddings.word_embeddings.weight": "words",
    "embeddings.position_embeddings.weight": "positions",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "layers",
    "attention.self": "qkv",
    "attention.output.dense": "attention_output",
    "attention.output.LayerNorm": "attention_norm",
    "output.LayerNorm": "output_norm",
    ".dense": "",
}


def main(folder: Path) -> None:
    weights = {}
    for name, tensor in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items():
        for old, new in RENAMES.items():
            name = name.replace(old, new)
        weights[name] = tensor
    weights["positions"] += weights["embeddings.token_type_embeddings.weight"][0]
    save_file(weights, folder / "f32.safetensors")

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = tokenizer.truncation = None
    compiled = tokenizer.compile()
    for name, text in [("sentence", SENTENCE), ("128", PROSE.read_text())]:
        *ids, separator = compiled.encode(text).ids
        np.array([*ids[:127], separator], "<u4").tofile(folder / f"{name}.u32")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
