"""Each variant of the convolutions, forced, on each path. Sizes are small, for the sanitizer."""

from itertools import cycle, product

import numpy as np
import pytest

import kernloom as kl
from kernloom.runtime.device import H100, like_h100
from kernloom.runtime.inspection import record_of
from kernloom.runtime.patterns.contract import choice
from kernloom.runtime.records import Tiling
from kernloom.runtime.rules import convolution
from tests.backends import Gpu, assert_refused, count_changes
from tests.numerics import NUMPY, assert_close
from tests.plans import plan_for_gpu
from tests.products import GENERAL, arbitrary, integers, shared_out, takes, usual
from tests.runtime.test_contract_tilings import assert_runs_at_full_speed, compiled
from tests.sampling import gpu_and, one_in
from tests.windows import (
    Layer,
    assert_writes_only_out,
    check_conv,
    check_special_values,
    convolved,
    stored,
    unwritten,
)

OFFERED = kl.variants(kl.conv2d) if hasattr(kl, "conv2d") else []
OWN_TESTS = ("grouped", "strips")
VARIANTS = [name for name in OFFERED if name not in OWN_TESTS]
RECIPES = record_of(kl.conv2d).recipes if VARIANTS else {}
ON_GPU = [name for name in VARIANTS if name != "blocked"]
COPY_ENGINE = [name for name, recipe in RECIPES.items() if "tma" in recipe.loaders]
# One for each way to load windows, and im2col. The others differ only in how they multiply.
LOADERS = ["direct", "blocked", "mma", "multi_stage", "specialized", "gathering", "im2col"]

PLAIN = Layer(64, 40)
PATHS = {
    "1 channel": Layer(1, 40, taps=(5, 5), padding=2),
    "stem": Layer(3, 40, (19, 22), (7, 7), stride=2, padding=3),
    "3 channels, dilated": Layer(3, 40, dilation=2),
    "8 channels": Layer(8, 40, padding=((0, 2), (3, 0))),
    "24 channels": Layer(24, 40, stride=(1, 2), padding=0),
    "40 channels": Layer(40, 40, dilation=(2, 3), padding="same"),
    "96 channels": Layer(96, 40, stride=2, batch=(5,)),
    "channels first": Layer(24, 40, (8, 16), layout="first"),
    "groups": Layer(128, 80, groups=2),
    "ragged groups": Layer(60, 24, groups=3),
    "groups, channels first": Layer(48, 32, (8, 8), groups=2, layout="first"),
    "pointwise": Layer(64, 40, taps=(1, 1), padding=0),
    "strided pointwise": Layer(64, 40, taps=(1, 1), stride=2, padding=0, batch=()),
    "misaligned": PLAIN._replace(layout="misaligned"),
    "cropped": PLAIN._replace(layout="cropped"),
    "reversed": PLAIN._replace(layout="reversed"),
    "1d": Layer(40, 40, (150,), (4,), stride=3, dilation=2),
    "3d": Layer(16, 40, (4, 5, 6), (2, 3, 3), stride=(1, 2, 1), padding=(1, 0, 2)),
}
LONG_STRIDE = Layer(16, 40, (20, 30), stride=9)
NO_WINDOWS = ("gathering", "pointwise")


def forcing(names, cases, step=1, cpu_step=1):
    """A GPU takes every case, and the emulator one in `step`. The CPU has a variant of its own."""
    cases = [case if "," in names else (case,) for case in cases]
    own, others = (
        [case if "," in names else case[0] for case in cases if (case[0] == "blocked") == is_own]
        for is_own in (True, False)
    )
    return shared_out(names, others, own[::cpu_step], others[::step])


def enabled(*variants):
    return [name for name in variants if name in VARIANTS]


