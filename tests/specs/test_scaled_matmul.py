"""scaled_matmul: 8-bit operands, with a scale for the whole, or for each row or column."""

import numpy as np
import pytest

import kernloom as kl
from tests.backends import assert_refused
from tests.numerics import NUMPY, assert_close, assert_same
from tests.products import (
    arbitrary,
    assert_close_on_gpu,
    assert_replays,
    in_order,
    integers,
    on_gpu,
    operands,
    sum_error,
    wide_product,
)
from tests.runtime.layouts import LAYOUTS, laid_out
from tests.sampling import gpu_and, sampled, without_emulator

M, N, K = 80, 112, 208
SCALING_ERROR = 2 * float(np.finfo(np.float32).eps)  # a conversion and two products, rounded


def scales(shape, seed=0):
    return np.asarray(np.random.default_rng(seed).uniform(0.01, 0.1, shape), np.float32)


def check(backend, a, b, a_scale, b_scale, dtype="f32", error=0):
    result = backend.call(kl.scaled_matmul, a, b, a_scale, b_scale, dtype=dtype)
    by_row, by_column = (np.asarray(s, np.float32).astype(np.float64) for s in (a_scale, b_scale))
    scale = (by_row[:, None] if by_row.ndim == 1 else by_row) * by_column
    value, size = wide_product(a, b)
    assert result.dtype == NUMPY[dtype]
    assert_close(result, value * scale, (error * size + SCALING_ERROR * abs(value)) * abs(scale))


@sampled(
    "left, right, dtype",
    [
        ("i8", "i8", "f32"),
        ("f8e4m3", "f8e4m3", "bf16"),
        ("f8e5m2", "f8e4m3", "f32"),
        ("f8e4m3", "f8e5m2", "f16"),
        ("f8e5m2", "f8e5m2", "bf16"),
        ("i8", "i8", "bf16"),
        ("f8e4m3", "f8e4m3", "f8e4m3"),
    ],
)
def test_every_pair(backend, left, right, dtype):
    error = 0 if left == "i8" else sum_error(left, K, on_tensor_cores=backend.name != "cpu")
    for fill, allowed in ((integers, 0), (arbitrary, error)):
        a, b = fill((M, K), left), in_order(fill((K, N), right, 1), "c")
        check(backend, a, b, scales(M), scales(N, 1), dtype, allowed)


@sampled(
    "a_shape, b_shape",
    [
        (None, None),
        ((), (1,)),
        ((M, 1), (1, M)),
        ((1, 1), (M,)),
        ((M,), (M,)),
        ((M,), None),
        ((1,), (1, 1)),
    ],
    4,
)
def test_forms_of_scale(backend, a_shape, b_shape):
    """The result is square, so a scale along the wrong axis would fit."""
    a_scale = 0.3 if a_shape is None else scales(a_shape)
    b_scale = -2 if b_shape is None else scales(b_shape, 1)
    check(backend, *operands((M, M, K), "i8", "rc"), a_scale, b_scale)


@gpu_and("cpu")
@pytest.mark.parametrize("batch", [(3,), ()])
def test_batches_broadcast(backend, batch):
    a, b = integers((2, 1, M, K), "i8"), integers((3, K, N), "i8", 1)
    a_scale = scales((2, 1, M, 1)) if batch else scales(M)
    check(backend, a, b, a_scale, scales((*batch, 1, N), 1))


@sampled("order, size", [("rr", (M, N, K)), ("cr", (67, 131, 77)), ("rc", (1, N, K))], 3)
def test_other_orders_and_sizes(backend, order, size):
    check(backend, *operands(size, "f8e4m3", order), scales(size[0]), scales(size[1], 1))


@sampled("layout", LAYOUTS[2:], 6)
def test_any_layout(backend, layout):
    arrays = (*operands((M, N, K), "i8"), scales(M), scales(N, 1))
    check(backend, *(laid_out(array, layout) for array in arrays))


