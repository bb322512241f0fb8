"""Writes a graph that `scripts/compare` gives to a peer.

Usage: compare_graphs.py FOLDER/NAME.onnx    for ONNX Runtime
       compare_graphs.py FOLDER/NAME.xml     for OpenVINO
       compare_graphs.py FOLDER/NAME.gguf    for llama.cpp

The constants match the benchmark's, which fails if the answers differ.
"""

import logging
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

F32, U8, I32, I64 = TensorProto.FLOAT, TensorProto.UINT8, TensorProto.INT32, TensorProto.INT64
OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]


def single(
    node: NodeProto, inputs: Mapping[str, int], output: int, constants: Sequence[TensorProto] = ()
) -> GraphProto:
    """A graph of one node over matrices of any size, named after its operator."""

    def matrix(name: str, dtype: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, dtype, [None, None])

    declared = [matrix(name, dtype) for name, dtype in inputs.items()]
    return helper.make_graph([node], node.op_type, declared, [matrix("y", output)], constants)


def qparams(name: str, scale: float, zero_point: int) -> list[TensorProto]:
    return [
        helper.make_tensor(f"{name}_scale", F32, [], [scale]),
        helper.make_tensor(f"{name}_zero", U8, [], [zero_point]),
    ]


def ops() -> Iterator[GraphProto]:
    yield single(helper.make_node("LeakyRelu", ["x"], ["y"], alpha=0.1), {"x": F32}, F32)

    names = ["a", "a_scale", "a_zero", "b", "b_scale", "b_zero", "y_scale", "y_zero"]
    node = helper.make_node("QLinearAdd", names, ["y"], domain="com.microsoft")
    constants = qparams("a", 0.0186, 114) + qparams("b", 0.0113, 97) + qparams("y", 0.0217, 121)
    yield single(node, {"a": U8, "b": U8}, U8, constants)

    for operator, index in [("ScatterND", I64), ("ScatterElements", I32)]:
        inputs = {"x": F32, "index": index, "updates": F32}
        yield single(helper.make_node(operator, list(inputs), ["y"], reduction="add"), inputs, F32)


def build(name: str, folder: Path) -> ModelProto:
    # The models' imports are slow, so each waits until it is needed.
    match name.split("-", 1):
        case ["resnet18" | "resnet50" as architecture, "f32" | "int8" as form]:
            import compare_resnet

            if form == "f32":
                return compare_resnet.in_f32(architecture)
            return compare_resnet.in_int8(architecture)
        case ["minilm", form]:
            import compare_minilm

            return {
                "f32": compare_minilm.in_f32,
                "int8-published": compare_minilm.published_int8,
                "int8-optimized": compare_minilm.optimized_int8,
            }[form]()
        case ["vit", form]:
            import compare_vit

            return {"f32": compare_vit.in_f32, "int8": compare_vit.in_int8}[form]()
        case ["mobile", form]:
            import compare_mobile

            forms = {"f32": compare_mobile.in_f32, "int8": compare_mobile.in_int8}
            return forms[form](folder / "mobile.safetensors")
    graph = {graph.name: graph for graph in ops()}[name]
    # onnx defaults to its newest format, which ONNX Runtime may not read yet.
    model = helper.make_model(graph, opset_imports=OPSETS, ir_version=10)
    onnx.checker.check_model(model)
    return model


def write_for_openvino(path: Path) -> None:
    import compare_nncf

    source = path.with_suffix(".onnx")
    match path.stem.split("-"):
        case ["resnet18" | "resnet50" as architecture, "nncf"]:
            import compare_resnet

            onnx.save(compare_resnet.in_f32(architecture), source)
            compare_nncf.quantize(source, compare_resnet.samples(), path, transformer=False)
        case ["minilm", "nncf"]:
            import compare_minilm

            onnx.save(compare_minilm.in_f32(), source)
            compare_nncf.quantize(source, compare_minilm.samples(), path, transformer=True)
        case ["vit", "nncf"]:
            import compare_vit

            onnx.save(compare_vit.in_f32(fused=False), source)
            compare_nncf.quantize(source, compare_vit.samples(), path, transformer=True)
        case _:
            raise ValueError(f"no graph is called {path.name}")


def main(path: Path) -> None:
    # The quantizers' advice does not apply to these graphs.
    logging.disable(logging.WARNING)
    path.parent.mkdir(parents=True, exist_ok=True)
    # An interrupted run must not leave half a graph to be taken for a whole one.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, path.name)
        if path.suffix == ".xml":
            write_for_openvino(partial)
            partial.with_suffix(".bin").replace(path.with_suffix(".bin"))
        elif path.suffix == ".gguf":
            import compare_llama

            compare_llama.write(partial, quantized=path.stem.endswith("q8_0"))
        elif path.suffix == ".ct2":
            import compare_whisper

            compare_whisper.write(partial)
        else:
            onnx.save(build(path.stem, path.parent), partial)
        partial.replace(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
