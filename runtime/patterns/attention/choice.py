"""Picks a variant, a tiling and a number of splits, by their estimated times."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kernloom.runtime.device import CPU_VARIANT
from kernloom.runtime.errors import ArgumentValueError, TilingError
from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.attention import variants
from kernloom.runtime.patterns.attention.blueprint import Blueprint, compose
from kernloom.runtime.patterns.attention.estimates import estimate
from kernloom.runtime.patterns.attention.order import with_tail
from kernloom.runtime.patterns.attention.problem import Problem

_MOST_WAVES = 4  # that splits may fill; so their workspace does not grow with the lengths
_LEAST_STEPS = 2  # of a split


def rank(problem: Problem, allowed: Sequence[str], tiling: str | None) -> list[Blueprint]:
    """Every way to run the call, the quickest first. One that is named `tiling` leads them."""
    is_cpu = problem.device.is_fast_cpu
    allowed = [each for each in allowed if (each == CPU_VARIANT) == is_cpu] or allowed
    found: list[Blueprint] = []
    refusals = []
    last_resorts = ["unit", *["f64_mma"] * (not problem.device.has_quick_f64)]
    for variant in sorted(allowed, key=last_resorts.__contains__):
        if variant in last_resorts and found:
            continue
        try:
            variants.check(variant, problem)
            found += _blueprints(variant, problem)
        except TilingError as error:
            refusals.append(f"variant '{variant}' cannot run this call: {error}")
    if not found:
        raise ArgumentValueError("; ".join(refusals))
    return sorted(found, key=lambda each: (bool(tiling) and each.name != tiling, estimate(each)))


def _blueprints(variant: str, problem: Problem) -> list[Blueprint]:
    found: list[Blueprint] = []
    offered, refusal = list(variants.tilings(variant, problem)), TilingError()
    # A tile may be up to twice as high as there are rows to fill it.
    highest = max(2 * problem.extents[2] * problem.group - 1, min(each.rows for each in offered))
    for tiling in (each for each in offered if each.rows <= highest):
        for pack in _packs(problem, tiling.rows):
            try:
                whole = compose(problem, tiling, pack)
            except TilingError as error:
                refusal = error
            else:
                split = (with_tail(whole._replace(splits=n)) for n in _splits(whole))
                found += filter(_spreads_evenly, split)
    if not found:
        raise refusal
    return found


def _spreads_evenly(blueprint: Blueprint) -> bool:
    """Given room for a third block that they do not all need, some multiprocessors take one while
    others have one. That costs up to 15%."""
    count = blueprint.problem.device.multiprocessors
    return blueprint.tiling.resident < 3 or blueprint.items > 2 * count


def _packs(problem: Problem, rows: int) -> list[int]:
    """A group's heads may share a tile, and so one read of their keys."""
    most = max(n for n in range(1, min(rows, problem.group, 128) + 1) if problem.group % n == 0)
    is_short = problem.extents[2] * 2 <= rows
    return [most] if is_short or most == 1 else [1, most]


def _splits(whole: Blueprint) -> Iterator[int]:
    """None, and those that fill the device a whole number of times."""
    problem = whole.problem
    yield 1
    if problem.device.is_fast_cpu:
        return
    blocks = ceil_div(problem.most_seen(whole.queries), whole.tiling.keys)
    counts = (waves * whole.at_once // whole.items for waves in range(1, _MOST_WAVES + 1))
    steps = {max(ceil_div(blocks, n), _LEAST_STEPS) for n in counts if n > 1}
    yield from sorted({ceil_div(blocks, n) for n in steps} - {0, 1})
