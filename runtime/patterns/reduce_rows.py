"""How the reduce pattern reads its rows: the direction and width of vectors, and each access."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from kernloom.runtime.device import VECTOR_BYTES, Device
from kernloom.runtime.layout import Dimensions, Shape, View, ceil_div, power_of_two_below
from kernloom.runtime.patterns.operands import Operand
from kernloom.runtime.patterns.reduce_teams import Work
from kernloom.runtime.records import Folds

# Across rows, a thread holds a state for each element of its vector, and 256 threads post theirs
# in 48 KiB of shared memory.
_THREAD_STATE_BYTES = 192


class Rows(NamedTuple):
    """A reduction after its dimensions were merged, and how vectors lie in it."""

    operands: Sequence[Operand]
    inputs: int
    folds: Folds
    kept: Dimensions
    folded: Dimensions
    across: bool = False
    vector: int = 1
    peel: bool = False  # rows may start and end within a vector

    @property
    def vectors_per_line(self) -> int:
        return ceil_div(self.kept.extents[0], self.vector if self.across else 1)

    @property
    def work(self) -> Work:
        read = [op.dtype.size for op in self.operands[: self.inputs] if not op.constant_access]
        return Work(
            rows=self.vectors_per_line * prod(self.kept.extents[1:]),
            length=self.folded.size // (1 if self.across else self.vector),
            across=self.across,
            vector=self.vector,
            vector_bytes=self.vector * max(sum(read), 1),
            state_bytes=self.folds.state_bytes,
        )


def vectorised(rows: Rows, requested: int | None, device: Device) -> Rows:
    """Points vectors along memory, and makes them as wide as the largest input allows."""
    read = [slot for slot in range(rows.inputs) if not rows.operands[slot].constant_access]
    if not read:
        return rows
    main = max(
        read,
        key=lambda slot: (sum(map(bool, _strides(rows, slot))), rows.operands[slot].dtype.size),
    )
    kept_step, folded_step = (abs(space.strides[main][0]) for space in (rows.kept, rows.folded))
    rows = rows._replace(across=kept_step != 0 and (folded_step == 0 or kept_step < folded_step))
    extent = (rows.kept if rows.across else rows.folded).extents[0]
    one_line = not rows.across and len(rows.folded.extents) == 1

    if not device.is_fast_cpu:
        widest = VECTOR_BYTES // max(rows.operands[slot].dtype.size for slot in read)
    elif rows.across:
        widest = min(power_of_two_below(extent), 1024)
    else:
        widest = 256 if extent >= 2048 else 64 if extent >= 256 else 16
    vector = min(requested or widest, power_of_two_below(extent))
    if rows.across and not device.is_fast_cpu:
        vector = min(vector, power_of_two_below(_THREAD_STATE_BYTES // rows.folds.state_bytes))

    if device.is_fast_cpu and one_line and folded_step != 1:
        return rows._replace(vector=vector, peel=True)  # gathered, for the sake of pairwise sums

    def is_dense(candidate: Rows) -> bool:
        return _access(candidate, main, device) == "dense"

    while vector > 1:
        exact, peeled = rows._replace(vector=vector), rows._replace(vector=vector, peel=True)
        fits = extent % vector == 0 or (device.is_fast_cpu and rows.across)
        if fits and is_dense(exact):
            return exact
        if one_line and is_dense(peeled) and _peel_together(peeled, read, device):
            return peeled
        vector //= 2
    return rows


def accesses(rows: Rows, device: Device) -> list[str]:
    """The Access of each operand."""
    found = (_access(rows, slot, device) for slot in range(len(rows.operands)))
    return [
        "streamed" if access == "dense" and _is_streamed(rows, slot, device) else access
        for slot, access in enumerate(found)
    ]


def _strides(rows: Rows, slot: int) -> Shape:
    """An operand's strides, the one that vectors run along first."""
    kept, folded = rows.kept.strides[slot], rows.folded.strides[slot]
    return kept + folded if rows.across else folded + kept


def _peel_together(rows: Rows, read: Sequence[int], device: Device) -> bool:
    """Whether, in every row, the inputs that are read by vectors reach alignment together."""
    phases = {
        (
            rows.operands[slot].misalignment // size % rows.vector,
            *(s % rows.vector for s in rows.kept.strides[slot]),
        )
        for slot in read
        if rows.folded.strides[slot][0] == 1
        for size in [rows.operands[slot].dtype.size]
    }
    widest = max(rows.operands[slot].dtype.size for slot in read)
    return device.is_fast_cpu or (len(phases) == 1 and rows.vector * widest <= VECTOR_BYTES)


def _access(rows: Rows, slot: int, device: Device) -> str:
    operand = rows.operands[slot]
    is_input = slot < rows.inputs
    if is_input and operand.constant_access:
        return operand.constant_access
    step, *others = _strides(rows, slot)
    if step == 1 and (rows.peel or operand.is_aligned(rows.vector, others, device)):
        return "dense"
    return "broadcast" if is_input and step == 0 else "strided"


def _is_streamed(rows: Rows, slot: int, device: Device) -> bool:
    """Whether a dense input is read once, and is too large for a later kernel to find in L2."""
    operand = rows.operands[slot]
    return (
        slot < rows.inputs
        and rows.folds.passes == 1
        and not (rows.peel or device.is_fast_cpu)
        and rows.vector * operand.dtype.size == VECTOR_BYTES
        and isinstance(operand.argument, View)
        and operand.argument.stored_size == rows.kept.size * rows.folded.size
        and operand.argument.stored_size * operand.dtype.size > device.cache_bytes
    )
