#!/usr/bin/env python3
"""Holds the ViT, RoBERTa, reranker and Llama programs to their floors, on published weights.

Each program's f32 answers are held to those of transformers, and its int8 ones to its f32 ones.
This needs torch, torchvision and transformers. The exit status is 1 if a floor is missed.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from numpy.typing import ArrayLike
from PIL import Image

# A figure, and whether it meets its floor.
Checks = Iterator[tuple[str, bool]]
Program = Callable[..., list[dict[str, Any]]]

MAX_F32_DIFFERENCE = 1e-4
WINDOW = 512


def agrees(ours: ArrayLike, theirs: ArrayLike) -> tuple[str, bool]:
    gap = float(np.abs(np.subtract(ours, theirs)).max() / np.abs(theirs).max())
    return f"f32 is within {gap:.1e} of transformers", gap <= MAX_F32_DIFFERENCE


def vit(run: Program, model: str, photos: Path, scratch: Path) -> Checks:
    # Photos that are already resized let no decoder's or filter's rounding hide a fault.
    images = [Image.open(path).convert("RGB") for path in sorted(photos.iterdir())[:4]]
    images = [image.resize((224, 224)) for image in images]
    for at, image in enumerate(images):
        image.save(scratch / f"{at}.png")
    inputs = hf.AutoImageProcessor.from_pretrained(model)(images, return_tensors="pt")
    odds = hf.AutoModelForImageClassification.from_pretrained(model)(**inputs).logits.softmax(1)
    answers = run("--f32", *sorted(scratch.glob("*.png")))
    theirs = [row[answer["classes"]].numpy() for row, answer in zip(odds, answers, strict=True)]
    yield agrees([answer["scores"] for answer in answers], theirs)

    int8, f32 = ([a["classes"][0] for a in run(*flags, photos)] for flags in [[], ["--f32"]])
    share = float(np.equal(int8, f32).mean())
    yield f"int8 picks f32's class for {share:.1%} of {len(f32)} photos", share >= 0.98


def encoder(run: Program, model: str, texts: list[str]) -> Checks:
    tokenizer, network = (
        hf.AutoTokenizer.from_pretrained(model),
        hf.AutoModel.from_pretrained(model),
    )
    states = [network(**tokenizer(t, return_tensors="pt")).last_hidden_state for t in texts[:8]]
    means = torch.nn.functional.normalize(torch.cat([state.mean(1) for state in states]))
    int8, f32 = ([a["embedding"] for a in run(*flags, "--", *texts)] for flags in [[], ["--f32"]])
    yield agrees(f32[:8], means.numpy())
    cosine = float(np.multiply(int8, f32).sum(1).mean())
    yield f"int8's mean cosine to f32 is {cosine:.5f}, of {len(texts)} texts", cosine >= 0.999


def reranker(run: Program, model: str, pairs: list[list[str]]) -> Checks:
    """Each query is scored with its own partner, and with those of 39 other sentences."""
    tokenizer = hf.AutoTokenizer.from_pretrained(model)
    network = hf.AutoModelForSequenceClassification.from_pretrained(model)
    int8, f32, theirs = [], [], []
    for first in range(0, len(pairs) - 40, 150):
        query, texts = pairs[first][0], [pair[1] for pair in pairs[first : first + 40]]
        int8 += [a["score"] for a in run(f"--query={query}", "--", *texts)]
        f32 += [a["score"] for a in run("--f32", f"--query={query}", "--", *texts)]
        inputs = tokenizer([query] * len(texts), texts, padding=True, return_tensors="pt")
        theirs += network(**inputs).logits[:, 0].tolist()
    yield agrees(f32, theirs)
    error = float(np.abs(np.subtract(int8, f32)).mean())
    yield f"int8's logit is off f32's by {error:.4f} on average, of {len(f32)}", error <= 0.04


def llama(run: Program, model: str, text: str, scratch: Path) -> Checks:
    (path := scratch / "text").write_text(text, encoding="utf-8")
    int8, f32 = (run(*flags, "--perplexity", path)[0] for flags in [[], ["--f32"]])
    network = hf.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    ids = hf.AutoTokenizer.from_pretrained(model)(text, add_special_tokens=False).input_ids
    windows = [window[None] for window in torch.tensor(ids).split(WINDOW) if len(window) > 1]
    counts = [window.numel() - 1 for window in windows]
    losses = [float(network(window, labels=window).loss) for window in windows]
    yield agrees(f32["perplexity"], np.exp(np.average(losses, weights=counts)))
    change = int8["perplexity"] / f32["perplexity"] - 1
    figures = f"{int8['perplexity']:.3f} in int8 and {f32['perplexity']:.3f} in f32"
    yield (
        f"perplexity is {figures} ({change:+.2%}), of {f32['tokens']} tokens",
        abs(change) <= 0.005,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the candle programs are")
    parser.add_argument("photos", type=Path, help="a folder of photos")
    parser.add_argument("pairs", type=Path, help="a CSV file whose rows start with two sentences")
    parser.add_argument("--filter", default="", help="check only the models whose name has this")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    with args.pairs.open(encoding="utf-8-sig", newline="") as file:
        pairs = [row for row in csv.reader(file) if row]
    sentences = [pair[0] for pair in pairs]

    passed = True
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        models: list[tuple[str, str, Callable[..., Checks], list[object]]] = [
            ("classify", "google/vit-base-patch16-224", vit, [args.photos, scratch]),
            ("embed", "FacebookAI/roberta-base", encoder, [sentences[::15]]),
            ("embed", "FacebookAI/xlm-roberta-base", encoder, [sentences[::15]]),
            ("rerank", "cross-encoder/ms-marco-MiniLM-L6-v2", reranker, [pairs]),
            (
                "generate",
                "HuggingFaceTB/SmolLM2-135M-Instruct",
                llama,
                ["\n".join(sentences[::5]), scratch],
            ),
        ]
        for name, model, check, inputs in models:
            command = [args.folder / f"candle-{name}", "--json", "--model", model]

            def run(*arguments: str | Path, command: list[Any] = command) -> list[dict[str, Any]]:
                output = subprocess.check_output([*command, *arguments])
                return [json.loads(line) for line in output.splitlines()]

            for figure, met in check(run, model, *inputs) if args.filter in model else []:
                print(f"{'ok    ' if met else 'MISSED'} {model}: {figure}", flush=True)
                passed &= met
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
