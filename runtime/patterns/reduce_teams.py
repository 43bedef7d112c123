"""The reduce pattern's heuristic: how many threads share a row, and how many blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernloom.runtime.device import SHARED_BYTES, VECTOR_BYTES, Device
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import ceil_div, power_of_two_above, power_of_two_below

VARIANTS = ("per_unit", "per_plane", "per_cube", "multi_cube")

_THREADS = 256
_MAX_THREADS = 1024
_MAX_SPLITS = 4096  # as many states as one block merges in one step
_LEAST_COLUMNS = 8
_LEAST_TERMS = 6  # that are worth a lane
_TERMS_OF_A_LAUNCH = 48  # a thread folds so many in the time that a second launch takes
_MANY_TERMS = 128  # from which deeper steps pay


class Work(NamedTuple):
    """A reduction, counted in vectors."""

    rows: int
    length: int
    across: bool
    vector: int
    vector_bytes: int  # of all the inputs together
    state_bytes: int
    posted_bytes: int  # of all passes' states
    may_split: bool = True
    is_spread: bool = False  # its elements are written too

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
    is_short = work.length * work.vector_bytes <= 8192
    # With a single vector each, up to half of a team's lanes would have none.
    unroll = min(max(_depth(work, 32), 2), 8) if is_short else _depth(work, 64)
    lanes = power_of_two_above(ceil_div(work.length, unroll + unroll // 2))
    if lanes == 2 * device.warp and unroll <= 2:
        lanes = device.warp  # merging through shared memory would cost more than the deeper step
    if lanes < (more := spare_lanes(work, device)):
        return Team(max(more, _THREADS), more, 1, min(ceil_div(work.length, more), 8))
    if lanes < _MAX_THREADS or (lanes == _MAX_THREADS and work.vector == 1):
        return Team(max(lanes, _THREADS), lanes, 1, max(ceil_div(work.length, lanes), 1))

    lanes, rows_each = 2 * _THREADS, work.rows / device.multiprocessors
    split = Team(lanes, lanes, 1, unroll, min(ceil_div(work.length, lanes * unroll), _MAX_SPLITS))
    caches = work.rows * work.length * work.vector_bytes / device.cache_bytes
    if rows_each < 4 and caches >= 3 and work.may_split and not work.is_spread:
        return split  # which sweeps in order, and here that repays a second launch
    if rows_each > 1:
        # Shallower steps take fewer registers, so more blocks are resident at once.
        shallow = rows_each >= 3 or (rows_each >= 1.5 and work.vector * unroll > 16)
        return Team(lanes, lanes, 1, ceil_div(unroll, 1 + shallow))
    # A second launch pays only if many multiprocessors would otherwise idle for a while.
    enough = 0.45 if caches < 1 and work.vector > 2 else 0.75
    if rows_each >= enough or work.length <= 2 * _MAX_THREADS * unroll:
        return Team(_MAX_THREADS, _MAX_THREADS, 1, unroll)
    return split


def spare_lanes(work: Work, device: Device) -> int:
    """With few rows, a call takes as long as one thread does, so each should take little."""
    wanted = power_of_two_above(ceil_div(work.length, max(min(8 // work.vector, 4), 1)))
    most = _MAX_THREADS if work.vector <= 2 else 8  # wide vectors take few steps anyway
    return min(wanted, most, power_of_two_below(max(device.resident_threads // 2 // work.rows, 1)))


def _across(work: Work, device: Device) -> Team:
    """Few and deep threads, all resident at once: each has states to merge, and perhaps to save."""
    resident, vectors = device.resident_threads, power_of_two_above(work.rows)
    is_widest = work.vector_bytes >= VECTOR_BYTES
    if work.is_spread and not is_widest:
        return _for_narrow_stores(work, device)

    has_room = 2 * _THREADS * work.vector * work.posted_bytes <= SHARED_BYTES
    block = 2 * _THREADS if has_room else _THREADS
    # The widest vectors take registers for their values, and the narrowest for their addresses.
    fitting = 3 * resident // 8 if is_widest or work.vector_bytes <= 2 else resident // 2
    lanes = min(
        power_of_two_below(fitting // work.rows),
        max(power_of_two_below(resident // 4 // work.rows), 16),  # lanes narrow a warp's loads
        power_of_two_above(ceil_div(work.length, _LEAST_TERMS)),
        block // min(vectors, _LEAST_COLUMNS),
    )
    # Splitting would fill the memory's queues, and spare each thread that share of its terms.
    filling, terms = resident // (4 if is_widest else 2), work.length // lanes
    if terms * (filling - work.rows * lanes) <= _TERMS_OF_A_LAUNCH * filling:
        columns = min(vectors, device.warp // (1 if lanes <= 8 else 2), block // lanes)
        is_deep = terms >= _MANY_TERMS or (is_widest and work.rows > fitting)
        deepest = _depth(work, 128 if is_deep else 64)
        if 8 * work.rows * lanes > 3 * resident:
            deepest = min(deepest, 8)  # or some blocks would wait for registers
        unroll = max(min(deepest, max(power_of_two_below(terms), 4)), 2)
        return Team(max(_THREADS, lanes * columns), lanes, columns, unroll)

    # At least four blocks side by side, so that the last one's spare columns matter little.
    columns = min(vectors, max(power_of_two_below(work.rows // 4), _LEAST_COLUMNS), device.warp)
    unroll = max(_depth(work, 64 if work.vector_bytes > 8 else 32), 2)
    return _split(Team(_THREADS, _THREADS // columns, columns, unroll), work, filling)


def _for_narrow_stores(work: Work, device: Device) -> Team:
    """Across rows, they share their sectors best in many wide, brief blocks."""
    columns = min(power_of_two_above(work.rows), device.warp)
    lanes = 1 if work.rows >= 32 * _THREADS else _THREADS // columns
    team = Team(_THREADS, lanes, columns, _depth(work, 128))
    return _split(team, work, 4 * device.resident_threads)


def _split(team: Team, work: Work, threads: int) -> Team:
    splits = _splits(team, work, threads)
    return team._replace(splits=splits) if splits > 1 else team


def _depth(work: Work, thread_bytes: int) -> int:
    """The vectors that put so many bytes in flight."""
    return min(power_of_two_below(thread_bytes // work.vector_bytes), 16)


def _on_cpu(work: Work) -> Team:
    """Long rows are cut into fixed pieces, for the cores to share and to keep sums accurate."""
    piece = 256 if work.across or work.vector == 1 else 64
    splits = ceil_div(work.length, piece)
    return Team(1, 1, 1, 4 if work.across else 1, splits if splits > 1 and work.may_split else 0)
