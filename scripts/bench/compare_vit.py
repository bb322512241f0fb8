"""ViT-base as ONNX graphs from normalized pixels `x` to logits `y`, in f32 and in int8.

ONNX Runtime's use its fused operators. Like our model, all keep only the class token after the last
attention.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, numpy_helper, parser
from onnxruntime import quantization  # type: ignore[import-untyped]
from PIL import Image
from safetensors.numpy import load_file

PHOTOS = Path(__file__).parents[2] / "examples/support/photos"
LAYERS, HEADS, HIDDEN, PATCH = 12, 12, 768, 16


def samples() -> Iterator[dict[str, NDArray[np.float32]]]:
    """The embedded photos, to calibrate on."""
    for path in sorted(PHOTOS.glob("*.jpg")):
        pixels = np.asarray(Image.open(path).convert("RGB").resize((224, 224)), np.float32)
        yield {"x": (pixels / np.float32(127.5) - np.float32(1)).transpose(2, 0, 1)[None].copy()}


def in_f32(fused: bool = True) -> ModelProto:
    stored = load_file(hf_hub_download("google/vit-base-patch16-224", "model.safetensors"))
    weights = {name.removeprefix("vit."): values for name, values in stored.items()}
    constants: list[TensorProto] = []

    def constant(*names: str) -> str:
        """Those tensors side by side, with a matrix as [inputs, outputs]."""
        values = np.concatenate([weights[name] for name in names])
        name = f"c{len(constants)}"
        constants.append(numpy_helper.from_array(values.T if values.ndim == 2 else values, name))
        return name

    def layer(*names: str) -> str:
        return ", ".join(constant(*(f"{n}.{part}" for n in names)) for part in ["weight", "bias"])

    def norm(y: str, x: str, name: str) -> str:
        return f"{y} = LayerNormalization <epsilon = 1e-12> ({x}, {layer(name)})"

    def linear(y: str, x: str, name: str) -> str:
        weight, bias = layer(name).split(", ")
        return f"{y}_raw = MatMul({x}, {weight}) {y} = Add({y}_raw, {bias})"

    def attention(y: str, x: str, name: str) -> str:
        parts = [f"{name}.{part}" for part in ["query", "key", "value"]]
        if fused:
            return f"{y} = com.microsoft.Attention <num_heads = {HEADS}> ({x}, {layer(*parts)})"
        orders = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]]
        lines = [
            f"{linear(f'{y}{own}', x, part)} {y}{own}_split = Reshape({y}{own}, heads) "
            f"{y}{own}_heads = Transpose <perm = {order}> ({y}{own}_split)"
            for own, part, order in zip("qkv", parts, orders, strict=True)
        ]
        return f"""{" ".join(lines)} {y}_dots = MatMul({y}q_heads, {y}k_heads)
            {y}_scores = Mul({y}_dots, scale) {y}_weights = Softmax({y}_scores)
            {y}_heads = MatMul({y}_weights, {y}v_heads)
            {y}_split = Transpose <perm = {orders[0]}> ({y}_heads)
            {y} = Reshape({y}_split, whole)"""

    gelu = "com.microsoft.Gelu" if fused else "Gelu"
    projection = layer("embeddings.patch_embeddings.projection")
    lines = [
        f"grid = Conv <strides = [{PATCH}, {PATCH}]> (x, {projection})",
        "flat = Reshape(grid, rows) patches = Transpose <perm = [0, 2, 1]> (flat)",
        f"tokens = Concat <axis = 1> ({constant('embeddings.cls_token')}, patches)",
        f"x0 = Add(tokens, {constant('embeddings.position_embeddings')})",
    ]
    for i in range(LAYERS):
        at, attended, x = f"encoder.layer.{i}", f"a{i}", f"x{i}"
        lines += [
            norm(f"n{i}", x, f"{at}.layernorm_before"),
            attention(attended, f"n{i}", f"{at}.attention.attention"),
        ]
        if i == LAYERS - 1:
            lines += [f"{name}_first = Slice({name}, zero, one, one)" for name in [attended, x]]
            attended, x = f"{attended}_first", f"{x}_first"
        lines += [
            linear(f"o{i}", attended, f"{at}.attention.output.dense"),
            f"h{i} = Add(o{i}, {x})",
            norm(f"m{i}", f"h{i}", f"{at}.layernorm_after"),
            linear(f"u{i}", f"m{i}", f"{at}.intermediate.dense"),
            f"g{i} = {gelu}(u{i})",
            linear(f"d{i}", f"g{i}", f"{at}.output.dense"),
            f"x{i + 1} = Add(d{i}, h{i})",
        ]
    lines += [norm("last", f"x{LAYERS}", "layernorm"), "first = Flatten(last)"]
    model = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": {18 if fused else 20}, "com.microsoft": 1]>
        vit (float[1, 3, 224, 224] x) => (float[1, 1000] y)
        <int64[3] rows = {{1, {HIDDEN}, -1}}, int64[1] zero = {{0}}, int64[1] one = {{1}},
         int64[4] heads = {{1, -1, {HEADS}, {HIDDEN // HEADS}}},
         int64[3] whole = {{1, -1, {HIDDEN}}},
         float scale = {{{(HIDDEN // HEADS) ** -0.5}}}>
        {{ {" ".join(lines)} {linear("y", "first", "classifier")} }}""")
    model.graph.initializer.extend(constants)
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}{number}"
    return model


def in_int8() -> ModelProto:
    """The products quantized dynamically, as ONNX Runtime recommends for transformers."""
    with tempfile.TemporaryDirectory() as folder:
        quantized = Path(folder, "int8.onnx")
        quantization.quantize_dynamic(
            in_f32(),
            quantized,
            op_types_to_quantize=["MatMul", "Attention"],
            per_channel=True,
            weight_type=quantization.QuantType.QInt8,
            # ONNX cannot infer the types that follow a fused operator.
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
        )
        return onnx.load(quantized)
