"""Arithmetic on bounds that hold for every right answer. Nothing here uses kernloom.

Each step widens them by the error that the manual allows it. Where that leaves the outcome open,
as at a pole or in a comparison of near equals, the element is not `known`, and is not judged.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from tests.numerics import EXACT, computing, exact, is_float, round_to


class Bounds(NamedTuple):
    """-0 lies below 0. Both ends are NaN or neither is, and those of an integer are equal."""

    low: np.ndarray
    high: np.ndarray
    known: np.ndarray

    @property
    def is_point(self):
        return ((self.low == self.high) & ~self.spans_zero) | np.isnan(self.low)

    @property
    def spans_zero(self):
        return (np.signbit(self.low) != np.signbit(self.high)) & ~np.isnan(self.low)

    @property
    def magnitude(self):
        return np.maximum(abs(self.low), abs(self.high))

    def only(self, where):
        return self._replace(known=self.known & where)


def point(values, known=True):
    values = np.atleast_2d(np.asarray(values).astype(EXACT))
    return Bounds(values, values, np.atleast_2d(known))


def every(conditions):
    return np.all(np.broadcast_arrays(*conditions), axis=0)


def at_corners(function, args, through_zero=True):
    """Of a function that is monotone in each argument, at least on either side of zero."""
    ends = itertools.product(*((arg.low, arg.high) for arg in args))
    values = np.array(np.broadcast_arrays(*(function(*each) for each in ends)), EXACT)
    low, high, signs, nans = values.min(0), values.max(0), np.signbit(values), np.isnan(values)
    low = np.where((low == 0) & signs.any(0), -abs(low), low)
    high = np.where((high == 0) & ~signs.all(0), abs(high), high)
    spans_zero = ~every(~arg.spans_zero for arg in args)
    is_finite = every(~np.isinf(arg.magnitude) for arg in args)  # 0 * inf hides between corners
    is_monotone = ~spans_zero | (through_zero & (is_finite | (len(args) == 1)))
    known = every(arg.known for arg in args) & is_monotone & (nans.all(0) | ~nans.any(0))
    return Bounds(low, high, known)


def widened(bounds, error):
    low, high = (np.where(np.isfinite(end), error, 0) for end in bounds[:2])
    return Bounds(bounds.low - low, bounds.high + high, bounds.known)


def with_either_zero(bounds):
    low, high, known = bounds
    return Bounds(np.where(low == 0, -abs(low), low), np.where(high == 0, abs(high), high), known)


def outward(bounds, dtype):
    """To the grid that `dtype` computes on. It holds a value that was kept wider or fused, too."""
    grid = computing(dtype).dtype.type
    low, high = bounds.low.astype(grid), bounds.high.astype(grid)
    low = np.where(low > bounds.low, np.nextafter(low, grid(-np.inf)), low)
    high = np.where(high < bounds.high, np.nextafter(high, grid(np.inf)), high)
    return Bounds(low.astype(EXACT), high.astype(EXACT), bounds.known)


def as_integers(bounds):
    return np.frompyfunc(int, 1, 1)(np.where(bounds.known, bounds.low, 0))


def wrapped(integers, dtype, known):
    if dtype == np.bool_:
        return point(integers != 0, known)
    return point((integers % 2**64).astype(np.uint64).astype(dtype), known)


def settled(bounds):
    """Of what must be an integer or a bool."""
    known = bounds.known & (bounds.low == bounds.high)
    return point(np.where(known, bounds.low + 0, 0), known)


def truth(bounds):
    is_zero, lacks_zero = bounds.magnitude == 0, ~((bounds.low <= 0) & (bounds.high >= 0))
    return point(lacks_zero, bounds.known & (is_zero | lacks_zero))


def converted(bounds, source, target):
    """As a store does it."""
    if target == np.bool_:
        return truth(bounds)
    if is_float(target):
        return at_corners(lambda x: round_to(x, target), [bounds])
    if not is_float(source):
        return wrapped(as_integers(bounds), target, bounds.known)
    low, high = EXACT(np.iinfo(target).min), EXACT(np.iinfo(target).max)
    return settled(at_corners(lambda x: np.clip(np.trunc(np.nan_to_num(x)), low, high), [bounds]))


def selected(condition, yes, no):
    low, high, known = (np.where(condition.low != 0, a, b) for a, b in zip(yes, no, strict=True))
    return Bounds(low, high, known & condition.known)


def compared(symbol, a, b):
    if symbol in ("==", "!="):
        are_apart = ~((a.low <= b.high) & (b.low <= a.high))
        are_equal = (a.low == b.high) & (b.low == a.high)
        return point(are_apart == (symbol == "!="), a.known & b.known & (are_apart | are_equal))
    function = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}[symbol]
    one, other = function(a.low, b.high), function(a.high, b.low)
    return point(one, a.known & b.known & (one == other))


def _truncated(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1) if b else 0


def _integer_power(a, b):
    return pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0


ON_INTEGERS = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "pow": _integer_power,
    "negative": lambda a: -a,
    "&": lambda a, b: a & b,
    "|": lambda a, b: a | b,
    "^": lambda a, b: a ^ b,
    "~": lambda a: ~a,
    "<<": lambda a, b: a << b if 0 <= b < 64 else 0,
    ">>": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "trunc_divide": _truncated,
    "fmod": lambda a, b: a - b * _truncated(a, b) if b else 0,
    "abs": abs,
    "maximum": max,
    "minimum": min,
    **dict.fromkeys(("floor", "ceil", "trunc", "round"), int),
}


def on_integers(name, args, dtype):
    if name == "~" and dtype == np.bool_:
        return point(args[0].low == 0, args[0].known)
    results = np.frompyfunc(ON_INTEGERS[name], len(args), 1)(*map(as_integers, args))
    return wrapped(results, dtype, every(arg.known for arg in args))


def _in_f64(function):
    """Within an ulp or two of f64, which the units that are allowed leave room for."""
    return lambda x: np.frompyfunc(function, 1, 1)(x.astype(np.float64)).astype(EXACT)


CORRECTLY_ROUNDED = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "negative": np.negative,
    "fma": lambda a, b, c: a * b + c,
    "round": np.rint,
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil", "trunc", "sqrt")},
    **{name: getattr(np, name) for name in ("fmod", "copysign", "maximum", "minimum")},
}
APPROXIMATE = {
    "pow": np.power,
    "reciprocal": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _in_f64(math.erf),
    "erfc": _in_f64(math.erfc),
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "cbrt", "hypot")},
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
}
_CHEAP = ("reciprocal", "exp", "expm1", "log", "log1p", "tanh", "erfc")
_TURN_AT_ZERO = ("/", "reciprocal", "abs", "copysign", "pow", "hypot", "cosh", "atan2", "rsqrt")
_HAVE_A_DOMAIN = ("sqrt", "asin", "acos", "atanh")
_JUMP = ("//", "%", "fmod", "sin", "cos", "tan")


def on_floats(name, args, dtype, is_cheap=False):
    info = computing(dtype)
    if name == "trunc_divide":
        return on_floats("trunc", [on_floats("/", args, dtype)], dtype)
    if name == "fma":
        return on_floats("+", [on_floats("*", args[:2], dtype), args[2]], dtype)
    if name == "normal_cdf":
        scaled = on_floats("*", [args[0], outward(point(-np.sqrt(EXACT(0.5))), dtype)], dtype)
        return on_floats("*", [on_floats("erfc", [scaled], dtype, is_cheap), point(0.5)], dtype)

    function = CORRECTLY_ROUNDED.get(name) or APPROXIMATE[name]
    result = at_corners(function, args, name not in (*_TURN_AT_ZERO, *_HAVE_A_DOMAIN))
    first, last = args[0], args[-1]
    if name in ("sin", "cos"):  # no steeper than 1
        result = widened(result, first.high - first.low).only(first.magnitude != np.inf)
    elif name in _JUMP:
        result = result.only(first.is_point & last.is_point)
    if name == "pow":
        result = result.only((first.low > 0) | last.is_point)
        result = result.only(first.is_point | ~np.isnan(last.low))
    if name == "copysign":
        result = result.only(~np.isnan(last.low))
    if name in ("maximum", "minimum", "%"):
        result = with_either_zero(result)
    if name == "//":  # the quotient is rounded before it is made whole
        result = result.only(~(result.magnitude > 0.125 / info.eps))
    if name == "*" and dtype == np.float64:  # a fused product has more bits than EXACT
        is_short = every(end == end.astype(np.float32) for arg in args for end in arg[:2])
        result = _blurred(result, np.where(is_short, 0, np.finfo(EXACT).eps))
    if name in APPROXIMATE:
        relative = 1e-4 if is_cheap and name in _CHEAP and info.bits == 32 else 8 * info.eps
        result = widened(_blurred(result, relative), 1024 * EXACT(info.smallest_subnormal))
    return outward(result, dtype)


def _blurred(bounds, relative):
    down, up, (low, high, known) = 1 - EXACT(relative), 1 + EXACT(relative), bounds
    return Bounds(low * np.where(low < 0, up, down), high * np.where(high < 0, down, up), known)


def bits_of(bounds, dtype):
    """Of values that are on the dtype's grid."""
    stored = bounds.low.astype(np.float64) if is_float(dtype) else bounds.low
    known = bounds.known & bounds.is_point & ~np.isnan(bounds.low)
    return point(stored.astype(dtype).view(f"u{dtype.itemsize}"), known)


