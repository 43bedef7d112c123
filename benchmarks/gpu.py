"""Races kernels on the GPU against PyTorch eager and torch.compile."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from benchmarks import (
    gpu_attention,
    gpu_convolutions,
    gpu_decoder,
    gpu_layers,
    gpu_maps,
    gpu_moves,
    gpu_products,
    gpu_variants,
    gpu_windows,
)
from benchmarks.gpu_case import Case
from benchmarks.gpu_timing import ROUNDS, capture, replay, rotation
from benchmarks.results import OURS, Job, Race, summarise


def describe() -> str:
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"


def cases(kl: Any) -> list[Case]:
    """`kl` may be a subset, so its kernels are looked up only when a case runs."""
    groups = (gpu_maps, gpu_layers, gpu_moves, gpu_windows)
    return [case for group in groups for case in group.cases(kl)]


def jobs(kl: Any) -> list[Job]:
    races: list[Job] = [(case.name, partial(_race, case)) for case in cases(kl)]
    products = (*gpu_products.cases(kl), *gpu_convolutions.cases(kl))
    races += [(case.name, partial(gpu_products.race, case)) for case in products]
    races += [*gpu_attention.jobs(kl), *gpu_decoder.jobs(kl)]
    return [*races, *gpu_variants.jobs(kl), ("host time", partial(_host_time, kl))]


def _race(case: Case) -> Race:
    torch.manual_seed(0)
    first = case.inputs()
    originals = [array.clone() for array in first]
    results = _as_tuple(case.ours(*first))
    _verify(case, results, originals)
    moved = case.moved or sum(array.nbytes for array in (*first, *results))
    sets = rotation(first, case.inputs, moved)

    torch.compiler.reset()
    compiled = torch.compile(lambda *arrays: case.formula(*arrays), dynamic=False, fullgraph=True)
    contenders = {OURS: case.ours, "eager": case.formula, "torch.compile": compiled}
    graphs = {name: capture(contender, sets) for name, contender in contenders.items()}
    return summarise(case.name, replay(graphs), case.floor, moved)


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
