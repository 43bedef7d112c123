"""Index maps, random numbers and quantization on the GPU."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.gpu_case import BF16, F32, LARGE, Case, Shape, indices, label, wide
from kernloom import Quantized


def cases(kl: Any) -> list[Case]:
    heads = (8, 32, 4096, 128)
    return [
        replace(rope(kl, heads), floor=1),
        replace(rope(kl, heads, tables=BF16), floor=1),
        replace(rope(kl, heads, interleaved=True), floor=1),
        replace(transpose(kl, LARGE), floor=1),
        permute(kl, "to channels-last", (128, 256, 56, 56), (0, 2, 3, 1)),
        embedding(kl, (128256, 4096), 32768),
        gather(kl, LARGE, 2048),
        concat(kl, ((16384, 4096),) * 2, 1),
        transpose(kl, (4000000, 8)),
        pad(kl, (64, 64, 112, 112)),
        Case(label("tril", LARGE), (LARGE,), lambda x: kl.tril(x), torch.tril),
        topk(kl, (256, 128256), 50),
        topk(kl, (262144, 128), 8),
        replace(random(kl, "uniform", LARGE), floor=1.05),
        replace(random(kl, "normal", LARGE), floor=1.25),
        dropout(kl, LARGE),
        quantize(kl, LARGE, "q8", 32),
        quantize(kl, LARGE, "q4", 128),
        quantize(kl, LARGE, "f8e4m3", 128),
        dequantize(kl, LARGE),
    ]


def _halves(x: Any, cos: Any, sin: Any) -> Any:
    a, b = wide(x).chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def _neighbours(x: Any, cos: Any, sin: Any) -> Any:
    a, b = wide(x).unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2).to(x.dtype)


def rope(
    kl: Any,
    shape: Shape,
    dtype: torch.dtype = BF16,
    tables: torch.dtype = F32,
    interleaved: bool = False,
) -> Case:
    def angles() -> Any:
        return torch.randn((shape[-2], shape[-1] // 2), device="cuda", dtype=tables)

    name = f"{'interleaved ' * interleaved}rope{', bf16 tables,' * (tables is BF16)}"
    return Case(
        label(name, shape, dtype),
        (shape, angles, angles),
        lambda *arrays: kl.rope(*arrays, interleaved=interleaved),
        _neighbours if interleaved else _halves,
        dtype,
    )


def transpose(kl: Any, shape: Shape, dtype: torch.dtype = BF16) -> Case:
    name = label("transpose", shape, dtype)
    return Case(name, (shape,), lambda x: kl.transpose(x), lambda x: x.T.contiguous(), dtype)


def permute(kl: Any, name: str, shape: Shape, order: Shape, dtype: torch.dtype = BF16) -> Case:
    return Case(
        label(name, shape, dtype),
        (shape,),
        lambda x: kl.permute(x, order),
        lambda x: x.permute(order).contiguous(),
        dtype,
    )


def embedding(kl: Any, shape: Shape, count: int, dtype: torch.dtype = BF16) -> Case:
    return Case(
        label(f"embedding of {count} in", shape, dtype),
        (shape, indices(shape[0], count)),
        lambda table, ids: kl.embedding(ids, table),
        lambda table, ids: F.embedding(ids, table),
        dtype,
        moved=2 * dtype.itemsize * count * shape[1],
    )


def gather(kl: Any, shape: Shape, count: int, dtype: torch.dtype = BF16, note: str = "") -> Case:
    return Case(
        label(f"gather{note}", shape, dtype),
        (shape, indices(shape[1], shape[0], count)),
        lambda x, index: kl.gather(x, 1, index),
        lambda x, index: x.gather(1, index),
        dtype,
    )


def concat(
    kl: Any, shapes: tuple[Shape, ...], dim: int, dtype: torch.dtype = BF16, note: str = ""
) -> Case:
    return Case(
        label(f"concat{note}", shapes[0], dtype),
        shapes,
        lambda *arrays: kl.concat(arrays, dim),
        lambda *arrays: torch.cat(arrays, dim),
        dtype,
    )


def pad(kl: Any, shape: Shape, width: int = 1, dtype: torch.dtype = BF16) -> Case:
    return Case(
        label(f"pad{f' by {width}' * (width > 1)}", shape, dtype),
        (shape,),
        lambda x: kl.pad(x, (width,) * 4),
        lambda x: F.pad(x, (width,) * 4),
        dtype,
    )


def topk(kl: Any, shape: Shape, k: int, dtype: torch.dtype = BF16) -> Case:
    # PyTorch breaks ties in no particular way, so only the values are compared.
    return Case(
        label(f"top {k} of", shape, dtype),
        (shape,),
        lambda x: kl.topk(x, k),
        lambda x: tuple(x.topk(k)),
        dtype,
        exact=lambda x: x.topk(k).values,
        decoded=lambda values, _: (values,),
    )


def _words(kl: Any, shape: Shape, like: Any) -> Any:
    return kl.random_bits(shape, seed=1, like=like).view(torch.int32).long() & 0xFFFFFFFF


def random(kl: Any, name: str, shape: Shape) -> Case:
    peer, of_words = {
        "uniform": (torch.rand, lambda word: (word / 256).floor() * 2**-24),
        "normal": (torch.randn, lambda word: torch.special.ndtri((word + 0.5) * 2**-32)),
    }[name]
    return Case(
        label(name, shape, F32),
        (lambda: torch.empty(0, device="cuda"),),
        lambda x: getattr(kl, name)(shape, seed=1, like=x),
        lambda x: peer(shape, device=x.device),
        exact=lambda x: of_words(_words(kl, shape, x).double()),
    )


def dropout(kl: Any, shape: Shape, dtype: torch.dtype = BF16) -> Case:
    return Case(
        label("dropout", shape, dtype),
        (shape,),
        lambda x: kl.dropout(x, 0.25, seed=1),
        lambda x: F.dropout(x, 0.25),
        dtype,
        exact=lambda x: x * (_words(kl, shape, x) >= 2**30) / 0.75,
    )


def _scaled(x: Any, block: int, most: float) -> tuple[Any, Any]:
    blocks = x.float().unflatten(-1, (-1, block))
    scales = blocks.abs().amax(-1, keepdim=True) / torch.full((), most, device=x.device)
    return (blocks / scales).flatten(-2), scales.squeeze(-1)


def _q8(x: Any, block: int) -> Any:
    quotients, scales = _scaled(x, block, 127)
    return quotients.round().to(torch.int8).view(torch.uint8), scales


def _q4(x: Any, block: int) -> Any:
    quotients, scales = _scaled(x, block, 7)
    codes = quotients.round().to(torch.int8) & 15
    return (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.uint8), scales


def _fp8(x: Any, block: int) -> Any:
    quotients, scales = _scaled(x, block, 448)
    return quotients.to(torch.float8_e4m3fn).view(torch.uint8), scales


def quantize(kl: Any, shape: Shape, format: str, block: int, dtype: torch.dtype = BF16) -> Case:
    formula = {"q8": _q8, "q4": _q4, "f8e4m3": _fp8}[format]

    def ours(x: Any) -> Any:
        q = kl.quantize(x, format, block=block)
        return q.values, q.scales

    name = label(f"quantize {format}, blocks of {block},", shape, dtype)
    return Case(name, (shape,), ours, lambda x: formula(x, block), dtype)


def dequantize(kl: Any, shape: Shape) -> Case:
    def unpacked(values: Any, scales: Any) -> Any:
        signed = values.view(torch.int8)
        codes = torch.stack([signed << 4 >> 4, signed >> 4], -1).reshape(*scales.shape, 128)
        products = (codes * scales[..., None]).flatten(-2)
        return products.to(BF16 if scales.dtype is F32 else scales.dtype)

    layout = {"format": "q4", "block": 128, "shape": shape, "dtype": "bf16"}
    return Case(
        label("dequantize q4, blocks of 128,", shape),
        (
            lambda: indices(256, shape[0], shape[1] // 2)().to(torch.uint8),
            lambda: torch.rand(shape[0], shape[1] // 128, device="cuda"),
        ),
        lambda values, scales: kl.dequantize(Quantized(values=values, scales=scales, **layout)),
        unpacked,
    )
