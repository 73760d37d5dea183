"""GFN2-xTB water at 200 K without a network, and without boltzjump.

reference.py hmc MOLECULES CALLS STEP_FS STEPS OXYGEN_MASS   the mean energy, and what a sample of it costs
reference.py dimer CALLS                                     the dimer's formation free energy
"""

import sys

import numpy as np
from numpy.typing import NDArray
from tblite.exceptions import TBLiteRuntimeError
from tblite.interface import Calculator

Array = NDArray[np.float64]

# In nm, kJ/mol, ps and daltons.
KT = 0.00831446261815324 * 200
BOHR, HARTREE = 0.0529177210544, 2625.4996394799
ONE_BAR = 0.0602214076
WALL_STIFFNESS = 1e4
random = np.random.default_rng(0)


def wall(x: Array) -> tuple[float, Array]:
    """The energy and the gradient of the wall on the oxygens."""
    offsets = x[::3] - x[::3].mean(axis=0)
    distances = np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-300
    excess = np.maximum(distances - 0.15 - 0.15 * len(offsets) ** (1 / 3), 0)
    pulls = WALL_STIFFNESS * excess * offsets / distances
    gradient = np.zeros_like(x)
    gradient[::3] = pulls - pulls.mean(axis=0)
    return 0.5 * WALL_STIFFNESS * float((excess**2).sum()), gradient


