"""The inverted-residual block as ONNX graphs from `x` to a flat `y`, in f32 and in int8.

The benchmark has left its weights, and the input to calibrate on, in a file.
"""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnx import ModelProto, numpy_helper, parser
from onnxruntime import quantization  # type: ignore[import-untyped]
from safetensors.numpy import load_file

GRAPH = """
<ir_version: 10, opset_import: ["": 18]>
mobile (float[1, 24, 56, 56] x) => (float[1, 75264] y) {
    wide = Conv(x, expand_weight, expand_bias)
    expanded = HardSwish(wide)
    near = Conv <group = 144, pads = [1, 1, 1, 1]> (expanded, depthwise_weight, depthwise_bias)
    mixed = HardSwish(near)
    means = GlobalAveragePool(mixed)
    narrow = Conv(means, squeeze_weight, squeeze_bias)
    squeezed = Relu(narrow)
    excited = Conv(squeezed, excite_weight, excite_bias)
    gate = HardSigmoid <alpha = 0.16666667> (excited)
    gated = Mul(mixed, gate)
    projected = Conv(gated, project_weight, project_bias)
    joined = Add(projected, x)
    y = Flatten(joined)
}"""


def in_f32(tensors: Path) -> ModelProto:
    model = parser.parse_model(GRAPH)
    for name, values in load_file(tensors).items():
        if name != "x" and values.size:
            model.graph.initializer.append(numpy_helper.from_array(values, name.replace(".", "_")))
    return model


def in_int8(tensors: Path) -> ModelProto:
    """u8 activations and per-channel i8 weights."""
    feeds = iter([{"x": load_file(tensors)["x"]}])
    with tempfile.TemporaryDirectory() as folder:
        quantized = Path(folder, "int8.onnx")
        quantization.quantize_static(
            in_f32(tensors),
            quantized,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            quant_format=quantization.QuantFormat.QOperator,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"WeightSymmetric": True},
        )
        return onnx.load(quantized)
