"""Checks a `Case`, and races it against PyTorch eager and torch.compile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from benchmarks.gpu_case import Case
from benchmarks.gpu_timing import ROUNDS, capture, replay, rotation
from benchmarks.results import OURS, Race, summarise


def race(case: Case, rounds: int = ROUNDS) -> Race:
    torch.manual_seed(0)
    first = case.inputs()
    results = _checked_results(case, first)
    moved = case.moved or sum(array.nbytes for array in (*first, *results))
    sets = rotation(first, case.inputs, moved)
    contenders = {OURS: case.ours, "eager": case.formula, "torch.compile": case.compiled}
    graphs = {name: capture(contender, sets) for name, contender in contenders.items()}
    return summarise(case.name, replay(graphs, rounds), case.floor, moved)


def rehearse(case: Case, is_small: bool = False) -> None:
    """A small case has the memory to load the kernels of its check as well."""
    arrays = case.inputs()
    case.ours(*arrays)
    case.compiled(*arrays)
    if is_small:
        case.formula(*arrays)
        _checked_results(case, arrays)


def _checked_results(case: Case, inputs: Sequence[Any]) -> tuple[Any, ...]:
    originals = [array.clone() for array in inputs]
    results = _as_tuple(case.ours(*inputs))
    _verify(case, results, originals)
    return results


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple) else (results,)


def _verify(case: Case, results: tuple[Any, ...], inputs: Sequence[Any]) -> None:
    wide = [array.double() if array.is_floating_point() else array for array in inputs]
    exact = _as_tuple((case.exact or case.formula)(*wide))
    for result, expected in zip(case.decoded(*results), exact, strict=True):
        _check(result, expected, case.units)


def _check(result: Any, exact: Any, units: int) -> None:
    """Every element: within `units` of its last place, or f32's noise at a typical size."""
    if not result.is_floating_point():
        torch.testing.assert_close(result, exact)
        return
    info = torch.finfo(result.dtype)
    subnormal_rounding = info.smallest_normal * info.eps / 2  # it matters in fp8
    noise = 1e-5 * exact.double().abs().mean().item() + subnormal_rounding
    torch.testing.assert_close(result.double(), exact.double(), rtol=units * info.eps, atol=noise)
