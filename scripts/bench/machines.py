"""The files in docs/figures: a line about one CPU, and then a line for each row measured on it."""

import json
import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "docs/figures"

Row = dict[str, Any]


@dataclass(frozen=True)
class Machine:
    name: str
    hardware: str
    isa: str
    commit: str
    rows: list[Row]

    def find(self, **wanted: object) -> list[Row]:
        return [row for row in self.rows if wanted.items() <= row.items()]


def parse(lines: str) -> list[Row]:
    return [json.loads(line) for line in lines.splitlines()]


def load() -> list[Machine]:
    files = (parse(path.read_text("utf-8")) for path in sorted(FOLDER.glob("cpu-*.jsonl")))
    return [Machine(**about, rows=rows) for about, *rows in files]


def store(name: str, rows: list[Row]) -> None:
    """Writes the file of this CPU, at this commit."""

    def output(*command: str) -> str:
        return subprocess.check_output(command, cwd=ROOT, text=True).strip()

    if platform.system() == "Darwin":
        model = output("sysctl", "-n", "machdep.cpu.brand_string")
    else:
        model = re.findall(r"Model name: *(.*)", output("env", "LC_ALL=C", "lscpu"))[0]
    about = {
        "name": name,
        "hardware": f"{model}, {os.cpu_count()} cores, {platform.system()}",
        "isa": rows[0]["isa"],
        "commit": output("git", "rev-parse", "--short", "HEAD"),
    }
    # No timing has more digits than these.
    rows = [
        {key: float(f"{x:.4g}") if isinstance(x, float) else x for key, x in row.items()}
        for row in rows
    ]
    path = FOLDER / f"cpu-{re.sub(r'[^a-z0-9]+', '-', name.lower())}.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in [about, *rows]), "utf-8")
