"""conv1d, conv2d, conv3d and im2col, as a call picks their variants."""

from itertools import product
from math import prod

import numpy as np
import pytest
import torch
from torch.nn import functional

import kernloom as kl
from kernloom.runtime import tuning
from kernloom.runtime.kernel import forget_all_calls
from kernloom.runtime.tuning import tuner
from tests.backends import ROOT, assert_refused
from tests.numerics import NUMPY, assert_close, assert_same, bf16, gaussian, unit
from tests.products import assert_close_on_gpu, assert_replays, integers, on_gpu, shared_out
from tests.sampling import gpu_and, one_in, without_emulator
from tests.specs.test_linear import ACTIVATIONS, STEEPEST
from tests.windows import (
    Layer,
    as_f64,
    assert_writes_only_out,
    check_conv,
    check_special_values,
    convolved,
    each_of,
    is_channels_last,
    padded,
    random_layer,
    stored,
    unwritten,
)

PLAIN = Layer(16, 24)
STEM = Layer(3, 16, (19, 22), (7, 7), stride=2, padding=3)
DEPTHWISE = Layer(16, 16, groups=16)
RANDOM = [(2, seed) for seed in range(16)] + [(n, seed) for seed in range(3) for n in (1, 3)]


def plain(dtype, fill=integers):
    """x, weight, bias and residual, for a padding of 1."""
    return [
        *PLAIN.arrays(dtype, fill),
        fill(24, dtype, 2),
        stored(fill((2, 24, 9, 11), dtype, 3), "last"),
    ]


@shared_out("count, seed", RANDOM, one_in(2, RANDOM[::3], 1), one_in(2, RANDOM[1::4], 1))
def test_random_geometries(backend, count, seed):
    check_conv(backend, random_layer(seed, count), "f32" if backend.name == "cpu" else "f16")


GROUPED = [
    DEPTHWISE,
    Layer(5, 15, stride=2, groups=5, layout="first"),
    Layer(8, 16, (40,), (4,), padding=((3, 0),), groups=8),
    DEPTHWISE._replace(taps=(7, 7), padding=3, layout="first"),
    Layer(24, 48, dilation=2, groups=3, batch=()),
    Layer(8, 8, (4, 5, 6), (3, 3, 3), groups=8),
]


@shared_out("layer", GROUPED, GROUPED[:2], GROUPED[:3:2])
def test_groups(backend, layer):
    check_conv(backend, layer, "f16")


@without_emulator
def test_each_group_has_filters_of_its_own(backend):
    x, weight = (
        np.float32([1, 10]).reshape(1, 2, 1, 1),
        np.float32([1, 2, 3, 4]).reshape(4, 1, 1, 1),
    )
    assert backend.call(kl.conv2d, x, weight, groups=2).ravel().tolist() == [1, 2, 30, 40]


FORMS = [0, 2, (0, 2), [1, 0], ((2, 0), (1, 3)), [[0, 1], 2], "same", "valid", 4]


@without_emulator
@pytest.mark.parametrize("padding", FORMS, ids=str)
def test_every_form_of_padding(backend, padding):
    """An even kernel's "same" has its odd zero at the end. Some windows hold only padding."""
    check_conv(backend, Layer(16, 24, taps=(2, 4), padding=padding), "f16")


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_the_reference_pads_as_pytorch_does():
    x, weight = Layer(2, 3, taps=(2, 4)).arrays("f64")
    for padding in ("same", "valid", 2, (0, 2)):
        expected = functional.conv2d(as_f64(x), as_f64(weight), padding=padding, dilation=(3, 1))
        assert_same(convolved(x, weight, padding=padding, dilation=(3, 1))[0], expected.numpy())


@shared_out("precision", ["f16", "bf16", "f32", "tf32", "f64"], ["f32", "f64"], ["f32", "tf32"])
def test_every_float(backend, precision):
    check_conv(backend, PLAIN, precision)