def test_the_documented_variants_exist(request):
    if request.config.getoption("--features"):
        pytest.skip("the flags may leave variants out")
    assert {*LOADERS, *GENERAL, "tma", "specialized_mma", "ping_pong", *OWN_TESTS} <= {*OFFERED}
    assert kl.variants(kl.conv1d) == OFFERED == kl.variants(kl.conv3d)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_path_is_planned(variant):
    """Planning compiles nothing, so a host can afford the whole matrix."""
    for path, layer in PATHS.items():
        arrays, options = (
            layer.arrays(usual(variant, "f16")),
            {**layer.geometry, "variant": variant},
        )
        if (variant, path) == NO_WINDOWS:
            assert_refused("conv2d", arrays, options, ValueError, "plain product")
        else:
            assert kl.explain(layer.kernel, *arrays, **options).variant == variant


@forcing("variant", VARIANTS)
def test_every_variant(backend, variant):
    check_conv(backend, PLAIN, usual(variant, "f16"), variant=variant)


# The emulator gives each path to the copy engine or to one other loader, in turns.
TURNS = ["specialized", "gathering", "specialized", "mma", "specialized", "im2col", "direct"]


@shared_out(
    "variant, path",
    [
        (variant, path)
        for number, variant in enumerate(ON_GPU)
        for path in (PATHS if variant in LOADERS[:-1] else list(PATHS)[number % 3 :: 3])
        if (variant, path) != NO_WINDOWS
    ],
    cpu=product(enabled("blocked"), ["stem", "ragged groups", "reversed", "3d"]),
    emulator=[(TURNS[n % 7], path) for n, path in enumerate(PATHS, 6) if TURNS[n % 7] in VARIANTS],
)
def test_every_path(backend, variant, path):
    check_conv(backend, PATHS[path], usual(variant, "f16"), variant=variant)


@forcing(
    "variant, precision",
    [
        (variant, precision)
        for variant, precision in product(VARIANTS, ["bf16", "tf32", "f32", "f64"])
        if variant in (*LOADERS, "unit_specialized") and takes(variant, precision)
    ],
    step=7,
    cpu_step=3,
)
def test_every_precision(backend, variant, precision):
    check_conv(backend, PATHS["24 channels"], precision, variant=variant)


@forcing("variant", [name for name in enabled(*LOADERS) if name not in COPY_ENGINE], 4)
def test_a_stride_above_8(backend, variant):
    check_conv(backend, LONG_STRIDE, "f16", variant=variant)


@pytest.mark.parametrize("variant", COPY_ENGINE)
def test_the_copy_engine_refuses_what_it_cannot_follow(variant):
    far = [Layer(16, 8, (9, 300), dilation=(1, 130)), Layer(16, 8, padding=(129, 0))]
    for layer in (LONG_STRIDE, *far):
        forced = {**layer.geometry, "variant": variant}
        assert_refused(
            "conv2d", layer.arrays(usual(variant, "f16")), forced, ValueError, "copy engine"
        )


PADDED = ["stem", "24 channels", "ragged groups", "groups, channels first"]


@shared_out(
    "variant, path",
    [case for case in product(enabled(*LOADERS), PADDED) if case[0] != "blocked"],
    cpu=product(enabled("blocked"), PADDED[::2]),
    emulator=[
        *product(enabled("specialized"), PADDED),
        *product(enabled("multi_stage"), PADDED[:1]),
    ],
)
def test_nothing_beside_a_window_is_used(backend, variant, path):
    """Zeros that pad a weight must not meet a neighbouring pixel's or group's NaN."""
    check_special_values(backend, PATHS[path], "f16", variant=variant)


@forcing(
    "variant, layout",
    [(name, "last") for name in VARIANTS] + [(name, "first") for name in enabled(*LOADERS)],
    step=7,
    cpu_step=2,
)
def test_an_epilogue_into_a_cropped_out(backend, variant, layout):
    """The residual is the same for every image."""
    x, weight = PLAIN._replace(layout=layout).arrays(usual(variant, "f16"))
    bias, residual = (
        integers(40, usual(variant, "f16"), 2),
        stored(integers((40, 9, 11), usual(variant, "f16"), 3), layout),
    )
    expected = np.maximum(convolved(x, weight, bias, residual, padding=1)[0], 0)
    *arrays, residual = map(backend.put, (x, weight, bias, residual))
    options = {"padding": 1, "residual": residual, "activation": "relu", "variant": variant}
    assert_writes_only_out(
        backend, lambda out: kl.conv2d(*arrays, **options, out=out), expected, x.dtype, layout
    )


