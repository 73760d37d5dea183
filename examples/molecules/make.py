"""Has OpenMM write the systems and the structures in this folder."""

import io
from pathlib import Path

import numpy as np
import openmm
from openmm import app, unit

HERE = Path(__file__).parent

# Parameters in the manner of GAFF.
METHANOL = """<ForceField>
<AtomTypes>
  <Type name="c" class="c" element="C" mass="12.011"/><Type name="o" class="o" element="O" mass="15.999"/>
  <Type name="h" class="h" element="H" mass="1.008"/><Type name="ho" class="ho" element="H" mass="1.008"/>
</AtomTypes>
<Residues><Residue name="MOH">
  <Atom name="C" type="c"/><Atom name="O" type="o"/><Atom name="HO" type="ho"/>
  <Atom name="H1" type="h"/><Atom name="H2" type="h"/><Atom name="H3" type="h"/>
  <Bond from="0" to="1"/><Bond from="1" to="2"/><Bond from="0" to="3"/><Bond from="0" to="4"/><Bond from="0" to="5"/>
</Residue></Residues>
<HarmonicBondForce>
  <Bond class1="c" class2="o" length="0.1426" k="262839"/><Bond class1="c" class2="h" length="0.1093" k="281081"/>
  <Bond class1="o" class2="ho" length="0.0974" k="309281"/>
</HarmonicBondForce>
<HarmonicAngleForce>
  <Angle class1="h" class2="c" class3="h" angle="1.912" k="328"/>
  <Angle class1="h" class2="c" class3="o" angle="1.918" k="427"/>
  <Angle class1="c" class2="o" class3="ho" angle="1.888" k="394"/>
</HarmonicAngleForce>
<PeriodicTorsionForce>
  <Proper class1="h" class2="c" class3="o" class4="ho" periodicity1="3" phase1="0" k1="0.697"/>
</PeriodicTorsionForce>
<NonbondedForce coulomb14scale="0.833333" lj14scale="0.5">
  <Atom type="c" charge="0.117" sigma="0.34" epsilon="0.458"/>
  <Atom type="o" charge="-0.599" sigma="0.307" epsilon="0.88"/>
  <Atom type="h" charge="0.0285" sigma="0.247" epsilon="0.0657"/>
  <Atom type="ho" charge="0.3965" sigma="1" epsilon="0"/>
</NonbondedForce>
</ForceField>"""


def model(
    residues: list[tuple[str, dict[str, list[float]]]], bonds: list[tuple[int, int]]
) -> app.Modeller:
    """Positions are in ångström. An atom's name starts with its element."""
    topology = app.Topology()
    chain, positions = topology.addChain(), []
    for name, atoms in residues:
        residue = topology.addResidue(name, chain)
        for atom, position in atoms.items():
            topology.addAtom(
                atom,
                app.Element.getBySymbol(atom if name == "NA" else atom[0]),
                residue,
            )
            positions.append(openmm.Vec3(*position))
    topology.createStandardBonds()
    everything = list(topology.atoms())
    for first, second in bonds:
        topology.addBond(everything[first], everything[second])
    return app.Modeller(topology, positions * unit.angstrom)


def save(name: str, force_field: app.ForceField, modeller: app.Modeller) -> None:
    system = force_field.createSystem(
        modeller.topology,
        nonbondedMethod=app.NoCutoff,
        constraints=None,
        rigidWater=False,
    )
    context = openmm.Context(
        system,
        openmm.VerletIntegrator(1e-3),
        openmm.Platform.getPlatformByName("Reference"),
    )
    context.setPositions(modeller.positions)
    openmm.LocalEnergyMinimizer.minimize(context, 0.1)
    (HERE / f"{name}.xml").write_text(openmm.XmlSerializer.serialize(system))
    with open(HERE / f"{name}.pdb", "w") as file:
        app.PDBFile.writeModel(
            modeller.topology, context.getState(getPositions=True).getPositions(), file
        )
        app.PDBFile.writeFooter(modeller.topology, file)


def main() -> None:
    methyl = {"H1": [-0.4, -1.0, 0.0], "H2": [-0.4, 0.5, 0.9], "H3": [-0.4, 0.5, -0.9]}
    methanol = [
        (
            "MOH",
            {
                "C": [0.0, 0.0, 0.0],
                "O": [1.4, 0.0, 0.0],
                "HO": [1.7, 0.9, 0.0],
                **methyl,
            },
        )
    ]
    save(
        "methanol",
        app.ForceField(io.StringIO(METHANOL)),
        model(methanol, [(0, 1), (1, 2), (0, 3), (0, 4), (0, 5)]),
    )

    cluster = [("NA", {"Na": [0.0, 0.0, 0.0]})]
    for x, y in zip(np.cos([0, 2.1, 4.2]), np.sin([0, 2.1, 4.2]), strict=True):
        hydrogens = {"H1": [2.9 * x, 2.9 * y, 0.75], "H2": [2.9 * x, 2.9 * y, -0.75]}
        cluster.append(("HOH", {"O": [2.3 * x, 2.3 * y, 0.0], **hydrogens}))
    save("sodium", app.ForceField("amber14/tip3p.xml"), model(cluster, []))

    # An extended L-alanine between two caps.
    backbone = {
        "N": [2.4, 0.0, 0.0],
        "CA": [3.6, 0.85, 0.0],
        "CB": [3.6, 1.75, 1.25],
        "C": [4.9, 0.0, 0.0],
    }
    peptide = [
        ("ACE", {"CH3": [0.0, -0.3, 0.0], "C": [1.2, 0.6, 0.0], "O": [1.1, 1.85, 0.0]}),
        ("ALA", {**backbone, "O": [4.9, -1.25, 0.0]}),
        ("NME", {"N": [6.05, 0.7, 0.0], "C": [7.35, 0.05, 0.0]}),
    ]
    amber, alanine = app.ForceField("amber14-all.xml"), model(peptide, [])
    alanine.addHydrogens(amber)
    save("alanine", amber, alanine)


if __name__ == "__main__":
    main()
