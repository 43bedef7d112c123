"""Repeats a call beside a kernel that keeps shared memory busy, so that the call's reads lag."""

from functools import cache

import pytest
import torch

from tests.backends import REPEATS, SANITIZING

_CALLS = 20  # beside each launch
_SOURCE = """
extern "C" __global__ void jam(long long cycles) {
  __shared__ int words[1024];
  volatile int* const in_one_bank = words + threadIdx.x % 32 * 32;
  for (const long long end = clock64() + cycles; clock64() < end;)
    for (int n = 0; n < 16; ++n) *in_one_bank = n;
}
"""


@cache
def _jammer():
    cupy = pytest.importorskip("cupy")
    return cupy.RawKernel(_SOURCE, "jam"), cupy.cuda.Stream(non_blocking=True), cupy.int64(10**6)


def count_changes(call, repeats=REPEATS):
    """How many of the repeats give other bits than a call on a quiet GPU."""
    first, changes = call(), 0
    blocks = torch.cuda.get_device_properties().multi_processor_count
    for _ in range(-(-repeats // _CALLS)):
        torch.cuda.synchronize()
        if not SANITIZING:
            jam, stream, cycles = _jammer()
            jam((blocks,), (256,), (cycles,), stream=stream)
        results = [call() for _ in range(min(_CALLS, repeats))]
        changes += sum(not each.equal(first) for each in results)
    return changes
