"""Predicts the hot loops' speed on Arm cores with llvm-mca. Nothing here is a timing.

Usage: predict_arm.py LLVM_MCA ASSEMBLY [--json] [--filter TEXT] [--show]

A loop is the basic block that holds a `hot loop` comment. The model has no caches, so it gives the
speed on data in L1. A core's peak is its rate on the loop's multiplies alone.
--show prints each loop.
"""

import argparse
import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

CORES = ["neoverse-n1", "neoverse-n2", "neoverse-v1", "cortex-a55"]
WITH_I8MM = ["neoverse-n2", "neoverse-v1"]
ITERATIONS = 200

# A pattern for the instruction that counts a loop's multiplies, and all that it takes to do them.
MULTIPLIES = {
    "sdot": ["sdot v{sum}.4s, v0.16b, v1.16b"],
    "usdot": ["usdot v{sum}.4s, v0.16b, v1.16b"],
    "usmmla": ["usmmla v{sum}.4s, v0.16b, v1.16b"],
    "smlal2": [
        "smull v{product}.8h, v0.8b, v1.8b",
        "smlal2 v{product}.8h, v0.16b, v1.16b",
        "sadalp v{sum}.4s, v{product}.8h",
    ],
    "smlal2?": ["smlal v{sum}.4s, v0.4h, v1.4h"],
}


@dataclass(frozen=True)
class Loop:
    name: str
    marker: str
    # One of MULTIPLIES, or "dot" for the core's best dot product.
    multiply: str | None = None

    def instruction(self, core: str) -> str | None:
        if self.multiply == "dot":
            return "usdot" if core in WITH_I8MM else "sdot"
        return self.multiply


LOOPS = [
    Loop("sdot tile", "sdot tile 4", "sdot"),
    Loop("usmmla tile", "usmmla tile 4", "usmmla"),
    Loop("plain tile", "plain tile 4 0", "smlal2"),
    Loop("winograd tile", "winograd 4", "smlal2?"),
    Loop("sdot row", "sdot tile 1", "sdot"),
    Loop("usmmla row", "usmmla tile 1", "usmmla"),
    Loop("depthwise 3x3", "depthwise 3x3", "dot"),
    Loop("depthwise", "depthwise 4", "dot"),
    Loop("integer attention", "integer attention", "dot"),
    Loop("u8 epilogue of 64", "epilogue 4 4 1"),
    Loop("dynamic quantization of 64", "dynamic quantization"),
    Loop("relu of 64", "Relu f32"),
    Loop("leaky_relu of 64", "Leaky f32"),
    Loop("sub_i16_u8_saturate of 64", "subtract 2 1 1"),
    Loop("quantized_add of 64", "quantized add 0"),
    Loop("scatter_add of 32", "scatter 32 4 1"),
    Loop("interleave_u8 of 64", "interleave 4 1 0"),
]


def marked_blocks(assembly: str) -> Iterator[tuple[str, list[str]]]:
    """Each marker, with the instructions of its basic block."""
    markers: list[str] = []
    block: list[str] = []
    for line in assembly.splitlines():
        text = re.split(r"//|/\*", line)[0].strip()
        is_label = text.endswith(":")
        if text and not is_label and not text.startswith("."):
            block.append(text)
        if (is_label and block) or re.match(r"(b|b\.\w+|br|cbn?z|tbn?z|ret)\b", text):
            yield from ((marker, block) for marker in markers)
            markers, block = [], []
        # On a label's line, a marker belongs to the block that starts there.
        markers += re.findall(r"hot loop: (.*?) *(?:\*/|$)", line)


@cache
def cycles(mca: str, core: str, block: tuple[str, ...]) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={core}", "-mattr=+dotprod,+i8mm"]
    report = subprocess.check_output(
        [mca, *options, f"-iterations={ITERATIONS}", "-json"], input="\n".join(block), text=True
    )
    return float(json.loads(report)["CodeRegions"][0]["SummaryView"]["TotalCycles"]) / ITERATIONS


def least_cycles(mca: str, core: str, instruction: str) -> float:
    """For one multiply, among others that do not depend on it."""
    stream = tuple(
        line.format(product=8 + i, sum=first + i)
        for first in [16, 24]
        for line in MULTIPLIES[instruction]
        for i in range(8)
    )
    return cycles(mca, core, stream) / 16


def count(block: list[str], instruction: str | None) -> int:
    return sum(bool(re.fullmatch(instruction or "", line.split()[0])) for line in block)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare arm")
    parser.add_argument("mca", help=argparse.SUPPRESS)
    parser.add_argument("assembly", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--filter", default="")
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    blocks = list(marked_blocks(arguments.assembly.read_text()))
    if not arguments.json:
        print(f"{'Predicted, not timed':28}{'core':13}{'cycles':>7}{'of peak':>9}{'spills':>8}")
    for loop, core in ((loop, core) for loop in LOOPS for core in CORES):
        instruction = loop.instruction(core)
        if arguments.filter not in f"{loop.name} {core}":
            continue
        if instruction == "usmmla" and core not in WITH_I8MM:
            continue
        copies = [
            block
            for marker, block in blocks
            if marker == loop.marker and (instruction is None or count(block, instruction))
        ]
        if not copies:
            raise SystemExit(f"the assembly has no hot loop `{loop.marker}`")
        # Of a loop's copies, the longest for its work counts.
        block = max(copies, key=lambda block: len(block) / max(count(block, instruction), 1))
        taken = cycles(arguments.mca, core, tuple(block))
        spills = sum(bool(re.match(r"\w+\s+[qd]\d+,.*\[(sp|x29)", line)) for line in block)
        share = None
        if instruction:
            least = least_cycles(arguments.mca, core, instruction) * count(block, instruction)
            share = least / taken
        if arguments.json:
            row = {"op": loop.name, "case": core, "through": "kernel", "threads": 1, "peer": "peak"}
            print(json.dumps(row | {"speedup": share, "cycles": taken, "spills": spills}))
        else:
            shown = f"{share:.2f}" if share else ""
            print(f"{loop.name:28}{core:13}{taken:7.1f}{shown:>9}{spills:8}")
        if arguments.show:
            print("\n".join(f"    {line}" for line in block))


if __name__ == "__main__":
    main()
