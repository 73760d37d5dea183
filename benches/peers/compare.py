"""Times boltzjump, torch.compile, JAX and eager PyTorch in one run, and prints Markdown.

Each peer must first reproduce the engine's results. Timings never affect the exit status.
It needs Linux, and uses every core that it may run on: restrict them with `taskset`.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from crowd import best_rates
from libraries import PEERS, Setting
from search import CORES, Cell, Peer
from tasks import Mismatch

ROOT = Path(__file__).resolve().parents[2]
TASKS = "forward|training|sampler|forward-1|sampler-1|consistency-512"
HEADLINE = "water-3|13x128|icm-.*|cm-.*"
ENVIRONMENT = {
    "RAYON_NUM_THREADS": str(len(CORES)),
    # Otherwise glibc returns large tensors to the kernel, and each call faults them in again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    # Otherwise each process compiles with a pool of processes of its own.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    # Otherwise the first JAX process takes most of a GPU's memory.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}

Record = dict[str, Any]


def engine(options: argparse.Namespace, folder: Path) -> list[Record]:
    """Runs benches/engine, which leaves its results and the peers' inputs in `folder`."""
    cargo = ["cargo", "bench", "--manifest-path", str(ROOT / "Cargo.toml")]
    cargo += ["--profile", options.profile, "--bench", "engine", "--"]
    command = [options.engine, "--bench"] if options.engine else cargo
    pattern = f"^{options.device}/({options.tasks})/({options.subjects})$"
    places = {"BOLTZJUMP_BENCH_OUT": str(folder), "CRITERION_HOME": str(folder)}
    subprocess.run(
        [*command, pattern], env=os.environ | places, stdout=sys.stderr, check=True
    )
    results = folder / "results.jsonl"
    if not results.exists():
        sys.exit(f"no benchmark matches {pattern}")
    return [json.loads(line) for line in results.read_text().splitlines()]


def peer_rates(name: str, cells: list[Cell], searched: str) -> list[float]:
    """A cell starts from the choices that won in the last search on its task."""
    rates, winners = [], dict[str, Setting]()
    with ExitStack() as stack:
        peer = Peer(name, stack)
        for cell in cells:
            batch, search = (
                cell.usual_batch(),
                bool(re.fullmatch(searched, cell.subject)),
            )
            first = Setting(batch)
            start = winners.get(cell.task, winners.get(cell.kind, first))
            rate, best = peer.best(cell, replace(start, batch=batch), search)
            winners[cell.task] = best
            rates.append(rate)
    return rates


def report(ours: list[Record], theirs: dict[str, list[float]]) -> None:
    def figure(rate: float) -> str:
        return f"{float(f'{rate:.3g}'):,.10g}"

    header = ["Subject", "Task", "boltzjump", "Share of peak", *theirs, "Ratio"]
    rows = [header, ["---"] * len(header)]
    for record, *rates in zip(ours, *theirs.values()):
        row = [record["subject"], record["task"], figure(record["rate"])]
        row += [f"{record['share']:.0%}", *map(figure, rates)]
        rows.append([*row, f"{record['rate'] / max(rates):.1f}"])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"\nSamples a second on {ours[0]['hardware']}, with a peak of "
        f"{ours[0]['peak'] / 1e9:,.0f} GFLOP/s; {len(CORES)} cores of {''.join(cpu[:1])}; "
        f"torch {version('torch')}, jax {version('jax')}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    option = parser.add_argument
    option("--device", default="cpu", help="cpu, cuda0, cuda1, ...")
    option("--subjects", default=".*", help="a pattern, such as 'water-3|55x64'")
    option("--tasks", default=TASKS, help="a pattern; -N fixes the batch at 1 or 37")
    option("--peers", default=".*", help="a pattern, such as 'JAX.*'")
    option(
        "--search", default=HEADLINE, help="the subjects on which peers try settings"
    )
    option(
        "--together",
        type=int,
        default=len(CORES),
        help="settings that compile at once on a GPU; 1 leaves their autotuning undisturbed",
    )
    option("--engine", help="a built benches/engine, for a machine without Cargo")
    option("--profile", default="bench", help="Cargo's profile")
    options = parser.parse_args()

    os.environ.update(ENVIRONMENT)
    gpu = None if options.device == "cpu" else int(options.device.removeprefix("cuda"))
    with tempfile.TemporaryDirectory() as name:
        ours = engine(options, Path(name))
        cells = [Cell(Path(name), each["subject"], each["task"], gpu) for each in ours]
        peers = [peer for peer in PEERS if re.fullmatch(options.peers, peer)]
        if gpu is None:
            theirs = {peer: peer_rates(peer, cells, options.search) for peer in peers}
        else:
            theirs = best_rates(peers, cells, options.search, options.together)
        report(ours, theirs)


if __name__ == "__main__":
    try:
        main()
    except (Mismatch, subprocess.CalledProcessError) as problem:
        sys.exit(str(problem))
