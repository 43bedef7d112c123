"""Sorts a contraction's axes into the rows, columns, depth and batches of a product."""

from __future__ import annotations

from collections.abc import Sequence

from kernloom.runtime.dtypes import DType
from kernloom.runtime.layout import Shape, View, merge
from kernloom.runtime.patterns.contract.axes import Lined, operands_of
from kernloom.runtime.patterns.contract.problem import (
    LEFT,
    Codes,
    Dimension,
    Problem,
    Sweep,
    Unfolding,
)
from kernloom.runtime.plan import Request
from kernloom.runtime.records import Record
from kernloom.runtime.signature import Signature
from kernloom.runtime.tile.algebra import Monoid, Semiring
from kernloom.runtime.tile.packing import Packing
from kernloom.runtime.tile.projection import Boundary, Role

_MAX_EXTENT = 2**31 - 2**24  # coordinates have 32 bits, and tiles reach past the edge
_MAX_STRIDES = 400  # that fit in a launch's argument
_MAX_SWEEPS = 3
_DENSE_RUN = 16  # neighbouring results: tiles so narrow cost less than stores that lie apart


def problem_of(
    record: Record,
    request: Request,
    lined: Lined,
    results: Sequence[View],
    types: Signature,
    variables: dict[str, DType],
) -> Problem | str:
    """Or else the reason why the call cannot be tiled."""
    contraction = record.contraction
    assert contraction and record.folds
    pair = contraction.pair
    if not pair or not contraction.state or None in (lined.inputs[slot] for slot in pair):
        return (
            "it needs a body with one sum, mean, prod, max or min, over a term of two inputs, "
            "and no coordinates"
        )
    state = contraction.state.resolve(variables)
    is_mean_of_integers = contraction.state.at_least and not variables["A"].is_float
    if state.size < 4 or is_mean_of_integers:
        return "it needs a fold in 32 or 64 bits, and floats for a mean"
    semiring = Semiring(Monoid(contraction.monoid), contraction.operator)
    if lined.positions and lined.positions[0].slot != pair[LEFT]:
        pair = pair[1], pair[0]

    operands, result = operands_of(record, request, lined, results, types), len(record.inputs)
    strides, roles = [operand.strides for operand in operands], _roles(lined, pair)
    if lined.positions and (reason := _why_not_unfolded(lined, pair, semiring, roles)):
        return reason
    swept = {d for each in lined.positions for d, step in enumerate(each.steps) if step}

    def merged(role: Role, leader: int) -> list[Dimension]:
        own = [d for d in reversed(range(len(roles))) if roles[d] is role and d not in swept]
        return _merged(lined.shape, strides, sorted(own, key=lambda d: abs(strides[leader][d])))

    def merit(each: Dimension) -> tuple[bool, int]:
        return each.strides[result] == 1 and each.extent >= _DENSE_RUN, each.extent

    # Of several dimensions that cannot be merged, the best is tiled and the others are batches.
    all_rows, (columns, *more_columns) = (
        sorted(merged(role, result), key=merit, reverse=True) for role in (Role.ROW, Role.COLUMN)
    )
    depths, unfolding = merged(Role.DEPTH, pair[LEFT]), None
    if lined.positions:
        if not (found := _unfolded(lined, strides, result, all_rows, depths)):
            return "it needs one axis of channels, and windows whose results lie evenly in memory"
        unfolding, all_rows, depths = found
    rows, *more_rows = all_rows
    batches = [*more_rows, *more_columns, *merged(Role.BATCH, result)]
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
        result,
        pair,
        (rows, columns),
        tuple(depths),
        tuple([each for each in batches if each.extent > 1] or batches[:1]),
        semiring,
        state,
        record.folds,
        codes,
        request.settings["tf32"],
        request.device,
        record.operations
        + sum(_function_operations(request.settings[name]) for name in record.functions),
        lined.terms,
        unfolding,
        request.is_regular,
    )
    padded_depth = problem.depth * (32 if unfolding else 1)
    if max(rows.extent, columns.extent, padded_depth, problem.batch_count) > _MAX_EXTENT:
        return f"it takes at most {_MAX_EXTENT} rows, columns, batches and elements of depth"
    if (len(operands) + 2) * (len(problem.batches) + 4) > _MAX_STRIDES:
        return "there are too many operands with too many batch dimensions"
    # The result's neighbours are best in a row.
    is_column_major = rows.strides[result] == 1 or (columns.extent == 1 and rows.extent > 1)
    return problem.swapped()._replace(is_swapped=False) if is_column_major else problem


