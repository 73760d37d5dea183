"""The thesis's Table 4.3 and Figure 4.4: `gmm-2` with trained models."""

from collections.abc import Iterable

import numpy as np
from lab import Figures, Lab, test_functions
from report import beside, best_steps, ess_curve, panels, save, table

SAMPLES = 100_000
LABELS = ("true samples", "ddpm, plain", "ddpm", "bctm, plain", "bridge, bctm")
# For each label: the means of the three test functions, and the ESS in percent.
THESIS = {
    1: "2.151 0.156 0.205; 2.096 0.145 0.220; 2.151 0.156 0.205 40.5;"
    "2.013 0.094 0.247; 2.151 0.156 0.205 34.1",
    3: "6.448 1.311 -0.441; 6.344 1.305 -0.435; 6.448 1.310 -0.441 8.8;"
    "6.146 1.273 -0.401; 6.467 1.313 -0.444 1.5",
    5: "10.751 1.830 -0.498; 10.589 1.825 -0.500; 10.804 1.833 -0.497 1.9;"
    "10.258 1.803 -0.497; 10.652 1.826 -0.503 0.8",
    10: "21.494 2.529 -0.299; 21.222 2.525 -0.310; 21.618 2.532 -0.295 0.2;"
    "20.171 2.496 -0.321; 21.261 2.521 -0.317 0.3",
    20: "42.986 3.225 -0.251; 42.768 3.223 -0.257; 42.982 3.226 -0.246 0.4;"
    "39.414 3.182 -0.253; 38.737 3.175 -0.193 0.6",
}
FORWARD_KL: list[object] = ["--objective", "forward-kl"]
# The network, the method, and any tuning.
WAYS: dict[str, tuple[str, str, list[object] | None]] = {
    "ddpm": ("denoiser", "ddpm", None),
    "bridge, bctm": ("bctm", "bridge", FORWARD_KL),
    "bridge, bcm": ("bcm", "bridge", FORWARD_KL),
    "bridge, bctm, ess-target": ("bctm", "bridge", ["--objective", "ess-target"]),
    "jacobian": ("denoiser", "jacobian", ["--frames", 5000]),
}


def measure(
    lab: Lab, dim: int, points: Iterable[tuple[str, int]], offset: int
) -> dict[tuple[str, int], list[tuple[Figures, Figures]]]:
    def weigh(point: tuple[str, int], seed: int) -> tuple[Figures, Figures]:
        (kind, method, tuning), steps = WAYS[point[0]], point[1]
        name = f"gmm-2-{dim}d/{seed}/{point[0]}-{steps}"
        model, options = (
            lab.mixture(kind, dim, seed),
            ["--method", method, "--steps", steps],
        )
        return lab.weigh(name, model, options, SAMPLES, offset + seed, tuning)

    return lab.over_seeds(weigh, points)


def rows_of(lab: Lab, dim: int, bridge_steps: int) -> list[list[str]]:
    """From new samples, since the bridge's steps were chosen on the earlier ones."""
    ddpm_steps = 299 if dim == 20 else 149
    chosen = {
        "ddpm": ddpm_steps,
        "bridge, bctm": bridge_steps,
        "bridge, bctm, ess-target": 6,
        "jacobian": 8,
    }
    final = measure(lab, dim, chosen.items(), 100)
    true = [lab.frames(f"gmm-2-{dim}d", SAMPLES, seed) for seed in lab.seeds]
    jumped = [
        lab.generate(lab.mixture("bctm", dim, seed), SAMPLES, seed)
        for seed in lab.seeds
    ]
    found = {
        ("true samples", ""): [test_functions(np.load(file), False) for file in true],
        ("ddpm, plain", ddpm_steps): [run[1] for run in final["ddpm", ddpm_steps]],
        ("bctm, plain", 1): [test_functions(np.load(file), False) for file in jumped],
    } | {point: [run[0] for run in runs] for point, runs in final.items()}
    theirs = dict(zip(LABELS, THESIS[dim].split(";")))
    rows = [
        ["", label, str(steps), *beside(runs, theirs.get(label, ""))]
        for (label, steps), runs in found.items()
    ]
    rows[0][0] = str(dim)
    return rows


def run(lab: Lab) -> str:
    dims = [*THESIS, *lab.budget([], [50])]
    few = lab.budget([3, 6, 9], list(range(3, 11)))
    many = lab.budget([6, 20, 60], [3, 6, 12, 25, 50, 100, 200])
    curves = {"ddpm": many, "bridge, bctm": few, "bridge, bcm": few}
    models = [(kind, dim) for kind in ("bctm", "bcm") for dim in dims]
    lab.over_seeds(lambda model, seed: lab.mixture(model[0], model[1], seed), models)

    figure, axes = panels(2, 3)
    rows = []
    for panel, dim in zip(axes.flat, dims):
        found = measure(lab, dim, [(way, k) for way in curves for k in curves[way]], 0)
        if dim in THESIS:
            found |= measure(lab, dim, [("ddpm", 299 if dim == 20 else 149)], 100)
        for way in curves:
            curve = {
                steps: [run[0] for run in runs]
                for (other, steps), runs in found.items()
                if other == way
            }
            ess_curve(panel, way, dict(sorted(curve.items())))
            if way == "bridge, bctm" and dim in THESIS:
                rows += rows_of(lab, dim, best_steps(curve))
        panel.set_title(f"{dim}-D")
    for panel in axes.flat[len(dims) :]:
        panel.remove()
    save(figure, lab.out / "table-4.3.png")
    return table(
        ["d", "Sampler", "Steps", "‖x‖²", "log ‖x‖₁", "cos ‖x‖", "ESS, %"], rows
    )
