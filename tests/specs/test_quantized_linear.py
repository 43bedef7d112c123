"""linear with a Quantized weight, against weights that NumPy encodes and decodes."""

from itertools import product

import numpy as np
import pytest
import torch

import kernloom as kl
from tests.backends import Gpu, assert_refused, count_changes
from tests.numerics import NUMPY, assert_close, exact, gaussian
from tests.products import (
    amid,
    as_quantized,
    assert_close_on_gpu,
    assert_replays,
    check_quantized,
    decoded_product,
    integers,
    on_gpu,
    quantized_weights,
    shared_out,
)
from tests.runtime.layouts import LAYOUTS, laid_out
from tests.sampling import gpu_and, sampled, without_emulator
from tests.specs.test_quantization import FORMATS, SCALES, decode

N, K = 72, 384
FEW, MANY = 3, 80  # rows of x: decoding a token, and reading a prompt
DTYPES = ["bf16", "f16", "f32"]


def q4(backend, shape=(N, K), block=32):
    """A weight, and its exact values."""
    values, scales = next(quantized_weights(shape, "q4", block, "f32"))
    layout = ("q4", block, shape)
    return as_quantized(backend, values, scales, *layout), decode(values, scales, *layout)


FORMAT_CASES = [
    (format, DTYPES[(i + j) % 2], rows, list(SCALES)[(i + 2 * j) % 5])
    for i, format in enumerate(FORMATS)
    for j, rows in enumerate([FEW, MANY])
]


@shared_out(
    "format, dtype, rows, scale_dtype",
    [
        *FORMAT_CASES,
        *((f, "f16" if d == "bf16" else "bf16", r, s) for f, d, r, s in FORMAT_CASES),
        *((f, "f32", r, s) for f, _, r, s in FORMAT_CASES[::3]),
    ],
    cpu=[(f, DTYPES[n % 3], r, s) for n, (f, _, r, s) in enumerate(FORMAT_CASES[1::2])],
    emulator=[*FORMAT_CASES[::2], *FORMAT_CASES[3::6]],
)
def test_every_format(backend, format, dtype, rows, scale_dtype):
    check_quantized(backend, (rows, N, K), dtype, format, 32, scale_dtype)

    # Each row of the weight has one byte that is not 0, and each byte has a row.
    width = K * FORMATS[format][0] // 8
    values = np.zeros((256, width), np.uint8)
    values[np.arange(256), np.arange(256) * 7 % width] = np.arange(256)
    scales = next(quantized_weights((256, K), format, 32, scale_dtype))[1]
    x, layout = integers((rows, K), dtype), (format, 32, (256, K))
    result = backend.call(kl.linear, x, as_quantized(backend, values, scales, *layout))
    assert_close(result, *decoded_product(x, decode(values, scales, *layout)))


@sampled("scale_dtype, rows", product(SCALES, [FEW, MANY]), 13)
def test_every_scale_type(backend, scale_dtype, rows):
    check_quantized(backend, (rows, N, K), "bf16", "q4", 128, scale_dtype)


BLOCKS = [
    ("q4", 77, 5),
    ("q8", K, None),
    ("q4", 400, 128),
    ("f8e4m3", K, (128, 128)),
    ("q2", 131, 32),
    ("fp4", K, 16),
    ("q4", K, (4, 32)),
    ("q8", 33, 32),
    ("q4", K, K),
    ("q2", K, 1),
    ("q4", K, 48),
    ("fp4", 77, (5, 3)),
    ("q4", 20, 64),
]


@sampled("rows, format, depth, block", [(r, *case) for r in (FEW, MANY) for case in BLOCKS], 7)
def test_any_block_and_depth(backend, rows, format, depth, block):
    check_quantized(backend, (rows, 139, depth), "bf16", format, block)


