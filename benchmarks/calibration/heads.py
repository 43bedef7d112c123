"""Seeded calls of attention: prompts, chunks of them, and decoding."""

from __future__ import annotations

import random
from itertools import chain
from typing import NamedTuple

import kernloom
from benchmarks.calibration.drawing import drawn
from kernloom.runtime.device import H100
from kernloom.runtime.dtypes import DTYPES
from kernloom.runtime.inspection import record_of
from kernloom.runtime.layout import View, dense_view
from kernloom.runtime.patterns import attention
from kernloom.runtime.patterns.attention import choice
from kernloom.runtime.patterns.attention.blueprint import Blueprint
from kernloom.runtime.patterns.attention.estimates import estimate
from kernloom.runtime.patterns.attention.problem import problem_of
from kernloom.runtime.plan import Plan, Request
from kernloom.runtime.records import Record

_HEADS = ((8, 8), (12, 12), (16, 16), (32, 32), (32, 8), (64, 8), (28, 4), (16, 2), (8, 1))
_SIZES = (32, 64, 64, 64, 80, 96, 128, 128, 128, 128, 256)
_MOST_PLANS = 20
_FAR = 1.6  # times the best estimate


class Heads(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False
    dtype: str = "bf16"
    variants: str = "specialized mma multi_rows"  # those that are timed
    is_token_major: bool = False  # its arrays lie as [batch, seq, heads, dim]

    def __str__(self) -> str:
        return (
            f"{self.dtype} b{self.batch} h{self.heads}/{self.key_heads} "
            f"{self.queries}x{self.keys} d{self.size}{' causal' * self.causal}"
            f"{' token-major' * self.is_token_major}"
        )

    @property
    def record(self) -> Record:
        return record_of(kernloom.attention)

    def _view(self, heads: int, length: int) -> View:
        order = (3, 1, 2, 0) if self.is_token_major else (3, 2, 1, 0)  # innermost first
        return dense_view(DTYPES[self.dtype], (self.batch, heads, length, self.size), order)

    def request(self, variant: str | None = None, tiling: str = "") -> Request:
        q, k = self._view(self.heads, self.queries), self._view(self.key_heads, self.keys)
        settings = {"variant": variant, "causal": self.causal, "scale": None, "window": None}
        settings["return_lse"] = False
        return Request((q, k, k, None, None, None), settings, None, H100, tiling=tiling or None)

    def blueprints(self) -> list[Blueprint]:
        problem = problem_of(self.record, self.request())
        offered = (choice.rank(problem, [name], None) for name in self.variants.split())
        return sorted(chain(*offered), key=estimate)

    def plans(self) -> list[Plan]:
        """The likeliest, the default first; and the likeliest of each tiling that comes near."""
        ranked = self.blueprints()
        far = _FAR * estimate(ranked[0])
        ranked = [each for each in ranked if estimate(each) < far]
        firsts = {each.tiling: each for each in reversed(ranked)}
        others = [each for each in ranked if each not in firsts.values()]
        taken = [*firsts.values(), *others[: max(_MOST_PLANS - len(firsts), 4)]]
        requests = (
            self.request(each.tiling.variant, each.name) for each in ranked if each in taken
        )
        return [attention.plan(self.record, request) for request in requests]


def seeded(seed: int) -> list[Heads]:
    rng = random.Random(seed)

    def length(least: int, most: int) -> int:
        """Half are powers of two."""
        exponent = rng.uniform(least, most)
        return round(2 ** (exponent if rng.random() < 0.5 else round(exponent)))

    def prompt(most: int = 13) -> Heads:
        tokens, causal = length(6, most), rng.random() < 0.5
        return Heads(length(0, 5), *rng.choice(_HEADS), tokens, tokens, rng.choice(_SIZES), causal)

    def crossed() -> Heads:
        return prompt()._replace(keys=length(6, 14), causal=False)

    def decoding() -> Heads:
        return crossed()._replace(batch=length(0, 7), queries=rng.choice((1, 1, 1, 2, 4, 16)))

    def without_wgmma() -> Heads:
        case = rng.choice((prompt(11), decoding()._replace(batch=length(0, 3))))
        others = rng.choice((("bf16", "mma multi_rows"), ("f32", "unit f64_mma")))
        size, group = rng.choice((64, 128)), rng.choice((1, 4))
        return Heads(case.batch, 16, 16 // group, *case[3:5], size, case.causal, *others)

    def brief() -> Heads:
        tokens, size = length(3, 7), rng.choice((32, 64))
        return Heads(length(3, 10), 12, 12, tokens, tokens, size)

    def few_waves() -> Heads:
        """Decoding in which a tile more or less, for some multiprocessors, matters."""
        case = decoding()._replace(keys=length(9, 13))
        return case._replace(batch=round(rng.uniform(100, 420) / case.key_heads))

    def is_kept(case: Heads) -> bool:
        row = case.batch * case.size
        stored = row * (case.heads * case.queries + case.key_heads * case.keys)
        return stored < 1 << 28 and 4 * row * case.heads * case.queries * case.keys < 4e11

    kinds = (
        (90, prompt),
        (30, crossed),
        (60, decoding),
        (30, without_wgmma),
        (15, brief),
        (25, few_waves),
    )
    return drawn(kinds, is_kept)
