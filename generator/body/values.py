"""What a name in a body can stand for, besides a node, and what a condition tells of it."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from kernloom.generator.body.graph import BodyError, Node, Op


@dataclass(frozen=True)
class DTypeValue:
    base: str  # as in a TypeTerm


@dataclass(frozen=True)
class WordOption:
    name: str
    choices: tuple[str, ...]
    never_chosen: tuple[str, ...] = ()  # a callee's further choices, which its body may name


@dataclass(frozen=True)
class FunctionValue:
    name: str | None  # among the outermost kernel's `functions`; None leaves a value as it is


@dataclass(frozen=True)
class Maybe:
    """An optional input, in a place where it may be absent."""

    node: Node
    is_present: Node


@dataclass(frozen=True)
class Unusable:
    """A name that the branches of an `if` did not both give a number."""


@dataclass(frozen=True)
class Multiplied:
    """The queries, keys or values of an attention kernel."""


Value: TypeAlias = (
    Node
    | DTypeValue
    | WordOption
    | FunctionValue
    | Maybe
    | Unusable
    | Multiplied
    | str
    | tuple["Value", ...]
    | None
)
Scope: TypeAlias = Mapping[str, Value]


def shown(node: ast.AST) -> str:
    """A short quotation. Deep expressions are not printed, which would recurse."""
    if sum(1 for _ in ast.walk(node)) < 50:
        with suppress(ValueError):  # an integer of thousands of digits
            return ast.unparse(node).partition("\n")[0][:60]
    return "..."


def as_node(value: Value, text: str) -> Node:
    """The value, if it is a number. `text` is how the body wrote it."""
    if isinstance(value, Node):
        return value
    if isinstance(value, Maybe) or value is None:
        raise BodyError(f"`{text}` may be absent here", f"test `{text} is not None` first")
    if isinstance(value, Unusable):
        raise BodyError(
            f"`{text}` is not a number on every path to here", "assign it in both branches"
        )
    if isinstance(value, Multiplied):
        raise BodyError(f"only the pattern reads `{text}`", "use `score`, or a further input")
    if isinstance(value, tuple):
        raise BodyError(f"`{text}` gives {len(value)} values", "unpack them: `a, b = ...`")
    if isinstance(value, FunctionValue):
        raise BodyError(f"`{text}` is a function, not a number", f"call it: `{text}(value)`")
    if isinstance(value, DTypeValue):
        raise BodyError(f"`{text}` is a dtype, not a number", "use it in `cast(value, dtype)`")
    raise BodyError(
        f"`{text}` is a word, not a number", "compare an option with a word: `mode == 'fast'`"
    )


def pick(values: tuple[Value, ...], place: Node, text: str) -> Value:
    count = len(values)
    if (
        place.op is not Op.LITERAL
        or type(place.value) is not int
        or not -count <= place.value < count
    ):
        message = f"`{text}` gives {count} value{'s' * (count > 1)}"
        raise BodyError(message, f"pick one, from `{text}[0]` on")
    return values[place.value]


def as_dtype(value: Value, text: str) -> str:
    if not isinstance(value, DTypeValue):
        raise BodyError(
            f"`{text}` is not a dtype", "write one such as f32 or x.dtype, or name a dtype option"
        )
    return value.base
