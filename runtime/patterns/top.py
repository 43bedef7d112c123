"""Plans the top pattern for top.cuh."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from kernloom.runtime import signature
from kernloom.runtime.checks import check_flag, integer
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import ceil_div, merge, power_of_two_above
from kernloom.runtime.patterns.inputs import survey
from kernloom.runtime.patterns.operands import (
    Geometry,
    allowed_variants,
    checked_blocks,
    config,
    index_bits,
    result_view,
    slots_of,
    stored,
    traffic,
)
from kernloom.runtime.plan import Launch, Plan, Program, Request
from kernloom.runtime.records import Record

VARIANTS = ("per_unit", "filter", "merge")

_THREADS = 256
_MAX_FILTERED_K = 256  # a team has twice as many lanes
_BOARD_BYTES = 64 << 10  # for the keys that a block holds; half of them can be candidates


class Stage(NamedTuple):
    """A launch, which turns each row's `length` keys into `lists` of `keys`."""

    phase: str
    length: int
    lists: int
    keys: int
    lanes: int = 1
    unroll: int = 1
    joined: int = 1


def plan(record: Record, request: Request) -> Plan:
    settings, device = request.settings, request.device
    types = signature.resolve(record, request, signature.promoted_dtype(record, request))
    variants = allowed_variants(record, settings["variant"])
    integer("dim", settings["dim"])
    inputs = survey(record, request, types.elements)
    shape, dims = inputs.shape, inputs.dims
    length = prod(shape[d] for d in dims)
    k, least = integer("k", settings["k"]), 0 if shape else 1
    if not least <= k <= length:
        raise ArgumentValueError(f"k must be from {least} to {length}, the size of dim, but is {k}")
    check_flag("largest", settings["largest"])

    result_shape = tuple(k if d in dims else n for d, n in enumerate(shape))
    dtypes = (types.results[0], request.conventions.index_dtype)
    results = tuple(
        result_view(request, number, dtype, result_shape, None)
        for number, dtype in enumerate(dtypes)
    )
    variant = _variant(variants, k, device.is_fast_cpu)
    flops = prod(shape) * record.operations
    if 0 in result_shape:
        return Plan(variant, results, (), (), types.fitters, flops)

    first = len(request.inputs)
    operands = inputs.operands + [
        stored(result.dtype, result, result_shape, slot)
        for slot, result in enumerate(results, first)
    ]
    strides = [operand.strides for operand in operands]
    kept = merge(shape, strides, [d for d in reversed(range(len(shape))) if d not in dims])
    along = merge(shape, strides, dims)
    is_wide = types.results[0].size == 8 or length >= 2**32 - 1
    key_bytes = 16 if is_wide else 8
    stages = list(_stages(variant, length, k, key_bytes))
    # Lists are padded, and a merge's threads cover up to twice their keys.
    bits = 64 if kept.size * (length + 8192) >= 2**29 else index_bits(kept, along)

    launches = []
    for number, stage in enumerate(stages):
        threads = 1 if device.is_fast_cpu else max(_THREADS, stage.lanes)
        members = config(
            operands,
            [operand.constant_access or "strided" for operand in operands],
            len(inputs.operands),
            bits,
            PHASE=f"top::Phase::{stage.phase}",
            KEPT_RANK=len(kept.extents),
            IS_FIRST=number == 0,
            IS_LAST=number == len(stages) - 1,
            LARGEST=bool(settings["largest"]),
            WIDE=is_wide,
            THREADS=threads,
            LANES=stage.lanes,
            UNROLL=stage.unroll,
        )
        geometry = Geometry(bits).dimensions(kept).indices(*(each[0] for each in along.strides))
        geometry.indices(kept.size, stage.length, stage.keys).divisors(stage.lists, stage.joined)
        blocks = ceil_div(kept.size * stage.lists * stage.lanes * stage.joined, threads)
        # Two workspaces take turns. One that the plan lacks is never read.
        source, target = (first + 2 + n % 2 for n in (number - 1, number))
        spare = number == len(stages) - 1 and stage.phase != "heap"
        launches.append(
            Launch(
                Program(
                    "top",
                    record.family,
                    record.name,
                    types.template_arguments,
                    members,
                    types.definitions,
                ),
                blocks if device.is_fast_cpu else checked_blocks(blocks, variant),
                threads,
                *slots_of(operands, source if number else first, first if spare else target),
                geometry.pack(),
                kept.size * stage.length,
                traffic(operands, kept, along) * (number == 0),
            )
        )
    sizes = [kept.size * stage.lists * stage.keys * key_bytes for stage in stages]
    written = sizes if variant == "per_unit" else sizes[:-1]
    workspaces = tuple(max(written[turn::2]) for turn in range(min(len(written), 2)))
    return Plan(variant, results, tuple(launches), workspaces, types.fitters, flops)


def _variant(variants: tuple[str, ...], k: int, is_fast_cpu: bool) -> str:
    if is_fast_cpu:
        return "per_unit"
    for variant in ("filter", "merge", "per_unit"):
        if variant in variants and (variant != "filter" or k <= _MAX_FILTERED_K):
            return variant
    raise ArgumentValueError(f"variant 'filter' takes a k of at most {_MAX_FILTERED_K}")


def _stages(variant: str, length: int, k: int, key_bytes: int) -> Iterator[Stage]:
    if variant == "per_unit":
        yield Stage("heap", length, 1, k)
        return
    stage = _filter(length, k, key_bytes) if variant == "filter" else _sort(length, k)
    yield stage
    while stage.lists > 1:
        length = stage.lists * stage.keys
        if variant == "filter":
            stage = _filter(length, k, key_bytes)
        else:
            joined = 2 * stage.keys
            stage = Stage("merge", length, ceil_div(stage.lists, 2), min(joined, k), joined=joined)
        yield stage


def _sort(length: int, k: int) -> Stage:
    """A lane for each key."""
    lanes = min(power_of_two_above(length), _THREADS)
    return Stage("filter", length, ceil_div(length, lanes), min(k, lanes), lanes)


def _filter(length: int, k: int, key_bytes: int) -> Stage:
    fewest = max(power_of_two_above(2 * k), 8)
    if length <= min(fewest, _THREADS):
        return _sort(length, k)
    deepest = _BOARD_BYTES // (max(_THREADS, fewest) * key_bytes)
    # More lanes cost more in finding the floor, but may save a launch.
    lanes = max(fewest, power_of_two_above(ceil_div(length, deepest)))
    lanes = lanes if lanes <= _THREADS else max(fewest, 32)
    unroll = max(min(power_of_two_above(ceil_div(length, lanes)), deepest), 2)
    return Stage("filter", length, ceil_div(length, lanes * unroll), k, lanes, unroll)
