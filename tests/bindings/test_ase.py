"""ASE as the other program: its i-PI client, and its extended XYZ."""

import json
import subprocess
import sys

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.calculator import Calculator
from ase.calculators.socketio import SocketClient

COMMAND = [sys.executable, "-m", "boltzjump"]


class Water(Calculator):
    """One flexible TIP3P molecule, without forces."""

    implemented_properties = ("energy", "forces")

    def calculate(self, atoms, properties, changes):
        super().calculate(atoms, properties, changes)
        stretches = atoms.get_distances(0, [1, 2]) / 10 - 0.09572
        bend = np.radians(atoms.get_angle(1, 0, 2)) - 1.82421813418
        energy = 0.5 * 462750.4 * (stretches**2).sum() + 0.5 * 836.8 * bend**2
        self.results = {
            "energy": energy * units.kJ / units.mol,
            "forces": np.zeros((3, 3)),
        }


def sample(folder, *options):
    return [
        *COMMAND,
        "sample",
        "water-1",
        "--samples",
        "300",
        "--out",
        folder,
        *options,
    ]


def assert_like_built_in(folder):
    subprocess.run(sample(folder / "built-in"), check=True)
    found, expected = (
        json.loads((folder / name / "summary.json").read_text())
        for name in ["run", "built-in"]
    )
    assert found["samples"] == 300
    assert found["log_z"] == pytest.approx(expected["log_z"], abs=1e-5)


def test_socket_client(tmp_path):
    with subprocess.Popen(
        sample(tmp_path / "run", "--energy", "ipi:127.0.0.1:0"), stderr=subprocess.PIPE
    ) as server:
        port = int(server.stderr.readline().split(b":")[1].split(b",")[0])
        SocketClient("127.0.0.1", port, timeout=100).run(
            Atoms("OH2", calculator=Water())
        )
        assert server.wait() == 3
    assert_like_built_in(tmp_path)


def test_two_phases(tmp_path):
    subprocess.run(sample(tmp_path / "run", "--energy", "none"), check=True)
    frames = ase.io.read(tmp_path / "run/frames.xyz", ":")
    for atoms in frames:
        atoms.calc = Water()
        atoms.get_potential_energy()
    ase.io.write(tmp_path / "energies.xyz", frames[::-1])
    arguments = [
        "reweight",
        tmp_path / "run",
        tmp_path / "energies.xyz",
        "--unit",
        "eV",
    ]
    assert subprocess.run([*COMMAND, *arguments], check=False).returncode == 3
    assert_like_built_in(tmp_path)
