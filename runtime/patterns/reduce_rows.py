"""How the reduce pattern reads its rows: the direction and width of vectors, and each access."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from kernloom.runtime.device import VECTOR_BYTES, Device
from kernloom.runtime.layout import Dimensions, Shape, View, ceil_div, power_of_two_below
from kernloom.runtime.patterns.operands import Operand, access
from kernloom.runtime.patterns.reduce_teams import Work
from kernloom.runtime.records import Folds

# Across rows, a thread holds a state for each element of its vector, and 256 threads post theirs
# in 48 KiB of shared memory.
_THREAD_STATE_BYTES = 192
_LONG_ROW_VECTORS = 256


class Rows(NamedTuple):
    """A reduction after its dimensions were merged, and how vectors lie in it."""

    operands: Sequence[Operand]
    inputs: int
    folds: Folds
    kept: Dimensions
    folded: Dimensions
    is_narrow: bool = False  # the inputs compute in f32
    may_repeat_rows: bool = True  # doing a row twice is harmless, unless it is done in place
    across: bool = False
    vector: int = 1
    peel: bool = False  # rows may start and end within a vector

    @property
    def vectors_per_line(self) -> int:
        return ceil_div(self.kept.extents[0], self.vector if self.across else 1)

    @property
    def fewest_vectors(self) -> int:
        """That any one row has."""
        if self.across:
            return self.folded.size
        return (self.folded.size - self.peel * (self.vector - 1)) // self.vector

    @property
    def least_vector(self) -> int:
        """Codes are stored in whole bytes."""
        return max(operand.packing for operand in self.operands)

    @property
    def carries(self) -> bool:
        """Whether a split leaves results for later launches."""
        return self.folds.passes > 1 or bool(self.folds.spread)

    @property
    def posted_bytes(self) -> int:
        """An upper bound on a row's states in shared memory, where each pass has its own."""
        folds = self.folds
        return (self.is_narrow and folds.narrow_bytes) or folds.passes * folds.state_bytes

    @property
    def needed(self) -> int:
        """The inputs that are needed all along a row, with a bit for each."""
        return self.folds.in_terms | self.folds.in_spread

    @property
    def held(self) -> int:
        """Those worth a row's registers: all but the arrays that rows share."""
        return self.needed & ~sum(1 << slot for slot in self.read if self.is_shared(slot))

    def is_shared(self, slot: int) -> bool:
        operand = self.operands[slot]
        if self.folds.spread == 0 or not (operand.size and operand.is_plain):
            return False
        feeds_an_index = any(slot in other.depends for other in self.operands)
        return not (feeds_an_index or self.spans(slot)) and any(map(self.spans, self.read))

    def spans(self, slot: int) -> bool:
        """Whether an operand has an element of its own at every place."""
        extents = self.kept.extents + self.folded.extents
        strides = self.kept.strides[slot] + self.folded.strides[slot]
        return all(stride or extent == 1 for extent, stride in zip(extents, strides, strict=True))

    @property
    def read(self) -> list[int]:
        """Those of them that are in memory."""
        return [n for n in range(self.inputs) if self.needed >> n & 1 and self.operands[n].size]

    @property
    def spread(self) -> list[int]:
        return [slot for slot in range(len(self.operands)) if self.folds.spread >> slot & 1]

    @property
    def strides(self) -> list[Shape]:
        """Each operand's, the one that vectors run along first."""
        pairs = zip(self.kept.strides, self.folded.strides, strict=True)
        return [kept + folded if self.across else folded + kept for kept, folded in pairs]

    @property
    def work(self) -> Work:
        sizes = [self.operands[slot].size for slot in self.read if not self.is_shared(slot)]
        return Work(
            rows=self.vectors_per_line * prod(self.kept.extents[1:]),
            length=self.folded.size // (1 if self.across else self.vector),
            across=self.across,
            vector=self.vector,
            vector_bytes=self.vector * max(sum(sizes), 1),
            state_bytes=self.folds.state_bytes,
            posted_bytes=self.posted_bytes,
            may_split=not self.folds.repeats,
            is_spread=bool(self.folds.spread),
        )


