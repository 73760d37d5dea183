"""The thesis's Table 4.4 and Figure 4.6: one water molecule."""

from pathlib import Path

import numpy as np
from lab import Figures, Lab, test_functions
from report import beside, ess_curve, panels, save, table

SAMPLES = 10_000
# A rare large weight seldom shows among the thesis's few samples.
MANY_SAMPLES = 300_000
BRIDGE_STEPS = 11
# The means of the three test functions, and the ESS in percent.
THESIS = {
    ("true samples", 0): "1.377 -1.229 0.652",
    ("ddpm, plain", 79): "1.374 -1.230 0.646",
    ("ddpm", 79): "1.402 -1.201 0.717 0.3",
    ("ddpm, plain", 199): "1.375 -1.230 0.648",
    ("ddpm", 199): "1.377 -1.227 0.654 6.1",
    ("bridge, forward-kl, plain", 11): "1.334 -1.250 0.513",
    ("bridge, forward-kl", 11): "1.377 -1.233 0.650",
}
# The network, the method, and any tuning.
WAYS: dict[str, tuple[str, str, list[object] | None]] = {
    "ddpm": ("denoiser", "ddpm", None),
    "ddpm, tuned variances": ("denoiser", "ddpm", []),
    "bridge, forward-kl": ("bctm", "bridge", ["--objective", "forward-kl"]),
    "bridge, ess-target": ("bctm", "bridge", ["--objective", "ess-target"]),
    "bridge, trained on its paths": ("bridge", "bridge", ["--objective", "ess-target"]),
    "jacobian": ("denoiser", "jacobian", []),
}


def on_paths(lab: Lab, seed: int) -> Path:
    options = ["--method", "bridge", "--objective", "forward-kl", "--seed", seed]
    name = f"water-1/{seed}/paths.safetensors"
    tuned = lab.make(name, "tune", lab.water("bctm", seed), *options)
    return lab.train("bridge", lab.recipe("models/water-1/bridge.toml"), seed, tuned)


def run(lab: Lab) -> str:
    def weigh(point: tuple[str, int, int], seed: int) -> tuple[Figures, Figures]:
        way, steps, count = point
        kind, method, tuning = WAYS[way]
        name, options = (
            f"water-1/{seed}/{way}-{steps}",
            ["--method", method, "--steps", steps],
        )
        model = on_paths(lab, seed) if kind == "bridge" else lab.water(kind, seed)
        return lab.weigh(name, model, options, count, seed, tuning)

    lab.over_seeds(lab.water, ["bctm"])
    many = lab.budget([20, 40, 79, 199], [10, 20, 40, 60, 79, 120, 199, 400])
    counts = {
        "ddpm": many,
        "ddpm, tuned variances": many,
        "bridge, forward-kl": lab.budget([4, 7, 11], list(range(3, 12))),
        "bridge, ess-target": [BRIDGE_STEPS],
        "bridge, trained on its paths": [BRIDGE_STEPS],
        "jacobian": [8],
    }
    found = lab.over_seeds(
        weigh, [(way, steps, SAMPLES) for way in counts for steps in counts[way]]
    )
    figure, axes = panels(1, 1)
    figure.set_size_inches(8, 4)
    for way, some in counts.items():
        curve = {k: [run[0] for run in found[way, k, SAMPLES]] for k in some}
        ess_curve(axes[0, 0], way, curve)
    save(figure, lab.out / "table-4.4.png")

    bridges = [way for way in counts if way.startswith("bridge")]
    found |= lab.over_seeds(
        weigh, [(way, BRIDGE_STEPS, MANY_SAMPLES) for way in bridges]
    )
    files = [lab.frames("water-1", SAMPLES, seed) for seed in lab.seeds]
    shown = {
        ("true samples", 0, SAMPLES): [test_functions(np.load(f), True) for f in files]
    }
    for (way, steps, count), runs in found.items():
        if (f"{way}, plain", steps) in THESIS and count == SAMPLES:
            shown[f"{way}, plain", steps, count] = [run[1] for run in runs]
        if steps in (79, 199, counts[way][-1]):
            shown[way, steps, count] = [run[0] for run in runs]
    rows = []
    for (way, steps, count), figures in shown.items():
        theirs = THESIS.get((way, steps), "") if count == SAMPLES else ""
        rows.append(
            [way, str(steps or ""), f"{count:,}", *beside(figures, theirs, 100)]
        )
    header = [
        "Sampler",
        "Steps",
        "Samples",
        "100‖x‖²",
        "log ‖x‖₁",
        "cos 100‖x‖",
        "ESS, %",
    ]
    return table(header, rows)