@forcing("variant", enabled("multi_stage", "specialized"), 2)
def test_a_split_depth_gets_its_epilogue_once(backend, variant):
    layer = Layer(520, 16, (4, 4), (5, 5), padding=2, batch=(1,))
    arrays = [*layer.arrays("f16"), integers(16, "f16", 2)]
    options = {"padding": 2, "variant": variant}
    assert "splits" in kl.explain(kl.conv2d, *map(backend.put, arrays), **options).tiling
    assert_close(backend.call(kl.conv2d, *arrays, **options), convolved(*arrays, padding=2)[0])


TILINGS = RECIPES["specialized"].tilings if "specialized" in RECIPES else ()
CLUSTERS = {tiling.cluster: n for n, tiling in enumerate(TILINGS) if tiling.cluster != (1, 1)}


@shared_out(
    "number, layout",
    list(product(range(len(TILINGS)), ["last", "first"])),
    emulator=list(zip(CLUSTERS.values(), cycle(["first", "last"]))),
)
def test_every_tiling(backend, only_tiling, number, layout):
    """Tiles start within rows and within images, and the last one of either side is ragged."""
    only_tiling(kl.conv2d, "specialized", TILINGS[number])
    filters = TILINGS[number].size[layout == "last"] + 8
    layer = Layer(64, filters, (12, 22), (2, 3), padding=((1, 0), (1, 1)), layout=layout)
    check_conv(backend, layer, "bf16", variant="specialized")


@shared_out("cluster", [(1, 4), (2, 4), (3, 2)], emulator=[(1, 4), (3, 2)])
def test_a_stage_may_arrive_in_dozens_of_boxes(backend, only_tiling, monkeypatch, cluster):
    """Each block of a cluster sends its windows of each of eight taps."""
    monkeypatch.setattr(choice, "_turned", lambda problem, _: [problem])
    only_tiling(kl.conv2d, "specialized", Tiling((64, 48, 256), (4, 1, 1), 4, cluster, 1))
    layer = Layer(16, 200, (6, 11), (3, 3), padding=1)
    check_conv(backend, layer, "bf16", variant="specialized")


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ON_GPU)
def test_the_same_bits_every_time(variant):
    x, weight = map(Gpu().put, PLAIN.arrays(usual(variant, "f16"), arbitrary))
    assert count_changes(lambda: kl.conv2d(x, weight, padding=1, variant=variant)) == 0


def plan(name, shapes, options, dtype="bf16", device=H100, layout="last"):
    arrays = [unwritten(shape, NUMPY[dtype], layout) for shape in shapes]
    return plan_for_gpu(getattr(kl, name), *arrays, device=device, **options)


RESNET = [(64, 128, 28, 28), (128, 128, 3, 3)]
H100_CALLS = {
    "3x3": ("conv2d", RESNET, {"padding": 1}),
    "3x3, fused": (
        "conv2d",
        [(64, 64, 56, 56), (64, 64, 3, 3), (64,)],
        {"padding": 1, "activation": "relu"},
    ),
    "3x3, halving": ("conv2d", [(64, 256, 14, 14), (512, 256, 3, 3)], {"stride": 2, "padding": 1}),
    "stem": ("conv2d", [(64, 3, 224, 224), (64, 3, 7, 7)], {"stride": 2, "padding": 3}),
    "depthwise": ("conv2d", [(64, 96, 56, 56), (96, 1, 3, 3)], {"padding": 1, "groups": 96}),
    "depthwise 7x7": ("conv2d", [(64, 96, 56, 56), (96, 1, 7, 7)], {"padding": 3, "groups": 96}),
    "max": ("max_pool2d", [(64, 64, 112, 112)], {"kernel_size": 3, "stride": 2, "padding": 1}),
    "average": ("avg_pool2d", [(64, 64, 112, 112)], {"kernel_size": 2}),
    "bilinear": ("interpolate", [(16, 256, 64, 64)], {"scale_factor": 2, "mode": "bilinear"}),
    "bicubic": ("interpolate", [(16, 3, 480, 640)], {"size": 224, "mode": "bicubic"}),
}


