"""The work that is timed. Each task first checks its results against the engine's.

Where a peer does less than the engine, it is to the peer's gain: its training batches are
made once, and its sampler draws no noise, computes no energy and inverts no doubtful step.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from egnn import time_biases
from libraries import Library
from subject import Array, Arrays, Stored, Subject, conditioning

Run = Callable[[], object]
# The time biases and the clock.
Times = tuple[Arrays, Array]

# The largest error allowed, as a share of the largest value: in f32, and with TF32.
TOLERANCES = (5e-4, 3e-2)


class Mismatch(Exception):
    """A peer's results are not the engine's."""


# The weights and a batch, to the loss.
Loss = Callable[[Arrays, list[Array]], Array]


class Checked:
    """What every task does."""

    def __init__(self, library: Library, subject: Stored, batch: int) -> None:
        self.library, self.stored, self.batch = library, subject, batch
        self.ops, self.xp = library.ops, library.ops.xp

    def repeated(self, rows: Array) -> Array:
        return np.resize(rows, (self.batch, *rows.shape[1:]))

    def check(self, name: str, found: Array, expected: Array) -> None:
        errors = np.abs(found - expected) / max(np.abs(expected).max(), 1e-30)
        worst = np.unravel_index(errors.argmax(), errors.shape)
        if not errors[worst] <= TOLERANCES[self.library.gpu is not None]:
            raise Mismatch(
                f"{self.stored.name}: {name}{list(map(int, worst))} is {found[worst]} in "
                f"{type(self.library).__name__} and {expected[worst]} in boltzjump"
            )

    def shares(self, count: int) -> tuple[Array, Array]:
        """Repeats of a sample share its weight, so that the gradient is that of the engine's."""
        which = np.arange(self.batch) % count
        return which, 1 / (np.bincount(which)[which] * count)

    def steps(self, loss: Loss, inputs: list[Array]) -> Run:
        """Whole steps: gradient, clipping, Adam and the average."""
        library, subject, ops, xp = self.library, self.stored, self.ops, self.xp
        shapes = {name: array.shape for name, array in subject.weights.items()}
        sizes = [math.prod(shape) for shape in shapes.values()]

        def step(state: list[Array], batch: list[Array]) -> list[Array]:
            def of_flat(flat: Array) -> Array:
                parts = zip(shapes.items(), library.split(flat, sizes))
                return loss(
                    {name: x.reshape(shape) for (name, shape), x in parts}, batch
                )

            flat, first, second, average, _ = state
            gradient = library.gradient(of_flat, flat)
            clipped = gradient / xp.clip(xp.sqrt((gradient * gradient).sum()), 1, None)
            first = 0.9 * first + 0.1 * clipped
            second = 0.99 * second + 0.01 * clipped * clipped
            flat = (1 - 3e-7) * flat - 1e-5 * first / (xp.sqrt(second) + 1e-10)
            return [flat, first, second, average + 1e-3 * (flat - average), gradient]

        batch = [ops.array(array) for array in inputs]
        start = np.concatenate([array.ravel() for array in subject.weights.values()])
        state = [ops.array(factor * start) for factor in (1, 0, 0, 1, 0)]
        compiled = library.compile(step, state, batch)

        gradient = library.numpy(compiled(state, batch)[-1])
        for name, part in zip(shapes, np.split(gradient, np.cumsum(sizes))):
            self.check(f"the gradient of {name}", part, subject.gradients[name].ravel())

        def run() -> None:
            nonlocal state
            # The step before this one is waited for, so that a GPU's queue stays full.
            earlier, state = state, compiled(state, batch)
            library.numpy(earlier[0][:1])

        return run


