"""Draws docs/models.svg from the table of ResNets and MiniLM in docs/performance.md."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[2] / "docs"
MODELS = [
    "ResNet-18, one photo",
    "ResNet-50, one photo",
    "MiniLM, 128 tokens",
    "MiniLM, 512 tokens",
]
# Each bar's label, its column if it is a peer's, and its colour.
BARS = [
    ("Quantlane, in candle", None, "#0072b2"),
    ("OpenVINO, int8", "candle: OpenVINO", "#e69f00"),
    ("ONNX Runtime, int8", "candle: ORT", "#009e73"),
    ("candle, f32", "candle: its f32", "#999999"),
]
HEIGHT = 0.2

Row = dict[str, str]


def table(text: str, first_columns: str) -> list[Row]:
    """The Markdown table that starts so. An empty first cell repeats the one above."""
    block = text[text.index(first_columns) :].partition("\n\n")[0]
    header, _, *lines = (re.split(r" *\| *", line)[1:-1] for line in block.splitlines())
    for above, cells in zip(lines, lines[1:], strict=False):
        cells[0] = cells[0] or above[0]
    return [dict(zip(header, cells, strict=True)) for cells in lines]


def main() -> None:
    text = (DOCS / "performance.md").read_text(encoding="utf-8")
    machines = table(text, "| CPU | Instruction set |")
    rows = {(row["Model"], row["CPU"]): row for row in table(text, "| Model | CPU |")}
    # Text stays text, and ids are the same on every run.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "quantlane"})
    figure = Figure(figsize=(10.5, 4.6), layout="constrained")
    panels = figure.subplots(ncols=len(machines), sharex=True, sharey=True)
    for axes, machine in zip(panels, machines, strict=True):
        for i, (label, column, colour) in enumerate(BARS):
            ratios = [rows[model, machine["CPU"]][column] if column else 1 for model in MODELS]
            places = [model + (i - 1.5) * HEIGHT for model in range(len(MODELS))]
            speeds = [1 / float(ratio) for ratio in ratios]
            bars = axes.barh(places, speeds, HEIGHT, color=colour, label=label)
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.set_title(f"{machine['CPU']}\n{machine['Instruction set'].strip('`')}", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    first = panels[0]
    first.set_yticks(range(len(MODELS)), [model.replace(", ", ",\n") for model in MODELS])
    first.set_xlim(0, 1.6)
    first.invert_yaxis()
    figure.legend(*first.get_legend_handles_labels(), loc="outside upper center", ncols=len(BARS))
    figure.supxlabel("Speed on one thread, as a share of Quantlane's. Longer is faster.", size=10)
    figure.savefig(DOCS / "models.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
