"""Checks that Python's safetensors reads the version-1 model file as docs/file-format.md says."""

import contextlib
import json
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

ROOT = Path(__file__).resolve().parents[1]
FIXTURE = ROOT / "crates/quantlane/tests/files/version1.safetensors"
WITH_CHECKSUM = FIXTURE.with_stem("version1-checksum")

TENSORS = {
    "classes": np.array(list("cat\ncafé".encode()), np.uint8),
    "conv.weight": np.array([[[[1, 2], [3, 4]]], [[[-5, -6], [-7, -8]]]], np.int8),
    "conv.weight_scale": np.array([0.125, 2], np.float32),
    "conv.bias": np.array([0, 3], np.float32),
    "embedding": np.array([[0, 1, -2.5], [0.125, 1024, -7]], np.float32),
    "fc.weight": np.array([[-128, -1], [0, 127]], np.int8),
    "fc.weight_scale": np.array([0.5, 0.25], np.float32),
    "fc.bias": np.array([1, -2], np.float32),
    "fc.activation_slope": np.array(0.125, np.float32),
    "fc.input_scale": np.array(0.5, np.float32),
    "fc.input_zero_point": np.array(10, np.uint8),
    "fc.output_scale": np.array(2, np.float32),
    "fc.output_zero_point": np.array(200, np.uint8),
    "sum.scale": np.array(0.75, np.float32),
    "sum.zero_point": np.array(-3, np.int8),
}


def snippet(language: str) -> str:
    """The page's first block in that language."""
    page = (ROOT / "docs/file-format.md").read_text(encoding="utf-8")
    return page.split(f"```{language}\n")[1].split("```")[0]


MANIFEST = json.loads(snippet("json"))


def checksum(path: Path) -> str:
    with safe_open(path, framework="numpy") as file:
        text = file.metadata()["quantlane"]
        for name in sorted(file.keys()):
            dtype, tensor = file.get_slice(name).get_dtype(), file.get_tensor(name)
            text += f"\n{name} {dtype} {list(tensor.shape)} {zlib.crc32(tensor.tobytes()):08x}"
    return f"quantlane-crc32:{zlib.crc32(text.encode()):08x}"


def run_the_snippet() -> None:
    variables: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copy(FIXTURE, "model.safetensors")
        exec(snippet("python"), variables)
    np.testing.assert_equal(variables["entries"], MANIFEST["entries"])
    np.testing.assert_array_equal(variables["weight"], [[-64, -0.5], [0, 31.75]])


def main() -> None:
    run_the_snippet()
    for path in FIXTURE, WITH_CHECKSUM:
        with safe_open(path, framework="numpy") as file:
            np.testing.assert_equal(json.loads(file.metadata()["quantlane"]), MANIFEST)
            np.testing.assert_equal(sorted(file.keys()), sorted(TENSORS))
            for name, expected in TENSORS.items():
                np.testing.assert_array_equal(file.get_tensor(name), expected, name, strict=True)
            stored = file.metadata().get("quantlane.checksum")
            np.testing.assert_equal(stored, checksum(path) if path == WITH_CHECKSUM else None)
        print(f"{path.name}: {len(TENSORS)} tensors match")


if __name__ == "__main__":
    main()
