"""The thesis's Figures 4.3 and 4.5: one jump of a BCM and of a BCTM."""

from pathlib import Path

import numpy as np
from lab import Array, Lab
from report import histograms, largest_gap, panels, save, spread, table

KINDS = ("bcm", "bctm")
POINTS, FRAMES = 100_000, 5000
# For each name, the numbers from each seed. The first are the true ones.
Sets = dict[str, list[Array]]


def mixture(lab: Lab) -> dict[str, tuple[Sets, Array]]:
    def both_ways(kind: str, seed: int) -> tuple[Array, Array]:
        denoised = true = lab.frames("gmm-2-1d", POINTS, seed)
        model: Path | str = "gmm-2-1d"
        if kind != "true":
            model = lab.mixture(kind, 1, seed)
            denoised = lab.generate(model, POINTS, seed)
        name = f"gmm-2-1d/{seed}/noised-{kind}.npy"
        return np.load(denoised), np.load(
            lab.make(name, "jump", model, true, "--to", 1)
        )

    found = lab.over_seeds(both_ways, ["true"]) | lab.over_seeds(both_ways, KINDS)
    down, up = ({k: [run[way] for run in found[k]] for k in found} for way in (0, 1))
    return {
        "gmm-2, from noise": (down, np.linspace(-4, 3, 100)),
        "gmm-2, noised to t = 1": (up, np.linspace(-6, 5, 100)),
    }


def cluster(lab: Lab, system: str) -> dict[str, tuple[Sets, Array]]:
    def observe(kind: str, seed: int) -> tuple[Array, Array]:
        if kind == "true":
            file = lab.frames(system, FRAMES, seed)
        else:
            file = lab.generate(lab.water(kind, seed, system), FRAMES, seed)
        frames = np.load(file)
        i, j = np.triu_indices(frames.shape[1], 1)
        energies = np.array(lab.call("energy", system, file).split(), float)
        return energies, np.linalg.norm(frames[:, i] - frames[:, j], axis=-1)

    found = lab.over_seeds(observe, ["true", *KINDS])
    energy, pairs = ({k: [run[n] for run in found[k]] for k in found} for n in (0, 1))
    least = energy["true"][0].min()
    highest = max(np.median(runs[0]) for runs in energy.values())
    return {
        f"{system}, energy in kJ/mol": (
            energy,
            np.linspace(least, max(2 * highest - least, least + 30), 60),
        ),
        f"{system}, pair distance in nm": (
            pairs,
            np.linspace(0.06, 1.1 * pairs["true"][0].max(), 100),
        ),
    }


def run(lab: Lab) -> str:
    found = mixture(lab) | cluster(lab, "water-1") | cluster(lab, "water-3")
    figure, axes = panels(2, 3)
    rows = []
    for panel, (label, (sets, bins)) in zip(axes.T.flat, found.items()):
        histograms(panel, label, {kind: runs[0] for kind, runs in sets.items()}, bins)
        # The true set of another seed shows what sampling alone gives.
        others = [sets["true"][1:] + sets["true"][:1], *(sets[kind] for kind in KINDS)]
        distances = [map(largest_gap, sets["true"], runs) for runs in others]
        rows.append([label, *map(spread, distances)])
    save(figure, lab.out / "bcm-bctm.png")
    return table(["Kolmogorov–Smirnov distance", "True samples", "BCM", "BCTM"], rows)
