"""Operands, references and error bounds for the kernels that multiply matrices."""

import numpy as np
import pytest
import torch

import kernloom as kl
from tests.backends import HAS_GPU, SANITIZING
from tests.numerics import (
    EXACT,
    NUMPY,
    assert_close,
    assert_same,
    computing,
    exact,
    gaussian,
    is_float,
    round_to,
)
from tests.specs.test_quantization import FORMATS, block_of_each, decode, encode

VARIANTS = kl.variants(kl.matmul) if hasattr(kl, "matmul") else []
GENERAL = ("direct", "blocked", "unit", "unit_multi_stage", "unit_specialized")  # no tensor cores
WIDENING = ("f64_multi_stage", "f64_specialized")
ORDERS = ["rr", "rc", "cr", "cc"]  # whether a, and then b, is row-major or column-major
FP8 = ("f8e4m3", "f8e5m2")


def takes(variant, precision):
    """A precision is a dtype, or tf32."""
    if variant in GENERAL:
        return precision != "tf32"
    if variant in WIDENING:
        return precision == "f32"
    if variant == "streaming":
        return precision in ("f16", "bf16")
    if precision == "f64":
        return variant not in ("specialized", "ping_pong", "gathering")
    return precision in ("f16", "bf16", "tf32", "i8", *FP8)


def usual(variant, dtype="bf16"):
    """A dtype that the variant takes."""
    return "f32" if variant in WIDENING else dtype


def dtype_and_options(precision):
    """The sums of fp8 get a wider result, so that its rounding hides no error."""
    if precision == "tf32":
        return "f32", {"tf32": True}
    return precision, {"dtype": "bf16"} if precision in FP8 else {}


def shared_out(names, gpu, cpu=(), emulator=()):
    """Parametrizes a test with the cases that each backend takes."""
    shares = {"cpu": cpu, "emulator": emulator, "gpu": gpu if HAS_GPU else ()}
    rows = [
        pytest.param(
            backend,
            *(case if "," in names else [case]),
            marks=[pytest.mark.gpu] * (backend == "gpu"),
        )
        for backend, share in shares.items()
        for case in share
    ]
    return pytest.mark.parametrize(f"backend, {names}", rows, indirect=["backend"])


def integers(shape, dtype="f32", seed=0):
    """Every dtype holds them, and every accumulator their products' sums, in any order."""
    low = 0 if dtype.startswith("u") else -4
    return np.random.default_rng(seed).integers(low, low + 9, shape).astype(NUMPY[dtype])


def arbitrary(shape, dtype, seed=0):
    """Values that use all the digits of the dtype."""
    if is_float(NUMPY[dtype]):
        return gaussian(shape, dtype, seed)
    info = np.iinfo(NUMPY[dtype])
    return np.random.default_rng(seed).integers(info.min, info.max, shape, NUMPY[dtype], True)


def in_order(x, order):
    return x if order == "r" else x.swapaxes(-1, -2).copy().swapaxes(-1, -2)


def operands(size, dtype, order="rr", fill=integers):
    m, n, k = size
    return in_order(fill((m, k), dtype, 1), order[0]), in_order(fill((k, n), dtype, 2), order[1])


def amid(backend, x, filler, margin):
    """A view of x on the backend, with `filler` all around it, and the array that holds both."""
    memory = np.full([n + 2 * margin for n in x.shape], filler, x.dtype)
    window = tuple(slice(margin, margin + n) for n in x.shape)
    memory[window] = x
    memory = backend.put(memory)
    return memory[window], memory


def assert_only_the_middle_is_written(memory, expected, filler, margin):
    assert_close(memory, np.pad(exact(expected), margin, constant_values=filler))


@np.errstate(invalid="ignore")
def wide_product(a, b):
    """a @ b, and the sum of its terms' magnitudes, in a type with digits to spare."""
    wide = EXACT if np.float64 in (a.dtype, b.dtype) else np.float64
    a, b = (x.astype(np.float64).astype(wide) for x in (a, b))
    return np.asarray(a @ b), np.asarray(abs(a) @ abs(b))


def sum_error(dtype, depth, tf32=False, on_tensor_cores=True):
    """The error of a sum of `depth` products, relative to the sum of their magnitudes.

    Each addition errs by up to one eps of the partial sum, since tensor cores truncate. For terms
    of random sign that sum is about 1 / sqrt(depth) of the magnitudes, which leaves sqrt(depth).
    Tensor cores keep 10 bits of a tf32 factor's fraction, and about 13 of a run of fp8 products.
    """
    error = (8 + depth**0.5) * float(computing(NUMPY[dtype]).eps)
    if tf32:
        error += (1 + 2**-10) ** 2 - 1
    return error + 2**-11 * (dtype in FP8 and on_tensor_cores)


def assert_product(result, a, b, error=0):
    """Integers are exact and wrap. Floats are within `error`, and then rounded once."""
    if is_float(result.dtype):
        value, size = wide_product(a, b)
        assert_close(result, value, error * size if error else 0)
    else:
        assert_same(
            result, np.asarray(a.astype(np.int64) @ b.astype(np.int64)).astype(result.dtype)
        )


