"""The norms against PyTorch in f64, within a bound relative to the terms that they add."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy import inf, nan

import kernloom as kl
from tests.numerics import FLOATS, assert_close, assert_same, gaussian, unit
from tests.sampling import sample, without_emulator

DTYPES = ["f16", "bf16", "f32", "f64"]
ROWS, IMAGES = (12, 200), (3, 12, 5, 8)


def double(array):
    return None if array is None else torch.from_numpy(np.array(array, np.float64))


def rows(dtype, seed=0):
    """From rows that eps dominates to rows whose squares overflow f16."""
    spreads = np.geomspace(1e-4, 1e3, ROWS[0])[:, None]
    return gaussian(ROWS, dtype, seed, mean=spreads / 2, std=spreads)


def images(dtype):
    return gaussian(IMAGES, dtype, mean=gaussian((3, 12, 1, 1), seed=9), std=2)


def affine(length, dtype):
    return gaussian(length, dtype, seed=1), gaussian(length, dtype, seed=2)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def centred_terms(x, eps):
    """The size of the terms of (x - mean) / std over the last dimension."""
    return (x.abs() + x.abs().mean(-1, True)) / (x.var(-1, correction=0, keepdim=True) + eps).sqrt()


def affine_terms(size, weight, bias, shape=(-1,)):
    size = size if weight is None else size * double(weight).abs().reshape(shape)
    return (size if bias is None else size + double(bias).abs().reshape(shape)).numpy()


def layer_norm(x, weight=None, bias=None, eps=1e-5):
    """Each reference gives the value and the size of its terms."""
    value = F.layer_norm(double(x), x.shape[-1:], double(weight), double(bias), eps)
    return value.numpy(), affine_terms(centred_terms(double(x), eps), weight, bias)


def rms_norm(x, weight=None, eps=1e-6, weight_offset=0.0):
    normed = F.rms_norm(double(x), x.shape[-1:], eps=eps).numpy()
    weight = 1 if weight is None else weight.astype(np.float64)
    return normed * (weight + weight_offset), abs(normed) * (abs(weight) + abs(weight_offset))


def group_norm(x, num_groups, weight=None, bias=None, eps=1e-5):
    wide = double(x).contiguous()
    grouped = wide.reshape(len(x), num_groups, -1)
    value = F.group_norm(wide, num_groups, double(weight), double(bias), eps)
    size = centred_terms(grouped, eps).reshape(x.shape)
    return value.numpy(), affine_terms(size, weight, bias, (-1, *[1] * (x.ndim - 2)))


def batch_norm(x, mean, var, weight=None, bias=None, eps=1e-5):
    value = F.batch_norm(*map(double, (x, mean, var, weight, bias)), eps=eps)
    size = F.batch_norm(double(x).abs(), -double(mean).abs(), double(var), eps=eps)
    return value.numpy(), affine_terms(size, weight, bias, (-1, *[1] * (x.ndim - 2)))


def run(backend, reference, x, *args, **kwargs):
    result = backend.call(getattr(kl, reference.__name__), x, *args, **kwargs)
    value, size = reference(x, *args, **kwargs)
    assert (result.dtype, result.strides) == (x.dtype, x.strides)
    assert_close(result, value, unit(x.dtype) * size)


def pairs(backend, cpu, emulator):
    """dtypes of x and of the weights."""
    every = [(a, b) for a in DTYPES for b in dict.fromkeys([a, "f32"])]
    every += [("f32", other) for other in FLOATS if other != "f32"] + [("f16", "bf16")]
    return sample(backend, every, [("f32", "f32"), *cpu], emulator)


def statistics(dtype):
    return gaussian(12, dtype, seed=3), np.geomspace(1e-5, 9, 12).astype(FLOATS[dtype])


def test_layer_norm(backend):
    for dtype, other in pairs(backend, [("bf16", "f32"), ("f64", "f64")], [("f32", "f32")]):
        run(backend, layer_norm, rows(dtype), *affine(200, other))
        run(backend, layer_norm, rows(dtype), *affine(200, other), eps=0.3)


def test_rms_norm(backend):
    for dtype, other in pairs(backend, [("f16", "f16"), ("f32", "f64")], [("bf16", "bf16")]):
        weight = gaussian(200, other, seed=1)
        run(backend, rms_norm, rows(dtype), weight)
        run(backend, rms_norm, rows(dtype), weight, eps=0.3, weight_offset=1.0)


def test_group_norm(backend):
    for dtype, other in pairs(backend, [("f16", "f32")], [("bf16", "bf16")]):
        run(backend, group_norm, images(dtype), 4, *affine(12, other))
        run(backend, group_norm, images(dtype), 4, *affine(12, other), eps=0.3)


def test_batch_norm(backend):
    for dtype, other in pairs(backend, [("bf16", "f32")], [("f64", "f64")]):
        run(backend, batch_norm, images(dtype), *statistics(other), *affine(12, other))
        run(backend, batch_norm, images(dtype), *statistics(other), *affine(12, other), eps=0.3)


@without_emulator
def test_weight_and_bias_are_each_optional(backend):
    calls = [
        (layer_norm, rows("f32")),
        (group_norm, images("f32"), 4),
        (batch_norm, images("f32"), *statistics("f32")),
    ]
    for turn, (reference, x, *args) in enumerate(calls):
        weight, bias = affine(200 if reference is layer_norm else 12, "f32")
        choices = [{"bias": bias}, {"weight": weight}, {}]
        for given in sample(backend, choices, [choices[turn]]):
            run(backend, reference, x, *args, **given)
    run(backend, rms_norm, rows("f32"))


def test_channels_last_stays(backend):
    x = channels_last(images("f32"))
    run(backend, group_norm, x, 4, *affine(12, "f32"))
    if backend.name != "emulator":
        run(backend, batch_norm, x, *statistics("f32"), *affine(12, "f32"))


@without_emulator
def test_one_group_and_one_channel_a_group(backend):
    for num_groups in (1, 12):
        run(backend, group_norm, images("f32"), num_groups, *affine(12, "f32"))


@without_emulator
@pytest.mark.parametrize("shape", [(12, 12), (12, 12, 12)])
def test_channels_are_the_second_dimension_at_any_rank(backend, shape):
    run(backend, group_norm, gaussian(shape), 3, *affine(12, "f32"))
    run(backend, batch_norm, gaussian(shape), *statistics("f32"), *affine(12, "f32"))


def test_variance_does_not_cancel(backend):
    x = np.tile(np.float32([40000, 40001, 40002, 40003]), (12, 50))
    expected = (x.astype(np.float64) - 40001.5) / np.sqrt(1.25 + 1e-5)
    result = backend.call(kl.layer_norm, x, np.ones(200, "f4"), np.zeros(200, "f4"))
    assert_close(result, expected, np.spacing(x))  # the mean may be off by its last place


@without_emulator
def test_variance_of_groups_does_not_cancel(backend):
    run(backend, group_norm, images("f32") + np.float32(40000), 4, *affine(12, "f32"))


def test_special_values_stay_in_their_row(backend):
    x, (weight, bias) = gaussian(ROWS), affine(200, "f32")
    x[1, 199], x[3, 0], x[5, [7, 8]], x[7], x[9], x[10, 0] = nan, inf, (inf, -inf), 0, 0.1, 1e6
    run(backend, layer_norm, x, weight, bias)
    if backend.name != "emulator":
        run(backend, rms_norm, x, weight)


@without_emulator
def test_nan_stays_in_its_group_or_element(backend):
    x = images("f32")
    x[1, 4, 2, 3] = nan
    run(backend, group_norm, x, 4, *affine(12, "f32"))
    run(backend, batch_norm, x, *statistics("f32"), *affine(12, "f32"))


def test_empty_arrays(backend):
    for shape in ((0, 200), (2, 0)):
        x = np.zeros(shape, np.float32)
        assert_same(backend.call(kl.layer_norm, x, *affine(shape[1], "f32")), x)
        assert_same(backend.call(kl.rms_norm, x), x)
    for shape in ((0, 12, 5), (2, 12, 0)):
        x = np.zeros(shape, np.float32)
        assert_same(backend.call(kl.group_norm, x, 4), x)
        assert_same(backend.call(kl.batch_norm, x, *statistics("f32")), x)


@without_emulator
def test_out_may_be_the_input(backend):
    x, weights = images("f32"), affine(12, "f32")
    for reference, args in ((group_norm, [4]), (batch_norm, statistics("f32"))):
        out, kernel = backend.put(x.copy()), getattr(kl, reference.__name__)
        assert kernel(out, *map(backend.put, (*args, *weights)), out=out) is out
        value, size = reference(x, *args, *weights)
        assert_close(backend.get(out), value, unit(x.dtype) * size)


@pytest.mark.gpu
def test_offsets_past_32_bits():
    x = torch.zeros((2**23 + 16, 256), dtype=torch.bfloat16, device="cuda")
    x[-1] = 1
    out = torch.full_like(x, 7)
    kl.rms_norm(x, out=out)
    assert torch.equal(out, x)


X, C, W = np.ones((2, 6, 4), "f4"), np.ones(6, "f4"), np.ones(4, "f4")


@pytest.mark.parametrize(
    ("call", "built_in", "message"),
    [
        (lambda: kl.layer_norm(X, C), ValueError, "layer_norm: .*weight"),
        (lambda: kl.layer_norm(X, W, C), ValueError, "layer_norm: .*bias"),
        (lambda: kl.layer_norm(X, C[:, None]), ValueError, "layer_norm: .*weight"),
        (lambda: kl.layer_norm(X.astype("i4")), TypeError, "layer_norm: x"),
        (lambda: kl.rms_norm(X, C), ValueError, "rms_norm: .*weight"),
        (lambda: kl.rms_norm(X, X), ValueError, "rms_norm: .*weight"),
        (lambda: kl.rms_norm(X, W.astype("i4")), TypeError, "rms_norm: .*weight"),
        (lambda: kl.rms_norm(X, torch.ones(4)), TypeError, "rms_norm: "),
        (lambda: kl.group_norm(X, 4), ValueError, "group_norm: .*num_groups"),
        (lambda: kl.group_norm(X, 0), ValueError, "group_norm: .*num_groups"),
        (lambda: kl.group_norm(X, -2), ValueError, "group_norm: .*num_groups"),
        (lambda: kl.group_norm(X, 2, W), ValueError, "group_norm: .*weight"),
        (lambda: kl.group_norm(X, 2, C, C[:2]), ValueError, "group_norm: .*bias"),
        (lambda: kl.group_norm(C, 2), ValueError, r"group_norm: .*\bx\b"),
        (lambda: kl.batch_norm(X, W, C), ValueError, "batch_norm: .*running_mean"),
        (lambda: kl.batch_norm(X, C, W), ValueError, "batch_norm: .*running_var"),
        (lambda: kl.batch_norm(X, C, C, W), ValueError, "batch_norm: .*weight"),
        (lambda: kl.batch_norm(X, C, C, C, W), ValueError, "batch_norm: .*bias"),
        (lambda: kl.batch_norm(C, C, C), ValueError, r"batch_norm: .*\bx\b"),
    ],
)
def test_errors(call, built_in, message):
    with pytest.raises(built_in, match=message) as caught:
        call()
    assert isinstance(caught.value, kl.KernloomError)
