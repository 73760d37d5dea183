"""Writes tests/data/openmm_water.json: energies and forces of water clusters from OpenMM."""

import json
from pathlib import Path

import numpy as np
import openmm
from numpy.typing import NDArray
from openmm import app, unit

Array = NDArray[np.float64]
OUTPUT = Path(__file__).parents[1] / "data" / "openmm_water.json"
WALL_GROUP = 1


def wall(molecules: int) -> openmm.Force:
    """Holds each oxygen within a radius of the mean oxygen."""
    radius = 0.15 + 0.15 * molecules ** (1 / 3)
    force = openmm.CustomCentroidBondForce(
        2, f"0.5*10000*max(0, distance(g1, g2) - {radius!r})^2"
    )
    oxygens = list(range(0, 3 * molecules, 3))
    centre = force.addGroup(oxygens, [1.0] * molecules)
    for oxygen in oxygens:
        force.addBond([force.addGroup([oxygen], [1.0]), centre], [])
    force.setForceGroup(WALL_GROUP)
    return force


def context(molecules: int) -> openmm.Context:
    topology = app.Topology()
    chain = topology.addChain()
    for _ in range(molecules):
        residue = topology.addResidue("HOH", chain)
        oxygen = topology.addAtom("O", app.element.oxygen, residue)
        for name in ("H1", "H2"):
            topology.addBond(
                oxygen, topology.addAtom(name, app.element.hydrogen, residue)
            )
    system = app.ForceField("tip3p.xml").createSystem(
        topology, nonbondedMethod=app.NoCutoff, rigidWater=False
    )
    # A lone oxygen is its own mean, where the distance has no gradient.
    if molecules > 1:
        system.addForce(wall(molecules))
    return openmm.Context(
        system,
        openmm.VerletIntegrator(0.001),
        openmm.Platform.getPlatformByName("Reference"),
    )


def molecule(random: np.random.Generator, angle: float) -> Array:
    """A molecule with stretched bonds, turned at random about its oxygen."""
    directions = np.array([[1.0, 0.0, 0.0], [np.cos(angle), np.sin(angle), 0.0]])
    turn, _ = np.linalg.qr(random.normal(size=(3, 3)))
    return np.vstack(
        [np.zeros(3), random.normal(0.096, 0.004, size=(2, 1)) * directions @ turn]
    )


def frame(
    random: np.random.Generator, molecules: int, spread: float, angle: float
) -> Array:
    """Oxygens far enough apart that no pair reaches the Coulomb floor, which OpenMM lacks."""
    oxygens: list[Array] = []
    while len(oxygens) < molecules:
        candidate = random.uniform(-spread, spread, size=3)
        if all(np.linalg.norm(candidate - other) > 0.29 for other in oxygens):
            oxygens.append(candidate)
    parts = [
        oxygen + molecule(random, random.normal(angle, 0.03)) for oxygen in oxygens
    ]
    return np.vstack(parts, dtype=np.float64).round(6)


def case(simulation: openmm.Context, positions: Array) -> dict[str, object]:
    simulation.setPositions(positions)
    state = simulation.getState(getEnergy=True, getForces=True)
    wall_energy = simulation.getState(
        getEnergy=True, groups={WALL_GROUP}
    ).getPotentialEnergy()
    return {
        "system": f"water-{len(positions) // 3}",
        "energy": state.getPotentialEnergy().value_in_unit(unit.kilojoule_per_mole),
        "wall_energy": wall_energy.value_in_unit(unit.kilojoule_per_mole),
        "positions": positions.ravel().tolist(),
        "forces": state.getForces(asNumpy=True)
        .value_in_unit_system(unit.md_unit_system)
        .ravel()
        .tolist(),
    }


def main() -> None:
    random = np.random.default_rng(0)
    cases = []
    for molecules in (1, 2, 3, 6):
        simulation = context(molecules)
        for spread, angle in (
            (0.25, 1.82),
            (0.25, 0.6),
            (0.3, 1.1),
            (0.6, 2.15),
            (0.8, 3.0),
        ):
            cases.append(case(simulation, frame(random, molecules, spread, angle)))
    OUTPUT.write_text(
        "[\n" + ",\n".join(json.dumps(entry) for entry in cases) + "\n]\n"
    )


if __name__ == "__main__":
    main()
