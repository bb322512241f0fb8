"""Checks that Python's safetensors reads the version-1 model file as docs/file-format.md says."""

import json
import zlib
from pathlib import Path

import numpy as np
from safetensors import safe_open

FIXTURE = Path(__file__).parents[1] / "crates/quantlane/tests/files/version1.safetensors"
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

MANIFEST = {
    "version": 1,
    "entries": {
        "classes": {"kind": "text"},
        "conv": {
            "kind": "conv2d",
            "weights": "i8",
            "activation": "relu6",
            "stride": [2, 1],
            "padding": [0, 1, 2, 3],
            "dilation": [1, 2],
            "groups": 2,
        },
        "embedding": {"kind": "tensor"},
        "fc": {"kind": "linear", "weights": "i8", "activation": "leaky_relu"},
        "sum": {"kind": "params"},
    },
}


def checksum(path: Path) -> str:
    with safe_open(path, framework="numpy") as file:
        text = file.metadata()["quantlane"]
        for name in sorted(file.keys()):
            dtype, tensor = file.get_slice(name).get_dtype(), file.get_tensor(name)
            text += f"\n{name} {dtype} {list(tensor.shape)} {zlib.crc32(tensor.tobytes()):08x}"
    return f"quantlane-crc32:{zlib.crc32(text.encode()):08x}"


def main() -> None:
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