def vectorised(rows: Rows, requested: int | None, device: Device, may_peel: bool = True) -> Rows:
    """Points vectors along memory, and makes them as wide as the largest input allows."""
    operands, strides, least = rows.operands, rows.strides, rows.least_vector
    leaders = [slot for slot in rows.spread if operands[slot].packing > 1] or rows.read
    if not leaders:
        return rows
    main = max(leaders, key=lambda slot: (sum(map(bool, strides[slot])), operands[slot].size))
    kept_step, folded_step = (abs(space.strides[main][0]) for space in (rows.kept, rows.folded))
    rows = rows._replace(across=kept_step != 0 and (folded_step == 0 or kept_step < folded_step))
    extent = (rows.kept if rows.across else rows.folded).extents[0]
    may_peel &= not rows.across and len(rows.folded.extents) == 1 and least == 1
    strides = rows.strides
    moved = [n for n in rows.read + rows.spread if strides[n][0] and not rows.is_shared(n)]

    if not device.is_fast_cpu:
        widest = VECTOR_BYTES // max(operands[slot].size for slot in (main, *moved))
    elif rows.across:
        widest = min(power_of_two_below(extent), 1024)
    else:
        widest = 256 if extent >= 2048 else 64 if extent >= 256 else 32 if rows.spread else 16
    vector = min(requested or widest, power_of_two_below(extent))
    if rows.across and not device.is_fast_cpu:
        # Even where states are known to be narrow, registers limit a thread to as many.
        state_bytes = max(rows.folds.state_bytes, rows.posted_bytes)
        vector = min(vector, power_of_two_below(_THREAD_STATE_BYTES // state_bytes))

    if device.is_fast_cpu and may_peel and folded_step != 1:
        return rows._replace(vector=vector, peel=True)  # gathered, for the sake of pairwise sums

    # The cache gathers a warp's scattered loads, but not its stores.
    picky = [main] if device.is_fast_cpu else [main, *rows.spread]
    steps_back = device.is_fast_cpu and rows.across and rows.may_repeat_rows
    while vector > least:
        exact, peeled = rows._replace(vector=vector), rows._replace(vector=vector, peel=True)
        found = _accesses(exact, device)
        if (extent % vector == 0 or steps_back) and all(found[slot] == "dense" for slot in picky):
            return exact
        # A held row's edges are stored singly, so they must be the lesser part of it.
        if may_peel and (device.is_fast_cpu or not rows.spread or extent >= 4 * vector):
            found = _accesses(peeled, device)
            together = {*picky, *(slot for slot in moved if strides[slot][0] == 1)}
            if all(found[slot] == "dense" for slot in together):
                return peeled
        vector //= 2
    return rows._replace(vector=least)


def narrowed(rows: Rows, device: Device) -> Rows:
    """With narrower vectors, where wide ones would cost a GPU more than the loads they save."""
    if device.is_fast_cpu:
        return rows
    load = rows.kept.size * rows.folded.size / device.resident_threads
    if rows.across:
        # Each element of a vector is a state to hold and to merge, which only many loads repay.
        vector, (most, growth) = 1, (16, 16) if rows.work.has_wide_states else (6, 4)
        while vector < rows.vector and load > most:
            vector, most = 2 * vector, growth * most
        return rows._replace(vector=max(vector, rows.least_vector))
    if not rows.peel or rows.work.length >= _LONG_ROW_VECTORS:
        return rows
    # A peeled row's two edges are waited for in turn, an element at a time.
    exact = vectorised(rows._replace(vector=1, peel=False), rows.vector, device, may_peel=False)
    saves_loads = 2 * exact.vector < rows.vector and rows.work.length * exact.vector >= 8
    return rows if saves_loads and load > 4 else exact


def widened(rows: Rows, device: Device) -> Rows:
    """Vectors of several loads, where narrow results would be stored a few bytes at a time."""
    if rows.across or rows.peel or not rows.spread or rows.work.vector_bytes < VECTOR_BYTES:
        return rows
    results = [rows.operands[slot] for slot in rows.spread]
    wider = rows._replace(vector=2 * rows.vector)
    is_better = (
        all(wider.vector * each.size // each.packing <= VECTOR_BYTES for each in results)
        and wider.work.vector_bytes <= 4 * VECTOR_BYTES
        and wider.vector <= 32
        and rows.folded.extents[0] % wider.vector == 0
        and _accesses(wider, device) == _accesses(rows, device)
    )
    return widened(wider, device) if is_better else rows


def accesses(rows: Rows, device: Device) -> list[str]:
    """The Access of each operand."""
    return [
        "streamed" if found == "dense" and _is_streamed(rows, slot, device) else found
        for slot, found in enumerate(_accesses(rows, device))
    ]


def _accesses(rows: Rows, device: Device) -> list[str]:
    operands, strides = rows.operands, rows.strides
    if not rows.peel or device.is_fast_cpu:
        return [access(operands, n, strides, rows.vector, device) for n in range(len(operands))]

    def phase(slot: int) -> Shape:
        """Operands with one phase reach alignment together; `misaligned_head` measures any."""
        first = operands[slot].misalignment // operands[slot].size
        return tuple(n % rows.vector for n in (first, *strides[slot][1:]))

    found = [access(operands, slot, strides, 1, device) for slot in range(len(operands))]
    dense = [slot for slot, each in enumerate(found) if each == "dense" and operands[slot].size]
    # An address is known only modulo VECTOR_BYTES.
    able = [
        n for n in dense if operands[n].is_plain and rows.vector * operands[n].size <= VECTOR_BYTES
    ]
    leaders = [slot for slot in able if slot in rows.read and not rows.is_shared(slot)]
    for slot in dense:
        if not (leaders and slot in able and phase(slot) == phase(leaders[0])):
            found[slot] = "strided"
    return found


def _is_streamed(rows: Rows, slot: int, device: Device) -> bool:
    """Whether a dense input is read once, and is too large for a later kernel to find in L2."""
    operand = rows.operands[slot]
    return (
        slot in rows.read
        and operand.is_plain
        and not (rows.carries or rows.folds.repeats or rows.peel or device.is_fast_cpu)
        and rows.vector * operand.size == VECTOR_BYTES
        and isinstance(operand.argument, View)
        and operand.argument.stored_size == rows.kept.size * rows.folded.size
        and operand.argument.stored_size * operand.size > device.cache_bytes
    )
