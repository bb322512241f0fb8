#!/usr/bin/env python3
"""Fails if a public item of the released crates is gone, or has changed in a way that breaks users.

tests/api holds what the release promised. Signatures must stay to the letter, apart from the names
of their arguments.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from api_promises import Crate
from api_types import Json

ROOT = Path(__file__).resolve().parent.parent
RECORDS = ROOT / "tests" / "api"
# The libraries, and the examples, whose public items are promised too.
FOLDERS = ("crates", "examples")


def metadata(tree: Path) -> Json:
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    return json.loads(subprocess.check_output(command, cwd=tree))


def promises(tree: Path, target: str) -> dict[str, set[str]]:
    """Those of each library in the workspace at `tree`, by its package. It builds in `target`."""
    with tempfile.TemporaryDirectory() as scratch:
        # JSON output is unstable. If cargo itself saw the variable, it would rebuild every crate.
        rustdoc = Path(scratch, "rustdoc")
        rustdoc.write_text('#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@"\n')
        rustdoc.chmod(0o755)
        # Cargo does not track the JSON, so a new flag makes it write that again.
        flags = f"-Zunstable-options --output-format=json --cfg=run_{os.urandom(8).hex()}"
        subprocess.run(
            ["cargo", "doc", "--quiet", "--locked", "--workspace", "--no-deps", "--lib"],
            env=os.environ
            | {"RUSTDOC": str(rustdoc), "RUSTDOCFLAGS": flags, "CARGO_TARGET_DIR": target},
            cwd=tree,
            check=True,
        )
    found = {}
    for package in metadata(tree)["packages"]:
        folder = Path(package["manifest_path"]).relative_to(tree).parts[0]
        for library in package["targets"]:
            if library["kind"] == ["lib"] and folder in FOLDERS:
                docs = json.loads(Path(target, "doc", f"{library['name']}.json").read_bytes())
                found[package["name"]] = Crate(docs).promises() | features(package)
    return found


def features(package: Json) -> set[str]:
    name, own = package["name"], package["features"]
    return {f"{name}: feature {feature}" for feature in own} | {
        f"{name}: feature {feature} by default" for feature in own.get("default", [])
    }


def record(revision: str) -> None:
    commit = subprocess.check_output(["git", "rev-parse", "--short", revision], cwd=ROOT, text=True)
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", revision], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        # In the checkout's build folder, cargo could mistake one tree's crates for the other's.
        for package, lines in promises(Path(scratch).resolve(), f"{scratch}/target").items():
            title = f"# Written by scripts/check-api.py --record {commit.strip()}"
            (RECORDS / f"{package}.txt").write_text("\n".join([title, *sorted(lines), ""]))


def check(show_added: bool) -> None:
    records = sorted(RECORDS.glob("*.txt"))
    if not records:
        sys.exit(f"{RECORDS} holds no record of a release")
    current, broken = promises(ROOT, metadata(ROOT)["target_directory"]), 0
    for path in records:
        released, now = set(path.read_text().splitlines()[1:]), current.get(path.stem, set())
        print(f"{path.stem}: keeps {len(released & now)} of {len(released)} promises")
        for line in sorted(released - now):
            broken += 1
            print(f"  broken: {line}")
            subject = line.partition(": ")[0] + ": "
            for new in sorted(new for new in now - released if new.startswith(subject)):
                print(f"     now: {new}")
        if show_added:
            print(*(f"  added: {line}" for line in sorted(now - released)), sep="\n")
    if broken:
        sys.exit(f"Broken promises: {broken}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--added", action="store_true", help="also list what a release would add")
    group.add_argument(
        "--record", metavar="REVISION", help="write tests/api from a released commit"
    )
    arguments = parser.parse_args()
    if arguments.record:
        record(arguments.record)
    else:
        check(arguments.added)


if __name__ == "__main__":
    main()
