"""The Python package."""

import os
import pickle
import runpy
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import boltzjump
import numpy as np
import pytest
from conftest import ROOT


@pytest.fixture(scope="module")
def water():
    return boltzjump.Sampler("water-1", threads=2)


def spring(frames):
    """U = 50·(r − 1)² between two atoms, and its forces."""
    offsets = frames[:, 0] - frames[:, 1]
    r = np.linalg.norm(offsets, axis=1, keepdims=True)
    pulls = 100 * (r - 1) * offsets / r
    return 50 * (r[:, 0] - 1) ** 2, np.stack([-pulls, pulls], axis=1)


def test_the_arrays_are_those_of_the_command_line(water, command_line):
    summary, arrays = command_line("water-1", 20_001)
    samples = water.sample(20_001)
    for name, expected in arrays.items():
        np.testing.assert_array_equal(getattr(samples, name), expected)
    assert samples.bias_bound == summary["bias_bound"]
    assert samples.estimates().pareto_k == summary["pareto_k"]
    assert water.model.elements == ["O", "H", "H"]


def test_openmm_reproduces_the_built_in_weights_of_the_trimer(command_line):
    samples = runpy.run_path(ROOT / "examples/python/openmm_trimer.py")["samples"]
    _, arrays = command_line("water-3", 2000)
    np.testing.assert_allclose(
        samples.log_weights, arrays["log_weights"], rtol=0, atol=1e-6
    )
    assert samples.bias_bound is None


def test_threads_share_a_sampler_and_their_sums_merge(water):
    def draw(first):
        caller, sums = threading.get_ident(), boltzjump.Accumulator(1)

        def energy(frames):
            assert threading.get_ident() == caller
            return frames[:, 0, 0]

        samples = water.sample(1e3, energy, first=first)
        sums.add(samples.log_weights, samples.energies)
        return pickle.dumps(sums)

    with ThreadPoolExecutor(4) as threads:
        merged, *others = map(pickle.loads, threads.map(draw, range(0, 8000, 1000)))
    for other in others:
        merged.merge(other)
    whole = water.sample(8000, lambda frames: frames[:, 0, 0])
    expected = whole.estimates(whole.energies)
    assert merged.estimates().log_z == pytest.approx(expected.log_z, rel=1e-12)
    assert merged.estimates().means[0] == pytest.approx(expected.means[0], rel=1e-9)


def test_the_gil_is_released_and_ctrl_c_ends_a_call(water):
    started = threading.Event()

    # This thread runs only if the call lets go of the lock.
    def interrupt():
        started.wait()
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        boltzjump.Sampler("water-3").propose(1e6, progress=lambda *_: started.set())
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        boltzjump.fit(
            water.model.system, frames=water.propose(600).positions, minutes=60
        )


def test_mistakes_raise_exceptions_that_name_them(water):
    with pytest.raises(ZeroDivisionError):
        water.sample(5000, lambda _: 1 / 0)
    system, start = boltzjump.System(2, 3, 1.0), [[0, 0, 0], [1, 0, 0]]
    for call, words in [
        (lambda: water.sample(9, lambda frames: np.full(len(frames), np.nan)), "NaN"),
        (lambda: water.sample(9, lambda _: 0.0), "shape"),
        (lambda: water.sample(9, lambda _: None), "shape"),
        (lambda: water.sample(9, lambda frames: frames[:, 0, 0] * 1j), "complex"),
        (lambda: water.sample(-1), "count"),
        (lambda: water.sample(10**17), "memory"),
        (lambda: water.sample(9).estimates([1, 2]), "shape"),
        (
            lambda: boltzjump.Accumulator(1).merge(boltzjump.Accumulator(2)),
            "observables",
        ),
        (lambda: boltzjump.Accumulator.from_bytes(b"hello"), "accumulator"),
        (lambda: boltzjump.Sampler("water-1", precision="half"), "full"),
        (lambda: boltzjump.fit(system, spring), "either"),
        (lambda: boltzjump.fit(system, start=start), "needs an energy"),
        (lambda: boltzjump.fit(system, lambda x: spring(x)[0], start=start), "forces"),
        (lambda: boltzjump.fit(system, frames=np.zeros((600, 3, 2))), "shape"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(OSError, match="no such file"):
        boltzjump.Model("nothing")


def test_a_fit_to_arrays_gives_the_partition_function(tmp_path):
    random = np.random.default_rng(0)
    grid = np.linspace(0, 3, 300_001)
    density = grid**2 * np.exp(-50 * (grid - 1) ** 2)
    offsets = random.normal(size=(20_000, 3))
    offsets *= (
        random.choice(grid, 20_000, p=density / density.sum())
        / np.linalg.norm(offsets, axis=1)
    )[:, None]
    frames = np.stack([offsets, 0 * offsets], axis=1)
    system, forces = boltzjump.System(2, 3, 1.0), spring(frames)[1]
    with pytest.raises(ValueError, match="sign"):
        boltzjump.fit(system, spring, frames=frames, forces=-forces)
    with pytest.raises(ValueError, match="do not fit the energy"):
        boltzjump.fit(boltzjump.System(2, 3, 9.0), spring, frames=frames)
    with pytest.raises(ValueError, match="gradient"):
        boltzjump.fit(system, lambda x: (spring(x)[0], -spring(x)[1]), start=frames[0])
    model, bias_bound = boltzjump.fit(
        system, spring, frames=frames, forces=forces, minutes=0.1
    )
    pickle.loads(pickle.dumps(model)).save(tmp_path / "spring.safetensors")
    estimates = (
        boltzjump.Sampler(tmp_path / "spring.safetensors")
        .sample(20_000, spring)
        .estimates()
    )
    # On centred frames, the offset between two atoms is √2 times the coordinates.
    exact = np.log(4 * np.pi * density.sum() * grid[1] / 2**1.5)
    assert (
        abs(estimates.log_z.value - exact)
        < 4 * estimates.log_z.stderr + bias_bound
        < 0.1
    )


def test_the_command_stops_on_ctrl_c_and_has_its_exit_statuses(tmp_path):
    command = ["boltzjump", "sample", "water-1", "--samples", "1e8", "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        assert child.stderr.readline() == "sampling\n"
        child.send_signal(signal.SIGINT)
        assert child.wait() == 75
    assert (
        subprocess.run(
            ["boltzjump", "nonsense"], capture_output=True, check=False
        ).returncode
        == 2
    )
    assert "sm_80" in subprocess.check_output(
        ["boltzjump", "doctor", "--samples", "1"], text=True
    )


def test_interleaved_chains_that_barely_move_certify_little():
    random = np.random.default_rng(0)
    walkers = random.normal(size=(1, 100, 2)) + 0.01 * random.normal(size=(300, 100, 2))
    fitted = boltzjump.fit(
        boltzjump.System(1, 2, 1.0),
        lambda x: (x**2).sum(axis=(1, 2)) / 2,
        frames=walkers.reshape(-1, 2),
        minutes=0.01,
    )
    assert fitted.bias_bound > 0.01


def test_the_command_has_no_mpi_and_refuses_to_be_one_of_several_tasks(
    monkeypatch, tmp_path
):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    command = ["boltzjump", "sample", "water-1", "--out", tmp_path / "run"]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 1
    assert "4 tasks" in ended.stderr and "--features mpi" in ended.stderr
    assert not (tmp_path / "run").exists()
