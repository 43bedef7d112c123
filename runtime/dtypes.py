"""The element types, their spellings, and how they promote."""

from __future__ import annotations

from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kernloom.runtime.errors import ArgumentTypeError, suggest


class Category(IntEnum):
    """A mix of categories takes the highest."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2


_SIGNIFICANT_BITS = {"f16": 11, "bf16": 8, "f32": 24, "f64": 53, "f8e4m3": 4, "f8e5m2": 3}


class DType:
    """An element type. There is one instance of each, so they compare by identity."""

    __slots__ = ("category", "library_name", "name", "size")

    def __init__(self, name: str, library_name: str, category: Category, size: int) -> None:
        self.name = name
        self.library_name = library_name  # what NumPy, ml_dtypes and PyTorch all call it
        self.category = category
        self.size = size

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """Dtypes are compared by identity, which a plan from another process must keep."""
        return _named, (self.name,)

    @property
    def is_float(self) -> bool:
        return self.category is Category.FLOAT

    @property
    def is_signed_integer(self) -> bool:
        return self.name[0] == "i"

    @property
    def is_minifloat(self) -> bool:
        return self.is_float and self.size < 4

    @property
    def compute(self) -> DType:
        """The type that arithmetic on this one is done in."""
        return F32 if self.is_minifloat else self

    @property
    def cpp(self) -> str:
        """The C++ type of a stored element."""
        return "b8" if self is BOOL else self.name

    @property
    def numpy(self) -> np.dtype[Any]:
        if self.is_minifloat and self is not F16:
            import ml_dtypes

            scalar_type: type[np.generic] = getattr(ml_dtypes, self.library_name)
            return np.dtype(scalar_type)
        return np.dtype(self.library_name)

    def holds(self, integer: int) -> bool:
        """Whether this type has the integer exactly, and every one between it and zero."""
        if self.is_float:
            return abs(integer) <= 1 << _SIGNIFICANT_BITS[self.name]
        bits = 1 if self is BOOL else 8 * self.size - self.is_signed_integer
        return (-(1 << bits) if self.is_signed_integer else 0) <= integer < 1 << bits


F16 = DType("f16", "float16", Category.FLOAT, 2)
BF16 = DType("bf16", "bfloat16", Category.FLOAT, 2)
F32 = DType("f32", "float32", Category.FLOAT, 4)
F64 = DType("f64", "float64", Category.FLOAT, 8)
F8E4M3 = DType("f8e4m3", "float8_e4m3fn", Category.FLOAT, 1)
F8E5M2 = DType("f8e5m2", "float8_e5m2", Category.FLOAT, 1)
SIGNED = {n: DType(f"i{8 * n}", f"int{8 * n}", Category.INTEGER, n) for n in (1, 2, 4, 8)}
UNSIGNED = {n: DType(f"u{8 * n}", f"uint{8 * n}", Category.INTEGER, n) for n in (1, 2, 4, 8)}
BOOL = DType("bool", "bool", Category.BOOL, 1)
I64 = SIGNED[8]
U64_INDEX = DType("u64_index", "uint64", Category.INTEGER, 8)  # saturates when read as i64
# A number that is read as the bits which an array of a float dtype would hold for it.
BITS_OF = {
    each: DType(f"BitsOf<{each}>", each.compute.library_name, Category.FLOAT, max(each.size, 4))
    for each in (F16, BF16, F32, F64, F8E4M3, F8E5M2)
}

DTYPES = {
    dtype.name: dtype
    for dtype in (F16, BF16, F32, F64, F8E4M3, F8E5M2, *SIGNED.values(), *UNSIGNED.values(), BOOL)
}
SPELLINGS = {
    **DTYPES,
    **{dtype.library_name: dtype for dtype in DTYPES.values()},
    "half": F16,
    "double": F64,
}

# What a value becomes when nothing but its category is known.
DEFAULTS = {Category.BOOL: BOOL, Category.INTEGER: I64, Category.FLOAT: F32}

# NumPy before 2.3 would pick a width for these.
_ABSTRACT_TYPES = (
    *(np.number, np.inexact, np.floating),
    *(np.integer, np.signedinteger, np.unsignedinteger),
)


def as_dtype(value: Any) -> DType:
    """The dtype that a name, or a NumPy, PyTorch, CuPy or JAX dtype, stands for."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str):
        name = value.lower()
    elif type(value).__module__ == "torch":
        name = str(value).removeprefix("torch.")
    elif isinstance(value, type) and value in _ABSTRACT_TYPES:
        name = value.__name__
    elif isinstance(value, type | np.dtype):
        try:
            name = np.dtype(value).name
        except TypeError:
            name = getattr(value, "__name__", "")
    else:
        raise ArgumentTypeError(f"expected a dtype such as 'f32', got {value!r}")
    if name not in SPELLINGS:
        raise ArgumentTypeError(f"unsupported dtype '{name}'; {suggest(name, DTYPES)}")
    return SPELLINGS[name]


def common(a: DType, b: DType) -> DType:
    """Promotion inside a body, which has an answer for every pair. types.cuh mirrors it."""
    if a is b or a.category is not b.category:
        return max(a, b, key=lambda dtype: dtype.category)
    if a.is_float:
        return F64 if F64 in (a, b) else F32
    if a.is_signed_integer == b.is_signed_integer:
        return max(a, b, key=lambda dtype: dtype.size)
    signed, unsigned = (a, b) if a.is_signed_integer else (b, a)
    return SIGNED[min(8, max(signed.size, 2 * unsigned.size))]


def promote(a: DType, b: DType) -> DType:
    """Promotion of two inputs, refusing the pairs that PyTorch refuses."""
    pair = (a, b)
    has_f8 = F8E4M3 in pair or F8E5M2 in pair
    has_wide_unsigned = any(dtype.name in ("u16", "u32", "u64") for dtype in pair)
    if a is not b and (has_f8 or (has_wide_unsigned and not a.is_float and not b.is_float)):
        raise ArgumentTypeError(f"{a} and {b} have no common dtype; convert one with `cast`")
    return common(a, b)


class TypeTerm(NamedTuple):
    """The type of a value in a body, before the call's dtypes are known.

    It is the promotion of `bases`, lifted to the category `at_least`. A base is a dtype's name or a
    variable: `T` (the promoted inputs), `A` (the accumulator), `I` (indices), or an option's name
    after `?`. Parts that were `lifted` before they met the rest count too: for integers, `x / 2` is
    f32 even beside an f16.
    """

    bases: tuple[str, ...]
    at_least: int = Category.BOOL
    lifted: tuple[TypeTerm, ...] = ()

    def resolve(self, variables: dict[str, DType]) -> DType:
        dtype = reduce(common, (variables.get(base) or DTYPES[base] for base in self.bases), BOOL)
        for part in self.lifted:
            dtype = common(dtype, part.resolve(variables))
        return dtype if dtype.category >= self.at_least else DEFAULTS[Category(self.at_least)]


def _named(name: str) -> DType:
    return DTYPES.get(name) or {each.name: each for each in (U64_INDEX, *BITS_OF.values())}[name]
