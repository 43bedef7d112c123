"""Makes a graph's nodes, and gives each its type.

Types promote as PyTorch's do. A literal takes the type of what it meets, and a number that meets
nothing of its category takes the kernel's dtype, T.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

from kernloom.generator import tables
from kernloom.generator.body.graph import BodyError, Node, Op
from kernloom.generator.body.primitives import (
    FOLDS,
    FUNCTIONS,
    LESSER_EXPONENTIALS,
    OPERATORS,
    SHIFTED_EXPONENTIALS,
    WHERE,
    Fold,
    Primitive,
)
from kernloom.runtime.dtypes import (
    BOOL,
    DTYPES,
    F64,
    I64,
    UNSIGNED,
    Category,
    DType,
    TypeTerm,
    common,
)

TRUTH = TypeTerm(("bool",))
INDEX = TypeTerm(("I",))
KERNEL_TYPE = TypeTerm(("T",))
ACCUMULATOR = TypeTerm(("A",))

_LARGEST_MULTIPLIED_POWER = 4


def category_of(number: float) -> Category:
    return {bool: Category.BOOL, int: Category.INTEGER, float: Category.FLOAT}[type(number)]


def _may_outweigh(part: TypeTerm, bases: Iterable[str]) -> bool:
    """Whether the f32 or i64 that `part` can be lifted to is wider than some base that it meets."""
    own = {*part.bases, "T", "A"} if {"T", "A"} & {*part.bases} else {*part.bases}
    return bool(own) and not {*bases} <= {*own, "I", "i64", "f32", "f64"}


class Builder:
    def __init__(self, accumulators: Mapping[str, str], takes_acc: bool = True) -> None:
        """`accumulators` has an entry for each of the kernel's dtypes."""
        self._accumulators = accumulators
        self._nodes: dict[tuple[Any, ...], Node] = {}
        # The lowest category that each variable may have. `acc=` may name any number type.
        floats_only = not takes_acc and all(DTYPES[name].is_float for name in accumulators.values())
        self._floors = {
            "T": min((DTYPES[name].category for name in accumulators), default=Category.FLOAT),
            "A": Category.FLOAT if floats_only else Category.INTEGER,
            "I": Category.INTEGER,
            **{name: dtype.category for name, dtype in DTYPES.items()},
        }

    def node(
        self,
        op: Op | Primitive | Fold,
        term: TypeTerm,
        *args: Node,
        value: Any = None,
        varies: bool = False,
    ) -> Node:
        key = (op, term, args, repr(value))
        if key not in self._nodes:
            is_fold = isinstance(op, Fold)
            varies = not is_fold and (varies or any(arg.varies for arg in args))
            passes = max((arg.passes for arg in args), default=0) + is_fold
            self._nodes[key] = Node(op, args, term, value, len(self._nodes), varies, passes)
        return self._nodes[key]

    def literal(self, number: float) -> Node:
        if isinstance(number, int) and not -(2**63) <= number < 2**64:
            raise BodyError("an integer does not fit in 64 bits", "write it as a float")
        return self.node(Op.LITERAL, TypeTerm((), category_of(number)), value=number)

    def apply(self, primitive: Primitive, *args: Node) -> Node:
        if primitive.on_literals and all(not arg.type.bases for arg in args):
            try:
                return self.literal(primitive.on_literals(*(arg.value for arg in args)))
            except (ArithmeticError, ValueError, TypeError) as error:
                raise BodyError(
                    f"`{primitive.name}` fails on these constants: {error}", "correct them"
                ) from None
        term = self.join((arg.type for arg in args), primitive.lifts_to)
        if primitive.function == "power" and (product := self._small_power(args[0], args[1], term)):
            return product
        if primitive is FUNCTIONS["log"] and (total := args[0]).op is SHIFTED_EXPONENTIALS:
            rest = self.node(LESSER_EXPONENTIALS, total.type, *total.args, value=total.value)
            return self.apply(FUNCTIONS["log1p"], rest)
        if primitive.refuses_floats:
            self._refuse_floats(primitive, term)
        promoted = (self.promote(arg, term) for arg in args)
        return self.node(primitive, TRUTH if primitive.compares else term, *promoted)

    def truth(self, node: Node) -> Node:
        if node.op is Op.LITERAL:
            return self.literal(bool(node.value))
        return node if node.type == TRUTH else self.node(Op.CAST, TRUTH, node)

    def negated(self, condition: Node) -> Node:
        is_negation = condition.op is OPERATORS["not"]
        return condition.args[0] if is_negation else self.apply(OPERATORS["not"], condition)

    def both(self, a: Node, b: Node) -> Node:
        for known, other in ((a, b), (b, a)):
            if known.op is Op.LITERAL:
                return other if known.value else known
        return self.apply(OPERATORS["&"], a, b)

    def where(self, condition: Node, yes: Node, no: Node) -> Node:
        condition = self.truth(condition)
        if condition.op is Op.LITERAL or yes is no:
            return yes if condition.value else no
        term = self.join((yes.type, no.type))
        return self.node(WHERE, term, condition, self.promote(yes, term), self.promote(no, term))

    def cast(self, node: Node, base: str) -> Node:
        # A number that stands for an input of 16 or 8 bits keeps f32's precision.
        is_narrow = base in DTYPES and DTYPES[base].is_minifloat
        is_rounded = node.op is Op.CAST or (node.op is Op.INPUT and not is_narrow) or base == "bool"
        if node.type == TypeTerm((base,)) and is_rounded and base != "T":
            return node
        return self.node(Op.CAST, TypeTerm((base,)), self._exact(node))

    def limit(self, name: str, base: str) -> Node:
        term = TypeTerm((base,))
        if name == "smallest_normal" and not self.is_float(term):
            raise BodyError("`smallest_normal` needs a float dtype", "narrow `dtypes` to floats")
        return self.node(Op.LIMIT, term, value=name)

    def fold(self, name: str, operand: Node) -> Node:
        fold = FOLDS[name]
        operand = self.settle(self.truth(operand) if fold.takes_truth else operand)
        if name == "sum" and (shifted := self._shifted_by_its_maximum(operand)):
            fold, operand = SHIFTED_EXPONENTIALS, shifted
        element = self._accumulator_of(operand.type) if fold.accumulates else operand.type
        result = INDEX if fold.gives_index else self.join([element], fold.lifts_to)
        return self.node(fold, result, operand, value=element)

    def convert(self, name: str, node: Node, base: str) -> Node:
        term = TypeTerm((base,))
        if name == "next_up" and not base.startswith("?") and not self.is_float(term):
            raise BodyError("`next_up` needs a float dtype", "narrow `dtypes` to floats")
        if name != "next_up" and (base not in DTYPES or base == "bool"):
            raise BodyError(f"`{name}` needs a fixed dtype of numbers", "name one, such as f32")
        if name == "from_bits":
            node = self.whole("the bits", node)
        elif name == "to_bits":
            term = TypeTerm((UNSIGNED[DTYPES[base].size].name,))
        return self.node(Op.CONVERT, term, self._exact(node), value=(name, base))

    def same_dtype(self, a: str, b: str) -> Node:
        if a == b or (a in DTYPES and b in DTYPES):
            return self.literal(a == b)
        return self.node(Op.SAME_DTYPE, TRUTH, value=(a, b))

    def whole(self, what: str, node: Node) -> Node:
        """An integer, in every call."""
        node = self._exact(node)
        for name, dtype in self._instances(node.type):
            if dtype.is_float:
                raise BodyError(
                    f"{what} must be an integer, but is {dtype} when the inputs are {name}",
                    "give the input a dtype, as in `[x, index: integers]`, or `cast` it",
                )
        return node

    def settle(self, node: Node) -> Node:
        """Gives a bare literal a type."""
        return self.promote(node, self.join([node.type]))

    def promote(self, node: Node, term: TypeTerm) -> Node:
        if node.type == term:
            return node
        if node.type.bases:
            return self.node(Op.PROMOTE, term, node)
        self.check_fits(node.value, term)
        return self.node(Op.LITERAL, term, value=node.value)

    def join(self, terms: Iterable[TypeTerm], at_least: int = Category.BOOL) -> TypeTerm:
        """The simplest term for the promotion of `terms`."""
        bases: set[str] = set()
        parts: set[TypeTerm] = set()
        for term in terms:
            bases.update(term.bases)
            parts.update(term.lifted, [TypeTerm(term.bases, term.at_least)])
            at_least = max(at_least, term.at_least)
        fixed = reduce(common, (DTYPES[base] for base in bases if base in DTYPES), BOOL)
        variables = {base for base in bases if base not in DTYPES}
        own_category = max(fixed.category, Category.INTEGER if "I" in variables else Category.BOOL)
        if variables <= {"I"} and own_category < at_least:
            variables.add("T")
        # Integers have no say in a float's type.
        if Category.FLOAT in (at_least, self._floor(bases)):
            variables.discard("I")
            fixed = fixed if fixed.is_float else BOOL
        joined = (*sorted(variables), *([fixed.name] if fixed is not BOOL or not variables else []))
        floor = self._floor(joined)
        lifted = (part for part in parts if part.at_least >= max(floor, at_least, Category.INTEGER))
        kept = tuple(sorted(part for part in lifted if _may_outweigh(part, joined)))
        return TypeTerm(joined, int(at_least) if floor < at_least else 0, kept)

    def is_float(self, term: TypeTerm) -> bool:
        return max(self._floor(term.bases), term.at_least) == Category.FLOAT

    def check_fits(self, number: float, term: TypeTerm) -> None:
        for name, dtype in self._instances(term):
            if not dtype.is_float and (isinstance(number, float) or not dtype.holds(number)):
                because = (
                    f", which it meets when the inputs are {name}"
                    if term.bases != (dtype.name,)
                    else ""
                )
                raise BodyError(
                    f"{number} does not fit in {dtype}{because}", "`cast` first, or narrow `dtypes`"
                )

    def _exact(self, node: Node) -> Node:
        """Gives a bare literal a type that holds it."""
        if node.type.bases:
            return node
        base = "f64" if isinstance(node.value, float) else "u64" if node.value >= 2**63 else "i64"
        return self.promote(node, TypeTerm((base,)))

    def _shifted_by_its_maximum(self, node: Node) -> Node | None:
        """x, if the node is exp(x - max(x))."""
        if node.op is not FUNCTIONS["exp"] or node.args[0].op is not OPERATORS["-"]:
            return None
        x, shift = node.args[0].args
        return x if shift.op is FOLDS["max"] and shift.args[0] is x else None

    def _floor(self, bases: Iterable[str]) -> int:
        return max((self._floors.get(base, Category.BOOL) for base in bases), default=Category.BOOL)

    def _instances(self, term: TypeTerm) -> Iterator[tuple[str, DType]]:
        """What a term is for each of the kernel's dtypes. An option's dtype may be a float."""
        for name, accumulator in self._accumulators.items():
            options = {base: F64 for base in term.bases if base.startswith("?")}
            yield (
                name,
                term.resolve({"T": DTYPES[name], "A": DTYPES[accumulator], "I": I64, **options}),
            )

    def _refuse_floats(self, primitive: Primitive, term: TypeTerm) -> None:
        for name, dtype in self._instances(term):
            if dtype.is_float:
                raise BodyError(
                    f"`{primitive.name}` needs integers or bools, but gets {dtype} "
                    f"when the inputs are {name}",
                    "write a power as `**`; " * (primitive.name == "^")
                    + "put comparisons in brackets, `cast` first, or narrow `dtypes`",
                )

    def _accumulator_of(self, term: TypeTerm) -> TypeTerm:
        """A for whatever comes from the inputs; the precision table's entry for a fixed dtype."""
        bases = [
            "A" if base == "T" else tables.accumulator(base) if base in DTYPES else base
            for base in term.bases
        ]
        return self.join([TypeTerm(tuple(bases), term.at_least)], Category.INTEGER)

    def _small_power(self, base: Node, exponent: Node, term: TypeTerm) -> Node | None:
        """`x ** 2` is a product, which is both faster and more accurate than pow."""
        if exponent.op is not Op.LITERAL or exponent.value not in range(
            1, _LARGEST_MULTIPLIED_POWER + 1
        ):
            return None
        factors = [self.promote(base, term)] * int(exponent.value)
        return reduce(lambda a, b: self.apply(OPERATORS["*"], a, b), factors)
