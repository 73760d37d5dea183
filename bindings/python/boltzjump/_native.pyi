import os
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Array: TypeAlias = NDArray[np.float64]
_Pair: TypeAlias = tuple[float, float]
_System: TypeAlias = tuple[int, int, float, Sequence[int], Sequence[int], _Pair | None]
_Hooks: TypeAlias = tuple[
    Callable[[_Array, bool], tuple[_Array, _Array]] | None,
    Callable[[str, int, int], object] | None,
]

VERSION: str

class Model:
    def __init__(self, name: str | os.PathLike[str]) -> None: ...
    def save(self, path: str | os.PathLike[str]) -> None: ...
    @staticmethod
    def from_bytes(bytes: bytes) -> Model: ...
    def to_bytes(self) -> bytes: ...
    def system(self) -> _System: ...
    def elements(self) -> list[str]: ...

class Sampler:
    def __init__(
        self,
        model: Model,
        on: tuple[str, int],
        method: str,
        steps: int | None,
        precision: str | None,
    ) -> None: ...
    def sample(
        self, seed: int, start: int, end: int, hooks: _Hooks
    ) -> tuple[list[_Array], float | None]: ...
    def propose(
        self, seed: int, start: int, end: int, hooks: _Hooks
    ) -> list[_Array]: ...

class Accumulator:
    def __init__(self, observables: int) -> None: ...
    @staticmethod
    def from_bytes(bytes: bytes) -> Accumulator: ...
    def to_bytes(self) -> bytes: ...
    def add(self, log_weights: _Array, values: _Array) -> None: ...
    def merge(self, other: Accumulator) -> None: ...
    def estimates(self) -> tuple[int, int, _Pair, list[_Pair], float, float]: ...

def fit(
    system: _System,
    data: tuple[_Array, _Array | None, int | None],
    settings: tuple[tuple[str, int], float | None, int],
    hooks: _Hooks,
) -> tuple[Model, float | None]: ...
def run_command(arguments: Sequence[str]) -> int: ...
