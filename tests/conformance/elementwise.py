"""Adapters for elementwise maths, logic and activations."""

from functools import reduce

from tests.conformance.kernels import NotOffered

SAME_NAME = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor GeGLU Gelu
    HardSwish IsNaN Log Log1p Mish Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Sub Tan Tanh Where
"""
OTHER_NAME = {
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Clip": "clamp",
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
    "Not": "logical_not",
    "Or": "logical_or",
    "Xor": "logical_xor",
}


def direct(kernel):
    return lambda k, *inputs, **attributes: getattr(k, kernel)(*inputs, **attributes)


def variadic(kernel):
    return lambda k, x, *rest: reduce(getattr(k, kernel), rest, x) if rest else k.copy(x)


def with_constants(kernel, defaults=(), **own):
    """For a kernel with its `own` constants, where ONNX has attributes."""

    def adapter(k, *inputs, **attributes):
        if own | dict(defaults) | attributes != own:
            raise NotOffered("other constants in an activation")
        return getattr(k, kernel)(*inputs)

    return adapter


def bit_shift(k, a, b, *, direction):
    return {"LEFT": k.bitwise_left_shift, "RIGHT": k.bitwise_right_shift}[direction](a, b)


def bernoulli(k, p, *, dtype=None, seed=None):
    raise NotOffered("NumPy's random numbers")


def dropout(k, x, ratio=0.5, training_mode=False, *, seed=0):
    p = float(ratio) if training_mode else 0.0
    if p:
        raise NotOffered("NumPy's random numbers")
    return k.dropout(x, p, seed=seed), NotOffered("dropout's mask")


def is_inf(k, x, *, detect_negative=1, detect_positive=1):
    kernels = {(1, 1): k.isinf, (1, 0): k.isneginf, (0, 1): k.isposinf}
    return kernels[detect_negative, detect_positive](x)


def power(k, base, exponent):
    """ONNX's result has the dtype of the base, where kernloom's is promoted."""
    y = k.pow(base, exponent)
    return y if exponent.dtype == base.dtype else k.cast(y, base.dtype)


def shrink(k, x, *, lambd=0.5, bias=0.0):
    return {0: k.hardshrink, lambd: k.softshrink}[bias](x, lambd)


OPERATORS = {
    **{name: direct(name.lower()) for name in SAME_NAME.split()},
    **{name: direct(kernel) for name, kernel in OTHER_NAME.items()},
    "Bernoulli": bernoulli,
    "BitShift": bit_shift,
    "Div": lambda k, a, b: (k.trunc_divide if a.dtype.kind in "iu" else k.div)(a, b),
    "Dropout": dropout,
    "HardSigmoid": with_constants("hardsigmoid", {"alpha": 0.2}, alpha=1 / 6, beta=0.5),
    "IsInf": is_inf,
    "LeakyRelu": lambda k, x, alpha=0.01: k.leaky_relu(x, alpha),
    "Max": variadic("maximum"),
    "Min": variadic("minimum"),
    "Mod": lambda k, a, b, fmod=0: (k.fmod if fmod else k.remainder)(a, b),
    "Pow": power,
    "Selu": with_constants("selu"),
    "Shrink": shrink,
    "Sum": variadic("add"),
    "SwiGLU": with_constants("swiglu", alpha=1),
    "Swish": with_constants("silu", alpha=1),
    "ThresholdedRelu": lambda k, x, alpha=1.0: k.threshold(x, alpha, 0.0),
}
