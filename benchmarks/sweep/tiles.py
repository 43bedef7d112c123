"""Draws products, convolutions and attention. The sweep gives them their floor."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from benchmarks import gpu_products
from benchmarks.gpu_attention import Attention
from benchmarks.gpu_case import F32, Shape
from benchmarks.gpu_convolutions import Layer, convolution
from benchmarks.gpu_products import Product
from benchmarks.sweep.draws import CHANNELS, HEADS, VOCABULARIES, WIDTHS, Draws, bounded


def _most_terms(dtype: torch.dtype) -> float:
    """About a millisecond's worth."""
    return 2e10 if dtype is F32 else 2e11


def _product(make: Any, kl: Any, draws: Draws, sizes: Shape, **settings: Any) -> Product:
    (*batch, m, n, k), dtype = sizes, draws.dtype()
    for matrix in ((m, k), (n, k), (m, n)):
        bounded((*batch, *matrix))
    product: Product = make(kl, bounded(sizes, _most_terms(dtype)), 0, dtype=dtype, **settings)
    return product


def _layer(draws: Draws, least_rows: int, most_rows: int) -> Shape:
    widths = draws.sample([draws.choice(WIDTHS), draws.width()], 2)
    return draws.count(least_rows, most_rows), *widths


def _any_sizes(draws: Draws, step: int) -> Shape:
    return tuple(draws.size(32 / step, 8192 / step) * step for _ in range(3))


def _fused(kl: Any, draws: Draws) -> Product:
    activation = draws.choice(["gelu", "relu", "silu"])
    sizes = _layer(draws, 1, 16384)
    return _product(gpu_products.fused_linear, kl, draws, sizes, activation=activation)


def _batched(kl: Any, draws: Draws) -> Product:
    length, size = draws.length(), draws.choice(HEADS)[2]
    free = tuple(draws.count(16, 1024) for _ in range(3))
    sizes = draws.choice([(length, length, size), (length, size, length), free])
    return _product(gpu_products.matmul, kl, draws, (draws.count(2, 512), *sizes))


def _logits(draws: Draws) -> Shape:
    return draws.count(1, 4096), draws.choice(VOCABULARIES), draws.choice(WIDTHS)


_linear, _matmul = (partial(_product, make) for make in (gpu_products.linear, gpu_products.matmul))

PRODUCTS = (
    lambda kl, draws: _linear(kl, draws, _layer(draws, 1, 64)),
    lambda kl, draws: _linear(kl, draws, _layer(draws, 64, 16384)),
    lambda kl, draws: _linear(
        kl, draws, _logits(draws) if draws.chance(0.5) else _any_sizes(draws, 1)
    ),
    lambda kl, draws: _matmul(kl, draws, _any_sizes(draws, draws.choice([1, 8, 32]))),
    _fused,
    _batched,
)


def _convolution(kl: Any, draws: Draws, layer: Layer) -> Product:
    dtype = draws.dtype()
    tf32 = dtype is F32 and draws.chance(0.5)
    layer = replace(layer, dtype=dtype, tf32=tf32, channels_last=draws.chance(0.75))
    bounded(layer.result)
    bounded((*layer.result, *layer.weight[1:]), _most_terms(dtype) / 4)  # f64 checks it slowly
    return convolution(kl, layer, 0)


def _stride(draws: Draws) -> int:
    return 2 if draws.chance(0.25) else 1


def _dense(kl: Any, draws: Draws) -> Product:
    image = draws.images()
    filters = draws.choice([image[1], image[1], 2 * image[1], draws.choice(CHANNELS)])
    return _convolution(kl, draws, Layer(image, filters, 3, _stride(draws)))


def _pointwise(kl: Any, draws: Draws) -> Product:
    return _convolution(kl, draws, Layer(draws.images(), draws.choice(CHANNELS), 1))


def _depthwise(kl: Any, draws: Draws) -> Product:
    image, taps = draws.images(), draws.choice([3, 3, 5, 7])
    return _convolution(kl, draws, Layer(image, image[1], taps, _stride(draws), image[1]))


def _grouped(kl: Any, draws: Draws) -> Product:
    groups = draws.choice([2, 4, 8, 16, 32])
    image = draws.images(groups * draws.choice([4, 8, 16, 24, 32, 64]))
    return _convolution(kl, draws, Layer(image, image[1], 3, _stride(draws), groups))


def _stem(kl: Any, draws: Draws) -> Product:
    side = draws.choice([224, 256, 299, 384, 512, 640])
    image = bounded((draws.count(1, 128), draws.choice([3, 3, 3, 1]), side, side))
    filters = draws.choice([16, 24, 32, 48, 64])
    return _convolution(kl, draws, Layer(image, filters, draws.choice([3, 7]), 2))


CONVOLUTIONS = (_dense, _pointwise, _depthwise, _dense, _grouped, _stem, _dense, _pointwise)


def _attention(draws: Draws, queries: int, keys: int, causal: bool = False) -> Attention:
    (heads, key_heads, size), dtype, batch = draws.choice(HEADS), draws.dtype(), draws.count(1, 64)
    if dtype is F32:
        key_heads = heads  # PyTorch's one fused kernel for f32 has no groups
    bounded((batch, heads, queries, size))
    bounded((batch, key_heads, keys, size))
    bounded((2, batch, heads, queries, keys, size), _most_terms(dtype))
    sizes = (batch, heads, key_heads, queries, keys, size)
    return Attention(*sizes, causal, dtype, is_token_major=draws.chance(0.5))


def _cross_attention(_: Any, draws: Draws) -> Attention:
    return _attention(draws, draws.length(), draws.length())


ATTENTION = (
    lambda _, draws: _attention(draws, *[draws.length()] * 2),
    *[lambda _, draws: _attention(draws, *[draws.length()] * 2, causal=True)] * 2,
    *[lambda _, draws: _attention(draws, 1, draws.count(128, 32768))] * 2,
    _cross_attention,
)
