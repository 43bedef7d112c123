"""Feature flags, as in Cargo: a flag turns on those that it implies, and none turns any off."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import filter as matching

from kernloom.generator import tables
from kernloom.generator.models import FamilySpec, GateSpec
from kernloom.runtime.dtypes import DTYPES
from kernloom.runtime.errors import FeatureError, suggest
from kernloom.runtime.patterns import attention_names
from kernloom.runtime.patterns.contract.pieces import IM2COL_FLAG, LOADERS, PIPELINES

# Every flag, and those that it implies directly.
Implications = Mapping[str, Sequence[str]]


def dtype_flag(dtype: str) -> str:
    return f"dtype-{dtype}"


def family_flag(family: str) -> str:
    return f"kernel-{family}"


def declared(families: Iterable[FamilySpec]) -> Implications:
    """The built-in families' flags always exist, so one selection serves any set of specs."""
    table = tables.features().implies
    flags: dict[str, list[str]] = {dtype_flag(dtype): [] for dtype in DTYPES}
    flags |= {family_flag(file.stem): [] for file in sorted(tables.BUILT_IN.glob("*.yaml"))}
    flags |= {each.flag: [] for each in PIPELINES.values() if each.flag}
    flags |= {each.flag: [] for each in LOADERS.values() if each.flag} | {IM2COL_FLAG: []}
    flags |= {flag: [] for flag in attention_names.FLAGS.values()}
    for family in families:
        for flag, implied in {
            family_flag(family.family): family.implies,
            **family.features,
        }.items():
            flags.setdefault(flag, []).extend(implied)
    names = [*flags, *table]
    for flag, patterns in table.items():
        implied = [
            name for pattern in patterns for name in matching(names, pattern) if name != flag
        ]
        flags.setdefault(flag, []).extend(implied)
    return flags


def resolve(implications: Implications, selection: str | Iterable[str] | None) -> frozenset[str]:
    """The flags that a selection turns on. A string separates them by spaces or commas."""
    table = tables.features()
    chosen = (
        selection.replace(",", " ").split() if isinstance(selection, str) else list(selection or ())
    )
    for flag in chosen:
        if flag not in implications:
            raise FeatureError(f"unknown feature flag '{flag}'; {suggest(flag, implications)}")
    flags = _closure(implications, chosen or table.default)
    if not any(dtype_flag(dtype) in flags for dtype in DTYPES):
        flags |= _closure(implications, [table.default_dtype])
    for pattern in table.all_unless_named:
        if not matching(flags, pattern):
            flags |= _closure(implications, matching(implications, pattern))
    return flags


def _closure(implications: Implications, start: Iterable[str]) -> frozenset[str]:
    flags: set[str] = set()
    pending = list(start)
    while pending:
        if (flag := pending.pop()) not in flags:
            flags.add(flag)
            pending += implications[flag]
    return frozenset(flags)


def remedy(gate: GateSpec, flags: frozenset[str], wanted: bool = True) -> str:
    """What to change in the selection so that the gate gives `wanted`."""
    if gate.flag:
        return f"{'add' if wanted else 'drop'} {gate.flag}"
    if gate.not_:
        return remedy(gate.not_, flags, not wanted)
    steps = [
        remedy(part, flags, wanted)
        for part in gate.all or gate.any or ()
        if part.holds(flags) != wanted
    ]
    needs_each = (gate.all is not None) == wanted
    if len(steps) <= 1:
        return steps[0] if steps else "change its `when`"
    return (" and " if needs_each else " or ").join(
        f"({s})" if s.count(" ") > 1 else s for s in steps
    )
