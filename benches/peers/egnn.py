"""The network of src/nets/network.rs and src/backend/edge.rs, for any array library."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from subject import Array, Arrays, Subject

# (weights, time biases, clock, frames of samples × atoms × dim) to the field there.
Field = Callable[[Arrays, Arrays, Array, Array], Array]

FEATURES = 6
SOFTENING = 1e-4
STRETCH_LIMIT = 6.0
GATE_LIMIT = 15.0
DIRECTION_OFFSET = 0.3
BUMPS = (1.5, 2.5)


@dataclass(frozen=True)
class Operations:
    xp: Any
    # From NumPy to the device, with floats as f32.
    array: Callable[[Array], Array]
    silu: Callable[[Array], Array]
    # (input, matrix, bias or None, whether SiLU follows)
    linear: Callable[[Array, Array, Array | None, bool], Array]


def time_biases(ops: Operations, weights: Arrays, features: Array) -> Arrays:
    """All that depends on the times alone, which a sampler computes once."""
    time = ops.silu(features @ weights["time"] + weights["time_bias"])
    return {
        name.removesuffix("_time"): time @ matrix + weights[f"{name}_bias"]
        for name, matrix in weights.items()
        if name.endswith("_time")
    }


def clip(xp: Any, x: Array, limit: float) -> Array:
    return x / xp.sqrt(1 + x * x * limit**-2)


def edge_features(
    xp: Any, squared: Array, mean: Array, spread: Array, cos: Array, sin: Array
) -> tuple[Array, Array, list[Array]]:
    """The length, the stretch and the features of edges with these squared lengths."""
    r = xp.sqrt(squared + SOFTENING)
    deviation = (r - mean * cos) / xp.sqrt((spread * cos) ** 2 + 2 * sin**2)
    u = clip(xp, deviation, STRETCH_LIMIT)
    bumps = [xp.exp(-2 * (r - centre) ** 2) for centre in BUMPS]
    return r, u, [r / 2, u, u * u / STRETCH_LIMIT, 1 / (r + 0.5), *bumps]


def factored(subject: Subject, ops: Operations, dense: bool) -> Field:
    """The form for a compiler, in which the first edge layer is applied to atoms.

    Axes are atom, neighbour, sample. Coordinates come before them and hidden features
    after, so that the geometry vectorises over samples and each product is one large
    matrix product. A `dense` network broadcasts over all pairs and masks the diagonal.
    The other gathers each atom's neighbours.
    """
    xp, silu, linear = ops.xp, ops.silu, ops.linear
    atoms, width = subject.atoms, subject.width
    pairs = np.array(
        [[j for j in range(atoms) if dense or j != i] for i in range(atoms)]
    )
    classes = np.take_along_axis(subject.edge_classes, pairs, 1)[..., None]
    mean, spread = (
        ops.array(subject.means[classes]),
        ops.array(subject.spreads[classes]),
    )
    neighbours, classes = ops.array(pairs), ops.array(classes)
    atom_classes = ops.array(subject.atom_classes[:, None])
    mask = ops.array(1 - np.eye(atoms)[..., None, None])
    scale = 1 / math.sqrt(atoms - 1)

    def field(weights: Arrays, biases: Arrays, clock: Array, frames: Array) -> Array:
        def geometry(positions: Array) -> tuple[Array, Array, list[Array]]:
            others = positions[:, None] if dense else positions[:, neighbours]
            d = positions[:, :, None] - others
            squared = sum(d[axis] * d[axis] for axis in range(subject.dim))
            r, u, features = edge_features(
                xp, squared, mean, spread, clock[0], clock[1]
            )
            return d / (r + DIRECTION_OFFSET), u, features

        frames = xp.stack([frames[..., axis].T for axis in range(subject.dim)])
        direction, u, given = geometry(frames)
        hidden = weights["embedding"][atom_classes] + biases["embedding"]
        update: Array = 0
        for k in range(subject.layers):
            matrix, features = weights[f"{k}.edge_features"], given
            if k == 0:
                matrix = matrix[:FEATURES] + matrix[FEATURES:]
            else:
                direction, u, current = geometry(frames + clock[2] * update)
                features = current + given
            both = linear(hidden, weights[f"{k}.projections"], None, False)
            both = biases[f"{k}.projections"] + both
            own, other = both[..., :width], both[..., width:]
            edges = weights[f"{k}.edge_classes"][classes] + own[:, None]
            edges = edges + (other if dense else other[neighbours])
            stacked = xp.moveaxis(xp.stack(features), 0, -1)
            edges = silu(edges + linear(stacked, matrix, None, False))
            bias = weights[f"{k}.edge_bias"][0]
            messages = linear(edges, weights[f"{k}.edge_hidden"], bias, True)
            heads = weights[f"{k}.edge_heads"]
            plain, stretched = [(messages * heads[row]).sum(-1) for row in (0, 1)]
            # The diagonal's direction is zero, so this sum needs no mask.
            gate = clip(xp, plain + u * stretched, GATE_LIMIT)
            update = update + (gate * direction).sum(2)
            if k + 1 < subject.layers:
                total = scale * (messages * mask if dense else messages).sum(1)
                # Inductor's freezing fails on a sum that starts with a oneDNN product.
                inner = biases[f"{k}.atom_own"]
                inner = inner + linear(hidden, weights[f"{k}.atom_own"], None, False)
                inner = inner + linear(
                    total, weights[f"{k}.atom_messages"], None, False
                )
                output = weights[f"{k}.atom_output"]
                hidden = hidden + linear(silu(inner), output, None, False)
        return xp.swapaxes(update - update.mean(1)[:, None], 0, 2)

    return field


def edge_list(subject: Subject, ops: Operations) -> Field:
    """The form of the papers, for PyTorch: gather, concatenate, multiply and scatter."""
    xp, silu, width = ops.xp, ops.silu, subject.width
    ends = np.nonzero(1 - np.eye(subject.atoms))
    classes = subject.edge_classes[ends]
    mean, spread = (
        ops.array(subject.means[classes]),
        ops.array(subject.spreads[classes]),
    )
    i, j, classes, atom_classes = map(ops.array, (*ends, classes, subject.atom_classes))

    def scatter(values: Array) -> Array:
        zeros = values.new_zeros((len(values), subject.atoms, values.shape[-1]))
        return zeros.index_add(1, i, values)

    def field(weights: Arrays, biases: Arrays, clock: Array, frames: Array) -> Array:
        cos, sin, reach = clock[..., None]

        def geometry(positions: Array) -> tuple[Array, Array, Array]:
            d = positions[:, i] - positions[:, j]
            r, u, features = edge_features(xp, (d * d).sum(-1), mean, spread, cos, sin)
            return d / (r[..., None] + DIRECTION_OFFSET), u, xp.stack(features, -1)

        given, update = geometry(frames)[2], xp.zeros_like(frames)
        hidden = weights["embedding"][atom_classes] + biases["embedding"][:, None]
        hidden = hidden.expand(len(frames), -1, -1)
        for k in range(subject.layers):
            direction, u, current = geometry(frames + reach[..., None] * update)
            projections, time = weights[f"{k}.projections"], biases[f"{k}.projections"]
            matrix = xp.cat(
                [*projections.split(width, 1), weights[f"{k}.edge_features"]]
            )
            edges = xp.cat([hidden[:, i], hidden[:, j], current, given], -1) @ matrix
            time = sum(time[:, None].split(width, -1))
            edges = silu(edges + (weights[f"{k}.edge_classes"][classes] + time))
            bias = weights[f"{k}.edge_bias"][0]
            messages = ops.linear(edges, weights[f"{k}.edge_hidden"], bias, True)
            heads = messages @ weights[f"{k}.edge_heads"].T
            gate = clip(xp, heads[..., 0] + u * heads[..., 1], GATE_LIMIT)
            update = update + scatter(gate[..., None] * direction)
            if k + 1 < subject.layers:
                total = scatter(messages) / math.sqrt(subject.atoms - 1)
                matrix = xp.cat(
                    [weights[f"{k}.atom_own"], weights[f"{k}.atom_messages"]]
                )
                inner = xp.cat([hidden, total], -1) @ matrix
                inner = silu(inner + biases[f"{k}.atom_own"][:, None])
                hidden = hidden + inner @ weights[f"{k}.atom_output"]
        return update - update.mean(1, keepdim=True)

    return field
