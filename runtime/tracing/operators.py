"""The operators of a kernel: one that returns its results, and one that fills `out`.

A schema has no unions, and most arguments of a kernel are one. So every operator takes a call's
tensors, its numbers, and its form: a literal of the inputs and the settings, with a mark in the
place of each tensor and number.
"""

from __future__ import annotations

import hashlib
from ast import literal_eval
from collections.abc import Iterator
from functools import lru_cache, partial
from threading import Lock
from typing import Any

import torch

from kernloom import __version__
from kernloom.runtime.dtypes import as_dtype
from kernloom.runtime.functions import with_functions
from kernloom.runtime.kernel import Kernel, by_handle
from kernloom.runtime.quantized import Layout
from kernloom.runtime.tracing import fakes

# The marks in a form. No setting is bytes or a dict.
TENSOR, NUMBER = b"tensor", b"number"
KERNEL, LAYOUT, WIDE = "kernel", "layout", "wide"  # the keys of dicts
WIDE_BASE = 2**32  # an integer beyond an operator's i64, as a seed may be, goes as two digits

_ARGUMENTS = "Tensor[] tensors, Scalar[] numbers, str form"
_DIGEST_DIGITS = 12

_library = torch.library.Library("kernloom", "FRAGMENT")
_kernels: dict[str, Kernel] = {}  # by their operator's name; a graph may run at any time
_lock = Lock()


def declared(handle: str, forms: tuple[Any, Any], has_out: bool) -> tuple[str, str]:
    """The name of the operator for a call, and its `form`. Both hold in any process."""
    return _operator(by_handle[handle]) + "_into" * has_out, repr(_portable(forms))


def _portable(form: Any) -> Any:
    if isinstance(form, tuple):
        return tuple(map(_portable, form))
    if isinstance(form, dict) and KERNEL in form:
        return {KERNEL: _operator(by_handle[form[KERNEL]])}
    return form if isinstance(form, int | str | bytes | dict | None) else as_dtype(form).name


def _operator(kernel: Kernel) -> str:
    name = f"{kernel.record.name}_{_digest(kernel)}"
    with _lock:
        if name not in _kernels:
            _define(name, kernel)
            _kernels[name] = kernel
    return name


def _digest(kernel: Kernel) -> str:
    """Inductor's disk cache knows an operator by its name alone, so that says what it does."""
    record = kernel.record
    module = record.family._module
    texts = (
        __version__.encode(),
        module.loader.get_data(module.origin),
        record.family.source(record.name, record.pattern).encode(),
    )
    return hashlib.sha256(b"\0".join(texts)).hexdigest()[:_DIGEST_DIGITS]


def _define(name: str, kernel: Kernel) -> None:
    # A result's strides follow the inputs', so Inductor must not choose others than were traced.
    tags = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)
    for operator, signature, real, fake in (
        (name, f"({_ARGUMENTS}) -> Tensor[]", _run, _run_fake),
        (f"{name}_into", f"({_ARGUMENTS}, Tensor(a!)[] outs) -> ()", _fill, _fill_fake),
    ):
        _library.define(operator + signature, tags=tags)
        _library.impl(operator, partial(real, kernel), "CompositeExplicitAutograd")
        torch.library.register_fake(f"kernloom::{operator}", partial(fake, kernel), lib=_library)


def _run(kernel: Kernel, tensors: list[Any], numbers: list[Any], form: str) -> list[Any]:
    results = kernel.run(*_arguments(kernel, tensors, numbers, form), None)
    if isinstance(results, torch.Tensor):
        return [results]
    return list(getattr(results, "_codes_and_scales", results))


def _fill(
    kernel: Kernel, tensors: list[Any], numbers: list[Any], form: str, outs: list[Any]
) -> None:
    kernel.run(*_arguments(kernel, tensors, numbers, form), outs)


def _run_fake(kernel: Kernel, tensors: list[Any], numbers: list[Any], form: str) -> list[Any]:
    return fakes.results(kernel.record, *_arguments(kernel, tensors, numbers, form))


def _fill_fake(*arguments: Any) -> None:
    """It has no result, and the call checks its arguments when it runs."""


def _arguments(
    kernel: Kernel, tensors: list[Any], numbers: list[Any], form: str
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The inputs and the settings, as the wrapper would pass them."""
    inputs, settings = _filled(_parsed(form), {TENSOR: iter(tensors), NUMBER: iter(numbers)})
    return inputs, with_functions(kernel.record, settings)


_parsed = lru_cache(maxsize=4096)(literal_eval)


def _filled(form: tuple[Any, ...], marked: dict[bytes, Iterator[Any]]) -> tuple[Any, ...]:
    values = []
    for part in form:
        kind = type(part)
        if kind is bytes:
            part = next(marked[part])
        elif kind is tuple:
            part = _filled(part, marked)
        elif kind is dict and KERNEL in part:
            part = _kernels[part[KERNEL]].wrapper
        elif kind is dict and LAYOUT in part:
            part = Layout(*_filled(part[LAYOUT], marked))
        elif kind is dict:
            high, low = _filled(part[WIDE], marked)
            part = high * WIDE_BASE + low
        values.append(part)
    return tuple(values)
