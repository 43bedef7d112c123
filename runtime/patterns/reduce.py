"""Plans the reduce pattern for reduce.cuh."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from numbers import Integral
from typing import Any

from kernloom.runtime import signature
from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import BOOL, DTYPES, F64, DType, common
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError, DimensionError
from kernloom.runtime.layout import View, ceil_div, memory_order, merge
from kernloom.runtime.patterns import reduce_teams
from kernloom.runtime.patterns.operands import (
    Geometry,
    Operand,
    allowed_variants,
    checked_blocks,
    config,
    index_bits,
    input_arrays,
    make_operands,
    result_views,
    slot_format,
)
from kernloom.runtime.patterns.reduce_rows import Rows, accesses, vectorised
from kernloom.runtime.patterns.reduce_teams import Team
from kernloom.runtime.plan import Launch, Plan, Program, Request
from kernloom.runtime.records import Folds, Record


def plan(record: Record, request: Request) -> Plan:
    folds, settings, device = record.folds, request.settings, request.device
    assert folds is not None
    dtype = signature.promoted_dtype(record, request.inputs)
    types = signature.resolve(record, request, dtype, *_precision(record, request, dtype))
    variants = allowed_variants(record, settings["variant"])
    arrays, shape = input_arrays(record, request)
    folded = folded_dimensions(settings["dim"], len(shape))
    _check_length(record, folds, prod(shape[d] for d in folded), types.results)

    order = memory_order(shape, sorted(arrays, key=lambda array: -array.stored_size))
    remaining = [d for d in range(len(shape)) if settings["keepdim"] or d not in folded]
    result_shape = tuple(1 if d in folded else shape[d] for d in remaining)
    result_order = [remaining.index(d) for d in order if d in remaining]
    results = result_views(request, types.results, result_shape, result_order)
    flops = prod(shape) * record.operations
    if 0 in result_shape:
        return Plan(variants[0], results, (), (), types.fitters, flops, works_in_place=False)

    operands = make_operands(types.elements, request.inputs, shape)
    operands += [_result_operand(result, remaining, len(shape)) for result in results]
    strides = [operand.strides for operand in operands]
    # An index counts in row-major order, whatever the order in memory.
    folded_order = (
        sorted(folded, reverse=True) if folds.gives_indices else [d for d in order if d in folded]
    )
    rows = Rows(
        operands,
        len(request.inputs),
        folds,
        merge(shape, strides, [d for d in order if d not in folded]),
        merge(shape, strides, folded_order),
    )
    rows = vectorised(rows, record.precision[dtype.name].vector, device)
    team = reduce_teams.choose(rows.work, variants, device)
    program = Program("reduce", record.family, record.name, types.template_arguments, ())
    launches, workspaces = _launches(program, rows, team, device)
    return Plan(
        team.variant(device),
        results,
        launches,
        workspaces,
        types.fitters,
        flops,
        works_in_place=False,
    )


def _precision(record: Record, request: Request, dtype: DType) -> tuple[DType, tuple[DType, ...]]:
    """The accumulator and the results' dtypes."""
    settings = request.settings
    wanted = (
        None if settings["dtype"] is None else signature.named_dtype("dtype", settings["dtype"])
    )
    accumulator = DTYPES[record.precision[dtype.name].accumulator]
    if settings["acc"] is not None:
        accumulator = signature.named_dtype("acc", settings["acc"])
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


def folded_dimensions(dim: Any, rank: int) -> frozenset[int]:
    """As in PyTorch, a 0-d array accepts 0 and -1, and an empty tuple means every dimension."""
    if dim is None or (isinstance(dim, tuple) and not dim):
        return frozenset(range(rank))
    given = dim if isinstance(dim, tuple) else (dim,)
    # A bool is most likely PyTorch's `var(x, unbiased)`.
    if not all(isinstance(d, Integral) and not isinstance(d, bool) for d in given):
        raise ArgumentTypeError(f"dim must be None, an integer or a tuple of them, not {dim!r}")
    dims = [int(d) for d in given]
    limit = max(rank, 1)
    for d in dims:
        if not -limit <= d < limit:
            raise DimensionError(f"dim must be from {-limit} to {limit - 1}, but is {d}")
    folded = frozenset(d % limit for d in dims)
    if len(folded) < len(dims):
        raise ArgumentValueError(f"dim {dim} names a dimension twice")
    return folded if rank else frozenset()


