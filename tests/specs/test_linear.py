"""linear with a dense weight: its bias, residual and activation."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import erfc, expit

import kernloom as kl
from tests.backends import assert_refused
from tests.numerics import NUMPY, assert_close, assert_same, bf16, exact, gaussian, unit
from tests.products import (
    assert_close_on_gpu,
    assert_product,
    assert_replays,
    integers,
    on_gpu,
    shared_out,
    sum_error,
    wide_product,
)
from tests.runtime.layouts import LAYOUTS, laid_out
from tests.sampling import gpu_and, sampled, without_emulator

M, N, K = 72, 88, 104
ACTIVATIONS = {
    "gelu": lambda y: y * erfc(-y / np.sqrt(2)) / 2,
    "silu": lambda y: y * expit(y),
    "relu": lambda y: np.maximum(y, 0),
    "leaky_relu": lambda y: np.where(y > 0, y, 0.01 * y),
    "tanh": np.tanh,
}
STEEPEST = 1.13  # gelu's greatest slope, and so the most that any of them magnifies an error


def layer(dtype, rows=(M,), n=N, k=K, fill=integers):
    """x, weight, bias and residual."""
    shapes = [(*rows, k), (n, k), (n,), (*rows, n)]
    return [fill(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def affine(x, weight, *added):
    """The sum before the activation, and the sum of its terms' magnitudes."""
    value, size = wide_product(x, weight.T)
    for term in (exact(np.asarray(term)) for term in added if term is not None):
        value, size = value + term, size + abs(term)
    return value, size


def check(backend, x, weight, bias=None, residual=None, **options):
    result = backend.call(kl.linear, x, weight, bias, residual=residual, **options)
    assert result.dtype == (NUMPY[options["dtype"]] if "dtype" in options else x.dtype)
    assert_close(result, affine(x, weight, bias, residual)[0])


@sampled("has_bias, has_residual", [(True, True), (True, False), (False, True), (False, False)], 3)
def test_bias_and_residual_are_each_optional(backend, has_bias, has_residual):
    x, weight, bias, residual = layer("bf16")
    check(backend, x, weight, bias if has_bias else None, residual if has_residual else None)


@sampled("precision", ["f32", "f16", "f64", "tf32", "bf16"], 4)
def test_every_float(backend, precision):
    dtype, tf32 = precision.replace("tf32", "f32"), precision == "tf32"
    x, weight, bias, residual = layer(dtype, fill=gaussian)
    result = backend.call(kl.linear, x, weight, bias, residual=residual, tf32=tf32)
    value, size = affine(x, weight, bias, residual)
    assert result.dtype == x.dtype
    assert_close(result, value, sum_error(dtype, K, tf32) * size)


@without_emulator
def test_bytes_give_32_bits(backend):
    x, weight, _, _ = layer("i8")
    result = backend.call(kl.linear, x * np.int8(30), weight)
    assert result.dtype == np.int32
    assert_product(result, x * np.int8(30), weight.T)


@gpu_and("emulator")
def test_dtype_picks_the_result(backend):
    check(backend, *layer("bf16"), dtype="f32")


@shared_out("rows", rows := [(), (1,), (5,), (3, 24), (2, 3, 7), (0,)], rows, [(5,), (3, 24)])
def test_x_has_any_rank(backend, rows):
    check(backend, *layer("bf16", rows))


@gpu_and("emulator")
def test_odd_sizes(backend):
    check(backend, *layer("bf16", (67,), 131, 77))


@gpu_and("cpu")
def test_a_number_for_the_bias(backend):
    x, weight, _, _ = layer("f32")
    for bias in (2.5, -3, np.float32(0.25)):
        check(backend, x, weight, bias)


@sampled("shape", [(N,), (24, 1), (24, N), (3, 1, N), (3, 1, 1), ()], 5)
def test_the_residual_broadcasts(backend, shape):
    x, weight, bias, _ = layer("bf16", (3, 24))
    check(backend, x, weight, bias, np.asarray(integers(shape, "bf16", 5)))


@sampled("layout", LAYOUTS[1:], 5)
def test_any_layout(backend, layout):
    check(backend, *(laid_out(array, layout) for array in layer("f16")))


def test_the_result_is_rounded_once(backend):
    """257 is not a bf16, and neither is 129.5."""
    x, weight, bias, residual = layer("bf16", fill=lambda shape, dtype, seed: np.zeros(shape, bf16))
    x[:, 0], x[:, -1], weight[:], bias[:], residual[:] = 256, 1, 1, -127.5, -129
    result = backend.call(kl.linear, x, weight, bias, residual=residual)
    assert_same(result, np.full((M, N), 0.5, bf16))


@sampled("name, dtype", product(ACTIVATIONS, ["bf16", "f32"]), 7)
def test_the_activation_comes_last(backend, name, dtype):
    x, weight, bias, residual = layer(dtype, fill=gaussian)
    weight = (weight / 8).astype(x.dtype)
    value, size = affine(x, weight, bias, residual)
    value = ACTIVATIONS[name](value.astype(np.float64))
    error = STEEPEST * sum_error(dtype, K) * size + unit(x.dtype) * abs(value)
    for activation in (getattr(kl, name), name):
        result = backend.call(kl.linear, x, weight, bias, residual=residual, activation=activation)
        assert_close(result, value, error)


