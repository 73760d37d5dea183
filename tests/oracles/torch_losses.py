"""Writes tests/data/losses.json: each loss and its gradient on a fixed batch, by PyTorch in f64.

The models and losses are written as the papers have them, in x and t. The networks are the benchmarks' peers.
"""

import json
import math
import sys
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from scipy.stats import norm

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "benches/peers"))
import egnn
import mlp
from subject import conditioning

torch.set_default_dtype(torch.float64)
WIDTH, LAYERS, SAMPLES, STIFFEST, EPSILON = 16, 2, 6, 0.05, 0.002
# Two tenths into a run, the grid has doubled once.
PROGRESS, INTERVALS = 0.2, 20
MEANS, SPREADS = [1.5, 1.625, 2.5], [0.125, 0.125, 0.25]
STUDENT, TEACHER, PROBE = range(3)
BRIDGE = [
    {"down": EPSILON, "low": 0.1, "up": 0.4},
    {"down": 0.3, "low": 0.6, "up": 60.0},
]
MASK = 2**64 - 1


def splitmix(state):
    while True:
        word = state = (state + 0x9E3779B97F4A7C15) & MASK
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & MASK
        word = (word ^ word >> 27) * 0x94D049BB133111EB & MASK
        yield word ^ word >> 31


def normals(draw, row):
    """The engine's stream for the seed 0: xoshiro256++ and the Box-Muller transform."""

    def rotated(word, bits):
        return (word << bits | word >> 64 - bits) & MASK

    words = splitmix(next(splitmix(next(splitmix(0)) ^ draw)) + row)
    a, b, c, d = islice(words, 4)
    while True:
        high, low = divmod((rotated((a + d) & MASK, 23) + a) & MASK, 2**32)
        a, b, c, d = a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 17 & MASK), rotated(d ^ b, 45)
        radius = math.sqrt(-2 * math.log((high + 0.5) / 2**32))
        yield from (radius * f(math.tau * low / 2**32) for f in (math.cos, math.sin))


def linear(x, matrix, bias, silu):
    y = x @ matrix if bias is None else x @ matrix + bias
    return torch.nn.functional.silu(y) if silu else y


OPS = egnn.Operations(torch, torch.as_tensor, torch.nn.functional.silu, linear)
WATER = SimpleNamespace(
    atoms=3,
    width=WIDTH,
    layers=LAYERS,
    atom_classes=np.array([0, 1, 1]),
    edge_classes=np.array([[0, 0, 0], [1, 0, 2], [1, 2, 0]]),
    means=np.array(MEANS),
    spreads=np.array(SPREADS),
)


def shapes(kind):
    def timed(name, rows, time_rows, cols):
        return {
            name: (rows, cols),
            f"{name}_time": (time_rows, cols),
            f"{name}_time_bias": (1, cols),
        }

    square = (WIDTH, WIDTH)
    if kind == "mlp":
        found = timed("input", 16, 32, WIDTH) | {
            "output": square,
            "output_bias": (1, 16),
        }
        for k in range(LAYERS):
            found |= timed(f"{k}.hidden", WIDTH, 32, WIDTH) | {f"{k}.output": square}
        return found
    found = {"time": (32, WIDTH), "time_bias": (1, WIDTH)}
    found |= timed("embedding", 16, WIDTH, WIDTH) | timed("0.atom_own", WIDTH, *square)
    found |= {"0.atom_messages": square, "0.atom_output": square}
    for k in range(LAYERS):
        found |= timed(f"{k}.projections", WIDTH, WIDTH, 2 * WIDTH)
        rows = {"features": 12, "classes": 3, "hidden": WIDTH, "bias": 1, "heads": 2}
        found |= {f"{k}.edge_{name}": (count, WIDTH) for name, count in rows.items()}
    return found


def pattern(kind, salt):
    """Numbers that tests/losses.rs makes too."""

    def block(name, shape):
        k = torch.arange(math.prod(shape)) + sum(name.encode()) + 1000 * salt
        return ((k * k * 31 + k * 17) % 127 - 63).reshape(shape) / 256

    return {name: block(name, shape) for name, shape in shapes(kind).items()}


