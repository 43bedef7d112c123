"""What a call leaves behind is bounded, however many shapes a program goes through."""

import gc
import sys

import numpy as np
import pytest

import kernloom as kl
from kernloom.runtime import kernel

STORED, ROUND = 8, 200


def ones(*shape):
    return np.ones(shape, np.float32)


CALLS = {
    "add": lambda n: kl.add(ones(n, 8), ones(8)),
    "softmax": lambda n: kl.softmax(ones(n, 8)),
    "slice": lambda n: kl.slice(ones(2048, 8), 0, n, n + 16),
    "matmul": lambda n: kl.matmul(ones(n, 8), ones(8, 8)),
    "attention": lambda n: kl.attention(ones(1, 1, 1, 16), ones(1, 1, n, 16), ones(1, 1, n, 16)),
}


@pytest.mark.parametrize("name", CALLS)
def test_changing_shapes_keep_memory_flat(name, monkeypatch):
    def blocks_after(sizes):
        for size in sizes:
            CALLS[name](size)
        gc.collect()
        return sys.getallocatedblocks()

    monkeypatch.setattr(kernel, "MAX_STORED_CALLS", STORED)
    # Each size has a neighbour in the first round, so the second needs no new program.
    before = blocks_after(range(1000, 1000 + 4 * ROUND, 4))
    assert blocks_after(range(1002, 1002 + 4 * ROUND, 4)) - before < ROUND
