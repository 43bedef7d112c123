"""Rotary position embedding, against the same rotation in extended precision."""

from itertools import product

import numpy as np
import pytest
import torch

import kernloom as kl
from tests.backends import assert_refused
from tests.numerics import (
    FLOATS,
    INTEGERS,
    NUMPY,
    any_bits,
    assert_close,
    assert_same,
    assert_same_bits,
    bf16,
    exact,
)
from tests.runtime.layouts import LAYOUTS, laid_out
from tests.sampling import gpu_and, sampled

SHAPE = (2, 3, 9, 32)
ROWS = 40


def normal(shape=SHAPE, dtype="f32"):
    return np.random.default_rng(0).standard_normal(shape).astype(NUMPY[dtype])


def tables(shape=(ROWS, 16), dtype="f32"):
    angles = np.random.default_rng(1).uniform(-np.pi, np.pi, shape)
    return np.cos(angles).astype(NUMPY[dtype]), np.sin(angles).astype(NUMPY[dtype])


def assert_rotated(result, x, cos, sin, *, interleaved=False, positions=None, start=0):
    """Two products and a sum in f32 or f64, then one rounding to x's dtype."""
    batch, _, seq, _ = x.shape
    half = cos.shape[-1]
    rows = int(start) + (np.arange(seq) if positions is None else positions.astype(np.int64))
    at = np.arange(batch)[:, None], np.broadcast_to(rows, (batch, seq))
    c, s = (np.broadcast_to(exact(t), (batch, *t.shape[-2:]))[at][:, None] for t in (cos, sin))
    first = 2 * np.arange(half) if interleaved else np.arange(half)
    second = first + (1 if interleaved else half)

    value = exact(x)
    size = np.zeros_like(value)
    a, b = value[..., first], value[..., second]
    value[..., first], size[..., first] = a * c - b * s, abs(a * c) + abs(b * s)
    value[..., second], size[..., second] = b * c + a * s, abs(b * c) + abs(a * s)
    assert result.dtype == x.dtype
    assert_close(result, value, 2 * np.finfo("f8" if x.itemsize == 8 else "f4").eps * size)
    assert_same_bits(result[..., 2 * half :], x[..., 2 * half :])


def check(backend, *args, **kwargs):
    result = backend.call(kl.rope, *args, **kwargs)
    assert_rotated(result, *args, **kwargs)
    return result


@pytest.mark.parametrize(
    ("interleaved", "expected"), [(False, [-3, 2, 1, 4]), (True, [-2, 1, 3, 4])]
)
def test_which_elements_are_paired(backend, interleaved, expected):
    x = np.zeros(SHAPE, np.float32)
    x[..., [0, 1, 16, 17]] = 1, 2, 3, 4
    cos = np.ones((ROWS, 16), np.float32)
    cos[:, 0] = 0  # a quarter turn of the first pair
    result = backend.call(kl.rope, x, cos, 1 - cos, interleaved=interleaved)
    assert result[1, 2, 3, [0, 1, 16, 17]].tolist() == expected


@sampled(
    "dtype, table_dtype, interleaved",
    [
        *product(FLOATS, ["f32"], [False, True]),
        *product(["f16", "bf16", "f32", "f64"], ["f16", "bf16", "f64"], [True]),
        ("bf16", "bf16", False),
        ("f32", "f8e4m3", False),
    ],
    25,
)
def test_dtypes(backend, dtype, table_dtype, interleaved):
    check(backend, normal(dtype=dtype), *tables(dtype=table_dtype), interleaved=interleaved)