class Losses:
    def __init__(self, kind, space, batch):
        self.kind, self.space = kind, space
        self.freedoms = space[1] * max(space[0] - 1, 1)
        self.x, self.z, self.score, uniforms = (
            torch.tensor(batch[name])
            for name in ("clean", "noise", "scores", "uniforms")
        )
        self.u = uniforms.T[..., None]
        self.teacher, self.frozen, self.student = (
            pattern(kind, salt) for salt in (TEACHER, STUDENT, STUDENT)
        )
        for block in self.student.values():
            block.requires_grad_()
        self.epsilon = torch.full((SAMPLES, 1), EPSILON)
        ends = np.array([EPSILON, 80]) ** (1 / 7)
        self.grid = torch.tensor(np.linspace(*ends, INTERVALS + 1) ** 7)
        self.grid[0] = EPSILON

    def network(self, weights, y, start, end):
        features, clock = map(
            torch.tensor, conditioning(STIFFEST, start[:, 0].numpy(), end[:, 0].numpy())
        )
        if self.kind == "egnn":
            biases = egnn.time_biases(OPS, weights, features)
            field = egnn.edge_list(WATER, OPS)
            return field(weights, biases, clock, y.view(-1, 3, 3)).flatten(1)
        value = mlp.field(OPS, mlp.unpadded(weights, y.shape[1]), features, y)
        value = value.view(-1, *self.space)
        return (value - (self.space[0] > 1) * value.mean(1, keepdim=True)).flatten(1)

    def bare(self, weights, x, t, s):
        return self.network(weights, x / (1 + t * t).sqrt(), t.atan(), s.atan())

    def denoised(self, weights, x, t, s):
        return x / (1 + t * t) + t / (1 + t * t).sqrt() * self.bare(weights, x, t, s)

    def cm(self, weights, x, t, s):
        skip, out = 1 / ((t - s) ** 2 + 1), (t - s) / (1 + t * t).sqrt()
        return skip * x + out * self.bare(weights, x, t, s)

    def cm_s(self, weights, x, t, s):
        return torch.where(t == s, x, self.bare(weights, x, t, s))

    def ctm(self, weights, x, t, s):
        kept = torch.where(t == s, 1, s / t)
        return kept * x + (1 - kept) * self.denoised(weights, x, t, s)

    def bcm(self, weights, x, t, s):
        skip, out = (1 + t * s) / (1 + t * t), (t - s) / (1 + t * t).sqrt()
        return skip * x + out * self.bare(weights, x, t, s)

    def distance(self, a, b):
        c = 0.00054 * math.sqrt(self.freedoms)
        return (((a - b) ** 2).sum(1, keepdim=True) + c * c).sqrt() - c

    def noisy(self, t):
        return self.x + t * self.z

    def interval(self, uniform):
        shares = np.diff(norm.cdf(self.grid.log(), -1.1, 2.0))
        return torch.searchsorted(
            torch.tensor(shares.cumsum() / shares.sum()), uniform.clone()
        )

    def angle(self, reading, knee=3 * STIFFEST):
        return knee * torch.sinh(reading * math.asinh(math.pi / 2 / knee))

    def width(self, angle):
        return torch.hypot(angle.sin(), STIFFEST * angle.cos())

    def follow(self, y, start, end, order):
        """One step of the teacher's ODE in y and the angle."""

        def slope(y, share):
            angle = start + share * (end - start)
            return (start - end) * self.network(self.teacher, y, angle, angle)

        first = slope(y, 0)
        second = slope(y + first / 2, 0.5)
        if order == 2:
            return y + second
        third = slope(y + second / 2, 0.5)
        return y + (first + 2 * second + 2 * third + slope(y + third, 1)) / 6

    def solve(self, x, t, s, order):
        y = self.follow(x / (1 + t * t).sqrt(), t.atan(), s.atan(), order)
        return y * (1 + s * s).sqrt()

    def denoising(self, forces=True):
        t = self.angle(self.u[0]).tan()
        on_noise = t * t / (t * t + STIFFEST**2) if forces else 1
        target = self.noisy(t) - t * (
            on_noise * self.z - (1 - on_noise) * t * self.score
        )
        error = self.denoised(self.student, self.noisy(t), t, t) - target
        return (1 + t * t) / (t * t) * (error**2).sum(1, keepdim=True)

    def consistency(self, f, distilled=False):
        n = self.interval(self.u[0])
        low, high = self.grid[n], self.grid[n + 1]
        earlier = (
            self.solve(self.noisy(high), high, low, 2) if distilled else self.noisy(low)
        )
        estimate = f(self.student, self.noisy(high), high, self.epsilon)
        return self.distance(estimate, f(self.frozen, earlier, low, self.epsilon)) / (
            high - low
        )

    def idempotent(self, ct, idempotency, boundary):
        least, high = self.epsilon, self.grid[self.interval(self.u[0]) + 1]
        estimate = self.bare(self.student, self.noisy(high), high, least)
        again = self.bare(self.frozen, estimate.detach(), least, least)
        kept = self.bare(self.student, self.noisy(least), least, least)
        return (
            ct * self.consistency(self.bare)
            + idempotency * self.distance(estimate, again)
            + boundary * self.distance(kept, self.noisy(least))
        )

    def trajectory(self, f, one_way=False):
        t, s = self.u[0], torch.where(self.u[2] < 0.2, 0, self.u[1])
        if one_way:
            t, s = torch.maximum(t, s), torch.minimum(t, s)
        reach = 0.075 * (1 + self.u[3])
        u = t + torch.clamp(s - t, -reach, reach)
        t, u, s = (self.angle(reading).tan() for reading in (t, u, s))
        led = f(self.frozen, self.solve(self.noisy(t), t, u, 4), u, s)
        jumped = f(self.student, self.noisy(t), t, s)
        ends = [f(self.frozen, x, s, 0 * s) for x in (jumped, led)]
        return self.distance(*ends) / self.width(t.atan())

    def bidirectional(self):
        first, second = self.interval(self.u[1]), self.interval(self.u[2])
        upwards = (second > first).long()
        t, s = self.grid[first + 1 - upwards], self.grid[second + upwards]
        jumped = self.bcm(self.student, self.noisy(t), t, s)
        estimate = self.bcm(self.frozen, jumped, s, self.epsilon)
        target = self.bcm(self.frozen, self.noisy(t), t, self.epsilon)
        return self.distance(estimate, target) / (t - s).abs()

    def paths(self):
        x, total = self.x, 0
        highs = [step["low"] for step in BRIDGE[1:]] + [80]
        for number, (step, high) in enumerate(zip(BRIDGE, highs)):
            down, low, up, high = (
                torch.full((SAMPLES, 1), float(t)) for t in (*step.values(), high)
            )
            z = [
                list(islice(normals(2 + number, row), x.shape[1]))
                for row in range(SAMPLES)
            ]
            z = torch.tensor(z).view(-1, *self.space)
            z = (z - (self.space[0] > 1) * z.mean(1, keepdim=True)).flatten(1)
            above = self.bcm(self.student, x, low, up) + (high**2 - up**2).sqrt() * z
            error = x - self.bcm(self.student, above, high, down)
            x, total = above, total + error**2 / (2 * (low**2 - down**2))
        return (total + x**2 / (2 * 80**2)).sum(1, keepdim=True)

    def finish(self, jumps, backward):
        number = (self.u[0] * jumps).floor()
        start, end = (
            self.angle(1 - (number + k) / jumps, 3 * STIFFEST) for k in (0, 1)
        )
        target = y = start.cos() * self.x + start.sin() * self.z
        times = [self.angle(1 - (number + k / 2) / jumps) for k in range(3)]
        for k in range(2):
            target = self.follow(target, times[k], times[k + 1], 4)

        def regress(y, start, end, target):
            field = self.network(self.student, y, start, end)
            landed = (start - end).cos() * y + (start - end).sin() * field
            error = ((landed - target) ** 2).sum(1, keepdim=True)
            return error / self.width(end) ** 2, landed.detach()

        forth, landed = regress(y, start, end, target)
        return forth + backward * regress(landed, end, start, y)[0]


