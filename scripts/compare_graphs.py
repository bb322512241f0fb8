"""Writes the graphs that `scripts/compare` gives to ONNX Runtime. Usage: compare_graphs.py FOLDER

The constants match the benchmark's, which fails if the answers differ.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper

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


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for graph in ops():
        # onnx defaults to its newest format, which ONNX Runtime may not read yet.
        model = helper.make_model(graph, opset_imports=OPSETS, ir_version=10)
        onnx.checker.check_model(model)
        onnx.save(model, folder / f"{graph.name}.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
