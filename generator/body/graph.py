"""A body as a typed, immutable graph. Equal nodes are one object, made after their arguments."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from kernloom.generator.body.primitives import WHERE, Fold, Primitive
from kernloom.runtime.dtypes import Category, TypeTerm


class Op(Enum):
    """The nodes that are neither primitives nor folds, and what their `value` is."""

    INPUT = "its name"
    LITERAL = "the number"
    OPTION = "the name of a bool or integer option"
    CHOSEN = "a word option's name, and the word that it is compared with"
    PRESENT = "an optional input's name"
    LIMIT = "the limit's name; the dtype is the node's type"
    COUNT = "nothing: it is the number of elements in a row"
    PROMOTE = "nothing: it converts to the node's type without loss of range"
    CAST = "nothing: it rounds to the node's type, as a store would"
    CONVERT = "the name of a function of a value and a dtype, and that dtype"
    CALL = "the name of one of the kernel's `functions`"
    SAME_DTYPE = "two dtypes"
    # Operands that the schedule derives, and passes in after the inputs.
    COORDINATE = "a dimension or an axis, or None for the position along `dim`"
    SIZE = "a dimension, or an axis"
    PHASE = "an axis that a projection divides"
    GEOMETRY = "its name, and which of the projected dimensions is meant"
    SCORE = "nothing: it is the scaled product of a query and a key"
    DRAW = "the number of its stream; its arguments are the seed and the offset"
    LOOKUP = "the name of the input that is read; its arguments are the index and any guard"
    # Only as a result.
    SCATTER = "the name of the input that is assigned into; its arguments are the value and index"


DERIVED = (Op.COORDINATE, Op.SIZE, Op.PHASE, Op.GEOMETRY, Op.SCORE, Op.DRAW, Op.LOOKUP)


@dataclass(frozen=True, eq=False)
class Node:
    op: Op | Primitive | Fold
    args: tuple[Node, ...]
    type: TypeTerm  # without bases, a literal that takes the type of what it meets
    value: Any
    number: int  # its place in the order of making
    varies: bool  # from element to element
    passes: int  # over the row, before it can be computed


@dataclass(frozen=True)
class Body:
    inputs: Mapping[str, Node]
    results: tuple[Node, ...]
    names: Mapping[Node, str]  # what the spec's assignments call them
    is_float: Callable[[TypeTerm], bool]  # in every call
    assertions: Mapping[Node, str]  # conditions, and the error if one fails
    draws: bool  # random numbers, so that its last inputs are the seed and the offset

    @cached_property
    def nodes(self) -> list[Node]:
        return reachable([*self.results, *self.assertions])

    @cached_property
    def operands(self) -> list[Node]:
        """What the functor is given: the inputs, then what is derived from them."""
        return [*self.inputs.values(), *(node for node in self.nodes if node.op in DERIVED)]

    @cached_property
    def common(self) -> list[Node]:
        """What the elements of a row, or of a map, have in common, to be computed once for them.

        The GPU's compiler would not always see that: it takes no two `asm` statements to be equal.
        """
        roots = [node for node in self.results if node.varies or not self.passes]
        own = reachable([*roots, *self.assertions], lambda node: node.varies and is_computed(node))
        shared = [node for node in own if not node.varies]
        worthwhile: set[Node] = set()
        varies_by_call: set[Node] = set()
        for node in self.nodes:
            if node.op is Op.INPUT or not varies_by_call.isdisjoint(node.args):
                varies_by_call.add(node)
            needs_row = isinstance(node.op, Fold) or node.op is Op.COUNT
            is_dear = node in varies_by_call and _is_dear(node)
            if needs_row or is_dear or not worthwhile.isdisjoint(node.args):
                worthwhile.add(node)
        return [node for node in shared if node in worthwhile]

    def slots_under(self, roots: Iterable[Node], known: Container[Node] = ()) -> list[int]:
        """The operands that are needed to compute `roots`, given the folds and what is `known`."""

        def enters(node: Node) -> bool:
            return not isinstance(node.op, Fold) and node not in known

        needed = {node for node in reachable(roots, enters) if node not in known}
        # The schedule derives an operand from others, whatever the functor knows.
        needed.update(reachable(node for node in needed if node.op in DERIVED))
        return [slot for slot, node in enumerate(self.operands) if node in needed]

    def indexes(self, name: str) -> bool:
        return any(node.op in (Op.LOOKUP, Op.SCATTER) and node.value == name for node in self.nodes)

    @property
    def only_moves(self) -> bool:
        """Whether values of T are only read, selected and written. Zero is zero in any dtype."""
        movers = (Op.INPUT, Op.LOOKUP, Op.SCATTER, WHERE)
        own = {node for node in self.nodes if "T" in node.type.bases}
        return bool(own) and all(
            node.type == TypeTerm(("T",))
            and (
                node.op in movers
                or (node.op is Op.LITERAL and repr(node.value) in ("0", "0.0", "False"))
            )
            if node in own
            else own.isdisjoint(node.args) and node.op not in (Op.SAME_DTYPE, Op.CONVERT)
            for node in self.nodes
        )

    @property
    def passes(self) -> list[list[Node]]:
        """The folds of each pass over a row."""
        folds = [node for node in self.nodes if isinstance(node.op, Fold)]
        count = max((fold.passes for fold in folds), default=0)
        return [[fold for fold in folds if fold.passes == number + 1] for number in range(count)]

    @property
    def ignores_integer_width(self) -> bool:
        """Whether an integer T is only compared, selected or converted, so a wider one would do."""
        if any(node.op is Op.SAME_DTYPE and "T" in node.value for node in self.nodes):
            return False
        own = [
            node for node in self.nodes if "T" in node.type.bases and not self.is_float(node.type)
        ]
        return all(
            node.op in (Op.INPUT, Op.LITERAL, Op.PROMOTE, WHERE)
            and node not in self.results
            # Beside i64, a u64 would turn signed.
            and not any(base == "u64" or base.startswith("?") for base in node.type.bases)
            for node in own
        )

    def only_compares(self, name: str) -> bool:
        users = [node for node in self.nodes if self.inputs[name] in node.args]
        compares = all(isinstance(user.op, Primitive) and user.op.compares for user in users)
        return bool(users) and compares and self.inputs[name] not in self.results


def is_computed(node: Node) -> bool:
    """Whether a functor works it out from its arguments, rather than being told."""
    return not isinstance(node.op, Fold) and node.op not in DERIVED


def _is_dear(node: Node) -> bool:
    """Whether it takes more than a step of arithmetic."""
    is_function = isinstance(node.op, Primitive) and node.op.lifts_to == Category.FLOAT
    return is_function or node.op is Op.CONVERT


def reachable(roots: Iterable[Node], enters: Callable[[Node], bool] = bool) -> list[Node]:
    """The nodes that `roots` depend on through those that it `enters`, each after its arguments."""
    seen: set[Node] = set()
    pending = list(roots)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if enters(node):
                pending += node.args
    return sorted(seen, key=lambda node: node.number)


class BodyError(Exception):
    """A mistake in a body. The parser fills in the line, counted from the body's first."""

    def __init__(self, message: str, suggestion: str) -> None:
        super().__init__(message)
        self.message, self.suggestion, self.line = message, suggestion, 0
