"""The integer arithmetic of a spec's projections and sizes. It is parsed, and never run."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.tile.projection import Affine
from kernloom.runtime.tile.space import Axis

EXTENT = "extent"  # the input's own size along a projected dimension
MAX_INTEGER = 2**31 - 1

_LANGUAGE = "it has axes, integers, `size(axis)`, `extent`, names from `geometry`, and + - * //"


class ExpressionError(Exception):
    """Its arguments are a message and a suggestion."""


class Uses(NamedTuple):
    """The axes that an expression has."""

    axes: frozenset[str] = frozenset()
    divided: frozenset[str] = frozenset()  # those under a //
    sized: frozenset[str] = frozenset()  # whose size it takes


@lru_cache(maxsize=1024)
def _parse(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ExpressionError(f"{text[:40]!r} is not an expression", _LANGUAGE) from None


def names(text: str) -> set[str]:
    """Those of its axes and its numbers."""
    nodes = list(ast.walk(_parse(text)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


def uses(text: str, numbers: Collection[str]) -> Uses:
    """Checks that it is affine in its axes, which are the names other than `numbers`."""

    def visit(node: ast.expr) -> Uses:
        match node:
            case ast.Constant(value=n) if type(n) is int and n <= MAX_INTEGER:
                return Uses()
            case ast.Name(id=name):
                return Uses(frozenset([name]).difference(numbers))
            case ast.Call(func=ast.Name(id="size"), args=[ast.Name(id=axis)], keywords=[]):
                return Uses(sized=frozenset([axis]))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _combined(ast.Sub(), Uses(), visit(operand))
            case ast.BinOp(left=left, op=ast.Add() | ast.Sub() | ast.Mult() | ast.FloorDiv()):
                return _combined(node.op, visit(left), visit(node.right))
        raise ExpressionError(f"`{ast.unparse(node)[:40]}` is not supported here", _LANGUAGE)

    return visit(_parse(text))


def _combined(op: ast.operator, left: Uses, right: Uses) -> Uses:
    divides, multiplies = isinstance(op, ast.FloorDiv), isinstance(op, ast.Mult)
    if right.axes and (divides or (multiplies and left.axes)):
        raise ExpressionError(
            "a projection must be affine in its axes", "multiply or divide an axis only by a number"
        )
    if (left.divided and (divides or multiplies or right.divided)) or (
        right.divided and not isinstance(op, ast.Add)
    ):
        raise ExpressionError(
            "axes can be divided once, and the quotient can only be added to",
            "write it as (a * i + b) // d + c * r",
        )
    both = Uses(*map(frozenset.union, left, right))
    return both._replace(divided=both.axes) if divides else both


def evaluate(text: str, numbers: Mapping[str, int], sizes: Mapping[str, int]) -> Affine:
    """Of an expression that `uses` has accepted."""

    def visit(node: ast.expr) -> Affine:
        match node:
            case ast.Constant(value=int() as number):
                return Affine({}, number)
            case ast.Name(id=name):
                return Affine({}, numbers[name]) if name in numbers else Affine({Axis(name): 1})
            case ast.Call(args=[ast.Name(id=axis)]):
                return Affine({}, sizes[axis])
            case ast.UnaryOp(operand=operand):
                return visit(operand) * -1
        assert isinstance(node, ast.BinOp)
        left, right = visit(node.left), visit(node.right)
        if isinstance(node.op, ast.Mult):
            return right * left.offset if right.coefficients else left * right.offset
        if not isinstance(node.op, ast.FloorDiv):
            return left + (right if isinstance(node.op, ast.Add) else right * -1)
        if right.offset < 1:
            divisor = ast.unparse(node.right)
            raise ArgumentValueError(f"the divisor {divisor} must be positive, not {right.offset}")
        return left // right.offset

    return visit(_parse(text))
