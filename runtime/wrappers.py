"""All that generated Python uses of the runtime."""

from __future__ import annotations

from builtins import tuple as Tuple
from collections.abc import Callable, Mapping, Sequence
from math import inf, nan
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias, TypeVar, overload

import numpy as np

from kernloom.runtime.dtypes import TypeTerm
from kernloom.runtime.errors import MissingKernelError, suggest
from kernloom.runtime.functions import function_of
from kernloom.runtime.intake import arrays_of, layout_of
from kernloom.runtime.kernel import Kernel
from kernloom.runtime.records import (
    Case,
    Contraction,
    Demand,
    Derived,
    Family,
    Folds,
    Input,
    Option,
    Precision,
    Recipe,
    Record,
    Ruled,
    Scoring,
    Tiling,
)

if TYPE_CHECKING:
    from kernloom.runtime.quantized import Quantized

__all__ = [
    "Array",
    "Case",
    "Causal",
    "Contraction",
    "DTypeLike",
    "Demand",
    "Derived",
    "Dim",
    "Family",
    "Flag",
    "Folds",
    "Function",
    "Input",
    "Integer",
    "Kernel",
    "Number",
    "Option",
    "Precision",
    "Quantized",
    "Recipe",
    "Record",
    "Ruled",
    "Scoring",
    "Sequence",
    "Tiling",
    "Tuple",
    "TypeTerm",
    "Window",
    "arrays_of",
    "function_of",
    "inf",
    "layout_of",
    "missing_kernel_hook",
    "nan",
    "overload",
]

# Generated modules define `bool`, `tuple` and any other name that a spec likes, so their
# annotations come from here.
Array = TypeVar("Array")  # results are of the inputs' kind
Number: TypeAlias = float | np.number[Any] | np.bool_
Flag: TypeAlias = bool
Integer: TypeAlias = int
Dim: TypeAlias = int | Sequence[int] | None
DTypeLike: TypeAlias = object  # "f32", "float32", torch.float32 or np.float32
Causal: TypeAlias = bool | Literal["top_left", "bottom_right"]
Window: TypeAlias = Sequence[int | None] | None  # how far a query sees to its left and its right
Function: TypeAlias = Callable[..., Any] | str | None  # a map kernel of one input, or its name


def missing_kernel_hook(
    present: Sequence[str], left_out: Mapping[str, str]
) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`, which says how to get a kernel that the flags left out."""

    def __getattr__(name: str) -> NoReturn:
        if name in left_out:
            raise MissingKernelError(f"{name} was left out; {left_out[name]}")
        raise MissingKernelError(f"there is no kernel '{name}'; {suggest(name, present)}")

    return __getattr__
