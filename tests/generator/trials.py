"""A random kernel, a call of it, and what the interpreter expects of that."""

import json

import numpy as np

from tests.generator import intervals
from tests.generator.grammar import Grammar
from tests.generator.interpreter import (
    BOOL,
    F32,
    F64,
    I64,
    Absent,
    IllFormed,
    Interpreter,
    Optional,
    accumulator,
    array_of,
    chosen,
    statements_of,
)
from tests.numerics import FLOATS, INTEGERS, NUMPY, is_float, random_values, special_values

RESULTS = 7
ARRAYS = ["x", "x", "x", "y", "y", "w", "w", "g", "j", "index(-1)", "index(0)"]
NUMBERS = ["p", "k", "q", "n", "flag", "size(-1)", "mode == 'b'", "T != {number}"]
CALLS = {"helper({}, {})": 2, "helper({}, {}, by={})": 1, "cast({}, to)": 2}
READS = {"{} {arithmetic} o if o is not None else {}": 2, "cast({}, w.dtype)": 1}


def some_values(rng, dtype, shape):
    """Mostly quarters, on which most steps are exact. The last rows have the awkward values."""
    draw = np.random.default_rng(rng.getrandbits(32))
    tame = draw.integers(0 if dtype.kind in "ub" else -12, 13, shape)
    tame = (tame / 4 if is_float(dtype) else tame % 2 if dtype == BOOL else tame).astype(dtype)
    if shape[0] > 3:
        tame[-3] = (draw.standard_normal(shape[1]) * 3 if is_float(dtype) else tame[0]).astype(
            dtype
        )
        tame[-2] = draw.choice(special_values(dtype), shape[1])
        tame[-1] = random_values(dtype, shape[1], rng.getrandbits(32))
    return tame


class Trial:
    """The spec has every kind of argument, and the body uses those that it happens to."""

    ROWS = 8

    def __init__(self, rng, pattern):
        self.rng, self.pattern = rng, pattern
        group = list(rng.choice([FLOATS, FLOATS, INTEGERS, NUMPY, ["f32", "f64"], ["bool", "f16"]]))
        self.dtypes = rng.sample(group, rng.choice([1, 2]))
        self.own = {name: rng.choice(list(NUMPY)) for name in ("w", "q", "to", "b")}
        self.shape = (self.ROWS, rng.choice([5, 16, 37, 67]))
        self.arguments = self._arguments()
        self.given = self.arguments  # as the interpreter sees them
        self._lay_out()
        self.statements, self.results, self.near_misses = [], [], []
        self.helper = {"inputs": {"a": None, "b": self.own["b"]}, "params": {"by": 2}}
        self._write_helper()
        self._write_body()

    def _arguments(self):
        rng, (rows, columns), dtype = self.rng, self.shape, NUMPY[self.dtypes[0]]

        def array(dtype):
            shape = rng.choice([self.shape, self.shape, (rows, 1), (1, columns)])
            return some_values(rng, dtype, shape)

        return {
            "x": some_values(rng, dtype, self.shape).copy(order=rng.choice("CCF")),
            "y": array(dtype),
            "w": array(NUMPY[self.own["w"]]),
            "g": array(NUMPY[rng.choice(list(FLOATS))]),
            "j": (some_values(rng, I64, self.shape) % columns).astype(rng.choice(["i1", "u8"])),
            "o": rng.choice([None, array(dtype)]),
            "p": rng.choice([0.75, 0.1, -3.0]),
            "k": rng.choice([0, 1, 5]),
            "q": 0.3 if self.own["q"] in FLOATS else 1,
            "n": rng.choice([2, -3]),
            "flag": rng.random() < 0.5,
            "mode": rng.choice("ab"),
            "to": self.own["to"],
        }

    def _lay_out(self):
        if self.pattern == "reduce":
            self.arguments = self.given | {"dim": -1, "keepdim": True}

    def _write_helper(self):
        grammar = Grammar(self.rng, ["a", "a", "b", "by"])
        while True:
            self.helper["body"] = grammar.line("if {} {comparison} {}:\n return {}\nreturn {}", 1)
            if self.is_well_formed("return helper(x, y), helper(x, y, by=k)"):
                return

    def _write_body(self):
        rng, folds = self.rng, self.pattern != "map"
        inner = Grammar(rng, [*ARRAYS * 2, *NUMBERS, "read" if folds else "x[j]"], CALLS | READS)
        outer = Grammar(rng, [*NUMBERS, "count()"], CALLS) if self.pattern == "reduce" else inner
        self.statements += ["read = x[j]"] * folds  # no fold may decide whether it is made
        for number in range(rng.randrange(3)):
            self._add(self.statements, inner.assignment, f"v{number}")
            inner.leaves += [f"v{number}"] * 4
        for number in range(rng.randint(2, 5) * folds):
            # The sum of a mix of integers has the wider accumulator of theirs, so it gets a cast.
            forms = ["{fold}(cast({}, {dtype}))", "{fold}(x {arithmetic} y)", "{statistic}({})"]
            forms += ["sum(p * {})", "{extreme}({})", "sum(exp(x - max(x)))"][: 2 + (not number)]
            self._add(self.statements, inner.line, f"s{number} = {rng.choice(forms)}")
            outer.leaves += [f"s{number}"] * 8
            inner.leaves += [f"s{number}"] * 2
        self.results += ["s0"] * folds
        while len(self.results) < RESULTS:
            self._add(self.results, outer.line, rng.choice(list(outer.forms)))
        if rng.random() < 0.15:  # which brings in the cheap maths
            self.results = [f"cast({each}, {rng.choice(['f16', 'bf16'])})" for each in self.results]

    def _add(self, parts, write, form):
        for attempt in range(100):
            parts.append(write(form if attempt < 5 or parts is self.statements else "{}"))
            if self.is_well_formed(self.body):
                return
            if not self.is_well_formed(self.body, options=[F64]):
                self.near_misses.append(self.body)
            parts.pop()
        raise AssertionError(f"found no way to write {form}")

    @property
    def body(self):
        results = self.results or ["sum(x)" if self.pattern != "map" else "x"]
        return "\n".join([*self.statements, f"return {', '.join(results)}"])

    def is_well_formed(self, body, options=()):
        """In each of the kernel's dtypes, with the call's dtype option and with a float for it."""
        try:
            for dtype in self.dtypes:
                for to in options or (F64, NUMPY[self.own["to"]]):
                    self._interpret(body, NUMPY[dtype], to)
        except IllFormed:
            return False
        return True

    def _interpret(self, body, dtype, to, is_cheap=False):
        given, real = self.given, dtype if is_float(dtype) else F32
        whole = I64 if dtype == BOOL else dtype
        read = accumulator(dtype) if self.pattern == "contract" else dtype
        dtypes = {"x": read, "y": read, "g": real, "p": real, "k": whole, "flag": BOOL}
        dtypes |= {"j": I64, "n": I64, "w": NUMPY[self.own["w"]], "q": NUMPY[self.own["q"]]}
        scope = {name: array_of(given[name], each) for name, each in dtypes.items()}
        absent = Absent(read, lambda: intervals.point(0))
        scope["o"] = Optional(absent if given["o"] is None else array_of(given["o"], read))
        scope |= {"T": dtype, "to": chosen(to), "mode": given["mode"]}
        interpreter = Interpreter(dtype, self.shape, {"helper": self.helper}, is_cheap)
        return list(map(interpreter.typed, interpreter.block(statements_of(body), scope)))

    def expected(self, is_cheap):
        return self._interpret(self.body, NUMPY[self.dtypes[0]], NUMPY[self.own["to"]], is_cheap)

    def _form(self):
        dtypes = {"x": None, "y": None, "w": self.own["w"], "g": "floats", "j": "integers"}
        inputs = {name: {"dtype": dtype} for name, dtype in dtypes.items()}
        return {"pattern": self.pattern, "inputs": inputs | {"o": {"optional": True}}}

    def spec(self, body=None):
        kernel = self._form() | {
            "params": {"p": 0.5, "k": 1, "q": {"default": 1, "dtype": self.own["q"]}},
            "options": {"n": [2, -3], "flag": True, "mode": ["a", "b"], "to": "dtype"},
            "body": body or self.body,
        }
        kernels = {"f": kernel, "helper": {"pattern": "map", "private": True, **self.helper}}
        return json.dumps({"version": 1, "family": "f", "dtypes": self.dtypes, "kernels": kernels})


