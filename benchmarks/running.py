"""Chooses the jobs, and runs one in this process."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import NamedTuple

import kernloom
from benchmarks import first_call
from benchmarks.results import Job, Result
from kernloom.generator.tables import BUILT_IN


class Selection(NamedTuple):
    """All that another process needs to list the same jobs."""

    on_gpu: bool
    features: str
    match: tuple[str, ...]
    seed: int

    def jobs(self) -> list[Job]:
        kl = kernloom.load(BUILT_IN, features=self.features) if self.features else kernloom
        if self.on_gpu:
            from benchmarks import gpu

            races = gpu.jobs(kl, self.seed)
        else:
            from benchmarks import cpu

            races = cpu.jobs(kl)
        return [
            job
            for job in (*races, *first_call.jobs(kl, self.on_gpu))
            if not self.match or any(word in job.name for word in self.match)
        ]


class Outcome(NamedTuple):
    result: Result | None = None
    error: str = ""
    trace: str = ""


def attempt(measure: Callable[[], Result | None]) -> Outcome:
    try:
        return Outcome(measure())
    except Exception as error:  # one broken case must not cost the others' results
        return Outcome(None, f"{type(error).__name__}: {error}", traceback.format_exc())