def _check_length(record: Record, folds: Folds, length: int, results: Sequence[DType]) -> None:
    if folds.needs_elements and length == 0:
        raise DimensionError("dim has size 0, so there is no element to pick")
    for term, dtype in zip(record.results, results, strict=True):
        if folds.gives_indices and "I" in term.bases and not dtype.holds(length - 1):
            raise ArgumentValueError(f"dtype {dtype} cannot hold an index below {length}")


def _result_operand(result: View, remaining: Sequence[int], rank: int) -> Operand:
    strides = dict(zip(remaining, result.strides_in(result.shape), strict=True))
    return Operand(result.dtype, result, tuple(strides.get(d, 0) for d in range(rank)))


def _launches(
    program: Program, rows: Rows, team: Team, device: Device
) -> tuple[tuple[Launch, ...], tuple[int, ...]]:
    """The launches and their workspaces."""
    if not team.splits:
        return (_launch(program, rows, team, "whole", 0, device),), ()
    merged = rows._replace(across=False, vector=1, peel=False)
    merger = reduce_teams.merger(rows.kept.size, team.splits, device)._replace(splits=team.splits)
    launches = tuple(
        launch
        for number in range(rows.folds.passes)
        for launch in (
            _launch(program, rows, team, "split", number, device),
            _launch(program, merged, merger, "merge", number, device),
        )
    )
    carried = rows.kept.size * rows.folds.state_bytes
    return launches, (carried * team.splits, *([carried] if rows.folds.passes > 1 else []))


def _launch(
    program: Program, rows: Rows, team: Team, phase: str, number: int, device: Device
) -> Launch:
    length, count = rows.folded.size, rows.kept.size
    bits = index_bits(rows.kept, rows.folded)
    blocks_per_split = ceil_div(rows.work.rows, team.threads // team.lanes)
    blocks = blocks_per_split * (team.splits if phase == "split" else 1)
    # Shares end where a whole step of the team does, so only the last is ragged.
    step = team.lanes * team.unroll * (1 if rows.across else rows.vector)
    share = ceil_div(length, max(team.splits, 1) * step) * step

    members = config(
        rows.operands,
        accesses(rows, device),
        rows.inputs,
        bits,
        PHASE=f"reduce::Phase::{phase}",
        PASS=number,
        STATE_BYTES=rows.folds.state_bytes,
        KEPT_RANK=len(rows.kept.extents),
        FOLDED_RANK=len(rows.folded.extents),
        ACROSS=rows.across,
        PEEL=rows.peel,
        RAGGED=phase != "merge" and (rows.peel or length % step != 0),
        THREADS=team.threads,
        LANES=team.lanes,
        COLUMNS=team.columns,
        VEC=rows.vector,
        UNROLL=team.unroll,
    )
    geometry = Geometry(bits).dimensions(rows.kept).dimensions(rows.folded)
    geometry.indices(count, length, team.splits, share).divisors(
        blocks_per_split, rows.vectors_per_line
    )
    # A workspace that the plan lacks is never read, so any pointer will do for it.
    operands = len(rows.operands)
    states = operands if team.splits else operands - 1
    carried = states + 1 if team.splits and rows.folds.passes > 1 else states
    return Launch(
        program._replace(config=members),
        blocks if device.is_fast_cpu else checked_blocks(blocks, team.variant(device)),
        team.threads,
        (*range(operands), states, carried),
        slot_format(rows.operands) + "QQ",
        geometry.pack(),
        count * (team.splits if phase == "merge" else length),
    )
