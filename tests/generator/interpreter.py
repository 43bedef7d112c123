"""What a body means, going by the manual, for one call's dtypes. Nothing here uses kernloom."""

import ast
import math
import operator
from functools import cache, cached_property, reduce
from itertools import pairwise

import ml_dtypes
import numpy as np

from tests.generator import intervals
from tests.numerics import NUMPY, exact, is_float

BOOL, I64, U64, F32, F64 = (NUMPY[name] for name in ("bool", "i64", "u64", "f32", "f64"))
TRUTHS, INTEGERS, FLOATS = range(3)

OPERATORS = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("pow", lambda a, b: a**b if 0 <= b <= 64 else math.pow(a, b)),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
    ast.LShift: ("<<", lambda a, b: a << min(b, 99)),
    ast.RShift: (">>", operator.rshift),
    ast.USub: ("negative", operator.neg),
    ast.Invert: ("~", lambda a: not a if isinstance(a, bool) else ~a),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}
ON_LITERALS = {**dict(OPERATORS.values()), "abs": abs, "sqrt": math.sqrt, "log": math.log}
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
BITWISE = ("&", "|", "^", "~", "<<", ">>")
NEED_NUMBERS = ("-", "negative", "//", "%", "pow", "<<", ">>", "trunc_divide", "fmod")
STATISTICS = ("mean", "squared_deviations", "logsumexp", "simplex_shift")
FOLDS = (*STATISTICS, "sum", "prod", "max", "min", "argmax", "argmin", "any", "all")


class IllFormed(Exception):
    pass


class Array:
    """A typed value. Its bounds are worked out on demand, so that types alone come cheap."""

    def __init__(self, dtype, work_out):
        self.dtype, self._work_out = dtype, work_out

    @cached_property
    def bounds(self):
        with np.errstate(all="ignore"):
            return self._work_out()


class Absent(Array):
    """An optional input that the call lacks. It still has a type."""


class Optional:
    def __init__(self, array):
        self.array = array


def array_of(values, dtype):
    values = np.asarray(values)
    return Array(dtype, lambda: computed_as(intervals.point(exact(values)), values.dtype, dtype))


def category(value):
    if isinstance(value, Array):
        value = value.dtype
    if isinstance(value, np.dtype):
        return FLOATS if is_float(value) else TRUTHS if value == BOOL else INTEGERS
    if type(value) not in (bool, int, float):
        raise IllFormed("not a number")
    return (bool, int, float).index(type(value))


def chosen(dtype):
    """Marked as an option's, or as depending on one."""
    return np.dtype(dtype, metadata={"is_chosen": True})


def promoted(a, b):
    if a == b or category(a) != category(b):
        return max(a, b, key=category)
    if is_float(a):
        return F64 if F64 in (a, b) else F32
    return I64 if is_float(np.promote_types(a, b)) else np.promote_types(a, b)


def computed_as(bounds, source, target):
    if is_float(target):
        return intervals.outward(bounds, target)
    return intervals.converted(bounds, source, target)


def accumulator(dtype):
    if is_float(dtype):
        return dtype
    return I64 if dtype == BOOL else np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")


@cache
def statements_of(text):
    return ast.parse(text).body


