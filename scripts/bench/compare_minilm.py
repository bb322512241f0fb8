"""all-MiniLM-L6-v2 as ONNX graphs from the tokens of one text to its unit-length embedding `y`."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper
from onnxruntime import quantization  # type: ignore[import-untyped]
from onnxruntime.transformers import optimizer  # type: ignore[import-untyped]
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
HEADS, HIDDEN = 12, 384
PROSE = Path(__file__).parents[2] / "integration/src/compare/models/prose.txt"


def download(name: str) -> ModelProto:
    return onnx.load(hf_hub_download(REPOSITORY, f"onnx/{name}.onnx"))


def pooled(model: ModelProto) -> ModelProto:
    """Appends the mean over tokens, which needs no mask since nothing is padded."""
    graph = model.graph
    tokens = graph.output.pop().name
    graph.node.append(helper.make_node("ReduceMean", [tokens], ["mean"], axes=[1], keepdims=0))
    graph.node.append(helper.make_node("LpNormalization", ["mean"], ["y"], axis=1, p=2))
    graph.output.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, HIDDEN]))
    return model


def in_f32() -> ModelProto:
    return pooled(download("model"))


def samples() -> Iterator[dict[str, NDArray[np.int64]]]:
    """Each sentence and each paragraph of the benchmark's text, to calibrate on."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = None
    tokenizer.truncation = None
    compiled = tokenizer.compile()
    prose = PROSE.read_text()
    for text in [*re.split(r"(?<=\.)\s+", prose.strip()), *prose.split("\n\n")]:
        ids = np.array([compiled.encode(text).ids], dtype=np.int64)
        yield {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }


def published_int8() -> ModelProto:
    return pooled(download("model_quantized"))


def optimized_int8() -> ModelProto:
    """Fuses attention, GELU and the layer norms, then quantizes the products dynamically."""
    fused = optimizer.optimize_model(download("model"), "bert", HEADS, HIDDEN, opt_level=0)
    if not fused.is_fully_optimized():
        raise RuntimeError(f"some layers are not fused: {fused.get_fused_operator_statistics()}")
    # The optimizer would declare its operators' domain only on saving.
    fused.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    with tempfile.TemporaryDirectory() as folder:
        quantized = Path(folder, "int8.onnx")
        quantization.quantize_dynamic(
            fused.model,
            quantized,
            op_types_to_quantize=["MatMul", "Attention"],
            per_channel=True,
            weight_type=quantization.QuantType.QInt8,
            # ONNX cannot infer the types that follow a fused operator.
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
        )
        return pooled(onnx.load(quantized))
