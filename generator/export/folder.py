"""The files of an export."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kernloom.generator.export import c, manifest
from kernloom.generator.export.functions import Function
from kernloom.generator.export.layout import BANNER, render
from kernloom.generator.export.units import Module, entries_of, entry_key
from kernloom.generator.output import Files, is_marked
from kernloom.runtime.dtypes import DTYPES
from kernloom.runtime.plan import Alarm


def files(
    functions: Sequence[Function], modules: Sequence[Module], compiled: Sequence[tuple[bytes, str]]
) -> Files:
    """By their paths. `compiled` has each module's cubin and PTX."""
    found: dict[str, str | bytes] = {}
    for module, (cubin, ptx) in zip(modules, compiled, strict=True):
        found[f"{module.stem}.cu"] = module.source
        found[module.cubin] = cubin
        found[module.cubin.removesuffix("cubin") + "ptx"] = f"// {BANNER}\n{ptx}"

    entries = entries_of(modules, functions)
    steps = [step for each in functions for route in each.routes for step in route.outline.steps]
    alarms = (slot for step in steps for slot in step.launch.slots if isinstance(slot, Alarm))
    context = {
        "c": c,
        "functions": functions,
        "modules": modules,
        "cubins": [cubin for cubin, _ in compiled],
        "entries": entries,
        "entry_key": entry_key,
        "alarms": list(dict.fromkeys(alarms)),
        "most_values": max(
            each.inputs + each.results + len(route.outline.workspaces)
            for each in functions
            for route in each.routes
        ),
        "most_argument_bytes": max((step.argument_bytes for step in steps), default=0),
        "capabilities": sorted({each.device.capability for f in functions for each in f.routes}),
    }
    for name in ("kernloom.h", "kernloom.c", "kernloom_cubins.h"):
        found[name] = render(f"{name}.j2", **context)
    return {**found, "manifest.json": manifest.text(functions, entries, found)}


def exported_files(folder: Path) -> set[str]:
    """What an earlier export left. A cubin cannot be marked, so its PTX answers for it."""
    kinds = (".cu", ".ptx")
    found = [path for dtype in DTYPES for path in folder.glob(f"{dtype}/*") if path.suffix in kinds]
    own = list(filter(is_marked, found))
    cubins = (path.with_suffix(".cubin") for path in own if path.suffix == ".ptx")
    return {path.relative_to(folder).as_posix() for path in (*own, *filter(Path.is_file, cubins))}
