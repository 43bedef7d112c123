"""Seeded products of many kinds, as requests for the pattern of `linear`."""

from __future__ import annotations

import random
from typing import NamedTuple

import kernloom
from benchmarks.calibration.drawing import drawn
from kernloom.runtime.device import H100
from kernloom.runtime.dtypes import DTYPES, F32, UNSIGNED
from kernloom.runtime.functions import function_of
from kernloom.runtime.inspection import record_of
from kernloom.runtime.layout import View, ceil_div, dense_view, round_up
from kernloom.runtime.plan import Argument, Packed, Request
from kernloom.runtime.quantized import PACKING
from kernloom.runtime.records import Record

_BLOCK = 128
_WIDTHS = (  # of models
    *(384, 512, 768, 896, 1024, 1152, 1280, 1536, 1600, 2048, 2560, 3072, 3584, 4096),
    *(4304, 4864, 5120, 5632, 6144, 8192, 8960, 11008, 13824, 14336, 18944),
)
_VOCABULARIES = (1000, 30522, 32000, 50257, 128256)
_MAX_TERMS = {"f32": 2e10, "f64": 2e10, "tf32": 1e11}


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    precision: str = "bf16"  # a dtype, or tf32
    batch: int = 1
    format: str = ""  # of a quantized weight
    activation: str = ""  # with a bias
    is_across: bool = False  # the weight lies as [k, n]

    def __str__(self) -> str:
        kinds = (self.precision, self.format, self.activation, "across" * self.is_across)
        sizes = "x".join(map(str, (*[self.batch] * (self.batch > 1), *self[:3])))
        return " ".join([*filter(None, kinds), sizes])

    @property
    def record(self) -> Record:
        return record_of(kernloom.linear)

    @property
    def dtype(self) -> str:
        return self.precision.replace("tf32", "f32")

    @property
    def terms(self) -> int:
        return self.batch * self.m * self.n * self.k

    def request(self, variant: str | None = None, tiling: str = "") -> Request:
        (m, n, k), dtype, packing = self[:3], DTYPES[self.dtype], PACKING.get(self.format, 1)
        strides = (n * k, 0, *((1, n) if self.is_across else (k, 1)))
        stored = UNSIGNED[1] if self.format else dtype
        weight = View(stored, (self.batch, 1, n, k), strides, 0, packing)
        bias = dense_view(dtype, (n,)) if self.activation else None
        inputs: list[Argument] = [dense_view(dtype, (self.batch, m, k)), weight, bias, None]
        inputs += [dense_view(F32, (n, ceil_div(k, _BLOCK)))] * bool(self.format)
        settings = {
            "variant": variant,
            "tf32": self.precision == "tf32",
            "dtype": "bf16" if self.dtype == "f8e4m3" else None,
            "activation": function_of(self.activation or None),
        }
        packed = Packed(1, self.format, (1, _BLOCK)) if self.format else None
        request = Request(tuple(inputs), settings, None, H100, dtype=dtype, packed=packed)
        return request._replace(tiling=tiling or None)


def seeded(seed: int) -> list[Shape]:
    rng = random.Random(seed)

    def size(low: float, high: float, step: int = 1) -> int:
        return round_up(round(2 ** rng.uniform(low, high)), step)

    def layer(low: int, high: int) -> Shape:
        return Shape(2 ** rng.randint(low, high), rng.choice(_WIDTHS), rng.choice(_WIDTHS))

    def free(high: float, step: int) -> Shape:
        return Shape(size(0, high), size(5, high + 1, step), size(5, high + 1, step))

    def odd() -> Shape:
        sizes, batch = (size(5, 12) for _ in range(3)), rng.choice([1, size(1, 9)])
        return Shape(*sizes, batch=batch, is_across=rng.random() < 0.5)

    def heads() -> Shape:
        """Scores, or their product with the values."""
        length, head = size(6, 11, rng.choice([1, 64])), rng.choice([40, 64, 80, 128])
        return Shape(length, *rng.sample([length, head], 2), batch=size(1, 8), is_across=True)

    kinds = [
        (50, lambda: layer(0, 5)),
        (60, lambda: layer(6, 13)),
        (30, lambda: layer(0, 0)._replace(m=size(5, 13))),
        (20, lambda: Shape(*[size(6, 12.5, 64)] * 3)),
        (30, lambda: free(13, rng.choice([8, 64]))),
        (14, lambda: free(12, 1)),
        (8, lambda: Shape(size(4, 9, 16), size(4, 9, 16), size(13, 17, 64))),
        (8, lambda: Shape(size(12, 15, 64), size(5, 13, 64), size(5, 9, 32))),
        (20, lambda: Shape(size(0, 10), size(3, 10, 8), size(3, 9, 8), batch=size(3, 10))),
        (14, lambda: layer(0, 12)._replace(is_across=True)),
        (24, lambda: layer(10, 13)._replace(k=size(8.5, 12, 128), activation="gelu")),
        (44, lambda: layer(0, 5)._replace(format=rng.choice(["q4", "q4", "q8"]))),
        (14, lambda: layer(6, 11)._replace(format=rng.choice(["q4", "q8"]))),
        (24, lambda: layer(5, 12)._replace(precision=rng.choice(["f8e4m3", "i8", "tf32"]))),
        (24, lambda: layer(0, 12)._replace(precision=rng.choice(["f32", "f64"]))),
        (24, lambda: Shape(*[size(5, 11.5, 8)] * 3, rng.choice(["f32", "f64"]))),
        (24, lambda: odd()._replace(precision="f32")),
        (40, odd),
        (170, lambda: layer(0, 0)._replace(m=size(6.5, 11.5, rng.choice([1, 128])))),
        (50, lambda: Shape(*(size(5, 13, 8) for _ in range(3)), is_across=True)),
        (100, lambda: Shape(size(5, 13), size(5, 13), size(5, 13, rng.choice([1, 2])))),
        (80, lambda: Shape(*(size(5, 13, rng.choice([1, 8])) for _ in range(3)), is_across=True)),
        (50, lambda: Shape(size(8, 11.5, 8), size(8, 11.5, 8), size(10, 13, 8), is_across=True)),
        (20, lambda: layer(0, 12)._replace(n=rng.choice(_VOCABULARIES))),
        (20, lambda: layer(0, 9)._replace(activation="gelu")),
        (30, heads),
    ]
    return drawn(kinds, _is_quick)


def _is_quick(shape: Shape) -> bool:
    is_small = shape.batch * shape.n * max(shape.m, shape.k) <= 1 << 27
    return is_small and shape.terms <= _MAX_TERMS.get(shape.precision, 3e11)
