"""Averages from a long Langevin run in OpenMM, at 300 K.

Usage: langevin.py NAME NANOSECONDS ATOM,ATOM,...   with two atoms for a distance, three for an angle, and four for
the share of a dihedral above zero and that beyond 150 degrees
"""

import sys
from pathlib import Path

import numpy as np
import openmm
from numpy.typing import NDArray
from openmm import app, unit

Array = NDArray[np.float64]
STEP, STEPS_PER_FRAME, BLOCKS = 5e-4, 200, 40


def measure(frames: Array, atoms: list[int]) -> dict[str, Array]:
    steps = np.diff(frames[:, atoms], axis=1).swapaxes(0, 1)
    lengths = np.linalg.norm(steps, axis=-1)
    if len(atoms) == 2:
        return {"nm": lengths[0]}
    if len(atoms) == 3:
        return {
            "degrees": np.degrees(
                np.arccos(-np.vecdot(steps[0], steps[1]) / lengths[0] / lengths[1])
            )
        }
    near, far = np.cross(steps[0], steps[1]), np.cross(steps[1], steps[2])
    angles = np.degrees(
        np.arctan2(np.vecdot(steps[0], far) * lengths[1], np.vecdot(near, far))
    )
    return {
        "% above zero": 100.0 * (angles > 0),
        "% beyond 150": 100.0 * (abs(angles) > 150),
    }


def main(name: str, nanoseconds: str, *measures: str) -> None:
    stem = Path(__file__).with_name(name)
    system = openmm.XmlSerializer.deserialize(stem.with_suffix(".xml").read_text())
    integrator = openmm.LangevinMiddleIntegrator(300, 5, STEP)
    integrator.setRandomNumberSeed(1)
    context = openmm.Context(
        system, integrator, openmm.Platform.getPlatformByName("Reference")
    )
    context.setPositions(app.PDBFile(str(stem.with_suffix(".pdb"))).positions)
    integrator.step(100 * STEPS_PER_FRAME)
    frames, energies = [], []
    for _ in range(round(1000 * float(nanoseconds) / STEP / STEPS_PER_FRAME)):
        integrator.step(STEPS_PER_FRAME)
        state = context.getState(getPositions=True, getEnergy=True)
        frames.append(state.getPositions(asNumpy=True).value_in_unit(unit.nanometer))
        energies.append(
            state.getPotentialEnergy().value_in_unit(unit.kilojoule_per_mole)
        )
    series = [("energy", "kJ/mol", np.array(energies))]
    for atoms in measures:
        series += [
            (atoms, *found)
            for found in measure(
                np.array(frames), [*map(int, atoms.split(","))]
            ).items()
        ]
    for what, units, values in series:
        means = np.array([block.mean() for block in np.array_split(values, BLOCKS)])
        print(
            f"{what}: {means.mean():.6f} ± {means.std(ddof=1) / BLOCKS**0.5:.6f} {units}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
