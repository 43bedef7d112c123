"""`kernloom check`: what loading checks, and that each case is a call that can be planned."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from kernloom._load import module_of
from kernloom.generator import catalog
from kernloom.runtime.binding import plan_untuned
from kernloom.runtime.device import H100
from kernloom.runtime.dtypes import DTYPES
from kernloom.runtime.errors import KernloomError, SpecError
from kernloom.runtime.example_calls import request_of
from kernloom.runtime.inspection import record_of
from kernloom.runtime.records import Case


def check(paths: Iterable[Path]) -> catalog.Catalog:
    """Raises SpecError. A kernel that the default flags leave out has no plans to check."""
    specs = catalog.load(paths)
    kernels = vars(module_of(specs))
    for family in specs.families:
        for name in (each.name for each in family.kernels if each.name in kernels):
            for position, case in enumerate(record_of(kernels[name]).cases):
                if reason := _refusal(kernels[name], case):
                    path = ("kernels", name, "cases", position)
                    family.document.report(path, reason, "correct the case")
    if problems := [each for family in specs.families for each in family.document.problems]:
        raise SpecError(problems)
    return specs


def _refusal(kernel: Callable[..., Any], case: Case) -> str:
    """Why no dtype suits it. One is enough, as it is for `export`."""
    record, reasons = record_of(kernel), []
    for dtype in record.dtypes:
        try:
            plan_untuned(record, request_of(kernel, case, DTYPES[dtype], H100))
        except KernloomError as error:
            reasons.append(str(error))
        else:
            return ""
    return reasons[0]
