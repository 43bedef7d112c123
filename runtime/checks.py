"""Checks of the arguments that are not arrays. Each error names the argument."""

from __future__ import annotations

from collections.abc import Collection
from math import prod
from numbers import Integral
from typing import Any, cast

from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError, suggest
from kernloom.runtime.layout import MAX_RANK, Shape

_MAX_BYTES = 1 << 48


class Symbol:
    """An integer that torch.compile leaves open, and that `int` would settle."""


def integer(name: str, value: Any, least: int | None = None) -> int:
    if not isinstance(value, (Integral, Symbol)) or isinstance(value, bool):
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r}")
    number = cast(int, value) if isinstance(value, Symbol) else int(value)
    if least is not None and number < least:
        raise ArgumentValueError(f"{name} must be at least {least}, but is {value}")
    return number


def integers(name: str, values: Any, least: int | None = None) -> Shape:
    """One integer, or a sequence of them."""
    each = values if isinstance(values, tuple | list) else (values,)
    return tuple(integer(name, value, least) for value in each)


def checked_shape(name: str, shape: Shape) -> Shape:
    if len(shape) > MAX_RANK:
        raise ArgumentValueError(f"{name} has {len(shape)} dimensions; the limit is {MAX_RANK}")
    return shape


def checked_size(shape: Shape, element_bytes: int) -> Shape:
    """Of a result."""
    if prod(filter(None, shape)) * element_bytes >= _MAX_BYTES:
        raise ArgumentValueError(f"a result of shape {shape} is too large")
    return shape


def check_flag(name: str, value: object) -> None:
    if value not in (False, True):
        raise ArgumentTypeError(f"{name} must be True or False, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):  # the value may not be hashable
        hint = suggest(value, map(str, choices))
        raise ArgumentValueError(f"{name}: {value!r} is not offered; {hint}")
