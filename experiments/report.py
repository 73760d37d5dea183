"""Tables in Markdown, and plots."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lab import Array, Figures
from matplotlib.figure import Figure

COLUMNS = ("squared_norm", "log_l1_norm", "cos_norm", "ess")


def spread(values: Iterable[float]) -> str:
    """The mean and the standard deviation, to two digits of the latter."""
    numbers = list(values)
    mean, deviation = np.mean(numbers), np.std(numbers, ddof=1)
    digits = min(max(1 - math.floor(math.log10(deviation or 1)), 0), 5)
    return f"{mean:.{digits}f} ± {deviation:.{digits}f}".replace("-", "−")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def beside(runs: Sequence[Figures], theirs: str = "", scale: float = 1) -> list[str]:
    """Our spread in each column, and in brackets the paper's figure if it has one."""
    cells = []
    for key, other in zip(COLUMNS, [*theirs.split(), "", "", "", ""]):
        factor = scale if key == "squared_norm" else 1
        ours = spread(factor * run[key] for run in runs) if key in runs[0] else ""
        cells.append(f"{ours} ({other.replace('-', '−')})" if other else ours)
    return cells


def panels(rows: int, columns: int) -> tuple[Figure, Any]:
    figure = Figure((3.4 * columns, 2.7 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def ess_curve(axes: Any, label: str, runs: dict[int, list[Figures]]) -> None:
    """The mean ESS at each number of steps, in a band from the least to the most."""
    ess = np.array([[run["ess"] for run in seeds] for seeds in runs.values()])
    (line,) = axes.loglog(list(runs), ess.mean(1), "o-", markersize=3, label=label)
    colour = line.get_color()
    axes.fill_between(list(runs), ess.min(1), ess.max(1), color=colour, alpha=0.15)
    axes.set(xlabel="steps", ylabel="ESS, %", ylim=(5e-3, 150))


def best_steps(runs: dict[int, list[Figures]]) -> int:
    return max(runs, key=lambda steps: sum(run["ess"] for run in runs[steps]))


def histograms(axes: Any, label: str, sets: dict[str, Array], bins: Array) -> None:
    """Densities relative to all samples, those outside the bins too. The first is filled."""
    for index, (name, values) in enumerate(sets.items()):
        density = np.histogram(values, bins)[0] / values.size / np.diff(bins)
        style = {"fill": True, "color": "0.8"} if index == 0 else {}
        axes.stairs(density, bins, label=name, **style)
    axes.set(xlabel=label, yticks=[])


def save(figure: Figure, path: Path) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles))
    if entries:
        figure.legend(
            list(entries.values()), list(entries), loc="outside lower center", ncols=3
        )
    figure.savefig(path, dpi=80)


def line_distance(a: Array, b: Array) -> float:
    """The Wasserstein-1 distance between equally many numbers."""
    return np.abs(np.sort(a, None) - np.sort(b, None)).mean()


def largest_gap(a: Array, b: Array) -> float:
    """The Kolmogorov–Smirnov distance between equally many numbers, which outliers cannot dominate."""
    a, b = np.sort(a, None), np.sort(b, None)
    ranks = [np.searchsorted(x, np.concatenate([a, b]), "right") for x in (a, b)]
    return np.abs(ranks[0] - ranks[1]).max() / a.size