@gpu_and("emulator")
def test_f32_keeps_the_digits_that_tf32_drops(backend):
    x, weight = PLAIN.arrays("f32")
    x[...], weight[...], weight[:, 0, 1, 1] = 1 + 2**-20, 0, 1
    assert (backend.call(kl.conv2d, x, weight, padding=1) == np.float32(1 + 2**-20)).all()


MIXES = [("f16", "f32", "f32"), ("bf16", "f16", "f32"), ("f64", "bf16", "f64")]


@shared_out("first, second, promoted", MIXES, MIXES[2:], MIXES[1:2])
def test_mixed_dtypes_are_promoted(backend, first, second, promoted):
    x, weight = PLAIN.arrays(first, gaussian)[0], PLAIN.arrays(second, gaussian)[1]
    result, (value, size) = backend.call(kl.conv2d, x, weight), convolved(x, weight)
    assert result.dtype == NUMPY[promoted]
    assert_close(result, value, PLAIN.error(promoted) * size)


@shared_out("name", ["gelu", "silu", "relu"], ["gelu"], ["silu"])
def test_the_activation_comes_after_the_bias_and_the_residual(backend, name):
    x, weight, bias, residual = plain("f16", gaussian)
    weight /= 8
    value, size = convolved(x, weight, bias, residual, padding=1)
    value = ACTIVATIONS[name](value)
    error = STEEPEST * PLAIN.error("f16") * size + unit(x.dtype) * abs(value)
    for activation in (getattr(kl, name), name):
        options = {"padding": 1, "residual": residual, "activation": activation}
        assert_close(backend.call(kl.conv2d, x, weight, bias, **options), value, error)


@gpu_and("emulator")
def test_the_result_is_rounded_once(backend):
    """257 is not a bf16, and neither is 129.5."""
    x, weight, bias, residual = plain("bf16", lambda shape, dtype, seed: np.zeros(shape, bf16))
    x[:, 0], x[:, -1], weight[..., 1, 1], bias[:], residual[:] = 256, 1, 1, -127.5, -129
    result = backend.call(kl.conv2d, x, weight, bias, padding=1, residual=residual)
    assert_same(result, np.full(residual.shape, 0.5, bf16))


@gpu_and("cpu")
def test_a_number_for_the_bias(backend):
    x, weight = PLAIN.arrays("f32")
    assert_close(backend.call(kl.conv2d, x, weight, 2.5), convolved(x, weight, 2.5)[0])


RESIDUALS = [(24, 1, 1), (2, 1, 9, 1), (11,), (2, 24, 9, 11), ()]


@shared_out("shape", RESIDUALS, RESIDUALS[1:2], RESIDUALS[:1])
def test_a_grouped_layers_residual_broadcasts(backend, shape):
    x, weight = PLAIN._replace(groups=2).arrays("f16")
    bias, residual = integers(24, "f16", 2), np.asarray(integers(shape, "f16", 3))
    result = backend.call(kl.conv2d, x, weight, bias, padding=1, groups=2, residual=residual)
    assert_close(result, convolved(x, weight, bias, residual, padding=1, groups=2)[0])


@without_emulator
@pytest.mark.parametrize(("layout", "batch"), one_in(3, product(["last", "first"], [(2,), ()])))
def test_the_result_lies_as_x_does_whatever_the_weight(backend, layout, batch):
    x, weight = PLAIN._replace(layout=layout, batch=batch).arrays("f32")
    weight = stored(weight, "first" if layout == "last" else "last")
    result = backend.call(kl.conv2d, x, weight, padding=1)
    assert is_channels_last(result) if layout == "last" else result.flags.c_contiguous
    assert_close(result, convolved(x, weight, padding=1)[0])


SPECIAL = [PLAIN, STEM, Layer(60, 24, groups=3), DEPTHWISE, STEM._replace(layout="first")]


@shared_out("layer", SPECIAL, SPECIAL[:4], SPECIAL[1:4:2])
def test_nan_and_infinity_reach_only_their_windows(backend, layer):
    check_special_values(backend, layer, "f16")


