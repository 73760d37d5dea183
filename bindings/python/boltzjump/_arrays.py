"""Arrays and callables, as the native module takes them."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.float64]

Energy: TypeAlias = Callable[[Array], Any]
"""Takes frames, and returns their physical energies or a tuple of those and their forces.

It runs on the calling thread. The engine adds the wall. +inf forbids a frame, and NaN is an
error, except in the trial moves of HMC, which it rejects.
"""

Progress: TypeAlias = Callable[[str, int, int], object]
"""Gets the stage, the units done and their total, about ten times a second. An exception ends the call."""


def flat(name: str, values: ArrayLike, *shapes: tuple[int, ...]) -> Array:
    """Values of one of these shapes, in one contiguous row."""
    if np.iscomplexobj(values):
        raise ValueError(f"expected real numbers as {name}, found complex ones")
    array = np.asarray(values, dtype=np.float64)
    if array.shape not in shapes:
        raise ValueError(f"expected {name} of shape {shapes[0]}, found {array.shape}")
    return np.require(array, requirements=["C", "A"]).reshape(-1)


def natural(name: str, value: float) -> int:
    """A whole number, also if it is written as `1e6`."""
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    if isinstance(whole, float) or not 0 <= operator.index(whole) < 2**64:
        raise ValueError(f"expected a whole number from 0 up as {name}, found {value}")
    return operator.index(whole)


def on_flat_arrays(
    energy: Energy | None, frame: tuple[int, int]
) -> Callable[[Array, bool], tuple[Array, Array]] | None:
    if energy is None:
        return None

    def evaluate(numbers: Array, wants_forces: bool) -> tuple[Array, Array]:
        frames = numbers.reshape(-1, *frame)
        answer, count = energy(frames), len(frames)
        is_pair = (
            isinstance(answer, tuple) and len(answer) == 2 and np.ndim(answer[0]) > 0
        )
        if wants_forces and not is_pair:
            raise ValueError(
                "a fit from `start` needs an energy that returns (energies, forces)"
            )
        energies = flat(
            "energies", answer[0] if is_pair else answer, (count,), (count, 1)
        )
        shapes = frames.shape, (count, frames[0].size)
        return energies, flat(
            "forces", answer[1], *shapes
        ) if wants_forces else np.empty(0)

    return evaluate
