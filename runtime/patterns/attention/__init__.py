"""Plans the attention pattern for attention.cuh.

problem    checks a call, and describes it
variants   what each variant is made of, and the sizes that it may run with
blueprint  lays a tiling out in shared memory and over the grid
order      arranges the tiles, so that all blocks end together
choice     picks a variant, a tiling and a number of splits, by `estimates` that add up `costs`
launches   packs the launches
"""

from __future__ import annotations

from kernloom.runtime.patterns.attention import choice, launches
from kernloom.runtime.patterns.attention.problem import problem_of
from kernloom.runtime.patterns.operands import allowed_variants
from kernloom.runtime.plan import Plan, Request
from kernloom.runtime.records import Record


def plan(record: Record, request: Request) -> Plan:
    variants = allowed_variants(record, request.settings["variant"])
    problem = problem_of(record, request)
    fitters = problem.signature.fitters
    if not any(result.size for result in problem.results):
        return Plan(variants[0], problem.results, (), (), fitters, 0)

    ranked = choice.rank(problem, variants, request.tiling)
    steps, workspaces = launches.of(record, ranked[0])
    names = tuple(each.name for each in ranked if each.tiling.variant == ranked[0].tiling.variant)
    return Plan(
        ranked[0].tiling.variant,
        problem.results,
        steps,
        workspaces,
        fitters,
        problem.flops,
        tiling=names[0],
        tilings=names,
    )
