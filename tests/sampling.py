"""Each new kind of call costs a host a C++ compile, so hosts run a sample of what a GPU does."""

import pytest

from tests.backends import HAS_GPU


def sampled(names, cases, step=2):
    """Every case on a GPU. On the host each costs a compile: a backend takes one in `step`."""
    cases = [case if "," in names else (case,) for case in cases]
    shares = {"cpu": cases[::step], "emulator": cases[step // 2 :: step], "gpu": cases * HAS_GPU}
    rows = [
        pytest.param(backend, *case, marks=[pytest.mark.gpu] * (backend == "gpu"))
        for backend, share in shares.items()
        for case in share
    ]
    return pytest.mark.parametrize(f"backend, {names}", rows, indirect=["backend"])


def gpu_and(host):
    """For a test of many compiles: only one of the host's backends."""
    gpu = [pytest.param("gpu", marks=pytest.mark.gpu)] * HAS_GPU
    return pytest.mark.parametrize("backend", [host, *gpu], indirect=True)


without_emulator = pytest.mark.parametrize(
    "backend", ["cpu", *[pytest.param("gpu", marks=pytest.mark.gpu)] * HAS_GPU], indirect=True
)


def sample(backend, gpu, cpu, emulator=()):
    return {"gpu": gpu, "cpu": cpu, "emulator": emulator}[backend.name]
