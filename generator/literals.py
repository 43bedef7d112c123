"""Python source for plain data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any


class Code(str):
    """Source that stands for itself."""


def literal(value: Any) -> str:
    """Python source for plain data and the runtime's named tuples. Text stays text."""
    if isinstance(value, Code):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        return f"{'-' * (value < 0)}_rt.{abs(value)}"
    if isinstance(value, str):
        return f'"{value}"' if repr(value) == f"'{value}'" and '"' not in value else repr(value)
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
        )
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        fields = [
            f"{name}={literal(item)}"
            if name in defaults or isinstance(item, int)
            else literal(item)
            for name, item in value._asdict().items()
            if name not in defaults or item != defaults[name]
        ]
        return f"_rt.{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, tuple | list):
        return tuple_of([literal(item) for item in value])
    return repr(value)


def tuple_of(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"
