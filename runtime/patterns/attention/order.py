"""The order of the tiles.

A pack's tiles are neighbours, so that they read its keys at the same time. Reading them again
later, even from L2, is up to a fifth slower. Only the last packs are arranged otherwise, so that
all blocks end together.
"""

from __future__ import annotations

from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.attention.blueprint import Blueprint, Part
from kernloom.runtime.patterns.attention.variants import GROUP_ROWS

_UNEVEN = 1.1  # the keys of the longest tile, over the average


def with_tail(blueprint: Blueprint) -> Blueprint:
    problem, queries = blueprint.problem, blueprint.queries
    is_one_wave = blueprint.items <= problem.device.multiprocessors
    if blueprint.tiles == 1 or (is_one_wave and not problem.is_regular):
        return blueprint
    is_uneven = problem.most_seen(queries) > _UNEVEN * problem.mean_seen(queries)
    return blueprint._replace(tail=_longest_first(blueprint) if is_uneven else _lower(blueprint))


def _longest_first(blueprint: Blueprint) -> Part:
    """Enough short tiles to fill in behind the long ones, and more while their keys fit in L2."""
    problem = blueprint.problem
    needed = ceil_div(2 * blueprint.at_once, blueprint.tiles * blueprint.splits)
    size = problem.extents[3] * (problem.head_size + problem.value_size) * problem.dtype.size
    cached = problem.device.cache_bytes // 3 // max(size, 1) * problem.group // blueprint.pack
    return Part(min(max(needed, cached), blueprint.packs), blueprint.queries, is_longest_first=True)


def _lower(blueprint: Blueprint) -> Part:
    """Idle places in the last wave are filled, by giving the last packs tiles of a group fewer."""
    tiling = blueprint.tiling
    if tiling.pipeline != "specialized" or blueprint.splits > 1 or blueprint.problem.is_regular:
        return Part()
    queries = (tiling.rows - GROUP_ROWS) // blueprint.pack
    if not queries or not (further := blueprint.tiles_of(queries) - blueprint.tiles):
        return Part()
    packs = min(-blueprint.items % blueprint.at_once // further, blueprint.packs)
    return Part(packs, queries) if packs else Part()
