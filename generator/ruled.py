"""Checks kernels that name a rule. Rules are private, so that they can change with the specs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from kernloom.generator import tables
from kernloom.generator.body import parser
from kernloom.generator.body.calls import Callee, Library
from kernloom.generator.documents import Document
from kernloom.generator.kernels import Kernel
from kernloom.generator.models import KernelSpec
from kernloom.generator.sources import Source
from kernloom.runtime import rules
from kernloom.runtime.errors import suggest

# What a rule does not depend on, so that a copy of a built-in spec may change it.
_FREE = ("doc", "body", "dtypes", "precision", "variants", "aliases", "when", "cases")


def check(
    family: str, kernels: Sequence[Kernel], source: Source, built_ins: Callable[[], Library]
) -> None:
    """`kernels` are those without other problems."""
    original_file, document = tables.BUILT_IN / f"{family}.yaml", source.document
    sound = {kernel.name: kernel for kernel in kernels}
    for name, spec in ((each.name, each.spec) for each in kernels):
        if not (spec.rule or spec.helpers):
            continue
        path = ("kernels", name, "rule" if spec.rule else "helpers")
        if Path(document.file) != original_file:
            original = built_ins().own(name) if original_file.exists() else None
            if not original or not original.kernel.rule:
                document.report(path, "only built-in kernels have rules and helpers", "remove it")
                continue
            for part in (name, *original.kernel.helpers):
                if part in sound and (built_in := original.library.own(part)):
                    _check_copy(sound[part], built_in, document)
        elif not rules.find(spec.rule):
            document.report(path, f"there is no rule {spec.rule!r}", "see runtime/rules")
        if missing := [each for each in spec.helpers if each not in source.kernels]:
            hint = suggest(missing[0], source.kernels)
            document.report(("kernels", name, "helpers"), f"unknown kernel '{missing[0]}'", hint)


def _check_copy(copy: Kernel, original: Callee, document: Document) -> None:
    given, wanted = _interface(copy.spec), _interface(original.kernel)
    for key in (key for key in wanted if given[key] != wanted[key]):
        message = f"its rule needs the built-in kernel's `{key}`"
        document.report(("kernels", copy.name, key), message, "change it back")
    count = len(parser.parse(original.name, original.kernel, {}, original.library).results)
    if len(copy.body.results) != count:
        message = "its rule needs as many results as the built-in kernel's body gives"
        document.report(("kernels", copy.name, "body"), message, f"return {count}")


def _interface(kernel: KernelSpec) -> dict[str, object]:
    """In order, which comparing mappings would ignore."""
    fields = {key: value for key, value in kernel if key not in _FREE}
    fields["params"] = [(name, p.dtype, p.default is None) for name, p in kernel.params.items()]
    return {key: [*v.items()] if isinstance(v, dict) else v for key, v in fields.items()}
