"""ASE and mdtraj read what boltzjump writes, and boltzjump reads what they write."""

import ase.io
import mdtraj
import numpy as np
import pytest
from conftest import ROOT, run

ALANINE = ROOT / "examples/molecules/alanine"


def energies(path):
    """Stiff bonds make these a sharp test of the coordinates."""
    return np.array(
        run("boltzjump", "energy", ALANINE.with_suffix(".xml"), path).split(), float
    )


def assert_reads_as(path, positions):
    np.save(path.with_name("expected.npy"), positions)
    np.testing.assert_allclose(
        energies(path), energies(path.with_name("expected.npy")), atol=5e-3
    )


@pytest.fixture
def trajectory():
    start = mdtraj.load(ALANINE.with_suffix(".pdb"))
    noise = np.random.default_rng(0).normal(0, 0.004, (5, 22, 3))
    return mdtraj.Trajectory(start.xyz - start.xyz.mean(axis=1) + noise, start.topology)


@pytest.mark.parametrize("kind", ["xyz", "pdb", "gro", "dcd", "xtc"])
def test_mdtraj_writes(tmp_path, trajectory, kind):
    trajectory.save(path := tmp_path / f"a.{kind}")
    assert_reads_as(path, mdtraj.load(path, top=trajectory).xyz)


@pytest.mark.parametrize("kind", ["pdb", "gro", "dcd", "xtc"])
def test_mdtraj_writes_molecules_split_by_a_slanted_box(tmp_path, trajectory, kind):
    whole = trajectory.xyz.round(3)
    trajectory.unitcell_vectors = np.tile(
        box := np.array([[2.0, 0, 0], [0.5, 2.2, 0], [0.4, -0.6, 2.4]]), (5, 1, 1)
    )
    trajectory.xyz = whole @ np.linalg.inv(box) % 1 @ box
    trajectory.save(path := tmp_path / f"a.{kind}")
    np.save(tmp_path / "whole.npy", whole)
    # PDB rounds the box's angles.
    np.testing.assert_allclose(
        energies(path),
        energies(tmp_path / "whole.npy"),
        atol=3 if kind == "pdb" else 0.02,
    )


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.xyz", "xyz"), ("a.extxyz", None), ("a.pdb", None), ("a.gro", None)],
)
def test_ase_writes(tmp_path, trajectory, name, kind):
    symbols = [atom.element.symbol for atom in trajectory.topology.atoms]
    frames = [
        ase.Atoms(symbols, 10 * frame.round(3))
        for frame in trajectory.xyz[: 1 if name == "a.gro" else 5]
    ]
    ase.io.write(tmp_path / name, frames, format=kind)
    assert_reads_as(tmp_path / name, [frame.positions / 10 for frame in frames])


@pytest.mark.parametrize(("model", "count"), [("water-1", 200), ("water-6", 6)])
def test_both_read_exports(tmp_path, model, count):
    """Past nine atoms, XTC is compressed."""
    run(
        "boltzjump",
        "generate",
        model,
        "--samples",
        count,
        "--out",
        folder := tmp_path / "run",
    )
    positions = np.load(folder / "positions.npy")
    for kind in ["dcd", "xtc", "pdb", "xyz"]:
        run("boltzjump", "export", folder, "--out", path := tmp_path / f"a.{kind}")
        found = mdtraj.load(path, top=tmp_path / "a.dcd.pdb")
        np.testing.assert_allclose(
            found.xyz, positions, atol=6e-5 if kind == "pdb" else 6e-6
        )
        assert (
            found.topology.n_bonds
            == 2 * found.topology.n_residues
            == 2 * positions.shape[1] // 3
        )
    for kind in ["pdb", "xyz"]:
        frames = ase.io.read(tmp_path / f"a.{kind}", ":")
        np.testing.assert_allclose(
            [frame.positions / 10 for frame in frames], positions, atol=6e-5
        )
        assert frames[0].get_chemical_symbols()[:3] == ["O", "H", "H"]
    in_kilojoules = [frame.get_potential_energy() * 96.48533212331 for frame in frames]
    np.testing.assert_allclose(in_kilojoules, np.load(folder / "energies.npy"))
