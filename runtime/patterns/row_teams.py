"""The row pattern's heuristic: which threads hold a row, or that it must be read again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kernloom.runtime.device import CACHE_LINE, SHARED_BYTES, VECTOR_BYTES, Device
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import ceil_div, power_of_two_above, power_of_two_below
from kernloom.runtime.patterns import reduce_teams
from kernloom.runtime.patterns.reduce_rows import Rows, widened
from kernloom.runtime.patterns.reduce_teams import Team

VARIANTS = ("per_unit", "per_plane", "per_cube", "per_cluster", "streamed", "multi_cube")
_HOLDING = VARIANTS[:4]

_THREADS = 256
_MAX_THREADS = 512  # more would leave each too few registers
_CLUSTER_THREADS = 320  # in one of a cluster's blocks, while the cluster can grow instead
_HAND_BYTES, _MAX_HAND_BYTES = 64, 128  # that a thread holds
_PEELED_HAND_BYTES = 48
_MAX_UNROLL = 32
_ACROSS_DEPTH = 8


class Choice(NamedTuple):
    variant: str
    rows: Rows
    team: Team


def choose(rows: Rows, variants: Sequence[str], device: Device) -> Choice:
    """The best of `variants` that can run these rows."""
    if device.is_fast_cpu:
        return _streaming(rows, VARIANTS, device)
    can_stream = any(variant not in _HOLDING for variant in variants)
    can_hold = rows.held and rows.fewest_vectors > 0
    if can_hold and (rows.carries or rows.folds.repeats or not can_stream):
        if (brief := for_brief_columns(rows, device)) and brief.variant in variants:
            return brief
        wide = widened(rows, device)
        best = _HOLDING.index(_best_holding(wide, device))
        for variant in (*_HOLDING[best:], *reversed(_HOLDING[:best])):
            if variant in variants and (choice := _holding(wide, variant, device)):
                return choice
    if not can_stream:
        raise ArgumentValueError(
            f"variant '{variants[-1]}' cannot hold these rows of {rows.folded.size} elements "
            f"on {device.name}; 'streamed' takes any"
        )
    return _streaming(rows, variants, device)


def _streaming(rows: Rows, variants: Sequence[str], device: Device) -> Choice:
    offered = [
        variant
        for variant in reduce_teams.VARIANTS
        if ("multi_cube" if variant == "multi_cube" else "streamed") in variants
    ]
    team = reduce_teams.choose(rows.work, offered, device)
    return Choice("multi_cube" if team.splits else "streamed", rows, team)


def _depth(rows: Rows, hand_bytes: int) -> int:
    """The vectors that fill a thread's hand. However small, each takes a register."""
    return max(hand_bytes // max(rows.work.vector_bytes, 4), 1)


def _has_few(rows: Rows, device: Device) -> bool:
    """Whether the device has a thread for every vector, with many to spare."""
    return 4 * rows.work.rows * rows.work.length <= device.resident_threads


def _usual_depth(rows: Rows, device: Device) -> int:
    """With few rows, a call takes as long as one thread does, so each should take little."""
    work = rows.work
    spread_thin = ceil_div(4 * work.rows * work.length, device.resident_threads)
    widest = device.warp if work.length <= 2 * device.warp else _MAX_THREADS
    return min(_depth(rows, _HAND_BYTES), max(spread_thin, ceil_div(work.length, widest)))


def _best_holding(rows: Rows, device: Device) -> str:
    length = rows.work.length
    if rows.across:
        most = {"per_unit": _MAX_UNROLL, "per_cube": device.warp * _ACROSS_DEPTH}
    else:
        depth = _usual_depth(rows, device)
        # The cache gathers a warp's loads and stores while its rows lie within a few lines.
        alone = max(VECTOR_BYTES // rows.work.vector_bytes, 1)
        most = {
            "per_unit": alone,
            "per_plane": device.warp * depth,
            "per_cube": _MAX_THREADS * depth,
        }
    return next((variant for variant in most if length <= most[variant]), "per_cluster")


def _holding(rows: Rows, variant: str, device: Device) -> Choice | None:
    if variant == "per_cluster" and (device.cluster == 1 or rows.folds.repeats):
        return None
    candidates = (
        _across(rows, variant, device) if rows.across else [(rows, _along(rows, variant, device))]
    )
    return _first_that_fits(variant, candidates, device)


def for_brief_columns(rows: Rows, device: Device) -> Choice | None:
    """A few microseconds' work takes as long as one thread does, so each gets few elements."""
    lanes = power_of_two_above(ceil_div(rows.folded.size, _ACROSS_DEPTH))
    columns = min(max(_THREADS // lanes, 8), device.warp)
    is_brief = 2 * rows.kept.size * lanes <= device.resident_threads
    if not (is_brief and rows.across and rows.least_vector == 1) or lanes * columns > _MAX_THREADS:
        return None
    variant, team = "per_cube", Team(lanes * columns, lanes, columns, 0)
    if lanes == 1:
        variant, team = "per_unit", Team(_THREADS // 2, 1, 1, 0)
    return _first_that_fits(variant, [(rows._replace(vector=1), team)], device)


def _first_that_fits(
    variant: str, candidates: Iterable[tuple[Rows, Team]], device: Device
) -> Choice | None:
    for each, team in candidates:
        unroll = ceil_div(each.work.length, team.lanes * team.cluster)
        if unroll <= _depth(each, _MAX_HAND_BYTES) and _shared_bytes(each, team) <= SHARED_BYTES:
            is_brief = unroll <= 2 and _has_few(each, device)
            held = each.needed if is_brief else each.held  # no other warp would hide a late load
            return Choice(variant, each, team._replace(unroll=unroll, holds=held))
    return None


def _along(rows: Rows, variant: str, device: Device) -> Team:
    """The team's unroll is left open."""
    work = rows.work
    lanes = ceil_div(work.length, _usual_depth(rows, device))
    if variant == "per_unit":
        return Team(_THREADS, 1, 1, 0)
    if variant == "per_plane":
        if rows.peel:  # a hand also holds some of the row's two edges
            lanes = max(lanes, ceil_div(work.length + 2, _depth(rows, _PEELED_HAND_BYTES)))
        # A lane for each vector streams 2% faster, as long as the shuffles are few. Failing that,
        # neighbouring lanes at least fill whole sectors before any takes a second vector.
        shuffles = (work.length.bit_length() - 1) * rows.posted_bytes // 4
        is_even = not rows.peel and work.length == power_of_two_below(work.length)
        most = work.length if is_even and shuffles <= 9 else min(4, 64 // work.vector_bytes)
        fewest = max(power_of_two_below(min(work.length, most)), 2)
        return Team(_THREADS, min(max(power_of_two_above(lanes), fewest), device.warp), 1, 0)

    cluster = 1
    if variant == "per_cluster":
        # Full hands keep a large cluster smaller, unless multiprocessors would be left idle.
        is_busy = work.rows * lanes > 2 * _CLUSTER_THREADS * device.multiprocessors
        if is_busy and lanes > 4 * _CLUSTER_THREADS:
            lanes = ceil_div(work.length, _depth(rows, _MAX_HAND_BYTES))
        cluster = max(2, min(power_of_two_above(ceil_div(lanes, _CLUSTER_THREADS)), device.cluster))
    warps = max(ceil_div(lanes, cluster * device.warp), 2)
    if _has_few(rows, device):
        warps = power_of_two_above(
            warps
        )  # idle lanes cost nothing, and a growing row compiles less
    lanes = min(warps * device.warp, _MAX_THREADS)
    teams = max(_THREADS // lanes, 1) if cluster == 1 else 1
    return Team(lanes * teams, lanes, 1, 0, cluster=cluster)


def _across(rows: Rows, variant: str, device: Device) -> Iterator[tuple[Rows, Team]]:
    """Ever narrower vectors, which need fewer registers and less shared memory."""
    length, vector = rows.work.length, rows.vector
    if variant == "per_unit":
        vector = min(
            vector, power_of_two_below(_HAND_BYTES * vector // (length * rows.work.vector_bytes))
        )
        yield rows._replace(vector=max(vector, rows.least_vector)), Team(_THREADS, 1, 1, 0)
        return
    while variant != "per_plane" and vector >= rows.least_vector:
        each = rows._replace(vector=vector)
        vectors, vector_bytes = power_of_two_above(each.work.rows), each.work.vector_bytes
        deepest = power_of_two_below(_depth(each, _MAX_HAND_BYTES))
        depth = min(deepest, _ACROSS_DEPTH if vector_bytes > 4 else 2 * _ACROSS_DEPTH)
        lanes, cluster = power_of_two_above(ceil_div(length, depth)), 1
        columns = min(vectors, max(power_of_two_below(CACHE_LINE // vector_bytes), 8))
        if variant == "per_cluster":
            # Small blocks overlap their exchanges best, up to the cluster that any GPU can place.
            cluster = max(2, min(lanes // device.warp, 8), lanes * columns // _MAX_THREADS)
            cluster = min(cluster, device.cluster)
        # Merging takes two lanes, and a thread for each row. A block is a few warps, or one.
        lanes = max(min(lanes // cluster, _MAX_THREADS // columns), vector, 2)
        columns = max(columns, min(vectors, _THREADS // 2 // lanes))
        lanes = max(lanes, device.warp // columns)
        yield each, Team(lanes * columns, lanes, columns, 0, cluster=cluster)
        vector //= 2


def _shared_bytes(rows: Rows, team: Team) -> int:
    """An upper bound on the boards of row_team.cuh."""
    if not rows.across:
        states = team.cluster * team.threads // 32 + 1
    else:
        states = (team.lanes > 1) * (team.cluster + team.lanes) * team.columns * rows.vector
    return states * rows.posted_bytes + 32 * rows.folds.passes
