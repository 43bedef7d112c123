"""The fused family against PyTorch and SciPy in f64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy import inf, nan
from scipy import special

import kernloom as kl
from tests.numerics import assert_close, assert_same, computing, gaussian, unit
from tests.sampling import one_in, sample, without_emulator
from tests.specs.test_normalization import DTYPES, ROWS, double, rms_norm, rows
from tests.specs.test_random import HIGHEST, LOWEST, SEED, unit_uniform

REDUCTIONS = ["none", "sum", "mean"]


def check_add_rms_norm(results, x, residual, weight=None, **options):
    normed, total = results
    wide = x.astype(np.float64) + residual.astype(np.float64)
    value, size = rms_norm(wide, weight, **options)
    assert normed.dtype == x.dtype
    assert_close(normed, value, unit(x.dtype) * size)
    with np.errstate(over="ignore"):
        assert_same(total, wide.astype(x.dtype))


def test_add_rms_norm(backend):
    for dtype in sample(backend, DTYPES, one_in(2, ["f32", "f16"]), ["bf16"]):
        arrays = rows(dtype), rows(dtype, seed=5), gaussian(200, dtype, seed=1)
        for options in ({}, {"eps": 0.3}):
            results = backend.call(kl.add_rms_norm, *arrays, **options)
            check_add_rms_norm(results, *arrays, **options)


@without_emulator
def test_add_rms_norm_of_a_sum_that_overflows_f16(backend):
    x = np.full(ROWS, 60000, np.float16)
    normed, total = backend.call(kl.add_rms_norm, x, x)
    assert_same(normed, np.ones_like(x))
    assert_same(total, np.full_like(x, inf))


@without_emulator
def test_add_rms_norm_in_place(backend):
    arrays = rows("f32"), rows("f32", seed=5), gaussian(200, seed=1)
    x, residual, weight = (backend.put(array.copy()) for array in arrays)
    assert kl.explain(kl.add_rms_norm, x, residual, weight, out=(x, residual)).workspace_bytes == 0
    kl.add_rms_norm(x, residual, weight, out=(x, residual))
    check_add_rms_norm((backend.get(x), backend.get(residual)), *arrays)


def check_gelu(result, z, factor, approximate):
    """As for `gelu` itself, the bound is for an input that is off by a few units."""

    def gelu(z):
        if approximate == "none":
            return z * special.ndtr(z)
        return z * special.expit(np.sqrt(8 / np.pi) * (z + 0.044715 * z**3))

    sensitivity = abs(gelu(z * (1 + 1e-6)) - gelu(z)) / 1e-6
    error = unit(result.dtype) * abs(gelu(z)) + 4 * computing(result.dtype).eps * sensitivity
    assert_close(result, gelu(z) * factor, error * abs(factor))


@pytest.mark.parametrize(
    ("options", "cpu", "emulator"),
    [({}, ["f32"], ["f16"]), ({"approximate": "tanh"}, ["bf16"], ["f32"])],
)
def test_geglu(backend, options, cpu, emulator):
    for dtype in sample(backend, DTYPES, cpu, emulator):
        gate, up = gaussian(ROWS, dtype, std=2), gaussian(ROWS, dtype, seed=1, std=3)
        gate[0, 0], up[0, 1] = nan, nan
        result = backend.call(kl.geglu, gate, up, **options)
        assert result.dtype == gate.dtype
        check_gelu(result, gate.astype("f8"), up.astype("f8"), options.get("approximate", "none"))


@without_emulator
@pytest.mark.parametrize(("options", "cpu"), [({}, ["bf16"]), ({"approximate": "tanh"}, ["f64"])])
def test_bias_gelu(backend, options, cpu):
    for dtype in sample(backend, DTYPES, cpu):
        x, bias = gaussian(ROWS, dtype, std=1.5), gaussian(200, dtype, seed=1)
        x[0, 0], x[0, 1], bias[2] = 1000, -1000, nan
        result = backend.call(kl.bias_gelu, x, bias, **options)
        assert result.dtype == x.dtype
        check_gelu(
            result, x.astype("f8") + bias.astype("f8"), 1, options.get("approximate", "none")
        )


def labels(shape=12, classes=200):
    return np.random.default_rng(2).integers(0, classes, shape)


def run_cross_entropy(backend, x, target, weight=None, **options):
    """A row's bound is relative to 1 plus its loss. Equal logits give each row a loss of log C."""
    result = backend.call(kl.cross_entropy, x, target, weight, **options)
    value, flat = (
        F.cross_entropy(double(logits), torch.tensor(target).long(), double(weight), **options)
        for logits in (x, np.zeros(x.shape))
    )
    size = value + flat / np.log(x.shape[min(1, x.ndim - 1)])
    assert result.dtype == x.dtype
    assert_close(result, value.numpy(), unit(x.dtype) * size.numpy())


