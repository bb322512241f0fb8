#!/usr/bin/env python3
"""Writes the cases of ONNX's operator tests that our options cover, in the form that we take them.

crates/quantlane/tests/files/onnx.rs replays them. Their numbers come from the onnx package, which
is under the Apache 2.0 licence. ONNX has no QLinearMul, so ONNX Runtime answers that one.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx.backend.test.case.node import collect_testcases
from safetensors.numpy import save_file

Array = NDArray[Any]
Settings = dict[str, Any]
# Our operation, its settings, and its operands with the result `y`.
Cases = Iterator[tuple[str, Settings, dict[str, Array]]]
Inputs = list[Any]

OUTPUT = Path(__file__).parents[1] / "crates/quantlane/tests/files/onnx.safetensors"


def attention(given: Settings, inputs: Inputs, y: Array) -> Cases:
    padded: Inputs = [*inputs, *[None] * 4]
    q, k, v, mask, past_k, past_v, lengths = padded[:7]
    known = {"is_causal", "scale", "q_num_heads", "kv_num_heads", "qk_matmul_output_mode"}
    if given.keys() - known or lengths is not None or q.dtype != np.float32:
        return
    heads = given.get("q_num_heads") or q.shape[1]
    key_heads = given.get("kv_num_heads") or k.shape[1]

    def rows(x: Array) -> Array:
        """The first item of the batch, as [tokens, heads * depth]."""
        return np.asarray(x[0] if x.ndim == 3 else x[0].swapaxes(0, 1).reshape(x.shape[2], -1))

    q, k, v, past = rows(q), rows(k), rows(v), 0
    if past_k is not None:
        past = past_k.shape[2]
        k, v = np.concatenate([rows(past_k), k]), np.concatenate([rows(past_v), v])
    causal = bool(given.get("is_causal"))
    # ONNX lines a query up with the new keys from their start, so the last ones are never seen.
    keys = past + len(q) if causal else len(k)
    if keys > len(k) or (mask is not None and mask.shape[-1] < keys):
        return
    tensors = {"q": q, "k": k[:keys], "v": v[:keys], "y": rows(y)}
    if mask is not None:
        bias = np.where(mask, 0, -np.inf) if mask.dtype == np.bool else mask
        tensors["bias"] = bias.reshape((1,) * (4 - bias.ndim) + bias.shape)[0, ..., :keys]
    settings = {"heads": heads, "key_heads": key_heads, "causal": causal, "past": past}
    yield "attention", {**settings, "scale": given.get("scale")}, tensors


def rms_norm(given: Settings, inputs: Inputs, y: Array) -> Cases:
    x, weight = inputs
    matrices = {"x": x.reshape(-1, weight.size), "y": y.reshape(-1, weight.size)}
    yield (
        "rms_norm",
        {"epsilon": given.get("epsilon", 1e-5)},
        {**matrices, "weight": weight.ravel()},
    )


def activation(name: str, **covered: object) -> Callable[[Settings, Inputs, Array], Cases]:
    def convert(given: Settings, inputs: Inputs, y: Array) -> Cases:
        if given == covered:
            yield name, {}, {"x": inputs[0], "y": y}

    return convert


def pool(name: str) -> Callable[[Settings, Inputs, Array], Cases]:
    def convert(given: Settings, inputs: Inputs, y: Array) -> Cases:
        x, mode = inputs[0], given.get("auto_pad", b"NOTSET")
        if x.ndim != 4 or any(step != 1 for step in given.get("dilations", [])):
            return
        kernel, stride = given["kernel_shape"], given.get("strides", [1, 1])
        padding = given.get("pads", [0] * 4)
        if mode.startswith(b"SAME"):
            spare = (np.array(y.shape[2:]) - 1) * stride + kernel - x.shape[2:]
            before = spare // 2 if mode == b"SAME_UPPER" else spare - spare // 2
            padding = [*before.tolist(), *(spare - before).tolist()]
        if any(side >= length for side, length in zip(padding, kernel * 2, strict=True)):
            return
        flags = {key: bool(given.get(key)) for key in ["ceil_mode", "count_include_pad"]}
        settings = {"kernel": kernel, "stride": stride, "padding": padding, **flags}
        yield name, settings, {"x": x[:, :1], "y": y[:, :1]}

    return convert


def resize(given: Settings, inputs: Inputs, y: Array) -> Cases:
    """Every rule for the nearest pixel agrees where the size is multiplied by a whole number."""
    x, plain = inputs[0], not given.keys() - {"mode", "axes"}
    if plain and given.get("mode") == b"nearest" and not np.any(np.array(y.shape) % x.shape):
        yield "upsample_nearest2d", {}, {"x": x, "y": y}


def scatter(given: Settings, inputs: Inputs, y: Array) -> Cases:
    x, index, updates = inputs
    if given.get("reduction") in (b"min", b"max", b"mul") and index.shape[1:] == (1,):
        tensors = {"x": x, "index": index, "updates": updates, "y": y}
        yield f"scatter_{given['reduction'].decode()}", {}, tensors


def concat(given: Settings, inputs: Inputs, y: Array) -> Cases:
    yield "quantized_cat", {"dim": given["axis"] % y.ndim}, {"a": inputs[0], "b": inputs[1], "y": y}


def gather(given: Settings, inputs: Inputs, y: Array) -> Cases:
    x, index = inputs
    if given.get("axis", 0) == 0 and index.min() >= 0:
        rows = y.reshape(*index.shape, -1)
        yield "embedding", {}, {"x": x.reshape(len(x), -1), "index": index, "y": rows}


def quantized_mul() -> Cases:
    graph = """<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
        g (uint8[64, 1] a, uint8[52] b) => (uint8[64, 52] y)
        <float sa = {0.031}, uint8 za = {101}, float sb = {0.0042}, uint8 zb = {13},
         float sy = {0.017}, uint8 zy = {90}>
        { y = com.microsoft.QLinearMul(a, sa, za, b, sb, zb, sy, zy) }"""
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(graph).SerializeToString())
    codes = {"a": np.arange(0, 256, 4, dtype="u1")[:, None], "b": np.arange(0, 256, 5, dtype="u1")}
    params = {"params": [[0.031, 101], [0.0042, 13], [0.017, 90]]}
    yield "quantized_mul", params, {**codes, "y": session.run(None, codes)[0]}


CONVERTERS = {
    "Attention": attention,
    "RMSNormalization": rms_norm,
    "Sigmoid": activation("sigmoid"),
    "Tanh": activation("tanh"),
    "HardSwish": activation("hard_swish"),
    "Swish": activation("silu", alpha=1.0),
    "Gelu": activation("gelu_tanh", approximate=b"tanh"),
    "AveragePool": pool("avg_pool2d"),
    "MaxPool": pool("max_pool2d"),
    "Resize": resize,
    "ScatterND": scatter,
    "Concat": concat,
    "Gather": gather,
}


def main() -> None:
    found = {"onnxruntime_qlinearmul": next(quantized_mul())}
    for case in collect_testcases():
        if case.model is None or case.data_sets is None or len(case.model.graph.node) != 1:
            continue
        node, (values, outputs) = case.model.graph.node[0], case.data_sets[0]
        if convert := CONVERTERS.get(node.op_type):
            given = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
            operands = iter(values)
            inputs = [next(operands) if name else None for name in node.input]
            if ours := next(convert(given, inputs, np.asarray(outputs[0])), None):
                found[case.name] = ours
    tensors = {
        f"{name}.{part}": np.ascontiguousarray(values, np.float32)
        for name, (_, _, parts) in found.items()
        for part, values in parts.items()
    }
    cases = {name: {"op": op, **settings} for name, (op, settings, _) in found.items()}
    save_file(tensors, OUTPUT, {"cases": json.dumps(cases), "onnx": onnx.__version__})
    print(f"{len(cases)} cases from onnx {onnx.__version__}")


if __name__ == "__main__":
    main()
