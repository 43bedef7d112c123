"""interpolate, against exact fractions. PyTorch's floats may land a tie on the other side."""

from fractions import Fraction
from itertools import product
from math import floor

import numpy as np
import pytest
import torch
from torch.nn import functional

import kernloom as kl
from tests.backends import assert_refused
from tests.numerics import EXACT, NUMPY, assert_close, assert_same, computing, exact, gaussian
from tests.products import arbitrary, assert_close_on_gpu, assert_replays, on_gpu, shared_out
from tests.sampling import gpu_and, without_emulator
from tests.windows import as_f64, assert_writes_only_out, framed, is_channels_last, stored

HALF, A = Fraction(1, 2), Fraction(-3, 4)
MODES = [
    *((mode, False) for mode in ("nearest", "bilinear", "bicubic", "nearest-exact")),
    *((mode, True) for mode in ("bilinear", "bicubic")),
]
# In eps of each tap's magnitude. A weight errs by 2, or 7 if it is cubic, and a term has two.
# Each multiplication and each addition then adds a half.
ERRORS = {"nearest": 0, "nearest-exact": 0, "bilinear": 7, "bicubic": 23}


def keys(d):
    return ((A + 2) * d - (A + 3)) * d * d + 1 if d <= 1 else A * (((d - 5) * d + 8) * d - 4)


def taps_of(i, size, count, factor, mode, align_corners):
    """Pairs of a position, which may lie outside, and its weight."""
    step = 1 / Fraction(str(factor)) if factor else Fraction(size, count)
    if mode.startswith("nearest"):
        return [(floor((i + HALF * (mode != "nearest")) * step), Fraction(1))]
    at = i * Fraction(size - 1, max(count - 1, 1)) if align_corners else (i + HALF) * step - HALF
    if mode == "bilinear":
        return [(n, 1 - abs(at - n)) for n in range(floor(at), floor(at) + 2)]
    return [(n, keys(abs(at - n))) for n in range(floor(at) - 1, floor(at) + 3)]


@np.errstate(invalid="ignore")
def resampled(x, size=None, scale_factor=None, mode="nearest", align_corners=False):
    """The values and their error."""
    value, magnitude = exact(x), abs(exact(x))
    given = np.broadcast_to(size, 2).tolist(), np.broadcast_to(scale_factor, 2).tolist()
    for n, count, factor in zip(x.shape[2:], *given, strict=True):
        count = count or floor(n * factor)
        taps = [taps_of(i, n, count, factor, mode, align_corners) for i in range(count)]
        at = np.clip([[position for position, _ in each] for each in taps], 0, n - 1)
        weights = np.array([[EXACT(w.numerator) / w.denominator for _, w in each] for each in taps])
        value = (value.swapaxes(2, 3)[..., at] * weights).sum(-1)
        magnitude = magnitude.swapaxes(2, 3)[..., at].sum(-1)
    return value, ERRORS[mode] * computing(x.dtype).eps * magnitude


def check(backend, x, **options):
    result, (value, error) = backend.call(kl.interpolate, x, **options), resampled(x, **options)
    assert result.dtype == x.dtype
    if x.dtype == np.uint8:
        assert result.shape == value.shape
        assert (abs(result - value.clip(0, 255)) <= 0.5 + error).all()
    else:
        assert_close(result, value, error)
    return result


# Larger, smaller, one of each, a single pixel, and factors that the sizes do not give back.
TARGETS = [
    {"size": (17, 24)},
    {"scale_factor": (1.7, 0.6)},
    {"size": 4},
    {"scale_factor": 2},
    {"size": (1, 29)},
]


@pytest.mark.parametrize(("mode", "align_corners"), MODES)
def test_the_reference_agrees_with_pytorch(mode, align_corners):
    x = gaussian((1, 2, 7, 11), "f64")
    for target in TARGETS:
        options = {**target, "mode": mode, "align_corners": align_corners or None}
        expected = functional.interpolate(as_f64(x), **options).numpy()
        assert_close(expected, resampled(x, **options)[0], 1e-13)  # its positions are rounded


