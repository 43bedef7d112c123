"""The softmax family against extended precision."""

import numpy as np
import pytest
import torch
from numpy import inf, nan

import kernloom as kl
from tests.backends import count_changes
from tests.numerics import (
    FLOATS,
    ULPS,
    assert_between,
    assert_close,
    assert_same,
    computing,
    exact,
    gaussian,
    unit,
)
from tests.sampling import gpu_and, sample, without_emulator

NAMES = ["softmax", "log_softmax", "softmin", "sparsemax", "softmax_lse"]


def sparsemax_threshold(shifted, dim):
    """The largest of (the sum of the k largest - 1) / k, over all k."""
    dims = np.atleast_1d(dim) % shifted.ndim
    rows = np.moveaxis(shifted, dims, range(len(dims)))
    rows = rows.reshape(-1, *rows.shape[len(dims) :])
    sums = np.cumsum(-np.sort(-rows, 0), 0)
    thresholds = (sums - 1) / np.ones_like(sums).cumsum(0)
    return np.expand_dims(thresholds.max(0), tuple(dims))


@np.errstate(all="ignore")
def check(name, result, x, dim=-1):
    wide, info = -exact(x) if name == "softmin" else exact(x), computing(x.dtype)
    top = wide.max(dim, keepdims=True)
    shifted = wide - top
    total = np.exp(shifted).sum(dim, keepdims=True)
    if name == "softmax_lse":
        result, lse = result
        value = np.where(np.isinf(top), top, top + np.log(total))
        assert lse.dtype == np.float32
        assert_close(lse, value, unit(lse.dtype) * (1 + abs(value)))

    assert result.dtype == x.dtype
    if name == "log_softmax":
        value = shifted - np.log(total)
        assert_close(result, value, unit(x.dtype) * (1 + abs(value)))
    elif name == "sparsemax":  # exactly 0 outside the support
        excess, slack = shifted - sparsemax_threshold(shifted, dim), ULPS * info.eps
        excess = np.where(np.isnan(total), nan, excess)
        assert_between(result, np.maximum(excess - slack, 0), np.maximum(excess + slack, 0))
    else:
        value = np.exp(shifted) / total
        relative = unit(x.dtype) + 2 * info.eps * np.where(value > 0, -shifted, 0)
        floor = np.where(np.isinf(shifted), 0, 1024 * info.smallest_subnormal)
        assert_close(result, value, relative * value + floor)


def run(backend, name, x, dim=-1):
    check(name, backend.call(getattr(kl, name), x, dim), x, dim)


@pytest.mark.parametrize(
    ("name", "cpu", "emulator"),
    [
        ("softmax", ["f32", "f16", "f8e4m3"], ["f32", "bf16"]),
        ("log_softmax", ["f32", "f64"], ["f32"]),
        ("softmin", ["f32", "f8e5m2"], ["f64"]),
        ("sparsemax", ["f32", "f64"], ["f32"]),
        ("softmax_lse", ["f32", "bf16"], ["f32"]),
    ],
)
def test_dtypes(backend, name, cpu, emulator):
    spreads = np.geomspace(0.01, 8, 12)[:, None]
    for dtype in sample(backend, FLOATS, cpu, emulator):
        run(backend, name, gaussian((12, 200), dtype, mean=1, std=spreads))


def dominated_rows(shape, dtype):
    """Rows whose maximum is 0, first, last or between; the log of their sum; and its error."""
    x = gaussian(shape, dtype, mean=-np.linspace(12, 60, shape[0])[:, None])
    places = np.linspace(0, shape[1] - 1, shape[0]).astype(int)
    x[np.arange(shape[0]), places] = 0
    terms = np.where(x == 0, 0, np.exp(exact(x)))
    slack = (terms * (unit(x.dtype) - 2 * computing(x.dtype).eps * exact(x))).sum(-1)
    return x, places, np.log1p(terms.sum(-1)), slack


def test_a_dominant_element_does_not_round_the_others_away(backend):
    for dtype in sample(backend, ["bf16", "f32", "f64"], ["f32"], ["f32"]):
        x, places, value, slack = dominated_rows((12, 200), dtype)
        assert_close(backend.call(kl.log_softmax, x)[np.arange(12), places], -value, slack)
        assert_close(backend.call(kl.logsumexp, x, 1), value, slack)
        assert_close(backend.call(kl.cross_entropy, x, places, reduction="none"), value, slack)
        if dtype == "f32":
            assert_close(backend.call(kl.softmax_lse, x)[1][:, 0], value, slack)


@gpu_and("emulator")
def test_a_dominant_element_among_those_of_other_threads(backend):
    x, places, value, slack = dominated_rows((12, 4100), "f32")
    variants = ["per_cluster", "multi_cube", "per_cube", "streamed"]
    for variant in sample(backend, variants, [], variants[:2]):
        result = backend.call(kl.log_softmax, x, variant=variant)
        assert_close(result[np.arange(12), places], -value, slack)
    assert_close(backend.call(kl.logsumexp, x.T.copy(), 0), value, slack)