@gpu_and("cpu")
def test_pixels_that_no_window_holds_are_not_used(backend):
    """A stride skips the odd rows, and a dilation the odd columns."""
    layer = Layer(3, 24, taps=(1, 3), stride=2, padding=0, dilation=2)
    x, weight = layer.arrays("f16")
    expected = convolved(x, weight, **layer.geometry)[0]
    x[:, :, 1::2] = x[..., 1::2] = np.nan
    assert_close(backend.call(kl.conv2d, x, weight, **layer.geometry), expected)


OUTS = [(PLAIN, "last"), (DEPTHWISE, "last"), (PLAIN, "first"), (DEPTHWISE, "first")]


@shared_out("layer, layout", OUTS, OUTS[:1], OUTS[1:2])
def test_nothing_around_out_is_written(backend, layer, layout):
    x, weight = layer.arrays("f16")
    expected, arrays = convolved(x, weight, **layer.geometry)[0], [*map(backend.put, (x, weight))]
    assert_writes_only_out(
        backend,
        lambda out: kl.conv2d(*arrays, **layer.geometry, out=out),
        expected,
        x.dtype,
        layout,
    )


@without_emulator
@pytest.mark.parametrize("groups", [1, 20])
def test_out_may_be_x_or_the_residual(backend, groups):
    """The last of a ragged row of threads repeats some work, and must not add its own result."""
    x, weight = Layer(20, 20, (40, 41), groups=groups).arrays("f32")
    arrays = x, weight, stored(integers(x.shape, "f32", 3), "last")
    expected = convolved(x, weight, None, arrays[2], padding=1, groups=groups)[0]
    for target in (0, 2):
        given = [backend.put(each.copy("K")) for each in arrays]
        kl.conv2d(*given[:2], padding=1, groups=groups, residual=given[2], out=given[target])
        assert_close(backend.get(given[target]), expected)


def test_no_images_or_no_filters_give_an_empty_result(backend):
    for layer, shape in [
        (PLAIN._replace(batch=(0,)), (0, 24, 9, 11)),
        (PLAIN._replace(filters=0), (2, 0, 9, 11)),
    ]:
        result = backend.call(kl.conv2d, *layer.arrays("f32"), padding=1)
        assert_same(result, np.zeros(shape, np.float32))


def test_no_channels_give_the_bias(backend):
    x, weight = Layer(0, 3).arrays("f32")
    bias = np.float32([1, 2, 3])
    expected = np.broadcast_to(bias[:, None, None], (2, 3, 7, 9))
    assert_same(backend.call(kl.conv2d, x, weight, bias), expected)


COLUMNS = [
    ((2, 3, 9, 11), "first", "f32", 3, {"padding": 1}),
    ((2, 8, 9, 12), "last", "bf16", (2, 3), {"stride": (2, 1), "dilation": (1, 2)}),
    ((5, 7, 8), "first", "f16", 2, {"padding": ((0, 3), (1, 0)), "stride": 2}),
    ((1, 2, 4, 4), "reversed", "f64", 4, {"padding": "same"}),
    ((2, 4, 3, 5), "cropped", "f32", 1, {}),
]


@shared_out("shape, layout, dtype, taps, options", COLUMNS, COLUMNS[::2], COLUMNS[1:2])
def test_im2col_is_unfold(backend, shape, layout, dtype, taps, options):
    x = stored(gaussian(shape, dtype), layout)
    x[..., 0, :4] = np.nan, -np.inf, np.inf, -0.0
    dilation = options.get("dilation", 1)
    whole = padded(as_f64(x), each_of(taps), options.get("padding", 0), dilation)
    expected = functional.unfold(whole, taps, dilation, stride=options.get("stride", 1)).numpy()
    result = backend.call(kl.im2col, x, taps, **options)
    assert_same(result, expected.astype(x.dtype))
    assert (np.signbit(np.float64(result)) == np.signbit(expected))[expected == 0].all()


