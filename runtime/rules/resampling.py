"""Resampling: where each result lies in the input, as an exact fraction."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from math import floor, inf, lcm
from numbers import Real
from typing import Any, Literal

from kernloom.runtime.checks import check_choice
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.patterns.contract.expressions import MAX_INTEGER
from kernloom.runtime.patterns.contract.projections import per_direction
from kernloom.runtime.rules import rule
from kernloom.runtime.rules.composition import Call
from kernloom.runtime.rules.images import order_like, spatial_sizes
from kernloom.runtime.rules.windows import Window, expect_rank

_TAPS = {"nearest": 1, "nearest-exact": 1, "bilinear": 2, "bicubic": 4}
_HALF = Fraction(1, 2)
_FINEST = MAX_INTEGER // 2  # a fraction's terms, which half pixels double


@rule("step start divisor taps is_cubic")
def interpolate(
    call: Call,
    x: Window,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Literal["nearest", "nearest-exact", "bilinear", "bicubic"] = "nearest",
    align_corners: bool | None = None,
) -> None:
    expect_rank("x", x, 4, 4)
    check_choice("mode", mode, _TAPS)
    if align_corners and _TAPS[mode] == 1:
        raise ArgumentValueError(f"align_corners is for bilinear and bicubic, not for {mode}")
    if (size is None) == (scale_factor is None):
        raise ArgumentValueError("give either size or scale_factor")
    sizes = spatial_sizes(x, 2)
    if size is not None:
        outputs = per_direction("size", size, 2, 1)
    else:
        factors = _factors(scale_factor)
        outputs = tuple(floor(min(n * f, 2.0**62)) for n, f in zip(sizes, factors, strict=True))
        if not all(1 <= n <= _FINEST for n in outputs):
            raise ArgumentValueError(f"scale_factor {scale_factor} turns {sizes} into {outputs}")
    if any(n > _FINEST for n in (*sizes, *outputs)):
        raise ArgumentValueError(f"the sides of x and size must be at most {_FINEST}")
    is_cubic = mode == "bicubic"
    result = call.result(
        call.result_dtype(is_cubic=is_cubic), (*x.shape[:2], *outputs), order=order_like(x, 2)
    )
    steps = list(map(_inverse, factors) if size is None else map(Fraction, sizes, outputs))
    if align_corners:
        steps = [
            Fraction(n - 1, m - 1) if m > 1 else Fraction()
            for n, m in zip(sizes, outputs, strict=True)
        ]

    grids = (_grid(step, mode, bool(align_corners)) for step in steps)
    given: dict[str, Any] = dict(
        zip(("step", "start", "divisor"), zip(*grids, strict=True), strict=True)
    )
    # Where a side keeps its positions, one tap is enough. A weight of 0 would turn inf into NaN.
    taps = tuple(1 if step == 1 and mode == "bilinear" else _TAPS[mode] for step in steps)
    given |= {"taps": taps, "is_cubic": is_cubic}
    if _TAPS[mode] == 1 or steps == [1, 1]:
        call.run_helper("nearest_pixel", result, **given)
    else:
        call.run(result, **given)


def _factors(given: Any) -> list[float]:
    factors = list(given) if isinstance(given, tuple) else [given] * 2
    if len(factors) != 2 or not all(
        isinstance(n, Real) and not isinstance(n, bool) for n in factors
    ):
        raise ArgumentTypeError(f"scale_factor must be a number or 2 of them, not {given!r}")
    if not all(0 < n < inf for n in factors):
        raise ArgumentValueError(f"scale_factor must be positive and finite, but is {given}")
    return [float(min(n, _FINEST + 1)) for n in factors]


def _inverse(factor: float) -> Fraction:
    """The simplest fraction that is as near as a float can tell, so that 1.7 is 17/10."""
    exact = Fraction(factor)
    if exact < 1:
        return 1 / exact.limit_denominator(_FINEST)
    return (1 / exact).limit_denominator(_FINEST)


def _grid(step: Fraction, mode: str, align_corners: bool) -> tuple[int, int, int]:
    """The step and the start, over their common divisor."""
    start = Fraction() if align_corners or mode == "nearest" else step * _HALF
    start -= _HALF * (_TAPS[mode] > 1 and not align_corners)
    divisor = lcm(step.denominator, start.denominator)
    return int(step * divisor), int(start * divisor), divisor