@shared_out("rows", rows := [(), (1,), (16,), (17,), (2, 5), (3, 50), (0,)], rows, [(), (2, 5)])
def test_x_has_any_rank(backend, rows):
    x, (weight, decoded) = gaussian((*rows, K), "bf16"), q4(backend)
    assert_close(backend.call(kl.linear, x, weight), *decoded_product(x, decoded))


@sampled("rows", [MANY, FEW])
def test_bias_residual_and_activation(backend, rows):
    x, (weight, decoded) = integers((rows, K), "bf16"), q4(backend)
    bias, residual = integers(N, "bf16", 1), integers((rows, N), "bf16", 2)
    result = backend.call(kl.linear, x, weight, bias, residual=residual, activation=kl.relu)
    value, error = decoded_product(x, decoded)
    assert_close(result, np.maximum(value + exact(bias) + exact(residual), 0), error)


@sampled("rows, layout", product([FEW, MANY], LAYOUTS[1:4]), 8)
def test_any_layout(backend, rows, layout):
    fields = next(quantized_weights((N, K), "q4", 32, "f32"))
    x = laid_out(gaussian((rows, K), "bf16"), layout)
    weight = as_quantized(backend, *(laid_out(f, layout) for f in fields), "q4", 32, (N, K))
    result = backend.call(kl.linear, x, weight)
    assert_close(result, *decoded_product(x, decode(*fields, "q4", 32, (N, K))))


@sampled("rows", [FEW, MANY], 2)
def test_rows_of_the_same_codes_keep_their_own_scales(backend, rows):
    values, scales = next(quantized_weights((N, K), "q4", 32, "f32"))
    fields, x = (np.broadcast_to(values[:1], values.shape), scales), gaussian((rows, K), "bf16")
    result = backend.call(kl.linear, x, as_quantized(backend, *fields, "q4", 32, (N, K)))
    assert_close(result, *decoded_product(x, decode(*fields, "q4", 32, (N, K))))


@gpu_and("emulator")
@pytest.mark.parametrize(("dtype", "weight"), [("f16", 65504), ("f32", np.inf)])
def test_only_weights_that_were_f16_saturate_as_f16(backend, dtype, weight):
    fields = {"values": np.ones((N, K), np.uint8), "scales": np.full((), 2**16, np.float32)}
    fields = {name: backend.put(array) for name, array in fields.items()}
    packed = kl.Quantized(**fields, format="q8", block=None, shape=(N, K), dtype=dtype)
    x = np.full((MANY, K), 2**-12, np.float16)
    result = backend.call(kl.linear, x, packed, dtype="f32", variant="multi_stage")
    assert_close(result, np.full((MANY, N), weight * K * 2.0**-12))


@sampled("rows", [MANY, FEW])
def test_nan_stays_in_its_column_and_none_comes_from_beside_the_fields(backend, rows):
    layout = ("f8e4m3", 32, (N, 208))
    values, scales = next(quantized_weights((N, 208), "f8e4m3", 32, "f32"))
    values[1, -1], scales[4, 0], scales[-1, -1], scales[7] = 0x7F, np.nan, np.nan, 0
    x = gaussian((rows, 208), "bf16")
    views = amid(backend, values, 0x7F, 16)[0], amid(backend, scales, np.nan, 4)[0]
    weight = kl.Quantized(
        values=views[0], scales=views[1], format="f8e4m3", block=32, shape=(N, 208), dtype="f32"
    )
    result = backend.get(kl.linear(amid(backend, x, np.nan, 8)[0], weight))
    assert_close(result, *decoded_product(x, decode(values, scales, *layout)))


@without_emulator
def test_what_quantize_gives(backend):
    x, weight = gaussian((FEW, K), "bf16"), gaussian((N, K), "f16", 1)
    q = kl.quantize(backend.put(weight), "q4", block=32)
    decoded = decode(backend.get(q.values), backend.get(q.scales), "q4", 32, (N, K))
    result = backend.call(kl.linear, x, q)
    assert result.dtype == x.dtype
    assert_close(result, *decoded_product(x, decoded))


