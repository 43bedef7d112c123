"""Compiles, checks and times a call's candidates, and remembers the fastest."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from math import inf
from pathlib import Path
from statistics import median
from typing import Any

from kernloom.runtime.backends.host import thread_count
from kernloom.runtime.binding import plan_untuned
from kernloom.runtime.errors import ArgumentValueError, BackendError
from kernloom.runtime.intake import Intake
from kernloom.runtime.kernel import forget_all_calls
from kernloom.runtime.plan import Plan, Request
from kernloom.runtime.records import Record
from kernloom.runtime.tuning import Choice, comparison, naming, path_of, store, winners
from kernloom.runtime.tuning.candidates import candidates_for
from kernloom.runtime.tuning.meters import Run
from kernloom.runtime.tuning.outcome import Timing, Tuning
from kernloom.runtime.tuning.rig import Array, Rig

# Given a step's name and its items, hands them out.
Progress = Callable[[str, Collection[Any]], Iterable[Any]]

_HOPELESS = 3  # times the best
_LONG_SECONDS = 0.25  # a first run of this length is not just cold
_BUDGET_SECONDS = 2
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 25
_MOST_COMPILERS = 8


def tune(record: Record, found: Intake, inputs: Sequence[Any], progress: Progress) -> Tuning:
    request = found.request
    if request.settings["variant"] is not None:
        raise ArgumentValueError("variant is what tuning chooses; leave it out")
    plans, default, reference, refusals = candidates_for(record, request)
    bare = _without_functions(record, request)
    rig = Rig(found, inputs, [*plans.values(), *bare])
    _compile(rig, plans.values(), progress)

    runs: dict[Choice, Run] = {}
    seconds, problems = dict.fromkeys(plans, inf), dict.fromkeys(plans, "")
    check = None
    for choice in progress("checking", sorted(plans, key=lambda each: each != reference)):
        try:
            run = rig.bind(plans[choice])
            once, results = rig.try_out(plans[choice], run)
        except BackendError as error:
            if choice in (reference, default):
                raise
            problems[choice] = f"failed: {str(error).partition(chr(10))[0]}"
            continue
        if check is None:
            sums = [each for plan in bare for each in rig.try_out(plan, rig.bind(plan))[1]]
            check = _checker(results, sums, comparison.noise_of(record, request, plans[choice]))
        if different := check(results):
            problems[choice] = f"differs from {reference} in {different:,} elements"
        if not different or choice == default:
            runs[choice] = run
        seconds[choice] = once if once > _LONG_SECONDS else min(once, *rig.meter.time([run]))

    best = min(seconds[choice] for choice in runs)
    close = {choice: run for choice, run in runs.items() if seconds[choice] <= _HOPELESS * best}
    seconds |= _medians(rig, close, sum(seconds[choice] for choice in close), progress)

    ranked = sorted(plans, key=seconds.__getitem__)
    timings = [Timing(*each, seconds[each], problems[each], each == default) for each in ranked]
    # Were a slow reference to win because the default failed, a false alarm would cost dearly.
    eligible = timings[: ranked.index(default) + 1]
    winner = next((timing for timing in eligible if not timing.problem), None)
    for timing in timings:
        if timing.problem:
            _warn(f"{record.name}: {timing.name} {timing.problem}")
    path = _remember(record, request, winner) if winner else None
    return Tuning(record.name, request.device.name, tuple(timings), winner, refusals, path)


def _without_functions(record: Record, request: Request) -> list[Plan]:
    """An activation may hide how large the sums are, and so how far they may differ."""
    if all(request.settings[name] is None for name in record.functions):
        return []
    settings = {**request.settings, **dict.fromkeys(record.functions)}
    return [plan_untuned(record, request._replace(settings=settings))]


def _compile(rig: Rig, plans: Iterable[Plan], progress: Progress) -> None:
    """A program that fails does so again when its plan is bound."""
    programs = dict.fromkeys(launch.program for plan in plans for launch in plan.launches)
    pool = ThreadPoolExecutor(min(thread_count(), _MOST_COMPILERS))
    try:
        jobs = [pool.submit(rig.backend.function, program) for program in programs]
        for job in progress("compiling", jobs):
            wait([job])
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for them all


def _checker(
    references: Sequence[Array], sums: Sequence[Array], noise: float
) -> Callable[[Sequence[Array]], int]:
    least = max(map(comparison.largest, sums), default=0)
    bounds = [noise * max(comparison.largest(each), least) for each in references]
    return lambda results: sum(map(comparison.count_different, results, references, bounds))


def _medians(
    rig: Rig, runs: Mapping[Choice, Run], round_seconds: float, progress: Progress
) -> dict[Choice, float]:
    """The candidates take turns, since clocks drift."""
    affordable = int(_BUDGET_SECONDS / max(round_seconds, 1e-6))
    count = max(_LEAST_ROUNDS, min(affordable, _MOST_ROUNDS))
    rounds = [rig.meter.time([*runs.values()]) for _ in progress("timing", range(count))]
    return dict(zip(runs, map(median, zip(*rounds, strict=True)), strict=True))


def _remember(record: Record, request: Request, winner: Timing) -> Path | None:
    call, choice = naming.call_of(record, request), Choice(winner.variant, winner.tiling)
    winners(request.device)[naming.key_of(call)] = choice
    forget_all_calls()
    path = path_of(request.device)
    entry = {**call, **choice._asdict(), "microseconds": round(winner.seconds * 1e6, 1)}
    try:
        store.save(path, request.device.name, entry)
    except OSError as error:
        _warn(f"only this process will use the winner, since {path} cannot be written: {error}")
        return None
    return path


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
