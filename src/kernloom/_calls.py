"""The calls that `export` and `warm` prepare for: the specs' cases, or those of `--case`."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click
from tqdm import tqdm

import kernloom
from kernloom import _tune_arguments
from kernloom.generator import catalog, features, tables
from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import DTYPES, DType, as_dtype
from kernloom.runtime.errors import ArgumentValueError, FeatureError, KernloomError, suggest
from kernloom.runtime.example_calls import cases_of, request_of
from kernloom.runtime.inspection import record_of
from kernloom.runtime.intake import blaming
from kernloom.runtime.plan import Request
from kernloom.runtime.records import Case, Record

Kernels = Mapping[str, Callable[..., Any]]
Planned = TypeVar("Planned")

_CASE = click.Command(
    "--case",
    add_help_option=False,
    params=[
        click.Argument(["kernel"]),
        click.Argument(["shapes"], nargs=-1),
        click.Option(["--dtype"]),
        click.Option(["--set", "settings"], multiple=True),
    ],
)


class Call(NamedTuple):
    name: str  # of the kernel and the dtype, and numbered from their second case on
    record: Record
    dtype: DType
    request: Callable[[Device], Request]
    words: str | None  # of its `--case`


def selected(specs: Path | None, chosen: str | None) -> Kernels:
    """The kernels that the flags select, by their names and aliases."""
    modules = [kernloom.load(specs or tables.BUILT_IN, features=chosen)]
    if specs and (flags := _built_in_flags(specs, chosen or "")):
        modules.append(kernloom.load(tables.BUILT_IN, features=flags))
    names = Counter(name for module in modules for name in module.__all__)
    if not names:
        raise FeatureError("these features select no kernel; add a kernel-* flag or kernels-all")
    if twice := [name for name in names if names[name] > 1]:
        raise FeatureError(f"{specs} and a built-in family both have '{twice[0]}'; rename yours")
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def _built_in_flags(specs: Path, chosen: str) -> list[str]:
    """For the built-in families that are named beside a user's specs, if any are."""
    own = catalog.load([specs])
    families = {features.family_flag(path.stem) for path in tables.BUILT_IN.glob("*.yaml")}
    named = families & set(chosen.replace(",", " ").split())
    named -= {features.family_flag(family.spec.family) for family in own.families}
    shared = features.resolve(own.implications, chosen) & features.declared([]).keys()
    others = [flag for flag in shared if flag != "full" and not flag.startswith("kernel")]
    return [*named, *others] if named else []


def calls(
    kernels: Kernels, cases: Sequence[str], dtypes: Mapping[str, Sequence[str]]
) -> list[Call]:
    """Each case, in each of its kernel's `dtypes` unless it names one."""
    own = [name for name, kernel in kernels.items() if name == record_of(kernel).name]
    found, counts = [], Counter[str]()
    for words in cases or own:
        with blaming(f"--case '{words}'"):
            for call in _calls_of(words, kernels, dtypes):
                counts[call.name] += 1
                name = call.name + f"_{counts[call.name]}" * (counts[call.name] > 1)
                found.append(call._replace(name=name, words=words if cases else None))
    return found


def _calls_of(words: str, kernels: Kernels, dtypes: Mapping[str, Sequence[str]]) -> Iterator[Call]:
    try:
        given = _CASE.make_context("--case", shlex.split(words)).params
    except click.UsageError as error:
        raise ArgumentValueError(error.format_message()) from None
    except ValueError as error:
        raise ArgumentValueError(str(error)) from None
    if (name := given["kernel"]) not in kernels:
        raise ArgumentValueError(
            f"the features select no kernel '{name}'; {suggest(name, kernels)}"
        )
    kernel, offered = kernels[name], dtypes[name]
    record, described = record_of(kernel), (given["shapes"], given["settings"])
    requests: list[Callable[..., Request]] = (
        [partial(_tune_arguments.request, kernel, *described)]
        if any(described)
        else [partial(_own_request, kernel, case) for case in cases_of(record)]
    )
    for each in [as_dtype(given["dtype"]).name] if given["dtype"] else offered:
        if each not in offered:
            raise ArgumentValueError(f"the features select {name} only in {', '.join(offered)}")
        for request in requests:
            yield Call(
                f"{name}_{each}", record, DTYPES[each], partial(request, DTYPES[each]), words
            )


def _own_request(kernel: Callable[..., Any], case: Case, dtype: DType, device: Device) -> Request:
    """Where a case converts to a dtype that the flags left out, one that they select stands in."""
    record, request = record_of(kernel), request_of(kernel, case, dtype, device)
    stand_in = next((each for each in record.dtypes if each != dtype.name), dtype.name)
    chosen = (option.name for option in record.options if option.choices is None)
    changed = {name: stand_in for name in chosen if request.settings.get(name) in record.left_out}
    return request._replace(settings={**request.settings, **changed})


def dtypes_of(kernels: Kernels) -> dict[str, Sequence[str]]:
    return {name: record_of(kernel).dtypes for name, kernel in kernels.items()}


def planned(found: Iterable[Call], plan: Callable[[Call], Planned]) -> list[Planned]:
    """A spec's case that does not suit a dtype or a GPU is left out. A `--case` is an error."""
    plans, warnings = [], []
    for call in tqdm(found, "planning", leave=False, unit="", delay=1):
        try:
            plans.append(plan(call))
        except KernloomError as error:
            if call.words:
                raise ArgumentValueError(
                    f"--case '{call.words}' in {call.dtype}: {error}"
                ) from None
            warnings.append(f"warning: {call.name} is left out: {error}")
    for warning in warnings:
        click.echo(warning, err=True)
    if not plans:
        raise ArgumentValueError("no case could be planned; give one with --case")
    return plans
