"""timm's ResNets as ONNX graphs from normalized pixels `x` to logits `y`, in f32 and in int8."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import count, product, takewhile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType  # type: ignore[import-untyped]
from PIL import Image
from safetensors.numpy import load_file

PHOTOS = Path(__file__).parents[2] / "examples/support/photos"
SIDE = 224
# The benchmark fixes this dimension when it loads a graph.
BATCH = "photos"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Network:
    """The nodes of a ResNet, whose depth and kind of block follow from the names of its weights."""

    def __init__(self, weights: dict[str, NDArray[np.float32]]) -> None:
        self.weights = weights
        self.nodes: list[NodeProto] = []
        x = self.node("Relu", self.conv("x", "conv1", "bn1", stride=2))
        x = self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, 5):
            names = (f"layer{stage}.{index}" for index in count())
            for index, name in enumerate(takewhile(lambda n: self.has(f"{n}.conv1"), names)):
                x = self.block(x, name, stride=2 if stage > 1 and index == 0 else 1)
        x = self.node("Flatten", self.node("GlobalAveragePool", x))
        self.node("Gemm", x, "fc.weight", "fc.bias", transB=1)
        self.nodes[-1].output[0] = "y"

    def has(self, layer: str) -> bool:
        return f"{layer}.weight" in self.weights

    def node(self, operator: str, *inputs: str, **attributes: float | list[int]) -> str:
        name = f"{operator}{len(self.nodes)}"
        node = helper.make_node(operator, inputs, [f"{name}.y"], name)
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        self.nodes.append(node)
        return f"{name}.y"

    def conv(self, x: str, conv: str, norm: str, stride: int) -> str:
        weight = f"{conv}.weight"
        padding = self.weights[weight].shape[-1] // 2
        x = self.node("Conv", x, weight, strides=[stride] * 2, pads=[padding] * 4)
        statistics = ["weight", "bias", "running_mean", "running_var"]
        # That is ONNX's default, which burn-onnx takes for 0.
        names = (f"{norm}.{name}" for name in statistics)
        return self.node("BatchNormalization", x, *names, epsilon=1e-5)

    def block(self, x: str, name: str, stride: int) -> str:
        # The first 3x3 convolution takes the stride.
        strides = [1, stride, 1] if self.has(f"{name}.conv3") else [stride, 1]
        y = x
        for at, step in enumerate(strides, start=1):
            y = self.conv(y, f"{name}.conv{at}", f"{name}.bn{at}", step)
            if at < len(strides):
                y = self.node("Relu", y)
        if self.has(f"{name}.downsample.0"):
            x = self.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.node("Relu", self.node("Add", x, y))


def in_f32(architecture: str) -> ModelProto:
    weights = load_file(hf_hub_download(f"timm/{architecture}.a1_in1k", "model.safetensors"))
    nodes = Network(weights).nodes
    used = [name for node in nodes for name in node.input if name in weights]
    graph = helper.make_graph(
        nodes,
        architecture,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [BATCH, 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [BATCH, len(weights["fc.bias"])])],
        [numpy_helper.from_array(weights[name], name) for name in used],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def crops() -> Iterator[NDArray[np.float32]]:
    """The middle and the corners of each embedded photo."""
    for path in sorted(PHOTOS.glob("*.jpg")):
        photo = Image.open(path).convert("RGB")
        corners = [(0.7, across, down) for across, down in product([0.0, 1.0], repeat=2)]
        for share, across, down in [(0.95, 0.5, 0.5), *corners]:
            side = share * min(photo.size)
            left, top = across * (photo.width - side), down * (photo.height - side)
            box = (left, top, left + side, top + side)
            crop = photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box)
            pixels = (np.asarray(crop) / 255 - MEAN) / DEVIATION
            yield pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")


def samples() -> Iterator[dict[str, NDArray[np.float32]]]:
    """What both peers calibrate on."""
    return ({"x": crop} for crop in crops())


class Calibration:
    """The crops, as ONNX Runtime's calibrator reads them."""

    def __init__(self) -> None:
        self.feeds = samples()

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self.feeds, None)


def in_int8(architecture: str) -> ModelProto:
    """u8 activations and per-channel i8 weights."""
    with tempfile.TemporaryDirectory() as folder:
        source, folded, quantized, optimized = (Path(folder, f"{at}.onnx") for at in range(4))
        onnx.save(in_f32(architecture), source)
        quantization.quant_pre_process(source, folded)
        quantization.quantize_static(
            folded,
            quantized,
            Calibration(),
            quant_format=QuantFormat.QOperator,
            per_channel=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            # QLinearConv takes one zero point for all channels.
            extra_options={"WeightSymmetric": True},
        )
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(optimized)
        # It would warn that the file suits only this CPU.
        options.log_severity_level = 3
        onnxruntime.InferenceSession(quantized, options)
        check_all_integer(onnx.load(optimized))
        return onnx.load(quantized)


def check_all_integer(optimized: ModelProto) -> None:
    """Fails unless the graph stays in u8 and NHWC: anything else would make the peer slow."""
    nodes = optimized.graph.node
    counts = Counter(node.op_type for node in nodes)
    layers = {"QLinearConv", "QLinearAdd", "NhwcMaxPool", "QLinearGlobalAveragePool", "QGemm"}
    edges = Counter(QuantizeLinear=1, DequantizeLinear=1, Transpose=2, Flatten=1)
    extra = [operator for operator in counts - edges if operator not in layers]
    in_nhwc = all(
        any(attribute.name == "channels_last" and attribute.i for attribute in node.attribute)
        for node in nodes
        if node.op_type == "QLinearConv"
    )
    if extra or not in_nhwc:
        raise RuntimeError(f"the optimized graph leaves u8 or NHWC: {dict(counts)}")