def _merged(shape: Shape, strides: Sequence[Shape], order: Sequence[int]) -> list[Dimension]:
    found = merge(shape, strides, order)
    return list(map(Dimension, found.extents, zip(*found.strides, strict=True)))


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


def _why_not_unfolded(
    lined: Lined, pair: Sequence[int], semiring: Semiring, roles: Sequence[Role]
) -> str:
    positions, shape, view = lined.positions, lined.shape, lined.inputs[pair[LEFT]]
    assert isinstance(view, View)
    if semiring != Semiring.SUM_PRODUCT or not all(
        each.boundary is Boundary.ZERO or each.stays_inside(shape) for each in positions
    ):
        return "with a projection it needs a sum of products, and zeros outside"
    if len(positions) > _MAX_SWEEPS or any(each.slot != pair[LEFT] for each in positions):
        return f"it takes up to {_MAX_SWEEPS} projections, all of one input"
    moves = [[d for d, step in enumerate(each.steps) if step] for each in positions]
    swept = [d for own in moves for d in own]
    for each, own in zip(positions, moves, strict=True):
        if (
            each.divisor > 1
            or [roles[d] for d in own] not in ([], [Role.ROW], [Role.DEPTH], [Role.ROW, Role.DEPTH])
            or any(swept.count(d) > 1 or view.strides[d] for d in own)
            or any(each.steps[d] < 0 and roles[d] is Role.ROW for d in own)
        ):
            return "it needs each projection to be output * stride + tap * dilation - padding"
        if max(each.size, *map(abs, each.numerators(shape))) > _MAX_EXTENT // 2:
            return f"it needs positions below {_MAX_EXTENT // 2}"
    return ""


def _unfolded(
    lined: Lined,
    strides: Sequence[Shape],
    result: int,
    plain_rows: list[Dimension],
    plain_depths: list[Dimension],
) -> tuple[Unfolding, list[Dimension], list[Dimension]] | None:
    """With the rows, the windows' first; and the depths: the channels, then each sweep's taps."""
    shape, kept, slot = lined.shape, len(lined.result_shape), lined.positions[0].slot
    absent = Dimension(1, (0,) * len(strides))
    found = []
    for each in reversed(lined.positions):
        moves = [d for d, step in enumerate(each.steps) if step]
        sweep, outputs, taps = Sweep(each.size, each.pitch, start=each.offset), [], absent
        for d in moves:
            if d < kept:
                sweep, outputs = sweep._replace(outputs=shape[d], stride=each.steps[d]), [d]
            else:
                sweep = sweep._replace(taps=shape[d], dilation=each.steps[d])
                taps = Dimension(shape[d], tuple(row[d] for row in strides))
        found.append((sweep, outputs, taps))
    if all(outputs for _, outputs, _ in found):
        found.sort(key=lambda each: abs(strides[result][each[1][0]]))

    windows, *uneven = _merged(shape, strides, [d for _, outputs, _ in found for d in outputs])
    channels, *others = plain_depths
    if uneven or others:
        return None

    def continues(rows: Dimension) -> bool:
        pairs = enumerate(zip(rows.strides, windows.strides, strict=True))
        is_even = all(n == slot or outer == inner * windows.extent for n, (outer, inner) in pairs)
        return is_even or windows.extent == 1

    place = next((n for n, each in enumerate(plain_rows) if continues(each)), None)
    images = absent if place is None else plain_rows[place]
    rows = Dimension(
        windows.extent * images.extent, (images if windows.extent == 1 else windows).strides
    )
    unfolding = Unfolding(
        slot,
        channels.extent,
        channels.strides[slot],
        tuple(sweep for sweep, _, _ in found),
        images.extent,
        images.strides[slot],
    )
    more_rows = [each for n, each in enumerate(plain_rows) if n != place]
    return unfolding, [rows, *more_rows], [channels, *(taps for _, _, taps in found)]


def _function_operations(kernel: object) -> int:
    return 0 if kernel is None else int(vars(kernel)["_kernel"].record.operations)