class Task(Checked):
    """On an EGNN."""

    def __init__(self, library: Library, subject: Subject, batch: int) -> None:
        super().__init__(library, subject, batch)
        self.subject = subject
        self.weights = {k: self.ops.array(v) for k, v in subject.weights.items()}

    def times(self, start: float, end: float) -> Times:
        features, clock = map(
            self.ops.array, conditioning(self.subject.stiffest, start, end)
        )
        return time_biases(self.ops, self.weights, features), clock

    def forward(self) -> Run:
        library, results = self.library, self.subject.results
        field = library.field(self.subject, differentiated=False)
        times = self.times(*self.subject.forward_times)
        frames = self.repeated(results["noise"])
        compiled = library.compile(
            lambda y: field(self.weights, *times, y), self.ops.array(frames)
        )
        # A CPU's peer is spared the copy.
        held = self.ops.array(frames) if library.gpu is None else None

        def run() -> Array:
            return library.numpy(
                compiled(self.ops.array(frames) if held is None else held)
            )

        self.check("field", run(), self.repeated(results["field"]))
        return run

    def training(self) -> Run:
        subject = self.subject
        field = self.library.field(subject, differentiated=True)

        def loss(weights: Arrays, batch: list[Array]) -> Array:
            features, clock, frames, target, weight = batch
            biases = time_biases(self.ops, weights, features)
            return (
                weight * (field(weights, biases, clock, frames) - target) ** 2
            ).sum()

        which, share = self.shares(len(subject.training_angles))
        share = share / ((subject.atoms - 1) * subject.dim)
        angles = subject.training_angles[which]
        frames = [subject.results[name][which] for name in ("noise", "target")]
        times = conditioning(subject.stiffest, angles, angles)
        return self.steps(loss, [*times, *frames, share[:, None, None]])

    def sampler(self) -> Run:
        library, subject, ops, xp = self.library, self.subject, self.ops, self.xp
        # An orthonormal basis of the centred frames.
        centred = np.linalg.svd(np.ones((1, subject.atoms)))[2][1:]
        rows = np.kron(centred, np.eye(subject.dim))
        basis = ops.array(rows.T)
        tangents = rows.reshape(-1, 1, subject.atoms, subject.dim)
        tangents = ops.array(np.repeat(tangents, self.batch, 1))
        noise = self.repeated(subject.results["noise"])

        plain = library.field(subject, differentiated=False)
        smooth = library.field(subject, differentiated=True)

        def linearise(times: Times, y: Array, tangents: Array) -> tuple[Array, Array]:
            """`jacfwd`, on given directions."""

            def push(tangent: Array) -> Any:
                return library.jvp(
                    lambda y: smooth(self.weights, *times, y), (y,), (tangent,)
                )

            return library.vmap(push, 0, (None, 0))(tangents)

        def evaluate(times: Times, y: Array) -> Array:
            return plain(self.weights, *times, y)

        examples = self.times(1, 0), ops.array(noise)
        field = library.compile(evaluate, *examples)
        linearised = library.compile(linearise, *examples, tangents)

        def stages(start: float, end: float) -> list[Any]:
            """Each gives `a·y + b·F(times, the stage before it)`."""
            change, middle = start - end, (start + end) / 2
            if subject.jumps:
                table = [(self.times(start, end), math.cos(change), math.sin(change))]
            else:
                table = [(self.times(start, start), 1.0, change / 2)]
                table += [(self.times(middle, middle), 1.0, change)]
            return [(times, ops.array(a), ops.array(b)) for times, a, b in table]

        @library.fuse
        def step(forth: list[Any], back: list[Any], y: Array) -> tuple[Array, ...]:
            landed, images = y, tangents
            for times, a, b in forth:
                value, slopes = linearised(times, landed, images)
                landed, images = a * y + b * value, a * tangents + b * slopes
            jacobians = (
                xp.swapaxes(images.reshape(len(rows), self.batch, -1), 0, 1) @ basis
            )
            sign, log_det = xp.linalg.slogdet(jacobians)
            returned = landed
            for times, a, b in back:
                returned = a * landed + b * field(times, returned)
            miss = ((returned - y) ** 2).sum((1, 2))
            return landed, xp.where(sign > 0, log_det, -math.inf), miss

        steps = [(stages(a, b), stages(b, a)) for a, b in pairwise(subject.route)]
        prior = 0.5 * ((noise**2).sum((1, 2)) + len(rows) * math.log(2 * math.pi))

        def run() -> tuple[Array, Array]:
            y, found = ops.array(noise), []
            for forth, back in steps:
                y, *results = step(forth, back, y)
                found.append(results)
            totals = np.sum(
                [[library.numpy(x) for x in results] for results in found], 0
            )
            return library.numpy(y), prior + totals[0]

        for name, found in zip(("drawn", "log_factors"), run()):
            self.check(name, found, self.repeated(subject.results[name]))
        return run
