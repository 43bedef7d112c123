"""Plans the contract pattern for contract.cuh, from the tile engine's geometry.

axes       lines the inputs up along their named axes
problem    gives the axes their roles, and repacks an input that a loader refuses
choice     picks a variant and a tiling, by `estimates` that add up `costs`
composer   makes a `blueprint` of that from the `pieces`, most of them `staged`, with two `sides`
launches   packs the launches
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from kernloom.runtime import signature
from kernloom.runtime.checks import check_flag
from kernloom.runtime.dtypes import DTYPES, I64, DType, common
from kernloom.runtime.errors import DimensionError
from kernloom.runtime.layout import View
from kernloom.runtime.patterns import reduce, reduce_teams
from kernloom.runtime.patterns.contract import axes, choice, launches
from kernloom.runtime.patterns.contract.problem import Problem, problem_of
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
    _, results = reduce.precision(*_as_reduction(record, request, accumulator), dtype)
    variables = {"T": dtype, "A": accumulator, "I": I64}
    return Types(
        signature.resolve(record, request, dtype, accumulator, results),
        variables | signature.dtype_options(record, request.settings),
    )


def _described(record: Record, request: Request) -> tuple[Types, axes.Lined, tuple[View, ...]]:
    check_flag("tf32", request.settings["tf32"])
    types, lined = typed(record, request), axes.line_up(record, request)
    results = tuple(
        result_view(request, number, dtype, lined.result_shape, None)
        for number, dtype in enumerate(types.signature.results)
    )
    return types, lined, results


def tiled(record: Record, request: Request) -> Problem | str:
    """The call as the estimates see it, or why it cannot be tiled."""
    types, lined, results = _described(record, request)
    return problem_of(record, request, lined, results, *types)


def plan(record: Record, request: Request) -> Plan:
    variants = allowed_variants(record, request.settings["variant"])
    types, lined, results = _described(record, request)
    flops = prod(lined.space.values()) * 2
    if 0 in lined.result_shape:
        return Plan(variants[0], results, (), (), types.signature.fitters, flops)

    chosen = choice.Chosen("direct", None)  # all that an empty fold needs
    if not flops and record.folds and record.folds.needs_elements:
        empty = next(axis for axis, size in lined.space.items() if not size)
        raise DimensionError(f"the axis {empty.name} has size 0, so there is no element to pick")
    if flops:
        problem = problem_of(record, request, lined, results, *types)
        chosen = choice.choose(record, problem, variants, request)
    if chosen.blueprint is None:
        return _direct(record, request, lined, results, types.variables["A"])._replace(flops=flops)
    program = Program(
        "contract",
        record.family,
        record.name,
        types.signature.template_arguments,
        (),
        types.signature.definitions,
    )
    steps, workspaces = launches.of(program, chosen.blueprint, len(request.inputs) + len(results))
    return Plan(
        chosen.variant,
        results,
        steps,
        workspaces,
        types.signature.fitters,
        flops,
        tiling=chosen.tilings[0],
        tilings=chosen.tilings,
    )


def _as_reduction(record: Record, request: Request, accumulator: DType) -> tuple[Record, Request]:
    settings = {**request.settings, "acc": accumulator, "keepdim": False, "variant": None}
    variants = reduce_teams.VARIANTS
    return record._replace(pattern="reduce", variants=variants), request._replace(settings=settings)


def _direct(
    record: Record,
    request: Request,
    lined: axes.Lined,
    results: tuple[View, ...],
    accumulator: DType,
) -> Plan:
    """As a reduction of the inputs broadcast to the whole space, which takes any body."""
    record, request = _as_reduction(record, request, accumulator)
    folded = tuple(range(len(lined.result_shape), len(lined.space)))
    request = request._replace(
        inputs=lined.inputs,
        settings={**request.settings, "dim": folded},
        outs=results,
        dtype=signature.promoted_dtype(record, request),
    )
    return reduce.plan(record, request)._replace(variant="direct")
