"""Plans the reduce pattern for reduce.cuh."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from kernloom.runtime import signature
from kernloom.runtime.dtypes import BOOL, DTYPES, F64, DType, common
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError, DimensionError
from kernloom.runtime.layout import View, ceil_div, memory_order, merge
from kernloom.runtime.patterns import reduce_teams
from kernloom.runtime.patterns.inputs import survey
from kernloom.runtime.patterns.operands import (
    Geometry,
    Operand,
    allowed_variants,
    checked_blocks,
    config,
    index_bits,
    launch_bound,
    result_view,
    slots_of,
    stored,
    traffic,
)
from kernloom.runtime.patterns.reduce_rows import Rows, accesses, narrowed, vectorised
from kernloom.runtime.patterns.reduce_teams import Team
from kernloom.runtime.plan import Launch, Plan, Program, Request
from kernloom.runtime.records import Folds, Record

_STEP = 8  # single elements


class Draft(NamedTuple):
    """A plan that still lacks its team. Without rows there is nothing to launch."""

    plan: Plan
    program: Program
    variants: Sequence[str]
    rows: Rows | None
    vector: int | None = None  # if the spec sets it


def plan(record: Record, request: Request) -> Plan:
    found, device = draft(record, request, request.settings["keepdim"]), request.device
    if found.rows is None:
        return found.plan
    rows = found.rows if found.vector else narrowed(found.rows, device)
    team = reduce_teams.choose(rows.work, found.variants, device)
    if rows.vector == 1 and not (rows.across or device.is_fast_cpu):
        rows, team = _in_steps(rows, team)
    return completed(found, rows, team, team.variant(device), request)


def _in_steps(rows: Rows, team: Team) -> tuple[Rows, Team]:
    """Single elements have no direction, and across rows a whole step of them is absorbed at once.
    That pays over several steps, and within one if states are costly to update."""
    least = _STEP if rows.work.has_wide_states else team.unroll
    if team.unroll < _STEP or rows.folded.size <= team.lanes * least:
        return rows, team
    return rows._replace(across=True), team._replace(unroll=_STEP)


def draft(record: Record, request: Request, keepdim: bool) -> Draft:
    folds = record.folds
    assert folds is not None
    dtype = signature.promoted_dtype(record, request)
    accumulator, result_dtypes = precision(record, request, dtype)
    types = signature.resolve(record, request, dtype, accumulator, result_dtypes)
    variants = allowed_variants(record, request.settings["variant"])
    inputs = survey(record, request, types.elements)
    shape, folded, operands = inputs.shape, inputs.dims, list(inputs.operands)

    order = memory_order(shape, sorted(inputs.arrays, key=lambda array: -array.stored_size))
    if any(out.packing > 1 for out in request.outs or ()):
        order = sorted(order, reverse=True)  # codes are packed along the last dimension
    remaining = [d for d in range(len(shape)) if keepdim or d not in folded]
    result_shape = tuple(1 if d in folded else shape[d] for d in remaining)
    result_order = [remaining.index(d) for d in order if d in remaining]
    results = []
    for number, written in enumerate(types.written):
        slot = len(request.inputs) + number
        if folds.spread >> len(operands) & 1:
            results.append(result_view(request, number, written, shape, order))
            operands.append(stored(written, results[-1], shape, slot))
        else:
            results.append(result_view(request, number, written, result_shape, result_order))
            operands.append(_result_operand(results[-1], remaining, len(shape), slot))

    flops = prod(shape) * record.operations
    empty = Plan(variants[0], tuple(results), (), (), types.fitters, flops)
    program = Program(
        record.pattern, record.family, record.name, types.template_arguments, (), types.definitions
    )
    _check_length(record, folds, prod(shape[d] for d in folded), types.results)
    if not any(result.size for result in results):
        return Draft(empty, program, variants, None)

    strides = [operand.strides for operand in operands]
    # An index counts in row-major order, whatever the order in memory.
    folded_order = (
        sorted(folded, reverse=True) if folds.gives_indices else [d for d in order if d in folded]
    )
    rows = Rows(
        operands,
        len(inputs.operands),
        folds,
        merge(shape, strides, [d for d in order if d not in folded]),
        merge(shape, strides, folded_order),
        is_narrow=all(each.is_float and each.size <= 4 for each in (dtype, accumulator)),
        may_repeat_rows=request.outs is None or not folds.spread,
    )
    vector = record.precision[dtype.name].vector
    return Draft(empty, program, variants, vectorised(rows, vector, request.device), vector)


def completed(found: Draft, rows: Rows, team: Team, variant: str, request: Request) -> Plan:
    """Adds the launches and their workspaces."""
    first = len(request.inputs) + len(found.plan.results)

    def launch(rows: Rows, team: Team, phase: str, number: int) -> Launch:
        return _launch(found.program, rows, team, phase, number, first, variant, request)

    if not team.splits:
        return found.plan._replace(variant=variant, launches=(launch(rows, team, "whole", 0),))
    merged = rows._replace(across=False, vector=1, peel=False)
    merger = reduce_teams.merger(rows.kept.size, team.splits, request.device)
    merger = merger._replace(splits=team.splits)
    passes = rows.folds.passes
    launches = [
        each
        for number in range(passes)
        for each in (launch(rows, team, "split", number), launch(merged, merger, "merge", number))
    ]
    if rows.folds.spread:
        launches.append(launch(rows, team, "write", passes))
    carried = rows.kept.size * rows.folds.state_bytes
    workspaces = (carried * team.splits, *[carried] * rows.carries)
    return found.plan._replace(variant=variant, launches=tuple(launches), workspaces=workspaces)


def precision(record: Record, request: Request, dtype: DType) -> tuple[DType, tuple[DType, ...]]:
    """The accumulator and the results' dtypes."""
    settings = request.settings
    acc, result = (
        settings[name] if record.pattern == "reduce" else None for name in ("acc", "dtype")
    )
    wanted = None if result is None else signature.named_dtype("dtype", result)
    accumulator = DTYPES[record.precision[dtype.name].accumulator]
    if acc is not None:
        accumulator = signature.named_dtype("acc", acc)
        if accumulator is BOOL:
            raise ArgumentTypeError("acc must be an integer or a float, not bool")
    elif wanted is not None and wanted.is_float and not accumulator.is_float:
        accumulator = F64  # f32 would lose an integer's low digits
    elif wanted is not None:
        accumulator = common(accumulator, wanted.compute)

    # A float result has the input's dtype, however wide its accumulator.
    variables = {
        "T": dtype,
        "A": dtype if dtype.is_float else accumulator,
        "I": request.conventions.index_dtype,
    }
    variables |= signature.dtype_options(record, settings)
    results = tuple(
        wanted
        if wanted and (len(record.results) == 1 or {"T", "A"} & set(term.bases))
        else term.resolve(variables)
        for term in record.results
    )
    return accumulator, results


