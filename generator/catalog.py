"""Loads a set of specs and checks it as a whole. What comes out is sound, and ready to render."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from kernloom.generator import documents, features, ruled, sources, tables
from kernloom.generator.body.calls import Library
from kernloom.generator.documents import Document, KeyPath
from kernloom.generator.kernels import Kernel, check_kernel
from kernloom.generator.models import FamilySpec, GateSpec, KernelSpec
from kernloom.generator.sources import Source
from kernloom.runtime.errors import SpecError, SpecProblem, suggest


@dataclass(frozen=True)
class Family:
    spec: FamilySpec
    kernels: Sequence[Kernel]
    document: Document


@dataclass(frozen=True)
class Catalog:
    families: Sequence[Family]
    implications: features.Implications
    texts: tuple[str, ...]  # of the files, as they were read


def load(paths: Iterable[Path]) -> Catalog:
    """Raises one SpecError with the problems of every file."""
    return _checked(*sources.read_all(paths))


def parse(texts: Iterable[str]) -> Catalog:
    """An earlier catalog again, from its `texts`."""
    parsed = (documents.parse(f"<spec {number}>", text) for number, text in enumerate(texts, 1))
    return _checked(list(map(sources.validated, parsed)), [])


def _checked(found: Sequence[Source], problems: list[SpecProblem]) -> Catalog:
    library = Library(_by_name(found), _built_in_library)
    implications = features.declared(source.family for source in found if source.family)
    _check_names(found)

    families = []
    for source in found:
        checked = [
            check_kernel(name, kernel, source.dtypes, library, source.document)
            for name, kernel in source.kernels.items()
            if kernel
        ]
        if source.family:
            _check_flags(source, source.family, implications)
            sound = [kernel for kernel in checked if kernel]
            ruled.check(source.family.family, sound, source, _built_in_library)
            families.append(Family(source.family, sound, source.document))
        problems += source.document.problems
    if problems:
        raise SpecError(problems)
    families = [replace(family, kernels=_with_helpers(family.kernels)) for family in families]
    families.sort(key=lambda family: family.spec.family)
    return Catalog(families, implications, tuple(source.document.text for source in found))


def _with_helpers(kernels: Sequence[Kernel]) -> list[Kernel]:
    by_name = {kernel.name: kernel for kernel in kernels}
    return [
        replace(kernel, helpers=[by_name[name] for name in kernel.spec.helpers])
        for kernel in kernels
    ]


@cache
def _built_in_library() -> Library:
    found, problems = sources.read_all([tables.BUILT_IN])
    if problems := problems + [problem for source in found for problem in source.document.problems]:
        raise SpecError(problems)
    return Library(_by_name(found), None)


def _by_name(found: Iterable[Source]) -> Mapping[str, KernelSpec | None]:
    return {
        public: kernel
        for source in found
        for name, kernel in source.kernels.items()
        for public in (name, *(kernel.aliases if kernel else ()))
    }


def _check_names(found: Sequence[Source]) -> None:
    """Families become modules of one package, and kernels its functions."""
    families: dict[str, Document] = {}
    for source in found:
        if (
            source.family
            and (first := families.setdefault(source.family.family, source.document))
            is not source.document
        ):
            source.document.report(
                ("family",), f"{first.file} has the same family", "rename one, or merge the files"
            )

    owners: dict[str, str] = {}
    for source in found:
        for name, kernel in source.kernels.items():
            for public in (name, *(kernel.aliases if kernel else ())):
                if public in owners:
                    source.document.report(
                        ("kernels", name),
                        f"'{public}' is already in {owners[public]}",
                        "rename one",
                    )
                elif families.get(public, source.document) is not source.document:
                    source.document.report(
                        ("kernels", name), f"'{public}' is another family's name", "rename one"
                    )
                owners[public] = source.document.file


def _check_flags(source: Source, family: FamilySpec, implications: features.Implications) -> None:
    gates: list[tuple[KeyPath, GateSpec | None]] = [(("when",), family.when)]
    for name, kernel in source.kernels.items():
        if kernel:
            gates.append((("kernels", name, "when"), kernel.when))
            gates += [
                (("kernels", name, "variants", v), spec.when) for v, spec in kernel.variants.items()
            ]
    mentions: list[tuple[KeyPath, Iterable[str]]] = [
        (path, gate.flags()) for path, gate in gates if gate
    ]
    mentions.append((("implies",), family.implies))
    mentions += [(("features", flag), implied) for flag, implied in family.features.items()]
    for path, flags in mentions:
        for flag in flags:
            if flag not in implications:
                hint = f"{suggest(flag, implications)} (new flags are declared under `features`)"
                source.document.report(path, f"unknown flag '{flag}'", hint)
