"""Writes tests/data/npy/: two frames of three atoms, holding 0, 0.25, 0.5, ..., in NumPy's layouts."""

from pathlib import Path

import numpy as np

OUTPUT = Path(__file__).parents[1] / "data" / "npy"


def main() -> None:
    frames = np.arange(18).reshape(2, 3, 3) / 4
    arrays = {
        "f64": frames,
        "f32": frames.astype("<f4"),
        "big_endian": frames.astype(">f8"),
        "fortran": np.asfortranarray(frames),
        "flat_fortran_big_endian_f32": np.asfortranarray(
            frames.reshape(2, 9).astype(">f4")
        ),
        "single_fortran": np.asfortranarray(frames[0]),
        "single_flat": frames[0].ravel(),
    }
    OUTPUT.mkdir(exist_ok=True)
    for name, array in arrays.items():
        np.save(OUTPUT / f"{name}.npy", array)


if __name__ == "__main__":
    main()