def from_bits(bounds, dtype):
    bits = as_integers(bounds) % 256**dtype.itemsize
    stored = bits.astype(f"u{dtype.itemsize}").view(dtype)
    return point(exact(stored), bounds.known)


def _along_rows(function, bounds):
    """Of a fold that rises with every element."""
    ends = (function(end, axis=-1, keepdims=True) for end in bounds[:2])
    return Bounds(*ends, bounds.known.all(-1, keepdims=True))


def _simplex_shift(x, axis, keepdims):
    sums = np.cumsum(-np.sort(-x, axis), axis)
    return np.max((sums - 1) / np.arange(1, x.shape[axis] + 1), axis, keepdims=keepdims)


def folded(name, terms, dtype):
    """`terms` has the whole shape, and `dtype` is the one that is accumulated in."""
    count, known = terms.low.shape[-1], terms.known.all(-1, keepdims=True)
    if name in ("max", "any", "min", "all"):
        result = _along_rows(np.max if name in ("max", "any") else np.min, terms)
        return with_either_zero(result) if is_float(dtype) else result
    if name in ("argmax", "argmin"):
        low, high = terms[:2] if name == "argmax" else (-terms.high, -terms.low)
        best, positions = low.argmax(-1, keepdims=True), np.arange(count)
        least = np.take_along_axis(low, best, -1)
        rivals = np.where(positions < best, high >= least, high > least) & (positions != best)
        return point(best, known & ~rivals.any(-1, keepdims=True))
    if not is_float(dtype):
        return wrapped(getattr(as_integers(terms), name)(-1, keepdims=True), dtype, known)
    result = outward(with_either_zero(_statistic(name, terms, dtype)), dtype)
    # Sums that could overflow on the way depend on their order.
    is_tame = terms.magnitude.sum(-1, keepdims=True) < np.sqrt(computing(dtype).max) / 4
    has_nan = np.isnan(terms.low).any(-1, keepdims=True)
    return result.only(known & (is_tame | (has_nan & np.isnan(result.low))))