@without_emulator
def test_bytes_are_summed_exactly_before_scaling(backend):
    """The partial sums pass 2^24, beyond which f32 would drop the odd term."""
    a, b = np.full((M, 8208), 127, np.int8), np.zeros((N, 8208), np.int8)
    b[:, :4100], b[:, 4100], b[:, -4100:] = 127, 1, -127
    result = backend.call(kl.scaled_matmul, a, b.T, 0.5, 4.0, dtype="f32")
    assert_same(result, np.full((M, N), 254, np.float32))


@without_emulator
def test_nan_stays_in_its_row_or_column(backend):
    a, b = operands((M, N, K), "f8e4m3", "rc")
    a_scale, b_scale = scales(M), scales(N, 1)
    a[1, -1], b[0, -1], a_scale[-1], b_scale[2] = np.nan, np.nan, np.nan, np.nan
    check(backend, a, b, a_scale, b_scale, "bf16")


@without_emulator
@pytest.mark.parametrize("size", [(2, 3, 0), (0, 3, 16)])
def test_empty(backend, size):
    check(backend, *operands(size, "i8"), 0.5, 2.0)


A, B = operands((2, 3, 5), "i8")


@pytest.mark.parametrize(
    ("args", "dtype", "error", "word"),
    [
        *(((A, B, scales(s), 1.0), "f32", ValueError, "a_scale") for s in [3, 5, (1, 2), (2, 5)]),
        *(((A, B, 1.0, scales(s)), "f32", ValueError, "b_scale") for s in [2, 5, (3, 1), (5, 3)]),
        ((A, B, scales((2, 3)), 1.0), "f32", ValueError, "a_scale"),
        ((A, B, 1.0, scales((2, 3))), "f32", ValueError, "b_scale"),
        ((A, B, None, 1.0), "f32", TypeError, "a_scale"),
        ((A, B[:4], 1.0, 1.0), "f32", ValueError, r"a\b.*\bb\b"),
        ((np.float16(A), np.float16(B), 1.0, 1.0), "f32", TypeError, "f16"),
        ((A, B.astype(NUMPY["f8e4m3"]), 1.0, 1.0), "f32", TypeError, "f8e4m3"),
        ((A, B, 1.0, 1.0), "i32", (TypeError, ValueError), "dtype"),
    ],
)
def test_bad_arguments(args, dtype, error, word):
    assert_refused("scaled_matmul", args, {"dtype": dtype}, error, word)


def test_dtype_is_required():
    with pytest.raises(TypeError, match="dtype"):
        kl.scaled_matmul(A, B, 1.0, 1.0)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f8e4m3", "i8"])
@pytest.mark.parametrize(("m", "n", "k"), [(2900, 3000, 1008), (16, 4096, 4096), (64, 64, 32_768)])
def test_a_graph_replays_on_new_scales(m, n, k, dtype):
    """The scales are powers of two, so the result is exact."""
    a, b = on_gpu((m, k), dtype), on_gpu((k, n), dtype, "c", 1)
    a_scale, b_scale = 2 ** on_gpu((m, 1), "f64", seed=2), 2 ** on_gpu((1, n), "f64", seed=3)
    a_scale, b_scale = a_scale.float(), b_scale.float()
    assert_replays(
        lambda: kl.scaled_matmul(a, b, a_scale, b_scale, dtype="bf16"),
        lambda seed: a_scale.copy_(2 ** on_gpu((m, 1), "f64", seed=seed)),
        lambda result: assert_close_on_gpu(result, a.double() @ b.double() * a_scale * b_scale),
    )


@pytest.mark.gpu
def test_a_long_sum_of_fp8_keeps_its_digits():
    """Terms of one sign: left in the tensor cores' short accumulator, the later ones would fade."""
    a, b = (on_gpu((2048, 16_384), "f32", "r", seed, False).abs() for seed in (1, 2))
    a, b = kl.cast(a, "f8e4m3"), kl.cast(b, "f8e4m3").T
    expected = a.double() @ b.double()
    result = kl.scaled_matmul(a, b, 1.0, 1.0, dtype="f32")
    assert_close_on_gpu(result, expected, sum_error("f8e4m3", 16_384) * expected)
