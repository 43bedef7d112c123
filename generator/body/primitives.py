"""The one table of what a body can compute."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from kernloom.runtime.dtypes import Category

BOOL, INTEGER, FLOAT = Category.BOOL, Category.INTEGER, Category.FLOAT


class Primitive(NamedTuple):
    """An elementwise operation. Its arguments are promoted to one type, at least `lifts_to`."""

    name: str
    arity: int
    lifts_to: Category
    function: str = ""  # in C++
    # A C++ operator that does the same on floats, or on anything if there is no function.
    symbol: str = ""
    on_literals: Callable[..., Any] | None = None
    compares: bool = False
    refuses_floats: bool = False


class Fold(NamedTuple):
    """A monoid of folds.cuh."""

    name: str
    monoid: str  # with {} for its element type
    state_words: int  # of up to eight bytes
    accumulates: bool = False  # in the accumulator's type, not the element's
    lifts_to: Category = BOOL
    gives_index: bool = False
    needs_elements: bool = False
    takes_truth: bool = False
    repeats: bool = False


def _power(base: float, exponent: float) -> float:
    is_exact = isinstance(base, int) and isinstance(exponent, int) and 0 <= exponent <= 64
    return base**exponent if is_exact else math.pow(base, exponent)


def _table(*rows: Any) -> dict[str, Any]:
    return {row.name: row for row in rows}


OPERATORS: dict[str, Primitive] = _table(
    Primitive("+", 2, BOOL, "add", "+", operator.add),
    Primitive("-", 2, INTEGER, "subtract", "-", operator.sub),
    Primitive("*", 2, BOOL, "multiply", "*", operator.mul),
    Primitive("/", 2, FLOAT, "", "/", operator.truediv),
    Primitive("//", 2, INTEGER, "floor_divide", "", operator.floordiv),
    Primitive("%", 2, INTEGER, "floor_remainder", "", operator.mod),
    Primitive("**", 2, INTEGER, "power", "", _power),
    Primitive("negative", 1, INTEGER, "negate", "-", operator.neg),
    Primitive("&", 2, BOOL, "bit_and", "", operator.and_, refuses_floats=True),
    Primitive("|", 2, BOOL, "bit_or", "", operator.or_, refuses_floats=True),
    Primitive("^", 2, BOOL, "bit_xor", "", operator.xor, refuses_floats=True),
    Primitive(
        "~",
        1,
        BOOL,
        "bit_not",
        "",
        lambda n: not n if isinstance(n, bool) else ~n,
        refuses_floats=True,
    ),
    Primitive(
        "<<", 2, INTEGER, "shift_left", "", lambda n, by: n << min(by, 65), refuses_floats=True
    ),
    Primitive(">>", 2, INTEGER, "shift_right", "", operator.rshift, refuses_floats=True),
    Primitive("==", 2, BOOL, "", "==", operator.eq, compares=True),
    Primitive("!=", 2, BOOL, "", "!=", operator.ne, compares=True),
    Primitive("<", 2, BOOL, "", "<", operator.lt, compares=True),
    Primitive("<=", 2, BOOL, "", "<=", operator.le, compares=True),
    Primitive(">", 2, BOOL, "", ">", operator.gt, compares=True),
    Primitive(">=", 2, BOOL, "", ">=", operator.ge, compares=True),
    Primitive("not", 1, BOOL, "", "!", operator.not_),
)

_EXACT = [
    "sqrt",
    "rsqrt",
    "cbrt",
    "exp2",
    "log2",
    "log10",
    "erf",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
]
# See math_policies.cuh.
_CHEAP = ("reciprocal", "exp", "expm1", "log", "log1p", "tanh", "erfc", "normal_cdf")

FUNCTIONS: dict[str, Primitive] = _table(
    *(
        Primitive(name, 1, FLOAT, name, "", math.sqrt if name == "sqrt" else None)
        for name in _EXACT
    ),
    *(
        Primitive(name, 1, FLOAT, f"M::{name}", "", math.log if name == "log" else None)
        for name in _CHEAP
    ),
    *(Primitive(name, 2, FLOAT, name) for name in ("atan2", "hypot", "copysign")),
    Primitive("fma", 3, FLOAT, "fma"),
    Primitive("abs", 1, BOOL, "absolute", "", abs),
    Primitive("floor", 1, BOOL, "round_down"),
    Primitive("ceil", 1, BOOL, "round_up"),
    Primitive("trunc", 1, BOOL, "round_inward"),
    Primitive("round", 1, BOOL, "round_even"),
    Primitive("maximum", 2, BOOL, "maximum"),
    Primitive("minimum", 2, BOOL, "minimum"),
    Primitive("trunc_divide", 2, INTEGER, "trunc_divide"),
    Primitive("fmod", 2, INTEGER, "trunc_remainder"),
    OPERATORS["**"]._replace(name="pow"),
)

WHERE = Primitive("where", 3, BOOL, "where")

# Functions of a dtype.
LIMITS = ("largest", "lowest", "smallest_normal")
# Functions of a value and a dtype.
CONVERSIONS = ("next_up", "to_bits", "from_bits")

# From u32 to f32, whatever the kernel's dtype.
NORMAL_QUANTILE = Primitive("normal_quantile", 1, BOOL, "normal_quantile")

FOLDS: dict[str, Fold] = _table(
    Fold("sum", "Sum<{}>", 1, accumulates=True),
    Fold("prod", "Prod<{}>", 1, accumulates=True),
    Fold("mean", "Mean<{}>", 1, accumulates=True, lifts_to=FLOAT),
    Fold("squared_deviations", "SquaredDeviations<{}>", 3, accumulates=True, lifts_to=FLOAT),
    Fold("logsumexp", "LogSumExp<{}>", 2, accumulates=True, lifts_to=FLOAT),
    Fold("simplex_shift", "SimplexShift<{}>", 3, accumulates=True, lifts_to=FLOAT, repeats=True),
    Fold("max", "Max<{}>", 1, needs_elements=True),
    Fold("min", "Min<{}>", 1, needs_elements=True),
    Fold("argmax", "ArgMax<{}>", 2, gives_index=True, needs_elements=True),
    Fold("argmin", "ArgMin<{}>", 2, gives_index=True, needs_elements=True),
    Fold("any", "Max<{}>", 1, takes_truth=True),
    Fold("all", "Min<{}>", 1, takes_truth=True),
)

# What the builder makes of sum(exp(x - max(x))), which then needs no pass of its own.
SHIFTED_EXPONENTIALS = FOLDS["logsumexp"]._replace(name="sum", monoid="ShiftedExponentials<{}>")
# That sum less the maximum's own 1. Its log1p keeps the digits that the log of the sum would lose.
LESSER_EXPONENTIALS = FOLDS["logsumexp"]._replace(name="rest", monoid="LesserExponentials<{}>")

CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
