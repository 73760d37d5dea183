"""The ICM paper's Table 1 and Figure 2: one-step samples of three toy sets."""

import re
from pathlib import Path

import numpy as np
from lab import Failed, Lab
from report import panels, save, spread, table

SETS = ("circle", "8-points", "moons")
POINTS = 5000
# λ_ct and λ_id in the paper.
WEIGHTS = {"circle": 0.1, "8-points": 0.1, "moons": 0.01}
PAPER = {
    "ICM": (0.62, 13.2, 8.2),
    "ICM, λ_id = 0": (1.45, 28.4, 9.2),
    "CM": (2.3, 30.9, 8.4),
}
MODELS = [*PAPER, "ICM, defaults", "CM, defaults"]
# The paper's weights need a wider distance than that of improved consistency training.
HUBER = 0.1


def loss(model: str, system: str) -> dict[str, object]:
    weight = WEIGHTS[system]
    icm = {"kind": "icm", "huber": HUBER, "consistency_weight": weight}
    losses: dict[str, dict[str, object]] = {
        "ICM": icm | {"idempotency_weight": weight},
        "ICM, λ_id = 0": icm | {"idempotency_weight": 0},
        "CM": {"kind": "ct", "huber": HUBER},
        "ICM, defaults": {"kind": "icm"},
        "CM, defaults": {"kind": "ct"},
    }
    return losses[model]


def run(lab: Lab) -> str:
    def measure(job: tuple[str, str], seed: int) -> tuple[Path, list[float]] | None:
        """The samples, and W₂² from true points for them and for other true points."""
        model, system = job
        recipe = {
            "system": system,
            "frames": 20_000,
            "steps": lab.budget(15_000, 200_000),
            "batch": 512,
            "loss": loss(model, system),
            "optimiser": {
                "learning_rate": lab.budget(2e-3, 5e-4),
                "weight_decay": 0,
                "ema": lab.budget(0.999, 0.9999),
            },
        }
        try:
            file = lab.generate(lab.train(model, recipe, seed), POINTS, seed)
        except Failed as failure:
            if "diverged" in str(failure):
                return None
            raise
        compare = ["wasserstein", system, file, "--samples", POINTS, "--seed", seed]
        text = lab.remember(f"{system}/{seed}/{model}", lambda: lab.call(*compare))
        return file, [1000 * float(x) for x in re.findall(r"W2² = (\S+),", text)]

    found = lab.over_seeds(
        measure, [(model, name) for model in MODELS for name in SETS]
    )
    figure, axes = panels(len(SETS), 1 + len(MODELS))
    figure.set_size_inches(12, 5.5)
    rows = {model: [model] for model in [*MODELS, "Two true sets"]}
    for index, (row, system) in enumerate(zip(axes, SETS)):
        files = {"True": lab.frames(system, POINTS, 0)}
        for model in MODELS:
            runs = [run for run in found[model, system] if run]
            cell = spread(run[1][0] for run in runs) if len(runs) > 1 else ""
            if failures := len(lab.seeds) - len(runs):
                cell += f" [{failures} diverged]"
            rows[model].append(
                cell + (f" ({PAPER[model][index]})" if model in PAPER else "")
            )
            if runs:
                files[model] = runs[0][0]
        rows["Two true sets"].append(
            spread(run[1][1] for run in found["CM", system] if run)
        )
        for panel, (title, file) in zip(row, files.items()):
            panel.plot(*np.load(file).T, ",")
            panel.set(
                xlim=(-1.8, 1.8), ylim=(-1.4, 1.4), xticks=[], yticks=[], aspect=1
            )
            panel.set_title(title, size=9)
    save(figure, lab.out / "icm-table-1.png")
    return table(["1000·W₂²", *SETS], rows.values())
