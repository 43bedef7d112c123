"""Writes random bodies. It heeds no types, so some are ill-formed: the interpreter says which."""

import ast

from tests.generator.interpreter import COMPARISONS, FOLDS, STATISTICS
from tests.generator.intervals import APPROXIMATE
from tests.numerics import FLOATS, INTEGERS, NUMPY

SMALL = ["0", "1", "2", "3", "4", "7", "0.5", "1.5", "0.1", "2.0", "True", "False", "-1", "-0.25"]
ODD = ["0.0", "-0.0", "pi", "inf", "-inf", "nan", "1e-40", "1e39", "127", "-128", "255", "300"]
ODD += ["65504", "16777217", "2147483648", "-9223372036854775808", "18446744073709551615"]

OF_TWO = ["pow", "hypot", "atan2", "copysign", "fmod", "trunc_divide"]
OF_TWO += ["maximum", "minimum", "max", "min"]
INEXACT = [*(name for name in APPROXIMATE if name not in OF_TWO), "sqrt", "normal_cdf"]

# In a form, each {} is an expression. A {name} is one of the words of that name.
FORMS = {
    "{} {arithmetic} {}": 30,
    "{} {division} {}": 7,
    "{} ** {exponent}": 3,
    "{} {comparison} {}": 6,
    "{} {comparison} {} {comparison} {}": 1,
    "{} {joiner} {}": 2,
    "not {}": 1,
    "-{}": 4,
    "{} {bitwise} {}": 3,
    "cast({}, {integer}) {bitwise} cast({}, {integer})": 2,
    "cast({}, {integer}) {shift} {}": 2,
    "~{}": 1,
    "{rounding}({})": 5,
    "{inexact}({})": 8,
    "{of_two}({}, {})": 8,
    "fma({}, {}, {})": 1,
    "where({} {comparison} {}, {}, {})": 4,
    "where({}, {}, {})": 1,
    "{} if {} {comparison} {} else {}": 3,
    "{} if {} else {}": 1,
    "cast({}, {dtype})": 10,
    "to_bits({}, {number})": 1,
    "from_bits(cast({}, {integer}), {number})": 1,
    "next_up({}, {float})": 1,
}
WORDS = {
    "arithmetic": "+-*",
    "division": ["/", "/", "//", "%"],
    "exponent": ["0", "1", "2", "3", "4", "5", "-1", "0.5", "2.0"],
    "comparison": COMPARISONS,
    "joiner": ["and", "or"],
    "bitwise": "&|^",
    "shift": ["<<", ">>"],
    "rounding": ["abs", "abs", "floor", "ceil", "trunc", "round"],
    "inexact": INEXACT,
    "of_two": OF_TWO,
    "integer": list(INTEGERS),
    "float": list(FLOATS),
    "number": [*FLOATS, *INTEGERS],
    "dtype": [*NUMPY, "T", "T", "T"],
    "limit": ["largest", "lowest", "smallest_normal"],
    "fold": FOLDS,
    "statistic": STATISTICS,
    "extreme": ["max", "min", "argmax", "argmin", "any", "all"],
}


class Grammar:
    def __init__(self, rng, leaves, forms=()):
        """`leaves` are forms without expressions; `forms` are further ones, and their weights."""
        self.rng, self.leaves, self.forms = rng, list(leaves), FORMS | dict(forms)

    def fill(self, form, depth):
        head, *rest = form.split("{")
        for hole, _, text in (part.partition("}") for part in rest):
            head += (self.rng.choice(WORDS[hole]) if hole else f"({self._any(depth)})") + text
        return head

    def _any(self, depth):
        rng = self.rng
        if depth > 0 and rng.random() < 0.7:
            return self.fill(rng.choices(list(self.forms), list(self.forms.values()))[0], depth - 1)
        kinds = [self.leaves, SMALL, ODD, ["{limit}({dtype})"]]
        return self.fill(rng.choice(rng.choices(kinds, [75, 21, 3, 1])[0]), 0)

    def line(self, form, depth=2):
        """With only the brackets that Python needs."""
        return ast.unparse(ast.parse(self.fill(form, depth)))

    def assignment(self, name):
        branch = f"if {{}} {{comparison}} {{}}:\n {name} = {{}}\n"
        forms = [f"{name} = {{}}"] * 3 + [
            f"{name} = {{}}\n{name} {{arithmetic}}= {{}}",
            f"{name} = {{}}\n{branch}",
            f"{branch}elif {{}}:\n {name} = {{}}\nelse:\n {name} = {{}}",
        ]
        form = self.rng.choice(forms)
        return self.line(form, 1 if "\n" in form else 2)