def check_matmul(backend, size, precision, order="rr", **options):
    """Small integers show a misplaced element, and arbitrary values a lost digit."""
    dtype, implied = dtype_and_options(precision)
    options = {**implied, **options}
    expected = options.get("dtype") or {"i8": "i32", "u8": "u32"}.get(dtype, dtype)
    error = sum_error(dtype, size[2], precision == "tf32", backend.name != "cpu")
    for fill, allowed in ((integers, 0), (arbitrary, error)):
        a, b = operands(size, dtype, order, fill)
        result = backend.call(kl.matmul, a, b, **options)
        assert result.dtype == NUMPY[expected]
        assert_product(result, a, b, allowed)


def check_special_values(backend, size, dtype, margin, **options):
    """NaN and infinity reach their own row or column, and no NaN beside an operand gets in."""
    a, b = operands(size, dtype)
    a[0, -1], a[-1, 0], b[-1, 2], b[1, -1] = np.nan, np.inf, -np.inf, np.nan
    left, right = amid(backend, a, np.nan, margin)[0], amid(backend, b.T, np.nan, margin)[0].T
    assert_product(backend.get(kl.matmul(left, right, **options)), a, b)


def quantized_weights(shape, format, block, scale_dtype):
    """Pairs of packed codes and scales, made without kernloom.

    The first has scales that are powers of two, so that no decoded weight needs rounding and the
    bound is sharp. The second is what quantizing gives.
    """
    rng, (_, largest, code_dtype) = np.random.default_rng(3), FORMATS[format]
    counts, owner = block_of_each(shape, block)
    scale = np.asarray(2.0 ** rng.integers(-6, -1, counts), np.float32)
    spread = rng.uniform(-1, 1, shape) * min(largest + 1, 200) * scale.ravel()[owner]
    yield encode(spread, format, block, scale_dtype, scale, full_range=code_dtype is None)
    yield encode(spread * 0.37, format, block, scale_dtype)


def as_quantized(backend, values, scales, format, block, shape):
    arrays = {"values": backend.put(values), "scales": backend.put(np.asarray(scales))}
    return kl.Quantized(**arrays, format=format, block=block, shape=shape, dtype="f32")


@np.errstate(invalid="ignore")
def decoded_product(x, weight):
    """x @ weight.T, and its error if each weight may first be rounded to x's dtype."""
    name = next(name for name in NUMPY if NUMPY[name] == x.dtype)
    grid, at = np.unique(weight, return_inverse=True)
    rounding = np.float64(abs(round_to(exact(grid), x.dtype) - grid))[at.reshape(weight.shape)]
    x = x.astype(np.float64)
    return x @ weight.T, abs(x) @ (sum_error(name, x.shape[-1]) * abs(weight) + rounding).T


def check_quantized(backend, size, dtype, format, block, scale_dtype="f32", **options):
    m, n, k = size
    x = gaussian((m, k), dtype)
    for values, scales in quantized_weights((n, k), format, block, scale_dtype):
        weight = as_quantized(backend, values, scales, format, block, (n, k))
        result = backend.call(kl.linear, x, weight, **options)
        assert result.dtype == x.dtype
        assert_close(result, *decoded_product(x, decode(values, scales, format, block, (n, k))))


def on_gpu(shape, dtype, order="r", seed=0, is_exact=True):
    """A large tensor of small integers, or else of normal samples."""
    generator = torch.Generator("cuda").manual_seed(seed)
    stored = shape if order == "r" else (*shape[:-2], shape[-1], shape[-2])
    options = {"generator": generator, "device": "cuda", "dtype": torch.float32}
    x = torch.randint(-4, 5, stored, **options) if is_exact else torch.randn(stored, **options)
    x = x.to(getattr(torch, NUMPY[dtype].name))
    return x if order == "r" else x.mT


def assert_close_on_gpu(result, expected, error=0):
    """Within `error` of an f64 tensor before rounding. With none, that must be exact in f32."""
    assert result.shape == expected.shape
    if isinstance(error, torch.Tensor):
        info = torch.finfo(result.dtype)
        rounding = info.eps / 2 * (expected.abs() + error).clamp(min=info.smallest_normal)
        is_right = (result.double() - expected).abs() <= error + rounding
    else:
        is_right = result.double() == expected.to(result.dtype).double()
    if not is_right.all():
        wrong = (~is_right).nonzero()
        at = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{len(wrong)} of {is_right.numel()} are wrong; the first, at {at}, "
            f"is {result[at].item()} and not {expected[at].item()}"
        )


def assert_replays(call, change, check):
    """`call` is captured in a CUDA graph, and checked after each `change` of its inputs."""
    if SANITIZING:  # its runs have no pooled memory, which a capture needs
        check(call())
        return
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    for seed in (11, 12):
        change(seed)
        graph.replay()
        check(result)
