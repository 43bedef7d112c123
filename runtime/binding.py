"""A plan made ready to run: what is left to do on every call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from threading import Timer
from typing import Any

from kernloom.runtime.arrays.kind import Kind
from kernloom.runtime.backends import Backend, Launcher
from kernloom.runtime.errors import KernloomError
from kernloom.runtime.overlap import OverlapCheck, through_temporaries
from kernloom.runtime.patterns import PATTERNS
from kernloom.runtime.plan import Launch, Plan, Program, Request
from kernloom.runtime.records import Record
from kernloom.runtime.tuning import winner_of

# Takes a call's inputs, the values of their slots (and of `out`'s), and `out`; gives the result.
Call = Callable[[Sequence[Any], list[Any], Any], Any]

# NVRTC parses one program at a time, and a plan's first has the longest way to go after that.
_HEAD_START_SECONDS = 0.01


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


def bind(record: Record, request: Request, kind: Kind, gpu: int | None, backend: Backend) -> Call:
    plan = plan_call(record, request)
    if request.outs is None:
        allocators = [kind.allocator(view, gpu) for view in plan.results]
        call = _allocating(allocators, runner(plan, kind, gpu, backend))
    else:
        call = _filling(record, request, plan, kind, gpu, backend)
    if not (assemble := plan.assemble):
        return call
    return lambda inputs, values, outs: assemble(call(inputs, values, outs))


def _filling(
    record: Record, request: Request, plan: Plan, kind: Kind, gpu: int | None, backend: Backend
) -> Call:
    needs_temporary = OverlapCheck(request.inputs, plan).needs_temporary
    run = runner(plan, kind, gpu, backend)
    detour = cache(lambda: runner(plan_around_overlap(record, request), kind, gpu, backend))
    mark_written, is_single = kind.mark_written, len(plan.results) == 1

    def fill(inputs: Sequence[Any], values: list[Any], outs: Sequence[Any]) -> Any:
        (detour() if needs_temporary(values) else run)(inputs, values)
        for out in outs:
            mark_written(out)
        return outs[0] if is_single else outs

    return fill


Runner = Callable[[Sequence[Any], list[Any]], None]


def _allocating(
    allocators: Sequence[Callable[[Sequence[Any]], tuple[Any, int]]], run: Runner
) -> Call:
    allocate = allocators[0]

    def one_result(inputs: Sequence[Any], values: list[Any], outs: None) -> Any:
        result, address = allocate(inputs)
        values.append(address)
        run(inputs, values)
        return result

    def several_results(inputs: Sequence[Any], values: list[Any], outs: None) -> Any:
        results, addresses = zip(*(allocate(inputs) for allocate in allocators), strict=True)
        values.extend(addresses)
        run(inputs, values)
        return results

    return one_result if len(allocators) == 1 else several_results


def runner(plan: Plan, kind: Kind, gpu: int | None, backend: Backend) -> Runner:
    _load_side_by_side([launch.program for launch in plan.launches], backend)
    launchers = [_launcher(launch, backend) for launch in plan.launches]
    workspaces = [kind.workspace_allocator(size, gpu) for size in plan.workspaces]
    fitters, current_stream, settle = plan.fitters, kind.stream_getter(gpu), kind.settler(gpu)
    mailbox = backend.mailbox

    def run(inputs: Sequence[Any], values: list[Any]) -> None:
        if mailbox[0]:
            backend.raise_alarm(current_stream())
        for position, fit, other in fitters:
            number = values[position]
            values[position] = fit(number) if other is None else fit(number, values[other])
        held = []
        for allocate in workspaces:
            workspace, address = allocate(inputs)
            held.append(workspace)
            values.append(address)
        stream = current_stream()
        for start in launchers:
            start(values, stream)
        if settle:
            settle()

    def run_only_launch(inputs: Sequence[Any], values: list[Any]) -> None:
        if mailbox[0]:
            backend.raise_alarm(current_stream())
        launchers[0](values, current_stream())

    return run if len(launchers) != 1 or fitters or workspaces or settle else run_only_launch


def _launcher(launch: Launch, backend: Backend) -> Launcher:
    start = backend.launcher(launch)
    if not launch.is_plain_copy:
        return start
    addresses = backend.selector(launch.slots)

    def start_unless_in_place(values: Sequence[Any], stream: int) -> None:
        source, target = addresses(values)
        if source != target:
            start(values, stream)

    return start_unless_in_place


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