class Contraction(Trial):
    """Its outputs, r by c, are the interpreter's rows. Most have one fold, and so run in tiles."""

    ROWS, OUTPUTS = 24, (6, 4)

    def _lay_out(self):
        rng, whole = self.rng, (*self.OUTPUTS, self.shape[1])
        self.axes = {name: rng.choice(["r", "c", "rc", "cd", "d", ""]) for name in "wgjo"}
        self.axes |= {"x": rng.choice(["rd", "dr"]), "y": rng.choice(["cd", "dc"])}
        self.arguments = dict(self.given)
        for name, axes in self.axes.items():
            if self.given[name] is not None:
                values = np.broadcast_to(self.given[name], self.shape)[::-1]
                shape = [n if axis in axes else 1 for axis, n in zip("rcd", whole, strict=True)]
                values = np.resize(values[rng.choice([1, 3]) :], shape)
                self.given[name] = np.broadcast_to(values, whole).reshape(self.shape)
                kept = sorted(axes, key="rcd".index)
                values = values.reshape([whole["rcd".index(axis)] for axis in kept])
                self.arguments[name] = values.transpose([*map(kept.index, axes)]).copy()

    def _write_body(self):
        rng, numbers = self.rng, ["p", "k", "q", "n", "flag", "mode == 'b'"]
        per_output = [name for name in "wgj" if "d" not in self.axes[name]]
        inner = Grammar(rng, [*"xy" * 8, *numbers, *rng.choice(["", "", "wgj"])], CALLS | READS)
        outer = Grammar(rng, [*["s0"] * 8, *per_output * 2, *numbers, "count()"], CALLS)
        terms = ["x * y", "x + y", "x * w", "(x {arithmetic} {}) {arithmetic} y", "{}"]
        term = rng.choice(terms)
        folds = [f"{name}({term})" for name in ("mean", "max", "min", "{extreme}", "{statistic}")]
        folds += [f"sum(cast({term}, {{dtype}}))", f"prod(p * ({term}))", "sum(x * y)"]
        self._add(self.statements, inner.line, f"s0 = {rng.choice(folds)}")
        self._add(self.results, outer.line, "s0 {arithmetic} {}")
        for _ in range(rng.choice([0, 0, 2])):
            self._add(self.results, outer.line, "{}")

    def _form(self):
        form = super()._form()
        for name, axes in self.axes.items():
            form["inputs"][name]["axes"] = list(axes)
        return form | {"output": ["r", "c"]}