X, WEIGHT = Layer(4, 6, (5, 5)).arrays("f32")


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "word"),
    [
        ((X[0, 0], WEIGHT), {}, ValueError, r"x\b"),
        ((X[None], WEIGHT), {}, ValueError, r"x\b"),
        ((X[:, :, :0], WEIGHT), {"padding": 2}, ValueError, r"x\b"),
        ((1.0, WEIGHT), {}, TypeError, r"x\b"),
        ((X, WEIGHT[0]), {}, ValueError, "weight"),
        ((X, WEIGHT[:, :, :0]), {}, ValueError, "weight"),
        ((X, WEIGHT[:, :3]), {}, ValueError, r"weight\b.*\bx\b"),
        ((X, None), {}, TypeError, "weight"),
        ((X[..., :2], WEIGHT), {}, ValueError, r"weight\b.*\bx\b"),
        ((X, WEIGHT), {"dilation": 3}, ValueError, "dilation"),
        ((X, WEIGHT), {"dilation": 0}, ValueError, "dilation"),
        ((X, WEIGHT), {"stride": 0}, ValueError, "stride"),
        ((X, WEIGHT), {"stride": (1, -1)}, ValueError, "stride"),
        ((X, WEIGHT), {"stride": (1, 1, 1)}, ValueError, "stride"),
        ((X, WEIGHT), {"stride": ()}, ValueError, "stride"),
        ((X, WEIGHT), {"stride": 2**31}, ValueError, "stride"),
        ((X, WEIGHT), {"stride": 1.0}, TypeError, "stride"),
        ((X, WEIGHT), {"stride": None}, TypeError, "stride"),
        ((X, WEIGHT), {"padding": -1}, ValueError, "padding"),
        ((X, WEIGHT), {"padding": (1, 1, 1, 1)}, ValueError, "padding"),
        ((X, WEIGHT), {"padding": ((1, 1, 1), 1)}, ValueError, "padding"),
        ((X, WEIGHT), {"padding": [(1, 2)]}, ValueError, "padding.*each of 2"),
        ((X, WEIGHT), {"padding": ((1, -1), 1)}, ValueError, "padding"),
        ((X, WEIGHT), {"padding": (1, "same")}, TypeError, "padding"),
        ((X, WEIGHT), {"padding": "full"}, ValueError, "padding"),
        ((X, WEIGHT), {"padding": "same", "stride": (1, 2)}, ValueError, r"padding\b.*\bstride"),
        ((X, WEIGHT), {"groups": 0}, ValueError, "groups"),
        ((X, WEIGHT), {"groups": 2}, ValueError, "groups"),
        ((X, WEIGHT[:, :1]), {"groups": 4}, ValueError, "groups"),
        ((X, WEIGHT), {"groups": 1.0}, TypeError, "groups"),
        ((X, WEIGHT, np.ones(5, "f4")), {}, ValueError, "bias"),
        ((X, WEIGHT, np.ones((6, 1, 1), "f4")), {}, ValueError, "bias"),
        ((X, WEIGHT, "1"), {}, TypeError, "bias"),
        ((X, WEIGHT), {"residual": X}, ValueError, "residual"),
        ((X, WEIGHT), {"activation": "add"}, (TypeError, ValueError), "activation"),
        ((X, WEIGHT), {"out": X.copy()}, ValueError, "out"),
        ((X, WEIGHT), {"tf32": "yes"}, TypeError, "tf32"),
        ((X, WEIGHT), {"variant": "winograd"}, ValueError, "variant"),
        ((X.astype("i4"), WEIGHT.astype("i4")), {}, TypeError, "i32"),
    ],
)
def test_bad_arguments(args, kwargs, error, word):
    assert_refused("conv2d", args, kwargs, error, word)


