"""Writes tests/data/reduced.json: energies and forces by PyTorch, and Wasserstein distances by SciPy."""

import json
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal

# PyTorch's generator is MT19937, and its f32 numbers are the low 24 bits.
torch.manual_seed(0)
FORTY = (torch.rand(40, 2).double() - 0.5) * 80
torch.set_default_dtype(torch.float64)
random = np.random.default_rng(1)


def mixture(weights, means, deviation):
    components = Independent(Normal(means, deviation), 1)
    density = MixtureSameFamily(Categorical(torch.tensor(weights)), components)
    return lambda x: -density.log_prob(x[0])


def two(dim):
    return mixture([2 / 3, 1 / 3], torch.tensor([[1.0] * dim, [-2.0] * dim]), 0.15**0.5)


def double_well(x):
    excess = torch.pdist(x) - 4
    return (0.9 * excess**4 - 4 * excess**2).sum()


def lennard_jones(factor):
    def energy(x):
        d = torch.pdist(x)
        return factor * (d**-12 - 2 * d**-6).sum() + ((x - x.mean(0)) ** 2).sum() / 2

    return energy


def case(system, energy, shape, size):
    x = torch.tensor((size * random.normal(size=shape)).round(4), requires_grad=True)
    value = energy(x)
    value.backward()
    return {
        "system": system,
        "positions": x.flatten().tolist(),
        "energy": value.item(),
        "forces": (-x.grad).flatten().tolist(),
    }


def matching(count, dim, decimals):
    a, b = random.normal(size=(2, count, dim)).round(decimals)
    costs = cdist(a, b, "sqeuclidean")
    squared = costs[linear_sum_assignment(costs)].mean()
    return {
        "dim": dim,
        "a": a.ravel().tolist(),
        "b": b.ravel().tolist(),
        "squared": squared,
    }


energies = [
    case("gmm-2", two(1), (1, 1), 0.5),
    case("gmm-2-7d", two(7), (1, 7), 1),
    case("gmm-2-3d", two(3), (1, 3), 100),
    *(
        case("gmm-40", mixture([1 / 40] * 40, FORTY, 1.3132617), (1, 2), 20)
        for _ in range(3)
    ),
    case("dw-4", double_well, (4, 2), 2),
    case("lj-13", lennard_jones(2), (13, 3), 1.5),
    case("lj-13:factor=1", lennard_jones(1), (13, 3), 1.5),
    case("lj-55", lennard_jones(2), (55, 3), 3),
]
# Rounding to whole numbers makes many ties.
sizes = [(1, 2, 2), (2, 3, 2), (50, 1, 2), (301, 2, 2), (100, 2, 0), (33, 9, 1)]
found = {"energies": energies, "matchings": [matching(*size) for size in sizes]}
path = Path(__file__).resolve().parents[1] / "data/reduced.json"
path.write_text(json.dumps(found, separators=(",", ":")) + "\n")
