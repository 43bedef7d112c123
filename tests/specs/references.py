"""What each map kernel should give, in NumPy's extended precision or in Python's integers."""

import operator

import mpmath
import numpy as np
from scipy import special

from tests.numerics import EXACT

PI = np.arccos(EXACT(-1))


def _special(name):
    """SciPy's f64 is not enough to judge f64, so small samples go through mpmath."""

    def one(x):
        if not abs(x) < 30:
            return getattr(special, name)(float(x))
        with mpmath.workprec(100):
            value = getattr(mpmath, name)(mpmath.mpf(np.format_float_scientific(x, 25)))
            return EXACT(mpmath.nstr(value, 25))

    def evaluate(x):
        if evaluate.is_precise:
            return np.array([one(value) for value in x], EXACT)
        return getattr(special, name)(x.astype(np.float64)).astype(EXACT)

    evaluate.is_precise = False
    return evaluate


erf, erfc = _special("erf"), _special("erfc")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(0, x)


def tanhshrink(x):
    """The subtraction would cancel even in extended precision, so small values use the series."""
    terms = [
        (1, 3),
        (-2, 15),
        (17, 315),
        (-62, 2835),
        (1382, 155925),
        (-21844, 6081075),
        (929569, 638512875),
    ]
    series = sum(EXACT(a) / b * x ** (2 * k + 3) for k, (a, b) in enumerate(terms))
    return np.where(abs(x) < 0.06, series, x - np.tanh(x))


def xlogy(a, b):
    return np.where((a == 0) & ~np.isnan(b), 0, a * np.log(b))


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def _reversed(function):
    return lambda a, b: function(b, a)


# Correctly rounded in the type that the kernel computes in.
ROUNDED_ONCE = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "ceil": np.ceil,
    "floor": np.floor,
    "trunc": np.trunc,
    "round": np.rint,
    "frac": lambda x: x - np.trunc(x),
    "square": np.square,
    "sqrt": np.sqrt,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "hardtanh": lambda x: np.clip(x, -1, 1),
    "hardshrink": lambda x: np.where(abs(x) <= 0.5, 0, x),
    "softshrink": lambda x: np.sign(x) * np.maximum(abs(x) - 0.5, 0),
    "threshold": lambda x, threshold, value: np.where(x <= threshold, value, x),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fma": lambda a, b, c: a * b + c,
    "remainder": np.remainder,
    "fmod": np.fmod,
    "copysign": np.copysign,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "clamp": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "where_nonzero": lambda cond, a, b: np.where(cond != 0, a, b),
    "scale": np.multiply,
    "rsub": _reversed(np.subtract),
    "rdiv": _reversed(np.divide),
    "rmodulo": _reversed(np.remainder),
}

# Within a few units in the last place.
FEW_ULPS = {
    **{
        name: getattr(np, name)
        for name in [
            "cbrt",
            "reciprocal",
            "exp",
            "exp2",
            "expm1",
            "log",
            "log2",
            "log10",
            "log1p",
            "hypot",
        ]
    },
    **{name + h: getattr(np, name + h) for name in ("sin", "cos", "tan") for h in ("", "h")},
    **{
        f"a{name}{h}": getattr(np, f"arc{name}{h}")
        for name in ("sin", "cos", "tan")
        for h in ("", "h")
    },
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": erf,
    "erfc": erfc,
    "deg2rad": lambda x: x * PI / 180,
    "rad2deg": lambda x: x * 180 / PI,
    "leaky_relu": lambda x: np.where(x > 0, x, x / 100),
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    "sigmoid": sigmoid,
    "logsigmoid": lambda x: -softplus(-x),
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: np.where(x > 20, x, softplus(x)),
    "mish": lambda x: x * np.tanh(softplus(x)),
    "elu": elu,
    "celu": elu,
    "selu": lambda x: EXACT("1.0507009873554804934") * elu(x, EXACT("1.6732632423543772848")),
    "softsign": lambda x: x / (1 + abs(x)),
    "tanhshrink": tanhshrink,
    "pow": np.power,
    "rpow": _reversed(np.power),
    "atan2": np.arctan2,
    "ratan2": _reversed(np.arctan2),
    "squared_difference": lambda a, b: (a - b) ** 2,
    "xlogy": xlogy,
    "rxlogy": _reversed(xlogy),
}

# As above, for inputs that are off by a few units: these round an argument before a steep function.
BACKWARD_STABLE = {
    "gelu": lambda x: x * (erfc(-x / np.sqrt(EXACT(2))) / 2),
    "gelu_tanh": lambda x: x * sigmoid(2 * np.sqrt(2 / PI) * (x + EXACT("0.044715") * x**3)),
}

# Judged on inputs of moderate size, within a few units of the terms that they add or round.
ON_MODERATE_INPUTS = {
    "swiglu": (
        lambda gate, up: gate * sigmoid(gate) * up,
        lambda gate, up: abs(gate * sigmoid(gate) * up),
    ),
    "lerp": (lambda a, b, w: a + w * (b - a), lambda a, b, w: (abs(a) + abs(b)) * (1 + abs(w))),
    "logaddexp": (
        np.logaddexp,
        lambda a, b: abs(np.maximum(a, b)) + softplus(-abs(a - b)) * (1 + abs(a - b)),
    ),
}

PREDICATES = {
    "isnan": np.isnan,
    "isinf": np.isinf,
    "isposinf": lambda x: x == np.inf,
    "isneginf": lambda x: x == -np.inf,
    "isfinite": np.isfinite,
    "is_zero": lambda x: x == 0,
    "is_nonzero": lambda x: x != 0,
    "is_positive": lambda x: x > 0,
    "is_negative": lambda x: x < 0,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}


def _truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def _power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0


def _remainder(a, b):
    return a % b if b else 0


# On Python's unbounded integers; the test wraps the results.
ON_INTEGERS = {
    **dict.fromkeys(("ceil", "floor", "trunc", "round"), operator.pos),
    **{name: getattr(operator, name) for name in ("neg", "abs", "add", "sub", "mul")},
    "sign": lambda x: (x > 0) - (x < 0),
    "square": lambda x: x * x,
    "bitwise_not": lambda x: not x if isinstance(x, bool) else ~x,
    "floor_divide": lambda a, b: a // b if b else 0,
    "trunc_divide": _truncated,
    "remainder": _remainder,
    "fmod": lambda a, b: a - b * _truncated(a, b) if b else 0,
    "pow": _power,
    "squared_difference": lambda a, b: (a - b) ** 2,
    "maximum": max,
    "minimum": min,
    "clamp": lambda x, low, high: min(max(x, low), high),
    "where_nonzero": lambda cond, a, b: a if cond else b,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift": lambda a, b: a << b if 0 <= b < 64 else 0,
    "bitwise_right_shift": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "scale": operator.mul,
    "rsub": _reversed(operator.sub),
    "rmodulo": _reversed(_remainder),
    "rpow": _reversed(_power),
}
