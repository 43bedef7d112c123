"""Recognises what a caller passes. A library is imported only once one of its arrays is seen."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from kernloom.runtime.arrays.kind import Key, Kind
from kernloom.runtime.dtypes import SPELLINGS, Category
from kernloom.runtime.plan import Number

Inspector = Callable[[Any], tuple[Key, Any]]

_ARRAY_CLASSES = {"numpy": "ndarray", "torch": "Tensor", "torch.fx": "Proxy", "cupy": "ndarray"}
_BOOL, _FLOAT = Number(Category.BOOL), Number(Category.FLOAT)


def kind_of(value: object) -> Kind | None:
    """None for a number or None. Anything unknown is foreign, and is refused there."""
    cls: type = type(value)
    return None if value is None else _kind_of_class(cls)


@lru_cache(maxsize=256)
def _kind_of_class(cls: type) -> Kind | None:
    if _number_category(cls) is not None:
        return None
    library = "foreign"
    for name, array_class in _ARRAY_CLASSES.items():
        if issubclass(cls, getattr(sys.modules.get(name), array_class, ())):
            library = name.partition(".")[0]
    if cls.__module__.partition(".")[0] in ("jax", "jaxlib") and hasattr(cls, "aval"):
        library = "jax"
    kind: Kind = import_module(f"{__name__}.{library}").KIND
    return kind


def _number_category(cls: type) -> Category | None:
    if issubclass(cls, np.generic):
        dtype = SPELLINGS.get(np.dtype(cls).name)
        return dtype.category if dtype else None
    if issubclass(cls, int):
        return Category.BOOL if cls is bool else Category.INTEGER
    return Category.FLOAT if issubclass(cls, float) else None


@lru_cache(maxsize=256)
def _integer(bits: int, negative: bool) -> Number:
    return Number(Category.INTEGER, -(1 << bits) if negative else (1 << bits) - 1)


def _inspect_integer(number: Any) -> tuple[Number, int]:
    """Integers that fit the same dtypes share a key."""
    value = int(number)
    return _integer((~value if value < 0 else value).bit_length(), value < 0), value


_NUMBER_INSPECTORS: dict[Category | None, Inspector] = {
    Category.BOOL: lambda number: (_BOOL, int(number)),
    Category.INTEGER: _inspect_integer,
    Category.FLOAT: lambda number: (_FLOAT, float(number)),
}


class _Inspectors(dict[type, Inspector]):
    def __missing__(self, cls: type) -> Inspector:
        kind = _kind_of_class(cls)
        inspector = self[cls] = kind.inspect if kind else _NUMBER_INSPECTORS[_number_category(cls)]
        return inspector


# For each class, what gives a value's key and what goes in its slot.
INSPECTORS = _Inspectors({type(None): lambda nothing: (None, 0)})
