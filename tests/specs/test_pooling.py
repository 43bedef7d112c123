"""max_pool2d, avg_pool2d and adaptive_avg_pool2d."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import kernloom as kl
from tests.backends import assert_refused
from tests.numerics import assert_close, assert_same, exact, gaussian
from tests.products import arbitrary, assert_close_on_gpu, assert_replays, on_gpu, shared_out
from tests.sampling import gpu_and, without_emulator
from tests.windows import (
    LAYOUTS,
    adaptively_pooled,
    as_f64,
    assert_writes_only_out,
    avg_pooled,
    framed,
    is_channels_last,
    max_pooled,
    spans_of,
    stored,
)

HALVING = {"kernel_size": 3, "stride": 2, "padding": 1}


def random_pooling(seed):
    """A shape, a layout and a geometry. Every window holds an element."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    taps = pick(1, 2, 3, 3, 5), pick(2, 3, 3, 4)
    dilation = pick(1, 1, 2, (3, 1))
    spans = spans_of(taps, dilation)
    uneven = tuple(tuple(rng.integers(span, size=2).tolist()) for span in spans)
    geometry = {
        "kernel_size": taps,
        "stride": pick(None, 1, 2, (3, 2), (1, 4)),
        "padding": pick(0, tuple(n // 2 for n in taps), uneven),
        "dilation": dilation,
        "ceil_mode": pick(False, True),
    }
    image = (span + int(rng.integers(12)) for span in spans)
    return (*pick((), (1,), (3,)), pick(1, 3, 8, 20), *image), pick("first", *LAYOUTS), geometry


def check_max(backend, x, **geometry):
    result = backend.call(kl.max_pool2d, x, **geometry)
    assert result.dtype == x.dtype
    np.testing.assert_array_equal(exact(result), max_pooled(x, **geometry), strict=True)
    return result


def check_average(backend, x, **geometry):
    result = backend.call(kl.avg_pool2d, x, **geometry)
    assert result.dtype == x.dtype
    assert_close(result, *avg_pooled(x, **geometry))
    return result


def check_adaptive(backend, x, output_size):
    result = backend.call(kl.adaptive_avg_pool2d, x, output_size)
    assert result.dtype == x.dtype
    assert_close(result, *adaptively_pooled(x, output_size))
    return result


def test_the_references_agree_with_pytorch():
    """Wherever it takes the geometry: even padding up to half a kernel, and no dilated mean."""
    compared = 0
    for shape, _, geometry in map(random_pooling, range(150)):
        if np.ndim(geometry["padding"]) == 2:
            continue
        x = gaussian(shape, "f64")
        assert_close(
            functional.max_pool2d(as_f64(x), **geometry).numpy(), max_pooled(x, **geometry)
        )
        del geometry["dilation"]
        for geometry["count_include_pad"] in (False, True):
            expected = functional.avg_pool2d(as_f64(x), **geometry).numpy()
            assert_close(expected, *avg_pooled(x, **geometry))
        expected = functional.adaptive_avg_pool2d(as_f64(x), (4, 7)).numpy()
        assert_close(expected, *adaptively_pooled(x, (4, 7)))
        compared += 1
    assert compared > 50


@shared_out("seed", range(10), range(3), range(3, 6))
def test_the_maximum_of_random_geometries(backend, seed):
    shape, layout, geometry = random_pooling(seed)
    check_max(backend, stored(gaussian(shape, ["f32", "f16"][seed % 2]), layout), **geometry)


@shared_out("seed", range(20, 30), range(20, 23), range(23, 26))
def test_the_average_of_random_geometries(backend, seed):
    shape, layout, geometry = random_pooling(seed)
    x = stored(gaussian(shape, ["f32", "f16"][seed % 2]), layout)
    check_average(backend, x, **geometry, count_include_pad=seed % 3 > 0)


@without_emulator
def test_a_window_that_would_start_in_the_padding_is_dropped(backend):
    x = np.arange(25, dtype=np.float32).reshape(1, 5, 5)
    result = backend.call(kl.max_pool2d, x, 2, stride=2, padding=1, ceil_mode=True)
    assert result.tolist() == [[[0, 2, 4], [10, 12, 14], [20, 22, 24]]]


@without_emulator
def test_what_lies_past_the_padding_never_counts(backend):
    result = backend.call(
        kl.avg_pool2d, np.ones((1, 3, 3), np.float32), 2, stride=2, ceil_mode=True
    )
    assert result.tolist() == [[[1, 1], [1, 1]]]


@gpu_and("cpu")
@pytest.mark.parametrize(("counts", "edges"), [(True, [2 / 3, 1, 1 / 2]), (False, [1, 1, 1])])
def test_padding_counts_only_if_asked(backend, counts, edges):
    """The last window has one element, one zero of padding, and one place past that."""
    options = {**HALVING, "ceil_mode": True, "count_include_pad": counts}
    result = backend.call(kl.avg_pool2d, np.ones((1, 4, 4), np.float32), **options)
    assert_close(result, np.outer(edges, edges)[None], 2 * np.finfo(np.float32).eps)


@gpu_and("emulator")
def test_a_dilated_average(backend):
    geometry = {"kernel_size": (2, 3), "stride": 3, "padding": (1, 2), "dilation": (3, 2)}
    check_average(backend, stored(gaussian((2, 8, 10, 11)), "last"), **geometry, ceil_mode=True)


@shared_out("layout", ["last", "first"], ["first"], ["last"])
def test_padding_never_wins_and_nan_always_does(backend, layout):
    x = stored(-abs(gaussian((2, 8, 9, 12), "f16")) - 1, layout)
    check_max(backend, x, **HALVING)
    x[0, 0], x[0, 1, :3], x[1, 2, 3, 3], x[1, 7, -1, -1] = -np.inf, -np.inf, np.nan, np.nan
    x[1, 2, 2, 2], x[1, 2, 4, 4] = np.inf, np.inf
    result = check_max(backend, x, **HALVING)
    assert is_channels_last(result) if layout == "last" else result.flags.c_contiguous


@gpu_and("emulator")
def test_nothing_beside_a_view_is_read_or_written(backend):
    x = gaussian((2, 8, 9, 12), "f16")
    x[0, 0, 3, 3], x[1, 1, 0, 0], x[1, 1, 1, 1] = np.nan, np.inf, -np.inf
    view, (value, error) = framed(backend, x, np.nan)[0], avg_pooled(x, **HALVING)
    assert_writes_only_out(
        backend, lambda out: kl.avg_pool2d(view, **HALVING, out=out), value, x.dtype, error=error
    )


@gpu_and("cpu")
def test_out_may_be_x(backend):
    x = gaussian((2, 3, 40, 41))
    given = backend.put(x.copy())
    kl.max_pool2d(given, 3, stride=1, padding=1, out=given)
    assert_close(backend.get(given), max_pooled(x, 3, 1, 1))


DTYPES = ["i8", "u64", "bf16", "u8", "i64", "f64", "f8e4m3", "i16", "i32"]


@shared_out("dtype", DTYPES, DTYPES[:2], DTYPES[2:4])
def test_the_maximum_keeps_every_digit(backend, dtype):
    x = stored(arbitrary((2, 16, 9, 12), dtype), "last")
    if dtype[0] in "iu":
        x[0, 0] = np.iinfo(x.dtype).min
    check_max(backend, x, **HALVING)


@gpu_and("cpu")
@pytest.mark.parametrize(("dtype", "least"), [(np.int8, -128), (np.float32, -np.inf)])
def test_a_window_of_only_padding_gives_the_least_value(backend, dtype, least):
    """Its two taps lie either side of the image."""
    geometry = {"kernel_size": (1, 2), "dilation": (1, 2), "padding": (0, 1)}
    assert backend.call(kl.max_pool2d, np.full((1, 1, 1), -5, dtype), **geometry).item() == least


@shared_out("dtype", ["bf16", "f64", "f8e5m2"], ["f64"])
def test_the_average_of_every_float(backend, dtype):
    check_average(backend, stored(gaussian((2, 16, 9, 12), dtype), "last"), **HALVING)


@gpu_and("cpu")
def test_a_long_window_of_halves_is_summed_in_f32(backend):
    """f16 holds neither its sum nor, beyond 2048, its count."""
    x = np.full((1, 2, 50, 70), 60_000, np.float16)
    assert_same(backend.call(kl.avg_pool2d, x, (50, 67)), x[..., :1, :1])


ADAPTIVE = [
    ((2, 8, 17, 10), "last", (7, 4)),
    ((2, 3, 12, 18), "first", (2, 3)),
    ((3, 3, 5), "first", (7, 11)),
    ((2, 8, 7, 7), "last", 1),
    ((2, 3, 8, 6), "first", (4, 3)),
    ((2, 8, 9, 10), "cropped", (None, 4)),
    ((1, 3, 37, 41), "reversed", [2, None]),
    ((2, 3, 7, 7), "first", 1),
]


@shared_out("shape, layout, output_size", ADAPTIVE, ADAPTIVE[1:6], ADAPTIVE[:2])
def test_adaptive_windows(backend, shape, layout, output_size):
    x = stored(gaussian(shape, "f16" if layout == "last" else "f32"), layout)
    result = check_adaptive(backend, x, output_size)
    if layout != "reversed":  # CuPy hands it back in another order
        assert result.flags.c_contiguous if layout == "first" else is_channels_last(result)
    x[..., 0, 2, 2], x[..., 1, -1, 3] = np.nan, np.inf  # just past a short window's end
    check_adaptive(backend, x, output_size)


def test_empty_results(backend):
    x = np.ones((0, 3, 4, 6), np.float32)
    for kernel in (kl.max_pool2d, kl.avg_pool2d):
        assert_same(backend.call(kernel, x, 2), x[..., :2, :3])
    assert_same(backend.call(kl.adaptive_avg_pool2d, x, 3), x[..., :3, :3])
    x = np.ones((2, 3, 4, 6), np.float32)
    assert_same(backend.call(kl.adaptive_avg_pool2d, x, (0, 2)), x[..., :0, :2])


X = np.ones((2, 3, 5, 5), np.float32)


@pytest.mark.parametrize("kernel", ["max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize(
    ("args", "kwargs", "error", "word"),
    [
        ((X[0, 0], 2), {}, ValueError, r"x\b"),
        ((X[None], 2), {}, ValueError, r"x\b"),
        ((X[:, :, :0], 2), {"padding": 1}, ValueError, r"x\b"),
        ((X, 6), {}, ValueError, "kernel_size"),
        ((X, 0), {}, ValueError, "kernel_size"),
        ((X, (2, 2, 2)), {}, ValueError, "kernel_size"),
        ((X, 2.0), {}, TypeError, "kernel_size"),
        ((X, None), {}, TypeError, "kernel_size"),
        ((X, 2), {"stride": 0}, ValueError, "stride"),
        ((X, 2), {"dilation": 0}, ValueError, "dilation"),
        ((X, 2), {"dilation": 5}, ValueError, "dilation"),
        ((X, 2), {"padding": 2}, ValueError, "padding"),
        ((X, 2), {"padding": (0, (0, 2))}, ValueError, "padding"),
        ((X, 2), {"padding": -1}, ValueError, "padding"),
        ((X, 2), {"ceil_mode": "yes"}, TypeError, "ceil_mode"),
        ((X, 2), {"out": X.copy()}, ValueError, "out"),
    ],
)
def test_bad_arguments(kernel, args, kwargs, error, word):
    assert_refused(kernel, args, kwargs, error, word)


@pytest.mark.parametrize(
    ("kernel", "args", "error", "word"),
    [
        ("adaptive_avg_pool2d", (X, -1), ValueError, "output_size"),
        ("adaptive_avg_pool2d", (X, (1, 2, 3)), ValueError, "output_size"),
        ("adaptive_avg_pool2d", (X, 1.5), TypeError, "output_size"),
        ("adaptive_avg_pool2d", (X[:, :, :0], 1), ValueError, r"x\b"),
        ("adaptive_avg_pool2d", (X.astype("i4"), 1), TypeError, "i32"),
        ("avg_pool2d", (X.astype("i4"), 2), TypeError, "i32"),
    ],
)
def test_bad_arguments_of_the_averages(kernel, args, error, word):
    assert_refused(kernel, args, {}, error, word)


@pytest.mark.gpu
@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("shape", [(32, 64, 112, 110), (70_000, 8, 6, 6)])
def test_large_batches_in_a_graph(shape, is_last):
    """These are long enough for a thread to take several windows. Quarters of sums are exact."""
    x = on_gpu(shape, "bf16")
    x = x.contiguous(memory_format=torch.channels_last) if is_last else x

    def check(results):
        wide = x.double().contiguous()
        assert_close_on_gpu(results[0], functional.max_pool2d(wide, **HALVING))
        assert_close_on_gpu(results[1], functional.avg_pool2d(wide, 2, stride=1, padding=1))

    assert_replays(
        lambda: (kl.max_pool2d(x, **HALVING), kl.avg_pool2d(x, 2, stride=1, padding=1)),
        lambda seed: x.copy_(on_gpu(shape, "bf16", seed=seed)),
        check,
    )


@pytest.mark.gpu
def test_offsets_past_32_bits():
    """Three images take turns. 2^31 is no multiple of that, so a wrapped offset finds another."""
    few = on_gpu((3, 1, 512, 512), "f16", is_exact=False)
    repeats = 2**31 // few.numel() + 2
    result = kl.max_pool2d(few.repeat(repeats, 1, 1, 1), **HALVING)
    assert (result.unflatten(0, (repeats, 3)) == functional.max_pool2d(few, **HALVING)).all()
