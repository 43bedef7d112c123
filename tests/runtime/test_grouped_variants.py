"""The variant for groups of a few channels. Sizes are small, for the sanitizer."""

from itertools import product

import numpy as np
import pytest

import kernloom as kl
from kernloom.runtime.device import like_h100
from kernloom.runtime.inspection import record_of
from kernloom.runtime.patterns.contract import patches
from kernloom.runtime.patterns.contract.problem import Sweep
from tests.backends import Gpu, assert_refused, count_changes
from tests.numerics import assert_close
from tests.products import arbitrary, integers, shared_out
from tests.runtime.test_contract_tilings import assert_runs_at_full_speed, compiled
from tests.runtime.test_conv_variants import plan
from tests.sampling import gpu_and, one_in
from tests.windows import (
    Layer,
    assert_writes_only_out,
    check_conv,
    check_special_values,
    convolved,
    stored,
)

RECIPE = record_of(kl.conv2d).recipes.get("grouped") if hasattr(kl, "conv2d") else None
TILINGS = RECIPE.tilings if RECIPE else ()
pytestmark = pytest.mark.skipif(not RECIPE, reason="the flags leave the variant out")

FORCED = {"variant": "grouped"}
# No count of groups fills the last block.
EIGHTS = Layer(88, 88, groups=11)
LAYERS = {
    "4 channels": Layer(72, 72, (13, 10), stride=2, groups=18),
    "24 channels": Layer(72, 72, dilation=(2, 3), padding=((0, 2), (5, 1)), groups=3),
    "more filters, 1d": Layer(40, 80, (150,), (4,), stride=3, dilation=2, groups=5),
    "2 channels, 3d": Layer(24, 24, (4, 5, 6), (2, 1, 3), (1, 2, 1), (1, 0, 2), groups=12),
    "channels first": Layer(72, 72, stride=(1, 2), groups=18, layout="first"),
    "32 channels": Layer(96, 96, (7, 7), groups=3, batch=(5,)),
    "8 channels": EIGHTS,
    "16 channels": Layer(80, 80, (19, 23), stride=(1, 2), padding=0, groups=5, batch=(1,)),
    "fewer filters": Layer(96, 24, taps=(2, 3), groups=3),
    "5x5": Layer(48, 48, taps=(5, 5), padding=2, groups=3),
    "strided pointwise": Layer(32, 32, taps=(1, 1), stride=2, padding=0, groups=4),
    "one group": Layer(16, 24),
    "channels first, one group": Layer(16, 24, layout="first"),
    "channels first, 3d": Layer(48, 24, (4, 5, 6), (2, 1, 3), groups=3, layout="first"),
    **{layout: EIGHTS._replace(layout=layout) for layout in ("misaligned", "reversed")},
}


@shared_out("name", LAYERS, emulator=list(LAYERS)[:5])
def test_every_kind_of_group(backend, name):
    """The special values lie in views, whose surroundings are NaN."""
    check_conv(backend, LAYERS[name], "f16", **FORCED)
    check_special_values(backend, LAYERS[name], "f16", **FORCED)


@shared_out("each", [2, 4, 8, 16], emulator=[4])
def test_no_group_gets_the_nan_of_another(backend, each):
    """One group in three has nothing but NaN for pixels, and one only infinite weights."""
    layer = Layer(12 * each, 12 * each, (13, 10), stride=2, groups=12)
    x, weight = layer.arrays("f16")
    expected, kind = convolved(x, weight, **layer.geometry)[0], np.arange(12 * each) // each % 3
    x[:, kind == 0], weight[kind == 1] = np.nan, np.inf
    result = backend.call(kl.conv2d, x, weight, **layer.geometry, **FORCED)
    assert_close(result[:, kind == 2], expected[:, kind == 2])
    assert not np.isfinite(result[:, kind != 2]).any()


@gpu_and("emulator")
def test_channels_that_are_all_one_plane(backend):
    layer = LAYERS["one group"]
    x = np.broadcast_to(integers((2, 1, 9, 11), "f16"), layer.shapes[0])
    weight = layer.arrays("f16")[1]
    result = backend.call(kl.conv2d, x, weight, padding=1, **FORCED)
    assert_close(result, convolved(x, weight, padding=1)[0])


@shared_out(
    "number, each",
    list(product(range(len(TILINGS)), [8, 24])),
    emulator=[(4, 8), (5, 24)] if TILINGS else [],
)
def test_every_tiling(backend, only_tiling, monkeypatch, number, each):
    """Two blocks share the patches, so that each goes round its ring."""
    cut = patches.cut
    monkeypatch.setattr(patches, "cut", lambda *given: cut(*given[:-1], 2))
    only_tiling(kl.conv2d, "grouped", TILINGS[number])
    layer = Layer(
        3 * each, 3 * each, (37, 41), groups=3, batch=(3 if backend.name == "gpu" else 1,)
    )
    check_conv(backend, layer, "bf16", **FORCED)