@pytest.mark.parametrize(
    ("kernel", "args", "kwargs", "word"),
    [
        ("conv1d", (X, WEIGHT[..., 0]), {}, r"x\b"),
        ("conv1d", (X[0], WEIGHT[..., 0]), {"stride": (1, 1)}, "stride"),
        ("conv3d", (X, WEIGHT), {}, "weight"),
        ("im2col", (X, 6), {}, "kernel_size"),
        ("im2col", (X, 0), {}, "kernel_size"),
        ("im2col", (X[0, 0], 2), {}, r"x\b"),
    ],
)
def test_bad_arguments_of_the_others(kernel, args, kwargs, word):
    assert_refused(kernel, args, kwargs, ValueError, word)


LARGE = {
    "3x3": Layer(128, 128, (28, 28), batch=(64,)),
    "3x3, channels first": Layer(64, 64, (56, 56), batch=(16,), layout="first"),
    "stem": Layer(3, 64, (224, 224), (7, 7), stride=2, padding=3, batch=(16,)),
    "stem, channels first": Layer(3, 64, (224, 224), (7, 7), 2, 3, batch=(16,), layout="first"),
    "groups": Layer(256, 256, (28, 28), groups=32, batch=(16,)),
    "depthwise": Layer(96, 96, (56, 56), groups=96, batch=(32,)),
    "dilated": Layer(256, 256, (33, 33), padding=12, dilation=12, batch=(4,)),
    "3d": Layer(32, 64, (8, 28, 28), (3, 3, 3)),
}


@pytest.mark.parametrize("is_emulated", [False, True])
@pytest.mark.parametrize("layer", LARGE.values(), ids=LARGE)
def test_only_im2col_stores_the_unfolded_input(monkeypatch, layer, is_emulated):
    """A copy of x at its own size is allowed: a ninth of what 3x3 windows hold, and its padding."""
    if is_emulated:
        monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    x, weight = (unwritten(shape, np.float16, layer.layout) for shape in layer.shapes)
    unfolded = x.nbytes * prod(layer.taps) // layer.stride ** len(layer.taps)
    default, forced = (
        kl.explain(layer.kernel, x, weight, **layer.geometry, variant=variant).workspace_bytes
        for variant in (None, "im2col")
    )
    assert default < unfolded / 4
    assert forced >= unfolded


def selected(*flags):
    return kl.load(
        ROOT / "specs" / "conv.yaml", features=["kernel-conv", "dtype-f16", *flags]
    ).conv2d


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["loader-im2col"], {"im2col"}),
        (["loader-async"], {"unit_multi_stage", "f64_multi_stage", "multi_stage", "grouped"}),
        (["pipeline-grouped", "loader-async"], {"grouped"}),
        (["pipeline-simple", "loader-tma"], {"tma"}),
        (["pipeline-simple", "loader-strided", "loader-im2col"], {"unit", "mma", "im2col"}),
        (
            ["pipeline-specialized", "loader-tma"],
            {"unit_specialized", "f64_specialized", "specialized_mma", "specialized", "ping_pong"},
        ),
    ],
)
def test_flags_select_the_variants(monkeypatch, flags, expected):
    monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    conv2d = selected(*flags)
    assert {*kl.variants(conv2d)} == {"direct", "blocked", *expected}
    arrays = [unwritten(shape, np.float16) for shape in LARGE["3x3"].shapes]
    assert kl.explain(conv2d, *arrays).variant in {"direct", *expected}


def test_a_variant_that_was_left_out_names_its_flag():
    with pytest.raises(ValueError, match=r"im2col.*loader-im2col"):
        selected("loader-tma")(*PLAIN.arrays("f16"), variant="im2col")


