"""The docs' tables of speeds, each from the rows of every CPU."""

from collections.abc import Callable, Iterable

from machines import FOLDER, Machine, Row, parse

# A header, and then the lines.
Table = list[list[str]]

PEERS = {
    "builtin": "Its f32",
    "by-hand": "By hand",
    "onnxruntime": "ORT",
    "onnxruntime-exact": "ORT exact",
    "openvino": "OpenVINO",
    "ctranslate2": "CTranslate2",
    "llama.cpp": "llama.cpp",
    "candle-q8_0": "candle's Q8_0",
    "rten": "rten",
    "read": "A read",
}
INT8_PEERS = ["onnxruntime", "openvino", "ctranslate2", "llama.cpp"]
MODELS = ["resnet18", "resnet50", "minilm", "vit-base", "inverted-residual"]


def figure(value: float) -> str:
    return f"{value:.{2 if value < 3 else 1 if value < 30 else 0}f}"


def label(row: Row) -> str:
    threads = f", {row['threads']} threads" if row["threads"] > 1 else ""
    return f"{row['op']}, {row['case']}{threads}"


def in_framework(row: Row) -> str:
    return f"{label(row)}, in {row['through'].replace('burn', 'Burn')}"


def peer(row: Row) -> str:
    return PEERS[row["peer"]]


def by(rows: Iterable[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def pivot(
    machines: list[Machine],
    keep: Callable[[Row], bool],
    line: Callable[[Row], str] = label,
    column: Callable[[Row], str] = peer,
    errors: bool = False,
) -> Table:
    """A line for each case and CPU, and a column for each peer."""
    rows = [row | {"cpu": m.name} for m in machines for row in m.rows if keep(row)]
    columns = list(by(rows, column))

    def cell(row: Row) -> str:
        has_error = errors and row["peer"] in INT8_PEERS and "peer_error" in row
        return figure(row["speedup"]) + (f" ({row['peer_error']:.1%})" if has_error else "")

    table = [["Case", "CPU", "Our ms" + " (error)" * errors, *columns]]
    for name, case in by(rows, line).items():
        for cpu, own in by(case, lambda row: row["cpu"]).items():
            cells = {column(row): cell(row) for row in own}
            ours = f"{float(format(own[0]['seconds'] * 1e3, '.3g')):g}"
            ours += f" ({own[0]['error']:.1%})" if errors and "error" in own[0] else ""
            table.append([name, cpu, ours, *(cells.get(title, "") for title in columns)])
    return table


def summary(
    machines: list[Machine], title: str, lines: dict[str, Row], cell: Callable[[list[Row]], str]
) -> Table:
    """A column for each CPU."""
    table = [[title, *(f"{m.name} (`{m.isa}`)" for m in machines)]]
    for name, wanted in lines.items():
        found = [m.find(threads=1, **wanted) for m in machines]
        table.append([name, *(cell(rows) if rows else "not timed" for rows in found)])
    return table


def gains(machines: list[Machine]) -> Table:
    lines = {
        "Burn's `TransformerDecoder`": "decoder",
        "A U-Net in Burn": "unet",
        "candle-transformers' BERT": "bert",
        "candle-transformers' Llama, prefill": "llama",
        "candle-transformers' Whisper": "whisper-tiny",
    }
    wanted = {
        name: {"group": "unchanged", "op": op, "peer": "builtin"} for name, op in lines.items()
    }
    title = "Speed over f32, of an unchanged model"
    return summary(machines, title, wanted, lambda rows: f"{figure(rows[0]['speedup'])}×")


def headline(machines: list[Machine]) -> Table:
    def fastest(rows: list[Row]) -> str:
        peers = [row for row in rows if row["peer"] in INT8_PEERS]
        row = min(peers, key=lambda row: row["speedup"], default=None)
        return f"{figure(row['speedup'])}× {peer(row)}" if row else "not timed"

    lines = {
        "ResNet-18": ("models", "resnet18", "1 photo"),
        "ResNet-50": ("models", "resnet50", "1 photo"),
        "MiniLM, 128 tokens": ("models", "minilm", "128 tokens"),
        "ViT-base": ("more-models", "vit-base", "1 photo"),
        "SmolLM2-135M, prefill": ("more-models", "smollm2", "prefill 256 tokens"),
        "SmolLM2-135M, decode": ("more-models", "smollm2", "decode 64 tokens"),
    }
    wanted = {
        name: {"group": group, "op": op, "case": case, "through": "candle"}
        for name, (group, op, case) in lines.items()
    }
    return summary(machines, "Model", wanted, fastest)


def arm() -> Table:
    rows = [row for row in parse((FOLDER / "arm.jsonl").read_text("utf-8")) if row["speedup"]]
    cores = list(by(rows, lambda row: row["case"]))
    table = [["Loop", *cores]]
    for name, own in by(rows, lambda row: row["op"]).items():
        cells = {row["case"]: figure(row["speedup"]) for row in own}
        table.append([name, *(cells.get(core, "") for core in cores)])
    return table


def tables(machines: list[Machine]) -> dict[str, Table]:
    def is_model(row: Row, ops: list[str]) -> bool:
        return row["group"].endswith("models") and row["op"] in ops and row["through"] == "candle"

    def operation_peer(row: Row) -> str:
        return row["through"].replace("burn", "Burn") if row["peer"] == "builtin" else peer(row)

    return {
        "gains": gains(machines),
        "headline": headline(machines),
        "machines": [
            ["CPU", "Hardware", "Instruction set", "Commit"],
            *([m.name, m.hardware, f"`{m.isa}`", m.commit] for m in machines),
        ],
        "unchanged": pivot(machines, lambda row: row["group"] == "unchanged", in_framework),
        "models": pivot(
            machines, lambda row: is_model(row, MODELS) and row["peer"] in PEERS, errors=True
        ),
        "decoder": pivot(
            machines, lambda row: is_model(row, ["smollm2", "whisper-tiny edited"]), errors=True
        ),
        "layers": pivot(
            machines, lambda row: (row["group"], row["through"]) == ("layers", "kernel")
        ),
        "ops": pivot(
            machines,
            lambda row: (
                (row["group"], row["case"], row["threads"]) == ("ops", "1024x1024", 1)
                and row["peer"] in PEERS
            ),
            lambda row: row["op"],
            operation_peer,
        ),
        "arm": arm(),
        "wasm": pivot(machines, lambda row: row["group"] == "wasm", errors=True),
    }
