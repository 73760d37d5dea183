"""Importance-weighted Boltzmann samples of molecules from consistency models.

    samples = boltzjump.Sampler("water-3").sample(10_000)
    print(samples.estimates().log_z)

Frames are arrays of samples × atoms × dimensions, with their mean position at zero. Water
is in nm and kJ/mol, with its atoms in the order O H H. Long calls release the GIL, and end
on Ctrl-C.
"""

from . import _native
from ._arrays import Energy, Progress
from ._estimates import Accumulator, Estimate, Estimates
from ._models import Fitted, Model, System, Wall, fit
from ._sampling import Proposals, Sampler, Samples

__version__ = _native.VERSION
__all__ = [
    "Accumulator",
    "Energy",
    "Estimate",
    "Estimates",
    "Fitted",
    "Model",
    "Progress",
    "Proposals",
    "Sampler",
    "Samples",
    "System",
    "Wall",
    "fit",
]
