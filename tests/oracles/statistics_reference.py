"""Writes tests/data/statistics.json: values from ArviZ (arviz-stats 0.8) and SciPy for tests/stats.rs."""

import json
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import NDArray
from scipy import stats

OUTPUT = Path(__file__).parents[1] / "data" / "statistics.json"


def uniforms(count: int) -> NDArray[np.float64]:
    """The Lehmer sequence that the Rust tests also generate, so that no inputs need storing."""
    values, state = [], 1
    for _ in range(count):
        state = state * 48271 % 2147483647
        values.append(state / 2147483647)
    return np.array(values)


def pareto_k(shape: float, count: int) -> float:
    log_weights = -shape * np.log(uniforms(count))
    # This version of psislw negates its input.
    return float(array_stats.psislw(-log_weights)[1])


def mixing(
    correlation: float, offset: float, draws: int = 2000, chains: int = 4
) -> list[float]:
    """Autoregressive chains, each shifted by `offset` from the one before."""
    values = uniforms(draws * chains).reshape(draws, chains) - 0.5
    for draw in range(1, draws):
        values[draw] += correlation * values[draw - 1]
    by_chain = (values + offset * np.arange(chains)).T
    return [
        float(array_stats.rhat(by_chain, method="split")),
        float(array_stats.ess(by_chain, method="mean")),
    ]


def main() -> None:
    tails = [(0.1, 100), (0.3, 1000), (0.6, 20000), (1.2, 20000), (8.0, 500)]
    chains = [(0.3, 0.0), (0.9, 0.0), (0.5, 0.2)]
    counts = [
        (0, 1),
        (0, 3000),
        (1, 10),
        (9, 10),
        (7, 100000),
        (3, 10**8),
        (5000, 10000),
        (400000, 1000000),
    ]
    reference = {
        "pareto_k": [[*tail, pareto_k(*tail)] for tail in tails],
        "mixing": [[*chain, *mixing(*chain)] for chain in chains],
        "clopper_pearson": [
            [k, n, float(stats.beta.ppf(0.95, k + 1, n - k))] for k, n in counts
        ],
    }
    lines = (f'"{name}": {json.dumps(rows)}' for name, rows in reference.items())
    OUTPUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
