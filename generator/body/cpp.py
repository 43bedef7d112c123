"""Prints a body's graph as the member functions of a C++ functor."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernloom.generator.body.graph import Body, Node, Op, is_computed, reachable
from kernloom.generator.body.primitives import (
    CONVERSIONS,
    FUNCTIONS,
    LIMITS,
    OPERATORS,
    Fold,
    Primitive,
)
from kernloom.generator.models import KernelSpec
from kernloom.runtime.dtypes import DTYPES, Category, TypeTerm

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
constinit continue decltype default delete do double dynamic_cast else enum explicit export extern
false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
operator or or_eq private protected public register reinterpret_cast requires restrict return short
signed sizeof static static_assert static_cast struct switch template this thread_local throw true
try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor
xor_eq
"""
_MACROS = "assert errno i386 linux offsetof stderr stdin stdout unix va_arg va_copy va_end va_start"
_PRINTED = """
apply arguments b8 cast common finish fold get infinity key known normal_quantile not_a_number row
spread terms tuple where
"""
_RESERVED = {
    *f"{_KEYWORDS} {_MACROS} {_PRINTED}".split(),
    *(primitive.function for primitive in (*OPERATORS.values(), *FUNCTIONS.values())),
    *LIMITS,
    *CONVERSIONS,
    *DTYPES,
}

_LONGEST_INLINE = 72  # a longer expression gets a name

# How tightly C++ binds an expression.
_COMPARISON, _SUM, _PRODUCT, _PREFIX, _ATOM = range(5)
_BINDING = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT}


class _Text(NamedTuple):
    code: str
    binding: int = _ATOM

    def at_least(self, binding: int) -> str:
        return self.code if self.binding >= binding else f"({self.code})"


@dataclass(frozen=True)
class Function:
    name: str
    parameters: Sequence[str]
    statements: Sequence[str]


@dataclass(frozen=True)
class Functor:
    template_parameters: Sequence[tuple[str, str]]  # kind and name, in the runtime's order
    aliases: Mapping[str, str]  # long types, and their short names
    passes: Sequence[str]
    functions: Sequence[Function]


class _Names:
    """Turns a spec's names into distinct identifiers that mean nothing else in C++."""

    def __init__(self, *taken: str) -> None:
        self.taken = set(taken)

    def fresh(self, wanted: str) -> str:
        base = wanted if re.fullmatch(r"[A-Za-z]\w{0,63}", wanted, re.ASCII) else "value"
        name = (
            base
            if base.islower() and base not in _RESERVED and not base.endswith(("_body", "_kernel"))
            else f"{base}_"
        )
        number = 1
        while name in self.taken:
            number += 1
            name = f"{base}_{number}"
        self.taken.add(name)
        return name


def functor(kernel: KernelSpec, body: Body) -> Functor:
    return _Printer(kernel, body).functor()


