"""Seeded convolutions of many kinds, as requests for the pattern of `conv2d`."""

from __future__ import annotations

import random
from typing import NamedTuple

import kernloom
from benchmarks.calibration.drawing import drawn
from kernloom.runtime.device import H100
from kernloom.runtime.dtypes import DTYPES
from kernloom.runtime.functions import function_of
from kernloom.runtime.inspection import record_of
from kernloom.runtime.layout import ceil_div, dense_view
from kernloom.runtime.plan import Request
from kernloom.runtime.records import Record

_WIDTHS = (32, 64, 64, 96, 128, 128, 192, 256, 256, 320, 384, 512, 640, 768, 1024, 1280)
_SIDES = (7, 8, 13, 14, 16, 20, 28, 32, 40, 56, 64, 80, 112, 128, 160, 224, 256)
_CHANNELS_LAST = (2, 1, 4, 3, 0)  # of [batch, group, channels, height, width], innermost first


class Layer(NamedTuple):
    """Square, and padded by half a window."""

    batch: int
    channels: int
    filters: int
    side: int
    taps: int = 3
    stride: int = 1
    groups: int = 1
    precision: str = "f16"  # a dtype, or tf32
    is_channels_last: bool = True

    def __str__(self) -> str:
        image = "x".join(map(str, (self.batch, self.channels, self.side, self.side)))
        return (
            f"{self.precision} {image} to {self.filters}, {self.taps}x{self.taps}/{self.stride}"
            f"{f', {self.groups} groups' * (self.groups > 1)}"
            f"{', channels first' * (not self.is_channels_last)}"
        )

    @property
    def record(self) -> Record:
        return record_of(kernloom.conv2d)

    @property
    def result_side(self) -> int:
        return ceil_div(self.side, self.stride)

    def request(self, variant: str | None = None, tiling: str = "") -> Request:
        dtype, groups = DTYPES[self.precision.replace("tf32", "f32")], self.groups
        channels, filters = self.channels // groups, self.filters // groups
        image, taps = (_CHANNELS_LAST, (2, 4, 3, 1, 0)) if self.is_channels_last else (None, None)
        x = dense_view(dtype, (self.batch, groups, channels, self.side, self.side), image)
        weight = dense_view(dtype, (groups, filters, channels, self.taps, self.taps), taps)
        out = dense_view(dtype, (self.batch, groups, filters, *[self.result_side] * 2), image)
        settings = {
            "variant": variant,
            "tf32": self.precision == "tf32",
            "dtype": None,
            "activation": function_of(None),
            "stride": self.stride,
            "padding": self.taps // 2,
            "dilation": 1,
        }
        inputs = (x, weight, None, None)
        return Request(inputs, settings, (out,), H100, shape=out.shape, tiling=tiling or None)


def seeded(seed: int) -> list[Layer]:
    rng = random.Random(seed)

    def layer(channels: int = 0, filters: int = 0) -> Layer:
        channels = channels or rng.choice(_WIDTHS)
        filters = filters or rng.choice([channels, channels, 2 * channels, rng.choice(_WIDTHS)])
        return Layer(2 ** rng.randint(0, 8), channels, filters, rng.choice(_SIDES))

    def stem() -> Layer:
        found = layer(rng.choice([1, 3, 3, 3, 4]), rng.choice([16, 32, 48, 64, 64, 96, 128]))
        side, taps = rng.choice([128, 224, 256, 384, 512]), rng.choice([3, 5, 7, 7])
        return found._replace(side=side, taps=taps, stride=rng.choice([1, 2, 2]))

    def grouped(each: int, groups: int, is_last: bool = True) -> Layer:
        found, stride = layer(*[each * groups] * 2), rng.choice([1, 1, 2])
        return found._replace(groups=groups, stride=stride, is_channels_last=is_last)

    kinds = [
        (70, layer),
        (25, lambda: layer()._replace(stride=2)),
        (25, lambda: layer(8 * rng.randint(1, 24), 8 * rng.randint(1, 24))),
        (10, lambda: layer()._replace(taps=rng.choice([5, 7]))),
        (20, stem),
        (25, lambda: grouped(rng.choice([2, 4, 8, 16, 24, 32, 64]), rng.choice([2, 8, 32]))),
        (5, lambda: grouped(1, rng.choice(_WIDTHS))),
        (10, lambda: layer()._replace(is_channels_last=False)),
        (10, lambda: layer()._replace(precision="tf32")),
        (10, lambda: grouped(rng.choice([12, 48, 64]), rng.choice([2, 8, 16]), is_last=False)),
    ]
    return drawn(kinds, _is_typical)


def seeded_groups(seed: int) -> list[Layer]:
    """Those that the variant `grouped` can run."""
    rng = random.Random(seed)

    def layer(widths: tuple[int, ...], counts: tuple[int, ...], taps: int = 3) -> Layer:
        each, groups = rng.choice(widths), rng.choice(counts)
        batch, side, stride = 2 ** rng.randint(0, 8), rng.choice(_SIDES), rng.choice([1, 1, 2])
        return Layer(batch, each * groups, each * groups, side, taps, stride, groups)

    kinds = [
        (40, lambda: layer((4, 8, 16, 32), (8, 16, 32, 32, 64))),
        (20, lambda: layer((8, 16, 24), tuple(range(2, 48)))),
        (8, lambda: layer((8, 16, 24, 32), (1, 2))),
        (6, lambda: layer((2,), (8, 32, 64))),
        (6, lambda: layer((4, 8, 16), (4, 16, 32), taps=5)),
        (40, lambda: layer((4, 8, 16, 32), (1, 2, 4, 8, 16, 32))._replace(is_channels_last=False)),
    ]
    return drawn(kinds, _is_typical)


def _is_typical(layer: Layer) -> bool:
    """Long enough to be more than its launch, and quick to time."""
    results = layer.batch * layer.filters * layer.result_side**2
    elements = max(results, layer.batch * layer.channels * layer.side**2)
    terms = results * layer.taps**2 * layer.channels // layer.groups
    return 1 << 18 <= elements <= 1 << 26 and terms <= 1e11
