"""The creation and mask families."""

import math
from itertools import product

import numpy as np
import pytest
import torch

import kernloom as kl
from tests.backends import assert_refused
from tests.numerics import (
    EXACT,
    FLOATS,
    INTEGERS,
    NUMPY,
    any_bits,
    assert_close,
    assert_same,
    assert_same_bits,
    exact,
    special_values,
)
from tests.runtime.layouts import LAYOUTS, laid_out
from tests.sampling import gpu_and, sampled

LIKE = np.zeros(3, np.int16)
EPS = np.finfo(np.float64).eps
TRUTHS = ["bool", "f32", "i64", "bf16", "f64", "i8", "f8e4m3"]


def create(backend, kernel, *args, **kwargs):
    return backend.call(kernel, *args, like=LIKE, **kwargs)


@sampled("dtype", NUMPY, 15)
def test_full_holds_any_value_of_its_dtype(backend, dtype):
    for value in special_values(NUMPY[dtype]):
        number = float(value) if dtype in FLOATS else value.item()
        result, expected = (
            create(backend, kl.full, (3, 67), number, dtype=dtype),
            np.full((3, 67), value),
        )
        (assert_same if math.isnan(number) else assert_same_bits)(result, expected)


@sampled("dtype, value", [("i64", 2**63 - 1), ("u64", 2**64 - 1), ("f64", 0.1), ("bf16", 3.14)], 8)
def test_full_keeps_the_numbers_precision(backend, dtype, value):
    expected = np.full((3, 67), value, NUMPY[dtype])
    assert_same(create(backend, kl.full, (3, 67), value, dtype=dtype), expected)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), [5], (70_000, 1, 3)])
@gpu_and("cpu")
def test_zeros_and_ones(backend, shape):
    assert_same_bits(create(backend, kl.zeros, shape), np.zeros(shape, np.float32))
    assert_same_bits(create(backend, kl.ones, shape), np.ones(shape, np.float32))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("full", ((3, 67), 2)),
        ("full", ((3, 67), 2.0)),
        ("full", ((3, 67), True)),
        ("arange", (5,)),
        ("arange", (5.0,)),
        ("arange", (1, 5, 0.5)),
        ("linspace", (0, 4, 5)),
    ],
)
def test_the_default_is_numpy_with_pytorchs_dtype(name, args):
    result = getattr(kl, name)(*args)
    assert isinstance(result, np.ndarray)
    assert_same(result, getattr(torch, name)(*args).numpy())


def test_like_picks_the_kind_and_not_the_dtype():
    result = kl.ones((3, 67), like=torch.zeros(1, dtype=torch.int8))
    assert isinstance(result, torch.Tensor)
    assert_same(result.numpy(), np.ones((3, 67), np.float32))


@sampled(
    "name, args, values",
    [
        ("full", ((33,), 7), 7),
        ("zeros", ((33,),), 0),
        ("ones", ((33,),), 1),
        ("arange", (33,), np.arange(33)),
        ("linspace", (0, 8, 33), np.arange(33) / 4),
    ],
    6,
)
def test_a_strided_out_gives_the_dtype_and_nothing_else_is_written(backend, name, args, values):
    expected = np.full(70, 99, np.float16)
    canvas = backend.put(expected.copy())
    out = canvas[1:67:2]
    assert getattr(kl, name)(*args, out=out) is out
    expected[1:67:2] = values
    assert_same(backend.get(canvas), expected)


def test_arange_of_integers(backend):
    for args in [
        (0,),
        (70_001,),
        (5, 5),
        (-3, 10, 4),
        (10, -3, -4),
        (0, 12, 4),
        (2**62 + 1, 2**62 + 30, 3),
        (-(2**63), 2**63 - 1, 2**61 + 1),
    ]:
        assert_same(create(backend, kl.arange, *args), np.array(range(*args), np.int64))


@sampled("dtype", [*FLOATS, *INTEGERS], 14)
def test_arange_of_integers_in_any_dtype(backend, dtype):
    args = (3, 5000, 7) if dtype in FLOATS else (127, 0, -2)
    result = create(backend, kl.arange, *args, dtype=dtype)
    assert result.dtype == NUMPY[dtype]
    if dtype in FLOATS:
        assert_close(result, np.arange(*args))
    else:
        assert_same(result, np.arange(*args).astype(NUMPY[dtype]))


