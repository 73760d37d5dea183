"""The network of src/nets/mlp.rs for any array library, and its consistency training."""

import math

import numpy as np
from egnn import Operations
from libraries import Library
from subject import Array, Arrays, Stored, conditioning
from tasks import Checked, Run


def unpadded(arrays: Arrays, dim: int) -> Arrays:
    """The engine pads a point to 16 numbers, and the peers need not."""
    outputs = {name: arrays[name][:, :dim] for name in ("output", "output_bias")}
    return arrays | outputs | {"input": arrays["input"][:dim]}


def field(ops: Operations, weights: Arrays, features: Array, points: Array) -> Array:
    def activated(name: str, x: Array) -> Array:
        bias = weights[f"{name}_time_bias"][0]
        timed = ops.linear(features, weights[f"{name}_time"], bias, False)
        return ops.silu(timed + x @ weights[name])

    hidden = activated("input", points)
    for k in range(sum(name.endswith(".output") for name in weights)):
        hidden = hidden + activated(f"{k}.hidden", hidden) @ weights[f"{k}.output"]
    return ops.linear(hidden, weights["output"], weights["output_bias"][0], False)


def consistency_step(library: Library, subject: Stored, batch: int) -> Run:
    """Of a CM or an ICM. The noisy points and the times' features are made once."""
    task, ops, settings = (
        Checked(library, subject, batch),
        library.ops,
        subject.settings,
    )
    dim, least = subject.results["clean"].shape[1], settings["least"]
    subject.weights = unpadded(subject.weights, dim)
    subject.gradients = unpadded(subject.gradients, dim)
    which, share = task.shares(len(settings["intervals"]))
    clean, noise = (subject.results[name][which] for name in ("clean", "noise"))
    low, high = np.array(settings["intervals"])[which].T[..., None]

    def level(t: Array) -> list[Array]:
        """The network's two inputs, and the model's skipped part and factor."""
        angles = np.arctan(t[:, 0]), np.full(len(t), math.atan(least))
        x, cos = clean + t * noise, 1 / np.sqrt(1 + t * t)
        inputs = [conditioning(subject.stiffest, *angles)[0], cos * x]
        return [*inputs, x / ((t - least) ** 2 + 1), (t - least) * cos]

    def loss(weights: Arrays, batch: list[Array]) -> Array:
        def model(weights: Arrays, parts: list[Array]) -> Array:
            features, y, skipped, factor = parts
            value = field(ops, weights, features, y)
            return value if subject.role == "icm" else skipped + factor * value

        def distance(a: Array, b: Array) -> Array:
            c = 0.00054 * math.sqrt(dim)
            return ops.xp.sqrt(((a - b) ** 2).sum(-1) + c * c) - c

        even, by_interval, still, nearly_clean = batch[8:]
        frozen = {name: library.stop(array) for name, array in weights.items()}
        estimate = model(weights, batch[:4])
        total = by_interval * distance(estimate, model(frozen, batch[4:8]))
        if subject.role == "icm":
            again = field(ops, frozen, still, library.stop(estimate))
            kept = field(ops, weights, still, nearly_clean)
            factors = settings["loss"]
            total = factors["consistency_weight"] * total + even * (
                factors["idempotency_weight"] * distance(estimate, again)
                + factors["boundary_weight"] * distance(kept, nearly_clean)
            )
        return total.sum()

    weights = [share / dim, share / dim / (high - low)[:, 0]]
    boundary = level(np.array([[least]]))[:2]
    return task.steps(loss, [*level(high), *level(low), *weights, *boundary])
