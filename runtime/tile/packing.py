"""Operands that are stored as codes and scales, and decoded as they are loaded."""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd

from kernloom.runtime.checks import check_choice, integer

# Each format's bits, and its type in tile/codes.cuh.
_FORMATS = {
    "q8": (8, "IntegerCodes<8>"),
    "q4": (4, "IntegerCodes<4>"),
    "q2": (2, "IntegerCodes<2>"),
    "fp4": (4, "Fp4Codes"),
    "f8e4m3": (8, "Fp8Codes<f8e4m3>"),
    "f8e5m2": (8, "Fp8Codes<f8e5m2>"),
}


@dataclass(frozen=True)
class Packing:
    """Codes that are neighbours along the depth. A scale serves `across` by `along` of them."""

    format: str
    across: int
    along: int

    def __post_init__(self) -> None:
        check_choice("format", self.format, _FORMATS)
        integer("across", self.across, 1)
        integer("along", self.along, 1)

    @property
    def bits(self) -> int:
        return _FORMATS[self.format][0]

    @property
    def code(self) -> str:
        return _FORMATS[self.format][1]

    def span(self, run: int, depth: int) -> int:
        """If a depth is cut into runs, how many neighbours in each are sure to share a scale."""
        return run if self.along >= depth else gcd(run, self.along)
