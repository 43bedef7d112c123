"""Finds spec files and validates each one's form, keeping whatever parts of it are sound."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernloom.generator import documents
from kernloom.generator.documents import Document
from kernloom.generator.models import FamilySpec, KernelSpec
from kernloom.generator.validation import known_part, validate
from kernloom.runtime.errors import SpecError, SpecProblem


@dataclass
class Source:
    """One file. A part that is None has a problem in `document`; the rest can be checked."""

    document: Document
    family: FamilySpec | None
    kernels: dict[str, KernelSpec | None]
    dtypes: Sequence[str] = ()  # the family's, unless they have a problem


def spec_files(path: Path) -> list[Path]:
    """A file, or a folder's YAML files without those that editors and systems hide there."""
    try:
        if not path.is_dir():
            return [path]
        files = sorted(
            file
            for file in path.iterdir()
            if file.suffix.lower() in (".yaml", ".yml") and file.name[0] not in ".~#"
        )
    except OSError as error:
        raise SpecError(
            [SpecProblem(str(path), 1, "", f"cannot be read: {error.strerror}", "check the path")]
        ) from None
    if not files:
        raise SpecError(
            [SpecProblem(str(path), 1, "", "the folder has no .yaml file", "check the path")]
        )
    return files


def read_all(paths: Iterable[Path]) -> tuple[list[Source], list[SpecProblem]]:
    """The sources, and the problems of files that gave none."""
    sources: list[Source] = []
    unreadable: list[SpecProblem] = []
    files: dict[str, Path] = {}
    for path in paths:
        try:
            files |= {os.path.realpath(file): file for file in spec_files(path)}
        except SpecError as error:
            unreadable += error.problems
    for file in files.values():
        try:
            sources.append(validated(documents.read(file)))
        except SpecError as error:
            unreadable += error.problems
    return sources, unreadable


def validated(document: Document) -> Source:
    data = document.root.value
    if not isinstance(data, dict):
        document.report(
            (), "a spec is a mapping", "start with `version: 1`, then family, dtypes and kernels"
        )
        return Source(document, None, {})
    if family := validate(FamilySpec, data, document):
        return Source(document, family, dict(family.kernels), family.dtypes)

    # Validating piece by piece finds the same problems again, so they go to a scratch document.
    scratch = Document(document.file, document.root)
    listed = data.get("kernels")
    kernels = {
        name: validate(KernelSpec, known_part(KernelSpec, kernel), scratch)
        for name, kernel in (listed.items() if isinstance(listed, dict) else ())
    }
    placeholder = {"kernel": {"pattern": "map", "inputs": ["x"], "body": "x"}}
    sound = {"version": 1, "family": "family", "dtypes": ["all"], "kernels": placeholder}
    head = {
        key: value
        for key, value in data.items()
        if key != "kernels" and validate(FamilySpec, {**sound, key: value}, scratch)
    }
    family = FamilySpec.model_validate({**sound, **head})
    return Source(
        document, family if "family" in head else None, kernels, family.dtypes * ("dtypes" in head)
    )
