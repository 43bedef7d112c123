"""Bodies whose types, or the limits of those, once gave a wrong value or no program."""

import numpy as np
import pytest

import kernloom as kl
from tests.generator.support import kernel
from tests.numerics import assert_same


@pytest.fixture
def load(write_spec):
    return lambda *args, **keys: kl.load(write_spec(kernel(*args, **keys), "[all]")).f


def test_what_was_lifted_stays_wide_beside_a_narrow_dtype(load):
    f = load("x / 0.00001 + h, (x + 1) + w, (x + 1 + w) // 2", "[x, h: f16, w: i8]")
    quotient, total, half = f(np.array([True]), np.ones(1, np.float16), np.full(1, 127, np.int8))
    assert_same(quotient, np.array([100_001], np.float32))
    assert_same(total, np.array([129], np.int64))
    assert_same(half, np.array([64], np.int64))


def test_a_cast_rounds_a_number_that_stands_for_that_dtype(load):
    f = load(
        "x + cast(p, f16), x + cast(h, f16)",
        "[x, h: f16]",
        params="{p: {default: 0.1, dtype: f16}}",
    )
    for result in f(np.zeros(1, np.float32), 0.1):
        assert_same(result, np.array([0.1], np.float16).astype(np.float32))


def test_an_integer_has_no_negative_zero(load):
    """Of 67 elements, some are in vectors and some are not."""
    f = load("1 / cast(x, i16), 1 / cast(x, i32), 1 / cast(x, i64)")
    for result in f(np.full(67, -0.75, np.float32)):
        assert_same(result, np.full(67, np.inf, np.float32))


def test_a_float_is_assigned_whole_beside_integer_inputs(load):
    f = load("g[x] = 0.5\ng", "[x, g: floats]", dtypes="[i32]")
    assert_same(f(np.array([2, 1], np.int32), np.ones(3, np.float32)), np.float32([1, 0.5, 0.5]))


def test_an_option_is_promoted_at_the_start_of_a_bracket(load):
    f = load("x * (n + x) + x, x * (on + x) + x", options="{n: [2], on: true}", dtypes="[f32]")
    x = np.float32([1, 3])
    assert_same(np.stack(f(x)), np.stack([x * (3 + x), x * (2 + x)]))


def test_a_literal_must_fit_the_dtype_that_a_call_chooses(load):
    f, x = load("cast(x, to) < 300", options="{to: dtype}"), np.float32([100, 400])
    assert_same(f(x, "i16"), np.array([True, False]))
    with pytest.raises(ValueError, match="f: to: the body's 300 does not fit in u8"):
        f(x, "u8")


@pytest.mark.parametrize(
    ("body", "keys", "error", "words"),
    [
        ("sum(x) & 1", {"acc": "f32"}, TypeError, "`&` needs integers, not f32"),
        ("sum(x) >> 1", {"dtype": "f32"}, TypeError, "`>>` needs integers, not f64"),
        ("from_bits(sum(x), f32)", {"acc": "f64"}, TypeError, "`from_bits` needs integers"),
        ("sum(x) < -1", {"acc": "u32"}, ValueError, "-1 does not fit in u32"),
    ],
)
def test_the_accumulator_must_suit_the_body(load, body, keys, error, words):
    f, x = load(body, pattern="reduce", dtypes="[i32]"), np.int32([1, 2])
    assert kl.explain(f, x).launches == 1
    with pytest.raises(error, match=f"f: the accumulator: the body's {words}"):
        f(x, **keys)


@pytest.mark.parametrize("body", ["(x < y) & (T == u8)", "y < w"])
def test_a_number_is_not_used_whole_where_the_width_shows(load, body):
    f = load(body, "[x, y, w: u64]", dtypes="[u8]")
    x, w = np.uint8([1]), np.uint64([2**63])
    assert_same(f(x, 255, w), np.array([True]))
    with pytest.raises(ValueError, match="y: the number does not fit in u8"):
        f(x, 257, w)


def test_next_up_in_an_integer_dtype_adds_one(load):
    f = load("next_up(x, to)", options="{to: dtype}")
    assert_same(f(np.float32([-3, 0, 5, 127]), "i8"), np.int8([-2, 1, 6, 127]))


def test_a_float_that_is_made_from_an_index_need_not_hold_every_index(load):
    x = np.zeros(4096, np.float16)
    x[3] = 2
    assert_same(load("sum(x) * argmax(x)", pattern="reduce")(x), np.float16(6))


def test_simplex_shift_where_the_one_is_lost_in_rounding(load):
    x = np.float32([[2**30, 0, 5], [0.5, 0, 1]])
    assert_same(load("simplex_shift(x)", pattern="reduce")(x, 1), np.float32([2**30, 0.25]))
