"""Runs built-in kernels and a spec of our own, on the GPU if there is one, and checks them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import kernloom as kl

Move = Callable[[Any], Any]


def choose_arrays() -> tuple[Move, Move]:
    """How to take a NumPy array to the best device here, and back."""
    try:
        import torch

        if torch.cuda.is_available():
            return lambda a: torch.from_numpy(a).cuda(), lambda t: t.cpu().numpy()
    except ImportError:
        pass
    try:
        import cupy

        cupy.cuda.runtime.getDevice()
    except (ImportError, RuntimeError):
        return np.asarray, np.asarray
    return cupy.asarray, cupy.asnumpy


def main() -> int:
    to_device, to_host = choose_arrays()
    blocks = kl.load(Path(__file__).with_name("blocks.yaml"))
    host_x, host_g = np.random.default_rng(0).standard_normal((2, 512, 1024), np.float32)
    x, g = to_device(host_x), to_device(host_g)
    a, b = host_x.astype(np.float64), host_g.astype(np.float64)
    checks = {
        "kl.gelu(x)": (lambda: kl.gelu(x), a * (1 + np.vectorize(math.erf)(a / math.sqrt(2))) / 2),
        "kl.add(x, g[0])": (lambda: kl.add(x, g[0]), a + b[0]),
        "kl.sum(x, dim=0)": (lambda: kl.sum(x, dim=0), a.sum(0)),
        "kl.argmax(x, dim=1)": (lambda: kl.argmax(x, dim=1), a.argmax(1)),
        "blocks.leaky_gate(x, g, slope=0.2)": (
            lambda: blocks.leaky_gate(x, g, slope=0.2),
            a * np.where(b > 0, b, 0.2 * b),
        ),
        "blocks.l2_norm(x, dim=1)": (lambda: blocks.l2_norm(x, dim=1), np.linalg.norm(a, axis=1)),
    }

    print(kl.explain(blocks.l2_norm, x, dim=1), end="\n\n")
    wrong = 0
    for call, (run, expected) in checks.items():
        result = to_host(run())
        is_right = np.allclose(result, expected, rtol=1e-5, atol=1e-4)
        wrong += not is_right
        error = np.abs(result - expected).max()
        print(
            f"{'ok   ' if is_right else 'WRONG'} {call:36} largest error against f64: {error:.1e}"
        )
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
