"""Draws speed against size from `compare --sweep --json`. Usage: compare_chart.py SVG < ROWS"""

import json
import math
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

# This operation maps f32 to f32, so its peer is a copy of as many f32 elements.
COPY_BESIDE = "leaky_relu"
TICKS = {2**6: "64", 2**10: "1 Ki", 2**14: "16 Ki", 2**18: "256 Ki", 2**22: "4 Mi", 2**26: "64 Mi"}


def main(path: Path) -> None:
    rows = [json.loads(line) for line in sys.stdin]
    # Text stays text, and ids are the same on every run.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "quantlane"})
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()

    def curve(op: str, time: str) -> tuple[list[int], list[float]]:
        points = [row for row in rows if row["op"] == op]
        sizes = [math.prod(map(int, row["case"].split("x"))) for row in points]
        return sizes, [row["bytes"] / row[time] / 1e9 for row in points]

    for op in dict.fromkeys(row["op"] for row in rows):
        axes.plot(*curve(op, "seconds"), label=op)
    axes.plot(*curve(COPY_BESIDE, "peer_seconds"), "k--", label="copy of f32")

    axes.set_xscale("log", base=2)
    axes.set_xticks(list(TICKS), list(TICKS.values()))
    axes.set_ylim(bottom=0)
    axes.set_xlabel("Elements")
    axes.set_ylabel("GB/s, read and written")
    axes.set_title(f"Kernels on one thread ({rows[0]['isa']})")
    axes.grid(alpha=0.3)
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