CASES = [(*mode, layout) for layout in ("first", "last") for mode in MODES]


@shared_out("mode, align_corners, layout", CASES, CASES[:3] + CASES[10:11], CASES[5:8] + CASES[3:4])
def test_every_mode(backend, mode, align_corners, layout):
    x = stored(gaussian((2, 8, 7, 11)), layout)
    turn = MODES.index((mode, align_corners)) + (layout == "last")
    for target in (TARGETS * 2)[turn : turn + 2]:
        result = check(backend, x, **target, mode=mode, align_corners=align_corners)
        assert is_channels_last(result) if layout == "last" else result.flags.c_contiguous


@without_emulator
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_the_same_size_is_a_copy(backend, mode):
    x = gaussian((2, 3, 7, 11))
    assert_same(backend.call(kl.interpolate, x, (7, 11), mode=mode), x)


@gpu_and("emulator")
@pytest.mark.parametrize(
    ("mode", "dtype", "size"),
    [
        ("bilinear", "f32", (531, 700)),
        ("bilinear", "u8", (640, 512)),
        ("bicubic", "f16", (299, 301)),
    ],
)
def test_a_thread_takes_all_three_colours_of_a_pixel(backend, mode, dtype, size):
    x = stored(abs(gaussian((1, 3, 150, 401), "f32", std=60)).astype(NUMPY[dtype]), "last")
    check(backend, x, size=size, mode=mode)
    assert "VEC = 3;" in kl.explain(kl.interpolate, backend.put(x), size, mode=mode).source


@gpu_and("cpu")
def test_a_side_that_keeps_its_size_is_not_blended(backend):
    x = gaussian((2, 3, 4, 10))
    x[..., 4] = np.inf
    result = backend.call(kl.interpolate, x, (7, 10), mode="bilinear", align_corners=None)
    value, error = resampled(np.nan_to_num(x, posinf=0), (7, 10), mode="bilinear")
    assert_close(np.delete(result, 4, -1), np.delete(value, 4, -1), np.delete(error, 4, -1))


@gpu_and("cpu")
@pytest.mark.parametrize(("mode", "half"), [("nearest", 0), ("nearest-exact", 1)])
def test_a_position_on_a_pixels_edge_takes_that_pixel(backend, mode, half):
    """In f32, 23 * (14 / 46) falls just short of 7."""
    for size, count in [(14, 46), (26, 22), (2, 41), (1000, 3003)]:
        x = np.arange(size, dtype=np.float32).reshape(1, 1, 1, -1)
        expected = (2 * np.arange(count) + half) * size // (2 * count)
        result = backend.call(kl.interpolate, x, (1, count), mode=mode)
        assert result.ravel().tolist() == expected.tolist()


@gpu_and("cpu")
def test_far_positions_keep_their_fraction(backend):
    """Their numerators pass 2^32, and an f32 would have few bits left for the phase."""
    check(backend, gaussian((1, 1, 1, 100_003)), size=(1, 30_011), mode="bilinear")


@gpu_and("emulator")
def test_a_single_pixel_fills_the_result(backend):
    check(backend, gaussian((2, 3, 1, 1)), size=(3, 4), mode="bilinear", align_corners=True)


KINDS = [
    ("f64", "bicubic", "reversed"),
    ("u8", "bilinear", "last"),
    ("bf16", "bilinear", "misaligned"),
    ("u8", "nearest", "first"),
    ("f16", "bicubic", "cropped"),
    ("f8e4m3", "nearest-exact", "last"),
]


@shared_out("dtype, mode, layout", KINDS, KINDS[:2], KINDS[2:4])
def test_dtypes_and_layouts(backend, dtype, mode, layout):
    check(backend, stored(arbitrary((2, 3, 7, 11), dtype), layout), size=(12, 8), mode=mode)


