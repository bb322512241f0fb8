#!/usr/bin/env python3
"""Measures a classify program's int8 model against its f32 one, on labelled photos.

The name of each photo in PHOTOS starts with its ImageNet class index, as in 281.jpg. The exit
status is 1 if a floor is missed. --onnx needs the packages that scripts/compare installs.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TypedDict

MAX_TOP1_LOSS_PERCENT = 1
MIN_AGREEMENT_PERCENT = 95
MAX_ONNX_DIFFERENCE = 1e-4
# The shorter side that timm gives a photo for these models, before it crops the centre.
RESIZED = 235


class Answer(TypedDict):
    input: str
    classes: list[int]
    scores: list[float]


def classify(command: list[str], photos: Path) -> list[Answer]:
    result = subprocess.run([*command, "--json", photos], stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


def label(answer: Answer) -> int:
    digits = re.match(r"\d+", Path(answer["input"]).name)
    if not digits:
        sys.exit(f"error: the name of {answer['input']} does not start with a class index")
    return int(digits[0])


def onnx_difference(command: list[str], architecture: str, photos: list[str]) -> float:
    """The largest gap between the program's scores and those of ONNX Runtime.

    Both get PNGs that are already resized, so that no decoder's or filter's rounding hides a fault.
    """
    import numpy as np
    import onnxruntime  # type: ignore[import-untyped]
    from compare_resnet import DEVIATION, MEAN, SIDE, in_f32
    from PIL import Image, ImageOps

    session = onnxruntime.InferenceSession(in_f32(architecture).SerializeToString())
    crop = slice(start := round((RESIZED - SIDE) / 2), start + SIDE)
    gaps = []
    with tempfile.TemporaryDirectory() as folder:
        for at, photo in enumerate(photos):
            resized = ImageOps.fit(Image.open(photo).convert("RGB"), (RESIZED, RESIZED))
            resized.save(Path(folder, f"{at}.png"))
        for answer in classify(command, Path(folder)):
            pixels = (np.asarray(Image.open(answer["input"]))[crop, crop] / 255 - MEAN) / DEVIATION
            x = pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")
            odds = np.exp(session.run(None, {"x": x})[0][0].astype(np.float64))
            gaps.append(np.abs(odds[answer["classes"]] / odds.sum() - answer["scores"]).max())
    return float(max(gaps))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of candle-classify or burn-classify")
    parser.add_argument("photos", type=Path, metavar="PHOTOS")
    parser.add_argument("--architecture", choices=["resnet18", "resnet50"], default="resnet18")
    parser.add_argument("--onnx", action="store_true", help="also hold f32 against ONNX Runtime")
    parser.add_argument("--int8", help="another program for int8, such as burn-unchanged")
    args = parser.parse_args()

    command = [args.program, "--model", f"timm/{args.architecture}.a1_in1k"]
    int8 = classify([args.int8 or args.program, *command[1:]], args.photos)
    f32 = classify([*command, "--f32"], args.photos)
    count = len(f32)
    int8_right, f32_right = (sum(a["classes"][0] == label(a) for a in run) for run in (int8, f32))
    agreed = sum(a["classes"][0] == b["classes"][0] for a, b in zip(int8, f32, strict=True))

    checks = {
        f"top-1 {int8_right / count:.1%} in int8, {f32_right / count:.1%} in f32": (
            100 * (f32_right - int8_right) <= MAX_TOP1_LOSS_PERCENT * count
        ),
        f"int8 picks f32's class for {agreed} of {count} photos ({agreed / count:.1%})": (
            100 * agreed >= MIN_AGREEMENT_PERCENT * count
        ),
    }
    if args.onnx:
        photos = [answer["input"] for answer in f32]
        difference = onnx_difference([*command, "--f32"], args.architecture, photos)
        checks[f"f32 scores are within {difference:.1e} of ONNX Runtime's"] = (
            difference <= MAX_ONNX_DIFFERENCE
        )
    for figure, passed in checks.items():
        print(f"{'ok    ' if passed else 'MISSED'} {figure}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
