"""Estimates from weighted samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import flat, natural


class Estimate(NamedTuple):
    value: float
    stderr: float


@dataclass(frozen=True)
class Estimates:
    """A figure that the weights cannot give is NaN."""

    samples: int
    zero_weights: int
    log_z: Estimate
    means: list[Estimate]
    """The weighted mean of each observable."""
    ess_fraction: float
    pareto_k: float
    """Above 0.7, a few weights dominate and the errors cannot be trusted."""


class Accumulator:
    """Sums over weighted samples, in bounded memory. Parts of a run can be summed apart, pickled and merged."""

    def __init__(self, observables: int = 0) -> None:
        self._native = _native.Accumulator(natural("observables", observables))

    def add(self, log_weights: ArrayLike, *observables: ArrayLike) -> None:
        """Takes an array for each observable. Add the samples of weight zero too: they count in log Z."""
        shape = (np.size(log_weights),)
        columns = [flat("an observable", values, shape) for values in observables]
        values = np.column_stack(columns).reshape(-1) if columns else np.empty(0)
        self._native.add(flat("log_weights", log_weights, shape), values)

    def merge(self, other: "Accumulator") -> None:
        """Adds the samples of `other`, which must be other ones of the same sampler and energy."""
        self._native.merge(other._native)

    def estimates(self) -> Estimates:
        samples, zeros, log_z, means, ess_fraction, pareto_k = self._native.estimates()
        return Estimates(
            samples,
            zeros,
            Estimate(*log_z),
            [Estimate(*mean) for mean in means],
            ess_fraction,
            pareto_k,
        )

    def to_bytes(self) -> bytes:
        """The same bytes as in C, Fortran and Rust."""
        return self._native.to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Accumulator":
        accumulator = cls()
        accumulator._native = _native.Accumulator.from_bytes(bytes(data))
        return accumulator

    def __reduce__(self) -> tuple[Callable[[bytes], "Accumulator"], tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)
