"""The row pattern's heuristic: which threads hold a row, or that it must be read again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernloom.runtime.device import SHARED_BYTES, Device
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import ceil_div, power_of_two_above, power_of_two_below
from kernloom.runtime.patterns import reduce_teams
from kernloom.runtime.patterns.reduce_rows import Rows
from kernloom.runtime.patterns.reduce_teams import Team

VARIANTS = ("per_unit", "per_plane", "per_cube", "per_cluster", "streamed", "multi_cube")
_HOLDING = VARIANTS[:4]

_THREADS = 256
_MAX_THREADS = 512  # more would leave each too few registers
_HAND_BYTES, _MAX_HAND_BYTES = 64, 128  # that a thread holds
_MAX_UNROLL = 32


class Choice(NamedTuple):
    variant: str
    rows: Rows
    team: Team


def choose(rows: Rows, variants: Sequence[str], device: Device) -> Choice:
    """The best of `variants` that can run these rows."""
    if device.is_fast_cpu:
        return _streaming(rows, VARIANTS, device)
    gains_from_holding = rows.carries or rows.folds.repeats
    can_stream = any(variant not in _HOLDING for variant in variants)
    if gains_from_holding or not can_stream:
        best = _HOLDING.index(_best_holding(rows, device))
        allowed = [variant for variant in _HOLDING if variant in variants]
        for variant in sorted(
            allowed, key=lambda variant: abs(_HOLDING.index(variant) - best - 0.1)
        ):
            if choice := _holding(rows, variant, device):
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


def _best_holding(rows: Rows, device: Device) -> str:
    length = rows.work.length
    if rows.across:
        return (
            "per_unit" if length <= _MAX_UNROLL else "per_cube" if length <= 512 else "per_cluster"
        )
    lanes = ceil_div(length, _depth(rows, _HAND_BYTES))
    if length == 1:
        return "per_unit"
    return (
        "per_plane"
        if lanes <= device.warp
        else "per_cube"
        if lanes <= _MAX_THREADS
        else "per_cluster"
    )


def _holding(rows: Rows, variant: str, device: Device) -> Choice | None:
    if variant == "per_cluster" and (device.cluster == 1 or rows.folds.repeats):
        return None
    if rows.across and variant == "per_plane":
        return None
    if not rows.held or rows.fewest_vectors < 1:
        return None
    rows, team = _across(rows, variant, device) if rows.across else _along(rows, variant, device)
    team = team._replace(unroll=ceil_div(rows.work.length, team.lanes * team.cluster), holds=True)
    fits = team.unroll <= min(_depth(rows, _MAX_HAND_BYTES), _MAX_UNROLL)
    return (
        Choice(variant, rows, team) if fits and _shared_bytes(rows, team) <= SHARED_BYTES else None
    )


def _along(rows: Rows, variant: str, device: Device) -> tuple[Rows, Team]:
    length = rows.work.length
    lanes = ceil_div(length, _depth(rows, _HAND_BYTES))
    if variant == "per_unit":
        return rows, Team(_THREADS, 1, 1, 0)
    if variant == "per_plane":
        # Neighbouring lanes fill whole sectors before any takes a second vector.
        lanes = max(power_of_two_above(lanes), min(power_of_two_below(length), 4), 2)
        return rows, Team(_THREADS, min(lanes, device.warp), 1, 0)
    cluster = 1
    if variant == "per_cluster":
        cluster = max(2, min(power_of_two_above(ceil_div(lanes, _THREADS)), device.cluster))
    warps = max(ceil_div(lanes, cluster * device.warp), 2)
    lanes = min(warps * device.warp, _MAX_THREADS)
    teams = max(_THREADS // lanes, 1) if cluster == 1 else 1
    return rows, Team(lanes * teams, lanes, 1, 0, cluster=cluster)


def _across(rows: Rows, variant: str, device: Device) -> tuple[Rows, Team]:
    length = rows.work.length

    def narrowed(vector: int) -> Rows:
        return rows._replace(vector=max(min(rows.vector, vector), rows.least_vector))

    if variant == "per_unit":
        element_bytes = rows.work.vector_bytes // rows.vector
        rows = narrowed(power_of_two_below(_HAND_BYTES // (length * element_bytes)))
        return rows, Team(_THREADS, 1, 1, 0)
    rows = narrowed(4)
    lanes = power_of_two_above(ceil_div(length, _depth(rows, _HAND_BYTES)))
    columns = min(power_of_two_above(rows.work.rows), 16)
    cluster = 1
    if variant == "per_cluster":
        cluster = max(2, min(lanes * columns // _MAX_THREADS, device.cluster))
    lanes = max(min(lanes // cluster, _MAX_THREADS // columns), rows.vector, 128 // columns)
    return rows, Team(lanes * columns, lanes, columns, 0, cluster=cluster)


def _shared_bytes(rows: Rows, team: Team) -> int:
    """An upper bound on the boards of row_team.cuh."""
    folds = rows.folds
    state_bytes = (rows.is_narrow and folds.narrow_bytes) or folds.passes * folds.state_bytes
    if not rows.across:
        states = team.cluster * team.threads // 32 + 1
    else:
        states = (team.lanes > 1) * (team.cluster + team.lanes) * team.columns * rows.vector
    return states * state_bytes + 32 * folds.passes
