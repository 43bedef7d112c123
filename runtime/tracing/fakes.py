"""A call's results without its memory: the kernel's own planner, stopped once it has declared them.

Planners only do arithmetic on sizes until then, so the sizes may be PyTorch's symbols. Each
comparison of one becomes a guard of the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

import torch

from kernloom.runtime import intake
from kernloom.runtime.arrays import INSPECTORS
from kernloom.runtime.binding import plan_untuned
from kernloom.runtime.device import FAST_CPU
from kernloom.runtime.dtypes import Category, as_dtype
from kernloom.runtime.errors import ArgumentTypeError
from kernloom.runtime.layout import View
from kernloom.runtime.plan import Argument, Number, Request
from kernloom.runtime.quantized import Layout
from kernloom.runtime.records import Record
from kernloom.runtime.tracing.sizes import for_planner, for_torch


class _Declared(Exception):
    """All the results are known."""


def results(record: Record, inputs: Sequence[Any], settings: tuple[Any, ...]) -> list[Any]:
    tensor = next((each for each in inputs if isinstance(each, torch.Tensor)), None)
    with intake.blaming(record.name):
        if tensor is None:
            raise ArgumentTypeError("at least one input must be an array")
        views = _views(record, tuple(map(_argument, inputs)), settings)
    return [
        torch.empty_strided(
            _each(for_torch, view.shape),
            _each(for_torch, view.strides),
            dtype=getattr(torch, view.dtype.library_name),
            device=tensor.device,
        )
        for view in views
    ]


def _views(record: Record, inputs: tuple[Argument, ...], settings: tuple[Any, ...]) -> list[View]:
    """Where a planner needs a value, as for `dim`, the graph is specialised for it.

    A mistake in the call fails every attempt, and the last reports it with the true sizes.
    """
    with suppress(Exception):
        return _declared(record, inputs, _each(_open_if_integer, settings))
    with suppress(Exception):
        return _declared(record, inputs, _each(_settled, settings))
    return _declared(record, _each(_settled, inputs), _each(_settled, settings))


def _declared(
    record: Record, inputs: tuple[Argument, ...], settings: tuple[Any, ...]
) -> list[View]:
    named = dict(zip(record.settings, settings, strict=True))
    count = record.result_count + bool(record.scoring and named["return_lse"])
    views: list[View] = []

    def collect(view: View) -> None:
        views.append(view)
        if len(views) == count:
            raise _Declared

    with suppress(_Declared):  # and so no result depends on the device
        plan_untuned(record, Request(inputs, named, None, FAST_CPU, on_result=collect))
    return views


def _argument(value: Any) -> Argument:
    if isinstance(value, torch.Tensor):
        shape, strides = _each(for_planner, (tuple(value.shape), value.stride()))
        steps = tuple(step if n > 1 else 0 for n, step in zip(shape, strides, strict=True))
        return View(as_dtype(value.dtype), shape, steps)
    if isinstance(value, torch.SymInt | torch.SymFloat):  # it is checked when the graph runs
        return Number(Category.INTEGER if isinstance(value, torch.SymInt) else Category.FLOAT)
    return cast(Argument, INSPECTORS[type(value)](value)[0])


def _each(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, View | Layout):
        return type(value)(*_each(convert, tuple(value)))
    return tuple(_each(convert, each) for each in value) if type(value) is tuple else convert(value)


def _settled(value: Any) -> Any:
    """What a symbol stands for in this call."""
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value


def _open_if_integer(value: Any) -> Any:
    """Inductor would settle a float anyway."""
    return for_planner(value) if isinstance(value, torch.SymInt) else _settled(value)
