"""maturin as the build backend, with the nvcc of NVIDIA's wheels unless `NVCC` names another."""

import os
import sys
from pathlib import Path

from maturin import (
    build_editable,
    build_sdist,
    build_wheel,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "prepare_metadata_for_build_wheel",
]

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"
for folder in sys.path:
    if (nvcc := Path(folder, "nvidia/cu13/bin/nvcc")).is_file():
        os.environ.setdefault("NVCC", str(nvcc))
