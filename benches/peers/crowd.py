"""Times the peers on a GPU. Compiling takes far longer than timing, so several settings compile
at once, each in a process of its own. While one is timed, those that are compiling are paused."""

import multiprocessing
import os
import re
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress

from libraries import Setting
from search import BATCH_STEP, Cell, log, measure, prepare

# For the kernels that a paused process had already launched.
DRAIN_SECONDS = 0.3

Trial = tuple[str, Cell, Setting]


def settings(peer: str, cell: Cell, search: bool) -> list[Setting]:
    batch = cell.fixed_batch or cell.usual_batch()
    if not search:
        return [Setting(batch, dense=peer != "PyTorch eager", threaded=True)]
    batches = [batch] if cell.fixed_batch else [batch, batch // BATCH_STEP]
    forms = [False] if peer == "PyTorch eager" else [True, False]
    return [Setting(size, dense, threaded=True) for size in batches for dense in forms]


class Crowd:
    def __init__(self) -> None:
        self.stage = threading.Lock()
        self.pids: set[int] = set()

    def tell(self, number: signal.Signals) -> None:
        for pid in list(self.pids):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def rate(self, peer: str, cell: Cell, setting: Setting) -> float:
        context, started = multiprocessing.get_context("spawn"), time.perf_counter()
        with ProcessPoolExecutor(1, context) as process:
            pid = process.submit(os.getpid).result()
            with self.stage:
                self.pids.add(pid)
            try:
                process.submit(prepare, peer, cell, setting, setting.batch).result()
                seconds = time.perf_counter() - started
                with self.stage:
                    self.pids.discard(pid)
                    try:
                        self.tell(signal.SIGSTOP)
                        time.sleep(DRAIN_SECONDS)
                        rate = setting.batch * process.submit(measure).result()
                    finally:
                        self.tell(signal.SIGCONT)
            finally:
                self.pids.discard(pid)
        log(peer, cell, setting, rate, seconds)
        return rate


def best_rates(
    peers: list[str], cells: list[Cell], searched: str, together: int
) -> dict[str, list[float]]:
    trials = [
        (peer, cell, setting)
        for peer in peers
        for cell in cells
        for setting in settings(peer, cell, bool(re.fullmatch(searched, cell.subject)))
    ]
    crowd, rates = Crowd(), dict[Trial, float]()
    with ThreadPoolExecutor(together) as pool:
        results = {trial: pool.submit(crowd.rate, *trial) for trial in trials}
    for trial, result in results.items():
        if problem := result.exception():
            # It may have lacked memory among the others.
            print(f"{trial} runs again alone, after: {problem}", file=sys.stderr)
        rates[trial] = crowd.rate(*trial) if problem else result.result()
    return {
        peer: [max(rates[t] for t in trials if t[:2] == (peer, cell)) for cell in cells]
        for peer in peers
    }