class Energy:
    def __init__(self, x: Array) -> None:
        self.calculator = Calculator(
            "GFN2-xTB", np.tile([8, 1, 1], len(x) // 3), x / BOHR
        )
        self.calculator.set("verbosity", 0)
        self.result = self.calculator.singlepoint()

    def __call__(self, x: Array) -> tuple[float, Array]:
        self.calculator.update(x / BOHR)
        try:
            self.result = self.calculator.singlepoint(self.result)
        except TBLiteRuntimeError:
            # Only a trajectory that has blown up gets here.
            self.result = None
            return np.inf, np.zeros_like(x)
        energy, gradient = wall(x)
        return energy + HARTREE * float(
            self.result["energy"]
        ), gradient + HARTREE / BOHR * self.result["gradient"]


def monomers(count: int) -> tuple[Array, Array]:
    """Molecules turned at random about an oxygen at zero, and the log-density of their hydrogens."""
    means, spreads = np.array([0.09595, 0.09595, 1.871]), np.array([0.002, 0.002, 0.08])
    noise = random.standard_normal((count, 3))
    first, second, angle = (means + spreads * noise).T
    axes = np.linalg.qr(random.standard_normal((count, 3, 2)))[0] * random.choice(
        [-1, 1], (count, 1, 2)
    )
    bent = np.cos(angle)[:, None] * axes[..., 0] + np.sin(angle)[:, None] * axes[..., 1]
    x = np.stack(
        [0 * bent, first[:, None] * axes[..., 0], second[:, None] * bent], axis=1
    )
    log_normal = (
        -0.5 * (noise**2).sum(axis=1) - np.log(np.sqrt(2 * np.pi) * spreads).sum()
    )
    return x, log_normal - np.log(8 * np.pi**2 * (first * second) ** 2 * np.sin(angle))


def dimers(count: int) -> tuple[Array, Array]:
    """Pairs of such molecules, with oxygens 0.24 to 0.72 nm apart and most often close."""
    (near, log_near), (far, log_far) = monomers(count), monomers(count)
    distance = 0.24 / (1 - random.random(count) * (1 - 3.0**-5)) ** 0.2
    far[..., 2] += distance[:, None]
    log_distance = np.log(
        5 * 0.24**5 / (1 - 3.0**-5) / distance**6 / (4 * np.pi * distance**2)
    )
    return np.concatenate([near, far], axis=1), log_near + log_far + log_distance


def promise(x: Array) -> Array:
    """A rough guess at the weight of dimers, from point charges. It affects the error, and not the mean."""
    distances = np.linalg.norm(x[:, :3, None] - x[:, None, 3:], axis=-1)
    charges, core = np.array([-0.8, 0.4, 0.4]), (0.315 / distances[:, 0, 0]) ** 6
    energy = 138.9 * (np.outer(charges, charges) / distances).sum(
        axis=(1, 2)
    ) + 2.5 * core * (core - 1)
    return np.exp(-0.7 * np.clip(energy, -22, 0) / KT)


def log_integral(x: Array, log_density: Array, draws: int) -> tuple[float, float]:
    """Of the Boltzmann factor, with its error, from some of so many draws."""
    energy = Energy(x[0])
    log_weights = -np.array([energy(frame)[0] for frame in x]) / KT - log_density
    weights = np.exp(log_weights - log_weights.max())
    error = np.sqrt((weights**2).sum() / weights.sum() ** 2 - 1 / draws)
    return float(log_weights.max() + np.log(weights.sum() / draws)), float(error)


def formation(calls: int) -> None:
    """By importance sampling, where a dimer gets its energy with a known probability."""
    kept: list[Array] = []
    densities, draws, batch = [], 0, 100_000
    while sum(len(part) for part in kept) < calls:
        x, log_density = dimers(batch)
        chance = promise(x) / np.exp(0.7 * 22 / KT)
        keep = random.random(batch) < chance
        kept.append(x[keep])
        densities.append((log_density + np.log(chance))[keep])
        draws += batch
    pair, pair_error = log_integral(
        np.concatenate(kept), np.concatenate(densities), draws
    )
    one, one_error = log_integral(*monomers(calls // 10), calls // 10)
    value = -KT * (pair - 2 * one - np.log(2) + np.log(ONE_BAR / KT))
    print(
        f"formation free energy {value:.3f} ± {KT * np.hypot(pair_error, 2 * one_error):.3f} kJ/mol"
    )


def effective(series: Array) -> float:
    """The number of independent values, by Geyer's initial monotone sequence."""
    spectrum = np.abs(np.fft.rfft(series - series.mean(), 2 * len(series))) ** 2
    covariances = np.fft.irfft(spectrum)[: len(series) // 2 * 2]
    pairs = np.minimum.accumulate(
        (covariances / covariances[0]).reshape(-1, 2).sum(axis=1)
    )
    return float(len(series) / (2 * pairs[pairs > 0].sum() - 1))


def hmc(
    molecules: int, calls: int, step: float, steps: int, oxygen_mass: float
) -> None:
    """Trajectories have a half to one and a half times `steps`. The warm-up is not counted."""
    turns = 2 * np.pi * np.arange(molecules) / molecules
    x = (
        monomers(molecules)[0]
        + 0.18 * np.stack([np.cos(turns), np.sin(turns), 0 * turns], 1)[:, None]
    ).reshape(-1, 3)
    masses, energy = np.tile([oxygen_mass, 1.0, 1.0], molecules)[:, None], Energy(x)
    (potential, gradient), spent, rows = energy(x), -100 * steps, []
    while spent < calls:
        momenta = np.sqrt(KT * masses) * random.standard_normal(x.shape)
        before = potential + 0.5 * (momenta**2 / masses).sum()
        y, slope, length = (
            x,
            gradient,
            int(random.integers(steps // 2, 3 * steps // 2 + 1)),
        )
        dt = 1e-3 * step * random.uniform(0.8, 1.2)
        for _ in range(length):
            momenta = momenta - 0.5 * dt * slope
            y = y + dt * momenta / masses
            trial, slope = energy(y)
            momenta = momenta - 0.5 * dt * slope
            spent += 1
            if trial - potential > 200 * KT:
                trial = np.inf
                break
        accepted = (
            np.log(random.random())
            < (before - trial - 0.5 * (momenta**2 / masses).sum()) / KT
        )
        if accepted:
            x, potential, gradient = y, trial, slope
        if spent > 0:
            rows.append([potential, ((x - x.mean(axis=0)) ** 2).sum(), accepted])
    energies, norms, acceptance = np.array(rows).T
    print(f"acceptance {acceptance.mean():.2f}")
    for name, series in [("energy", energies), ("squared norm", norms)]:
        count = effective(series)
        print(
            f"{name} {series.mean():.5f} ± {series.std() / count**0.5:.5f}, {spent / count:.0f} calls a sample"
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["dimer", calls]:
            formation(int(calls))
        case ["hmc", molecules, calls, step, steps, mass]:
            random = np.random.default_rng(
                [int(steps), round(100 * float(step)), round(100 * float(mass))]
            )
            hmc(int(molecules), int(calls), float(step), int(steps), float(mass))
        case _:
            sys.exit(__doc__)
