"""Each new kind of call costs a host a C++ compile, so hosts run a sample of what a GPU does."""

import pytest
from hypothesis import settings

from tests.backends import HAS_GPU

# Dtypes for which a body is the same code, between conversions that test_cast.py checks.
MINIFLOATS = ("f16", "bf16", "f8e4m3", "f8e5m2")
SIGNED, UNSIGNED = ("i8", "i16", "i32", "i64"), ("u8", "u16", "u32", "u64")
ALIKE = (MINIFLOATS, SIGNED, UNSIGNED)


def sampled(names, cases, step=2, on_hosts=None):
    """Every case on a GPU. On the host each costs a compile: a backend takes one in `step`, of
    all the cases or of those `on_hosts`."""
    cases = [case if "," in names else (case,) for case in cases]
    few = [case if "," in names else (case,) for case in on_hosts] if on_hosts else cases
    shares = {"cpu": few[::step], "emulator": few[step // 2 :: step], "gpu": cases * HAS_GPU}
    return _on_backends(names, shares)


def _on_backends(names, shares):
    rows = [
        pytest.param(backend, *case, marks=[pytest.mark.gpu] * (backend == "gpu"))
        for backend, share in shares.items()
        for case in share
    ]
    return pytest.mark.parametrize(f"backend, {names}", rows, indirect=["backend"])


def in_turn(choices, turn):
    """All the choices on a machine with a GPU, and otherwise the one whose turn it is."""
    return choices if HAS_GPU else [choices[turn % len(choices)]]


def one_in(step, cases, start=0):
    """All the cases on a machine with a GPU, and otherwise one in `step`."""
    return list(cases) if HAS_GPU else list(cases)[start::step]


def hosts_in_turn(names, cases, cpu=slice(0, None, 2), emulator=slice(1, None, 2)):
    """On a machine with a GPU, every case on every backend. Otherwise each host takes a slice."""
    cases = [case if "," in names else (case,) for case in cases]
    shares = {"cpu": cases[cpu], "emulator": cases[emulator]}
    if HAS_GPU:
        shares = dict.fromkeys(("cpu", "emulator", "gpu"), cases)
    return _on_backends(names, shares)


def one_host(host):
    """Every backend on a machine with a GPU, and otherwise only this one."""
    every = ["cpu", "emulator", pytest.param("gpu", marks=pytest.mark.gpu)]
    return pytest.mark.parametrize("backend", every if HAS_GPU else [host], indirect=True)


def taking_turns(cases, groups=ALIKE, in_full=()):
    """Of pairs of a kernel and a dtype, leaves a kernel that is not `in_full` one of each group."""
    left_out = set()
    for turn, name in enumerate(dict.fromkeys(name for name, _ in cases if name not in in_full)):
        for shift, group in enumerate(groups):
            alike = [(name, dtype) for dtype in group if (name, dtype) in cases]
            left_out |= {case for n, case in enumerate(alike) if n != (turn + shift) % len(alike)}
    return [case for case in cases if case not in left_out]


def examples(count):
    """Hypothesis's settings for a test in which most examples cost a compile."""
    return settings(max_examples=count if HAS_GPU else (count + 2) // 3)


def gpu_and(host):
    """For a test of many compiles: only one of the host's backends."""
    gpu = [pytest.param("gpu", marks=pytest.mark.gpu)] * HAS_GPU
    return pytest.mark.parametrize("backend", [host, *gpu], indirect=True)


without_emulator = pytest.mark.parametrize(
    "backend", ["cpu", *[pytest.param("gpu", marks=pytest.mark.gpu)] * HAS_GPU], indirect=True
)


def sample(backend, gpu, cpu, emulator=()):
    return {"gpu": gpu, "cpu": cpu, "emulator": emulator}[backend.name]
