"""Systems, their models, and making new ones."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import Energy, Progress, flat, natural, on_flat_arrays


class Wall(NamedTuple):
    """½·stiffness·max(0, d − radius)² for the first atom of each molecule, with d its distance from their mean position."""

    radius: float
    stiffness: float


@dataclass(frozen=True)
class System:
    """All of a system but its energy."""

    atoms: int
    """2 to 64, or 1 for a free point."""
    dimensions: int
    """2 or 3, or up to 256 for a point."""
    thermal_energy: float
    """kT, in the unit of the energies."""
    kinds: Sequence[Hashable] | None = None
    """A label for each atom, such as its element. The networks treat atoms of one kind alike, and by default all."""
    molecules: Sequence[Hashable] | None = None
    """A label for each atom, which those of one molecule share. By default each atom is a molecule."""
    wall: Wall | None = None


class Model:
    """Trained networks with their tuned steps: `water-1`, `water-3`, a mixture such as `gmm-2`, or a model file."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self._native = _native.Model(name)

    @property
    def system(self) -> System:
        """Pass it to `fit` for the same atoms with another energy."""
        atoms, dimensions, thermal_energy, kinds, molecules, wall = (
            self._native.system()
        )
        return System(
            atoms,
            dimensions,
            thermal_energy,
            kinds,
            molecules,
            Wall(*wall) if wall else None,
        )

    @property
    def elements(self) -> list[str]:
        """Each atom's symbol, or nothing if the system has no elements."""
        return self._native.elements()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a new file. It never overwrites one."""
        self._native.save(path)

    def __getstate__(self) -> bytes:
        return self._native.to_bytes()

    def __setstate__(self, state: bytes) -> None:
        self._native = _native.Model.from_bytes(state)


class Fitted(NamedTuple):
    model: Model
    """It holds no energy, so pass yours when you sample."""
    bias_bound: float | None
    """For the energy of this fit, and for no other."""


def _numbered(labels: Sequence[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]


def fit(
    system: System,
    energy: Energy | None = None,
    *,
    frames: ArrayLike | None = None,
    forces: ArrayLike | None = None,
    start: ArrayLike | None = None,
    draws: int = 60_000,
    minutes: float | None = None,
    seed: int = 0,
    device: str = "auto",
    threads: int = 0,
    progress: Progress | None = None,
) -> Fitted:
    """Trains a model for about so many `minutes`, and tunes its steps.

    It learns from 500 or more `frames` that follow the Boltzmann distribution, wall included. Keep correlated
    ones in the order of time, or the bias bound will be too low. It learns far better with their physical `forces`. Or HMC makes so many `draws` from the frame `start`, with an `energy` that
    returns forces too. Without an energy the model takes the steps that it was trained on, unmeasured.
    """
    frame = atoms, dimensions = (
        natural("atoms", system.atoms),
        natural("dimensions", system.dimensions),
    )
    if start is not None and frames is None and forces is None:
        numbers, pushes = flat("start", start, frame, (atoms * dimensions,)), None
    elif start is None and frames is not None:
        count = np.shape(frames)[:1]
        shapes = (*count, *frame), (*count, atoms * dimensions)
        numbers = flat("frames", frames, *shapes)
        pushes = None if forces is None else flat("forces", forces, *shapes)
    else:
        raise ValueError(
            "expected either `frames`, with or without `forces`, or `start`"
        )
    kinds = [0] * atoms if system.kinds is None else _numbered(system.kinds)
    molecules = (
        range(atoms) if system.molecules is None else _numbered(system.molecules)
    )
    model = Model.__new__(Model)
    model._native, bias_bound = _native.fit(
        (atoms, dimensions, system.thermal_energy, kinds, list(molecules), system.wall),
        (numbers, pushes, None if start is None else natural("draws", draws)),
        ((device, natural("threads", threads)), minutes, natural("seed", seed)),
        (on_flat_arrays(energy, frame), progress),
    )
    return Fitted(model, bias_bound)
