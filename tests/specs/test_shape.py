"""Kernels that only rearrange elements, compared bit by bit."""

from itertools import permutations, product

import numpy as np
import pytest
import torch

import kernloom as kl
from tests.backends import assert_refused
from tests.numerics import (
    NUMPY,
    any_bits,
    assert_same,
    assert_same_bits,
    bf16,
    small_integers,
)
from tests.plans import plan_for_gpu
from tests.runtime.layouts import LAYOUTS, laid_out
from tests.sampling import gpu_and, sampled

WIDTHS = ["u8", "bf16", "f32", "f64"]
PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
DEEP_CROPS = [(-6, 7, 4, -3), (-10, 4, 1, 1), (5, -11, -4, 2)]


def check(backend, kernel, expected, x, *args, **kwargs):
    result = backend.call(kernel, x, *args, **kwargs)
    assert_same_bits(result, expected)
    assert result.flags.c_contiguous
    assert not np.shares_memory(result, x)


def concat(backend, arrays, *args, **kwargs):
    return backend.get(kl.concat([backend.put(array) for array in arrays], *args, **kwargs))


def cropped(x, pairs):
    crops = zip(np.maximum(np.negative(pairs), 0), x.shape, strict=True)
    return x[tuple(slice(before, n - after) for (before, after), n in crops)]


def padded(x, pad, mode="constant", value=0):
    pairs = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[-2::-2], pad[::-2], strict=True))
    extra = {"constant_values": value} if mode == "constant" else {}
    if mode == "circular":  # its border repeats only what is left
        x, pairs = cropped(x, pairs), np.maximum(pairs, 0)
    return cropped(np.pad(x, np.maximum(pairs, 0), PAD_MODES[mode], **extra), pairs)


def unshuffled(x, factor):
    bits = torch.from_numpy(np.array(x, order="C").view(f"i{x.itemsize}"))
    return torch.nn.functional.pixel_unshuffle(bits, factor).numpy().view(x.dtype)


MOVES = {
    "contiguous": ((), lambda x: x),
    "permute": (((2, 0, 3, 1),), lambda x: x.transpose(2, 0, 3, 1)),
    "transpose": ((), lambda x: x.swapaxes(-2, -1)),
    "slice": ((3, 1, -2, 3), lambda x: x[..., 1:-2:3]),
    "pad": (((3, 1, 0, 2), "reflect"), lambda x: padded(x, (3, 1, 0, 2), "reflect")),
    "repeat_kv": ((3,), lambda x: x.repeat(3, 1)),
    "pixel_unshuffle": ((2,), lambda x: unshuffled(x, 2)),
}


@sampled("name, dtype", product(MOVES, NUMPY), 52)
def test_every_dtype_keeps_its_bits(backend, name, dtype):
    args, reference = MOVES[name]
    x = any_bits((2, 3, 34, 48), dtype)
    check(backend, getattr(kl, name), reference(x), x, *args)


@sampled("name, layout", product(MOVES, LAYOUTS[1:]), 27)
def test_any_layout(backend, name, layout):
    args, reference = MOVES[name]
    x = any_bits((2, 3, 34, 48))
    check(backend, getattr(kl, name), reference(x), laid_out(x, layout), *args)


@sampled("name", MOVES, 14)
def test_a_strided_out_is_filled_and_nothing_else(backend, name):
    args, reference = MOVES[name]
    x = any_bits((2, 3, 34, 48))
    moved = reference(x)
    expected = any_bits((*moved.shape[:-1], moved.shape[-1] + 5), seed=1)
    canvas = backend.put(expected.copy())
    out = canvas[..., 2:-3]
    assert getattr(kl, name)(backend.put(x), *args, out=out) is out
    expected[..., 2:-3] = moved
    assert_same_bits(backend.get(canvas), expected)


@pytest.mark.parametrize("name", MOVES)
def test_an_empty_batch(backend, name):
    args, reference = MOVES[name]
    shape = [0 if n == 7 else n for n in reference(any_bits((7, 3, 4, 6))).shape]
    expected = np.zeros(shape, np.float32)
    check(backend, getattr(kl, name), expected, any_bits((0, 3, 4, 6)), *args)


