"""Quantization against a NumPy reference, byte for byte.

quantized_v1.json was written by that reference and pins the stored format: never regenerate it.
Its `values` and `scales` are bytes in hexadecimal, row-major and little-endian.
"""

import json
from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import kernloom as kl
from tests.backends import assert_refused
from tests.numerics import (
    NUMPY,
    any_bits,
    assert_between,
    assert_same,
    assert_same_bits,
    every_value,
    exact,
)
from tests.runtime.layouts import LAYOUTS, laid_out
from tests.sampling import gpu_and, sampled

FORMATS = {  # bits, largest code, and the dtype of float codes
    "q8": (8, 127, None),
    "q4": (4, 7, None),
    "q2": (2, 1, None),
    "fp4": (4, 6, ml_dtypes.float4_e2m1fn),
    "f8e4m3": (8, 448, ml_dtypes.float8_e4m3fn),
    "f8e5m2": (8, 57344, ml_dtypes.float8_e5m2),
}
SCALES = {"f32": "f32", "f16": "f16", "bf16": "bf16", "e4m3": "f8e4m3", "e8m0": "u8"}
STORED = json.loads(Path(__file__).with_name("quantized_v1.json").read_text())
SHAPE = (6, 128)


def block_of_each(shape, block):
    """The shape of the scales, and each element's flat index into them."""
    if block is None:
        return (), np.zeros(shape, int)
    block = np.atleast_1d(block).tolist()
    sizes = [1] * (len(shape) - len(block)) + block
    counts = tuple(-(-n // size) for n, size in zip(shape, sizes, strict=True))
    at = [index // size for index, size in zip(np.indices(shape), sizes, strict=True)]
    return counts, np.ravel_multi_index(at, np.maximum(counts, 1))


def scale_values(scales):
    if scales.dtype == np.uint8:
        scales = scales.view(ml_dtypes.float8_e8m0fnu)
    return scales.astype(np.float32)


@np.errstate(all="ignore")
def rounded_up(scales, scale_dtype):
    """The first value of the type that is no smaller, or else NaN."""
    if scale_dtype == "f32":
        return np.where(np.isfinite(scales), scales, np.float32("nan"))
    grid = every_value(NUMPY[SCALES[scale_dtype]])
    sizes = scale_values(grid)
    finite = np.argmin(np.isfinite(sizes))
    at = np.searchsorted(sizes[:finite], scales)
    return np.asarray(grid[np.where(at < finite, at, np.argmax(np.isnan(sizes)))])


def pack(codes, bits):
    stream = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    rows = stream.reshape(*codes.shape[:-1], codes.shape[-1] * bits)
    return np.packbits(rows, axis=-1, bitorder="little")


def unpack(values, bits, length):
    rows = np.unpackbits(values, axis=-1, count=length * bits, bitorder="little")
    stream = rows.reshape(*values.shape[:-1], length, bits)
    return np.packbits(stream, axis=-1, bitorder="little")[..., 0]


@np.errstate(all="ignore")
def encode(x, format, block=None, scale_dtype="f32", scale=None, full_range=False):
    """The packed values and the scales."""
    bits, largest, code_dtype = FORMATS[format]
    counts, owner = block_of_each(x.shape, block)
    x, amax = x.astype(np.float32), np.zeros(int(np.prod(counts)), np.float32)
    np.maximum.at(amax, owner, abs(x))
    amax = amax.reshape(counts)
    wanted = amax / np.float32(largest) if scale is None else np.float32(scale)
    scales = rounded_up(np.where(np.isfinite(amax), wanted, np.float32("nan")), scale_dtype)

    divisor = scale_values(scales).ravel()[owner]
    quotient = np.clip(np.where(divisor > 0, x / divisor, 0), -largest - full_range, largest)
    codes = quotient.astype(code_dtype) if code_dtype else np.rint(quotient).astype(np.int8)
    return pack(codes.view(np.uint8), bits), scales


@np.errstate(all="ignore")
def decode(values, scales, format, block, shape):
    """The exact products, in f64."""
    bits, _, code_dtype = FORMATS[format]
    codes = unpack(values, bits, shape[-1])
    codes = codes.view(code_dtype) if code_dtype else (codes << 8 - bits).view("i1") >> 8 - bits
    return codes.astype(np.float64) * scale_values(scales).ravel()[block_of_each(shape, block)[1]]


@np.errstate(all="ignore")
def assert_products(result, products, dtype):
    """Results narrower than f32 may be rounded from the f32 product."""
    assert result.dtype == NUMPY[dtype]
    other = products if dtype == "f64" else products.astype(np.float32)
    assert_between(result, exact(np.minimum(products, other)), exact(np.maximum(products, other)))


def name_of(dtype):
    return next(name for name in NUMPY if NUMPY[name] == dtype)


def quantize(backend, x, format, **options):
    return kl.quantize(backend.put(x), format, **{k: backend.put(v) for k, v in options.items()})


def rebuild(backend, values, scales, **fields):
    return kl.Quantized(values=backend.put(values), scales=backend.put(scales), **fields)


def check(backend, x, format, *, back=True, **options):
    """Checks the fields, and with `back` the dequantized values, which it then returns."""
    q, block = quantize(backend, x, format, **options), options.get("block")
    values, scales = encode(x, format, **options)
    assert (q.format, q.block, tuple(q.shape)) == (format, block, x.shape)
    assert q.dtype == name_of(x.dtype)
    assert_same(backend.get(q.scales), scales)

    # The codes of a block whose scale is NaN are free.
    is_free = np.isnan(scale_values(scales)).ravel()[block_of_each(x.shape, block)[1]]
    fixed = ~pack(is_free * np.uint8(255), FORMATS[format][0])
    stored = backend.get(q.values)
    assert stored.shape == values.shape and stored.flags.c_contiguous
    assert_same(stored & fixed, values & fixed)
    if not back:
        return None
    result = backend.get(kl.dequantize(q))
    largest = float(ml_dtypes.finfo(x.dtype).max)  # the original's dtype saturates
    products = decode(values, scales, format, block, x.shape)
    assert_products(result, np.clip(products, -largest, largest), q.dtype)
    return result


def weights(shape=SHAPE, dtype="f32"):
    """Magnitudes vary enough that no two blocks share a scale."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape) * np.exp(rng.standard_normal(shape))
    return x.astype(np.float32).astype(NUMPY[dtype])


def stored_case(name):
    case = STORED[name]
    x = np.float32(case["input"])
    block = tuple(case["block"]) if isinstance(case["block"], list) else case["block"]
    values = np.frombuffer(bytearray.fromhex(case["values"]), np.uint8)
    scales = np.frombuffer(bytearray.fromhex(case["scales"]), NUMPY[SCALES[case["scale_dtype"]]])
    options = {key: case[key] for key in ("scale_dtype", "scale", "full_range") if key in case}
    return (
        x,
        {"format": case["format"], "block": block},
        options,
        values.reshape(*x.shape[:-1], -1),
        scales.reshape(block_of_each(x.shape, block)[0]),
        np.float32(case["decoded"]),
    )


def test_the_reference_agrees_with_the_stored_sample():
    assert {(c["format"], c["scale_dtype"]) for c in STORED.values()} == {*product(FORMATS, SCALES)}
    for x, layout, options, values, scales, decoded in map(stored_case, STORED):
        ours = encode(x, **layout, **options)
        assert_same_bits(ours[0], values)
        assert_same_bits(ours[1], scales)
        assert_same(np.float32(decode(values, scales, **layout, shape=x.shape)), decoded)


@sampled("name", STORED, 46)
def test_the_stored_sample_is_read_and_reproduced(backend, name):
    x, layout, options, values, scales, decoded = stored_case(name)
    old = rebuild(backend, values, scales, **layout, shape=x.shape, dtype="f32")
    assert_same(backend.get(kl.dequantize(old)), decoded)
    new = quantize(backend, x, **layout, **options)
    assert_same_bits(backend.get(new.values), values)
    assert_same_bits(backend.get(new.scales), scales)


def test_the_first_value_is_in_the_lowest_bits():
    x = np.float32([[1, -1, 0, 1, -1], [0, 0, 0, -1, 1]])
    assert encode(x, "q2")[0].tolist() == [[0b01_00_11_01, 0b11], [0b11_00_00_00, 0b01]]
    assert kl.quantize(7 * x, "q4").values.tolist() == [[0x97, 0x70, 0x09], [0x00, 0x90, 0x07]]


@sampled("format, scale_dtype", product(FORMATS, SCALES), 19)
def test_every_format_and_scale_type(backend, format, scale_dtype):
    """Blocks from far below the scale type's range to far above it, and zeros, NaN and infinity."""
    x = weights((64, 128))
    x[4:] *= np.float32(2) ** np.arange(-120, 120, 4, dtype=np.float32)[:, None]
    x[0, 32:64], x[1, 5], x[1, 127], x[2, 64], x[3, 0] = 0, np.nan, np.inf, -np.inf, 3.4e38
    x[3, 32:64] = np.linspace(-1, 1, 32) * FORMATS[format][1]  # a scale that needs no rounding
    result = check(backend, x, format, block=32, scale_dtype=scale_dtype)
    assert (result[0, 32:64] == 0).all()
    assert np.isnan([result[1, :32], result[1, 96:], result[2, 64:96]]).all()


@sampled("dtype, format", product(["bf16", "f16", "f64", "f8e4m3"], FORMATS), 48)
def test_input_dtypes(backend, dtype, format):
    check(backend, weights(dtype=dtype), format, block=32)


BLOCKS = [
    ((3, 33), 32),
    ((5, 37), 5),
    ((4, 9), 1),
    ((3, 20), 64),
    ((2, 3, 256), 16),
    ((3, 4100), 4096),
    ((2, 70_001), 70_001),
    ((70_000, 3), 2),
    ((200, 300), (128, 128)),
    ((10, 7), (4, 1)),
    ((2, 5, 6, 11), (2, 4, 3)),
    ((5, 64), (32,)),
    ((7, 13), None),
    ((300, 900), None),
]


@sampled("format, shape, block", [(f, *b) for f in ("q4", "q8", "q2", "fp4") for b in BLOCKS], 45)
def test_blocks(backend, format, shape, block):
    check(backend, weights(shape), format, block=block)


@gpu_and("emulator")
def test_a_short_block_ignores_what_follows_it(backend):
    memory = np.full((3, 64), 1e30, np.float32)
    memory[:, :33] = 1
    q = kl.quantize(backend.put(memory)[:, :33], "q4", block=32)
    assert_same(backend.get(q.scales), np.full((3, 2), 1 / 7, np.float32))
    assert backend.get(q.values).tolist() == [[0x77] * 16 + [0x07]] * 3


@sampled("layout, block", product(LAYOUTS[1:], [32, None, (4, 16)]), 24)
def test_any_layout(backend, layout, block):
    check(backend, laid_out(weights(), layout), "q4", block=block, back=False)


@pytest.mark.parametrize("shape", [(0, 64), (3, 0)])
def test_empty(backend, shape):
    check(backend, weights(shape), "q4", block=32)


@sampled("block, scale", [(None, None), (32, 0.5), (None, 0.5), ((4, 16), None)], 8)
def test_non_finite_input_never_passes_for_a_number(backend, block, scale):
    for value in (np.nan, np.inf, -np.inf):
        x = weights((300, 128))
        x[-1, -1] = value
        assert np.isnan(check(backend, x, "q8", block=block, scale=scale)[-1, -16:]).all()


@gpu_and("cpu")
def test_subnormal_blocks_stay_finite(backend):
    x = np.float32(np.random.default_rng(0).integers(-3, 4, SHAPE) * 2.0**-149)
    x[1:] *= np.float32([[2**4], [2**8], [2**12], [2**20], [2**24]])
    check(backend, x[2:], "q8", block=32)
    underflowed = kl.dequantize(quantize(backend, x[:2], "q8", block=32))
    assert (abs(backend.get(underflowed)) <= abs(x[:2])).all()


def near_every_tie(format):
    """Each code, each midpoint, what lies beyond the ends, and their f32 neighbours."""
    bits, largest, code_dtype = FORMATS[format]
    codes = np.arange(2 ** (bits - 1) + 1, dtype=np.uint8)
    codes = (codes[:-1].view(code_dtype) if code_dtype else codes).astype(np.float32)
    codes = codes[np.isfinite(codes)]
    points = np.float32([*codes, *(codes[1:] + codes[:-1]) / 2, 1.2 * largest, 1e3 * largest])
    points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    return np.resize(np.concatenate([points, -points]), (16, 128))


@sampled(
    "format, full_range", [*product(FORMATS, [False]), *product(["q8", "q4", "q2"], [True])], 7
)
def test_codes_round_to_even_and_clamp(backend, format, full_range):
    """With scales like 0.3, multiplying by a reciprocal gives other codes than dividing."""
    for scale in (1.0, 0.3, 7.0, 1.7e-3):
        x = near_every_tie(format) * np.float32(scale)
        check(backend, x, format, block=32, scale=scale, full_range=full_range, back=False)


def test_fp4_ties():
    x = np.resize(np.float32([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6]), SHAPE)
    result = kl.dequantize(kl.quantize(x, "fp4", block=32, scale=1.0))
    assert result[0, :8].tolist() == [0, 1, 1, 2, 2, 4, 4, 6]


@sampled("shape, scale_dtype", product([(6, 4), (6, 1), (4,), ()], ["f32", "e8m0", "f16"]), 14)
def test_a_given_scale_broadcasts(backend, shape, scale_dtype):
    scale = np.array(2.0 ** np.random.default_rng(0).integers(-6, 3, shape), np.float32)
    check(backend, weights(), "q8", block=32, scale=scale, scale_dtype=scale_dtype, back=False)


@sampled("format, dtype", product(FORMATS, ["f32", "bf16", "f16", "f64"]), 26)
def test_every_byte_is_decoded(backend, format, dtype):
    values = np.resize(np.arange(256, dtype=np.uint8), (8, 128 * FORMATS[format][0] // 8))
    scales = abs(weights((8, 4)))
    layout = {"format": format, "block": 32, "shape": (8, 128)}
    result = kl.dequantize(rebuild(backend, values, scales, **layout, dtype="bf16"), dtype)
    assert_products(backend.get(result), decode(values, scales, **layout), dtype)


@sampled("layout", LAYOUTS[1:4], 6)
def test_dequantize_of_strided_fields_into_a_strided_out(backend, layout):
    values, scales = encode(weights(), "q4", 32)
    fields = {"format": "q4", "block": 32, "shape": SHAPE}
    q = rebuild(backend, laid_out(values, layout), laid_out(scales, layout), **fields, dtype="f32")
    expected = np.full((6, 131), 99, np.float32)
    canvas = backend.put(expected.copy())
    kl.dequantize(q, out=canvas[:, 1:-2])
    expected[:, 1:-2] = decode(values, scales, **fields)
    assert_same(backend.get(canvas), expected)


FIELDS = {
    "values": np.zeros((3, 17), np.uint8),
    "scales": np.ones((3, 2), np.float32),
    "format": "q4",
    "block": 32,
    "shape": (3, 33),
    "dtype": "f32",
}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("values", np.zeros((3, 16), np.uint8)),
        ("values", np.zeros((3, 17), np.int32)),
        ("values", [[0] * 17] * 3),
        ("scales", np.ones((3, 1), np.float32)),
        ("scales", np.ones((3, 2), np.int32)),
        ("format", "q3"),
        ("block", 0),
        ("block", (1, 1, 32)),
        ("shape", (3, -33)),
        ("shape", (4, 33)),
        ("dtype", "f33"),
    ],
)
def test_inconsistent_fields_are_refused(field, value):
    kl.Quantized(**FIELDS)
    with pytest.raises(kl.KernloomError, match=rf"\b{field}\b"):
        kl.Quantized(**{**FIELDS, field: value})


def affine_parameters(kind, dtype):
    """Scale, zero point and dim for an x of SHAPE, and the first two for each of its elements."""
    if kind == "numbers":
        return (0.3, 5, None), (np.float32(0.3), 5)
    shape, dim = {
        "rows": ((6,), 0),
        "columns": ((128,), -1),
        "groups": ((6, 4), 1),
        "groups of rows": ((2, 128), 0),
    }[kind]
    rng, info = np.random.default_rng(1), np.iinfo(NUMPY[dtype])
    scale = rng.uniform(0.01, 2, shape).astype(np.float32)
    zero_point = rng.integers(info.min, info.max + 1, shape).astype(NUMPY[dtype])
    grids = [a[:, None] if kind == "rows" else np.atleast_2d(a) for a in (scale, zero_point)]
    spread = [a.repeat(6 // a.shape[0], 0).repeat(128 // a.shape[1], 1) for a in grids]
    return (scale, zero_point, dim), (spread[0], spread[1].astype(int))


KINDS = ["numbers", "rows", "columns", "groups", "groups of rows"]


@sampled("kind, dtype, source", product(KINDS, ["i8", "u8"], ["f32", "bf16", "f16"]), 38)
def test_quantize_affine(backend, kind, dtype, source):
    (scale, zero_point, dim), (scales, zero_points) = affine_parameters(kind, dtype)
    x = np.random.default_rng(0).integers(-600, 600, SHAPE) / 2 * scales  # near ties, or clamped
    x[0, :2] = np.array([-1, 1]) * float(ml_dtypes.finfo(NUMPY[source]).max)
    x, info = x.astype(NUMPY[source]), np.iinfo(NUMPY[dtype])
    with np.errstate(over="ignore"):
        codes = np.rint(x.astype(np.float32) / scales).astype(np.float64) + zero_points
    result = backend.call(kl.quantize_affine, x, scale, zero_point, dtype, dim=dim)
    assert_same(result, np.clip(codes, info.min, info.max).astype(NUMPY[dtype]))


@sampled("kind, dtype, target", product(KINDS, ["u8", "i8"], ["f32", "bf16", "f16"]), 40)
def test_dequantize_affine(backend, kind, dtype, target):
    (scale, zero_point, dim), (scales, zero_points) = affine_parameters(kind, dtype)
    x = np.resize(every_value(NUMPY[dtype]), SHAPE)
    args = (x, scale, zero_point, *[target] * (target != "f32"))
    result = backend.call(kl.dequantize_affine, *args, dim=dim)
    assert_products(result, (x.astype(np.float64) - zero_points) * scales, target)


def test_affine_rounds_to_even_before_adding_the_zero_point(backend):
    x = np.resize(np.float32([0.5, 1.5, 2.5, -0.5]), SHAPE)
    assert backend.call(kl.quantize_affine, x, 1.0, 1, "i8")[0, :4].tolist() == [1, 3, 3, 1]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_affine_refuses_non_finite_input(backend, value):
    x = weights()
    x[-1, -1] = value
    with pytest.raises(ValueError, match="quantize_affine"):
        backend.call(kl.quantize_affine, x, 1.0, 1, "i8")
        kl.synchronize()
    kl.synchronize()  # it is raised once


def nibbles(x, high_first):
    pair = [x << 4 >> 4, x >> 4]
    return np.stack(pair[:: -1 if high_first else 1], -1).reshape(*x.shape[:-1], 2 * x.shape[-1])


@sampled("dtype, high_first", product(["u8", "i8"], [False, True]), 6)
def test_unpack_nibbles(backend, dtype, high_first):
    for x in (every_value(NUMPY[dtype]).reshape(4, 64), any_bits((3, 0), dtype)):
        assert_same(backend.call(kl.unpack_nibbles, x, high_first), nibbles(x, high_first))


@sampled("layout", LAYOUTS, 10)
def test_unpack_nibbles_of_any_layout(backend, layout):
    x = laid_out(any_bits((2, 5, 37), "i8"), layout)
    assert_same(backend.call(kl.unpack_nibbles, x), nibbles(x, False))


X, CODES = weights((4, 6)), np.zeros((4, 6), np.int8)


@pytest.mark.parametrize(
    ("kernel", "args", "kwargs", "error", "word"),
    [
        ("quantize", (X, "q3"), {}, ValueError, "format"),
        ("quantize", (CODES, "q8"), {}, TypeError, "x"),
        ("quantize", (X, "q8"), {"block": 0}, ValueError, "block"),
        ("quantize", (X, "q8"), {"block": (2, -2)}, ValueError, "block"),
        ("quantize", (X, "q8"), {"block": (2, 2, 2)}, ValueError, "block"),
        ("quantize", (X, "q8"), {"block": 2.5}, TypeError, "block"),
        ("quantize", (X, "q8"), {"scale_dtype": "i8"}, (TypeError, ValueError), "scale_dtype"),
        ("quantize", (X, "q8"), {"block": 2, "scale": X}, ValueError, "scale"),
        ("quantize", (X, "fp4"), {"full_range": True}, ValueError, "full_range"),
        ("quantize", (X, "f8e4m3"), {"full_range": True}, ValueError, "full_range"),
        ("dequantize", (X,), {}, TypeError, "Quantized"),
        ("quantize_affine", (X, 1.0, 0, "f16"), {}, (TypeError, ValueError), "dtype"),
        ("quantize_affine", (X, X[0], 0, "i8"), {}, ValueError, "(scale|dim)"),
        ("quantize_affine", (X, X[0], 0, "i8"), {"dim": 0}, ValueError, "scale"),
        ("quantize_affine", (X, X[:, :4], 0, "i8"), {"dim": 1}, ValueError, "scale"),
        ("quantize_affine", (X, X[0], 0, "i8"), {"dim": 2}, IndexError, "dim"),
        ("dequantize_affine", (X, 1.0, 0), {}, TypeError, "x"),
        ("dequantize_affine", (CODES, X[0], CODES[0, :5]), {"dim": 1}, ValueError, "zero_point"),
        ("unpack_nibbles", (X,), {}, TypeError, "x"),
    ],
)
def test_bad_arguments(kernel, args, kwargs, error, word):
    assert_refused(kernel, args, kwargs, error, word)


def test_codes_that_repeat_over_rows_into_a_transposed_out(backend):
    values = np.broadcast_to(np.arange(32, dtype=np.uint8), (8, 32))
    arrays = {"values": backend.put(values), "scales": backend.put(np.ones((8, 2), np.float32))}
    q = kl.Quantized(**arrays, format="q4", block=32, shape=(8, 64), dtype="f32")
    result = kl.dequantize(q, out=backend.put(np.zeros((64, 8), np.float32).T))
    codes = np.stack([values & 15, values >> 4], -1).reshape(8, 64).astype(np.float32)
    assert_same(backend.get(result), np.where(codes < 8, codes, codes - 16))


def test_the_largest_finite_value_comes_back_finite(backend):
    q = kl.quantize(backend.put(np.float16([65504, -65504])), "q4", scale_dtype="e8m0")
    assert_same(backend.get(kl.dequantize(q)), np.float16([65504, -65504]))
    assert_same(backend.get(kl.dequantize(q, "f32")), np.float32([65536, -65536]))


def test_out_is_filled_and_returned():
    x = weights((4, 64))
    values, scales = (
        getattr(kl.quantize(x, "q4", block=32), name) for name in ("values", "scales")
    )
    q = kl.quantize(0 * x, "q4", block=32)
    assert kl.quantize(x, "q4", block=32, out=q) is q
    canvas = np.zeros((32, 4), np.uint8).T, np.zeros((4, 2), np.float32)
    assert kl.quantize(x, "q4", block=32, out=canvas).values is canvas[0]
    for filled in ((q.values, q.scales), canvas):
        assert_same(filled[0], values)
        assert_same(filled[1], scales)


def test_out_must_have_the_same_layout():
    x = np.ones(16, np.float32)
    with pytest.raises(ValueError, match=r"out must have .*'fp4'.* but has .*'q4'"):
        kl.quantize(x, "fp4", block=8, out=kl.quantize(x, "q4", block=8))


def test_an_array_of_scales_is_checked_too():
    x, scale = np.ones((2, 4), np.float32), np.float32([1, -1])
    restored = kl.dequantize(kl.quantize(x, "q8", block=4, scale=scale[:, None]))
    assert_same(restored, np.float32([[1] * 4, [np.nan] * 4]))
    with pytest.raises(ValueError, match="scale must be positive"):
        kl.quantize_affine(x, scale, np.zeros(2, np.int64), "i8", dim=0)


def test_rows_of_codes_that_are_aligned_to_half_a_vector(backend):
    check(backend, weights((9, 80), "f16"), "q4", block=32)
