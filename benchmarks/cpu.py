"""Races kernels on the CPU against NumPy. Both sides allocate their results."""

from __future__ import annotations

import math
import platform
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import erf

from benchmarks.product_check import TRUE_F32, product
from benchmarks.results import OURS, Job, Race, summarise
from kernloom.runtime.backends.host import thread_count

SHAPE = (4096, 4096)
ROUNDS = 15
SETS = 3
PRODUCT_SIDE = 1024
BLAS_SPIN_SECONDS = 0.15  # its threads keep their cores busy for a while after a call


def describe() -> str:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    processor = named[1] if named else platform.machine()
    return f"{processor}, {thread_count()} threads, NumPy {np.__version__}"


def jobs(kl: Any) -> list[Job]:
    cases: list[tuple[str, int, Callable[..., Any], Callable[..., Any], float]] = [
        ("add", 2, lambda a, b: kl.add(a, b), np.add, 0.9),
        ("add a bias row", 2, lambda a, b: kl.add(a, b[0]), lambda a, b: a + b[0], 0.9),
        ("add transposed", 2, lambda a, b: kl.add(a, b.T), lambda a, b: a + b.T, 0.9),
        ("gelu", 1, lambda x: kl.gelu(x), lambda x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))), 2),
        ("softmax", 1, lambda x: kl.softmax(x), _softmax, 2),
        ("exp", 1, lambda x: kl.exp(x), np.exp, 0.9),
        ("sum of rows", 1, lambda x: kl.sum(x, 1), lambda x: x.sum(1), 0.9),
        ("sum of columns", 1, lambda x: kl.sum(x, 0), lambda x: x.sum(0), 0.9),
        ("sum of all", 1, lambda x: kl.sum(x), np.sum, 0.9),
        ("argmax of rows", 1, lambda x: kl.argmax(x, 1), lambda x: x.argmax(1), 0.9),
        ("var of rows", 1, lambda x: kl.var(x, 1), lambda x: x.var(1, ddof=1), 0.9),
    ]
    races: list[Job] = [
        Job(name, partial(_race, f"f32 {name} {SHAPE[0]}x{SHAPE[1]}", *rest))
        for name, *rest in cases
    ]
    return [*races, Job("matmul", partial(_race_product, kl))]


def _softmax(x: Any) -> Any:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def _race(
    case: str, arity: int, ours: Callable[..., Any], formula: Callable[..., Any], floor: float
) -> Race:
    sets = np.random.default_rng(0).standard_normal((SETS, arity, *SHAPE), np.float32)
    exact = formula(*sets[0].astype(np.float64))
    np.testing.assert_allclose(ours(*sets[0]), exact, rtol=1e-6, atol=1e-5 * np.abs(exact).mean())
    return summarise(case, _alternate(ours, formula, sets), floor)


def _race_product(kl: Any, side: int = PRODUCT_SIDE) -> Race:
    sets = np.random.default_rng(0).standard_normal((SETS, 2, side, side), np.float32)
    expected = product(*sets[0].astype(np.float64), TRUE_F32)
    expected.check(kl.matmul(*sets[0]).astype(np.float64), TRUE_F32.eps)
    rounds = _alternate(kl.matmul, np.matmul, sets, pause=BLAS_SPIN_SECONDS)
    return summarise(f"f32 matmul {side}x{side}x{side}", rounds, 0.4, flops=2 * side**3)


def _alternate(
    ours: Callable[..., Any], formula: Callable[..., Any], sets: Any, pause: float = 0
) -> dict[str, list[float]]:
    rounds: dict[str, list[float]] = {OURS: [], "NumPy": []}
    for turn in range(2 * ROUNDS):  # each turn reads another set than the one before
        name, contender = ((OURS, ours), ("NumPy", formula))[turn % 2]
        time.sleep(pause)
        start = time.perf_counter()
        contender(*sets[turn % SETS])
        rounds[name].append(time.perf_counter() - start)
    return rounds