@gpu_and("cpu")
def test_a_users_activation_takes_its_defaults(backend, write_spec):
    """Two kernels of one name are two activations, and neither is the built-in of that name."""
    text = """
        relu:
          pattern: map
          inputs: [x]
          params: {floor: %d}
          options: {mode: [doubled, plain]}
          body: maximum(x, floor) * (2 if mode == "doubled" else 1)
    """
    x, weight, bias, _ = layer("f32")
    value = affine(x, weight, bias)[0]
    for floor in (3, -5):
        mine = kl.load(write_spec(text % floor)).relu
        result = backend.call(kl.linear, x, weight, bias, activation=mine)
        assert_close(result, 2 * np.maximum(value, floor))


@gpu_and("emulator")
def test_a_split_sum_gets_its_epilogue_once(backend):
    x, weight, bias, residual = layer("bf16", (32,), 32, 8192)
    result = backend.call(kl.linear, x, weight, bias, residual=residual, activation="relu")
    assert_close(result, np.maximum(affine(x, weight, bias, residual)[0], 0))


def test_an_inner_size_of_0_gives_the_bias(backend):
    x, weight, bias, _ = layer("f32", (2,), 3, 0)
    assert_same(backend.call(kl.linear, x, weight, bias), np.stack([bias, bias]))


def test_nan_stays_in_its_row_column_or_element(backend):
    x, weight, bias, residual = layer("bf16")
    x[3, -1], bias[5], bias[-1], residual[-1, 0] = np.nan, np.nan, np.inf, np.nan
    check(backend, x, weight, bias, residual)


@pytest.mark.parametrize("target", [0, 3])
def test_out_may_be_x_or_the_residual(backend, target):
    arrays = layer("bf16", (272,), 272, 272)
    x, weight, bias, residual = given = [backend.put(array.copy()) for array in arrays]
    assert kl.linear(x, weight, bias, residual=residual, out=given[target]) is given[target]
    assert_close(backend.get(given[target]), affine(*arrays)[0])


@without_emulator
def test_out_may_hold_the_bias_and_a_shifted_residual(backend):
    x, weight, _, _ = layer("bf16", (272,), 272, 272)
    before = integers((273, 272), "bf16", 7)
    memory = backend.put(before.copy())
    kl.linear(backend.put(x), backend.put(weight), memory[1], residual=memory[:-1], out=memory[1:])
    assert_close(backend.get(memory)[1:], affine(x, weight, before[1], before[:-1])[0])


X, WEIGHT, BIAS, RESIDUAL = layer("f32", (2,), 3, 5)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "word"),
    [
        ((X, WEIGHT.T), {}, ValueError, r"x\b.*\bweight"),
        ((X[:, :1], WEIGHT), {}, ValueError, r"x\b.*\bweight"),
        ((np.array(1, np.float32), WEIGHT), {}, ValueError, r"x\b"),
        ((X, None), {}, TypeError, "weight"),
        ((X, WEIGHT, BIAS[:2]), {}, ValueError, "bias"),
        ((X, WEIGHT, "1"), {}, TypeError, "bias"),
        ((X, WEIGHT), {"residual": RESIDUAL.T}, ValueError, "residual"),
        ((X, WEIGHT), {"out": RESIDUAL.T.copy()}, ValueError, "out"),
    ],
)
def test_bad_arguments(args, kwargs, error, word):
    assert_refused("linear", args, kwargs, error, word)


@pytest.mark.parametrize(
    "activation",
    [
        lambda: kl.swiglu,
        lambda: kl.sum,
        lambda: kl.softmax,
        lambda: kl.transpose,
        lambda: "add",
        lambda: "gleu",
        lambda: np.tanh,
        lambda: lambda y: y,
        lambda: [kl.relu],
        lambda: 1,
    ],
)
def test_only_a_map_of_one_input_is_an_activation(activation):
    kwargs = {"activation": activation()}
    assert_refused("linear", (X, WEIGHT), kwargs, (TypeError, ValueError), "activation")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(2900, 3000, 1000), (1, 4096, 4096), (48, 4096, 4096), (64, 64, 32_768), (520, 50_257, 768)],
)
def test_large_layers_in_a_graph(m, n, k):
    shapes = [(m, k), (n, k), (n,), (m, n)]
    x, weight, bias, residual = (on_gpu(shape, "bf16", seed=s) for s, shape in enumerate(shapes))
    assert_replays(
        lambda: kl.linear(x, weight, bias, residual=residual, activation=kl.relu),
        lambda seed: x.copy_(on_gpu((m, k), "bf16", seed=seed)),
        lambda result: assert_close_on_gpu(
            result, torch.relu(x.double() @ weight.double().T + bias.double() + residual.double())
        ),
    )