class Interpreter:
    def __init__(self, dtype, shape, helpers, is_cheap=False):
        """`helpers` are the kernels that a body may call, as a spec has them."""
        self.dtype, self.shape, self.helpers, self.is_cheap = dtype, shape, helpers, is_cheap

    # Types

    def common(self, values, at_least=TRUTHS):
        """What meets nothing of its category takes T, or else that category's default."""
        wanted = max(at_least, *map(category, values))
        dtypes = [each.dtype for each in values if isinstance(each, Array)]
        dtype, default = reduce(promoted, dtypes, BOOL), (BOOL, I64, F32)[wanted]
        if any(each.metadata for each in dtypes):
            return chosen(dtype if category(dtype) >= wanted else default)
        return next(each for each in (dtype, self.dtype, default) if category(each) >= wanted)

    def typed(self, value, dtype=None):
        dtype = self.common([value]) if dtype is None else dtype
        if isinstance(value, Array):
            return Array(dtype, lambda: computed_as(value.bounds, value.dtype, dtype))
        if category(dtype) == INTEGERS and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            raise IllFormed("a literal does not fit")
        return array_of(value, dtype)

    def exactly(self, value):
        if isinstance(value, Array):
            return value
        return self.typed(
            value, F64 if category(value) == FLOATS else U64 if value >> 63 > 0 else I64
        )

    def cast(self, value, dtype):
        if not isinstance(dtype, np.dtype):
            raise IllFormed("not a dtype")
        value = self.exactly(value)
        return Array(dtype, lambda: intervals.converted(value.bounds, value.dtype, dtype))

    def truth(self, value):
        category(value)
        return self.cast(value, BOOL) if isinstance(value, Array) else bool(value)

    # Operations

    def apply(self, name, *values):
        for value in values:
            category(value)
        if name in ON_LITERALS and not any(isinstance(each, Array) for each in values):
            return self.literal(name, values)
        on_floats_only = name not in (*intervals.ON_INTEGERS, *COMPARISONS)
        at_least = FLOATS if on_floats_only else INTEGERS if name in NEED_NUMBERS else TRUTHS
        dtype = self.common(values, at_least)
        if name in BITWISE and is_float(dtype):
            raise IllFormed("bits of a float")
        args = [self.typed(value, dtype) for value in values]

        def work_out():
            bounds = [arg.bounds for arg in args]
            if name in COMPARISONS:
                return intervals.compared(name, *bounds)
            if is_float(dtype):
                return intervals.on_floats(name, bounds, dtype, self.is_cheap)
            return intervals.on_integers(name, bounds, dtype)

        return Array(BOOL if name in COMPARISONS else dtype, work_out)

    @staticmethod
    def literal(name, values):
        try:
            number = ON_LITERALS[name](*values)
        except (ArithmeticError, TypeError, ValueError):
            raise IllFormed("constants") from None
        if category(number) == INTEGERS and not -(2**63) <= number < 2**64:
            raise IllFormed("a huge integer")
        return number

    def where(self, condition, yes, no):
        condition, dtype = self.truth(condition), self.common([yes, no])
        if isinstance(condition, bool) or repr(yes) == repr(no):
            return yes if condition else no
        args = [condition, self.typed(yes, dtype), self.typed(no, dtype)]
        return Array(dtype, lambda: intervals.selected(*(arg.bounds for arg in args)))

    def fold(self, name, value):
        term = self.typed(self.truth(value) if name in ("any", "all") else value)
        state = accumulator(term.dtype) if name in ("sum", "prod") else term.dtype
        result = I64 if name.startswith("arg") else state
        if name in STATISTICS and not is_float(state):
            state, result = F64, self.common([term], FLOATS)

        def work_out():
            bounds = computed_as(term.bounds, term.dtype, state)
            whole = intervals.Bounds(*(np.broadcast_to(each, self.shape) for each in bounds))
            bounds = intervals.folded(name, whole, state)
            return intervals.outward(bounds, result) if is_float(result) else bounds

        return Array(result, work_out)

    def limit(self, name, dtype):
        if is_float(dtype):
            info = ml_dtypes.finfo(dtype)
            limits = {"largest": info.max, "lowest": info.min}
            return array_of(float(limits.get(name, info.smallest_normal)), dtype)
        if name == "smallest_normal":
            raise IllFormed("not a float")
        lowest, largest = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return array_of(largest if name == "largest" else lowest, dtype)

    def conversion(self, name, value, dtype):
        if name == "from_bits":
            bits = self.whole(value)
            return Array(dtype, lambda: intervals.from_bits(bits.bounds, dtype))
        stored = self.cast(value, dtype)
        if name == "to_bits":
            unsigned = np.dtype(f"u{dtype.itemsize}")
            return Array(unsigned, lambda: intervals.bits_of(stored.bounds, dtype))
        if not is_float(dtype):
            raise IllFormed("not a float")

        def following(x):
            x = x.astype(np.float64).astype(dtype)
            return np.nextafter(x, np.full_like(x, ml_dtypes.finfo(dtype).max)).astype(np.float64)

        def work_out():
            is_below = ~(stored.bounds.high >= float(ml_dtypes.finfo(dtype).max))
            bounds = intervals.at_corners(following, [stored.bounds])
            return intervals.with_either_zero(bounds).only(is_below)

        return Array(dtype, work_out)

    def whole(self, value):
        if category(value) == FLOATS:
            raise IllFormed("not an integer")
        return self.exactly(value)

    def read(self, array, index):
        index = self.cast(self.whole(index), I64)

        def work_out():
            places = np.broadcast_to(index.bounds.low.astype(int), self.shape)
            whole = (np.broadcast_to(each, self.shape) for each in array.bounds)
            found = intervals.Bounds(*(np.take_along_axis(each, places, -1) for each in whole))
            return found.only(index.bounds.known)

        return Array(array.dtype, work_out)

    def call(self, name, args, keywords):
        positions = np.indices(self.shape)
        match name, args:
            case _ if name in self.helpers:
                return self.call_kernel(self.helpers[name], args, keywords)
            case "max" | "min", [_, _]:
                return self.apply(f"{name}imum", *args)
            case _, [value] if name in FOLDS:
                return self.fold(name, value)
            case "where" | "cast", _:
                return getattr(self, name)(*args)
            case "largest" | "lowest" | "smallest_normal", [dtype]:
                return self.limit(name, dtype)
            case "to_bits" | "from_bits" | "next_up", _:
                return self.conversion(name, *args)
            case "index", [dimension]:
                return array_of(positions[dimension], I64)
            case "size", [dimension]:
                return array_of(self.shape[dimension], I64)
            case "count", []:
                return array_of(self.shape[-1], I64)
        return self.apply(name, *args)

    def call_kernel(self, kernel, args, keywords):
        scope = {"T": self.dtype, **kernel["params"], **keywords}
        for (name, dtype), value in zip(kernel["inputs"].items(), args, strict=True):
            category(value)
            scope[name] = self.cast(value, NUMPY[dtype]) if dtype else value
        return self.block(statements_of(kernel["body"]), scope)[0]

    # Syntax

    def block(self, statements, scope):
        """The results, or else the scope that is left."""
        for position, statement in enumerate(statements):
            match statement:
                case ast.Return(value=ast.Tuple(elts=parts)):
                    return tuple(self.number(part, scope) for part in parts)
                case ast.Return(value=part):
                    return (self.number(part, scope),)
                case ast.Assign(targets=[ast.Name(id=name)], value=part):
                    scope = scope | {name: self.value(part, scope)}
                case ast.AugAssign(target=target, op=op, value=part):
                    scope = scope | {target.id: self.value(ast.BinOp(target, op, part), scope)}
                case ast.If() if isinstance(statement.body[-1], ast.Return):
                    return self.branch(statement, statements[position + 1 :], scope)
                case _:
                    scope = self.branch(statement, [], scope)
        return scope

    def branch(self, statement, rest, scope):
        condition = self.truth(self.value(statement.test, scope))
        sides = [[*statement.body, *rest], [*statement.orelse, *rest]]
        if isinstance(condition, bool):
            return self.block(sides[not condition], scope)
        yes, no = (self.block(side, scope) for side in sides)
        if isinstance(yes, tuple):
            return tuple(self.where(condition, a, b) for a, b in zip(yes, no, strict=True))
        return {
            name: yes[name] if yes[name] is no[name] else self.where(condition, yes[name], no[name])
            for name in yes.keys() & no.keys()
        }

    def number(self, node, scope):
        category(value := self.value(node, scope))
        return value

    def value(self, node, scope):
        def each(*nodes):
            return [self.value(part, scope) for part in nodes]

        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name):
                names = {"pi": math.pi, "inf": math.inf, "nan": math.nan, **NUMPY, **scope}
                if name not in names:
                    raise IllFormed("an unknown name")
                return names[name]
            case ast.Subscript(value=array, slice=index):
                return self.read(*each(array, index))
            case ast.Attribute(value=owner):
                return self.value(owner, scope).dtype
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self.apply("~", self.truth(*each(operand)))
            case ast.UnaryOp(op=op, operand=operand):
                return self.apply(OPERATORS[type(op)][0], *each(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return self.apply(OPERATORS[type(op)][0], *each(left, right))
            case ast.BoolOp(op=op, values=parts):
                result = is_and = isinstance(op, ast.And)
                for part in parts:
                    if result is not (not is_and):
                        result = self.apply("|&"[is_and], result, self.truth(*each(part)))
                return result
            case ast.IfExp(test=ast.Compare(left=name, ops=[ast.IsNot()]), body=yes, orelse=no):
                if not isinstance(scope[name.id], Optional):
                    return self.value(yes, scope)
                array = scope[name.id].array
                is_given = array_of(not isinstance(array, Absent), BOOL)
                return self.where(is_given, self.value(yes, scope | {name.id: array}), *each(no))
            case ast.IfExp(test=test, body=yes, orelse=no):
                if isinstance(condition := self.truth(*each(test)), bool):
                    return self.value(yes if condition else no, scope)
                return self.where(condition, *each(yes, no))
            case ast.Compare(left=left, ops=ops, comparators=others):
                pairs = zip(ops, pairwise(each(left, *others)), strict=True)
                outcomes = (self.compare(OPERATORS[type(op)][0], *pair) for op, pair in pairs)
                return reduce(lambda a, b: self.apply("&", a, b), outcomes)
        keywords = {keyword.arg: self.value(keyword.value, scope) for keyword in node.keywords}
        return self.call(node.func.id, each(*node.args), keywords)

    def compare(self, symbol, a, b):
        if (
            symbol in ("==", "!=")
            and isinstance(a, str | np.dtype)
            and isinstance(b, str | np.dtype)
        ):
            return array_of((a == b) == (symbol == "=="), BOOL)
        return self.apply(symbol, a, b)
