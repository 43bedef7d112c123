"""Describes an export in JSON, for build systems and for bindings in other languages."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from kernloom import __version__
from kernloom.generator.export.functions import Function
from kernloom.generator.export.layout import BANNER
from kernloom.generator.export.leading import Route
from kernloom.generator.export.outlines import Size
from kernloom.generator.export.parameters import Parameter
from kernloom.generator.export.units import Entries, entry_key
from kernloom.generator.output import Files
from kernloom.runtime.backends import nvrtc


def text(functions: Sequence[Function], entries: Entries, files: Files) -> str:
    described = {
        "version": 1,
        "kernloom": __version__,
        "nvrtc": ".".join(map(str, nvrtc.version())),
        "functions": [_function(function, entries) for function in functions],
        "files": {
            name: hashlib.sha256(each.encode() if isinstance(each, str) else each).hexdigest()
            for name, each in sorted(files.items())
        },
    }
    # The banner must be in the first line.
    return f'{{ "note": "{BANNER}",{json.dumps(described, indent=2)[1:]}\n'


def _function(function: Function, entries: Entries) -> dict[str, Any]:
    return {
        "name": function.name,
        "kernel": function.record.name,
        "dtype": function.dtype.name,
        "settings": function.settings,
        "takes_n": function.has_size,
        "parameters": list(map(_parameter, function.interface.parameters)),
        "plans": [_plan(function, route, entries) for route in function.routes],
    }


def _parameter(parameter: Parameter) -> dict[str, Any]:
    found: dict[str, Any] = {"name": parameter.name, "type": parameter.c_type}
    if view := parameter.view:
        shape, strides = (list(map(_size, sizes)) for sizes in (view.shape, view.strides))
        found |= {"dtype": view.dtype.name, "shape": shape, "strides": strides}
    return found


def _plan(function: Function, route: Route, entries: Entries) -> dict[str, Any]:
    launches = []
    for launch, _ in route.outline.steps:
        entry = entries[entry_key(function, route, launch.program)]
        launches.append(
            {
                "cubin": entry.module.cubin,
                "symbol": entry.symbol,
                "blocks": _size(launch.blocks),
                "threads": launch.threads,
                "cluster": launch.cluster,
                "shared_bytes": launch.shared_bytes,
            }
        )
    return {
        "arch": route.device.arch,
        "n": {"least": route.sizes[0], "most": route.sizes[-1], "step": route.sizes.step},
        "launches": launches,
    }


def _size(size: Size) -> int | str:
    return int(code) if (code := str(size)).isdecimal() else code
