"""Races on shapes that nobody tuned for. A seed draws them, and no result has a say in that.

draws   the distributions of sizes and dtypes
memory  the families that memory bounds
tiles   products, convolutions and attention
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import gpu_attention, gpu_products, gpu_race
from benchmarks.gpu_attention import Attention
from benchmarks.gpu_case import Case
from benchmarks.gpu_products import Product
from benchmarks.results import Job, Race, SweptRace
from benchmarks.sweep import memory, tiles
from benchmarks.sweep.draws import Draws, TooLargeError

FLOOR = 0.8
ROUNDS = 9

AnyCase = Case | Product | Attention

# How many cases each has, and its kinds, which take turns.
FAMILIES: dict[str, tuple[int, tuple[Callable[[Any, Draws], AnyCase], ...]]] = {
    "maps": (24, memory.MAPS),
    "reductions": (25, memory.REDUCTIONS),
    "softmax and norms": (24, memory.ROWS),
    "moves": (21, memory.MOVES),
    "rope": (6, (memory.rope,)),
    "random": (6, memory.RANDOM),
    "quantization": (8, memory.QUANTIZATION),
    "pooling and resampling": (12, memory.WINDOWS),
    "products": (42, tiles.PRODUCTS),
    "convolutions": (24, tiles.CONVOLUTIONS),
    "attention": (24, tiles.ATTENTION),
}


def cases(kl: Any, seed: int) -> list[tuple[str, AnyCase]]:
    """Each with its family. A case that repeats another, or is too large, is drawn again."""
    found: dict[str, tuple[str, AnyCase]] = {}
    for family, (count, kinds) in FAMILIES.items():
        draws, first = Draws(f"{family} {seed}"), len(found)
        while (number := len(found) - first) < count:
            try:
                case = kinds[number % len(kinds)](kl, draws)
            except TooLargeError:
                continue
            found.setdefault(case.name, (family, case))
    return list(found.values())


def jobs(kl: Any, seed: int) -> list[Job]:
    return [_job(kl, seed, family, case) for family, case in cases(kl, seed)]


def _job(kl: Any, seed: int, family: str, case: AnyCase) -> Job:
    race: Callable[..., Race]
    if isinstance(case, Attention):
        race = partial(gpu_attention.race, kl, case, FLOOR)
        rehearse = partial(gpu_attention.rehearse, kl, case)
    else:
        kind, case = (
            gpu_race if isinstance(case, Case) else gpu_products,
            replace(case, floor=FLOOR),
        )
        race, rehearse = partial(kind.race, case), partial(kind.rehearse, case)
    return Job(
        f"sweep of {family}: {case.name}",
        lambda: SweptRace(seed, family, race(rounds=ROUNDS)),
        partial(rehearse, is_small=True),
    )
