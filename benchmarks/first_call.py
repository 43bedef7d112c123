"""Times a first call, in a new process that has imported its array library and started CUDA."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.results import Job, Wait

LIMIT = 0.2
RUNS = 5
PRODUCT_LIMIT, PRODUCT_RUNS = 1, 2

_ON_GPU = """
import torch
x = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
finish = torch.cuda.synchronize
"""
_ON_CPU = """
import numpy
x = numpy.ones((256, 256), "float32")
finish = lambda: None
"""
_SCRIPT = """{arrays}
from time import perf_counter
finish()
start = perf_counter()
from kernloom import {kernel}
imported = perf_counter()
{kernel}(x, {arguments})
finish()
print(perf_counter() - imported, perf_counter() - start)
"""


def jobs(kl: Any, on_gpu: bool) -> list[Job]:
    arrays = _ON_GPU if on_gpu else _ON_CPU
    calls = [("gelu", ""), ("sum", "dim=1"), ("sum", "dim=0")] if on_gpu else []
    found: list[Job] = [
        Job("first call", partial(_measure, arrays, kernel, arguments, is_cached=False))
        for kernel, arguments in calls
        if hasattr(kl, kernel)
    ]
    if on_gpu and hasattr(kl, "matmul"):
        measure = partial(_measure, arrays, "matmul", "x", False, PRODUCT_LIMIT, PRODUCT_RUNS)
        found.append(Job("first call of matmul", measure))
    if hasattr(kl, "gelu"):
        found.append(Job("import", partial(_measure, arrays, "gelu", "", is_cached=True)))
    return found


def _measure(
    arrays: str,
    kernel: str,
    arguments: str,
    is_cached: bool,
    limit: float = LIMIT,
    runs: int = RUNS,
) -> Wait:
    script = _SCRIPT.format(arrays=arrays, kernel=kernel, arguments=arguments)
    # An installed package has its bytecode, even where this environment forbids writing it.
    environment = dict(os.environ)
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        environment["PYTHONPYCACHEPREFIX"] = str(Path(__file__).parents[1] / "build" / "bytecode")

    times = []
    with tempfile.TemporaryDirectory() as folder:
        for run in range(1 + runs):
            environment["KERNLOOM_CACHE_DIR"] = os.path.join(
                folder, "shared" if is_cached else str(run)
            )
            printed = subprocess.check_output(
                [sys.executable, "-c", script], env=environment, text=True
            )
            call, import_and_call = map(float, printed.split()[-2:])
            times.append(import_and_call if is_cached else call)
    call = f"{kernel}(x{', ' * bool(arguments)}{arguments})"
    case = (
        f"import and first {call}, from the disk cache"
        if is_cached
        else f"first {call}, empty cache"
    )
    return Wait(case, median(times[1:]), limit)
