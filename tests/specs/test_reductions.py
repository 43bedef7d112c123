"""Every reduction in every dtype and variant. docs/kernels.md states these bounds."""

from itertools import chain, product

import numpy as np
import pytest

import kernloom as kl
from kernloom.runtime.inspection import record_of
from tests.backends import HAS_GPU
from tests.numerics import (
    EXACT,
    NUMPY,
    assert_close,
    assert_same,
    bf16,
    exact,
    is_float,
    random_values,
)
from tests.sampling import (
    MINIFLOATS,
    SIGNED,
    UNSIGNED,
    hosts_in_turn,
    in_turn,
    one_host,
    sampled,
    taking_turns,
)

NAMES = [
    "sum",
    "prod",
    "mean",
    "max",
    "min",
    "maxabs",
    "argmax",
    "argmin",
    "var",
    "std",
    "logsumexp",
]
VARIANTS = ("per_unit", "per_plane", "per_cube", "multi_cube")
ULPS = 16

ACCUMULATORS = {"i8": "i32", "i16": "i32", "u8": "u32", "u16": "u32", "bool": "i64"}
PAIRS = [
    (name, dtype)
    for name in NAMES
    if hasattr(kl, name)
    for dtype in record_of(getattr(kl, name)).dtypes
]
# For these the width matters: to the accumulator, the lowest value and its magnitude.
BY_WIDTH = ("sum", "maxabs", "argmax")
HOST_PAIRS = taking_turns(PAIRS, in_full=BY_WIDTH)
if not HAS_GPU:  # test_every_variant has f32
    KINDS = ((*MINIFLOATS, "f32", "f64"), (*SIGNED, *UNSIGNED, "bool"))
    HOST_PAIRS = taking_turns(PAIRS, KINDS, in_full=BY_WIDTH)


def data(name, dtype, shape):
    rng = np.random.default_rng(1)
    if not is_float(dtype):
        x = random_values(dtype, np.prod(shape)).reshape(shape)
        return x | dtype.type(1) if name == "prod" and dtype != np.bool_ else x  # or all would be 0
    x = rng.standard_normal(shape)
    return (np.sign(x) * np.exp(x / 30) if name == "prod" else 3 * x + 1).astype(dtype)


@np.errstate(all="ignore")
def check(name, dtype, result, x, dim):
    wide = exact(x)
    count = x.size // np.size(wide.sum(dim))
    if name in ("argmax", "argmin"):
        return assert_same(result, getattr(np, name)(wide, dim).astype(np.int64))
    if name in ("max", "min", "maxabs"):
        value = np.max(abs(wide), dim) if name == "maxabs" else getattr(np, name)(wide, dim)
        if name == "maxabs" and not is_float(x.dtype):
            value = np.minimum(value, EXACT(np.iinfo(x.dtype).max))
        assert result.dtype == x.dtype
        return np.testing.assert_array_equal(exact(result), value)
    if name in ("sum", "prod") and not is_float(x.dtype):
        return assert_same(result, getattr(np, name)(x, dim, NUMPY[ACCUMULATORS.get(dtype, dtype)]))

    assert result.dtype == (x.dtype if is_float(x.dtype) else np.float32)
    unit = ULPS * np.finfo(np.float64 if dtype == "f64" else np.float32).eps
    if name in ("sum", "mean"):
        value, size = getattr(np, name)(wide, dim), getattr(np, name)(abs(wide), dim)
    elif name == "prod":
        value = wide.prod(dim)
        size = abs(value) * count / ULPS
    elif name == "logsumexp":
        value = np.logaddexp.reduce(wide.ravel() if dim is None else wide, dim or 0)
        size, unit = 1 + abs(value), unit if result.itemsize >= 4 else 1e-4
    else:
        value = size = getattr(np, name)(wide, dim, ddof=1)
    return assert_close(result, value, unit * size)


def test_every_reduction_is_listed():
    records = [record_of(getattr(kl, name)) for name in kl.generated.__all__]
    listed = {record.name for record in records if record.family.name == "reduction"}
    assert listed - {"topk"} == {name for name, _ in PAIRS}


