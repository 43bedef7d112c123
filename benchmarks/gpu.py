"""Races kernels on the GPU against PyTorch eager and torch.compile."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from benchmarks import gpu_layers, gpu_maps, gpu_moves
from benchmarks.gpu_case import Case
from benchmarks.results import OURS, Job, Race, summarise

ROUNDS, WARM_UP_ROUNDS = 41, 3
LEAST_CALLS = 6  # in one graph
ROTATED_L2S = 6


def describe() -> str:
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"


def cases(kl: Any) -> list[Case]:
    """`kl` may be a subset, so its kernels are looked up only when a case runs."""
    return [case for group in (gpu_maps, gpu_layers, gpu_moves) for case in group.cases(kl)]


def jobs(kl: Any) -> list[Job]:
    races: list[Job] = [(case.name, partial(_race, case)) for case in cases(kl)]
    return [*races, ("host time", partial(_host_time, kl))]


def _race(case: Case) -> Race:
    torch.manual_seed(0)
    sets = [case.inputs()]
    originals = [array.clone() for array in sets[0]]
    results = _as_tuple(case.ours(*sets[0]))
    _verify(case, results, originals)
    moved = case.moved or sum(array.nbytes for array in (*sets[0], *results))
    cache_bytes = torch.cuda.get_device_properties().L2_cache_size
    sets += [case.inputs() for _ in range(max(1, ROTATED_L2S * cache_bytes // moved))]

    torch.compiler.reset()
    compiled = torch.compile(lambda *arrays: case.formula(*arrays), dynamic=False, fullgraph=True)
    contenders = {OURS: case.ours, "eager": case.formula, "torch.compile": compiled}
    calls = max(LEAST_CALLS, len(sets))
    graphs = [_capture(contender, sets, calls) for contender in contenders.values()]

    turns = graphs * (WARM_UP_ROUNDS + ROUNDS)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(turns) + 1)]
    marks[0].record()
    for graph, mark in zip(turns, marks[1:], strict=True):
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    seconds = [start.elapsed_time(end) / 1e3 / calls for start, end in pairwise(marks)]
    timed = seconds[WARM_UP_ROUNDS * len(graphs) :]
    rounds = {name: timed[turn :: len(graphs)] for turn, name in enumerate(contenders)}
    return summarise(case.name, rounds, case.floor, moved)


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


def _capture(contender: Callable[..., Any], sets: Sequence[list[Any]], calls: int) -> Any:
    contender(*sets[0])
    graph = torch.cuda.CUDAGraph()
    recent: deque[Any] = deque(maxlen=len(sets) - 1)  # kept alive, so that results rotate too
    with torch.cuda.graph(graph):
        recent.extend(contender(*sets[call % len(sets)]) for call in range(calls))
    return graph


def _host_time(kl: Any, calls: int = 500) -> Race:
    """The launch queue is deeper than `calls`, so the host never waits for the GPU."""
    a, b = torch.randn(2, 1024, device="cuda")
    torch.testing.assert_close(kl.add(a, b), a + b)
    rounds: dict[str, list[float]] = {OURS: [], "eager": []}
    for _ in range(ROUNDS):
        for name, add in ((OURS, kl.add), ("eager", torch.add)):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                add(a, b)
            rounds[name].append((time.perf_counter() - start) / calls)
    return summarise("host time of a warm add", rounds, floor=1 / 1.5)
