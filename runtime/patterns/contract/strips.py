"""The strips loader: which calls it takes, and how its stages hold each pixel of a row once."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kernloom.runtime.dtypes import BF16, F16, F32
from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.contract import unfolding
from kernloom.runtime.patterns.contract.pieces import STRIP_WIDTHS, STRIPS
from kernloom.runtime.patterns.contract.problem import LEFT, Problem, Sweep
from kernloom.runtime.plan import TensorMap
from kernloom.runtime.records import Recipe, Tiling
from kernloom.runtime.tile.stages import Storage

_MOST_PIXELS = 1024  # to one copy


def fitted(problem: Problem) -> Problem:
    """With the windows as its rows. Raises a TilingError if strips cannot serve them."""
    element = problem.factor_dtype(LEFT)
    if not problem.unfolding:
        raise TilingError("it follows windows, and this is a plain product")
    if element not in (F16, BF16, F32) or problem.codes:
        raise TilingError("it takes f16, bf16 and tf32, and no quantized weight")
    if _gap(problem.unfolding.sweeps[0]) <= 0:
        raise TilingError("it needs windows that overlap along a row")
    if problem.unfolding.channels <= (too_few := min(STRIP_WIDTHS) // element.size // 2):
        raise TilingError(f"it needs more than {too_few} channels")
    problem = unfolding.fitted(problem.with_windows_left(), element, element, "tma")
    unfolding.traversal(_walked(problem))
    return problem


def _row(problem: Problem) -> Sweep:
    assert problem.unfolding
    return problem.unfolding.sweeps[0]


def _gap(row: Sweep) -> int:
    """The pixels that a row has beyond a stride for each window."""
    return (row.taps - 1) * row.dilation + 1 - row.stride


def _walked(problem: Problem) -> Problem:
    """As the copy engine sees it: every pixel of a padded row is a window of one tap."""
    assert problem.unfolding
    row, *others = problem.unfolding.sweeps
    whole = Sweep(row.size, row.pitch, row.outputs * row.stride + _gap(row), start=row.start)
    return problem._replace(unfolding=problem.unfolding._replace(sweeps=(whole, *others)))


def taps(problem: Problem, recipe: Recipe) -> int:
    """Those that share a stage."""
    return _row(problem).taps if STRIPS in recipe.loaders else 1


def pixels(problem: Problem, windows: Any) -> Any:
    """The most that a tile of so many reads, in whole eights. For arrays too."""
    row = _row(problem)
    rows = 1 + ceil_div(windows - 1, row.outputs)
    return 8 * ceil_div(windows * row.stride + rows * _gap(row), 8)


def of_windows(problem: Problem, tiling: Tiling, is_rounded: bool) -> tuple[Storage, TensorMap]:
    """Raises a TilingError if the tiling does not suit the call."""
    assert problem.unfolding
    count, width = pixels(problem, tiling.size[LEFT]), tiling.size[2]
    channels = width // problem.dtype(LEFT).size
    if problem.unfolding.span % channels:
        raise TilingError(f"a tap's channels are no multiple of a stage's {channels}")
    if count > _MOST_PIXELS:
        raise TilingError(f"the copy engine takes up to {_MOST_PIXELS} pixels at once")
    found = unfolding.tensor_map(_walked(problem), (channels, count), is_rounded)
    return Storage.swizzled(count, width), found


def of_weights(problem: Problem, box: Storage) -> Storage:
    """A box for each tap of a row."""
    count = _row(problem).taps
    return replace(box, bytes=box.bytes * count, pitch=box.pitch * count)
