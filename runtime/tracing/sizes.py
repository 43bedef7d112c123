"""PyTorch's symbolic integers, made to take all the arithmetic that planners do on Python's."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from kernloom.runtime.checks import Symbol


class Size(Symbol, torch.SymInt):  # type: ignore[misc]
    """It also has `divmod`, and takes a bool as 0 or 1. A comparison gives a bool, and a guard."""

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self


def for_planner(value: Any) -> Any:
    if isinstance(value, torch.SymBool):
        return bool(value)
    return Size(value.node) if isinstance(value, torch.SymInt) else value


def for_torch(value: Any) -> Any:
    if isinstance(value, bool):
        return int(value)
    return torch.SymInt(value.node) if isinstance(value, Size) else value


def _method(operation: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
    return lambda *operands: for_planner(operation(*map(for_torch, operands[::order])))


for _name in ("add", "sub", "mul", "floordiv", "mod"):
    setattr(Size, f"__{_name}__", _method(getattr(operator, _name)))
    setattr(Size, f"__r{_name}__", _method(getattr(operator, _name), -1))
for _name in ("neg", "abs", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Size, f"__{_name}__", _method(getattr(operator, _name)))
