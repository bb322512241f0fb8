#!/usr/bin/env python3
"""Measures an embed program's int8 model against its f32 one, on the STS Benchmark.

PAIRS is a CSV file with no header: sentence, sentence, score. The exit status is 1 if a
floor is missed. Needs numpy and scipy, and for --onnx, onnxruntime and tokenizers 1.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.stats import spearmanr

Matrix = NDArray[np.float64]

MIN_MEAN_COSINE = 0.9995
MIN_COSINE = 0.98
MAX_SPEARMAN_LOSS = 0.002
MAX_ONNX_DIFFERENCE = 1e-5


def embed(command: list[str], texts: list[str]) -> Matrix:
    """Runs the program on `texts`, and gives one row for each."""
    result = subprocess.run(
        [*command, "--json", "--file", "-"],
        input="\n".join(texts).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    records = [json.loads(line) for line in result.stdout.splitlines()]
    if [record["input"] for record in records] != texts:
        sys.exit("error: the program's lines are not its inputs, in order")
    return np.array([record["embedding"] for record in records])


def embed_onnx(model: Path, tokenizer_file: Path, texts: list[str]) -> Matrix:
    """The same embeddings from ONNX Runtime, which shares no model code with the programs."""
    import onnxruntime  # type: ignore[import-untyped]
    from tokenizers import Tokenizer

    session = onnxruntime.InferenceSession(model)
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.padding = None
    tokenizer.truncation = None
    compiled = tokenizer.compile()
    rows = []
    for text in texts:
        ids = np.array([compiled.encode(text).ids], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        mean = session.run(None, inputs)[0][0].mean(axis=0, dtype=np.float64)
        rows.append(mean / np.linalg.norm(mean))
    return np.array(rows)


def spearman(embeddings: Matrix, scores: list[float]) -> float:
    """How well the cosines of consecutive pairs of rows follow the scores."""
    cosines = (embeddings[0::2] * embeddings[1::2]).sum(axis=1)
    return float(spearmanr(cosines, scores).statistic)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of candle-embed or burn-embed")
    parser.add_argument("pairs", type=Path, metavar="PAIRS")
    parser.add_argument("--model", help="passed on to the program")
    parser.add_argument(
        "--onnx",
        nargs=2,
        type=Path,
        metavar=("MODEL", "TOKENIZER"),
        help="also hold f32 against this f32 ONNX export and its tokenizer.json",
    )
    args = parser.parse_args()

    with args.pairs.open(newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.reader(file) if row]
    texts = [text for row in rows for text in row[:2]]
    scores = [float(row[2]) for row in rows]

    command = [args.program, *(["--model", args.model] if args.model else [])]
    int8, f32 = embed(command, texts), embed([*command, "--f32"], texts)
    cosines = (int8 * f32).sum(axis=1)
    int8_rho, f32_rho = spearman(int8, scores), spearman(f32, scores)
    changed = (embed(command, texts[::-1])[::-1] != int8).any(axis=1).sum()
    # Each is cut to the model's length.
    joined = [" ".join(texts[::2][i : i + 70]) for i in range(0, len(rows), 90)]
    long = (embed(command, joined) * embed([*command, "--f32"], joined)).sum(axis=1)

    checks = {
        f"mean cosine {cosines.mean():.5f}": cosines.mean() >= MIN_MEAN_COSINE,
        f"mean cosine {long.mean():.5f} on joined sentences": long.mean() >= MIN_MEAN_COSINE,
        f"lowest cosine {cosines.min():.5f}": cosines.min() >= MIN_COSINE,
        f"Spearman {int8_rho:.5f} in int8, {f32_rho:.5f} in f32": (
            f32_rho - int8_rho <= MAX_SPEARMAN_LOSS
        ),
        f"{changed} of {len(texts)} embeddings change in other batches": changed == 0,
    }
    if args.onnx:
        model, tokenizer = args.onnx
        difference = np.abs(f32 - embed_onnx(model, tokenizer, texts)).max()
        checks[f"f32 is within {difference:.1e} of ONNX Runtime"] = (
            difference <= MAX_ONNX_DIFFERENCE
        )
    for figure, passed in checks.items():
        print(f"{'ok    ' if passed else 'MISSED'} {figure}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
