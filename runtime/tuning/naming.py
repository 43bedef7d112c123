"""Names a call in a way that holds in any process. docs/tuning.md promises these names."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from kernloom.runtime.dtypes import as_dtype
from kernloom.runtime.errors import KernloomError
from kernloom.runtime.functions import BUILT_IN
from kernloom.runtime.layout import View, dense_view
from kernloom.runtime.plan import Argument, Request
from kernloom.runtime.records import Record

_DIGEST_DIGITS = 12


def call_of(record: Record, request: Request) -> dict[str, Any]:
    """Whatever is absent or off is left out, so that a kernel may gain optional arguments."""
    inputs = [_input(argument) for argument in request.inputs]
    while inputs and inputs[-1] is None:
        inputs.pop()
    given = {name: request.settings[name] for name in record.settings if name != "out"}
    settings = {name: _setting(value) for name, value in given.items()}
    return {
        "kernel": _kernel(record),
        "inputs": inputs,
        "settings": {
            name: value
            for name, value in settings.items()
            if value is not None and value is not False
        },
    }


def key_of(call: Mapping[str, Any]) -> str:
    return json.dumps([call["kernel"], call["inputs"], call["settings"]], sort_keys=True)


def _kernel(record: Record) -> str:
    """Users' kernels may share a name, so theirs also says what they compute."""
    if record.family._module.name.startswith(f"{BUILT_IN}."):
        return record.name
    code = record.family.source(record.name, record.pattern) + repr(record.contraction)
    return f"{record.name}@{hashlib.sha256(code.encode()).hexdigest()[:_DIGEST_DIGITS]}"


def _input(argument: Argument) -> str | None:
    if not isinstance(argument, View):
        return argument and "number"
    dtype, shape = argument.dtype, argument.shape
    words = [f"{dtype}{_listed(shape)}"]
    if (strides := argument.strides_in(shape)) != dense_view(dtype, shape).strides_in(shape):
        words.append(f"strides{_listed(strides)}")
    if argument.misalignment:
        words.append(f"offset[{argument.misalignment}]")
    return " ".join(words)


def _listed(numbers: Iterable[int]) -> str:
    return f"[{','.join(map(str, numbers))}]"


def _setting(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float):
        return value
    if hasattr(value, "_asdict"):  # a Quantized's layout
        return {name: _setting(part) for name, part in value._asdict().items()}
    if isinstance(value, tuple):
        return [_setting(part) for part in value]
    if kernel := getattr(value, "_kernel", None):
        return _kernel(kernel.record)
    with suppress(KernloomError):
        return as_dtype(value).name
    return str(value)