@sampled(
    "head, rotated, interleaved",
    [
        (*sizes, interleaved)
        for sizes in [(128, 32), (2, 2), (7, 6), (80, 20), (96, 96), (33, 16), (512, 512)]
        for interleaved in (False, True)
    ],
    19,
)
def test_head_sizes_and_the_copied_remainder(backend, head, rotated, interleaved):
    x = normal((2, 3, 9, head), "bf16")
    x[..., rotated:] = any_bits((2, 3, 9, head - rotated), "bf16")
    check(backend, x, *tables((ROWS, rotated // 2)), interleaved=interleaved)


def test_positions_and_start(backend):
    x, (cos, sin) = normal(), tables()
    positions = np.random.default_rng(2).integers(0, ROWS - 5, (2, 9))
    check(backend, x, cos, sin, start=ROWS - 9)
    check(backend, x, cos, sin, positions=positions)
    check(backend, x, cos, sin, positions=positions[1].copy(), start=5)
    check(backend, x, cos, sin, positions=positions - 7, start=7)


@sampled("with_positions", [False, True])
def test_batched_tables_and_a_start_on_the_device(backend, with_positions):
    positions = np.random.default_rng(2).integers(0, 30, (2, 9)) if with_positions else None
    for start in (0, 10):
        check(backend, normal(), *tables((2, ROWS, 16)), positions=positions, start=np.array(start))


@sampled("dtype", INTEGERS, 16)
def test_start_does_not_wrap_in_the_positions_dtype(backend, dtype):
    positions = np.arange(119, 128).astype(NUMPY[dtype])
    check(backend, normal(), *tables((400, 16)), positions=positions, start=200)


def test_tables_keep_their_precision_beside_bf16(backend):
    angles = np.arange(300.0)[:, None].repeat(16, 1)
    x = np.zeros(SHAPE, bf16)
    x[..., :16] = 1
    x[1] = 1  # cos - sin cancels near an eighth of a turn
    cos, sin = np.float32(np.cos(angles)), np.float32(np.sin(angles))
    result = check(backend, x, cos, sin, start=257)
    assert_close(result[0, 0, 0, [0, 16]], [0.819, -0.573], 1e-3)


@sampled("layout, interleaved", product(LAYOUTS[1:], [False, True]), 8)
def test_any_layout(backend, layout, interleaved):
    positions = np.random.default_rng(2).integers(0, ROWS, (2, 9))
    x, cos, sin, positions = (laid_out(a, layout) for a in (normal(), *tables(), positions))
    check(backend, x, cos, sin, positions=positions, interleaved=interleaved)


@gpu_and("emulator")
def test_heads_after_seq_keep_their_layout(backend):
    x = normal((2, 9, 3, 32)).swapaxes(1, 2)
    assert check(backend, x, *tables()).strides == x.strides


def test_tables_that_are_halves_of_one_array(backend):
    cache = np.concatenate(tables(), 1)
    check(backend, normal(), cache[:, :16], cache[:, 16:])


@sampled("shape", [(70_000, 1, 1, 2), (1, 70_000, 1, 2), (1, 1, 70_000, 2)], 6)
def test_a_size_past_65535(backend, shape):
    check(backend, normal(shape), *tables((shape[2], 1)))


@pytest.mark.parametrize("shape", [(0, 3, 9, 32), (2, 0, 9, 32), (2, 3, 0, 32)])
def test_empty(backend, shape):
    assert_same(backend.call(kl.rope, normal(shape), *tables()), normal(shape))


def test_nan_reaches_its_partner_only(backend):
    x = normal()
    x[0, 1, 2, 3], x[1, 2, 3, 20] = np.nan, np.inf
    assert np.isnan(check(backend, x, *tables())).sum() == 2


@sampled("half, interleaved", product([16, 4], [False, True]), 6)
def test_in_place_on_part_of_a_fused_projection(backend, half, interleaved):
    qkv, (cos, sin) = normal((2, 9, 3, 4, 32)), tables((ROWS, half))
    memory = backend.put(qkv.copy())
    keys = memory[:, :, 1].swapaxes(1, 2)
    args = keys, backend.put(cos), backend.put(sin)
    assert kl.explain(kl.rope, *args, interleaved=interleaved, out=keys).workspace_bytes == 0
    assert kl.rope(*args, interleaved=interleaved, out=keys) is keys
    after = backend.get(memory)
    before = qkv[:, :, 1].swapaxes(1, 2)
    assert_rotated(after[:, :, 1].swapaxes(1, 2), before, cos, sin, interleaved=interleaved)
    assert_same_bits(after[:, :, ::2], qkv[:, :, ::2])


def test_out_may_overlap_x(backend):
    x, (cos, sin) = normal((3, 3, 9, 32)), tables()
    memory = backend.put(x.copy())
    kl.rope(memory[:2], backend.put(cos), backend.put(sin), out=memory[1:])
    assert_rotated(backend.get(memory)[1:], x[:2], cos, sin)


@pytest.mark.parametrize("bad", [ROWS, -1, 2**32 + 1, -(2**63)])
def test_a_bad_position_reads_zeros(backend, bad):
    x, (cos, sin) = normal(), tables()
    positions = np.arange(18).reshape(2, 9)
    positions[1, 4] = bad
    out = backend.put(np.ones_like(x))
    with pytest.raises(IndexError, match="rope"):
        kl.rope(*map(backend.put, (x, cos, sin)), positions=backend.put(positions), out=out)
        kl.synchronize()
    kl.synchronize()
    positions[1, 4], cos[-1], sin[-1] = ROWS - 1, 0, 0
    assert_rotated(backend.get(out), x, cos, sin, positions=positions)


@pytest.mark.parametrize("start", [ROWS - 8, -1, 2**32])
def test_a_start_that_leaves_the_tables(backend, start):
    with pytest.raises(IndexError, match="rope"):
        backend.call(kl.rope, normal(), *tables(), start=start)
        kl.synchronize()


@pytest.mark.gpu
def test_a_graph_replays_with_a_new_start():
    x, (cos, sin) = normal(), tables()
    args = [torch.from_numpy(array).cuda() for array in (x, cos, sin)]
    start, out = torch.tensor(0, device="cuda"), torch.empty_like(args[0])
    kl.rope(*args, start=start, out=out)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kl.rope(*args, start=start, out=out)
    start.fill_(11)
    graph.replay()
    assert_rotated(out.cpu().numpy(), x, cos, sin, start=11)


X, (COS, SIN) = normal(), tables()


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "word"),
    [
        ((X[0], COS, SIN), {}, ValueError, "x"),
        ((X.astype(np.int32), COS, SIN), {}, TypeError, "x"),
        ((X[..., :30], COS, SIN), {}, ValueError, "cos"),
        ((X, COS, SIN[:, :8]), {}, ValueError, "sin"),
        ((X, COS, SIN[:20]), {}, ValueError, "sin"),
        ((X, COS[0], SIN[0]), {}, ValueError, "cos"),
        ((X, *tables((3, ROWS, 16))), {}, ValueError, "cos"),
        ((X, COS, SIN), {"positions": np.arange(8)}, ValueError, "positions"),
        ((X, COS, SIN), {"positions": np.zeros((3, 9), int)}, ValueError, "positions"),
        ((X, COS, SIN), {"positions": np.zeros(9)}, TypeError, "positions"),
        ((X, COS, SIN), {"start": 1.5}, TypeError, "start"),
        ((X, COS, SIN), {"start": np.arange(3)}, (TypeError, ValueError), "start"),
        ((X, COS, SIN), {"out": X[:1].copy()}, ValueError, "out"),
    ],
)
def test_bad_arguments(args, kwargs, error, word):
    assert_refused("rope", args, kwargs, error, word)