@pytest.mark.parametrize("call", one_in(2, H100_CALLS))
def test_an_h100s_plans_neither_spill_nor_serialise(call):
    assert_runs_at_full_speed(plan(*H100_CALLS[call]))


@pytest.mark.parametrize("taps", [3, 5, 7])
@pytest.mark.parametrize(("batch", "channels", "side"), [(2, 32, 20), (1, 192, 14), (1, 16, 28)])
def test_a_tiny_depthwise_layer_is_not_repacked_into_tiles(batch, channels, side, taps):
    shapes = [(batch, channels, side, side), (channels, 1, taps, taps)]
    assert plan("conv2d", shapes, {"padding": taps // 2, "groups": channels}).variant == "direct"


@pytest.mark.parametrize(("name", "side"), [("avg_pool2d", 5), ("max_pool2d", 7)])
def test_large_windows_along_a_plane_stay_in_registers(name, side):
    options = {"kernel_size": side, "stride": 1, "padding": side // 2}
    assert_runs_at_full_speed(plan(name, [(128, 256, 41, 32)], options, layout="first"))


def test_tiles_follow_a_small_plane_rather_than_a_longer_batch():
    shapes = [(64, 512, 7, 7), (512, 512, 1, 1)]
    product = plan("conv2d", shapes, {}, layout="first").launches[-1]
    assert "StagedStore<" in product.program.source


@gpu_and("emulator")
def test_a_batch_that_is_longer_than_its_planes(backend):
    layer = Layer(24, 40, (3, 6), (1, 1), padding=0, batch=(21,), layout="first")
    check_conv(backend, layer, "f16", variant="specialized")


@pytest.mark.parametrize(("filters", "groups"), [(8, 1), (32, 4)])
def test_the_cpu_packs_a_channels_first_layer_of_few_filters(monkeypatch, filters, groups):
    """`direct` takes several times as long."""
    monkeypatch.delenv("KERNLOOM_EMULATE", raising=False)
    shapes = [(8, 256, 56, 56), (filters, 256 // groups, 3, 3)]
    arrays = [unwritten(shape, np.float32, "first") for shape in shapes]
    assert kl.explain(kl.conv2d, *arrays, padding=1, groups=groups).variant == "blocked"


@pytest.mark.parametrize(("side", "taps"), [(2, 3), (4, 3), (3, 1)])
def test_many_tiny_planes_share_their_tiles(side, taps):
    shapes = [(128, 512, side, side), (512, 512, taps, taps)]
    planned = plan("conv2d", shapes, {"padding": taps // 2}, layout="first")
    assert 128 * 512 * side * side * 2 in planned.workspaces
    assert planned.results[0].strides == (512 * side * side, side * side, side, 1)


@shared_out(
    "taps, layout", list(product([1, 3], ["first", "last"])), emulator=[(1, "first"), (3, "first")]
)
def test_joined_images_get_their_epilogue(backend, monkeypatch, taps, layout):
    """The residual is the same for every image, and `out` is cropped."""
    monkeypatch.setattr(convolution, "_WEIGHTS_TO_A_PIXEL", 1)
    layer = Layer(24, 40, (3, 2), (taps, taps), padding=taps // 2, batch=(7,), layout=layout)
    x, weight = layer.arrays("f16")
    bias, residual = integers(40, "f16", 2), integers((40, 3, 2), "f16", 3)
    expected = convolved(x, weight, bias, residual, **layer.geometry)[0]
    *arrays, residual = map(backend.put, (x, weight, bias, residual))
    options = {**layer.geometry, "residual": residual}
    assert_close(backend.get(kl.conv2d(*arrays, **options)), expected)
    assert_writes_only_out(
        backend, lambda out: kl.conv2d(*arrays, **options, out=out), expected, x.dtype, layout
    )


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_120"])
def test_other_gpus_convolve_on_tensor_cores(arch):
    planned = plan("conv2d", RESNET, {"padding": 1}, "f16", like_h100(arch))
    ptx = compiled(planned, arch).ptx
    assert "mma.sync" in ptx
    assert ("cp.async" in ptx) == (arch != "sm_75")
