"""Runs the `boltzjump` command, and keeps each result so that nothing is computed twice."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
NOT_CERTIFIED = 3
UNSUPPORTED = 4

Array = Any
Recipe = dict[str, Any]
# The three test functions' means by name, and perhaps `ess` in percent.
Figures = dict[str, float]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Failed(Exception):
    """A command ended with an error."""


def toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k} = {toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value)


def test_functions(
    frames: Array, molecular: bool, log_weights: Array | None = None
) -> Figures:
    """Means computed here, since the engine gives none for weights as poor as some of the papers'."""
    weights = None
    if log_weights is not None:
        kept = np.isfinite(log_weights)
        frames, weights = frames[kept], np.exp(log_weights[kept] - log_weights.max())
    flat = frames.reshape(len(frames), -1).astype(float)
    norms = np.linalg.norm(flat, axis=1)
    return {
        "squared_norm": np.average(norms**2, weights=weights),
        "log_l1_norm": np.average(np.log(np.abs(flat).sum(1)), weights=weights),
        "cos_norm": np.average(
            np.cos((100 if molecular else 1) * norms), weights=weights
        ),
    }


@dataclass(frozen=True)
class Lab:
    program: str
    out: Path
    full: bool
    forces: bool
    device: str

    @property
    def seeds(self) -> range:
        return range(5 if self.full else 3)

    def budget(self, short: Item, full: Item) -> Item:
        return full if self.full else short

    def over_seeds(
        self, work: Callable[[Item, int], Result], items: Iterable[Item]
    ) -> dict[Item, list[Result]]:
        """One call on each core. Calls must not share a result that is yet to be made."""
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            jobs = {
                item: [pool.submit(work, item, seed) for seed in self.seeds]
                for item in items
            }
            return {item: [job.result() for job in jobs[item]] for item in jobs}
        finally:
            pool.shutdown(cancel_futures=True)

    def call(self, *arguments: object) -> str:
        command = [self.program, *map(str, arguments), "--threads", "1"]
        if arguments[0] not in ("mcmc", "energy", "wasserstein"):
            command += ["--device", self.device]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode not in (0, NOT_CERTIFIED, UNSUPPORTED):
            raise Failed(f"{' '.join(command)}\n{done.stderr}")
        return done.stdout

    def path(self, name: str) -> Path:
        kind = self.budget("short", "full") + ("" if self.forces else "-no-forces")
        path = self.out / kind / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def make(self, name: str, *arguments: object) -> Path:
        """The file or folder that a command writes. It gets its name once it is whole."""
        path = self.path(name)
        if not path.exists():
            print(name, file=sys.stderr, flush=True)
            draft = path.with_name(f"draft-{path.name}")
            checkpoint = draft.with_name(f"{draft.name}.checkpoint")
            for folder in (draft, checkpoint):
                shutil.rmtree(folder, ignore_errors=True)
            draft.unlink(missing_ok=True)
            self.call(*arguments, "--out", draft)
            draft.rename(path)
            shutil.rmtree(checkpoint, ignore_errors=True)
        return path

    def remember(self, name: str, work: Callable[[], Any]) -> Any:
        path = self.path(f"{name}.json")
        if not path.exists():
            path.write_text(json.dumps(work()))
        return json.loads(path.read_text())

    def frames(self, system: str, count: int, seed: int) -> Path:
        """True frames, from a seed that no training uses."""
        options = ["--samples", count, "--seed", 1000 + seed]
        return self.make(f"{system}/{seed}/true-{count}.npy", "mcmc", system, *options)

    def train(
        self, name: str, recipe: Recipe, seed: int, teacher: Path | None = None
    ) -> Path:
        name = f"{recipe['system']}/{seed}/{name}"
        recipe = recipe | {"seed": seed, "forces": self.forces}
        path = self.path(f"{name}.toml")
        path.write_text("".join(f"{k} = {toml(v)}\n" for k, v in recipe.items()))
        start = ["--from", teacher] if teacher else []
        return self.make(name, "train", path, *start) / "model.safetensors"

    def recipe(self, path: str) -> Recipe:
        """The full budget trains ten times as long."""
        recipe = tomllib.loads((ROOT / path).read_text())
        return recipe | {"steps": recipe["steps"] * self.budget(1, 10)}

    def water(self, kind: str, seed: int, system: str = "water-1") -> Path:
        recipe = self.recipe(f"recipes/{system}/{kind}.toml")
        teacher = self.water("denoiser", seed, system) if kind == "bctm" else None
        return self.train(kind, recipe, seed, teacher)

    def mixture(self, kind: str, dim: int, seed: int) -> Path:
        """A model of `gmm-2`. The BCM and the BCTM train for about equally long."""
        steps = {"denoiser": 10_000, "bctm": 8_000, "bcm": 11_000}[kind]
        recipe = {
            "system": f"gmm-2-{dim}d",
            "steps": steps * self.budget(1, 10),
            "batch": 256,
            "loss": {"kind": kind},
            "network": {"width": self.budget(64, 128)},
        }
        teacher = self.mixture("denoiser", dim, seed) if kind == "bctm" else None
        return self.train(kind, recipe, seed, teacher)

    def generate(self, model: Path, count: int, seed: int) -> Path:
        """One-step samples of a model that was trained here."""
        name = model.parent.relative_to(self.path(".")) / f"one-step-{count}"
        options = ["--samples", count, "--seed", seed]
        return self.make(str(name), "generate", model, *options) / "positions.npy"

    def weigh(
        self,
        name: str,
        model: Path | str,
        options: list[object],
        count: int,
        seed: int,
        tuning: list[object] | None = None,
    ) -> tuple[Figures, Figures]:
        """Weighted and plain estimates from one run, perhaps tuned first."""
        if tuning is not None:
            tune = ["tune", model, *options, *tuning, "--seed", seed % 100]
            model = self.make(f"{name}.safetensors", *tune)
        name = f"{name}-{count}-{seed}"

        def work() -> tuple[Figures, Figures]:
            draw = ["sample", model, *options, "--samples", count, "--seed", seed]
            run = self.make(name, *draw)
            summary = json.loads((run / "summary.json").read_text())
            molecular = summary["system"].startswith("water")
            frames = np.load(run / "positions.npy")
            plain = test_functions(frames, molecular)
            weighted = test_functions(
                frames, molecular, np.load(run / "log_weights.npy")
            )
            weighted |= {
                "ess": 100 * summary["ess_fraction"],
                "steps": summary["steps"],
            }
            shutil.rmtree(run)
            return weighted, plain

        return self.remember(name, work)
