"""The docs' charts, with a panel for each CPU."""

import math

from machines import Machine
from matplotlib.figure import Figure

MODELS = {
    "ResNet-18": ("resnet18", "1 photo"),
    "ResNet-50": ("resnet50", "1 photo"),
    "MiniLM,\n128 tokens": ("minilm", "128 tokens"),
    "MiniLM,\n512 tokens": ("minilm", "512 tokens"),
}
# Each bar's label, its peer, and its colour.
BARS = [
    ("Quantlane, in candle", None, "#0072b2"),
    ("OpenVINO, int8", "openvino", "#e69f00"),
    ("ONNX Runtime, int8", "onnxruntime", "#009e73"),
    ("candle, f32", "builtin", "#999999"),
]
HEIGHT = 0.2

# This operation maps f32 to f32, so its peer is a copy of as many f32 elements.
COPY_BESIDE = "leaky_relu"
TICKS = {2**6: "64", 2**10: "1 Ki", 2**14: "16 Ki", 2**18: "256 Ki", 2**22: "4 Mi", 2**26: "64 Mi"}


def models(machines: list[Machine]) -> Figure:
    figure = Figure(figsize=(6 + 1.5 * len(machines), 4.2), layout="constrained")
    panels = figure.subplots(ncols=len(machines), sharex=True, sharey=True, squeeze=False)[0]
    for axes, machine in zip(panels, machines, strict=True):
        for i, (label, peer, colour) in enumerate(BARS):
            rows = (
                machine.find(
                    group="models", op=op, case=case, through="candle", threads=1, peer=peer
                )
                for op, case in MODELS.values()
            )
            speeds = [1 / found[0]["speedup"] if peer else 1 for found in rows]
            places = [model + (i - 1.5) * HEIGHT for model in range(len(MODELS))]
            bars = axes.barh(places, speeds, HEIGHT, color=colour, label=label)
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.set_title(f"{machine.name}, {machine.isa}", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    first = panels[0]
    first.set_yticks(range(len(MODELS)), list(MODELS))
    first.invert_yaxis()
    figure.legend(*first.get_legend_handles_labels(), loc="outside upper center", ncols=len(BARS))
    figure.supxlabel("Speed on one thread, as a share of Quantlane's. Longer is faster.", size=10)
    return figure


def speed_by_size(machines: list[Machine]) -> Figure:
    figure = Figure(figsize=(4 + 4 * len(machines), 4.5), layout="constrained")
    panels = figure.subplots(ncols=len(machines), squeeze=False)[0]
    for axes, machine in zip(panels, machines, strict=True):
        ops = dict.fromkeys(row["op"] for row in machine.find(group="sweep"))
        curves = [(op, "seconds", "-", op) for op in ops]
        for op, time, style, label in [
            *curves,
            (COPY_BESIDE, "peer_seconds", "k--", "copy of f32"),
        ]:
            rows = machine.find(group="sweep", op=op)
            sizes = [math.prod(map(int, row["case"].split("x"))) for row in rows]
            axes.plot(sizes, [row["bytes"] / row[time] / 1e9 for row in rows], style, label=label)
        axes.set_xscale("log", base=2)
        axes.set_xticks(list(TICKS), list(TICKS.values()))
        axes.set_ylim(bottom=0)
        axes.set(xlabel="Elements", ylabel="GB/s, read and written")
        axes.set_title(f"Kernels on one thread: {machine.name}, {machine.isa}")
        axes.grid(alpha=0.3)
    panels[0].legend()
    return figure