def test_cross_entropy(backend):
    target = labels()
    target[:3] = 0, 199, -100
    for dtype in sample(backend, DTYPES, ["f32", "f64"], ["f32"]):
        x = gaussian(ROWS, dtype, std=3)
        run_cross_entropy(backend, x, target)
        for reduction in sample(backend, REDUCTIONS, REDUCTIONS if dtype == "f32" else []):
            run_cross_entropy(backend, x, target, reduction=reduction, label_smoothing=0.2)


@without_emulator
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_cross_entropy_with_class_weights(backend, reduction):
    target = labels()
    target[[0, 5]] = 7
    for dtype in sample(backend, DTYPES, ["f32"]):
        x, weight = gaussian(ROWS, dtype, std=3), abs(gaussian(200, dtype, seed=1))
        weight[target[1]] = 0
        for smoothing in (0.0, 0.2, 1.0):
            options = {"ignore_index": 7, "reduction": reduction, "label_smoothing": smoothing}
            run_cross_entropy(backend, x, target, weight, **options)


@without_emulator
@pytest.mark.parametrize("shape", [(200,), (3, 20, 5, 20)])
def test_cross_entropy_takes_classes_where_pytorch_does(backend, shape):
    target = np.array(labels(shape[:1] + shape[2:] if len(shape) > 1 else (), 20))
    run_cross_entropy(backend, gaussian(shape, std=3), target, reduction="none")


def test_cross_entropy_of_special_values(backend):
    x, target = gaussian(ROWS), np.full(12, 5)
    x[0, 6:], x[1, 5], x[2], x[3, 199], x[4, 0] = -inf, -inf, -inf, nan, inf
    x[5], x[6], target[5:7] = nan, -inf, -100
    x[7, 5], x[8, 5] = 1000, -1000
    x[9] += 1e4
    x[10], x[11] = np.finfo(x.dtype).min, 3e38
    weight = abs(gaussian(200, seed=1))
    run_cross_entropy(backend, x, target, reduction="none")
    run_cross_entropy(backend, x, target, weight, reduction="none", label_smoothing=0.2)


@without_emulator
def test_cross_entropy_of_no_targets(backend):
    for count in (0, 12):
        x, target = gaussian((count, 200)), np.full(count, -100)
        for reduction, expected in (("none", np.zeros(count)), ("sum", 0), ("mean", nan)):
            result = backend.call(kl.cross_entropy, x, target, reduction=reduction)
            assert_same(result, np.float32(expected))


@without_emulator
def test_cross_entropy_mean_does_not_narrow_its_sum(backend):
    run_cross_entropy(backend, gaussian((70_000, 4), "f16"), labels(70_000, 4))


@without_emulator
def test_ignore_index_is_not_wrapped_to_the_targets(backend):
    target = labels().astype(np.uint8)
    target[0] = 256 - 100
    run_cross_entropy(backend, gaussian(ROWS), target, reduction="none")


@pytest.mark.parametrize("bad", [200, -1, 2**32 + 1, -(2**63)])
def test_a_bad_target_is_an_index_error(backend, bad):
    x, target = gaussian(ROWS), labels()
    target[11] = bad
    with pytest.raises(IndexError, match="cross_entropy") as caught:
        backend.call(kl.cross_entropy, x, target, reduction="none")
        kl.synchronize()
    assert isinstance(caught.value, kl.KernloomError)
    run_cross_entropy(backend, x, target, ignore_index=bad, reduction="none")
    kl.synchronize()


