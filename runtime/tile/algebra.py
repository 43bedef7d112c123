"""What a contraction computes. folds.cuh has the monoids' code."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from math import inf
from typing import ClassVar


class Monoid(Enum):
    """How terms are folded. A tile's cells outside the space must count as the identity."""

    SUM = "sum"
    PROD = "prod"
    MAX = "max"
    MIN = "min"

    @property
    def identity(self) -> float:
        return {"sum": 0, "prod": 1, "max": -inf, "min": inf}[self.value]


@dataclass(frozen=True)
class Semiring:
    """A monoid over terms of two operands. Without an `operator`, a body says what the term is."""

    monoid: Monoid
    operator: str = ""

    SUM_PRODUCT: ClassVar[Semiring]
    MIN_PLUS: ClassVar[Semiring]
    MAX_PLUS: ClassVar[Semiring]


Semiring.SUM_PRODUCT = Semiring(Monoid.SUM, "*")
Semiring.MIN_PLUS = Semiring(Monoid.MIN, "+")
Semiring.MAX_PLUS = Semiring(Monoid.MAX, "+")