@without_emulator
def test_bytes_saturate_where_a_cubic_overshoots(backend):
    x = np.uint8([0, 0, 255, 255]).repeat(4).reshape(1, 1, 4, 4)
    value = resampled(x, 12, mode="bicubic")[0]
    assert value.min() < -10
    assert value.max() > 265
    check(backend, x, size=12, mode="bicubic")


@shared_out("mode", ["nearest", "bilinear", "bicubic"], ["nearest"], ["bilinear"])
def test_nan_reaches_only_its_taps_and_nothing_around_out(backend, mode):
    x = gaussian((2, 8, 9, 11), "f16")
    x[0, 0, 4, 5], x[1, 2, 4, 4], x[1, 7, 5, 6] = np.nan, np.inf, -np.inf
    view, (value, error) = framed(backend, x, np.nan)[0], resampled(x, (18, 22), mode=mode)

    def call(out):
        return kl.interpolate(view, (18, 22), mode=mode, out=out)

    assert_writes_only_out(backend, call, value, x.dtype, error=error)


def test_an_empty_batch(backend):
    result = backend.call(kl.interpolate, np.ones((0, 3, 4, 4), np.float32), 5, mode="bilinear")
    assert_same(result, np.ones((0, 3, 5, 5), np.float32))


X = np.ones((2, 3, 5, 5), np.float32)


@pytest.mark.parametrize(
    ("x", "kwargs", "error", "word"),
    [
        (X[0], {"size": 2}, ValueError, r"x\b"),
        (X[:, :, :0], {"size": 2}, ValueError, r"x\b"),
        (X.astype("i4"), {"size": 2}, TypeError, "i32"),
        (X, {}, ValueError, r"size\b.*\bscale_factor"),
        (X, {"size": 2, "scale_factor": 2}, ValueError, r"size\b.*\bscale_factor"),
        *((X, {"size": size}, ValueError, "size") for size in (0, -1, (2, 2, 2), 2**31)),
        *((X, {"size": size}, TypeError, "size") for size in (2.5, "2", (2, None))),
        *(
            (X, {"scale_factor": factor}, ValueError, "scale_factor")
            for factor in (0, -2, 0.1, np.nan, np.inf, 1e300, 10**400, (2, 0))
        ),
        *(
            (X, {"scale_factor": factor}, TypeError, "scale_factor")
            for factor in ("2", True, (2, 2, 2), (2, None))
        ),
        (X, {"size": 2, "mode": "linear"}, ValueError, "mode"),
        (X, {"size": 2, "align_corners": True}, ValueError, "align_corners"),
        (X, {"size": 2, "mode": "bilinear", "align_corners": "no"}, TypeError, "align_corners"),
        (X, {"size": 2, "out": X.copy()}, ValueError, "out"),
    ],
)
def test_bad_arguments(x, kwargs, error, word):
    assert_refused("interpolate", (x,), kwargs, error, word)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("mode", "is_last"), list(product(["nearest", "bilinear", "bicubic"], [False, True]))
)
def test_large_images_in_a_graph(mode, is_last):
    """Doubling has weights in 256ths, so sums of small integers are exact."""
    x = on_gpu((8, 64, 96, 100), "f32")
    x = x.contiguous(memory_format=torch.channels_last) if is_last else x
    options = {"scale_factor": 2, "mode": mode}
    assert_replays(
        lambda: kl.interpolate(x, **options),
        lambda seed: x.copy_(on_gpu(x.shape, "f32", seed=seed)),
        lambda result: assert_close_on_gpu(result, functional.interpolate(x.double(), **options)),
    )


@shared_out(
    "batch, width, mode",
    list(product([1, 6, 12], [301, 1100], ["bilinear", "bicubic"])),
    emulator=[(1, 301, "bilinear")],
)
def test_photos_shrink_however_many_results_a_thread_takes(backend, batch, width, mode):
    rows = 10 if backend.name == "emulator" else 141
    x = gaussian((batch, 3, rows + 9, width), "bf16")
    check(backend, x, size=(rows, 224), mode=mode)
