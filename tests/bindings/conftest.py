"""Tests of the installed C library and Python package. `.ci/bindings` installs both, and runs them."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PREFIX = Path(os.environ["BOLTZJUMP_PREFIX"])


def run(*command, **options):
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def command_line(tmp_path_factory):
    """The summary and the arrays that the `boltzjump` command gives."""

    def sample(model, count):
        folder = tmp_path_factory.getbasetemp() / f"{model}-{count}"
        run("boltzjump", "sample", model, "--samples", count, "--out", folder)
        arrays = {path.stem: np.load(path) for path in folder.glob("*.npy")}
        return json.loads((folder / "summary.json").read_text()), arrays

    return sample
