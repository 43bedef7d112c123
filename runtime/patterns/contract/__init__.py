"""Plans the contract pattern for contract.cuh, from the tile engine's geometry.

axes       lines the inputs up along their named axes, and their `projections` of `expressions`
roles      sorts the axes into a `problem`, which can repack an input that a loader refuses
unfolding  reads a projected input as a matrix of its windows
strips     lets the taps of a window's row share their pixels
groups     shares out groups of a few channels, whose windows are read from `patches` instead
choice     picks a variant and a tiling, by `estimates` that add up `costs`
composer   makes a `blueprint` of that from the `pieces`, most of them `staged`, with two `sides`
launches   packs the launches
direct     does without tiles, as a reduction or by `sliding` over a `sliding_layout`
"""

from __future__ import annotations

from typing import NamedTuple

from kernloom.runtime import signature
from kernloom.runtime.checks import check_flag, checked_size
from kernloom.runtime.dtypes import DTYPES, I64, DType, common
from kernloom.runtime.errors import ArgumentValueError, DimensionError
from kernloom.runtime.layout import View
from kernloom.runtime.patterns import reduce
from kernloom.runtime.patterns.contract import axes, choice, direct, launches
from kernloom.runtime.patterns.contract.problem import Problem
from kernloom.runtime.patterns.contract.roles import problem_of
from kernloom.runtime.patterns.operands import allowed_variants, result_view
from kernloom.runtime.plan import Plan, Program, Request
from kernloom.runtime.records import Record
from kernloom.runtime.signature import Signature


class Types(NamedTuple):
    signature: Signature
    variables: dict[str, DType]


def typed(record: Record, request: Request) -> Types:
    request = request._replace(inputs=request.inputs[: len(record.inputs)])
    dtype = signature.promoted_dtype(record, request)
    accumulator = DTYPES[record.precision[dtype.name].accumulator]
    if (given := request.settings["dtype"]) is not None:
        # Bytes that are asked for as floats are still added exactly. Wider integers would wrap.
        wanted = signature.named_dtype("dtype", given).compute
        if wanted.category is accumulator.category or dtype.size > 1:
            accumulator = common(accumulator, wanted)
    _, results = reduce.precision(*direct.as_reduction(record, request, accumulator), dtype)
    variables = {"T": dtype, "A": accumulator, "I": I64}
    return Types(
        signature.resolve(record, request, dtype, accumulator, results),
        variables | signature.dtype_options(record, request.settings),
    )


def _described(record: Record, request: Request) -> tuple[Types, axes.Lined, tuple[View, ...]]:
    check_flag("tf32", request.settings["tf32"])
    types, lined = typed(record, request), axes.line_up(record, request)
    order = lined.result_order
    results = tuple(
        result_view(request, number, dtype, checked_size(lined.result_shape, dtype.size), order)
        for number, dtype in enumerate(types.signature.results)
    )
    if not record.derived and len(lined.space) > len(lined.result_shape):
        lined = lined.without_plain_projections()
    return types, lined, results


def tiled(record: Record, request: Request) -> Problem | str:
    """The call as the estimates see it, or why it cannot be tiled."""
    types, lined, results = _described(record, request)
    return problem_of(record, request, lined, results, *types)


def plan(record: Record, request: Request) -> Plan:
    variants = allowed_variants(record, request.settings["variant"])
    types, lined, results = _described(record, request)
    flops, accumulator = lined.space.size * 2, types.variables["A"]
    if 0 in lined.result_shape:
        return Plan(variants[0], results, (), (), types.signature.fitters, flops)

    chosen = choice.Chosen("direct", None)  # all that an empty fold needs
    _check_terms(record, lined, results)
    if flops:
        problem = problem_of(record, request, lined, results, *types)
        chosen = choice.choose(record, problem, variants, request)
    if not (chosen.blueprint or lined.positions or record.derived):
        return direct.reduced(record, request, lined, results, accumulator)._replace(flops=flops)
    program = Program(
        "contract",
        record.family,
        record.name,
        types.signature.template_arguments,
        (),
        types.signature.definitions,
    )
    steps, workspaces = (
        launches.of(program, chosen.blueprint, len(request.inputs) + len(results))
        if chosen.blueprint
        else direct.slid(program, record, request, lined, results, types.signature)
    )
    traffic = sum(map(_stored_bytes, (*request.inputs, *results)))
    return Plan(
        chosen.variant,
        results,
        tuple(step._replace(traffic=traffic * (n == 0)) for n, step in enumerate(steps)),
        workspaces,
        types.signature.fitters,
        flops,
        tiling=next(iter(chosen.tilings), ""),
        tilings=chosen.tilings,
    )


def _check_terms(record: Record, lined: axes.Lined, results: tuple[View, ...]) -> None:
    assert record.folds
    count = lined.terms
    if not count and record.folds.needs_elements:
        empty = next(axis for axis, size in lined.space.items() if not size)
        raise DimensionError(f"the axis {empty.name} has size 0, so there is no element to pick")
    for term, (dtype, *_) in zip(record.results, results, strict=True):
        if record.folds.gives_indices and "I" in term.bases and not dtype.holds(count - 1):
            raise ArgumentValueError(f"dtype {dtype} cannot hold an index below {count}")


def _stored_bytes(array: object) -> int:
    return array.stored_size * array.dtype.size // array.packing if isinstance(array, View) else 0
