"""The sliding schedule's heuristic: how many results a thread takes, and with which registers."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from kernloom.runtime.device import VECTOR_BYTES, Device
from kernloom.runtime.layout import ceil_div, power_of_two_below
from kernloom.runtime.patterns.contract.sliding_layout import ACROSS, DOWN, LANE, PLACE, Layout
from kernloom.runtime.patterns.operands import launch_bound
from kernloom.runtime.tile.projection import Boundary

UNROLLED_TAPS = 16
_CPU_VECTOR = 32
_COLOURS = 3
_MOST_OPERATIONS = 6000  # that are unrolled: compiling takes more than their share of time
_MOST_TERMS = 800  # or the compiler leaves loops rolled, and their arrays go to memory


class Share(NamedTuple):
    """What a thread does."""

    vector: int
    run: int
    unrolled: int  # the most taps, if that is more than a patch


def results_per_thread(layout: Layout, device: Device) -> float:
    """If the device were full of threads."""
    return layout.results / device.resident_threads


def share_of(layout: Layout, device: Device, weight: int) -> Share:
    """`weight` is that of a term."""
    if device.is_fast_cpu:
        return Share(min(power_of_two_below(layout.extents[LANE]), _CPU_VECTOR), 1, 0)
    size = max(op.dtype.size for slot in layout.arrays if (op := layout.operands[slot]).dtype)
    most_terms = min(_MOST_OPERATIONS // weight, _MOST_TERMS)
    vector = _widest_vector(layout, size, most_terms, device)

    shrinks = any(abs(each.steps[PLACE]) >= 2 * each.divisor for each in layout.positions)
    is_large, lanes_slide = layout.taps > UNROLLED_TAPS, layout.extents[ACROSS] > 1
    overlaps = layout.has_fixed_windows and (is_large or not (shrinks or lanes_slide))
    # Longer runs share more of their windows, which is worth fewer threads and narrower vectors.
    load = results_per_thread(layout, device)
    wanted = load * ((6 if is_large else 3) if overlaps else 2)
    fills_long_runs = is_large and not lanes_slide and wanted >= 128
    has_weights, lanes_move = _has_weights(layout), any(p.steps[LANE] for p in layout.positions)
    # Channels share their pixel's positions, which is worth fewer threads too.
    shares_positions = _resamples(layout) and not lanes_move
    is_few = load < (1 if shares_positions else 4) and layout.taps > 1
    if is_few or (overlaps and not fills_long_runs):
        vector = gcd(vector, 2 if load < 1 / 4 else 4)

    run = 8 if vector * size <= 4 or layout.extents[DOWN] > 4 else 4
    if _resamples_singly(layout):  # places share their lanes' positions and weights
        wanted = min(max(power_of_two_below(int(2 * load)), 2), 8)
        is_narrow = wanted < 4 or any(p.steps[LANE] >= 4 * p.divisor for p in layout.positions)
        vector, run = gcd(vector, 1 if is_narrow else 2), 8 if layout.taps * size <= 8 else 4
        # A pixel's colours share all of theirs.
        is_pixel = layout.extents[LANE] == _COLOURS and not lanes_move
        if is_pixel and load * layout.taps >= 12 and _COLOURS * layout.patch <= most_terms:
            vector, wanted = _COLOURS, _COLOURS * (1 if load < 4 else 2)
    elif _resamples(layout) and lanes_move:  # places share them here too, and lanes do not
        is_spread = any(3 * p.steps[LANE] > p.divisor for p in layout.positions)
        if layout.taps > 4:
            vector, wanted = gcd(vector, 2), 2 * wanted
        elif is_spread and load >= 16:
            vector = gcd(vector, 4)
    elif shrinks and not has_weights:  # one window's loads fill the queue
        run = min(VECTOR_BYTES // (vector * size), 4)
    elif has_weights and not (shrinks or is_large or lanes_move):
        vector, run = gcd(vector, 4), 14  # each lane keeps its own weights, for as long as it can
    places, affordable = layout.extents[PLACE], most_terms // vector
    run = max(min(run, places, int(wanted / vector), affordable // layout.patch), 1)
    run = ceil_div(places, ceil_div(places, run))  # as few places as need no more threads
    # With few threads, nothing hides the wait for each turn of a loop.
    unrolled = UNROLLED_TAPS * (4 if load < 1 / 2 and layout.has_fixed_windows else 1)
    return Share(vector, run, min(unrolled, affordable // run))


def resident(layout: Layout, threads: int, device: Device) -> int:
    """A window's loads are best all in flight, unless weights and many threads want registers."""
    if layout.has_fixed_windows:
        return int(threads <= device.resident_threads or not _has_weights(layout))
    if _resamples_singly(layout):
        return int(results_per_thread(layout, device) * layout.taps < 64)
    return launch_bound(threads, device) if layout.taps > 1 else 0


def _resamples(layout: Layout) -> bool:
    if layout.has_fixed_windows or not 1 < layout.taps <= UNROLLED_TAPS or _has_weights(layout):
        return False
    return all(each.boundary is Boundary.CLAMP for each in layout.positions)


def _resamples_singly(layout: Layout) -> bool:
    """Whether neighbouring threads neither load vectors of taps nor share many of them."""
    is_sparse = any(each.steps[LANE] > each.divisor for each in layout.positions)
    return _resamples(layout) and (is_sparse or layout.extents[LANE] % 2 == 1)


def _has_weights(layout: Layout) -> bool:
    return len(layout.arrays) > 2


def _widest_vector(layout: Layout, size: int, most_terms: int, device: Device) -> int:
    vector = gcd(layout.extents[LANE], VECTOR_BYTES // max(size, 2))
    for number, each in enumerate(layout.positions):
        is_sparse = abs(each.steps[LANE]) > each.divisor
        if is_sparse and layout.chunks(number, vector, device).size == 1:
            vector = gcd(vector, max(8 // size, 1))  # so that a warp's loads stay together
    while vector > 1 and (
        layout.access(layout.inputs, vector, device) != "dense"
        or vector * layout.patch > most_terms
    ):
        vector //= 2
    return vector
