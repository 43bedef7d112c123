"""The variant `direct`."""

from __future__ import annotations

from kernloom.runtime.patterns.contract.costs import FITTED, Costs
from kernloom.runtime.patterns.contract.estimates.bounds import (
    CORES,
    Array,
    input_bytes,
    result_count,
    slowest,
)
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem
from kernloom.runtime.patterns.contract.sliding_share import UNROLLED_TAPS


def direct(problem: Problem, costs: Costs = FITTED) -> Array:
    results, size = result_count(problem), max(problem.stored_bits(LEFT) / 16, 1)
    if problem.unfolding:
        return _slid(problem, costs)
    is_dense = all(problem.lies_along_depth(side) for side in (LEFT, RIGHT))
    if problem.device.is_fast_cpu:
        term = costs.cpu_fold_term if is_dense else costs.cpu_fold_strided_term
        return results * (problem.depth * term + costs.cpu_fold_result) / CORES
    is_aligned = all(problem.has_aligned_slices(side) for side in (LEFT, RIGHT))
    term = costs.fold_term * size if is_dense and is_aligned else costs.fold_strided_term
    memory = (input_bytes(problem, LEFT) + input_bytes(problem, RIGHT)) * costs.fold_memory_byte
    busy = results * (problem.depth * term + costs.fold_result)
    loop = slowest(memory, busy, sharpness=costs.fold_sharpness)
    waiting = problem.depth * costs.fold_strided_wait * (not is_dense)
    return costs.fold_launch + waiting + loop / problem.device.multiprocessors


def _slid(problem: Problem, costs: Costs) -> Array:
    results, terms, count = result_count(problem), problem.terms, problem.device.multiprocessors
    if problem.device.is_fast_cpu:
        return results * (terms * costs.cpu_window_term + costs.cpu_window_result) / CORES
    dtype = problem.operands[problem.inputs].dtype
    assert dtype and problem.unfolding
    moved = input_bytes(problem, LEFT) + input_bytes(problem, RIGHT) + results * dtype.size
    term = costs.window_strided_term if problem.is_unfolded(RIGHT) else costs.window_term
    if problem.unfolding.channels > 1:
        skips = problem.unfolding.sweeps[0].stride > 1  # so that a thread's windows share less
        term = term * (1 + costs.window_channels + skips * costs.window_skips)
    busy = results * terms * term * problem.state.size / 4
    # A window that takes a loop is loaded a whole line of taps at a time.
    lines = [each.taps for each in problem.unfolding.sweeps if each.taps <= UNROLLED_TAPS]
    looped = costs.window_wait / max(lines, default=1)
    waiting = terms * (looped if terms > UNROLLED_TAPS else costs.window_unrolled_wait)
    waiting = waiting * (costs.window_strided_wait if problem.is_unfolded(RIGHT) else 1)
    bounds = (moved * costs.fold_memory_byte / count, busy / count, waiting)
    return costs.fold_launch + slowest(*bounds, sharpness=costs.fold_sharpness)
