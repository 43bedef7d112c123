"""A race on the GPU. Its formula is written once, for PyTorch to run eagerly and to compile."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

EXAMPLES = Path(__file__).parents[1] / "examples"
LARGE = (16384, 8192)
F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32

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


def times(shape: Shape) -> str:
    return "x".join(map(str, shape))


def label(name: str, shape: Shape, dtype: torch.dtype = BF16) -> str:
    return f"{'f32 ' * (dtype is F32)}{name} {times(shape)}"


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