@sampled("name, dtype", PAIRS, on_hosts=HOST_PAIRS)
def test_every_dtype(backend, name, dtype):
    x = data(name, NUMPY[dtype], (48, 208))
    for dim in in_turn((0, 1), NAMES.index(name) + list(NUMPY).index(dtype) // 2):
        check(name, dtype, backend.call(getattr(kl, name), x, dim), x, dim)


@sampled("variant, name", product(VARIANTS, NAMES))
def test_every_variant(backend, name, variant):
    turn = NAMES.index(name) + VARIANTS.index(variant) // 2
    if backend.name == "cpu":
        variant = None  # the fast CPU splits long rows by itself
    x = data(name, NUMPY["f32"], (1100, 52))
    for array, dim in in_turn(((x, 0), (np.ascontiguousarray(x.T[:, 1:]), 1)), turn):
        check(name, "f32", backend.call(getattr(kl, name), array, dim, variant=variant), array, dim)


@hosts_in_turn("name", ["sum", "argmin", "logsumexp", "var"])
def test_a_long_row(backend, name):
    x = data(name, NUMPY["bf16"], (300_001,))
    check(name, "bf16", backend.call(getattr(kl, name), x), x, None)


def test_variants_are_different_code():
    x = np.ones((64, 4096), np.float32)
    plans = [kl.explain(kl.sum, x, 1, variant=variant) for variant in VARIANTS]
    assert kl.variants(kl.sum) == [plan.variant for plan in plans] == list(VARIANTS)
    assert len({plan.source for plan in plans}) == 4
    assert [plan.launches for plan in plans] == [1, 1, 1, 2]


@pytest.mark.parametrize("variant", [None, *VARIANTS])
@pytest.mark.parametrize("dim", [0, 1])
def test_nan_wins_and_ties_go_to_the_lowest_index(backend, variant, dim):
    rows = np.zeros((52, 1099), np.float32)
    rows[0, [700, 33, 1098]] = np.nan
    rows[0, 2], rows[1, [1050, 513]], rows[2, [1098, 1097]] = np.inf, 5, -5
    rows[3], rows[4] = -np.inf, np.inf
    x = rows if dim else np.ascontiguousarray(rows.T)
    turn = [None, *VARIANTS].index(variant) + dim
    for name in chain(*in_turn([("argmax", "min"), ("argmin", "max")], turn)):
        assert_same(
            backend.call(getattr(kl, name), x, dim, variant=variant), getattr(np, name)(x, dim)
        )


def test_logsumexp_of_infinities(backend):
    x = np.full((5, 4098), -np.inf, np.float32)
    x[1, -2:], x[2, 7], x[3, [5, 4000]], x[4] = 0, np.nan, np.inf, 1e30
    assert_close(
        backend.call(kl.logsumexp, x, 1), [-np.inf, np.log(2), np.nan, np.inf, x[4, 0]], 2e-7
    )


def test_variance_does_not_cancel(backend):
    assert_close(
        backend.call(kl.var, np.float32([40000, 40001, 40002, 40003]), correction=0), 1.25, 1e-6
    )
    assert_same(backend.call(kl.var, np.full(5000, 3e38, np.float32)), np.float32(0))
    outlier = np.float32([1e6, *np.random.default_rng(0).standard_normal(4999)])
    check("var", "f32", backend.call(kl.var, outlier), outlier, None)
    assert np.isnan(backend.call(kl.std, np.float32([3])))


@one_host("cpu")
def test_means_neither_narrow_nor_wrap(backend):
    assert_same(backend.call(kl.mean, np.full(1000, 100, np.float16)), np.float16(100))
    assert_same(backend.call(kl.mean, np.full(1000, 2**62, np.int64)), np.float32(2**62))
    assert_same(
        backend.call(kl.mean, np.full(1000, 2**31 - 1, np.int32), dtype="f64"),
        np.float64(2**31 - 1),
    )


@one_host("emulator")
def test_an_empty_axis(backend):
    x = np.zeros((2, 0), np.float32)
    for name, value in (
        ("sum", 0),
        ("prod", 1),
        ("mean", np.nan),
        ("var", np.nan),
        ("logsumexp", -np.inf),
    ):
        assert_same(backend.call(getattr(kl, name), x, dim=1), np.float32([value, value]))
    for name in ("max", "min", "maxabs", "argmax", "argmin"):
        with pytest.raises(IndexError, match=f"{name}: dim has size 0"):
            backend.call(getattr(kl, name), x, dim=1)
        assert backend.call(getattr(kl, name), x, dim=0).shape == (0,)


@one_host("cpu")
def test_acc_and_dtype(backend):
    large = np.full(4, 2**30, np.int32)
    assert_same(backend.call(kl.sum, large), np.int32(0))
    assert_same(backend.call(kl.sum, large, acc="i64"), np.int64(2**32))
    assert_same(backend.call(kl.sum, large, dtype="i64"), np.int64(2**32))
    assert_same(backend.call(kl.sum, large, dtype="f32"), np.float32(2**32))

    cancelling = np.float32([2**30, 1, 2**29, -(2**30), 1, -(2**29)])
    assert_same(backend.call(kl.sum, cancelling, acc="f64"), np.float32(2))
    assert_same(backend.call(kl.sum, cancelling, dtype=np.float64), np.float64(2))

    uneven = np.array([256, 1], bf16)
    assert_same(backend.call(kl.sum, uneven, dtype="f32"), np.float32(257))
    assert_same(backend.call(kl.sum, uneven, acc="bf16", dtype="f32"), np.float32(256))
    assert_same(backend.call(kl.argmin, uneven, dtype="i32"), np.int32(1))
    with pytest.raises(ValueError, match="i8 cannot hold an index below 300"):
        backend.call(kl.argmax, np.zeros(300, np.float32), dtype="i8")
    with pytest.raises(ValueError, match="bf16 cannot hold an index below 300"):
        backend.call(kl.argmax, np.zeros(300, np.float32), dtype="bf16")


def test_integers_keep_their_low_digits_for_a_float_result(backend):
    close = np.int32([1, 2, 3]) + 10**9
    assert_same(backend.call(kl.var, close, dtype="f32"), np.float32(1))
    assert_same(backend.call(kl.sum, np.int32([2**30 + 1, -(2**30)]), dtype="f32"), np.float32(1))


@pytest.mark.parametrize("length", [3, 7, 8, 5000])
def test_a_variance_that_overflows_is_infinite(backend, length):
    x = np.zeros((4, length), np.float32)
    x[0, 0], x[1, :2], x[2, 1], x[3, 1] = 1e22, (1e22, -1e22), np.inf, np.nan
    expected = np.float32([np.inf, np.inf, np.nan, np.nan])
    assert_same(backend.call(kl.var, x, 1), expected)
    assert_same(backend.call(kl.var, x.T.copy(), 0), expected)
    assert_close(backend.call(kl.std, x[0], acc="f64"), x[0].astype("f8").std(ddof=1), 1e15)


def test_rounding_errors_of_one_sign_do_not_pile_up(backend):
    x = np.full((300_000, 2), 0.1, np.float32)
    exact = 300_000 * float(x[0, 0])
    bound = 16 * np.finfo(np.float32).eps * exact
    assert_close(backend.call(kl.sum, x, 0), [exact, exact], bound)
    for row in (x[:, 0], x[:, 0].copy()):
        assert_close(backend.call(kl.sum, row), exact, bound)
