"""topk against a stable sort. Its code differs with k and with the length of a row."""

from itertools import product

import numpy as np
import pytest

import kernloom as kl
from tests.backends import assert_refused
from tests.numerics import NUMPY, assert_same, exact, random_values, special_values
from tests.runtime.layouts import LAYOUTS, laid_out
from tests.sampling import gpu_and, sampled


def ranking(x, dim=-1, largest=True):
    wide = exact(x)
    is_nan = np.isnan(wide)
    wide[is_nan] = 0
    return np.lexsort((-wide, ~is_nan) if largest else (wide, is_nan), dim).astype(np.int64)


def assert_top(result, x, order, k, dim=-1):
    values, indices = result
    assert_same(indices, order.take(np.arange(k), dim))
    expected = np.take_along_axis(x, indices, dim)
    assert_same(values, expected)
    is_zero = exact(expected) == 0
    assert_same(np.signbit(exact(values))[is_zero], np.signbit(exact(expected))[is_zero])


def check(backend, x, ks, dim=-1, largest=True):
    order = ranking(x, dim, largest)
    for k in ks:
        assert_top(backend.call(kl.topk, x, k, dim, largest=largest), x, order, k, dim)


def hard_rows(length, dtype="f32"):
    dtype, rng = NUMPY[dtype], np.random.default_rng(0)
    mixed, specials = random_values(dtype, length), special_values(dtype)
    ascending = mixed[ranking(mixed, largest=False)]
    bits = np.dtype(f"u{dtype.itemsize}")
    neighbours = np.ones(length, dtype).view(bits) ^ rng.integers(0, 2, length, bits)
    rows = [
        mixed,
        rng.choice(specials, length),
        ascending,
        ascending[::-1],
        neighbours.view(dtype),  # two values that differ in their last bit
        *(np.full(length, specials[at]) for at in ranking(specials)[[0, -1]]),
        rng.choice([-0.0, 0.0], length).astype(dtype),
    ]
    return np.stack(rows)


def test_nan_is_largest_and_ties_go_to_the_lowest_index(backend):
    x = np.float32([[1, np.nan, 5, -0.0, np.inf, 0, 5, -np.nan, -0.0, -np.inf]])
    assert backend.call(kl.topk, x, 10)[1].tolist() == [[1, 7, 4, 2, 6, 0, 3, 5, 8, 9]]
    assert backend.call(kl.topk, x, 10, largest=False)[1].tolist() == [
        [9, 3, 5, 8, 0, 2, 6, 4, 1, 7]
    ]


@sampled("length, largest", product([1, 2, 31, 33, 64, 257, 500], [True, False]), 13)
def test_short_rows(backend, length, largest):
    ks = {min(k, length) for k in (0, 1, 8, 33, 256, 257, length)}
    check(backend, hard_rows(length), sorted(ks), largest=largest)


@sampled("length, k, largest", product([4096, 5003], [1, 50, 256, 257, 4096], [True, False]), 13)
def test_rows_of_thousands(backend, length, k, largest):
    check(backend, hard_rows(length), [k], largest=largest)


@sampled("k, largest", [(50, True), (1000, False), (256, False), (257, True), (1, True)], 3)
def test_long_rows(backend, k, largest):
    rows = hard_rows(128_257)
    parts = [rows[1:3]] if backend.name == "emulator" else [rows, rows[:1]]
    for x in parts:
        check(backend, x, [k], largest=largest)


@sampled("k", [128_257, 70_000])
def test_most_of_a_long_row(backend, k):
    rows = hard_rows(128_257)
    check(backend, rows[:1] if backend.name == "emulator" else rows, [k])


@sampled(
    "dtype, length, k",
    [(dtype, *size) for dtype in NUMPY for size in [(100, 8), (3001, 40), (3001, 700)]],
    31,
)
def test_every_dtype(backend, dtype, length, k):
    for largest in (True, False) if backend.name == "gpu" else (k != 40,):
        check(backend, hard_rows(length, dtype), [k], largest=largest)


@sampled("length, k", [(200, 8), (5003, 50), (5003, 300), (40_001, 256)], 8)
def test_every_variant(backend, length, k):
    x = hard_rows(length)
    order, ran = ranking(x), []
    for variant in kl.variants(kl.topk):
        try:
            result = backend.call(kl.topk, x, k, variant=variant)
        except ValueError as error:
            assert variant in str(error)
        else:
            assert_top(result, x, order, k)
            ran.append(variant)
    assert ran


@sampled("dim, k", product([0, 1, -1], [8, 300]), 12)
def test_any_dim(backend, dim, k):
    x = np.moveaxis(hard_rows(500).reshape(2, 4, 500), -1, dim).copy()
    check(backend, x, [k], dim)


@sampled("layout, k", product(LAYOUTS[1:], [50, 257]), 16)
def test_any_layout(backend, layout, k):
    check(backend, laid_out(hard_rows(4096), layout), [k])


def test_more_than_65535_rows(backend):
    rows = 700 if backend.name == "emulator" else 70_000
    check(backend, random_values(NUMPY["f32"], rows * 4).reshape(rows, 4), [2])


def test_empty(backend):
    for shape, k in [((0, 5), 3), ((3, 0), 0)]:
        values, indices = backend.call(kl.topk, np.zeros(shape, np.float32), k)
        assert_same(values, np.zeros((shape[0], k), np.float32))
        assert_same(indices, np.zeros((shape[0], k), np.int64))


@pytest.mark.parametrize("k", [8, 300])
@gpu_and("emulator")
def test_out_may_be_strided_and_overlap_x(backend, k):
    x = hard_rows(500)
    memory, canvas = backend.put(x.copy()), backend.put(np.full((len(x), k + 2), -1))
    out = memory[:, :k], canvas[:, 1:-1]
    values, indices = kl.topk(memory, k, out=out)
    assert values is out[0] and indices is out[1]
    memory, canvas = backend.get(memory), backend.get(canvas)
    assert_top((memory[:, :k], canvas[:, 1:-1]), x, ranking(x), k)
    assert_same(memory[:, k:], x[:, k:])
    assert (canvas[:, [0, -1]] == -1).all()


X = np.zeros((2, 5), np.float32)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "word"),
    [
        ((X, 6), {}, ValueError, "k"),
        ((X, -1), {}, ValueError, "k"),
        ((X, 3, 0), {}, ValueError, "k"),
        ((X, 1.5), {}, TypeError, "k"),
        ((X, 1, 2), {}, IndexError, "dim"),
        ((X, 5), {"out": X.copy()}, TypeError, "out"),
        ((X, 2), {"out": (X.copy(), X.astype(np.int64))}, ValueError, "out"),
        ((X, 2), {"variant": "bubble"}, ValueError, "variant"),
    ],
)
def test_bad_arguments(args, kwargs, error, word):
    assert_refused("topk", args, kwargs, error, word)


def test_a_0d_array_has_exactly_one_element_to_give():
    with pytest.raises(ValueError, match="k must be from 1 to 1"):
        kl.topk(np.array(3, np.float32), 0)