def _check_length(record: Record, folds: Folds, length: int, results: Sequence[DType]) -> None:
    if folds.needs_elements and length == 0:
        raise DimensionError("dim has size 0, so there is no element to pick")
    for term, dtype in zip(record.results, results, strict=True):
        if folds.gives_indices and term.bases == ("I",) and not dtype.holds(length - 1):
            raise ArgumentValueError(f"dtype {dtype} cannot hold an index below {length}")


def _result_operand(result: View, remaining: Sequence[int], rank: int, slot: int) -> Operand:
    strides = dict(zip(remaining, result.strides_in(result.shape), strict=True))
    return Operand(result.dtype, result, tuple(strides.get(d, 0) for d in range(rank)), slot)


def _launch(
    program: Program,
    rows: Rows,
    team: Team,
    phase: str,
    number: int,
    first_workspace: int,
    variant: str,
    request: Request,
) -> Launch:
    length, count, folds, device = rows.folded.size, rows.kept.size, rows.folds, request.device
    bits = index_bits(rows.kept, rows.folded)
    blocks_per_split = ceil_div(rows.work.rows, team.threads // team.lanes)
    blocks = blocks_per_split * (team.splits if phase in ("split", "write") else team.cluster)
    # Shares end where a whole step of the team does, so only the last is ragged.
    step = team.lanes * team.unroll * (1 if rows.across else rows.vector)
    share = ceil_div(length, max(team.splits, 1) * step) * step

    full_steps = rows.fewest_vectors // (team.lanes * team.cluster)
    own = {
        "IN_SPREAD": folds.in_spread,
        "HELD": team.holds,
        "CLUSTER": team.cluster,
        "FULL_STEPS": full_steps if team.holds and team.unroll > 1 else 0,
    }
    members = config(
        rows.operands,
        accesses(rows, device),
        rows.inputs,
        bits,
        IN_TERMS=folds.in_terms,
        IN_FINISH=folds.in_finish,
        SPREAD=folds.spread,
        PHASE=f"reduce::Phase::{phase}",
        PASS=number,
        STATE_BYTES=folds.state_bytes,
        KEPT_RANK=len(rows.kept.extents),
        FOLDED_RANK=len(rows.folded.extents),
        ACROSS=rows.across,
        PEEL=rows.peel,
        RAGGED=phase != "merge" and not team.holds and (rows.peel or length % step != 0),
        THREADS=team.threads,
        RESIDENT=0 if request.is_regular else launch_bound(blocks * team.threads, device),
        LANES=team.lanes,
        COLUMNS=team.columns,
        VEC=rows.vector,
        UNROLL=team.unroll,
        **(own if program.pattern == "row" else {}),
    )
    geometry = Geometry(bits).dimensions(rows.kept).dimensions(rows.folded)
    geometry.indices(count, length, team.splits, share).divisors(
        blocks_per_split, rows.vectors_per_line
    )
    # A workspace that the plan lacks is never read, so any address will do for it.
    states = first_workspace if team.splits else first_workspace - 1
    carried = states + 1 if team.splits and rows.carries else states
    return Launch(
        program._replace(config=members),
        blocks if device.is_fast_cpu else checked_blocks(blocks, variant),
        team.threads,
        *slots_of(rows.operands, states, carried),
        geometry.pack(),
        count * (team.splits if phase == "merge" else length),
        traffic(rows.operands, rows.kept, rows.folded) * (number == 0 and phase != "merge"),
        team.cluster,
    )
