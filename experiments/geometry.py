"""The bonds and the angle of one-step samples of a water molecule, from four kinds of model."""

import numpy as np
from lab import Array, Lab
from report import histograms, line_distance, panels, save, spread, table

FRAMES = 10_000
KINDS = ("true", "ct", "icm", "bcm", "bctm")
AXES = {
    "O–H bond, pm": np.linspace(85, 106, 80),
    "H–O–H angle, degrees": np.linspace(85, 125, 80),
}


def run(lab: Lab) -> str:
    def observe(kind: str, seed: int) -> tuple[Array, Array]:
        if kind == "true":
            frames = np.load(lab.frames("water-1", FRAMES, seed))
        else:
            frames = np.load(lab.generate(lab.water(kind, seed), FRAMES, seed))
        bonds = frames[:, 1:] - frames[:, :1]
        lengths = np.linalg.norm(bonds, axis=-1)
        cosines = (bonds[:, 0] * bonds[:, 1]).sum(-1) / lengths.prod(-1)
        return 1000 * lengths, np.degrees(np.arccos(cosines.clip(-1, 1)))

    found = lab.over_seeds(observe, KINDS)
    figure, axes = panels(1, 2)
    rows = {kind: [kind] for kind in KINDS}
    for index, (panel, (label, bins)) in enumerate(zip(axes[0], AXES.items())):
        sets = {kind: [run[index] for run in runs] for kind, runs in found.items()}
        histograms(panel, label, {kind: runs[0] for kind, runs in sets.items()}, bins)
        others = sets["true"][1:] + sets["true"][:1]
        for kind, runs in sets.items():
            rows[kind] += [
                spread(map(statistic, runs)) for statistic in (np.mean, np.std)
            ]
            rows[kind].append(spread(map(line_distance, runs, others)))
    save(figure, lab.out / "water-geometry.png")
    header = [
        "Model",
        "Bond, pm",
        "Its deviation",
        "W₁",
        "Angle, °",
        "Its deviation",
        "W₁",
    ]
    return table(header, rows.values())
