"""A race on the GPU. Its formula is written once, for PyTorch to run eagerly and to compile."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import torch

EXAMPLES = Path(__file__).parents[1] / "examples"
LARGE = (16384, 8192)
F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32

PREFIXES = {BF16: "", F16: "f16 ", F32: "f32 ", torch.float64: "f64 "}
IMAGE_PREFIXES = PREFIXES | {BF16: "bf16 ", F16: ""}

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    name: str
    shapes: tuple[Shape | Callable[[], Any], ...]  # of random normal inputs, or what makes one
    ours: Callable[..., Any]
    formula: Callable[..., Any]
    dtype: torch.dtype = BF16
    floor: float = 0.97
    moved: int = 0  # bytes, if not those of every input and result
    # For the check: a formula with kernloom's random numbers, or for what codes stand for.
    exact: Callable[..., Any] | None = None
    decoded: Callable[..., tuple[Any, ...]] = lambda *results: results
    units: int = 1  # of error, in the last place

    def inputs(self) -> list[Any]:
        return [
            each() if callable(each) else torch.randn(each, device="cuda", dtype=self.dtype)
            for each in self.shapes
        ]

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        return compiled_late(self.formula)


def compiled_late(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Even a call of `torch.compile` takes seconds, so it waits for the first use."""

    def call(*arrays: Any) -> Any:
        return formula(*arrays)

    # Dynamo keeps only a few graphs for each code object, so each case has one of its own.
    own = FunctionType(call.__code__.replace(), globals(), closure=call.__closure__)
    compiled = cache(lambda: torch.compile(own, dynamic=False, fullgraph=True))
    return lambda *arrays: compiled()(*arrays)


def times(shape: Shape) -> str:
    return "x".join(map(str, shape))


def label(name: str, shape: Shape, dtype: torch.dtype = BF16) -> str:
    return f"{PREFIXES[dtype]}{name} {times(shape)}"


def units_of(dtype: torch.dtype, in_f32: int) -> int:
    """docs/kernels.md states errors in f32's units. Rounding to 16 bits hides them."""
    return in_f32 if dtype is F32 else 1


def indices(limit: int, *shape: int) -> Callable[[], Any]:
    return lambda: torch.randint(limit, shape, device="cuda")


def images(shape: Shape, dtype: torch.dtype, channels_last: bool) -> Callable[[], Any]:
    def make() -> Any:
        x = torch.randn(shape, device="cuda", dtype=dtype)
        if channels_last and x.ndim > 2:
            return x.movedim(1, -1).contiguous().movedim(-1, 1)
        return x

    return make


def wide(x: Any) -> Any:
    """What a formula computes in."""
    return x.to(torch.promote_types(x.dtype, F32))
