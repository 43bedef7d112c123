"""Races kernels on the GPU against PyTorch eager and torch.compile."""

from __future__ import annotations

import time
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
    gpu_race,
    gpu_variants,
    gpu_windows,
    sweep,
)
from benchmarks.gpu_case import Case
from benchmarks.gpu_timing import ROUNDS
from benchmarks.results import OURS, Job, Race, summarise


def describe() -> str:
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"


def cases(kl: Any) -> list[Case]:
    """`kl` may be a subset, so its kernels are looked up only when a case runs."""
    groups = (gpu_maps, gpu_layers, gpu_moves, gpu_windows)
    return [case for group in groups for case in group.cases(kl)]


def jobs(kl: Any, seed: int) -> list[Job]:
    products = (*gpu_products.cases(kl), *gpu_convolutions.cases(kl))
    return [
        *(
            Job(case.name, partial(kind.race, case), partial(kind.rehearse, case))
            for kind, group in ((gpu_race, cases(kl)), (gpu_products, products))
            for case in group
        ),
        *gpu_attention.jobs(kl),
        *gpu_decoder.jobs(kl),
        *gpu_variants.jobs(kl),
        Job("host time", partial(_host_time, kl)),
        *sweep.jobs(kl, seed),
    ]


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
