"""Estimates a blueprint's time from the work that it does. No shape is listed anywhere."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.attention.blueprint import Blueprint
from kernloom.runtime.patterns.attention.costs import FITTED, Costs
from kernloom.runtime.patterns.attention.variants import SLAB

_SCHEDULERS = 4  # of a multiprocessor
_CPU_PACKING = 12  # rows that take as long as packing their keys
_EXPECTED_FILL = 0.75  # of a cache with lengths, whose longest may be full


class Load(NamedTuple):
    """What the busiest multiprocessor has to do. Its numbers may be arrays, for many blueprints."""

    instruction: str
    rows: Any  # of a warp
    keys: Any  # of a block
    columns: Any  # of a key and its value
    warps: Any  # that are busy at once
    sighted: Any  # the share of a tile's blocks that a warp does not skip
    tiles: Any  # one after another
    steps: Any  # in all those
    stage_bytes: Any  # that a step of all its blocks loads
    blank_bytes: Any  # that boxes have beyond those, which the copy engine fills with zeros
    stages: Any  # that may be on their way at once
    memory_bytes: Any  # its share of the call's
    resident: Any  # blocks
    waits_for_queries: Any  # as their only stage is free only when a tile ends
    leaves_room: Any  # for the next kernel's block to get ready beside it
    draws_tiles: Any
    merged_bytes: Any


def load_of(blueprint: Blueprint) -> Load:
    problem, tiling = blueprint.problem, blueprint.tiling
    units, columns = problem.device.multiprocessors, sum(s.padded for s in blueprint.sides[1:])
    resident = min(blueprint.resident, ceil_div(blueprint.items, units))
    # Only the warps, or groups of four, that have rows do any work.
    together = tiling.instruction.planes
    rows_together = together * tiling.slabs * SLAB
    busy = ceil_div(problem.extents[2] * blueprint.pack, rows_together)
    per_pack = blueprint.items / (blueprint.packs * blueprint.splits)
    fullest, average = (min(together * busy / n, tiling.warps) for n in (1, per_pack))

    seen = problem.most_seen(blueprint.queries), problem.mean_seen(blueprint.queries)
    longest, usual = (
        ceil_div(ceil_div(round(keys), tiling.keys), blueprint.splits) for keys in seen
    )
    seen_together = problem.mean_seen(max(rows_together // blueprint.pack, 1))
    mean = max(usual * (_EXPECTED_FILL if problem.has_lengths else 1), 0.5)
    # Even tiles end together, in whole waves. The shortest of uneven ones fill the last.
    waves, spread = blueprint.items / (units * resident), min(max(longest / mean - 1, 0), 1)
    tiles = (1 - spread) * -(-waves // 1) + spread * max(waves + 0.3, 1)
    # Some multiprocessor has a full tile in every wave that has any.
    full = (blueprint.packs - blueprint.tail.packs) * blueprint.full_tiles * blueprint.splits
    share = min(ceil_div(full, units * resident) / tiles, 1) * (1 - spread)
    warps = max(average + (fullest - average) / max(waves, 1), fullest * share)

    all_rows, size = prod(problem.extents[:3]), problem.dtype.size
    key_rows = problem.key_rows * problem.seen(0, problem.extents[2]) / max(problem.extents[3], 1)
    return Load(
        tiling.instruction.value,
        tiling.slabs * SLAB,
        tiling.keys,
        columns / tiling.parts,
        warps * tiling.parts * resident,
        min(seen_together / max(seen[1], 1), 1),
        tiles,
        max(tiles * mean, longest),
        resident * tiling.keys * columns * size,
        resident * tiling.keys * sum(s.storage.length - s.size * size for s in blueprint.sides[1:]),
        blueprint.sides[1].stages,
        (all_rows + key_rows) * columns * size / units,
        resident,
        blueprint.sides[0].stages == 1 and waves > 1 and not blueprint.holds_queries,
        blueprint.resident > resident,
        blueprint.draws_tiles,
        (blueprint.splits > 1)
        * all_rows
        * blueprint.splits
        * 4
        * blueprint.sides[2].padded
        / units,
    )


def microseconds(load: Load, costs: Costs = FITTED) -> Any:
    def own(name: str) -> Any:
        return getattr(costs, f"{load.instruction}_{name}", 0)

    scores = load.rows * load.keys
    products = (scores * own("term") + load.keys * own("element") + own("column")) * load.columns
    softmax = scores * own("score") + own("step")
    alone = _SCHEDULERS * (products * own("products_alone") + softmax * own("softmax_alone"))
    busy = load.warps * load.sighted * _longest(costs.pipe_overlap, products, softmax)
    step = _longest(own("overlap"), busy, alone + own("step_latency"))
    loading = load.stage_bytes * costs.stage_byte + load.blank_bytes * own("blank_byte")
    step = _longest(costs.load_overlap, step, loading)

    stores = load.warps * load.rows * (own("row") + load.columns * own("result"))
    tile = stores + own("tile_latency") + own("extra_steps") * step
    tile = (tile + load.waits_for_queries * own("queries_latency")) / load.resident ** own("hiding")
    compute = load.steps * step + load.tiles * tile
    merge = (load.merged_bytes > 0) * costs.merge + load.merged_bytes * costs.merge_byte
    crowding = 1 + load.stages * load.stage_bytes * own("crowding")
    memory = load.memory_bytes * own("memory_byte") * crowding
    return (
        costs.launch
        + (1 - load.leaves_room) * costs.setup
        + load.warps * own("warp")
        + load.draws_tiles * costs.reset
        + own("first_loads") * loading
        + _longest(own("memory_overlap"), compute, memory)
        + merge
    )


def _longest(overlap: Any, first: Any, second: Any) -> Any:
    """Of two things side by side: with no `overlap` their sum, and with much their maximum."""
    power = 1 + overlap
    return (first**power + second**power) ** (1 / power)


def estimate(blueprint: Blueprint) -> float:
    """On the CPU, only in proportion."""
    if blueprint.problem.device.is_fast_cpu:
        keys = blueprint.problem.mean_seen(blueprint.queries)
        return blueprint.items * (blueprint.tiling.rows + _CPU_PACKING) * keys
    return float(microseconds(load_of(blueprint)))