def special_rows():
    x = gaussian((12, 200))
    x[0], x[1, :198], x[2, ::2] = -inf, -inf, -inf
    x[3, 0], x[4, 199], x[5, 77], x[6, [3, 150]] = nan, nan, inf, (inf, -inf)
    x[7], x[8], x[9, 100] = 3e38, -3e38, 1000
    x[10] += 1e6
    x[11] -= 1e4
    return x


def test_infinities_nan_and_large_offsets(backend):
    x = special_rows()
    for name in sample(backend, NAMES, NAMES, [name for name in NAMES if name != "softmin"]):
        run(backend, name, -x if name == "softmin" else x)


@without_emulator
def test_special_values_are_those_of_pytorch(backend):
    x = special_rows()
    for name in ("softmax", "log_softmax"):
        result = backend.call(getattr(kl, name), x)
        expected = getattr(torch, name)(torch.from_numpy(x).double(), -1).numpy()
        for is_special in (np.isnan, np.isneginf):
            assert_same(is_special(result), is_special(expected))


def test_a_long_run_of_minus_infinity(backend):
    x, expected = np.full((3, 4098), -inf, np.float32), np.zeros((3, 4098), np.float32)
    x[0, -2:], x[1, :2] = 0, 0
    expected[0, -2:], expected[1, :2], expected[2] = 0.5, 0.5, nan
    assert_same(backend.call(kl.softmax, x), expected)


@without_emulator
def test_a_sum_beyond_the_range_of_f16(backend):
    x = np.zeros(1 << 17, np.float16)
    assert_same(backend.call(kl.softmax, x), np.full_like(x, 2**-17))


@without_emulator
def test_sparsemax_known_answers(backend):
    x, expected = np.full((12, 200), -5, np.float32), np.zeros((12, 200))
    x[0, :3], expected[0, :3] = (1, 0.5, 0), (0.75, 0.25, 0)
    x[1, 7], expected[1, 7] = -4, 1
    x[2, [0, 199]], expected[2, [0, 199]] = 1e8, 0.5
    expected[3:] = 1 / 200
    assert_close(backend.call(kl.sparsemax, x), expected, unit(x.dtype) * expected)


def test_sparsemax_of_rows_that_shed_their_support_slowly(backend):
    """Dropping what lies below the last threshold takes many rounds on these."""
    steps = np.linspace(0, 1, 200)
    rows = [-(steps**power) for power in (0.1, 0.5, 1, 2, 8, 30)]
    rows += [-(ratio ** (199 * steps)) for ratio in (0.01, 0.1, 0.3, 0.5, 0.8, 0.95)]
    run(backend, "sparsemax", np.float32(rows))


@without_emulator
@pytest.mark.parametrize(
    ("name", "dim"),
    [("softmax", 0), ("log_softmax", -2), ("softmax_lse", (2, 0)), ("sparsemax", (1, 2))],
)
def test_other_dims(backend, name, dim):
    run(backend, name, gaussian((12, 10, 20), std=2), dim)


@without_emulator
def test_a_single_element(backend):
    for shape in ((), (3, 1)):
        x = np.full(shape, -7, np.float32)
        assert_same(backend.call(kl.softmax, x), np.ones_like(x))


@pytest.mark.parametrize("shape", [(0, 200), (2, 0)])
def test_empty_arrays(backend, shape):
    x = np.zeros(shape, np.float32)
    for name in NAMES[:-1]:
        assert_same(backend.call(getattr(kl, name), x), x)
    result, lse = backend.call(kl.softmax_lse, x)
    assert_same(result, x)
    assert_same(lse, np.full((shape[0], 1), -inf, np.float32))


def test_out_may_be_the_input(backend):
    x = gaussian((12, 200))
    out = backend.put(x.copy()), backend.put(np.zeros((12, 1), np.float32))
    assert kl.explain(kl.softmax_lse, out[0], out=out).workspace_bytes == 0
    result = kl.softmax_lse(out[0], out=out)
    assert result[0] is out[0] and result[1] is out[1]
    check("softmax_lse", tuple(map(backend.get, out)), x)


@pytest.mark.gpu
def test_repeated_calls_give_the_same_bits():
    x = torch.from_numpy(gaussian((1024, 4096), std=3)).cuda()
    first = kl.softmax(x)
    check("softmax", first.cpu().numpy(), x.cpu().numpy())
    assert count_changes(lambda: kl.softmax(x), first) == 0


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "built_in", "message"),
    [
        (lambda: kl.softmax(X, 2), IndexError, "softmax: dim"),
        (lambda: kl.log_softmax(X, -3), IndexError, "log_softmax: dim"),
        (lambda: kl.softmin(X, (1, -1)), ValueError, "softmin: dim"),
        (lambda: kl.sparsemax(X, 1.0), TypeError, "sparsemax: dim"),
        (lambda: kl.softmax(X.astype("i4")), TypeError, "softmax: x.*i32"),
        (lambda: kl.softmax(X, out=np.empty((2, 1), "f4")), ValueError, "softmax: out"),
        (lambda: kl.softmax_lse(X, out=X.copy()), TypeError, "softmax_lse: out"),
    ],
)
def test_errors(call, built_in, message):
    with pytest.raises(built_in, match=message) as caught:
        call()
    assert isinstance(caught.value, kl.KernloomError)
