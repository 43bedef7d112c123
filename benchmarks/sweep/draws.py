"""The sweep's distributions: the sizes of published models, and any size at all."""

from __future__ import annotations

from math import log, prod
from random import Random

import torch

from benchmarks.gpu_case import BF16, F16, F32, Shape

LEAST_ELEMENTS, MOST_ELEMENTS = 1 << 14, 1 << 26  # of an array

WIDTHS = (384, 512, 768, 896, 1024, 1152, 1280, 1600, 2048, 2560, 3072, 3584, 4096, 5120, 8192)
INNER_WIDTHS = (1536, 3072, 4304, 4864, 5632, 8960, 11008, 13824, 14336, 18944)
VOCABULARIES = (1000, 30522, 32000, 32128, 49152, 50257, 51865, 128256, 151936)
LENGTHS = (77, 128, 197, 256, 257, 384, 512, 577, 729, 1024, 1500, 2048, 4096)
CHANNELS = (32, 48, 64, 96, 128, 144, 160, 192, 256, 320, 384, 512, 640, 768, 1024, 1280)
SIDES = (7, 8, 13, 14, 16, 19, 20, 28, 32, 35, 40, 56, 64, 75, 80, 112, 128)
# Heads, key heads, and their size.
HEADS = (
    *((heads, heads, 64) for heads in (6, 8, 12, 16, 20, 25)),
    *((8, 8, 40), (16, 16, 72), (32, 32, 80), (32, 32, 96), (24, 24, 128), (32, 32, 128)),
    *((14, 2, 64), (32, 4, 64), (32, 8, 64), (28, 4, 128), (32, 8, 128), (64, 8, 128), (8, 4, 256)),
)


class TooLargeError(Exception):
    """The case would cost the sweep too much time or memory."""


def bounded(shape: Shape, most: float = MOST_ELEMENTS) -> Shape:
    if prod(shape) > most:
        raise TooLargeError
    return shape


class Draws(Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def dtype(self) -> torch.dtype:
        return self.choices((BF16, F16, F32), (70, 15, 15))[0]

    def size(self, least: float, most: float) -> int:
        """As likely in one octave as in another."""
        return round(2 ** self.uniform(log(least, 2), log(most, 2)))

    def count(self, least: float, most: float) -> int:
        """Of tokens, images or sequences: half of them are powers of two."""
        size = self.size(max(1, least), max(1, most))
        return 1 << round(log(size, 2)) if self.chance(0.5) else size

    def width(self) -> int:
        return self.choice(WIDTHS + INNER_WIDTHS)

    def length(self) -> int:
        return self.choice(LENGTHS) if self.chance(0.5) else self.size(32, 4096)

    def batch_of(self, *shape: int, most: int = MOST_ELEMENTS) -> Shape:
        each = prod(shape)
        return bounded((self.count(LEAST_ELEMENTS / each, most / each), *shape))

    def matrix(self) -> Shape:
        """Half have a model's width."""
        return self.batch_of(self.width() if self.chance(0.5) else self.size(8, 65536))

    def tokens(self) -> Shape:
        """As `matrix`, but no narrower or wider than a model could be."""
        return self.batch_of(self.choice(WIDTHS) if self.chance(0.7) else self.size(64, 16384))

    def logits(self) -> Shape:
        return self.batch_of(self.choice(VOCABULARIES))

    def sides(self, least: int = 7) -> Shape:
        if self.chance(0.7):
            return (self.choice([side for side in SIDES if side >= least]),) * 2
        return self.size(least, 160), self.size(least, 160)

    def images(self, channels: int = 0, least_side: int = 7) -> Shape:
        return bounded(
            (self.count(1, 128), channels or self.choice(CHANNELS), *self.sides(least_side))
        )

    def heads(self) -> Shape:
        """Batch, heads, length and head size."""
        heads, _, size = self.choice(HEADS)
        return self.batch_of(heads, self.length(), size)