@sampled("dtype", ["f32", "f16", "bf16", "f64"], 8)
def test_arange_of_floats_rounds_once(backend, dtype):
    tie = 1 + float(np.finfo(np.float16).eps) / 2
    for start, end, step in [(0, 1, 0.1), (1, 1.3, 0.1), (100, -7.5, -0.003), (tie, 1.001, 2**-27)]:
        steps = np.arange(math.ceil((end - start) / step)) * EXACT(step)
        result = create(backend, kl.arange, start, end, step, dtype=dtype)
        assert result.dtype == NUMPY[dtype]
        assert_close(result, start + steps, EPS * (abs(start) + abs(steps)))


@sampled("dtype", ["f32", "bf16", "f64", "f16"], 8)
def test_linspace_rounds_once_and_meets_both_ends(backend, dtype):
    for start, end, steps in [(0, 1, 2), (-3, 0.7, 1001), (100.1, 1e-3, 70_000), (0.3, 0.3, 9)]:
        result = create(backend, kl.linspace, start, end, steps, dtype=dtype)
        assert result.dtype == NUMPY[dtype]
        expected = np.linspace(EXACT(start), EXACT(end), steps)
        assert_close(result, expected, 4 * EPS * max(abs(start), abs(end)))
        assert_close(result[[0, -1]], [start, end])
    for steps in (0, 1):
        assert_close(create(backend, kl.linspace, 3, 9, steps, dtype=dtype), [3] * steps)


def test_linspace_of_integers_truncates():
    assert_same(kl.linspace(-5, 5, 5, dtype="i32"), np.int32([-5, -2, 0, 2, 5]))


def truths(dtype):
    """Beside the usual special values, integers whose low bits are all zero."""
    high = [2**32, 2**8] * (dtype == "i64")
    return np.concatenate([special_values(NUMPY[dtype]), np.array(high, NUMPY[dtype])])


@sampled("op, dtype", product(["and", "or", "xor", "not"], TRUTHS), 31)
def test_logic(backend, op, dtype):
    inputs = np.meshgrid(*[truths(dtype)] * (1 if op == "not" else 2))
    expected = getattr(np, f"logical_{op}")(*(exact(x) != 0 for x in inputs))
    assert_same_bits(backend.call(getattr(kl, f"logical_{op}"), *inputs), expected)


@gpu_and("cpu")
def test_logic_broadcasts_mixed_dtypes(backend):
    a, b = truths("f32")[:, None], truths("i64")
    assert_same_bits(backend.call(kl.logical_xor, a, b), (a != 0) ^ (b != 0))


@sampled("name, dtype", product(["any", "all", "count_nonzero"], TRUTHS), 20)
def test_reductions_of_truth(backend, name, dtype):
    """Each row is all zeros or all ones, but for one special value."""
    values = truths(dtype)
    x = np.zeros((2, len(values), 208), values.dtype)
    x[1] = 1
    x[:, np.arange(len(values)), np.arange(len(values)) * 37 % 208] = values
    expected = getattr(np, name)(exact(x) != 0, -1)
    assert_same_bits(backend.call(getattr(kl, name), x, -1), expected)


@sampled("name", ["count_nonzero", "any", "all"], 6)
def test_reductions_of_truth_over_any_dims(backend, name):
    x = np.zeros((3, 300, 300), bool)
    x[1], x[2, -1, -1] = True, True
    x = ~x if name == "all" else x
    for dim, keepdim in [(None, False), ((1, 2), True), (0, False)]:
        expected = getattr(np, name)(x, dim, keepdims=keepdim)
        assert_same(backend.call(getattr(kl, name), x, dim, keepdim=keepdim), expected)


@sampled("name, value", [("all", True), ("any", False), ("count_nonzero", 0)], 6)
def test_reductions_of_nothing(backend, name, value):
    assert_same(backend.call(getattr(kl, name), np.zeros((2, 0), bool), 1), np.full(2, value))


def triangle(name, x, diagonal):
    rows, columns = np.indices(x.shape[-2:])
    keep = columns - rows <= diagonal if name == "tril" else columns - rows >= diagonal
    return np.where(keep, x, np.zeros((), x.dtype))


