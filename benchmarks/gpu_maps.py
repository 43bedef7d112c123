"""Maps and reductions on the GPU."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import kernloom
from benchmarks.gpu_case import BF16, EXAMPLES, F32, LARGE, Case, Shape, label, times


def mapped(
    kl: Any, name: str, formula: Any, shapes: Any, dtype: torch.dtype = BF16, note: str = ""
) -> Case:
    return Case(
        label(name + note, shapes[0], dtype),
        shapes,
        lambda *arrays: getattr(kl, name)(*arrays),
        formula,
        dtype,
    )


def add_transposed(kl: Any, shape: Shape, dtype: torch.dtype = BF16) -> Case:
    name = label("add transposed", shape, dtype)
    return Case(
        name, (shape, shape[::-1]), lambda a, b: kl.add(a, b.T), lambda a, b: a + b.T, dtype
    )


def reduction(kl: Any, name: str, shape: Shape, dim: Any, dtype: torch.dtype = BF16) -> Case:
    words = {None: "of all", **({1: "of rows", 0: "of columns"} if len(shape) == 2 else {})}
    formula = partial(getattr(torch, {"max": "amax", "min": "amin"}.get(name, name)), dim=dim)
    return Case(
        label(f"{name} {words.get(dim, f'over {dim}')}", shape, dtype),
        (shape,),
        lambda x: getattr(kl, name)(x, dim),
        lambda x: formula(x),
        dtype,
    )


def cast(kl: Any, shape: Shape) -> Case:
    name = label("cast f32 to bf16", shape)
    return Case(name, (shape,), lambda x: kl.cast(x, "bf16"), lambda x: x.bfloat16(), F32)


def swiglu(gate: Any, up: Any) -> Any:
    return F.silu(gate) * up


def cases(kl: Any) -> list[Case]:
    blocks = kernloom.load(EXAMPLES / "blocks.yaml")
    same, transposed, fold = (partial(each, kl) for each in (mapped, add_transposed, reduction))

    def cosine(a: Any, b: Any) -> Any:
        wide = torch.promote_types(a.dtype, F32)
        x, y = a.to(wide), b.to(wide)
        return (
            (x * y).sum(1) / ((x * x).sum(1).sqrt() * (y * y).sum(1).sqrt()).clamp(min=1e-8)
        ).to(a.dtype)

    size = times(LARGE)
    return [
        same("add", torch.add, (LARGE, LARGE)),
        same("add", torch.add, (LARGE, LARGE[1:]), note=" a bias row"),
        transposed(LARGE),
        same("gelu", F.gelu, (LARGE,)),
        same("swiglu", swiglu, (LARGE, LARGE)),
        cast(kl, LARGE),
        fold("sum", LARGE, None),
        fold("sum", LARGE, 1),
        fold("sum", LARGE, 0),
        fold("max", (2097152, 64), 1),
        fold("argmax", (256, 128256), 1, F32),
        Case(
            f"user's leaky_gate {size}",
            (LARGE, LARGE),
            blocks.leaky_gate,
            lambda x, g: x * torch.where(g > 0, g, 0.01 * g),
        ),
        Case(
            f"user's gated_residual {size}",
            (LARGE, LARGE, LARGE, LARGE[1:]),
            blocks.gated_residual,
            lambda residual, x, g, bias: residual + F.gelu(x + bias) * torch.sigmoid(g),
        ),
        Case(f"user's cosine {size}", (LARGE, LARGE), partial(blocks.cosine, dim=1), cosine),
        # Other shapes of the same kinds: small, odd, narrow and wide.
        same("add", torch.add, ((2048, 2048), (2048, 2048))),
        same("add", torch.add, ((4096, 50257), (50257,)), note=" a bias row"),
        transposed((5000, 12000), F32),
        transposed((100, 500000)),
        transposed((8191, 8193)),
        same("gelu", F.gelu, ((8192, 3072),), F32),
        same("softplus", F.softplus, (LARGE,)),
        fold("sum", (4096, 50257), 1),
        fold("sum", (4096, 50257), 0),
        fold("sum", (131072, 1024), 0),
        fold("sum", (1024, 131072), 0),
        fold("sum", (4096, 4096), 0, F32),
        fold("mean", (128, 256, 56, 56), (0, 2, 3)),
        fold("max", (1500000, 48), 1),
        fold("max", (1000000, 100), 1),
        fold("argmax", (32, 151936), 1),
        fold("argmax", LARGE, 0),
        fold("var", (131072, 768), 1),
        fold("var", LARGE, 0),
        fold("logsumexp", (4096, 32000), 1),
    ]
