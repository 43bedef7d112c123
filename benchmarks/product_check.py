"""Checks every element of a product against f64, in NumPy or in PyTorch.

The terms have random signs, so independent errors add up like the sum itself: in proportion to
`spread`, the root of the sum of the squared terms. A bound from the sum of their magnitudes would
be so wide that a lost term, or f32 run as tf32, would pass.
"""

from __future__ import annotations

from collections.abc import Callable
from math import sqrt
from operator import matmul
from typing import Any, NamedTuple

# With each error at its largest, a sum strays further in fewer than 1 of 10^7 elements (Hoeffding).
# Real errors are less than half as large.
_DEVIATIONS = 6


class Arithmetic(NamedTuple):
    """How a product may be computed."""

    eps: float = 2**-23  # the accumulator's
    truncates: bool = True  # as tensor cores do, at most once for 8 terms
    term_error: float = 0  # relative, of each term before it is added

    def noise(self, terms: int) -> float:
        """Relative to a partial sum. Roundings cancel each other; truncations do not."""
        return self.term_error + self.eps * max(sqrt(terms), self.truncates * terms / 8)


TENSOR_CORES = Arithmetic()
TRUE_F32 = Arithmetic(truncates=False)
TRUE_F64 = Arithmetic(2**-52, truncates=False)
INTEGERS = Arithmetic(0)
TF32 = Arithmetic(term_error=2 * 2**-10)  # both factors are cut to 10 bits
ROUNDED_WEIGHTS = Arithmetic(term_error=2**-8)  # a code times its scale, as bf16
FP8 = Arithmetic(term_error=sqrt(128) * 2**-13)  # a term is cut to 13 bits of a sum of 128


class Expected(NamedTuple):
    values: Any
    noise: Any  # for each element

    def check(self, result: Any, eps: float) -> None:
        """`result` is in f64 by now. Its own dtype, with this `eps`, allows one more unit."""
        if result.shape != self.values.shape:
            raise AssertionError(f"the shape is {result.shape}, not {self.values.shape}")
        error = abs(result - self.values)
        is_close = error <= self.noise + eps * abs(self.values)  # not for NaN
        if not is_close.all():
            raise AssertionError(
                f"{int((~is_close).sum()):,} elements are wrong, by up to {float(error.max()):.3g}"
            )


def product(a: Any, b: Any, arithmetic: Arithmetic) -> Expected:
    """Of f64 operands."""
    return bilinear(matmul, a, b, a.shape[-1], arithmetic)


def bilinear(
    function: Callable[[Any, Any], Any], a: Any, b: Any, terms: int, arithmetic: Arithmetic
) -> Expected:
    """Each element of `function` sums up to `terms` products, as a convolution's does."""
    spread = function(a * a, b * b) ** 0.5
    return Expected(function(a, b), _DEVIATIONS * arithmetic.noise(terms) * spread)
