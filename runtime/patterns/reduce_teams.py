"""The reduce pattern's heuristic: how many threads share a row, and how many blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernloom.runtime.device import Device
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import ceil_div, power_of_two_above, power_of_two_below

VARIANTS = ("per_unit", "per_plane", "per_cube", "multi_cube")

_THREADS = 256
_MAX_THREADS = 1024
_MAX_SPLITS = 4096  # as many states as one block merges in one step


class Work(NamedTuple):
    """A reduction, counted in vectors."""

    rows: int
    length: int
    across: bool
    vector: int
    vector_bytes: int  # of all the inputs together
    state_bytes: int
    may_split: bool = True

    @property
    def has_wide_states(self) -> bool:
        return self.state_bytes > 8


class Team(NamedTuple):
    """The constants of the same names in reduce.cuh."""

    threads: int
    lanes: int
    columns: int
    unroll: int
    splits: int = 0  # 0 is a single launch
    cluster: int = 1
    holds: int = 0  # the inputs that it keeps in registers, with a bit for each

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
    if not work.may_split and not (variants := [each for each in variants if each != "multi_cube"]):
        raise ArgumentValueError("variant 'multi_cube' cannot run a fold that repeats")
    team = _across(work, device) if work.across else _along(work, device)
    best = VARIANTS.index(team.variant(device))
    nearest = min(variants, key=lambda variant: abs(VARIANTS.index(variant) - best))
    return team if nearest == VARIANTS[best] else _as_variant(team, nearest, work, device)


def for_brief_columns(work: Work, device: Device) -> Team | None:
    """A few microseconds' work is all waiting, so one launch of many shallow threads is best."""
    threads = device.resident_threads // 2
    if device.is_fast_cpu or not work.across or work.rows * work.length > 32 * threads:
        return None
    lanes = min(
        power_of_two_below(max(threads // work.rows, 4)),
        power_of_two_above(ceil_div(work.length, 4)),
        64 if work.state_bytes <= 16 else 16,  # for the states to fit in shared memory
    )
    # A second launch costs as much as so many steps, and more with wide states.
    if work.length > lanes * (64 if work.has_wide_states else 32):
        return None
    columns = min(power_of_two_above(work.rows), device.warp if lanes <= 8 else 16)
    return Team(
        max(_THREADS, lanes * columns), lanes, columns, 8 if work.length >= 8 * lanes else 4
    )


def merger(rows: int, splits: int, device: Device) -> Team:
    """The team that merges a split's states, which lie with neighbouring rows side by side."""
    if device.is_fast_cpu:
        return Team(1, 1, 1, min(power_of_two_above(splits), 32))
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
    return cube._replace(splits=max(2, _splits(cube, work, device.resident_threads)))


def _splits(team: Team, work: Work, threads: int) -> int:
    """Blocks to a row that make about this many threads, while each still has a step to take."""
    return min(threads // (work.rows * team.lanes), work.length // (team.lanes * team.unroll))


def _along(work: Work, device: Device) -> Team:
    """DRAM streams fastest when a team takes its row in one step, and the grid sweeps in order."""
    thread_bytes = 32 if work.length * work.vector_bytes <= 8192 else 64
    unroll = min(power_of_two_below(thread_bytes // work.vector_bytes), 16)
    lanes = power_of_two_above(ceil_div(work.length, unroll + unroll // 2))
    if lanes == 2 * device.warp and unroll <= 2:
        lanes = device.warp  # merging through shared memory would cost more than the deeper step
    if lanes < (more := spare_lanes(work, device)):
        return Team(max(more, _THREADS), more, 1, min(ceil_div(work.length, more), 8))
    if lanes < _MAX_THREADS or (lanes == _MAX_THREADS and work.vector == 1):
        return Team(max(lanes, _THREADS), lanes, 1, max(ceil_div(work.length, lanes), 1))

    lanes, rows_each = 2 * _THREADS, work.rows / device.multiprocessors
    if rows_each >= 1.5:
        # Shallower steps take fewer registers, so more blocks are resident at once.
        shallow = rows_each >= 3 or work.vector * unroll > 16
        return Team(lanes, lanes, 1, ceil_div(unroll, 1 + shallow))
    # A second launch pays only if some multiprocessors would otherwise idle for a while.
    if rows_each >= 0.75 or work.length <= 2 * _MAX_THREADS * unroll:
        return Team(_MAX_THREADS, _MAX_THREADS, 1, unroll)
    return Team(lanes, lanes, 1, unroll, min(ceil_div(work.length, lanes * unroll), _MAX_SPLITS))


def spare_lanes(work: Work, device: Device) -> int:
    """With few rows, a call takes as long as one thread does, so each should take little."""
    wanted = power_of_two_above(ceil_div(work.length, max(4 // work.vector, 1)))
    most = _MAX_THREADS if work.vector <= 2 else 8  # wide vectors take few steps anyway
    return min(wanted, most, power_of_two_below(max(device.resident_threads // 2 // work.rows, 1)))


def _across(work: Work, device: Device) -> Team:
    resident = device.resident_threads
    unroll = max(2, min(power_of_two_below(64 // work.vector_bytes), 16))
    columns = min(power_of_two_above(work.rows), device.warp)
    if work.vector_bytes <= 4 and work.rows >= 32 * _THREADS:
        # Narrow vectors mean misaligned rows, whose sectors are shared best by wide blocks.
        team, threads = Team(_THREADS, 1, columns, unroll), 4 * resident
    else:
        wanted = min(
            power_of_two_above(ceil_div(resident // 4, work.rows)),
            power_of_two_below(work.length // unroll),
        )
        if wanted * columns <= _THREADS:
            deep = work.length >= 2 * wanted * unroll
            return Team(_THREADS, wanted, columns, min(unroll * (1 + deep), 16))
        # All the blocks are resident at once; with many splits, fewer states to merge matter more.
        columns = min(columns, max(16, power_of_two_below(256 // work.vector_bytes)))
        team = Team(_THREADS, _THREADS // columns, columns, unroll)
        threads = resident if work.vector_bytes <= 4 else resident // (2 if work.rows >= 512 else 4)
        # Fewer and deeper threads suit states that take many registers, and very narrow arrays.
        if work.vector_bytes > 4 and work.has_wide_states:
            team, threads = team._replace(unroll=min(2 * unroll, 16)), resident // 4
        elif work.vector_bytes > 4 and work.rows <= 8:
            team = Team(2 * _THREADS, 2 * team.lanes, columns, min(2 * unroll, 16))
    splits = _splits(team, work, threads)
    return team._replace(splits=splits) if splits > 1 else team


def _on_cpu(work: Work) -> Team:
    """Long rows are cut into fixed pieces, for the cores to share and to keep sums accurate."""
    piece = 256 if work.across or work.vector == 1 else 64
    splits = ceil_div(work.length, piece)
    return Team(1, 1, 1, 4 if work.across else 1, splits if splits > 1 and work.may_split else 0)
