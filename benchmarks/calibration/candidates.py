"""Plans and compiles what is worth timing, on every core. It needs no GPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pool

from tqdm import tqdm

from benchmarks.calibration import Case, Heads
from kernloom.runtime.backends import nvrtc
from kernloom.runtime.device import H100
from kernloom.runtime.errors import TilingError
from kernloom.runtime.patterns import contract
from kernloom.runtime.patterns.contract import choice
from kernloom.runtime.plan import Plan, Program
from kernloom.runtime.records import Record

_CLOSE, _FAR = 1.5, 3  # times the best estimate: for all candidates, and for each variant's first
_MOST, _LEAST_OF_EACH = 44, 2


def plans_of(shape: Case) -> list[Plan]:
    """The default first."""
    if isinstance(shape, Heads):
        return shape.plans()
    record = shape.record
    problem, plans = contract.tiled(record, shape.request()), []
    variants = choice.contenders(record, problem, record.variants, {})
    taken: Counter[str] = Counter()
    best = 0.0
    for each in choice.ranked(record, problem, variants):
        is_close = each.microseconds <= _CLOSE * best and len(plans) < _MOST
        is_first = each.microseconds <= _FAR * best and taken[each.variant] < _LEAST_OF_EACH
        if is_close or is_first or not plans:
            with suppress(TilingError):
                plans.append(contract.plan(record, shape.request(each.variant, each.label)))
                best = best or each.microseconds
                taken[each.variant] += 1
    return plans


def _adopted(plan: Plan, record: Record) -> Plan:
    """Another process's plan has a copy of the family, which would make each program a new one."""
    programs = (each.program for each in plan.launches)
    own = (each._replace(family=each.family and record.family) for each in programs)
    launches = (each._replace(program=next(own)) for each in plan.launches)
    return plan._replace(launches=tuple(launches))


def _compile(program: Program) -> None:
    nvrtc.cubin(program, H100.arch)


def prepared(shapes: Sequence[Case]) -> list[list[Plan]]:
    """With every program in the disk cache. Call it before CUDA starts, since it forks."""
    with Pool() as pool:
        planned = zip(shapes, pool.map(plans_of, shapes, 1), strict=True)
        plans = [[_adopted(plan, shape.record) for plan in own] for shape, own in planned]
        programs = {launch.program for own in plans for plan in own for launch in plan.launches}
        for _ in tqdm(pool.imap_unordered(_compile, programs), total=len(programs), disable=None):
            pass
    return plans