@shared_out("each, layout", list(product([4, 16], ["last", "first"])), emulator=[(4, "first")])
def test_an_epilogue_into_a_cropped_out(backend, each, layout):
    """The weights and the residual have the layout. The residual is the same for every image."""
    count = 6 * each
    x, weight = Layer(count, count, groups=6).arrays("f16")
    bias, residual = integers(count, "f16", 2), stored(integers((count, 9, 11), "f16", 3), layout)
    expected = np.maximum(convolved(x, weight, bias, residual, padding=1, groups=6)[0], 0)
    *arrays, residual = map(backend.put, (x, stored(weight, layout), bias, residual))
    options = {"padding": 1, "groups": 6, "residual": residual, "activation": "relu", **FORCED}
    assert_writes_only_out(
        backend, lambda out: kl.conv2d(*arrays, **options, out=out), expected, x.dtype
    )


SCALED = """
f:
  pattern: contract
  inputs:
    x: [2 * i + r - 1, group, c]
    weight: [group, o, r, c]
    scale: {axes}
  output: [i, group, o]
  body: sum(x * weight) * scale
"""


@shared_out("axes", ["group, o", "group"], emulator=["group"])
def test_a_spec_of_ones_own(backend, write_spec, axes):
    """A scale for each group keeps the groups apart, in blocks of their own."""
    f = kl.load(write_spec(SCALED.format(axes=f"[{axes}]"), "[f16]")).f
    x, weight = integers((2, 41, 3, 8), "f16"), integers((3, 16, 3, 8), "f16", 1)
    scale = integers((3, 16)[: len(axes.split())], "f16", 2)
    padded = np.pad(np.float64(x), [(0, 0), (1, 1), (0, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3, 1)[:, ::2]
    expected = np.einsum("nigcr,gorc->nigo", windows, np.float64(weight)) * scale.reshape(3, -1)
    assert_close(backend.call(f, x, weight, scale, **FORCED), expected)


@pytest.mark.parametrize(
    ("layer", "dtype", "reason"),
    [
        (EIGHTS, "f32", "tf32"),
        (EIGHTS._replace(taps=(1, 1), padding=0), "f16", "plain product"),
        (EIGHTS._replace(dilation=20, padding=20), "f16", "does not fit in a stage"),
        (Layer(12, 12, groups=3), "f16", "whole lines"),
        (Layer(60, 24, groups=3), "f16", "not of 20 and 8"),
        (Layer(16, 80, groups=2), "f16", "not of 8 and 40"),
        (Layer(64, 64, taps=(5, 5), groups=2), "f16", "registers"),
    ],
    ids=str,
)
def test_what_it_cannot_run_is_left_to_the_others(monkeypatch, layer, dtype, reason):
    monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    arrays = layer.arrays(dtype)
    assert_refused("conv2d", arrays, {**layer.geometry, **FORCED}, ValueError, reason)
    assert kl.explain(kl.conv2d, *arrays, **layer.geometry).variant != "grouped"


@pytest.mark.parametrize(
    ("side", "stride", "lines"), [(7, 1, 8), (14, 2, 8), (28, 1, 6), (9, 3, 3)]
)
def test_any_eight_windows_in_turn_lie_in_different_banks(side, stride, lines):
    sweep = Sweep(side * stride, lines, side, stride, taps=3)
    cut = patches.cut((sweep, sweep, Sweep(64, 0, 64)), lines, 4032, 2, 1)
    steps = np.multiply(cut.pitches, [stride, stride, 1]) + cut.gaps
    starts = np.indices(cut.results[::-1]).reshape(3, -1).T @ steps[::-1]
    assert len(starts) > 2 * cut.results[0]
    assert all(len({*starts[n : n + 8] % 8}) == 8 for n in range(len(starts) - 7))


@pytest.mark.gpu
def test_the_same_bits_every_time():
    layer = Layer(256, 256, (28, 28), groups=32, batch=(32,))
    x, weight = map(Gpu().put, layer.arrays("f16", arbitrary))
    assert count_changes(lambda: kl.conv2d(x, weight, **layer.geometry, **FORCED)) == 0


def resnext(each, side, stride=1, variant=None, **options):
    shapes = [(64, 32 * each, side, side), (32 * each, each, 3, 3), (32 * each,)]
    settings = {
        "stride": stride,
        "padding": 1,
        "groups": 32,
        "activation": "relu",
        "variant": variant,
    }
    return plan("conv2d", shapes, settings, "f16", **options)


@pytest.mark.parametrize("layer", [(4, 56), (8, 56, 2), (16, 14), (32, 14, 1, "grouped")], ids=str)
def test_resnext_gets_it_without_spills_or_copies(layer):
    """For groups of 32, the default is `strips`."""
    planned = resnext(*layer)
    assert (planned.variant, planned.workspaces) == ("grouped", ())
    assert_runs_at_full_speed(planned)
    assert "st.global.v4" in compiled(planned).ptx


@pytest.mark.parametrize("arch", one_in(2, ["sm_75", "sm_80", "sm_120"]))
def test_other_gpus_have_it_too(arch):
    planned = resnext(8, 28, device=like_h100(arch))
    assert planned.variant == "grouped"
    assert "mma.sync" in compiled(planned, arch).ptx
