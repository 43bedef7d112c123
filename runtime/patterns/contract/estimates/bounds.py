"""What every estimate is made of."""

from __future__ import annotations

from math import prod
from typing import Any, TypeAlias

from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem

Array: TypeAlias = Any  # or a number

SCHEDULERS = 4  # in a multiprocessor
CORES = 8  # of every CPU, since a plan must not depend on their number


def slowest(*bounds: Array, sharpness: float) -> Array:
    """Work never overlaps perfectly, so bounds that are close add up a little."""
    return sum(bound**sharpness for bound in bounds) ** (1 / sharpness)


def input_bytes(problem: Problem, side: int) -> float:
    slot = problem.pair[side]
    count = prod(each.extent for each in problem.batches if each.strides[slot])
    elements = problem.outer[side].extent * problem.depth
    if (found := problem.unfolding) and problem.is_unfolded(side):
        elements = min(elements, found.images * found.pixels * found.channels)
    return count * elements * problem.stored_bits(side) / 8


def result_count(problem: Problem) -> float:
    return float(problem.outer[LEFT].extent * problem.outer[RIGHT].extent * problem.batch_count)
