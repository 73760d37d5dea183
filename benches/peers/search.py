"""Finds a peer's fastest setting, in processes of its own."""

import math
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from libraries import PEERS, Setting
from mlp import consistency_step
from subject import Stored, Subject
from tasks import Run, Task

CORES = sorted(os.sched_getaffinity(0))
# The first batch that is tried has about this many numbers in an edge tensor.
CORE_NUMBERS, GPU_NUMBERS = 2**18, 2**27
BATCH_STEP = 4
WINDOWS = 5
WINDOW_SECONDS = 0.2

prepared: Run


@dataclass(frozen=True)
class Cell:
    folder: Path
    subject: str
    # Such as `forward`, or `forward-37` with a fixed batch.
    task: str
    gpu: int | None

    @property
    def kind(self) -> str:
        return self.task.partition("-")[0]

    @property
    def fixed_batch(self) -> int:
        return int(self.task.partition("-")[2] or 0)

    @property
    def is_mlp(self) -> bool:
        return self.kind == "consistency"

    def usual_batch(self) -> int:
        if self.is_mlp:
            return self.fixed_batch
        subject = Subject(self.folder, self.subject)
        numbers = CORE_NUMBERS if self.gpu is None else GPU_NUMBERS
        training = 0.5 if self.gpu is None else 2
        copies = {"forward": 1, "training": training, "sampler": subject.atoms}[
            self.kind
        ]
        batch = numbers / (copies * subject.atoms**2 * subject.width)
        # The check of the gradients takes three samples.
        return max(2 ** round(math.log2(batch)), 4 if self.kind == "training" else 1)


def prepare(peer: str, cell: Cell, setting: Setting, batch: int) -> None:
    global prepared
    library = PEERS[peer](cell.gpu, setting)
    if cell.is_mlp:
        prepared = consistency_step(library, Stored(cell.folder, cell.subject), batch)
    else:
        task = Task(library, Subject(cell.folder, cell.subject), batch)
        prepared = getattr(task, cell.kind)()
    # A CUDA graph is recorded on the second call.
    prepared()


def measure() -> float:
    """Calls a second of the prepared task: the median over windows of time."""
    rates: list[float] = []
    began = time.perf_counter()
    while (
        len(rates) < WINDOWS
        and time.perf_counter() - began < 2 * WINDOWS * WINDOW_SECONDS
    ):
        start, calls = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < WINDOW_SECONDS:
            prepared()
            calls += 1
        rates.append(calls / seconds)
    return statistics.median(rates)


def log(peer: str, cell: Cell, setting: Setting, rate: float, seconds: float) -> None:
    print(
        f"{cell.subject} {cell.task}, {peer}, {setting}: "
        f"{rate:,.1f} samples/s, ready in {seconds:.0f} s",
        file=sys.stderr,
    )


class Peer:
    """A library's processes on the CPU, which last from one setting to the next."""

    def __init__(self, name: str, stack: ExitStack) -> None:
        def process(cores: list[int]) -> ProcessPoolExecutor:
            context = multiprocessing.get_context("spawn")
            pool = ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, cores))
            return stack.enter_context(pool)

        self.name = name
        self.pinned = [process([core]) for core in CORES]
        self.threaded = process(CORES)

    def rate(self, cell: Cell, setting: Setting) -> float:
        """Samples a second. All processes have compiled before any is timed."""
        processes = [self.threaded] if setting.threaded else self.pinned
        if cell.fixed_batch:
            processes = processes[: cell.fixed_batch]
        batch = math.ceil(cell.fixed_batch / len(processes)) or setting.batch
        started = time.perf_counter()
        for done in [
            p.submit(prepare, self.name, cell, setting, batch) for p in processes
        ]:
            done.result()
        seconds = time.perf_counter() - started
        timings = [process.submit(measure) for process in processes]
        rate = batch * sum(timing.result() for timing in timings)
        log(self.name, cell, setting, rate, seconds)
        return rate

    def best(self, cell: Cell, best: Setting, search: bool) -> tuple[float, Setting]:
        """Changes one choice at a time, and keeps each change that helps."""
        rates = {best: self.rate(cell, best)}

        def improves(setting: Setting) -> bool:
            nonlocal best
            if setting in rates:
                return False
            rates[setting] = self.rate(cell, setting)
            best = max(best, setting, key=rates.__getitem__)
            return best == setting

        def resized(factor: float) -> Setting:
            least = 4 if cell.kind == "training" else 1
            return replace(best, batch=max(round(best.batch * factor), least))

        if search:
            if self.name == "torch.compile":
                improves(replace(best, onednn=not best.onednn))
            if self.name != "PyTorch eager" and not cell.is_mlp:
                improves(replace(best, dense=not best.dense))
            for factor in () if cell.fixed_batch else (BATCH_STEP, 1 / BATCH_STEP):
                while improves(resized(factor)):
                    pass
            improves(replace(best, threaded=not best.threaded))
        return rates[best], best
