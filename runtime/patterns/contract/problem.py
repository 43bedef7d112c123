"""A contraction as batches of one product: its rows, its columns and its depth."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from kernloom.runtime.device import VECTOR_BYTES, Device
from kernloom.runtime.dtypes import DType, common
from kernloom.runtime.layout import Shape, View, ceil_div, merge
from kernloom.runtime.patterns.contract.axes import Lined
from kernloom.runtime.patterns.operands import Operand, stored
from kernloom.runtime.plan import Request
from kernloom.runtime.records import Folds, Record
from kernloom.runtime.signature import Signature
from kernloom.runtime.tile.algebra import Monoid, Semiring
from kernloom.runtime.tile.packing import Packing
from kernloom.runtime.tile.projection import Role

LEFT, RIGHT = 0, 1

_MAX_EXTENT = 2**31 - 2**24  # coordinates have 32 bits, and tiles reach past the edge
_MAX_STRIDES = 400  # that fit in a launch's argument
CACHE_LINE = 128


class Dimension(NamedTuple):
    extent: int
    strides: Shape  # of each operand


class Codes(NamedTuple):
    """An input that is packed."""

    slot: int
    packing: Packing
    scales: View  # across its depth, then along it
    scales_slot: int
    was_f16: bool


class Repack(NamedTuple):
    slot: int
    source: View
    target: View


class Problem(NamedTuple):
    operands: tuple[Operand, ...]  # the inputs, then the results
    inputs: int
    pair: tuple[int, ...]  # the slots of the left input and of the right
    outer: tuple[Dimension, ...]  # the rows and the columns
    depths: tuple[Dimension, ...]  # innermost first; a pipeline needs them to be one
    batches: tuple[Dimension, ...]
    semiring: Semiring
    state: DType
    folds: Folds
    codes: Codes | None
    tf32: bool
    device: Device
    operations: int  # of the epilogue, roughly
    is_swapped: bool = False
    repacks: tuple[Repack, ...] = ()

    @property
    def depth(self) -> int:
        return prod(each.extent for each in self.depths)

    @property
    def batch_count(self) -> int:
        return prod(each.extent for each in self.batches)

    def dtype(self, side: int) -> DType:
        """Of an input's values. Codes are decoded to the other input's."""
        dtype = self.operands[self.pair[side ^ self.is_packed(side)]].dtype
        assert dtype
        return dtype

    def stored_bits(self, side: int) -> int:
        if self.codes and self.is_packed(side):
            return self.codes.packing.bits
        return 8 * self.dtype(side).size

    def is_packed(self, side: int) -> bool:
        return self.codes is not None and self.codes.slot == self.pair[side]

    def factor_dtype(self, side: int) -> DType:
        """What tensor cores take it as. They mix the two kinds of fp8, and nothing else."""
        own, other = self.dtype(side), self.dtype(1 - side)
        if all(each.is_float and each.size == 1 for each in (own, other)):
            return own
        found = common(own, other)
        would_round = any(not each.is_float and each.size >= found.size for each in (own, other))
        return found.compute if found.is_float and would_round else found

    def lies_along_depth(self, side: int) -> bool:
        """Whether its neighbours in memory are along the depth, rather than across it."""
        slot, depth, outer = self.pair[side], self.depths[0], self.outer[side]
        if self.is_packed(side) or depth.strides[slot] == 1:
            return True
        return outer.strides[slot] != 1 if outer.extent > 1 else depth.extent == 1

    def slice_strides(self, side: int) -> tuple[int, int]:
        """Along a slice, and from one to the next. Either is 0 if there is no next."""
        slot = self.pair[side]
        deep, across = self.depths[0].strides[slot], self.outer[side].strides[slot]
        return (deep, across) if self.lies_along_depth(side) else (across, deep)

    def slice_length(self, side: int) -> int:
        return self.depth if self.lies_along_depth(side) else self.outer[side].extent

    def ends_on_line(self, side: int, line: int) -> bool:
        """Whether its slices are of whole lines of so many elements."""
        return self.slice_length(side) % line == 0

    def has_aligned_slices(self, side: int, alignment: int = VECTOR_BYTES) -> bool:
        """Whether each is of neighbours, and starts on a multiple of so many bytes."""
        slot = self.pair[side]
        along, across = self.slice_strides(side)
        others = (across, *(each.strides[slot] for each in self.batches))
        is_dense = along == 1 or self.slice_length(side) == 1
        return is_dense and len(self.depths) == 1 and self.is_aligned(slot, others, alignment)

    def is_aligned(self, slot: int, strides: Sequence[int], alignment: int) -> bool:
        operand = self.operands[slot]
        assert operand.dtype
        offsets = (stride * operand.dtype.size // operand.packing for stride in strides)
        return all(offset % alignment == 0 for offset in (operand.misalignment, *offsets))

    def swapped(self) -> Problem:
        """The transposed product."""
        return self._replace(
            pair=self.pair[::-1], outer=self.outer[::-1], is_swapped=not self.is_swapped
        )

    def repacked(self, side: int, dtype: DType, along_depth: bool) -> Problem:
        """With an input copied to a workspace, in slices that start on cache lines."""
        slot, operand = self.pair[side], self.operands[self.pair[side]]
        assert operand.dtype
        dimensions = [*self.outer, *self.depths, *self.batches]
        deep = list(range(2, 2 + len(self.depths)))
        varied = [d for d in range(deep[-1] + 1, len(dimensions)) if dimensions[d].strides[slot]]
        inner, rest = (deep, [side]) if along_depth else ([side], deep)

        steps, step = dict.fromkeys(range(len(dimensions)), 0), 1
        for d in (order := [*inner, *rest, *varied]):
            if d == rest[0]:
                line = (CACHE_LINE if step >= 4 * CACHE_LINE else VECTOR_BYTES) // dtype.size
                step = ceil_div(step, line) * line
            steps[d], step = step, step * dimensions[d].extent

        shape = tuple(dimensions[d].extent for d in reversed(order))
        strides = tuple(dimensions[d].strides[slot] for d in reversed(order))
        source = View(operand.dtype, shape, strides, operand.misalignment)
        target = View(dtype, shape, tuple(steps[d] for d in reversed(order)))
        moved = [
            each._replace(strides=_with(each.strides, slot, steps[d]))
            for d, each in enumerate(dimensions)
        ]
        operands = list(self.operands)
        operands[slot] = operand._replace(dtype=dtype, argument=target, strides=target.strides)
        return self._replace(
            operands=tuple(operands),
            outer=tuple(moved[:2]),
            depths=tuple(moved[2 : deep[-1] + 1]),
            batches=tuple(moved[deep[-1] + 1 :]),
            repacks=(*self.repacks, Repack(slot, source, target)),
        )

    def flattened(self) -> Problem:
        """Once both inputs step through every depth as one."""
        return self._replace(depths=(self.depths[0]._replace(extent=self.depth),))


def _with(strides: Shape, slot: int, stride: int) -> Shape:
    return (*strides[:slot], stride, *strides[slot + 1 :])


def problem_of(
    record: Record,
    request: Request,
    lined: Lined,
    results: Sequence[View],
    types: Signature,
    variables: dict[str, DType],
) -> Problem | str:
    """Or else the reason why the call cannot be tiled."""
    contraction, space = record.contraction, lined.space
    assert contraction and record.folds
    pair, shape = contraction.pair, tuple(space.values())
    if not pair or not contraction.state or None in (lined.inputs[slot] for slot in pair):
        return "it needs a body with one sum, mean, prod, max or min, over a term of two inputs"
    state = contraction.state.resolve(variables)
    is_mean_of_integers = contraction.state.at_least and not variables["A"].is_float
    if state.size < 4 or is_mean_of_integers:
        return "it needs a fold in 32 or 64 bits, and floats for a mean"

    padding = len(shape) - len(lined.result_shape)
    spread = [
        each._replace(shape=each.shape + (1,) * padding, strides=each.strides + (0,) * padding)
        for each in results
    ]
    arguments = [
        each._replace(shape=(), strides=()) if spec.is_param and isinstance(each, View) else each
        for spec, each in zip(record.inputs, lined.inputs, strict=True)
    ]
    operands = [
        stored(
            dtype,
            argument,
            shape,
            slot if slot < len(arguments) else slot + len(request.inputs) - len(arguments),
        )
        for slot, (dtype, argument) in enumerate(
            zip((*types.elements, *types.written), (*arguments, *spread), strict=True)
        )
    ]

    strides, roles = [operand.strides for operand in operands], _roles(lined, pair)

    def merged(role: Role, leader: int) -> list[Dimension]:
        own = [d for d in reversed(range(len(roles))) if roles[d] is role]
        found = merge(shape, strides, sorted(own, key=lambda d: abs(strides[leader][d])))
        return list(map(Dimension, found.extents, zip(*found.strides, strict=True)))

    # Of several dimensions that cannot be merged, the longest is tiled and the others are batches.
    (rows, *more_rows), (columns, *more_columns) = (
        sorted(merged(role, len(arguments)), key=lambda each: -each.extent)
        for role in (Role.ROW, Role.COLUMN)
    )
    batches = [*more_rows, *more_columns, *merged(Role.BATCH, len(arguments))]
    codes = None
    if packed := request.packed:
        scales = request.inputs[-1]
        assert isinstance(scales, View)
        if max(map(abs, scales.byte_span)) > _MAX_EXTENT * scales.dtype.size:
            return f"the scales must lie within {_MAX_EXTENT} elements"
        packing = Packing(packed.format, *packed.block)
        codes = Codes(packed.position, packing, scales, len(request.inputs) - 1, packed.was_f16)
    problem = Problem(
        tuple(operands),
        len(arguments),
        pair,
        (rows, columns),
        tuple(merged(Role.DEPTH, pair[LEFT])),
        tuple([each for each in batches if each.extent > 1] or batches[:1]),
        Semiring(Monoid(contraction.monoid), contraction.operator),
        state,
        record.folds,
        codes,
        request.settings["tf32"],
        request.device,
        record.operations
        + sum(_function_operations(request.settings[name]) for name in record.functions),
    )
    if max(rows.extent, columns.extent, problem.depth, problem.batch_count) > _MAX_EXTENT:
        return f"it takes at most {_MAX_EXTENT} rows, columns, batches and elements of depth"
    if (len(operands) + 2) * (len(problem.batches) + 4) > _MAX_STRIDES:
        return "there are too many operands with too many batch dimensions"
    # The result's neighbours are best in a row.
    result = problem.inputs
    is_column_major = rows.strides[result] == 1 or (columns.extent == 1 and rows.extent > 1)
    return problem.swapped()._replace(is_swapped=False) if is_column_major else problem


def _roles(lined: Lined, pair: Sequence[int]) -> list[Role]:
    """An input that is broadcast along an axis does not name it, unless both are."""
    axes = list(lined.space)
    views = [each for slot in pair if isinstance(each := lined.inputs[slot], View)]
    left, right = (
        {
            axis
            for d, axis in enumerate(axes)
            if view.shape[d] > 1 and (view.strides[d] or not any(each.strides[d] for each in views))
        }
        for view in views
    )
    return [Role.of(axis, left, right, axes[: len(lined.result_shape)]) for axis in axes]


def _function_operations(kernel: object) -> int:
    return 0 if kernel is None else int(vars(kernel)["_kernel"].record.operations)
