"""A plan made ready to run: what is left to do on every call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from threading import Timer
from typing import Any, NamedTuple

from kernloom.runtime.arrays.kind import Kind
from kernloom.runtime.backends import Backend
from kernloom.runtime.errors import KernloomError
from kernloom.runtime.overlap import OverlapCheck, through_temporaries
from kernloom.runtime.patterns import PATTERNS
from kernloom.runtime.plan import Plan, Program, Request
from kernloom.runtime.records import Record
from kernloom.runtime.script import Script, listed, value_names
from kernloom.runtime.tuning import winner_of

# Takes a call's inputs, the values of their slots (and of `out`'s), and `out`; gives the result.
Call = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Any]

# NVRTC parses one program at a time, and a plan's first has the longest way to go after that.
_HEAD_START_SECONDS = 0.01


class Bound(NamedTuple):
    call: Call
    steps: Script  # of the call, once `inputs`, `outs` and their values have their names
    kind: Kind
    gpu: int | None


def plan_call(record: Record, request: Request) -> Plan:
    """With the winner of an earlier tuning, if that still exists and suits `out`."""
    if winner := winner_of(record, request):
        with suppress(KernloomError):
            plan = plan_untuned(record, winner.forced_on(request))
            if winner.tiling in ("", plan.tiling):
                return plan
    return plan_untuned(record, request)


def plan_untuned(record: Record, request: Request) -> Plan:
    if record.ruled:
        from kernloom.runtime.rules import composition

        return composition.plan(record, request)
    return PATTERNS[record.pattern].plan(record, request)


def plan_around_overlap(record: Record, request: Request) -> Plan:
    assert request.outs is not None
    fresh = plan_call(record, request._replace(outs=None, replaced=request.outs))
    return through_temporaries(fresh, len(request.inputs), request.outs, request.device)


def bind(record: Record, request: Request, kind: Kind, gpu: int | None, backend: Backend) -> Bound:
    plan, inputs = plan_call(record, request), len(request.inputs)
    results, steps = range(inputs, inputs + len(plan.results)), Script()
    given = value_names(inputs if request.outs is None else results.stop)

    def finished(steps: Script, chosen: Plan) -> Bound:
        _write_checks(steps, chosen, kind, gpu, backend)
        for position, size in enumerate(chosen.workspaces, results.stop):
            allocate = kind.workspace_allocator(size, gpu)
            steps.add(f"x{position}, v{position} = $allocate(inputs)", allocate=allocate)
        _write_launches(steps, chosen, kind, gpu, backend)
        _write_return(steps, plan, results, request.outs is not None, kind)
        call = Script(steps)
        call.add(f"{given} = values")
        return Bound(call.function("inputs, values, outs"), steps, kind, gpu)

    if request.outs is None:
        for position, view in zip(results, plan.results, strict=True):
            kind.write_allocation(steps, position, view, gpu)
    else:
        steps.add(
            f"if $needs_temporary({given}): return $detour().call(inputs, {given}, outs)",
            needs_temporary=OverlapCheck(request.inputs, plan).needs_temporary,
            detour=cache(lambda: finished(Script(), plan_around_overlap(record, request))),
        )
    return finished(steps, plan)


def runner(
    plan: Plan, values: Sequence[Any], kind: Kind, gpu: int | None, backend: Backend
) -> Callable[[], None]:
    """What runs a plan on these values, among which are its results and its workspaces."""
    steps = Script()
    steps.add(f"{value_names(len(values))} = $values", values=values)
    _write_checks(steps, plan, kind, gpu, backend)
    _write_launches(steps, plan, kind, gpu, backend)
    return steps.function("")


def _write_checks(steps: Script, plan: Plan, kind: Kind, gpu: int | None, backend: Backend) -> None:
    steps.add("stream = $current_stream()", current_stream=kind.stream_getter(gpu))
    steps.add(
        "if $mailbox[0]: $raise_alarm(stream)",
        mailbox=backend.mailbox,
        raise_alarm=backend.raise_alarm,
    )
    for position, fit, other in plan.fitters:
        numbers = f"v{position}" if other is None else f"v{position}, v{other}"
        steps.add(f"v{position} = $fit({numbers})", fit=fit)


def _write_launches(
    steps: Script, plan: Plan, kind: Kind, gpu: int | None, backend: Backend
) -> None:
    _load_side_by_side([launch.program for launch in plan.launches], backend)
    for launch in plan.launches:
        if launch.is_plain_copy:
            source, target = (backend.slot_expression(steps, slot) for slot in launch.slots)
            with steps.block(f"if {source} != {target}:"):
                backend.write_launch(steps, launch)
        else:
            backend.write_launch(steps, launch)
    if settle := kind.settler(gpu):
        steps.add("$settle()", settle=settle)


def _write_return(steps: Script, plan: Plan, results: range, has_out: bool, kind: Kind) -> None:
    if has_out:
        steps.add("for out in outs: $mark_written(out)", mark_written=kind.mark_written)
        result = "outs" if len(results) > 1 else "outs[0]"
    else:
        result = listed(f"x{n}" for n in results) if len(results) > 1 else f"x{results.start}"
    if plan.assemble:
        result = steps.expression(f"$assemble({result})", assemble=plan.assemble)
    steps.add(f"return {result}")


def _load_side_by_side(programs: Sequence[Program], backend: Backend) -> None:
    """Compilers run without the GIL, so a first call waits for its slowest program only."""

    def load_quietly(program: Program) -> None:
        with suppress(KernloomError):  # it will be raised again when the launcher is made
            backend.function(program)

    missing = [program for program in dict.fromkeys(programs) if program not in backend.functions]
    if len(missing) > 1:
        helpers = [Timer(_HEAD_START_SECONDS, load_quietly, [program]) for program in missing[1:]]
        for helper in helpers:
            helper.start()
        load_quietly(missing[0])
        for helper in helpers:
            helper.cancel()  # if it has not begun, the disk cache is warm
            helper.join()
