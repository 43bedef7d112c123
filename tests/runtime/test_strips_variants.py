"""The variant whose taps share a row's pixels. Sizes are small, for the sanitizer."""

from itertools import product

import numpy as np
import pytest

import kernloom as kl
from kernloom.runtime.inspection import record_of
from tests.backends import Gpu, assert_refused, count_changes
from tests.numerics import assert_close
from tests.products import arbitrary, integers, shared_out
from tests.runtime.test_contract_tilings import assert_runs_at_full_speed
from tests.runtime.test_conv_variants import plan
from tests.sampling import one_in
from tests.windows import (
    Layer,
    assert_writes_only_out,
    check_conv,
    check_special_values,
    convolved,
    stored,
)

RECIPE = record_of(kl.conv2d).recipes.get("strips") if hasattr(kl, "conv2d") else None
TILINGS = RECIPE.tilings if RECIPE else ()
pytestmark = pytest.mark.skipif(not RECIPE, reason="the flags leave the variant out")

FORCED = {"variant": "strips"}
PLAIN = Layer(64, 40)
LAYERS = {
    "padded channels": Layer(24, 40, padding=((0, 2), (3, 0))),
    "dilated and strided": Layer(96, 24, (9, 23), stride=2, dilation=(1, 3), padding=(1, 4)),
    "channels first": Layer(40, 40, (8, 16), layout="first"),
    "3d": Layer(32, 16, (4, 5, 6), (2, 1, 2), stride=(1, 2, 1), padding=(1, 0, 2)),
    "ragged groups": Layer(60, 24, groups=3),
    "1d": Layer(40, 40, (300,), (4,), stride=3, dilation=2),
    "odd planes, channels first": Layer(64, 40, layout="first"),
    "rows longer than a tile": Layer(64, 40, (3, 301), padding=0),
    "rows of one window": Layer(64, 40, (200, 3), padding=0),
    "more padding than taps": Layer(64, 40, padding=5),
    "5x5": Layer(128, 40, taps=(5, 5), padding=2),
    "7x7": Layer(32, 32, taps=(7, 7), padding=3),
    "groups": Layer(128, 80, groups=2),
    **{layout: PLAIN._replace(layout=layout) for layout in ("misaligned", "cropped", "reversed")},
}


@shared_out("name", LAYERS, emulator=list(LAYERS)[:5])
def test_every_kind_of_window(backend, name):
    """The special values lie in views, whose surroundings are NaN."""
    check_conv(backend, LAYERS[name], "f16", **FORCED)
    check_special_values(backend, LAYERS[name], "f16", **FORCED)


@shared_out("name", LAYERS, emulator=["dilated and strided"])
def test_tf32(backend, name):
    check_conv(backend, LAYERS[name], "tf32", **FORCED)


@shared_out(
    "number, layout",
    list(product(range(len(TILINGS)), ["last", "first"])),
    emulator=[(len(TILINGS) - 1, "last")] if TILINGS else [],
)
def test_every_tiling(backend, only_tiling, number, layout):
    """Tiles start within rows and within images. On a GPU, each team takes several of them."""
    only_tiling(kl.conv2d, "strips", TILINGS[number])
    filters, batch = TILINGS[number].size[1] + 8, 150 if backend.name == "gpu" else 1
    layer = Layer(128, filters, (16, 31), (2, 3), 1, ((1, 0), (1, 1)), batch=(batch,))
    check_conv(backend, layer._replace(layout=layout), "bf16", **FORCED)


@shared_out("weights", ["last", "first"], emulator=["first"])
def test_an_epilogue_into_a_cropped_out(backend, weights):
    """The residual is the same for every image."""
    x, weight = PLAIN.arrays("f16")
    bias, residual = integers(40, "f16", 2), stored(integers((40, 9, 11), "f16", 3), "last")
    expected = np.maximum(convolved(x, weight, bias, residual, padding=1)[0], 0)
    *arrays, residual = map(backend.put, (x, stored(weight, weights), bias, residual))
    options = {"padding": 1, "residual": residual, "activation": "relu", **FORCED}
    assert_writes_only_out(
        backend, lambda out: kl.conv2d(*arrays, **options, out=out), expected, x.dtype
    )


@shared_out("filters", [40, 64, 128], emulator=[64])
def test_weights_whose_neighbours_are_filters(backend, filters):
    x, weight = Layer(64, filters).arrays("f16")
    turned = weight.transpose(2, 3, 1, 0).copy().transpose(3, 2, 0, 1)
    result = backend.call(kl.conv2d, x, turned, padding=1, **FORCED)
    assert_close(result, convolved(x, weight, padding=1)[0])


@shared_out("channels", [448, 1120], emulator=[448])
def test_a_split_may_begin_within_a_tap(backend, channels):
    layer = Layer(channels, 16, (4, 4), batch=(1,))
    arrays = [*layer.arrays("f16"), integers(16, "f16", 2)]
    assert "splits" in kl.explain(kl.conv2d, *map(backend.put, arrays), padding=1, **FORCED).tiling
    result = backend.call(kl.conv2d, *arrays, padding=1, **FORCED)
    assert_close(result, convolved(*arrays, padding=1)[0])


@pytest.mark.parametrize(
    ("layer", "dtype", "reason"),
    [
        (PLAIN._replace(taps=(1, 1), padding=0), "f16", "plain product"),
        (PLAIN._replace(taps=(3, 1)), "f16", "overlap along a row"),
        (PLAIN._replace(stride=3), "f16", "overlap along a row"),
        (Layer(16, 40), "f16", "more than 16 channels"),
        (PLAIN._replace(padding=(0, 130)), "f16", "copy engine"),
        (Layer(64, 40, (9, 80), (1, 70)), "f16", "shared memory|pixels at once"),
        (Layer(32, 64, (40, 100), (1, 60), padding=0), "f16", "shared memory"),
        (PLAIN, "f32", "tf32"),
    ],
    ids=str,
)
def test_what_it_cannot_run_is_left_to_the_others(monkeypatch, layer, dtype, reason):
    monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    arrays = layer.arrays(dtype)
    assert_refused("conv2d", arrays, {**layer.geometry, **FORCED}, ValueError, reason)
    assert kl.explain(kl.conv2d, *arrays, **layer.geometry).variant != "strips"


@pytest.mark.gpu
@pytest.mark.parametrize("channels", [64, 128])
def test_the_same_bits_every_time(channels):
    layer = Layer(channels, channels, (56, 56), batch=(32,))
    x, weight = map(Gpu().put, layer.arrays("f16", arbitrary))
    assert count_changes(lambda: kl.conv2d(x, weight, padding=1, **FORCED)) == 0


@pytest.mark.parametrize("number", one_in(3, range(len(TILINGS))))
def test_no_tiling_spills_or_serialises(only_tiling, number):
    only_tiling(kl.conv2d, "strips", TILINGS[number])
    filters = TILINGS[number].size[1]
    shapes = [(64, 128, 56, 56), (filters, 128, 3, 3), (filters,)]
    settings = {"padding": 1, "activation": "relu", **FORCED}
    assert_runs_at_full_speed(plan("conv2d", shapes, settings))


def test_a_long_row_of_taps_does_not_spill():
    shapes = [(8, 96, 112, 112), (64, 96, 7, 7), (64,)]
    settings = {"padding": 3, "activation": "relu", **FORCED}
    assert_runs_at_full_speed(plan("conv2d", shapes, settings))
