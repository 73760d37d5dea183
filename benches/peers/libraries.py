"""The three peers. Each imports its library only when made, once its process has its cores."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from egnn import Field, Operations, edge_list, factored
from subject import Array, Subject

Function = Callable[..., Any]


@dataclass(frozen=True)
class Setting:
    """The choices that a peer may make."""

    # In each process.
    batch: int
    dense: bool = False
    # On a CPU: one single-threaded process on each core, or one process with all threads.
    threaded: bool = False
    # For torch.compile on a CPU: oneDNN's products, or MKL's.
    onednn: bool = False


def as_f32(values: Array) -> Array:
    values = np.asarray(values)
    return np.array(values, np.float32 if values.dtype.kind == "f" else None, order="C")


class Library(ABC):
    ops: Operations
    jvp: Function
    vmap: Function

    def __init__(self, gpu: int | None, setting: Setting) -> None:
        self.gpu, self.setting = gpu, setting

    def field(self, subject: Subject, differentiated: bool) -> Field:
        return factored(subject, self.ops, self.setting.dense)

    def compile(self, function: Function, *examples: Any) -> Function:
        """Compiles one network call, or one training step, for arguments of these shapes."""
        return function

    def fuse(self, function: Function) -> Function:
        """Compiles a function of several such calls, where the library can afford that."""
        return function

    @abstractmethod
    def gradient(self, loss: Function, weights: Array) -> Array: ...

    @abstractmethod
    def stop(self, array: Array) -> Array:
        """Stops the gradient."""

    @abstractmethod
    def split(self, vector: Array, sizes: list[int]) -> list[Array]: ...

    @abstractmethod
    def numpy(self, array: Array) -> Array: ...


class Eager(Library):
    def __init__(self, gpu: int | None, setting: Setting) -> None:
        import torch

        def array(values: Array) -> Array:
            device = "cpu" if gpu is None else f"cuda:{gpu}"
            return torch.from_numpy(as_f32(values)).to(device)

        def linear(x: Array, matrix: Array, bias: Array | None, silu: bool) -> Array:
            y = torch.nn.functional.linear(x, matrix.T, bias)
            return torch.nn.functional.silu(y) if silu else y

        super().__init__(gpu, setting)
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        torch.set_flush_denormal(True)
        torch.backends.cuda.matmul.allow_tf32 = True
        self.torch, self.jvp, self.vmap = torch, torch.func.jvp, torch.func.vmap
        self.ops = Operations(torch, array, torch.nn.functional.silu, linear)

    def field(self, subject: Subject, differentiated: bool) -> Field:
        return edge_list(subject, self.ops)

    def gradient(self, loss: Function, weights: Array) -> Array:
        weights = weights.detach().requires_grad_()
        return self.torch.autograd.grad(loss(weights), weights)[0]

    def stop(self, array: Array) -> Array:
        return array.detach()

    def split(self, vector: Array, sizes: list[int]) -> list[Array]:
        return list(vector.split(sizes))

    def numpy(self, array: Array) -> Array:
        return array.cpu().numpy()


@cache
def opaque_product() -> Function:
    """oneDNN's product for derivatives. Inductor takes it only on constant matrices."""
    import torch

    torch.library.define("peer::product", "(Tensor x, Tensor matrix) -> Tensor")
    torch.library.register_fake(
        "peer::product", lambda x, matrix: x.new_empty(len(x), matrix.shape[1])
    )
    fused = torch.ops.mkldnn._linear_pointwise.default
    torch.library.impl(
        "peer::product", "cpu", lambda x, y: fused(x, y.T, None, "none", [], "")
    )
    return torch.ops.peer.product.default


class Inductor(Eager):
    """torch.compile on traced graphs, which hold the derivatives and the optimiser too."""

    def __init__(self, gpu: int | None, setting: Setting) -> None:
        super().__init__(gpu, setting)
        self.onednn = setting.onednn and gpu is None
        # Past a few shapes, Dynamo would refuse to compile a function again.
        self.torch.compiler.reset()

    def product(self, x: Array, matrix: Array, bias: Array | None, silu: bool) -> Array:
        fused = self.torch.ops.mkldnn._linear_pointwise
        return fused(x, matrix.T, bias, "swish" if silu else "none", [], "")

    def field(self, subject: Subject, differentiated: bool) -> Field:
        # oneDNN can fuse SiLU into a product, but has no derivatives for that.
        fuses = self.onednn and not differentiated
        ops = replace(self.ops, linear=self.product) if fuses else self.ops
        return factored(subject, ops, self.setting.dense)

    def gradient(self, loss: Function, weights: Array) -> Array:
        return self.torch.func.grad(loss)(weights)

    def compile(self, function: Function, *examples: Any) -> Function:
        import torch._inductor.config
        from torch.fx.experimental.proxy_tensor import make_fx

        product = opaque_product()
        products = {
            torch.ops.aten.mm.default: product,
            torch.ops.aten.addmm.default: lambda bias, x, y: product(x, y) + bias,
        }
        # Tracing makes fixed weights a module's buffers, which freezing makes constants.
        decompositions = products if self.onednn else None
        trace = make_fx(function, decompositions, "fake", _allow_non_fake_inputs=True)
        module = trace(*examples)
        torch._inductor.config.freezing = True
        mode = None if self.gpu is None else "reduce-overhead"
        compiled = torch.compile(module, fullgraph=True, dynamic=False, mode=mode)

        @torch.no_grad()
        def call(*arguments: Any) -> Any:
            results = compiled(*arguments)
            if self.gpu is None:
                return results
            # A CUDA graph's next replay overwrites its outputs.
            return torch.utils._pytree.tree_map(torch.clone, results)

        return call


class Jax(Library):
    def __init__(self, gpu: int | None, setting: Setting) -> None:
        import jax

        def array(values: Array) -> Array:
            return jax.device_put(as_f32(values), jax.devices()[gpu or 0])

        def linear(x: Array, matrix: Array, bias: Array | None, silu: bool) -> Array:
            y = x @ matrix if bias is None else x @ matrix + bias
            return jax.nn.silu(y) if silu else y

        super().__init__(gpu, setting)
        # On a GPU, JAX takes TF32 and CUDA graphs by default.
        jax.config.update("jax_platforms", "cpu" if gpu is None else "cuda")
        self.jax, self.jvp, self.vmap = jax, jax.jvp, jax.vmap
        self.ops = Operations(jax.numpy, array, jax.nn.silu, linear)

    def compile(self, function: Function, *examples: Any) -> Function:
        return self.jax.jit(function)

    def fuse(self, function: Function) -> Function:
        return self.jax.jit(function)

    def gradient(self, loss: Function, weights: Array) -> Array:
        return self.jax.grad(loss)(weights)

    def stop(self, array: Array) -> Array:
        return self.jax.lax.stop_gradient(array)

    def split(self, vector: Array, sizes: list[int]) -> list[Array]:
        return list(self.jax.lax.split(vector, sizes))

    def numpy(self, array: Array) -> Array:
        return np.asarray(array)


PEERS: dict[str, Callable[[int | None, Setting], Library]] = {
    "torch.compile": Inductor,
    "JAX jit": Jax,
    "PyTorch eager": Eager,
}
