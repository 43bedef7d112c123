"""Draws the cases that memory bounds."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks import gpu_layers, gpu_maps, gpu_moves
from benchmarks.gpu_case import Case, Shape, times, units_of
from benchmarks.gpu_windows import windowed
from benchmarks.sweep.draws import (
    CHANNELS,
    HEADS,
    MOST_ELEMENTS,
    VOCABULARIES,
    WIDTHS,
    Draws,
    bounded,
)

_UNARY = {
    "gelu": F.gelu,
    "silu": F.silu,
    "relu": F.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "exp": torch.exp,
}
_BINARY = {"add": torch.add, "mul": torch.mul, "sub": torch.sub, "maximum": torch.maximum}
_FOLDS = ("sum", "sum", "mean", "max", "min", "var", "argmax", "logsumexp")


def _map(kl: Any, draws: Draws, formulas: dict[str, Any], *shapes: Shape) -> Case:
    name, dtype = draws.choice(list(formulas)), draws.dtype()
    note = f" {times(shapes[-1])} with" * (shapes[-1] != shapes[0])
    case = gpu_maps.mapped(kl, name, formulas[name], shapes, dtype, note)
    return replace(case, units=units_of(dtype, 8))


def _broadcast_in_matrix(kl: Any, draws: Draws) -> Case:
    rows, columns = shape = draws.matrix()
    return _map(kl, draws, _BINARY, shape, draws.choice([(columns,), (rows, 1)]))


def _broadcast_in_images(kl: Any, draws: Draws) -> Case:
    n, c, h, w = shape = draws.images()
    return _map(kl, draws, _BINARY, shape, draws.choice([(c, 1, 1), (n, c, 1, 1), (n, 1, h, w)]))


MAPS = (
    lambda kl, draws: _map(kl, draws, _UNARY, draws.matrix()),
    lambda kl, draws: _map(kl, draws, _UNARY, draws.images()),
    lambda kl, draws: _map(kl, draws, _BINARY, *[draws.matrix()] * 2),
    lambda kl, draws: _map(kl, draws, {"swiglu": gpu_maps.swiglu}, *[draws.matrix()] * 2),
    _broadcast_in_matrix,
    _broadcast_in_images,
    lambda kl, draws: gpu_maps.add_transposed(kl, draws.matrix(), draws.dtype()),
    lambda kl, draws: gpu_maps.cast(kl, draws.matrix()),
)


def _fold(kl: Any, draws: Draws, shape: Shape, dim: int | Shape | None) -> Case:
    names = _FOLDS if isinstance(dim, int) else _FOLDS[:-2]
    if isinstance(dim, int) and shape[dim] == 1:
        names = _FOLDS[:5]  # one element has no variance
    return gpu_maps.reduction(kl, draws.choice(names), shape, dim, draws.dtype())


REDUCTIONS = (
    lambda kl, draws: _fold(kl, draws, draws.matrix(), 1),
    lambda kl, draws: _fold(kl, draws, draws.matrix(), 0),
    lambda kl, draws: _fold(kl, draws, draws.batch_of(draws.length(), draws.choice(WIDTHS)), 1),
    lambda kl, draws: _fold(kl, draws, draws.images(), draws.choice([1, (2, 3), (0, 2, 3)])),
    lambda kl, draws: _fold(kl, draws, draws.matrix(), draws.choice([None, 0, 1])),
)


def _softmax(kl: Any, draws: Draws, shape: Shape, dim: int = -1) -> Case:
    kernel = draws.choice(["softmax", "softmax", "log_softmax"])
    return gpu_layers.softmax(kl, shape, dim, draws.dtype(), kernel=kernel)


def _group_norm(kl: Any, draws: Draws) -> Case:
    channels = draws.choice([count for count in CHANNELS if count % 32 == 0])
    return gpu_layers.group_norm(kl, draws.images(channels), draws.dtype())


ROWS = (
    lambda kl, draws: _softmax(kl, draws, draws.batch_of(draws.length())),
    lambda kl, draws: gpu_layers.rms_norm(kl, draws.tokens(), draws.dtype()),
    lambda kl, draws: gpu_layers.layer_norm(kl, draws.tokens(), draws.dtype()),
    lambda kl, draws: _softmax(kl, draws, draws.logits()),
    lambda kl, draws: _softmax(kl, draws, draws.images(draws.size(2, 150)), 1),
    lambda kl, draws: gpu_layers.add_rms_norm(kl, draws.tokens(), draws.dtype()),
    lambda kl, draws: gpu_layers.cross_entropy(kl, draws.logits(), draws.dtype()),
    _group_norm,
)


def _transpose(kl: Any, draws: Draws) -> Case:
    rows, columns = draws.matrix()
    return gpu_moves.transpose(kl, (max(2, rows), columns), draws.dtype())  # one row would not move


def _permute(kl: Any, draws: Draws) -> Case:
    if draws.chance(0.5):
        return gpu_moves.permute(
            kl, "to channels-last", draws.images(), (0, 2, 3, 1), draws.dtype()
        )
    return gpu_moves.permute(kl, "to token-major", draws.heads(), (0, 2, 1, 3), draws.dtype())


def _concat(kl: Any, draws: Draws) -> Case:
    first = draws.images() if draws.chance(0.5) else draws.matrix()
    width = draws.choice([first[1], draws.size(first[1] / 8, first[1])])
    second = (first[0], width, *first[2:])
    return gpu_moves.concat(kl, (first, second), 1, draws.dtype(), f" {times(second)} to")


def _gather(kl: Any, draws: Draws) -> Case:
    rows, columns = draws.matrix()
    count = draws.size(1, columns / 2)
    case = gpu_moves.gather(kl, (rows, columns), count, draws.dtype(), f" {count} of")
    # Only what it picks is read, with an index of 8 bytes for each.
    return replace(case, moved=rows * count * (8 + 2 * case.dtype.itemsize))


def _embedding(kl: Any, draws: Draws) -> Case:
    table = bounded((draws.choice(VOCABULARIES), draws.choice(WIDTHS)))
    return gpu_moves.embedding(kl, table, draws.batch_of(table[1])[0], draws.dtype())


def _topk(kl: Any, draws: Draws) -> Case:
    if draws.chance(0.5):
        return gpu_moves.topk(kl, draws.logits(), draws.choice([5, 40, 50]), draws.dtype())
    experts = draws.batch_of(draws.choice([16, 60, 64, 128, 256]), most=MOST_ELEMENTS // 16)
    return gpu_moves.topk(kl, experts, draws.choice([2, 4, 8]), draws.dtype())


MOVES = (
    _transpose,
    _permute,
    _concat,
    lambda kl, draws: gpu_moves.pad(kl, draws.images(), draws.randint(1, 4), draws.dtype()),
    _gather,
    _embedding,
    _topk,
)


def rope(kl: Any, draws: Draws) -> Case:
    heads, _, size = draws.choice(HEADS)
    shape = bounded((draws.count(1, 32), heads, 1 if draws.chance(0.2) else draws.length(), size))
    return gpu_moves.rope(kl, shape, draws.dtype(), interleaved=draws.chance(0.3))


RANDOM = (
    lambda kl, draws: gpu_moves.random(kl, "uniform", draws.matrix()),
    lambda kl, draws: gpu_moves.random(kl, "normal", draws.matrix()),
    lambda kl, draws: gpu_moves.dropout(kl, draws.matrix(), draws.dtype()),
)


def _whole_blocks(draws: Draws) -> Shape:
    return draws.batch_of(draws.width() // 128 * 128)


def _quantize(format: str, kl: Any, draws: Draws) -> Case:
    block = draws.choice([32, 64, 128])
    return gpu_moves.quantize(kl, _whole_blocks(draws), format, block, draws.dtype())


QUANTIZATION = (
    *(partial(_quantize, format) for format in ("q8", "q4", "f8e4m3")),
    lambda kl, draws: gpu_moves.dequantize(kl, _whole_blocks(draws)),
)


def _windowed(
    kl: Any, draws: Draws, kernel: str, about: str, shape: Shape, **settings: Any
) -> Case:
    return windowed(
        kl, kernel, about, shape, dtype=draws.dtype(), channels_last=draws.chance(0.5), **settings
    )


def _pool(kernel: str, kl: Any, draws: Draws) -> Case:
    taps, stride, padding = draws.choice([(2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2)])
    settings = {"kernel_size": taps, "stride": stride, "padding": padding}
    about = f"{taps}x{taps}/{stride}{', unpadded' * (taps > 2 and not padding)}"
    return _windowed(kl, draws, kernel, about, draws.images(), **settings)


def _adaptive_pool(kl: Any, draws: Draws) -> Case:
    side = draws.choice([1, 1, 7])
    shape = draws.images(least_side=2 * side if side > 1 else 7)
    return _windowed(kl, draws, "adaptive_avg_pool2d", f"to {side}x{side}", shape, output_size=side)


def _upsample(mode: str, kl: Any, draws: Draws) -> Case:
    factor, shape = draws.choice([2, 2, 4]), draws.images()
    bounded((*shape, factor, factor))
    about = f"{mode} by {factor}"
    return _windowed(kl, draws, "interpolate", about, shape, scale_factor=factor, mode=mode)


def _resize(kl: Any, draws: Draws) -> Case:
    photos = bounded((draws.count(1, 32), 3, draws.size(200, 1100), draws.size(200, 2000)))
    mode, side = draws.choice(["bilinear", "bicubic"]), draws.choice([224, 299, 384, 512])
    about = f"{mode} to {side}x{side}"
    return _windowed(kl, draws, "interpolate", about, photos, size=(side, side), mode=mode)


WINDOWS = (
    *(partial(_pool, kernel) for kernel in ("max_pool2d", "avg_pool2d")),
    _adaptive_pool,
    *(partial(_upsample, mode) for mode in ("nearest", "bilinear")),
    _resize,
)