def _statistic(name, terms, dtype):
    """With the textbook's worst error for any order of the terms."""
    info, sizes, count = computing(dtype), terms.magnitude, terms.low.shape[-1]
    drift, floor = (count + 16) * EXACT(info.eps), 1024 * EXACT(info.smallest_subnormal)
    total = sizes.sum(-1, keepdims=True)
    match name:
        case "sum":
            return widened(_along_rows(np.sum, terms), drift * total)
        case "mean":
            return widened(_along_rows(np.mean, terms), drift * total / count + floor)
        case "logsumexp":
            result = _along_rows(logsumexp, terms)
            return widened(result, drift * (1 + result.magnitude))
        case "simplex_shift":
            return widened(_along_rows(_simplex_shift, terms), drift * (total + 1))
        case "prod":
            product = point(1)
            for column in range(count):
                factor = Bounds(*(each[:, [column]] for each in terms))
                product = at_corners(np.multiply, [product, factor])
            most = np.maximum(sizes, 1).prod(-1, keepdims=True)
            error = drift * product.magnitude + floor * most
            return widened(product, error).only(~(most > info.max / 2))
    # The root of the squared deviations is a distance, so it moves no further than the terms do.
    root = np.sqrt(count * terms.low.var(-1, keepdims=True))
    play = np.sqrt(((terms.high - terms.low) ** 2).sum(-1, keepdims=True))
    bounds = Bounds(np.maximum(root - play, 0) ** 2, (root + play) ** 2, np.atleast_2d(True))
    return widened(bounds, drift * (sizes**2).sum(-1, keepdims=True) + floor)


def misses(result, bounds):
    """Where a result is certainly wrong. The bounds are on its dtype's grid."""
    got, (low, high, known) = exact(result), bounds
    return known & ~np.where(np.isnan(low), np.isnan(got), (low <= got) & (got <= high))
