"""The reduce pattern's heuristic: how many threads share a row, and how many blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernloom.runtime.device import Device
from kernloom.runtime.layout import ceil_div, power_of_two_above, power_of_two_below

VARIANTS = ("per_unit", "per_plane", "per_cube", "multi_cube")

_THREADS = 256
_MAX_THREADS = 1024


class Work(NamedTuple):
    """A reduction, counted in vectors."""

    rows: int
    length: int
    across: bool
    vector: int
    vector_bytes: int  # of all the inputs together


class Team(NamedTuple):
    """The constants of the same names in reduce.cuh."""

    threads: int
    lanes: int
    columns: int
    unroll: int
    splits: int = 0  # 0 is a single launch

    def variant(self, device: Device) -> str:
        if self.splits:
            return "multi_cube"
        if self.lanes == 1:
            return "per_unit"
        return "per_plane" if self.lanes * self.columns <= device.warp else "per_cube"


def choose(work: Work, variants: Sequence[str], device: Device) -> Team:
    """The best team, or the nearest to it that one of `variants` offers."""
    if device.is_fast_cpu:
        return _on_cpu(work)
    team = _across(work, device) if work.across else _along(work, device)
    best = VARIANTS.index(team.variant(device))
    nearest = min(variants, key=lambda variant: abs(VARIANTS.index(variant) - best))
    return team if nearest == VARIANTS[best] else _as_variant(team, nearest, work, device)


def merger(rows: int, splits: int, device: Device) -> Team:
    """The team that merges a split's states, which lie with neighbouring rows side by side."""
    if device.is_fast_cpu:
        return Team(1, 1, 1, 1)
    columns = min(power_of_two_above(rows), 8)
    lanes = min(power_of_two_above(ceil_div(splits, 4)), _MAX_THREADS // columns)
    return Team(max(_THREADS, lanes * columns), lanes, columns, 4)


def _as_variant(team: Team, variant: str, work: Work, device: Device) -> Team:
    columns = min(team.columns, device.warp // 4)
    if variant == "per_unit":
        return Team(_THREADS, 1, team.columns, team.unroll)
    if variant == "per_plane":
        return Team(_THREADS, device.warp // columns, columns, team.unroll)
    cube = Team(_THREADS, _THREADS // columns, columns, team.unroll)
    if variant == "per_cube":
        return cube
    return cube._replace(splits=max(2, _splits(cube, work, device)))


def _unroll(work: Work) -> int:
    """Enough loads in flight to hide the memory's latency."""
    return max(2, min(power_of_two_below(64 // work.vector_bytes), 16))


def _splits(team: Team, work: Work, device: Device) -> int:
    """Blocks to a row that fill the device, while each still has a few steps to take."""
    wanted = 2 * device.resident_threads // (work.rows * team.lanes)
    return min(wanted, work.length // (2 * team.lanes * team.unroll))


def _along(work: Work, device: Device) -> Team:
    unroll = _unroll(work)
    lanes = power_of_two_above(ceil_div(work.length, unroll))
    if lanes <= _THREADS:
        return Team(_THREADS, lanes, 1, unroll)
    team = Team(_THREADS, _THREADS, 1, unroll)
    splits = _splits(team, work, device)
    return team._replace(splits=splits) if splits > 1 else team


def _across(work: Work, device: Device) -> Team:
    unroll = _unroll(work)
    columns = min(power_of_two_above(work.rows), device.warp)
    wanted = power_of_two_above(ceil_div(device.resident_threads, work.rows))
    lanes = min(wanted, power_of_two_below(work.length // unroll), _THREADS // columns)
    team = Team(_THREADS, lanes, columns, unroll)
    splits = _splits(team, work, device) if lanes * columns == _THREADS else 0
    return team._replace(splits=splits) if splits > 1 else team


def _on_cpu(work: Work) -> Team:
    """Long rows are cut into fixed pieces, for the cores to share and to keep sums accurate."""
    piece = 1024 if work.across else 256
    splits = ceil_div(work.length, piece)
    return Team(1, 1, 1, 4 if work.across else 1, splits if splits > 1 else 0)