class _Printer:
    def __init__(self, kernel: KernelSpec, body: Body) -> None:
        self._kernel, self._body, self._passes = kernel, body, body.passes
        names = _Names()
        self._identifiers = {
            name: names.fresh(name) for name in (*body.inputs, *kernel.options, *kernel.functions)
        }
        optional = [name for name, spec in kernel.inputs.items() if spec.optional]
        optional += [name for name, param in kernel.params.items() if param.default is None]
        self._presence = {name: names.fresh(f"has_{name}") for name in optional}
        self._operands = {
            node: self._identifiers[node.value]
            if node.op is Op.INPUT
            else names.fresh(body.names.get(node) or _derived_name(node))
            for node in body.operands
        }
        self._taken = names.taken
        self._aliases: dict[str, str] = {}

    def functor(self) -> Functor:
        kinds = {type(None): "class", str: "int", int: "int", bool: "bool"}
        parameters = [
            *(("class", name) for name in ("DAM" if self._passes else "DM")),
            *(
                (kinds[type(option.choices and option.default)], self._identifiers[name])
                for name, option in self._kernel.options.items()
            ),
            *(("bool", flag) for flag in self._presence.values()),
            *(("class", self._identifiers[name]) for name in self._kernel.functions),
        ]
        body, keys = self._body, self._keys()
        # The store rounds to the result's dtype, which makes a last cast redundant. A reduction
        # may be asked for another dtype, and the top pattern ranks by the rounded value.
        stored = (Op.CAST, Op.SCATTER) if self._kernel.pattern in ("map", "row") else ()
        results = [node.args[0] if node.op in stored else node for node in body.results]
        common = body.common if self._kernel.pattern != "top" else []
        if not self._passes:
            functions = [self._function("common", (), common, is_tuple=True)] if common else []
            functions.append(self._function("apply", (), [*results, *body.assertions], common))
            return Functor(parameters, self._aliases, (), [*keys, *functions])
        functions = [
            self._function(
                "terms", (f"Constant<{number}>", "const Row& row"), [fold.args[0] for fold in folds]
            )
            for number, folds in enumerate(self._passes)
        ]
        spread = [node for node in results if node.varies]
        whole = [node for node in results if not node.varies]
        functions.append(
            self._function("finish", ("const Row& row",), [*whole, *common], is_tuple=bool(spread))
        )
        if spread:
            functions.append(self._function("spread", (), spread, [*whole, *common]))
        passes = [
            f"fold::Together<{', '.join(map(self._monoid, folds))}>" for folds in self._passes
        ]
        return Functor(parameters, self._aliases, passes, [*keys, *functions])

    def _keys(self) -> list[Function]:
        """What a schedule needs to fetch a derived operand, or to place a scattered result."""
        roots = [node.args for node in self._body.operands]
        roots += [node.args[1:] * (node.op is Op.SCATTER) for node in self._body.results]
        return [
            self._function("key", (f"Constant<{slot}>",), each)
            for slot, each in enumerate(roots)
            if each
        ]

    def _monoid(self, node: Node) -> str:
        assert isinstance(node.op, Fold)
        element = "A" if node.value == TypeTerm(("A",)) else self._type(node.value)
        return f"fold::{node.op.monoid.format(element)}"

    def _function(
        self,
        name: str,
        leading: Sequence[str],
        roots: Sequence[Node],
        known: Sequence[Node] = (),
        is_tuple: bool = False,
    ) -> Function:
        """What is `known` comes in a tuple, as the first parameter."""

        def enters(node: Node) -> bool:
            return is_computed(node) and node not in known

        nodes = reachable(roots, enters)
        uses = Counter([*roots, *(arg for node in nodes if enters(node) for arg in node.args)])
        names = _Names(*self._taken)
        texts: dict[Node, _Text] = {}
        statements = []
        for node in nodes:
            is_given = node in known or isinstance(node.op, Fold)
            text = texts[node] = (
                _Text(f"get<{known.index(node)}>(known)")
                if node in known
                else self._expression(node, texts)
            )
            is_result = uses[node] == 1 and node in roots
            wanted = self._body.names.get(node) or (
                node.op.name if isinstance(node.op, Fold) else None
            )
            is_costly = node.args and node.op is not Op.PROMOTE and uses[node] > 1
            if is_given or (
                not is_result
                and node not in self._operands
                and (wanted or is_costly or len(text.code) > _LONGEST_INLINE)
            ):
                identifier = names.fresh(wanted or "t")
                statements.append(f"const {self._type(node.type)} {identifier} = {text.code};")
                texts[node] = _Text(identifier)
        returned = ", ".join(texts[root].code for root in roots)
        statements.append(
            f"return {returned};"
            if len(roots) == 1 and not is_tuple
            else f"return tuple({returned});"
        )
        parameters = [
            self._type(node.type)
            + (f" {identifier}" if node in texts and node not in known else "")
            for node, identifier in self._operands.items()
        ]
        if known or name == "spread":
            leading = [f"const Tuple<{', '.join(self._type(node.type) for node in known)}>& known"]
        return Function(name, [*leading, *parameters], statements)

    def _expression(self, node: Node, texts: dict[Node, _Text]) -> _Text:
        if isinstance(node.op, Fold):
            place = f"{node.passes - 1}, {self._passes[node.passes - 1].index(node)}"
            return _Text(f"fold::folded<{place}>(row)")
        if node in self._operands:
            return _Text(self._operands[node])
        args, own_type = [texts[arg] for arg in node.args], self._type(node.type)
        match node.op:
            case Primitive():
                return self._primitive(node.op, args, self._body.is_float(node.type))
            case Op.CONVERT:
                return _Text(f"{node.value[0]}<{self._stored(node.value[1])}>({args[0].code})")
            case Op.CALL:
                return _Text(f"{self._identifiers[node.value]}::template of<M>({args[0].code})")
            case Op.SAME_DTYPE:
                return _Text(f"IS_SAME<{', '.join(map(self._stored, node.value))}>")
            case Op.OPTION:  # GCC would take `(T(i64(n)) + x) + y` for a declaration of n
                return _Text(f"{own_type}{{{self._identifiers[node.value]}}}")
            case Op.PRESENT:
                return _Text(self._presence[node.value])
            case Op.CHOSEN:
                option, word = node.value
                number = (self._kernel.options[option].choices or []).index(word)
                return _Text(f"{self._identifiers[option]} == {number} /* {word} */", _COMPARISON)
            case Op.LITERAL:
                return _literal(node.value, own_type)
            case Op.LIMIT:
                return _Text(f"{node.value}<{self._stored(node.type.bases[0])}>()")
            case Op.COUNT:
                return _Text("row.count")
            case Op.CAST:
                return _Text(f"cast<{self._stored(node.type.bases[0])}>({args[0].code})")
        return (
            args[0]
            if self._type(node.args[0].type) == own_type
            else _Text(f"{own_type}({args[0].code})")
        )

    @staticmethod
    def _primitive(primitive: Primitive, args: Sequence[_Text], is_float: bool) -> _Text:
        if primitive.function and not (primitive.symbol and is_float):
            return _Text(f"{primitive.function}({', '.join(arg.code for arg in args)})")
        if len(args) == 1:
            return _Text(primitive.symbol + args[0].at_least(_ATOM), _PREFIX)
        binding = _BINDING.get(primitive.symbol, _COMPARISON)
        left = args[0].at_least(max(binding, _SUM))
        return _Text(f"{left} {primitive.symbol} {args[1].at_least(binding + 1)}", binding)

    def _stored(self, base: str) -> str:
        if base in DTYPES:
            return DTYPES[base].cpp
        return (
            self._identifiers[base[1:]]
            if base.startswith("?")
            else {"T": "D", "A": "A", "I": "i64"}[base]
        )

    def _type(self, term: TypeTerm) -> str:
        """The type that a term is computed in."""
        plain = {
            "T": "T",
            "I": "i64",
            **{name: dtype.compute.name for name, dtype in DTYPES.items()},
        }
        parts = [plain.get(base) or f"Compute<{self._stored(base)}>" for base in term.bases]
        # A lifted float changes nothing here, since all that are narrower compute in f32.
        parts += [self._type(part) for part in term.lifted if part.at_least == Category.INTEGER]
        text = parts[0] if len(parts) == 1 else f"Common<{', '.join(parts)}>"
        if term.at_least == Category.FLOAT:
            text = f"fold::Floating<{text}>" if "A" in term.bases else f"Real<{text}>"
        elif term.at_least == Category.INTEGER:
            text = f"Whole<{text}>"
        is_long = text.count("<") > 1 or "," in text
        return self._aliases.setdefault(text, f"T{len(self._aliases) + 1}") if is_long else text


def _derived_name(node: Node) -> str:
    if node.op in (Op.LOOKUP, Op.DRAW):
        return f"{node.value}_at" if node.op is Op.LOOKUP else "word"
    if node.op is Op.GEOMETRY:
        return "{}_{}".format(*node.value)
    base = "position" if node.op is Op.COORDINATE else node.op.name.lower()
    if isinstance(node.value, str):
        return f"{base}_{node.value}"
    return base if node.value is None else f"{base}_{'back' * (node.value < 0)}{abs(node.value)}"


def _literal(number: float, own_type: str) -> _Text:
    if math.isnan(number):
        return _Text(f"not_a_number<{own_type}>()")
    if math.isinf(number):
        return _Text(f"{'-' * (number < 0)}infinity<{own_type}>()", _PREFIX)
    if number == -(2**63):
        return _Text(f"{own_type}(LOWEST<i64>)")
    suffix = "u" if isinstance(number, int) and number >= 2**63 else ""
    return _Text(f"{own_type}({str(number).lower()}{suffix})")
