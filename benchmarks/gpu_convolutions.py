"""Convolutions on the GPU, against cuDNN in its benchmark mode.

A case is named by the image as PyTorch shapes it, the filters and their taps. Unless it says
otherwise it is f16 and channels-last, and padded by half a window.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks import product_check
from benchmarks.gpu_case import BF16, F16, F32, IMAGE_PREFIXES, Shape, compiled_late, images, times
from benchmarks.gpu_products import Product
from benchmarks.product_check import Expected

_FLOOR = 0.95
_OTHER_KINDS_FLOOR = 0.9


@dataclass(frozen=True)
class Layer:
    image: Shape  # batch, channels, then one to three sides
    filters: int
    taps: int = 3  # along each side
    stride: int = 1
    groups: int = 1
    dtype: torch.dtype = F16
    tf32: bool = False
    channels_last: bool = True

    @property
    def rank(self) -> int:
        return len(self.image) - 2

    @property
    def weight(self) -> Shape:
        return (self.filters, self.image[1] // self.groups, *[self.taps] * self.rank)

    @property
    def result(self) -> Shape:
        sides = (-(-side // self.stride) for side in self.image[2:])
        return (self.image[0], self.filters, *sides)

    @property
    def geometry(self) -> dict[str, int]:
        return {"stride": self.stride, "padding": self.taps // 2, "groups": self.groups}

    @property
    def name(self) -> str:
        dtype = "tf32 " if self.tf32 else IMAGE_PREFIXES[self.dtype]
        return (
            f"{dtype}conv{self.rank}d {times(self.image)} to {self.filters}, "
            f"{times(self.weight[2:])}{f'/{self.stride}' * (self.stride > 1)}"
            f"{f', {self.groups} groups' * (self.groups > 1)}"
            f"{', channels first' * (not self.channels_last)}"
        )

    def arrays(self, *shapes: Shape) -> list[Any]:
        return [images(shape, self.dtype, self.channels_last)() for shape in shapes]

    def in_pytorch(self, *arrays: Any) -> Any:
        return getattr(F, f"conv{self.rank}d")(*arrays, **self.geometry)


NARROW = Layer((64, 64, 56, 56), 64)
WIDE = Layer((8, 320, 64, 64), 320)
STEM = Layer((64, 3, 224, 224), 64, taps=7, stride=2)


def cases(kl: Any) -> list[Product]:
    deep = Layer((64, 256, 14, 14), 256)
    like_the_targets = (
        Layer((32, 128, 28, 28), 128, dtype=BF16),
        Layer((64, 512, 7, 7), 512),
        Layer((4, 128, 256, 256), 128),
    )
    other_kinds = (
        Layer((64, 256, 56, 56), 64, taps=1),
        replace(NARROW, channels_last=False),
        replace(STEM, channels_last=False),
        replace(deep, dtype=F32, tf32=True),
        replace(deep, dtype=F32),
        Layer((64, 144, 56, 56), 144, groups=144),
        Layer((64, 192, 28, 28), 192, taps=7, groups=192),
        Layer((64, 256, 28, 28), 256, groups=32),
        Layer((8, 384, 3000), 384, stride=2, channels_last=False),
        Layer((4, 64, 16, 56, 56), 64),
    )
    return [
        *(convolution(kl, layer, _FLOOR) for layer in (NARROW, deep, WIDE)),
        convolution(kl, Layer((64, 128, 56, 56), 128, stride=2), _FLOOR),
        convolution(kl, STEM, 1),
        *(convolution(kl, layer, _FLOOR) for layer in like_the_targets),
        residual_block(kl, deep, _FLOOR),
        *(convolution(kl, layer, _OTHER_KINDS_FLOOR) for layer in other_kinds),
    ]


def _tuned(peer: Any, layer: Layer, *arrays: Any) -> Any:
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=layer.tf32):
        return peer(*arrays)


def convolution(kl: Any, layer: Layer, floor: float) -> Product:
    terms = prod(layer.weight[1:])
    arithmetic = product_check.TENSOR_CORES
    if layer.dtype is F32:
        arithmetic = product_check.TF32 if layer.tf32 else product_check.TRUE_F32

    def ours(*arrays: Any, **options: Any) -> Any:
        kernel = getattr(kl, f"conv{layer.rank}d")
        return kernel(*arrays, **layer.geometry, tf32=layer.tf32, **options)

    return Product(
        layer.name,
        (*layer.result, terms),
        floor,
        partial(layer.arrays, layer.image, layer.weight),
        ours,
        partial(_tuned, layer.in_pytorch, layer),
        lambda x, weight: product_check.bilinear(layer.in_pytorch, x, weight, terms, arithmetic),
    )


def residual_block(kl: Any, layer: Layer, floor: float) -> Product:
    plain = convolution(kl, layer, floor)

    def formula(x: Any, weight: Any, bias: Any, residual: Any) -> Any:
        return F.relu(F.conv2d(x, weight, bias, layer.stride, layer.taps // 2) + residual)

    def epilogue(x: Any, weight: Any, bias: Any, residual: Any) -> Any:
        stride, padding, dilation = ((each, each) for each in (layer.stride, layer.taps // 2, 1))
        return torch.cudnn_convolution_add_relu(
            x, weight, residual, 1, bias, stride, padding, dilation, layer.groups
        )

    def expected(x: Any, weight: Any, bias: Any, residual: Any) -> Expected:
        values, noise = plain.expected(x, weight)
        return Expected(F.relu(values + bias[:, None, None] + residual), noise)

    return replace(
        plain,
        name=f"{layer.name} + bias + residual + relu",
        inputs=partial(layer.arrays, layer.image, layer.weight, (layer.filters,), layer.result),
        ours=lambda x, weight, bias, residual: plain.ours(
            x, weight, bias, residual=residual, activation="relu"
        ),
        eager=partial(_tuned, formula, layer),
        expected=expected,
        fused={
            "torch.compile": partial(_tuned, compiled_late(formula), layer),
            "library epilogue": partial(_tuned, epilogue, layer),
        },
    )
