"""Reads a body into a graph. The text is parsed by `ast`, and is never evaluated or pasted."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise

from kernloom.generator.body import calls, intrinsics
from kernloom.generator.body.builder import ACCUMULATOR, KERNEL_TYPE, TRUTH, Builder
from kernloom.generator.body.graph import Body, BodyError, Node, Op
from kernloom.generator.body.intrinsics import Intrinsics
from kernloom.generator.body.primitives import CONSTANTS, OPERATORS
from kernloom.generator.body.values import (
    DTypeValue,
    FunctionValue,
    Maybe,
    Scope,
    Unusable,
    Value,
    WordOption,
    as_dtype,
    as_node,
    pick,
    shown,
)
from kernloom.generator.models import KernelSpec
from kernloom.runtime.dtypes import DTYPES, SPELLINGS
from kernloom.runtime.errors import suggest

# Both count the bodies that a body calls.
MAX_DEPTH = 100
MAX_STEPS = 10_000

_SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.USub: "negative",
    ast.Invert: "~",
}
_LANGUAGE = "a body has assignments, `if`, `return`, arithmetic, comparisons and calls"

Returned = tuple[Node, ...]


def parse(
    name: str, kernel: KernelSpec, accumulators: Mapping[str, str], library: calls.Library
) -> Body:
    """Raises BodyError. `accumulators` has an entry for each of the kernel's dtypes."""
    build = Builder(accumulators, takes_acc=kernel.pattern != "contract")
    inputs, scope = calls.outermost_scope(build, kernel)
    parser = _Parser(Intrinsics(build, kernel, inputs))
    results = tuple(map(build.settle, parser.run(calls.Callee(name, kernel, library), scope)))
    draws = len(inputs) > len(kernel.operands) + len(kernel.params)
    return Body(inputs, results, parser.names, build.is_float, parser.assertions, draws)


