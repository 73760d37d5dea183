"""A model file, and the engine's results on it, as benches/engine/oracle.rs writes them."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

Array = Any
Arrays = dict[str, Array]


def read(path: Path, key: str) -> tuple[Arrays, Any]:
    with safe_open(path, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        return arrays, json.loads(file.metadata()[key])


def with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {
        name.removeprefix(prefix): array.astype(np.float32)
        for name, array in sorted(arrays.items())
        if name.startswith(prefix)
    }


def conditioning(stiffest: float, start: Array, end: Array) -> tuple[Array, Array]:
    """The time features (samples × 32) and the clock (3 × samples) of jumps."""

    def features(angle: Array) -> Array:
        knee, sin, cos = stiffest, np.sin(angle), np.cos(angle)
        reading = np.arcsinh(angle / knee) / math.asinh(math.pi / 2 / knee)
        noisy = sin / np.hypot(sin, knee * cos)
        clean = np.sqrt(np.maximum(1 - noisy**2, 0))
        phases = [k * math.pi * reading for k in range(1, 6)]
        waves = [wave(phase) for phase in phases for wave in (np.sin, np.cos)]
        return np.stack([2 * reading - 1, sin, cos, noisy, noisy**2, clean, *waves], -1)

    start, end = np.atleast_1d(start, end)
    both = np.hstack([features(start), features(end) - features(start)])
    return both, np.stack([np.cos(start), np.sin(start), np.sin(start) * np.cos(end)])


class Stored:
    """What every subject has."""

    def __init__(self, folder: Path, name: str) -> None:
        tensors, header = read(folder / f"{name}.safetensors", "boltzjump")
        self.results, self.settings = read(
            folder / f"{name}-results.safetensors", "settings"
        )
        self.model, self.role = header["model"], self.settings["network"]
        self.name = name
        self.weights = with_prefix(tensors, f"{self.role}.")
        self.gradients = with_prefix(self.results, "gradient.")
        architecture = self.model["networks"][self.role]["architecture"]
        self.width: int = architecture["width"]
        self.layers: int = architecture["layers"]
        self.stiffest: float = self.model["scaling"]["stiffest"]


class Subject(Stored):
    """An EGNN."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(folder, name)
        model, role, settings = self.model, self.role, self.settings
        graph = model["topology"]["graph"]
        self.atoms: int = graph["space"]["atoms"]
        self.dim: int = graph["space"]["dim"]
        self.atom_classes = np.array(model["topology"]["atom_classes"])
        self.edge_classes = np.reshape(graph["edge_classes"], (self.atoms, self.atoms))
        self.means, self.spreads = (
            np.array([length[key] for length in graph["lengths"]])
            for key in ("mean", "spread")
        )

        self.jumps = role != "denoiser"
        self.route: list[float] = settings["route"]["angles"]
        self.forward_times: list[float] = settings["times"]
        self.training_angles = np.array(settings["angles"])
