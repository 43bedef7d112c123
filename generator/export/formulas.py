"""Finds the formula behind a number of a plan, from its values at many leading sizes.

Planners count with few operations: they multiply, round up to whole tiles, stop at a limit, cut the
tiles into bands, and prepare divisors. A formula is taken only if it gives every value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain, product
from math import floor, gcd

from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.operands import magic_and_shift

Values = Mapping[int, int]  # by the leading size, which ascends


@dataclass(frozen=True)
class Formula:
    code: str  # in C, of `n`
    at: Callable[[int], int] = field(compare=False)
    slope: Fraction | None = None  # if it is a multiple of `n * slope` rounded up

    def __str__(self) -> str:
        return self.code

    @property
    def operand(self) -> str:
        return f"({self})" if " " in self.code else self.code


def fit(columns: Sequence[Values]) -> list[Formula] | None:
    """A formula for each number, or None if one has none. A divisor is three in a row."""
    found = {n: each for n, values in enumerate(columns) if (each := _first(_own(values), values))}
    for candidates in (_limited, _banded):
        known = list(dict.fromkeys(found.values()))
        for n, values in enumerate(columns):
            divisor = _divisor(found, n)
            if n not in found and (
                each := _first(chain(divisor, candidates(values, known)), values)
            ):
                found[n] = each
    return [found[n] for n in range(len(columns))] if len(found) == len(columns) else None


def edges(formulas: Iterable[Formula], most: int) -> set[int]:
    """The sizes up to `most` at which a slope that is a little off would show first."""
    sizes = set()
    for slope in {each.slope for each in formulas if each.slope}:
        period = slope.denominator
        for rest in (0, pow(slope.numerator, -1, period)):
            sizes.add(most - (most - rest) % period)
    return sizes


def _first(candidates: Iterable[Formula], values: Values) -> Formula | None:
    fitting = (each for each in candidates if all(each.at(n) == v for n, v in values.items()))
    return next(fitting, None)


def _own(values: Values) -> Iterator[Formula]:
    """Those that need no other formula."""
    (first, start), *others = values.items()
    yield Formula(str(start), lambda n: start)
    last, end = others[-1]
    step = (end - start) // (last - first)
    base = start - step * first
    line = _times(Formula("n", lambda n: n, Fraction(1)), step)
    sign = "-" if base < 0 else "+"
    yield Formula(f"{line} {sign} {abs(base)}", lambda n: step * n + base) if base else line
    if start > 0:
        unit = gcd(*values.values())
        low = max(Fraction(value // unit - 1, n) for n, value in values.items())
        high = min(Fraction(value // unit, n) for n, value in values.items())
        if 0 <= low < high:
            yield _times(_tiles(_simplest(low, high)), unit)


def _limited(values: Values, known: Sequence[Formula]) -> Iterator[Formula]:
    (first, start), limit = next(iter(values.items())), max(values.values())
    for slope in sorted({Fraction(1), *(each.slope for each in known if each.slope)}):
        tiles = _tiles(slope)
        yield _at_most(_times(tiles, start // tiles.at(first)), limit)


def _banded(values: Values, known: Sequence[Formula]) -> Iterator[Formula]:
    """Whole bands, and what is left over."""
    peak = max(values, key=values.__getitem__)
    positive = [each for each in known if all(each.at(n) > 0 for n in values)]
    for whole, band in product((each for each in positive if each.slope), positive):
        yield _quotient(whole, band)
        if values[peak] > 0 and (unit := whole.at(peak) % band.at(peak) // values[peak]):
            yield _remainder(whole, band, unit)


def _divisor(found: Mapping[int, Formula], n: int) -> Iterator[Formula]:
    """As `Geometry.divisors` packs one, in signed words."""

    def shift(divisor: int) -> int:
        return magic_and_shift(divisor, 32)[1]

    def magic(divisor: int) -> int:
        word, _ = magic_and_shift(divisor, 32)
        return word - (word >> 31 << 32)

    if before := found.get(n - 1):
        yield Formula(f"magic_of({before})", lambda size: magic(before.at(size)))
    if earlier := found.get(n - 2):
        yield Formula(f"shift_of({earlier})", lambda size: shift(earlier.at(size)))


def _tiles(slope: Fraction) -> Formula:
    p, q = slope.as_integer_ratio()
    scaled = "n" if p == 1 else f"{p} * n"
    return Formula(
        f"ceil_div({scaled}, {q})" if q > 1 else scaled, lambda n: ceil_div(n * p, q), slope
    )


def _times(term: Formula, factor: int) -> Formula:
    if factor == 1:
        return term
    return Formula(f"{factor} * {term}", lambda n: factor * term.at(n), term.slope)


def _at_most(term: Formula, limit: int) -> Formula:
    return Formula(f"at_most({term}, {limit})", lambda n: min(term.at(n), limit))


def _quotient(whole: Formula, band: Formula) -> Formula:
    return Formula(f"{whole} / {band.operand}", lambda n: whole.at(n) // band.at(n))


def _remainder(whole: Formula, band: Formula, unit: int) -> Formula:
    code = f"{whole} % {band.operand}" + f" / {unit}" * (unit > 1)
    return Formula(code, lambda n: whole.at(n) % band.at(n) // unit)


def _simplest(low: Fraction, high: Fraction) -> Fraction:
    """The fraction with the least denominator that is above `low` and at most `high`."""

    def between(a: Fraction, b: Fraction) -> Fraction:
        whole = floor(a)
        if whole + 1 < b:
            return Fraction(whole + 1)
        if a == whole:
            return whole + Fraction(1, floor(1 / (b - whole)) + 1)
        return whole + 1 / between(1 / (b - whole), 1 / (a - whole))

    return min(high, between(low, high), key=lambda each: each.denominator)