def test_copy_keeps_a_dense_layout(backend):
    for x in (any_bits((2, 5, 6, 8)), any_bits((2, 5, 6, 8)).transpose(0, 3, 1, 2)):
        result = backend.call(kl.copy, x)
        assert_same_bits(result, x)
        assert result.strides == x.strides
        assert not np.shares_memory(result, x)


@sampled("dtype", ["f16", "bf16", "f8e4m3", "f8e5m2"], 8)
def test_copy_keeps_every_bit_pattern(backend, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(NUMPY[dtype])
    assert_same_bits(backend.call(kl.copy, x), x)


@sampled("kernel", ["copy", "contiguous"], 4)
def test_broadcast_and_0d_inputs(backend, kernel):
    for x in (np.broadcast_to(any_bits(8), (3, 8)), any_bits(())):
        check(backend, getattr(kl, kernel), x, x)


def test_copy_sees_a_lazy_negation():
    assert kl.copy(torch.tensor([1 + 2j]).conj().imag).tolist() == [-2]


@gpu_and("emulator")
def test_permute_by_every_order(backend):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    assert backend.call(kl.permute, x, (1, 2, 0)).ravel()[:4].tolist() == [0, 12, 1, 13]
    for dims in (*permutations(range(3)), [-1, 0, -2]):
        check(backend, kl.permute, x.transpose(dims), x, dims)
    check(backend, kl.transpose, x.swapaxes(0, 2), x, -1, 0)
    check(backend, kl.transpose, x, x, dim0=1, dim1=1)


@sampled(
    "shape, dims",
    [
        ((2,) * 16, (3, 15, 0, 8, 1, 12, 6, 10, 2, 14, 4, 9, 7, 13, 5, 11)),
        ((70_000, 2, 2), (0, 2, 1)),
        ((70_000, 3), (1, 0)),
        ((3, 70_000), (1, 0)),
        ((2, 40, 33, 35), (0, 2, 3, 1)),
        ((2, 67, 4, 64), (0, 2, 1, 3)),
    ],
    6,
)
def test_permute_of_many_or_long_dimensions(backend, shape, dims):
    x = any_bits(shape)
    check(backend, kl.permute, x.transpose(dims), x, dims)


@sampled("dtype, shape", product(WIDTHS, [(256, 384), (144, 80), (131, 70), (3, 66, 133)]), 22)
def test_transpose_of_whole_and_partial_tiles(backend, dtype, shape):
    x = any_bits(shape, dtype)
    check(backend, kl.transpose, x.swapaxes(-1, -2), x)


@gpu_and("emulator")
def test_out_may_overlap_the_input(backend):
    x = any_bits((200, 200))
    square = backend.put(x.copy())
    kl.transpose(square, out=square)
    assert_same_bits(backend.get(square), x.T)

    square = backend.put(x.copy())
    kl.slice(square, 0, step=-1, out=square)
    assert_same_bits(backend.get(square), x[::-1])

    square = backend.put(x.copy())
    kl.concat([square[120:], square[:120]], out=square)
    assert_same_bits(backend.get(square), np.roll(x, 80, 0))


@sampled("dim", [0, -1], 4)
def test_slice_is_pythons(backend, dim):
    x = any_bits((7, 7))
    bounds = [None, -(2**40), -8, -7, -2, 0, 3, 6, 7, 2**40]
    for start, end, step in product(bounds, bounds, [1, 2, 9, -1, -3]):
        expected = x.take(np.arange(7)[start:end:step], dim)
        check(backend, kl.slice, expected, x, dim, start, end, step)


@sampled("mode", PAD_MODES)
def test_pad_modes(backend, mode):
    x = any_bits((3, 5, 9))
    pads = [(1, 2, 3, 4, 2, 2), (8, 8, 4, 4, 1, 2), (-2, 3, 2, -1, 1, -1)]
    pads += [(2, 3), (0, 0), (1, 0, 0, 4), (0, 0, 0, 0, 2, 1)] * (backend.name == "gpu")
    pads += {"reflect": [], "circular": [(9, 9, 5, 5, 3, 3)]}.get(mode, [(20, 31, 6, 1, 4, 5)])
    for pad in pads:
        check(backend, kl.pad, padded(x, pad, mode), x, pad, mode)


def test_the_reference_pads_as_pytorch_does():
    x = small_integers((3, 5, 9))
    cases = [*product(PAD_MODES, [(1, 8, 3, 2), (-2, 3, 2, -1)]), ("constant", (-2, 3, 1, -4))]
    for mode, pad in [*cases, *product(["reflect", "replicate"], DEEP_CROPS)]:
        expected = torch.nn.functional.pad(torch.from_numpy(x), pad, mode).numpy()
        assert_same(padded(x, pad, mode), expected)


@sampled("mode", ["reflect", "replicate"])
def test_a_border_may_repeat_what_is_cropped(backend, mode):
    x = any_bits((3, 5, 9))
    for pad in DEEP_CROPS:
        check(backend, kl.pad, padded(x, pad, mode), x, pad, mode)


@sampled("mode, dtype", zip(PAD_MODES, ["bf16", "u8", "f32", "bf16"], strict=True))
def test_pad_with_vectors_that_run_into_the_next_row(backend, mode, dtype):
    """They start at every place in a row, cross planes, and leave a tail."""
    for width in (15, 17, 21, 131):
        x = any_bits((5, 3, width), dtype)
        check(backend, kl.pad, padded(x, (1, 1, 2, 2), mode), x, (1, 1, 2, 2), mode)


@sampled(
    "shape, pad",
    [
        ((3, 5, 1), (1, 1, 1, 1)),  # rows that are shorter than a vector
        ((2, 5, 6, 16), (0, 0, 1, 2, 2, 1)),  # whole vectors of channels
        ((2, 3, 4, 5, 6), (1, 0, 2, 1, 0, 1, 1, 1, -1, 1)),  # more than one run pads
        ((3, 4, 2, 7), (0, 0, 1, 1, 0, 0, 2, 0)),
    ],
)
def test_pad_of_any_dimensions(backend, shape, pad):
    x = any_bits(shape, "bf16")
    check(backend, kl.pad, padded(x, pad, value=-1.5), x, pad, value=-1.5)


@gpu_and("emulator")
def test_the_padding_value_may_be_an_array(backend):
    x = any_bits((5, 3, 15), "bf16")
    for value in (np.array(0.3, bf16), np.array(0.3, np.float32)):
        expected = padded(x, (1, 1, 2, 2), value=value.astype(bf16))
        check(backend, kl.pad, expected, x, (1, 1, 2, 2), value=value)


@gpu_and("emulator")
def test_pad_by_amounts_beyond_32_bits(backend):
    x = any_bits((3, 9))
    expected = x[:, -1:].repeat(11, 1)
    check(backend, kl.pad, expected, x, (-(2**32), 2**32 + 2), "replicate")
    check(backend, kl.pad, np.zeros_like(expected), x, (-(2**32), 2**32 + 2))


@pytest.mark.parametrize("mode", PAD_MODES)
def test_pad_is_one_launch_of_whole_vectors(mode):
    x = np.empty((2, 6, 7, 19), bf16)
    (launch,) = plan_for_gpu(kl.pad, x, (1, 1, 2, 0, 1, 3), mode, 0.5).launches
    assert ("static constexpr auto VEC", "8") in launch.program.config


@pytest.mark.parametrize(
    ("rows", "count", "launches"),
    [(8, 2, 1), (8, 4, 1), (8, 9, 3), (1 << 17, 2, 1), (1 << 17, 3, 2)],
)
def test_large_arrays_share_a_launch_only_in_pairs(rows, count, launches):
    plan = plan_for_gpu(kl.concat, [np.empty((rows, 64), bf16)] * count, 1)
    assert len(plan.launches) == launches


@gpu_and("emulator")
def test_constant_padding_crops_and_fills(backend):
    x = any_bits((3, 5, 9))
    for pad in [
        (-2, 3),
        (2, -3, -1, -1),
        (-4, -5),
        (-9, 2),
        (-11, 4),
        (3, -10),
        (1, 1, 1, 1, -1, 2),
    ]:
        check(backend, kl.pad, padded(x, pad, value=-np.inf), x, pad, value=-np.inf)
    check(backend, kl.pad, np.full((3, 3), 7, np.float32), any_bits((3, 0)), (1, 2), value=7)


@sampled(
    "dtype, value",
    [("i64", 2**63 - 1), ("u64", 2**64 - 1), ("f64", 0.1), ("bf16", 3.14), ("bool", True)],
    10,
)
def test_the_padding_value_keeps_its_precision(backend, dtype, value):
    x = any_bits(9, dtype)
    fill = np.array([value], x.dtype)
    check(backend, kl.pad, np.concatenate([fill, x, fill, fill]), x, (1, 2), value=value)


@sampled("dtype, dim", product(WIDTHS, [0, 1, -1]), 24)
def test_concat(backend, dtype, dim):
    for sizes in ([16, 32], [3, 0, 17, 1], [5], [0, 0]):
        arrays = [
            np.moveaxis(any_bits((n, 4, 8), dtype, seed), 0, dim).copy()
            for seed, n in enumerate(sizes)
        ]
        assert_same_bits(concat(backend, arrays, dim), np.concatenate(arrays, dim))


@gpu_and("emulator")
@pytest.mark.parametrize("widths", [(7, 1, 12, 3), (4, 12, 8), (8, 16, 8, 24, 5, 3), (1, 2)])
def test_concat_of_short_rows(backend, widths):
    arrays = [any_bits((37, n), "bf16", seed) for seed, n in enumerate(widths)]
    assert_same_bits(concat(backend, arrays, 1), np.concatenate(arrays, 1))


@gpu_and("emulator")
def test_concat_keeps_the_order_of_arrays_that_cannot_share_a_launch(backend):
    a, b, c, d = (small_integers((6, 8), np.float32, seed) for seed in range(4))
    arrays = [a, b.astype(np.float16), c, d, np.asfortranarray(a), b]
    assert_same(concat(backend, arrays), np.concatenate(arrays))


def test_concat_of_many_arrays(backend):
    arrays = [any_bits((1 + seed % 3, 8), seed=seed) for seed in range(300)]
    result = kl.cat(tuple(map(backend.put, arrays)))
    assert_same_bits(backend.get(result), np.concatenate(arrays))


@gpu_and("cpu")
@pytest.mark.parametrize("is_out_first", [True, False])
def test_concat_tells_out_from_one_more_array(backend, is_out_first):
    size = 16 << is_out_first  # so that neither order finds the other's stored calls
    parts = [any_bits(n, seed=seed) for seed, n in enumerate((size, size, 2 * size))]
    for has_out in (is_out_first, not is_out_first):
        a, b, last = map(backend.put, [part.copy() for part in parts])
        result = kl.concat([a, b], out=last) if has_out else kl.concat([a, b, last])
        assert_same_bits(backend.get(result), np.concatenate(parts[: 2 if has_out else 3]))
        assert (result is last) == has_out


@gpu_and("cpu")
def test_concat_of_mixed_layouts(backend):
    arrays = [laid_out(any_bits((40, 36), seed=i), name) for i, name in enumerate(LAYOUTS[:4])]
    result = concat(backend, arrays, dim=1)
    assert_same_bits(result, np.concatenate(arrays, 1))
    assert result.flags.c_contiguous


@sampled("a, b, both", [("f16", "bf16", "f32"), ("u8", "i8", "i16"), ("i64", "f16", "f16")], 6)
def test_concat_promotes(backend, a, b, both):
    arrays = [small_integers(40, int).astype(NUMPY[a]), small_integers(24, NUMPY[b], 1)]
    assert_same(concat(backend, arrays), np.concatenate([x.astype(NUMPY[both]) for x in arrays]))


@sampled("shape, repeats", [((2, 3, 5, 64), 4), ((2, 3, 5, 7), 1), ((1, 35_000, 1, 2), 2)], 4)
def test_repeat_kv_repeats_each_head_in_turn(backend, shape, repeats):
    x = any_bits(shape, "bf16")
    check(backend, kl.repeat_kv, x.repeat(repeats, 1), x, repeats)


@sampled("shape, factor", [((2, 6, 9), 3), ((2, 2, 3, 8, 4), 4), ((1, 2, 3, 5), 1)], 4)
def test_pixel_unshuffle(backend, shape, factor):
    x = any_bits(shape)
    check(backend, kl.pixel_unshuffle, unshuffled(x, factor), x, downscale_factor=factor)


X = np.zeros((2, 3, 4, 6), np.float32)


@pytest.mark.parametrize(
    ("kernel", "args", "kwargs", "error", "word"),
    [
        ("permute", (X, (0, 1, 2)), {}, ValueError, "dims"),
        ("permute", (X, (0, 1, 2, -2)), {}, ValueError, "dims"),
        ("permute", (X, (0, 1, 2, 4)), {}, IndexError, "dim"),
        ("transpose", (X, 0, 4), {}, IndexError, "dim"),
        ("transpose", (X,), {"out": X.copy()}, ValueError, "out"),
        ("slice", (X, -5), {}, IndexError, "dim"),
        ("slice", (X,), {"step": 0}, ValueError, "step"),
        ("slice", (X, 0, 0.5), {}, TypeError, "start"),
        ("pad", (X, (1, 2, 3)), {}, ValueError, "pad"),
        ("pad", (X, (1,) * 10), {}, ValueError, "pad"),
        ("pad", (X, (-4, -3)), {}, ValueError, "pad"),
        ("pad", (X, (1, 1), "reflekt"), {}, ValueError, "reflect"),
        ("pad", (X, (6, 0), "reflect"), {}, ValueError, "pad"),
        ("pad", (X, (-3, 4), "circular"), {}, ValueError, "cropped to 3"),
        ("pad", (X, (-9, 2), "replicate"), {}, ValueError, "crops"),
        ("pad", (X, (-7, 2), "circular"), {}, ValueError, "crops"),
        ("pad", (X, (0, 7), "circular"), {}, ValueError, "pad"),
        ("pad", (X[..., :0], (1, 1), "replicate"), {}, ValueError, ""),
        ("pad", (X.astype(np.uint8), (1, 1)), {"value": 256}, ValueError, "value"),
        ("concat", ([],), {}, ValueError, "arrays"),
        ("concat", ([X, X[..., :5]],), {}, ValueError, "arrays"),
        ("concat", ([X, X[0]],), {}, ValueError, "arrays"),
        ("concat", ([X, X], 4), {}, IndexError, "dim"),
        ("concat", ([X, torch.from_numpy(X)],), {}, TypeError, ""),
        ("repeat_kv", (X[0], 2), {}, ValueError, "x"),
        ("repeat_kv", (X, -1), {}, ValueError, "repeats"),
        ("pixel_unshuffle", (X, 4), {}, ValueError, "downscale_factor"),
        ("pixel_unshuffle", (X, 0), {}, ValueError, "downscale_factor"),
        ("pixel_unshuffle", (X[0, 0], 2), {}, ValueError, "x"),
        ("copy", (X,), {"out": X.astype(bf16)}, (TypeError, ValueError), "out"),
    ],
)
def test_bad_arguments(kernel, args, kwargs, error, word):
    assert_refused(kernel, args, kwargs, error, word)


def test_a_mask_is_padded_with_0_or_1(backend):
    mask = np.array([True, False])
    assert_same(backend.call(kl.pad, mask, (1, 0)), np.array([False, True, False]))
    assert_same(backend.call(kl.pad, mask, (0, 1), value=1), np.array([True, False, True]))