def dropout(x, p, seed, offset=0):
    keep = unit_uniform(x.shape, seed, offset) >= p
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64) * np.where(keep, 1 / (1 - p) if p < 1 else 0, 0)


def check_dropout(result, x, p, seed, offset=0):
    """Two units, and what rounding p costs in 1 - p."""
    value = dropout(x, p, seed, offset)
    assert result.dtype == x.dtype
    assert_close(result, value, computing(x.dtype).eps * (2 + p / (1 - p)) * abs(value))


def test_dropout(backend):
    for dtype in sample(backend, DTYPES, one_in(2, ["f32", "f16", "f64"]), ["bf16"]):
        x = gaussian(ROWS, dtype)
        x[0, :20], x[1, :20] = nan, inf
        check_dropout(backend.call(kl.dropout, x, seed=SEED), x, 0.5, SEED)
        for p, offset in ((0.1, 1), (0.9, 2**34 - 1002)):
            result = backend.call(kl.dropout, x, p, seed=SEED, offset=offset)
            check_dropout(result, x, p, SEED, offset)


@without_emulator
def test_dropout_at_its_endpoints(backend):
    x = gaussian(ROWS)
    assert_same(backend.call(kl.dropout, x, 0, seed=0, offset=LOWEST - 3), x)
    assert_same(backend.call(kl.dropout, x, 1, seed=0, offset=HIGHEST - 1), np.zeros_like(x))


def test_dropout_counts_positions_in_row_major_order(backend):
    transposed, broadcast = gaussian((200, 12)).T, np.broadcast_to(gaussian(200), ROWS)
    for x in sample(backend, [transposed, broadcast], [transposed, broadcast], [transposed]):
        check_dropout(backend.call(kl.dropout, x, 0.3, seed=SEED, offset=2), x, 0.3, SEED, 2)


@without_emulator
def test_dropout_in_place_with_a_seed_array(backend):
    x = gaussian(ROWS)
    out, seed = backend.put(x.copy()), backend.put(np.array([2**40 + 1]))
    assert kl.dropout(out, 0.3, seed=seed, out=out) is out
    check_dropout(backend.get(out), x, 0.3, 2**40 + 1)


X, T = np.ones((2, 3), np.float32), np.zeros(2, np.int64)


@pytest.mark.parametrize(
    ("call", "built_in", "message"),
    [
        (lambda: kl.add_rms_norm(X, X.T), ValueError, "add_rms_norm: .*residual"),
        (lambda: kl.add_rms_norm(X, X, X[0, :2]), ValueError, "add_rms_norm: .*weight"),
        (lambda: kl.geglu(X, X, "tan"), ValueError, "geglu: approximate"),
        (lambda: kl.bias_gelu(X, X[0, :2]), ValueError, "bias_gelu: .*bias"),
        (lambda: kl.cross_entropy(X, X[:, 0]), TypeError, "cross_entropy: .*target"),
        (lambda: kl.cross_entropy(X, T[:1]), ValueError, "cross_entropy: .*target"),
        (lambda: kl.cross_entropy(X, T[:, None]), ValueError, "cross_entropy: .*target"),
        (lambda: kl.cross_entropy(X, T, X[0, :2]), ValueError, "cross_entropy: .*weight"),
        (lambda: kl.cross_entropy(X, T, reduction="avg"), ValueError, "cross_entropy: .*reduction"),
        (lambda: kl.cross_entropy(X, T, label_smoothing=2), ValueError, "label_smoothing"),
        (lambda: kl.cross_entropy(X, T, label_smoothing=-1), ValueError, "label_smoothing"),
        (lambda: kl.cross_entropy(X[:, :0], T), IndexError, "cross_entropy"),
        (lambda: kl.dropout(X, 1.1, seed=0), ValueError, r"dropout: .*\bp\b"),
        (lambda: kl.dropout(X, -0.1, seed=0), ValueError, r"dropout: .*\bp\b"),
        (lambda: kl.dropout(X, seed=-1), ValueError, "dropout: .*seed"),
        (lambda: kl.dropout(T, seed=0), TypeError, "dropout: x"),
    ],
)
def test_errors(call, built_in, message):
    with pytest.raises(built_in, match=message) as caught:
        call()
    assert isinstance(caught.value, kl.KernloomError)