@gpu_and("cpu")
def test_an_inner_size_of_0_gives_the_bias(backend):
    weight = as_quantized(
        backend, np.zeros((3, 0), np.uint8), np.zeros((3, 0), np.float32), "q4", 32, (3, 0)
    )
    result = backend.call(kl.linear, np.zeros((2, 0), np.float32), weight, np.float32([1, 2, 3]))
    assert result.tolist() == [[1, 2, 3]] * 2


@without_emulator
def test_out_may_be_x(backend):
    x, (weight, decoded) = gaussian((FEW, K), "bf16"), q4(backend, (K, K))
    array = backend.put(x.copy())
    assert kl.linear(array, weight, out=array) is array
    assert_close(backend.get(array), *decoded_product(x, decoded))


@pytest.mark.parametrize("rows", [1, 16, 64])
@pytest.mark.parametrize(
    ("format", "depth", "block"),
    [("q4", 4096, 128), ("q4", 4095, 5), ("q2", 4096, None), ("f8e4m3", 4096, (128, 128))],
)
def test_there_is_no_dense_copy(backend, rows, format, depth, block):
    """Such a copy would take two bytes for each weight, or four."""
    columns, sizes = 8192, block if isinstance(block, tuple) else (1, block)
    values = np.zeros((columns, -(-depth * FORMATS[format][0] // 8)), np.uint8)
    scales = np.ones((-(-columns // sizes[0]), -(-depth // sizes[1])) if block else (), np.float16)
    weight = as_quantized(backend, values, scales, format, block, (columns, depth))
    for dtype in DTYPES:
        plan = kl.explain(kl.linear, backend.put(np.zeros((rows, depth), NUMPY[dtype])), weight)
        assert plan.workspace_bytes <= columns * depth // 2


def test_bad_arguments():
    def zeros(shape):
        values = np.zeros((*shape[:-1], shape[-1] // 2), np.uint8)
        fields = {"format": "q4", "block": None, "shape": shape, "dtype": "f32"}
        return kl.Quantized(values=values, scales=np.ones((), np.float32), **fields)

    x, weight = np.zeros((2, 8), np.float32), zeros((3, 8))
    for args, error, word in [
        ((x[:, :4], weight), ValueError, r"x\b.*\bweight"),
        ((x[:, :7], weight), ValueError, r"x\b.*\bweight"),
        ((x, zeros((8,))), ValueError, "weight"),
        ((x, zeros((2, 3, 8))), ValueError, "weight"),
        ((x, weight, np.zeros(4, np.float32)), ValueError, "bias"),
        ((x.astype(np.int8), weight), TypeError, r"x\b"),
        ((torch.from_numpy(x), weight), TypeError, "weight"),
        ((weight, x), TypeError, r"x\b"),
    ]:
        assert_refused("linear", args, {}, error, word)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "format", "block"),
    [
        *((rows, "q4", 128) for rows in (1, 8, 16, 33, 128, 700)),
        *((1, format, 32) for format in FORMATS),
        (700, "f8e4m3", (128, 128)),
    ],
)
def test_large_weights(rows, format, block):
    check_quantized(Gpu(), (rows, 1096, 4096), "bf16", format, block, "f16")


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 16, 600])
def test_a_graph_replays_with_the_same_bits(rows):
    """On a weight of many waves of tiles. Its decoded values are exact in bf16."""
    q = kl.quantize(on_gpu((14_336, 4096), "f32"), "q4", block=128, scale=1.0, scale_dtype="f16")
    dense, x = on_gpu((14_336, 4096), "f64"), on_gpu((rows, 4096), "bf16", seed=1)
    assert_replays(
        lambda: kl.linear(x, q),
        lambda seed: x.copy_(on_gpu((rows, 4096), "bf16", seed=seed)),
        lambda result: assert_close_on_gpu(result, x.double() @ dense.T),
    )
    x = on_gpu((rows, 4096), "bf16", is_exact=False)
    assert count_changes(lambda: kl.linear(x, q)) == 0
