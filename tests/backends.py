"""Runs a call on one of the three targets, from NumPy arrays and back to them."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

import kernloom as kl

ROOT = Path(__file__).parents[1]
HAS_GPU = torch.cuda.is_available()
SANITIZING = bool(os.environ.get("SANITIZING"))
# How often a GPU repeats a call to show a race. A sanitizer sees one at once, and is slow.
REPEATS = 1 if SANITIZING else 200


class Host:
    def __init__(self, name):
        self.name = name

    def put(self, array):
        return array

    def get(self, array):
        assert isinstance(array, np.ndarray)
        return array

    def call(self, kernel, *args, **kwargs):
        return kernel(*args, **kwargs)


class Gpu:
    """Keeps an array's strides and alignment. PyTorch has no negative strides; CuPy does."""

    name = "gpu"

    def put(self, array, with_cupy=False):
        if not isinstance(array, np.ndarray):
            return array
        reaches = (
            [(n - 1) * s for n, s in zip(array.shape, array.strides, strict=True)]
            if array.size
            else []
        )
        below = -sum(r for r in reaches if r < 0)
        lead = (array.ctypes.data - below) % 16
        staging = np.zeros(lead + sum(map(abs, reaches)) + array.itemsize, np.uint8)
        np.ndarray(array.shape, array.dtype, staging, lead + below, array.strides)[...] = array
        if with_cupy or any(s < 0 for s in array.strides):
            cupy = pytest.importorskip("cupy")
            memory = cupy.asarray(staging).data + lead + below
            return cupy.ndarray(array.shape, array.dtype, memory, array.strides)
        flat = torch.from_numpy(staging).cuda()[lead:].view(getattr(torch, array.dtype.name))
        return flat.as_strided(array.shape, [s // array.itemsize for s in array.strides])

    def get(self, array):
        if not isinstance(array, torch.Tensor):
            return array.get(order="A")
        assert array.is_cuda
        bits = array.view(getattr(torch, f"int{8 * array.element_size()}")).cpu().numpy()
        return bits.view(str(array.dtype).removeprefix("torch."))

    def call(self, kernel, *args, **kwargs):
        arrays = [value for value in (*args, *kwargs.values()) if isinstance(value, np.ndarray)]
        with_cupy = any(stride < 0 for array in arrays for stride in array.strides)
        args = [self.put(value, with_cupy) for value in args]
        result = kernel(*args, **{key: self.put(value, with_cupy) for key, value in kwargs.items()})
        return tuple(map(self.get, result)) if isinstance(result, tuple) else self.get(result)


class DLPackOnly:
    """An array of a library that kernloom does not know."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def count_changes(call, first=None):
    """How many repeats give other bits than the first call. They are queued back to back."""
    first, burst = call() if first is None else first, min(REPEATS, 20)
    bursts = ([call() for _ in range(burst)] for _ in range(REPEATS // burst))
    return sum(not result.equal(first) for results in bursts for result in results)


def start_python(script, cwd=None, **environment):
    """A new interpreter that finds this checkout."""
    paths = [str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script)],
        cwd=cwd,
        env={
            **os.environ,
            "PYTHONPATH": os.pathsep.join(paths),
            **{k: str(v) for k, v in environment.items()},
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process):
    try:
        output, _ = process.communicate(timeout=180)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def run_python(script, cwd=None, **environment):
    return output_of(start_python(script, cwd, **environment))


def assert_refused(kernel, args, kwargs, error, word):
    with pytest.raises(error, match=rf"(?s)^{kernel}: .*\b{word}") as caught:
        getattr(kl, kernel)(*args, **kwargs)
    assert isinstance(caught.value, kl.KernloomError)
