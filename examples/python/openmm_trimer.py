"""Weighs samples of the water trimer by OpenMM's flexible TIP3P."""

import boltzjump
import numpy as np
import openmm
from numpy.typing import NDArray
from openmm import app, unit

topology = app.Topology()
chain = topology.addChain()
for _ in range(3):
    water = topology.addResidue("HOH", chain)
    oxygen = topology.addAtom("O", app.element.oxygen, water)
    for name in ("H1", "H2"):
        topology.addBond(oxygen, topology.addAtom(name, app.element.hydrogen, water))
context = openmm.Context(
    app.ForceField("tip3p.xml").createSystem(topology, rigidWater=False),
    openmm.VerletIntegrator(0.001),
    openmm.Platform.getPlatformByName("Reference"),
)


def tip3p(frames: NDArray[np.float64]) -> list[float]:
    energies = []
    for frame in frames:
        context.setPositions(frame)
        energy = context.getState(getEnergy=True).getPotentialEnergy()
        energies.append(energy.value_in_unit(unit.kilojoule_per_mole))
    return energies


samples = boltzjump.Sampler("water-3").sample(2000, tip3p)
print(samples.estimates(samples.energies))
