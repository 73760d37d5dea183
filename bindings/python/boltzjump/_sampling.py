"""Drawing samples."""

import os
from dataclasses import dataclass

from numpy.typing import ArrayLike

from . import _native
from ._arrays import Array, Energy, Progress, natural, on_flat_arrays
from ._estimates import Accumulator, Estimates
from ._models import Model


@dataclass(frozen=True)
class Samples:
    positions: Array
    log_weights: Array
    """Raw: the mean weight estimates Z, and −inf is weight zero."""
    energies: Array
    """The wall included. A sample that the sampler rejects is not given to your energy, and has +inf."""
    bias_bound: float | None
    """An upper limit on the share of the probability that the samples miss, which certifies estimates up to 1e-3.

    It holds only for the energy that it was measured on, so with yours there is none unless the method is unbiased.
    """

    def estimates(self, *observables: ArrayLike) -> Estimates:
        """With a mean for each array of one value for each sample."""
        accumulator = Accumulator(len(observables))
        accumulator.add(self.log_weights, *observables)
        return accumulator.estimates()


@dataclass(frozen=True)
class Proposals:
    positions: Array
    log_terms: Array
    """log w = log_term − energy/kT, with the physical energy. A sample with −inf needs none, and may not be finite."""


def _span(seed: int, first: int, count: int) -> tuple[int, int, int]:
    start = natural("first", first)
    return (
        natural("seed", seed),
        start,
        natural("the last index", start + natural("count", count)),
    )


class Sampler:
    """A model, ready on a device. A sample depends on the seed and its index alone, and several threads may draw at once.

    `device` is auto, cpu, cuda or cuda:N. Zero `threads` takes all that the process is allotted. `method` is
    jacobian, bridge or ddpm. `steps` is a count that the model was tuned for, or any for ddpm. A GPU's
    `precision` is fast or full.
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        *,
        device: str = "auto",
        threads: int = 0,
        method: str = "jacobian",
        steps: int | None = None,
        precision: str | None = None,
    ) -> None:
        self.model = model if isinstance(model, Model) else Model(model)
        system, on = self.model.system, (device, natural("threads", threads))
        steps = None if steps is None else natural("steps", steps)
        self._frame = system.atoms, system.dimensions
        self._native = _native.Sampler(self.model._native, on, method, steps, precision)

    def sample(
        self,
        count: int,
        energy: Energy | None = None,
        *,
        seed: int = 0,
        first: int = 0,
        progress: Progress | None = None,
    ) -> Samples:
        """Draws samples from the index `first` on, and weighs them by your energy or else the model's."""
        hooks = on_flat_arrays(energy, self._frame), progress
        arrays, bias_bound = self._native.sample(*_span(seed, first, count), hooks)
        return Samples(
            arrays[0].reshape(-1, *self._frame), arrays[1], arrays[2], bias_bound
        )

    def propose(
        self,
        count: int,
        *,
        seed: int = 0,
        first: int = 0,
        progress: Progress | None = None,
    ) -> Proposals:
        """Draws the same samples, and leaves their energies to you."""
        arrays = self._native.propose(*_span(seed, first, count), (None, progress))
        return Proposals(arrays[0].reshape(-1, *self._frame), arrays[1])
