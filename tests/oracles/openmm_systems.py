"""Writes tests/data/openmm_systems.json: OpenMM's energies and forces for the systems in examples/molecules."""

import json
from pathlib import Path

import numpy as np
import openmm
from openmm import app, unit

ROOT = Path(__file__).parents[2]
cases = []
for name in ["methanol", "sodium", "alanine"]:
    stem = ROOT / "examples/molecules" / name
    system = openmm.XmlSerializer.deserialize(stem.with_suffix(".xml").read_text())
    integrator = openmm.LangevinMiddleIntegrator(500, 5, 5e-4)
    integrator.setRandomNumberSeed(1)
    context = openmm.Context(
        system, integrator, openmm.Platform.getPlatformByName("Reference")
    )
    context.setPositions(app.PDBFile(str(stem.with_suffix(".pdb"))).positions)
    for _ in range(4):
        integrator.step(20_000)
        positions = (
            context.getState(getPositions=True)
            .getPositions(asNumpy=True)
            .value_in_unit(unit.nanometer)
        )
        context.setPositions(positions := np.round(positions, 6))
        state = context.getState(getEnergy=True, getForces=True)
        forces = state.getForces(asNumpy=True).value_in_unit(
            unit.kilojoule_per_mole / unit.nanometer
        )
        energy = state.getPotentialEnergy().value_in_unit(unit.kilojoule_per_mole)
        cases.append(
            {
                "system": name,
                "energy": energy,
                "positions": [*positions.flat],
                "forces": [*forces.flat],
            }
        )
(ROOT / "tests/data/openmm_systems.json").write_text(
    "[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n"
)