@sampled("name, dtype", product(["tril", "triu"], ["f32", "bf16", "bool", "i64", "f8e5m2"]), 12)
def test_triangles(backend, name, dtype):
    for shape in [(2, 19, 48), (48, 16), (0, 16), (16, 0)]:
        x = any_bits(shape, dtype)
        assert_same_bits(backend.call(getattr(kl, name), x), triangle(name, x, 0))
        for diagonal in (1, -1, 5, -18, 47, 48, 2**32, -(2**32), 2**63 - 1):
            result = backend.call(getattr(kl, name), x, diagonal)
            assert_same_bits(result, triangle(name, x, diagonal))


@sampled("name, layout", product(["tril", "triu"], LAYOUTS), 20)
def test_triangles_of_any_layout(backend, name, layout):
    x = laid_out(any_bits((3, 35, 67)), layout)
    assert_same_bits(backend.call(getattr(kl, name), x, diagonal=2), triangle(name, x, 2))


@sampled("name", ["tril", "triu"])
def test_a_triangle_in_place_clears_nan(backend, name):
    x = np.full((2, 19, 48), np.nan, np.float32)
    target = backend.put(x.copy())
    getattr(kl, name)(target, -1, out=target)
    assert_same_bits(backend.get(target), triangle(name, x, -1))


@sampled("dtype", ["i64", "i32", "i16", "i8", "u8", "u16", "u32", "u64"], 14)
def test_sequence_mask(backend, dtype):
    lengths = truths(dtype)
    for given, size in [(lengths, 301), (lengths[:12].reshape(3, 4), 7), (lengths, 0)]:
        expected = np.arange(size) < exact(given)[..., None]
        assert_same_bits(backend.call(kl.sequence_mask, given, size), expected)


@gpu_and("emulator")
def test_causal_mask(backend):
    for shape, diagonal in product([(5, 5), (2, 3, 37, 67), (67, 1), (0, 4)], [0, 2, -3, 2**32]):
        expected = triangle("tril", np.ones(shape, bool), diagonal)
        assert_same_bits(create(backend, kl.causal_mask, shape, diagonal), expected)


X = np.zeros((2, 3), np.float32)


@pytest.mark.parametrize(
    ("kernel", "args", "kwargs", "error", "word"),
    [
        ("full", ((2, -1), 0), {}, ValueError, "shape"),
        ("full", ((2,), 256), {"dtype": "u8"}, ValueError, "fill_value"),
        ("full", ((2,), -1), {"dtype": "u32"}, ValueError, "fill_value"),
        ("full", ((2,), "1"), {}, TypeError, "fill_value"),
        ("zeros", ((2.5,),), {}, TypeError, "shape"),
        ("zeros", ((1,) * 17,), {}, ValueError, "16"),
        ("zeros", ((2,),), {"dtype": "f33"}, (TypeError, ValueError), "f33"),
        ("zeros", ((2,),), {"like": "cuda"}, TypeError, "like"),
        ("ones", ((3, 2),), {"out": X}, ValueError, "out"),
        ("ones", ((2, 3),), {"out": X, "dtype": "f16"}, (TypeError, ValueError), "out"),
        ("arange", (0, 5, 0), {}, ValueError, "step"),
        ("arange", (0, np.inf), {}, ValueError, "end"),
        ("arange", (0, np.nan), {}, ValueError, "end"),
        ("arange", (4,), {"out": X[0]}, ValueError, "out"),
        ("linspace", (0, 1, -1), {}, ValueError, "steps"),
        ("linspace", (0, 1, 2.5), {}, TypeError, "steps"),
        ("any", (X, 2), {}, IndexError, "dim"),
        ("tril", (X[0],), {}, ValueError, "x"),
        ("triu", (X, 0.5), {}, TypeError, "diagonal"),
        ("sequence_mask", (X[0], 4), {}, TypeError, "lengths"),
        ("sequence_mask", (LIKE, -1), {}, ValueError, "max_length"),
        ("causal_mask", ((4,),), {"like": X}, ValueError, "shape"),
    ],
)
def test_bad_arguments(kernel, args, kwargs, error, word):
    assert_refused(kernel, args, kwargs, error, word)


def test_an_array_is_not_wrapped_into_an_integer_dtype():
    with pytest.raises(TypeError, match="fill_value: expected i8, got f64"):
        kl.full(2, np.array(1e10), dtype="i8")
