"""Index maps, random numbers and quantization on the GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.gpu_case import BF16, F32, LARGE, Case, Shape, indices, label, wide
from kernloom import Quantized


def cases(kl: Any) -> list[Case]:
    return [*_index_maps(kl), *_random(kl), *_quantization(kl)]


def _index_maps(kl: Any) -> list[Case]:
    heads, table = (8, 32, 4096, 128), (4096, 64)

    def angles() -> Any:
        return torch.randn(table, device="cuda")

    def halves(x: Any, cos: Any, sin: Any) -> Any:
        a, b = wide(x).chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)

    def neighbours(x: Any, cos: Any, sin: Any) -> Any:
        a, b = wide(x).unflatten(-1, (-1, 2)).unbind(-1)
        return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2).to(x.dtype)

    def topk(shape: Shape, k: int) -> Case:
        # PyTorch breaks ties in no particular way, so only the values are compared.
        return Case(
            label(f"top {k} of", shape),
            (shape,),
            lambda x: kl.topk(x, k),
            lambda x: tuple(x.topk(k)),
            exact=lambda x: x.topk(k).values,
            decoded=lambda values, _: (values,),
        )

    def same(
        name: str, shapes: Any, ours: Any, formula: Any, floor: float = 0.97, moved: int = 0
    ) -> Case:
        return Case(label(name, shapes[0]), shapes, ours, formula, floor=floor, moved=moved)

    images = (128, 256, 56, 56)
    return [
        same("rope", (heads, angles, angles), lambda *arrays: kl.rope(*arrays), halves, 1),
        same(
            "rope, bf16 tables,", (heads, table, table), lambda *arrays: kl.rope(*arrays), halves, 1
        ),
        same(
            "interleaved rope",
            (heads, angles, angles),
            lambda *arrays: kl.rope(*arrays, interleaved=True),
            neighbours,
            1,
        ),
        same("transpose", (LARGE,), lambda x: kl.transpose(x), lambda x: x.T.contiguous(), 1),
        same(
            "to channels-last",
            (images,),
            lambda x: kl.permute(x, (0, 2, 3, 1)),
            lambda x: x.permute(0, 2, 3, 1).contiguous(),
        ),
        same(
            "embedding of 32768 in",
            ((128256, 4096), indices(128256, 32768)),
            lambda table, ids: kl.embedding(ids, table),
            lambda table, ids: F.embedding(ids, table),
            moved=4 * 32768 * 4096,
        ),
        same(
            "gather",
            (LARGE, indices(8192, 16384, 2048)),
            lambda x, index: kl.gather(x, 1, index),
            lambda x, index: x.gather(1, index),
        ),
        same(
            "concat",
            ((16384, 4096),) * 2,
            lambda *arrays: kl.concat(arrays, 1),
            lambda *arrays: torch.cat(arrays, 1),
        ),
        same("transpose", ((4000000, 8),), lambda x: kl.transpose(x), lambda x: x.T.contiguous()),
        same(
            "pad",
            ((64, 64, 112, 112),),
            lambda x: kl.pad(x, (1,) * 4),
            lambda x: F.pad(x, (1,) * 4),
        ),
        same("tril", (LARGE,), lambda x: kl.tril(x), torch.tril),
        topk((256, 128256), 50),
        topk((262144, 128), 8),
    ]


def _random(kl: Any) -> list[Case]:
    def anchor() -> Any:
        return torch.empty(0, device="cuda")

    def words(x: Any) -> Any:
        return kl.random_bits(LARGE, seed=1, like=x).view(torch.int32).long() & 0xFFFFFFFF

    def drawn(name: str, peer: Any, of_words: Callable[[Any], Any], floor: float) -> Case:
        return Case(
            label(name, LARGE, F32),
            (anchor,),
            lambda x: getattr(kl, name)(LARGE, seed=1, like=x),
            lambda x: peer(LARGE, device=x.device),
            floor=floor,
            exact=lambda x: of_words(words(x).double()),
        )

    return [
        drawn("uniform", torch.rand, lambda word: (word / 256).floor() * 2**-24, 1.05),
        drawn("normal", torch.randn, lambda word: torch.special.ndtri((word + 0.5) * 2**-32), 1.25),
        Case(
            label("dropout", LARGE),
            (LARGE,),
            lambda x: kl.dropout(x, 0.25, seed=1),
            lambda x: F.dropout(x, 0.25),
            exact=lambda x: x * (words(x) >= 2**30) / 0.75,
        ),
    ]


def _quantization(kl: Any) -> list[Case]:
    def scaled(x: Any, block: int, most: float) -> tuple[Any, Any]:
        blocks = x.float().unflatten(-1, (-1, block))
        scales = blocks.abs().amax(-1, keepdim=True) / torch.full((), most, device=x.device)
        return (blocks / scales).flatten(-2), scales.squeeze(-1)

    def q8(x: Any) -> Any:
        quotients, scales = scaled(x, 32, 127)
        return quotients.round().to(torch.int8).view(torch.uint8), scales

    def q4(x: Any) -> Any:
        quotients, scales = scaled(x, 128, 7)
        codes = quotients.round().to(torch.int8) & 15
        return (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.uint8), scales

    def fp8(x: Any) -> Any:
        quotients, scales = scaled(x, 128, 448)
        return quotients.to(torch.float8_e4m3fn).view(torch.uint8), scales

    def quantize(format: str, block: int, formula: Any) -> Case:
        def ours(x: Any) -> Any:
            q = kl.quantize(x, format, block=block)
            return q.values, q.scales

        return Case(label(f"quantize {format}, blocks of {block},", LARGE), (LARGE,), ours, formula)

    def unpacked(values: Any, scales: Any) -> Any:
        signed = values.view(torch.int8)
        codes = torch.stack([signed << 4 >> 4, signed >> 4], -1).reshape(*scales.shape, 128)
        return (
            (codes * scales[..., None])
            .flatten(-2)
            .to(BF16 if scales.dtype is F32 else scales.dtype)
        )

    layout = {"format": "q4", "block": 128, "shape": LARGE, "dtype": "bf16"}
    return [
        quantize("q8", 32, q8),
        quantize("q4", 128, q4),
        quantize("f8e4m3", 128, fp8),
        Case(
            label("dequantize q4, blocks of 128,", LARGE),
            (
                lambda: indices(256, LARGE[0], LARGE[1] // 2)().to(torch.uint8),
                lambda: torch.rand(LARGE[0], LARGE[1] // 128, device="cuda"),
            ),
            lambda values, scales: kl.dequantize(Quantized(values=values, scales=scales, **layout)),
            unpacked,
        ),
    ]
