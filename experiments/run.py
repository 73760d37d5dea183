"""Repeats the papers' experiments. Each writes a Markdown table and a plot.

Finished work is kept in the output folder, so an interrupted run goes on from there.
"""

import argparse
import sys
import time
from pathlib import Path

import analytic
import bidirectional
import geometry
import toys
import trained
import water
from lab import Failed, Lab

EXPERIMENTS = {
    "table-4.1": analytic.run,
    "table-4.3": trained.run,
    "table-4.4": water.run,
    "bcm-bctm": bidirectional.run,
    "water-geometry": geometry.run,
    "icm-table-1": toys.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("names", nargs="+", choices=[*EXPERIMENTS, "all"])
    option("--out", type=Path, default=Path("runs/experiments"))
    option("--full", action="store_true", help="the papers' budgets, and five seeds")
    option("--no-forces", action="store_true", help="train on frames alone")
    option("--device", default="cpu")
    option("--program", default="boltzjump", help="the command to run")
    options = parser.parse_args()

    forces = not options.no_forces
    lab = Lab(options.program, options.out, options.full, forces, options.device)
    for name in EXPERIMENTS if "all" in options.names else options.names:
        started = time.monotonic()
        table = EXPERIMENTS[name](lab)
        (lab.out / f"{name}.md").write_text(table, encoding="utf-8")
        print(f"{name}, in {time.monotonic() - started:.0f} s\n\n{table}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (Failed, OSError) as problem:
        sys.exit(str(problem))