@without_emulator
def test_tuning_checks_and_stores_a_winner(backend, monkeypatch, tmp_path):
    shared, kernel = tuning.path_of, vars(kl.conv2d)["_kernel"]
    for module in (tuning, tuner):
        monkeypatch.setattr(module, "path_of", lambda device: tmp_path / shared(device).name)
    monkeypatch.setattr(tuning, "_winners", {})
    recipes = {  # each tiling costs a compile
        name: recipe._replace(tilings=recipe.tilings[-1:])
        for name, recipe in kernel.record.recipes.items()
    }
    monkeypatch.setattr(kernel, "record", kernel.record._replace(recipes=recipes))
    x, weight = PLAIN.arrays("f16")
    arrays, options = [*map(backend.put, (x, weight))], {"stride": (2, 1), "padding": ((1, 0), 2)}
    try:
        found = kl.tune(kl.conv2d, *arrays, **options)
        assert {"direct", "im2col"} < {each.variant for each in found.timings}
        assert [each.problem for each in found.timings if each.problem] == []
        tuning._winners.clear()
        plan = kl.explain(kl.conv2d, *arrays, **options)
        assert (plan.variant, plan.tiling) == (found.winner.variant, found.winner.tiling)
        assert_close(backend.get(kl.conv2d(*arrays, **options)), convolved(x, weight, **options)[0])
    finally:
        forget_all_calls()


def tensor(shape, layout="last", seed=0):
    """Of small integers, on the GPU."""
    if layout == "first":
        return on_gpu(shape, "bf16", seed=seed)
    return on_gpu((shape[0], *shape[2:], shape[1]), "bf16", seed=seed).movedim(-1, 1)


def convolved_on_gpu(layer, x, weight, bias=None):
    """Rounded, since cuDNN may go through a transform, and every sum is an integer."""
    x, *others = (
        None if each is None else each.double().contiguous() for each in (x, weight, bias)
    )
    convolve = getattr(torch, f"conv{len(layer.taps)}d")
    return torch.cat([convolve(part, *others, **layer.geometry) for part in x.split(8192)]).round()


REAL = LARGE | {
    "halving": Layer(256, 512, (14, 14), stride=2, batch=(32,)),
    "pointwise": Layer(256, 64, (56, 56), (1, 1), padding=0, batch=(16,)),
    "patches": Layer(3, 768, (224, 224), (16, 16), 16, 0, batch=(8,), layout="first"),
    "depthwise 7x7": Layer(96, 96, (56, 56), (7, 7), 1, 3, groups=96, batch=(8,), layout="first"),
    "audio": Layer(384, 384, (3000,), (3,), stride=2, layout="first"),
    "many images": Layer(8, 16, (3, 4), batch=(70_000,)),
    "many images, channels first": Layer(8, 16, (3, 4), batch=(70_000,), layout="first"),
    "many images, depthwise": Layer(8, 8, (3, 4), groups=8, batch=(70_000,)),
}


@pytest.mark.gpu
@pytest.mark.parametrize("layer", REAL.values(), ids=REAL)
def test_real_layers_in_a_graph(layer):
    x, weight = (tensor(shape, layer.layout, seed) for seed, shape in enumerate(layer.shapes))
    bias = on_gpu((layer.filters,), "bf16", seed=2)
    assert_replays(
        lambda: layer.kernel(x, weight, bias, **layer.geometry, activation=kl.relu),
        lambda seed: x.copy_(tensor(x.shape, layer.layout, seed)),
        lambda result: assert_close_on_gpu(result, convolved_on_gpu(layer, x, weight, bias).relu()),
    )


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("groups", "layout", "variant"),
    [(1, "last", None), (1, "last", "multi_stage"), (1, "first", None), (64, "last", None)],
)
def test_offsets_past_32_bits(groups, layout, variant):
    """Three images take turns. 2^31 is no multiple of that, so a wrapped offset finds another."""
    layer = Layer(64, 64, (64, 64), groups=groups, batch=(3,))
    few, weight = (tensor(shape, layout, seed) for seed, shape in enumerate(layer.shapes))
    repeats = 2**31 // few.numel() + 2
    if layout == "last":
        x = few.movedim(1, -1).repeat(repeats, 1, 1, 1).movedim(-1, 1)
    else:
        x = few.repeat(repeats, 1, 1, 1)
    result = kl.conv2d(x, weight, **layer.geometry, variant=variant)
    expected = convolved_on_gpu(layer, few, weight).bfloat16()
    assert all((part == expected).all() for part in result.unflatten(0, (repeats, 3)).split(256))
    del x, result
    torch.cuda.empty_cache()  # other processes share the GPU
