"""Weighs samples of one water molecule by an energy in NumPy: `python monomer.py [SAMPLES]`."""

import sys

import boltzjump
import numpy as np
from numpy.typing import NDArray


def flexible_water(frames: NDArray[np.float64]) -> NDArray[np.float64]:
    bonds = frames[:, 1:] - frames[:, :1]
    lengths = np.linalg.norm(bonds, axis=2)
    angles = np.arccos(bonds.prod(axis=1).sum(axis=1) / lengths.prod(axis=1))
    stretch = ((lengths - 0.09572) ** 2).sum(axis=1)
    return 462750.4 / 2 * stretch + 836.8 / 2 * (angles - 1.82421813418) ** 2


count = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
samples = boltzjump.Sampler("water-1").sample(count, flexible_water)
estimates = samples.estimates(samples.energies)
print("log Z  {:.10f} +- {:.10f}".format(*estimates.log_z))
print("energy {:.10f} +- {:.10f}".format(*estimates.means[0]))
