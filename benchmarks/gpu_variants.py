"""Every variant of matmul and of conv2d on the GPU, side by side."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any

import torch

import kernloom
from benchmarks.gpu_case import F32
from benchmarks.gpu_convolutions import NARROW, STEM, WIDE, convolution
from benchmarks.gpu_products import CUBE, Product, bytes_of, check, in_f64, matmul
from benchmarks.gpu_timing import Graph, capture, replay, rotation
from benchmarks.results import Job, VariantTimes
from kernloom.runtime.errors import BackendError

ROUNDS = 7
SLOW_SECONDS = 2e-3  # one call this long is timed well enough by itself, without a graph
COMPILERS = 8
LIBRARIES = {"matmul": "cuBLAS", "conv2d": "cuDNN"}


def jobs(kl: Any) -> list[Job]:
    cases = {
        "matmul": [
            *(matmul(kl, sizes, 0) for sizes in ((2048,) * 3, CUBE, (16, 4096, 4096))),
            matmul(kl, (2048,) * 3, 0, F32),
        ],
        "conv2d": [convolution(kl, layer, 0) for layer in (NARROW, WIDE, STEM)],
    }
    return [
        Job(f"variants of {case.name}", partial(_time_variants, kl, kernel, case))
        for kernel in cases
        for case in cases[kernel]
    ]


def _time_variants(kl: Any, kernel: str, case: Product) -> VariantTimes:
    contenders = {"(default)": case.ours} | {
        name: partial(case.ours, variant=name) for name in kernloom.variants(getattr(kl, kernel))
    }
    torch.manual_seed(0)
    first = case.inputs()
    expected = case.expected(*map(in_f64, first))
    sets = rotation(first, case.inputs, bytes_of(*first, case.ours(*first)))
    with ThreadPoolExecutor(COMPILERS) as pool:
        results = {name: pool.submit(run, *first) for name, run in contenders.items()}

    graphs = {f"({LIBRARIES[kernel]})": capture(case.eager, sets)}
    seconds: dict[str, float | None] = dict.fromkeys([*graphs, *contenders])
    failures = {}
    for name, run in contenders.items():
        try:
            check(results.pop(name).result(), expected)
        except (AssertionError, BackendError) as error:
            failures[name] = str(error)
        except kernloom.KernloomError:
            pass  # it cannot run these sizes
        else:
            (once,) = replay({name: Graph(partial(run, *sets[1]), 1)}, 1, warm_up=0)[name]
            seconds[name] = once
            if once < SLOW_SECONDS:
                graphs[name] = capture(run, sets)
    seconds |= {name: median(each) for name, each in replay(graphs, ROUNDS, warm_up=1).items()}
    return VariantTimes(kernel, case.name.removeprefix(f"{kernel} "), case.flops, seconds, failures)