# By the `[loss]` table of a recipe. A leading `!` leaves the forces out.
LOSSES = {
    "kind = 'denoiser'": lambda m: m.denoising(),
    "!kind = 'denoiser'": lambda m: m.denoising(forces=False),
    "kind = 'ct'": lambda m: m.consistency(m.cm),
    "kind = 'cd'": lambda m: m.consistency(m.cm, distilled=True),
    "kind = 'cm-s'\nintervals = [10, 1280]": lambda m: m.consistency(m.cm_s),
    "kind = 'icm'\nconsistency_weight = 0.02\nidempotency_weight = 0.7\nboundary_weight = 1.3": (
        lambda m: m.idempotent(0.02, 0.7, 1.3)
    ),
    "kind = 'ctm'": lambda m: m.trajectory(m.ctm, one_way=True) + 0.1 * m.denoising(),
    "kind = 'bctm'": lambda m: m.trajectory(m.ctm) + 0.1 * m.denoising(),
    "kind = 'bcm'": lambda m: m.bidirectional() + m.consistency(m.bcm),
    "kind = 'bcm-distilled'": lambda m: m.trajectory(m.bcm) + m.consistency(m.bcm),
    "kind = 'finished'\njumps = 4\nknee = 3": lambda m: m.finish(4, 0.1),
    "kind = 'bridge'": lambda m: m.paths(),
}


def case(system, kind, space):
    random = np.random.default_rng(1)
    frames = random.normal(size=(3, SAMPLES, *space))
    frames -= (space[0] > 1) * frames.mean(2, keepdims=True)
    uniforms = random.random((SAMPLES, 4)).round(3)
    # The lowest interval, a jump to the data, and two equal levels.
    uniforms[0, 0], uniforms[1, 2], uniforms[2, 1] = 0.001, 0.1, uniforms[2, 2]
    batch = dict(
        zip(
            ("clean", "noise", "scores"),
            frames.reshape(3, SAMPLES, -1).round(6).tolist(),
        )
    )
    batch["uniforms"] = uniforms.tolist()
    probe, results = pattern(kind, PROBE), {}
    for name, loss in LOSSES.items():
        model = Losses(kind, space, batch)
        value = loss(model).mean() / model.freedoms
        value.backward()
        blocks = {
            key: [
                float(f"{x:.6g}")
                for x in (block.grad.norm(), (block.grad * probe[key]).sum())
            ]
            for key, block in model.student.items()
        }
        results[name] = {"value": float(value.detach()), "blocks": blocks}
    return {"system": system, "kind": kind, **batch, "losses": results}


cases = [
    case("water-1", "egnn", (3, 3)),
    case("water-1", "mlp", (3, 3)),
    case("gmm-2-5d", "mlp", (1, 5)),
]
settings = {
    "stiffest": STIFFEST,
    "progress": PROGRESS,
    "means": MEANS,
    "spreads": SPREADS,
}
text = json.dumps(settings | {"bridge": BRIDGE, "cases": cases}, separators=(",", ":"))
(ROOT / "tests/data/losses.json").write_text(text + "\n")
