"""The examples and the test programs in C, C++ and Fortran, built against the installed library."""

import os
import re
import sys

import pytest
from conftest import PREFIX, ROOT, run

MPIRUN = [
    "mpirun",
    "--allow-run-as-root",
    "--oversubscribe",
    "--bind-to",
    "none",
    "-H",
    "localhost:4",
    "--mca",
    "pml",
    "ob1",
    "--mca",
    "btl",
    "self,vader",
    "--mca",
    "oob_tcp_if_include",
    "lo",
    "-n",
    "3",
]
TRAPS = "-ffpe-trap=invalid,zero,overflow,underflow,denormal"
VALGRIND = [
    "valgrind",
    "--error-exitcode=1",
    "--leak-check=full",
    "--errors-for-leak-kinds=definite,indirect",
]


def cmake(example, folder, *options):
    run(
        "cmake",
        "-S",
        ROOT / "examples" / example,
        "-B",
        folder,
        f"-DCMAKE_PREFIX_PATH={PREFIX}",
        *options,
    )
    run("cmake", "--build", folder)
    return folder / "water"


def by_pkg_config(compiler, folder, *arguments):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(PREFIX / "lib/pkgconfig")}
    flags = run(
        "pkg-config", "--cflags", "--libs", "boltzjump", env=environment
    ).split()
    run(
        compiler,
        *arguments,
        *flags,
        "-lm",
        f"-Wl,-rpath,{PREFIX}/lib",
        "-o",
        "program",
        cwd=folder,
    )
    return folder / "program"


@pytest.fixture
def assert_reproduces(command_line):
    def check(*command, count=20_001, tolerance=1e-9):
        summary, _ = command_line("water-1", count)
        estimates = summary["log_z"], summary["observables"]["energy"]
        expected = [
            estimate[key] for estimate in estimates for key in ("value", "stderr")
        ]
        found = [
            float(number) for number in re.findall(r"-?\d*\.\d+", run(*command, count))
        ]
        assert found == pytest.approx(expected, abs=tolerance)

    return check


def test_c_is_clean_and_reproduces_the_command_line(tmp_path, assert_reproduces):
    program = cmake(
        "c", tmp_path, "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -Wpedantic -Werror"
    )
    assert_reproduces(program)
    assert_reproduces(tmp_path / "water-static")
    # valgrind's processor has other vector instructions, which round differently.
    assert_reproduces(*VALGRIND, program, count=200, tolerance=1e-3)


def test_cpp_inside_mpi_reproduces_the_command_line(tmp_path, assert_reproduces):
    assert_reproduces(*MPIRUN, cmake("cpp-mpi", tmp_path))


@pytest.mark.parametrize("flags", ["", TRAPS])
def test_fortran_reproduces_the_command_line(tmp_path, assert_reproduces, flags):
    assert_reproduces(cmake("fortran", tmp_path, f"-DCMAKE_Fortran_FLAGS={flags}"))


def test_python_reproduces_the_command_line(assert_reproduces):
    assert_reproduces(sys.executable, ROOT / "examples/python/monomer.py")


def test_c_refuses_misuse_and_is_a_good_guest(tmp_path):
    source = ROOT / "tests/bindings/host.c"
    run(
        by_pkg_config("gcc", tmp_path, source, "-pthread", "-fsanitize=address"),
        cwd=tmp_path,
    )


def test_every_fortran_function_works_with_traps_on(tmp_path):
    module = PREFIX / "include/boltzjump.f90"
    run("gfortran", "-std=f2008", "-Wall", "-Werror", "-c", module, cwd=tmp_path)
    source = ROOT / "tests/bindings/host.f90"
    run(
        by_pkg_config("gfortran", tmp_path, TRAPS, "-fcheck=all", module, source),
        cwd=tmp_path,
    )


def test_c_shares_a_cuda_context_and_stream_on_the_emulator(tmp_path):
    [emulator] = (ROOT / "target/tmp").glob("**/kernels-Plain")
    program = by_pkg_config(
        "gcc",
        tmp_path,
        ROOT / "tests/bindings/cuda_host.c",
        "-pthread",
        f"-L{emulator}",
        "-lcuda",
    )
    environment = {
        "LD_LIBRARY_PATH": str(emulator),
        "BOLTZJUMP_EMULATOR_DEVICES": "2",
        "BOLTZJUMP_EMULATOR_TRACE": "calls",
    }
    run(program, cwd=tmp_path, env=environment)
    calls = (tmp_path / "calls").read_text().splitlines()
    # The host's own stream is the only one on its device.
    assert calls.count("cuStreamCreate on 1") == 1
    assert "cuLaunchKernel on 1" in calls
