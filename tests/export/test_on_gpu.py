"""Exported code gives right results with the real driver."""

import subprocess

import numpy as np
import pytest
import torch

from kernloom.runtime.backends import driver
from tests.export.support import KERNEL, Library, build_example, export, real_driver
from tests.generator.support import BLOCKS
from tests.numerics import assert_close, assert_same, gaussian, small_integers

FEATURES = (
    "dtype-f16 kernel-blocks kernel-reduction kernel-softmax kernel-matmul kernel-conv "
    "kernel-attention kernel-embedding"
)
CASES = [
    "leaky_gate 64x1001 1001",
    "sum 64x1000 --set dim=1",
    "sum 32x100000 --set dim=1",
    "softmax 64x1000",
    "softmax 256x50257",
    "topk 16x4096 --set k=5",
    "matmul 4096x256 256x512",
    "linear 16x1024 256x1024:q4/128 256",
    "conv2d 64x64x14x14.CL 64x64x3x3.CL --set padding=1 --set stride=2 --set variant=specialized",
    "attention 8x8x384x64 8x2x384x64 8x2x384x64 --set causal=true",
    "embedding 64 100x256",
]


def wide(array):
    return torch.from_numpy(array.astype(np.float64))


def channels_last(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def check_each_pattern(library, n):
    """Sums of small integers are exact, so those results may only be rounded."""
    x, g = small_integers((n, 1001), np.float16), small_integers(1001, np.float16, seed=1)
    assert_close(library.run("leaky_gate_f16", n, x, g, 0.25), x * np.where(g > 0, g, g / 4))

    for name, rows, length in (("sum_f16", n, 1000), ("sum_f16_2", n + 8, 100_000)):
        x = small_integers((rows, length), np.float16)
        assert_close(library.run(name, rows, x), x.sum(1, np.float64))

    for name, length in (("softmax_f16", 1000), ("softmax_f16_2", 50257)):
        x = gaussian((n, length), "f16", std=3)
        expected = wide(x).softmax(-1).numpy()
        assert_close(library.run(name, n, x), expected, 1e-4 * expected)

    x = gaussian((n, 4096), "f16")
    values, indices = library.run("topk_f16", n, x)
    assert_same(indices, np.argsort(-x, kind="stable")[:, :5])
    assert_same(values, np.take_along_axis(x, indices, 1))

    a, b = small_integers((n, 256), np.float16), small_integers((256, 512), np.float16, seed=1)
    assert_close(library.run("matmul_f16", n, a, b), wide(a) @ wide(b))

    x, bias = small_integers((n, 1024), np.float16), small_integers(256, np.float16)
    codes = small_integers((256, 1024), np.int8, seed=1).clip(-7, 7)
    scales = 2.0 ** (small_integers((256, 8), seed=2) % 3 - 2)
    packed = (codes[:, ::2] & 15 | codes[:, 1::2] << 4).view(np.uint8)
    expected = wide(x) @ wide(codes * scales.repeat(128, 1)).T + wide(bias)
    assert_close(library.run("linear_f16", n, x, packed, scales, bias), expected)

    x = channels_last(small_integers((n, 64, 14, 14), np.float16))
    weight = channels_last(small_integers((64, 64, 3, 3), np.float16, seed=1))
    expected = torch.conv2d(wide(x), wide(weight), padding=1, stride=2)
    assert_close(library.run("conv2d_f16", n, x, weight), expected)

    q, k, v = (gaussian((n, heads, 384, 64), "f16", seed) for seed, heads in enumerate((8, 2, 2)))
    keys, values = (wide(each.repeat(4, 1)) for each in (k, v))
    attend = torch.nn.functional.scaled_dot_product_attention
    expected, sizes = (
        attend(wide(q), keys, each, is_causal=True) for each in (values, values.abs())
    )
    # The weights are rounded to f16 before they meet the values.
    assert_close(library.run("attention_f16", n, q, k, v), expected, 2**-10 * sizes.numpy())

    ids, table = np.arange(n) * 7 % 100, gaussian((100, 256), "f16")
    assert_same(library.run("embedding_f16", n, ids, table), table[ids])
    assert library.synchronize() == (0, None)
    ids[0] = 100
    assert not library.run("embedding_f16", n, ids, table)[0].any()
    assert library.synchronize() == (KERNEL, b"embedding: an index into table is out of range")


@pytest.mark.gpu
def test_the_example_and_every_pattern_run_on_the_gpu(tmp_path, monkeypatch):
    arch = driver.describe(0).arch
    if arch != "sm_90a":
        pytest.skip("a case asks for one of Hopper's variants")
    monkeypatch.setenv("ARCH", arch)
    example = build_example(tmp_path, real_driver())
    run = subprocess.run([example], capture_output=True, text=True, timeout=60, check=False)
    assert (run.returncode, run.stdout.count(" 0 of ")) == (0, 3), run.stdout + run.stderr

    out = tmp_path / "patterns"
    export(out, "--specs", BLOCKS, "--features", FEATURES, "--arch", arch, cases=CASES)
    library = Library(out, real_driver())
    with driver.on_device(0):
        assert library.open() == 0
        for n in (1, 3, 37):
            check_each_pattern(library, n)
        library.close()
