"""The thesis's Table 4.1 and Figure 4.1: `gmm-2` with its analytic score."""

from collections.abc import Iterable

import numpy as np
from lab import Figures, Lab, test_functions
from report import beside, best_steps, ess_curve, panels, save, table

SAMPLES = 1_000_000
# The thesis counts times, and 100 of them make 99 steps.
DDPM_STEPS = 99
GRID: list[object] = ["--search", "grid", "--matched-variances"]
OBJECTIVES = ("ess-proposal", "ess-target", "forward-kl")
# The means of the three test functions, and the ESS in percent.
THESIS = {
    1: {
        "true": "2.150 0.156 0.206",
        "ddpm": "2.150 0.156 0.206 22.9",
        "ess-proposal": "2.189 0.175 0.194 21.6",
        "ess-target": "2.152 0.156 0.205 32.2",
        "forward-kl": "2.151 0.156 0.205 29.2",
    },
    2: {
        "true": "4.297 0.894 -0.233",
        "ddpm": "4.300 0.894 -0.234 6.9",
        "ess-proposal": "4.299 0.905 -0.237 29.2",
        "ess-target": "4.297 0.894 -0.233 5.2",
        "forward-kl": "4.271 0.892 -0.230 0.4",
    },
    3: {
        "true": "6.451 1.310 -0.442",
        "ddpm": "6.455 1.311 -0.441 1.5",
        "ess-proposal": "6.396 1.311 -0.438 35.8",
        "ess-target": "6.479 1.313 -0.444 0.8",
        "forward-kl": "6.468 1.311 -0.439 0.9",
    },
    5: {
        "true": "10.750 1.830 -0.498",
        "ddpm": "10.735 1.829 -0.498 0.3",
        "ess-proposal": "9.825 1.789 -0.538 54.7",
        "ess-target": "10.906 1.836 -0.489 0.0",
        "forward-kl": "10.752 1.830 -0.507 0.9",
    },
}


def weigh(lab: Lab, dim: int, way: str, steps: int, count: int, seed: int) -> Figures:
    """Seeds a hundred apart share their tuning."""
    frames = ["--frames", lab.budget(4000, SAMPLES)]
    tunings: dict[str, list[object]] = {
        **{name: ["--objective", name, *GRID, *frames] for name in OBJECTIVES},
        "ddpm, tuned variances": [],
        "bridge, ess-target by gradient": ["--objective", "ess-target"],
    }
    method = "ddpm" if way.startswith("ddpm") else "bridge"
    system, options = f"gmm-2-{dim}d", ["--method", method, "--steps", steps]
    name = f"{system}/{seed % 100}/exact-{way}-{steps}"
    return lab.weigh(name, system, options, count, seed, tunings.get(way))[0]


def measure(
    lab: Lab, dim: int, points: Iterable[tuple[str, int]], count: int, offset: int
) -> dict[tuple[str, int], list[Figures]]:
    return lab.over_seeds(
        lambda point, seed: weigh(lab, dim, point[0], point[1], count, offset + seed),
        points,
    )


def run(lab: Lab) -> str:
    few = lab.budget([3, 4, 6, 10], list(range(3, 11)))
    many = np.unique(np.geomspace(3, 200, lab.budget(6, 20)).round().astype(int))
    curves = {"ddpm": many.tolist()} | dict.fromkeys(OBJECTIVES, few)
    points = [(way, steps) for way in curves for steps in curves[way]]
    figure, axes = panels(1, len(THESIS))
    rows = []
    for panel, (dim, theirs) in zip(axes[0], THESIS.items()):
        found = measure(lab, dim, points, lab.budget(100_000, SAMPLES), 0)
        chosen = {"ddpm": DDPM_STEPS}
        for way, counts in curves.items():
            curve = {steps: found[way, steps] for steps in counts}
            ess_curve(panel, way if way == "ddpm" else f"bridge, {way}", curve)
            chosen.setdefault(way, best_steps(curve))
        panel.set_title(f"{dim}-D")

        # The steps were chosen on the runs above, so the table takes new samples.
        chosen |= {
            "ddpm, tuned variances": DDPM_STEPS,
            "bridge, ess-target by gradient": 6,
        }
        final = measure(lab, dim, chosen.items(), SAMPLES, 100)
        files = [lab.frames(f"gmm-2-{dim}d", SAMPLES, seed) for seed in lab.seeds]
        true = [test_functions(np.load(file), False) for file in files]
        rows.append([str(dim), "true samples", "", *beside(true, theirs["true"])])
        for way, steps in chosen.items():
            runs = final[way, steps]
            label = f"bridge, {way}" if way in OBJECTIVES else way
            rows.append(["", label, str(steps), *beside(runs, theirs.get(way, ""))])
    save(figure, lab.out / "table-4.1.png")
    return table(
        ["d", "Sampler", "Steps", "‖x‖²", "log ‖x‖₁", "cos ‖x‖", "ESS, %"], rows
    )
