"""The variant that takes any body: each result folds its own terms, with no tiles."""

from __future__ import annotations

from kernloom.runtime import signature
from kernloom.runtime.dtypes import I64, Category, DType
from kernloom.runtime.layout import View, dense_view
from kernloom.runtime.patterns import reduce, reduce_teams
from kernloom.runtime.patterns.contract import sliding
from kernloom.runtime.patterns.contract.axes import Lined, operands_of
from kernloom.runtime.patterns.contract.sliding_layout import LANE, Layout
from kernloom.runtime.patterns.map import plan_copy
from kernloom.runtime.patterns.operands import Operand, stored
from kernloom.runtime.plan import Constant, Launch, Number, Plan, Program, Request
from kernloom.runtime.records import Derived, Record
from kernloom.runtime.signature import Signature
from kernloom.runtime.tile.space import Axis

_REUSES = 64  # of each element, from which a copy that makes its loads whole pays


def as_reduction(record: Record, request: Request, accumulator: DType) -> tuple[Record, Request]:
    settings = {**request.settings, "acc": accumulator, "keepdim": False, "variant": None}
    variants = reduce_teams.VARIANTS
    return record._replace(pattern="reduce", variants=variants), request._replace(settings=settings)


def reduced(
    record: Record, request: Request, lined: Lined, results: tuple[View, ...], accumulator: DType
) -> Plan:
    """As a reduction of the inputs broadcast to the whole space."""
    record, request = as_reduction(record, request, accumulator)
    folded = tuple(range(len(lined.result_shape), len(lined.space)))
    request = request._replace(
        inputs=lined.inputs,
        settings={**request.settings, "dim": folded},
        outs=results,
        dtype=signature.promoted_dtype(record, request),
        shape=None,
    )
    return reduce.plan(record, request)._replace(variant="direct")


def slid(
    program: Program,
    record: Record,
    request: Request,
    lined: Lined,
    results: tuple[View, ...],
    types: Signature,
) -> tuple[tuple[Launch, ...], tuple[int, ...]]:
    """The launches, and the bytes of each workspace."""
    assert record.folds and record.contraction
    operands, given = operands_of(record, request, lined, results, types), len(record.inputs)
    operands[given:given] = [_derived(each, lined) for each in record.derived]
    layout = Layout.of(
        operands,
        lined.positions,
        given + len(record.derived),
        lined.shape,
        len(lined.result_shape),
        record.folds.gives_indices,
    )
    launches, operands = [], list(layout.operands)
    workspaces: list[int] = []
    for slot, operand in enumerate(operands[:given]):
        if source := _scattered(layout, slot):
            target = dense_view(source.dtype, source.shape, range(len(source.shape)))
            workspace = len(request.inputs) + len(results) + len(workspaces)
            copy = plan_copy(source, target, (operand.slot, workspace), request.device)
            launches.append(copy._replace(is_plain_copy=False))
            workspaces.append(target.byte_span[1])
            operands[slot] = stored(source.dtype, target, layout.extents, workspace)
    layout, weight = layout._replace(operands=operands), record.contraction.weight
    last = sliding.launch(program, layout, request.device, record.folds, weight)
    return (*launches, last), tuple(workspaces)


def _scattered(layout: Layout, slot: int) -> View | None:
    """An input such as depthwise weights, whose lanes lie apart and which is read many times."""
    array, strides = layout.operands[slot].argument, layout.operands[slot].strides
    if not isinstance(array, View) or strides[LANE] in (0, 1) or layout.positions_of(slot):
        return None
    shape = tuple(n if step else 1 for n, step in zip(layout.extents, strides, strict=True))
    view = array._replace(shape=shape, strides=strides)
    return view if 0 < view.size * _REUSES <= layout.results * layout.taps else None


def _derived(derived: Derived, lined: Lined) -> Operand:
    name, nowhere = derived.name, (0,) * len(lined.space)
    if derived.kind == "coordinate":
        steps = tuple(int(axis.name == name) for axis in lined.space)
        return Operand(None, None, steps, Constant(0), sliding.COORDINATE)
    if derived.kind == "phase":
        number = next(n for n, each in enumerate(lined.projected) if name in each.uses.divided)
        return Operand(None, None, nowhere, Constant(0), sliding.PHASE, depends=(number,))
    if derived.kind == "size":
        value = lined.space[Axis(name)]
    else:
        value = next(p.numbers[name] for p in lined.projected if p.direction == derived.value)
    return stored(I64, Number(Category.INTEGER), lined.shape, Constant(value))
