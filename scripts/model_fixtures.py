"""What the scripts that write the example programs' fixtures share."""

import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

Edits = dict[str, Any]

FIXTURES = Path(__file__).parents[1] / "examples/pipelines/tests/fixtures"


def edited(model: Path, edits: Edits, scratch: Path) -> Path:
    """A copy of `model` with `edits` made. A key that is set to null is removed."""
    copy = Path(tempfile.mkdtemp(dir=scratch))
    shutil.copytree(model, copy, dirs_exist_ok=True)
    for name, edit in edits.items():
        path = copy / name
        if edit is None:
            path.unlink()
        elif isinstance(edit, dict):
            keys = (json.loads(path.read_text()) if path.exists() else {}) | edit
            path.write_text(json.dumps({k: v for k, v in keys.items() if v is not None}))
        else:
            path.write_text(json.dumps(edit))
    return copy


def rounded(values: torch.Tensor) -> object:
    return np.round(values.double().numpy(), 7).tolist()


def write_cases(path: Path, packages: list[str], inputs: Edits, cases: list[Edits]) -> None:
    """Writes JSON with one case on each line."""
    head = json.dumps({"versions": {name: version(name) for name in packages}, **inputs})
    lines = ",\n".join(json.dumps(case) for case in cases)
    path.write_text(f'{head[:-1]}, "cases": [\n{lines}\n]}}\n')
