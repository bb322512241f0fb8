"""Makes the docs' tables and charts from the files in docs/figures."""

import argparse
import re
import sys
import zlib

import charts
import machines
import matplotlib
from machines import ROOT
from tables import Table, tables

PAGES = ["README.md", "docs/performance.md"]
CHARTS = {"docs/models.svg": charts.models, "docs/speed-by-size.svg": charts.speed_by_size}


def markdown(table: Table) -> str:
    header, *lines = (f"| {' | '.join(cells)} |\n" for cells in table)
    return "".join([header, "|---" * len(table[0]) + "|\n", *lines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--store", metavar="CPU", help="first store the rows on standard input")
    mode.add_argument("--check", action="store_true", help="fail if anything would change")
    arguments = parser.parse_args()
    if arguments.store:
        machines.store(arguments.store, machines.parse(sys.stdin.read()))
    cpus = machines.load()
    made, stale = tables(cpus), []

    for page in PAGES:
        old = (ROOT / page).read_text("utf-8")
        new = re.sub(
            r"(?s)(<!-- table: (\w+) -->\n).*?(?=<!-- end -->)",
            lambda match: f"{match[1]}\n{markdown(made[match[2]])}\n",
            old,
        )
        stale += [page] * (new != old)
        if not arguments.check:
            (ROOT / page).write_text(new, "utf-8")

    # A drawing differs between versions of matplotlib, so a chart names the rows that it shows.
    source = f"Rows with the CRC-32 {zlib.crc32(repr(cpus).encode()):08x}"
    # Text stays text, and ids are the same on every run.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "quantlane"})
    for chart, draw in CHARTS.items():
        stale += [chart] * (source not in (ROOT / chart).read_text("utf-8"))
        if not arguments.check:
            metadata = {"Date": None, "Creator": None, "Description": source}
            draw(cpus).savefig(ROOT / chart, metadata=metadata)

    if arguments.check and stale:
        sys.exit(f"{', '.join(stale)} disagree with docs/figures: run scripts/bench/figures.py")


if __name__ == "__main__":
    main()