@lru_cache(maxsize=256)
def _statements(text: str) -> Sequence[ast.stmt]:
    """A body's statements, with a last expression turned into a `return`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(text.rstrip().lstrip(" \t")).body
    except SyntaxError as syntax:
        error = BodyError(
            f"invalid syntax: {syntax.msg}",
            "a body is Python; write one of several lines after `body: |`",
        )
        error.line = syntax.lineno or 1
        raise error from None
    except (RecursionError, MemoryError, ValueError):
        raise BodyError(
            "the body is nested too deeply, or is not text", "split it with assignments"
        ) from None
    if statements and isinstance(last := statements[-1], ast.Expr):
        statements[-1] = ast.copy_location(ast.Return(last.value), last)
    _refuse_dead_code(statements)
    return statements


def _refuse_dead_code(statements: Sequence[ast.stmt]) -> None:
    blocks = [statements]
    for block in blocks:
        for statement, following in pairwise(block):
            if isinstance(statement, ast.Return):
                error = BodyError("nothing after `return` is reached", "remove it, or indent it")
                error.line = following.lineno
                raise error
        blocks += (
            side for each in block if isinstance(each, ast.If) for side in (each.body, each.orelse)
        )


class _Parser:
    def __init__(self, intrinsics: Intrinsics) -> None:
        self.build = intrinsics.build
        self.names: dict[Node, str] = {}
        self.assertions: dict[Node, str] = {}
        self._intrinsics = intrinsics
        self._sites: list[ast.Call] = []  # the calls that lead here
        self._guard = self.build.literal(True)  # the conditions under which this point is reached
        self._callers: list[calls.Callee] = []
        self._depth = self._steps = 0

    def run(self, callee: calls.Callee, scope: Scope) -> Returned:
        """The results of a kernel's body: the outermost, or one that it calls."""
        if any(caller.kernel is callee.kernel for caller in self._callers):
            raise BodyError(f"`{callee.name}` calls itself", "break the cycle")
        self._callers.append(callee)
        outcome = self._block(_statements(callee.kernel.body), scope)
        if not isinstance(outcome, tuple):
            raise BodyError(
                "the body does not always give a result", "end it with an expression or `return`"
            )
        self._callers.pop()
        return calls.declared_results(self.build, callee.kernel, outcome)

    @contextmanager
    def _at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        self._depth, self._steps = self._depth + 1, self._steps + 1
        is_outermost = len(self._callers) == 1
        try:
            if self._depth > MAX_DEPTH:
                raise BodyError(
                    f"the body is nested more than {MAX_DEPTH} deep", "split it with assignments"
                )
            if self._steps > MAX_STEPS:
                raise BodyError(
                    f"the body has over {MAX_STEPS:,} operations with those that it calls",
                    "simplify it",
                )
            yield
        except BodyError as error:
            if is_outermost and not error.line:
                error.line = node.lineno
            raise
        finally:
            self._depth -= 1

    @contextmanager
    def _only_if(self, condition: Node, holds: bool = True) -> Iterator[None]:
        """Both sides of a branch are computed, but a side that is not taken must raise no error."""
        outer = self._guard
        self._guard = self.build.both(outer, condition if holds else self.build.negated(condition))
        yield
        self._guard = outer

    # Statements

    def _block(self, statements: Sequence[ast.stmt], scope: Scope) -> Returned | Scope:
        """What the statements return, or else the scope that they leave."""
        for position, statement in enumerate(statements):
            rest = statements[position + 1 :]
            with self._at(statement):
                match statement:
                    case ast.Return(value=None | ast.Tuple(elts=[])):
                        raise BodyError("`return` needs a value", _LANGUAGE)
                    case ast.Return(value=ast.Tuple(elts=elements)):
                        return tuple(self._node(element, scope) for element in elements)
                    case ast.Return(value=ast.expr() as value):
                        result = self._value(value, scope)
                        parts = result if isinstance(result, tuple) else (result,)
                        return tuple(as_node(part, shown(value)) for part in parts)
                    case ast.Assign(targets=targets, value=value):
                        assigned = self._value(value, scope)
                        for target in targets:
                            scope = self._assign(target, assigned, scope)
                    case ast.AugAssign(target=ast.Name() as target, op=op, value=value):
                        updated = self._operator(op, scope, target, value)
                        scope = self._assign(target, updated, scope)
                    case ast.If() if any(
                        isinstance(node, ast.Return) for node in ast.walk(statement)
                    ):
                        return self._branch(statement, rest, scope)
                    case ast.If():
                        outcome = self._branch(statement, (), scope)
                        assert not isinstance(outcome, tuple)
                        scope = outcome
                    case ast.Assert(test=test, msg=ast.Constant(value=str() as message)):
                        self._assert(self._condition(test, scope)[0], message)
                    case ast.Assert():
                        raise BodyError("`assert` needs a message", 'write `assert x > 0, "why"`')
                    case ast.Expr():
                        raise BodyError(
                            f"`{shown(statement)}` is not used", "assign it, or `return` it"
                        )
                    case _:
                        raise BodyError(f"`{shown(statement)}` is not supported", _LANGUAGE)
        return scope

    def _assert(self, condition: Node, message: str) -> None:
        build = self.build
        holds = build.negated(build.both(self._guard, build.negated(condition)))
        self.assertions.setdefault(build.promote(holds, TRUTH), message)

    def _assign(self, target: ast.expr, value: Value, scope: Scope) -> Scope:
        if isinstance(target, ast.Name):
            if isinstance(value, Node) and value.args:
                self.names.setdefault(value, target.id)
            return {**scope, target.id: value}
        if isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
            array, index = self._node(target.value, scope), self._node(target.slice, scope)
            scattered = self._intrinsics.scatter(array, index, as_node(value, "the value"))
            return {**scope, target.value.id: scattered}
        if not (
            isinstance(target, ast.Tuple)
            and isinstance(value, tuple)
            and len(value) == len(target.elts)
        ):
            raise BodyError(
                f"cannot assign to `{shown(target)}`",
                "assign to as many names as there are values",
            )
        for element, part in zip(target.elts, value, strict=True):
            scope = self._assign(element, part, scope)
        return scope

    def _branch(
        self, statement: ast.If, rest: Sequence[ast.stmt], scope: Scope
    ) -> Returned | Scope:
        """Both sides are computed and one is selected; a constant condition leaves only that."""
        condition, if_true, if_false = self._condition(statement.test, scope)
        sides = [([*statement.body, *rest], if_true), ([*statement.orelse, *rest], if_false)]
        if condition.op is Op.LITERAL:
            return self._block(*sides[0 if condition.value else 1])
        with self._only_if(condition):
            yes = self._block(*sides[0])
        with self._only_if(condition, holds=False):
            no = self._block(*sides[1])
        if isinstance(yes, tuple) and isinstance(no, tuple) and len(yes) == len(no):
            return tuple(self.build.where(condition, a, b) for a, b in zip(yes, no, strict=True))
        if isinstance(yes, tuple) or isinstance(no, tuple):
            raise BodyError(
                "the branches give different numbers of results", "return as many on every path"
            )

        merged = dict(scope)
        for name in {**yes, **no}:
            a, b = yes.get(name, Unusable()), no.get(name, Unusable())
            if name in scope and a is if_true[name] and b is if_false[name]:
                continue
            both = isinstance(a, Node) and isinstance(b, Node)
            merged[name] = (
                self.build.where(condition, as_node(a, name), as_node(b, name))
                if both
                else Unusable()
            )
        return merged

    # Expressions

    def _node(self, expression: ast.expr, scope: Scope) -> Node:
        value = self._value(expression, scope)
        return value if isinstance(value, Node) else as_node(value, shown(expression))

    def _value(self, expression: ast.expr, scope: Scope) -> Value:
        with self._at(expression):
            match expression:
                case ast.Constant(value=int() | float() as number):
                    return self.build.literal(number)
                case ast.Constant(value=str() | None as constant):
                    return constant
                case ast.Name(id=name):
                    return self._lookup(name, scope)
                case ast.Tuple(elts=[_, *_] as elements):
                    return tuple(self._value(element, scope) for element in elements)
                case ast.Attribute(value=owner, attr="dtype"):
                    node = self.build.settle(self._node(owner, scope))
                    is_widened = node.op is Op.INPUT and node.type == ACCUMULATOR
                    term = KERNEL_TYPE if is_widened else node.type
                    if len(term.bases) > 1 or term.at_least:
                        raise BodyError(
                            f"`{shown(owner)}` has no single dtype", "take an input's, or name one"
                        )
                    return DTypeValue(term.bases[0])
                case ast.Subscript(value=array, slice=index):
                    source, place = self._value(array, scope), self._node(index, scope)
                    if isinstance(source, tuple):
                        return pick(source, place, shown(array))
                    source = as_node(source, shown(array))
                    if source.op is Op.GEOMETRY:  # of the one projected dimension
                        return pick((source,), place, shown(array))
                    return self._intrinsics.lookup(source, place, self._guard)
                case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                    return self._node(operand, scope)
                case ast.BoolOp() | ast.Compare() | ast.UnaryOp(op=ast.Not()):
                    return self._condition(expression, scope)[0]
                case ast.UnaryOp(op=op, operand=operand):
                    return self._operator(op, scope, operand)
                case ast.BinOp(left=left, op=op, right=right):
                    return self._operator(op, scope, left, right)
                case ast.IfExp(test=test, body=yes, orelse=no):
                    condition, if_true, if_false = self._condition(test, scope)
                    if condition.op is Op.LITERAL:
                        return (
                            self._value(yes, if_true)
                            if condition.value
                            else self._value(no, if_false)
                        )
                    with self._only_if(condition):
                        chosen = self._node(yes, if_true)
                    with self._only_if(condition, holds=False):
                        return self.build.where(condition, chosen, self._node(no, if_false))
                case ast.Call(func=ast.Name(id=name)):
                    return self._call(name, expression, scope)
                case ast.Call(func=ast.Attribute(attr=name)):
                    raise BodyError(
                        f"`{shown(expression.func)}` is not supported",
                        f"call `{name}(...)` by itself",
                    )
            raise BodyError(f"`{shown(expression)}` is not supported", _LANGUAGE)

    def _lookup(self, name: str, scope: Scope) -> Value:
        if name in scope:
            return scope[name]
        if name in CONSTANTS:
            return self.build.literal(CONSTANTS[name])
        if name in SPELLINGS:
            return DTypeValue(SPELLINGS[name].name)
        raise BodyError(f"unknown name '{name}'", suggest(name, [*scope, *CONSTANTS, *DTYPES]))

    def _operator(self, op: ast.AST, scope: Scope, *operands: ast.expr) -> Node:
        if type(op) not in _SYMBOLS:
            raise BodyError(f"the operator {type(op).__name__} is not supported", _LANGUAGE)
        return self.build.apply(
            OPERATORS[_SYMBOLS[type(op)]], *(self._node(each, scope) for each in operands)
        )

    def _condition(self, test: ast.expr, scope: Scope) -> tuple[Node, Scope, Scope]:
        """A bool, and the scopes where it is true and false: they know which inputs are present."""
        build = self.build
        with self._at(test):
            match test:
                case ast.UnaryOp(op=ast.Not(), operand=operand):
                    condition, if_true, if_false = self._condition(operand, scope)
                    return build.negated(condition), if_false, if_true
                case ast.BoolOp(op=op, values=operands):
                    is_and = isinstance(op, ast.And)
                    result, narrowed = build.literal(is_and), scope
                    for operand in operands:
                        if result.op is Op.LITERAL and result.value != is_and:
                            break  # decided, and what follows may not be readable
                        with self._only_if(result, holds=is_and):
                            part, if_true, if_false = self._condition(operand, narrowed)
                        narrowed = if_true if is_and else if_false
                        joiner = OPERATORS["&" if is_and else "|"]
                        result = (
                            part if result.op is Op.LITERAL else build.apply(joiner, result, part)
                        )
                    return (result, narrowed, scope) if is_and else (result, scope, narrowed)
                case ast.Compare(
                    left=ast.Name(id=name),
                    ops=[ast.Is() | ast.IsNot() as op],
                    comparators=[ast.Constant(value=None)],
                ):
                    value = self._lookup(name, scope)
                    if isinstance(value, Unusable):
                        as_node(value, name)
                    present = (
                        value.is_present
                        if isinstance(value, Maybe)
                        else build.literal(value is not None)
                    )
                    given = {**scope, name: value.node} if isinstance(value, Maybe) else scope
                    if isinstance(op, ast.IsNot):
                        return present, given, scope
                    return build.negated(present), scope, given
                case ast.Compare(left=left, ops=ops, comparators=others):
                    result, before = build.literal(True), (self._value(left, scope), left)
                    for link, (comparison, side) in enumerate(zip(ops, others, strict=True)):
                        with self._only_if(result):  # a chain stops at its first false link
                            after = self._value(side, scope), side
                        part, before = self._compare(comparison, before, after), after
                        result = build.apply(OPERATORS["&"], result, part) if link else part
                    return result, scope, scope
            return build.truth(self._node(test, scope)), scope, scope

    def _compare(
        self, op: ast.cmpop, left: tuple[Value, ast.expr], right: tuple[Value, ast.expr]
    ) -> Node:
        if type(op) not in _SYMBOLS:
            raise BodyError(
                "`is` only tests a name against None, and `in` is not supported", "use == or !="
            )
        if isinstance(left[0], DTypeValue) and isinstance(op, ast.Eq | ast.NotEq):
            equal = self.build.same_dtype(left[0].base, as_dtype(right[0], shown(right[1])))
            return equal if isinstance(op, ast.Eq) else self.build.negated(equal)
        option, word = (
            (right[0], left[0]) if isinstance(right[0], WordOption) else (left[0], right[0])
        )
        if (
            isinstance(option, WordOption | str)
            and isinstance(word, str)
            and isinstance(op, ast.Eq | ast.NotEq)
        ):
            if isinstance(option, str):
                equal = self.build.literal(option == word)
            elif word in option.never_chosen:
                equal = self.build.literal(False)
            elif word in option.choices:
                equal = self.build.node(Op.CHOSEN, TRUTH, value=(option.name, word))
            else:
                raise BodyError(
                    f"{word[:40]!r} is not a choice of `{option.name}`",
                    suggest(word, option.choices),
                )
            return equal if isinstance(op, ast.Eq) else self.build.negated(equal)
        nodes = (
            value if isinstance(value, Node) else as_node(value, shown(text))
            for value, text in (left, right)
        )
        return self.build.apply(OPERATORS[_SYMBOLS[type(op)]], *nodes)

    # Calls

    def _call(self, name: str, call: ast.Call, scope: Scope) -> Value:
        """A name is one of `functions`, a neighbouring kernel, a primitive or a built-in kernel."""
        if isinstance(function := scope.get(name), FunctionValue):
            if len(call.args) != 1 or call.keywords:
                raise BodyError(f"`{name}` takes 1 argument", "pass it by position")
            value = self.build.settle(self._node(call.args[0], scope))
            if function.name is None:
                return value
            return self.build.node(Op.CALL, value.type, value, value=function.name)
        caller = self._callers[-1]
        callee = caller.library.own(name)
        is_callers_name = callee is not None and callee.kernel is caller.kernel
        if is_callers_name:
            callee = None
        takes_two = callee is not None and len(calls.positional_names(callee.kernel)) > 1
        if name in ("max", "min") and len(call.args) == 2 and not takes_two:
            name, callee = f"{name}imum", None
        if callee is None and name in intrinsics.NAMES:
            if call.keywords:
                raise intrinsics.wrong_arguments(name)
            if self._intrinsics.takes_axis(name):
                return self._intrinsics.along_axis(name, call.args)
            arguments = [(self._value(arg, scope), arg) for arg in call.args]
            return self._intrinsics.call(name, arguments, (*self._sites, call))
        callee = callee or caller.library.built_in(name)
        if callee is None:
            if is_callers_name:
                raise BodyError(f"`{name}` calls itself", "break the cycle")
            known = [*intrinsics.NAMES, *caller.library.names()]
            raise BodyError(f"unknown function '{name}'", suggest(name, known))

        args = [self._value(arg, scope) for arg in call.args]
        keywords = {
            keyword.arg or "**": self._value(keyword.value, scope) for keyword in call.keywords
        }
        if len(keywords) < len(call.keywords):
            raise BodyError(f"`{name}` is given an argument twice", "keep one")
        inner_scope = calls.inner_scope(self.build, callee, args, keywords)
        self._sites.append(call)
        try:
            results = self.run(callee, inner_scope)
        except BodyError as error:
            error.line = 0
            if not error.message.startswith("in `"):
                error.message = f"in `{name}`: {error.message}"
            raise
        self._sites.pop()
        return results if len(results) > 1 else results[0]
