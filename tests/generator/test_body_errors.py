"""Mistakes in a body, and its limits."""

import pytest

import kernloom as kl
from tests.generator.support import kernel, only_problem, problems_of

ARGUMENTS = {"inputs": "[x, w: optional]", "options": "{mode: [fast, exact]}"}
HELPER = kernel(
    "a", "[a]", name="helper", params="{by: 1.0}", options="{how: [up, down], n: [1, 2]}"
)


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("y = x\nreturn y +", 2, "invalid syntax"),
        ("value = x\n\n# a comment\nreturn valeu", 4, "did you mean 'value'?"),
        ("(x +\n  z)", 2, "unknown name 'z'"),
        ("sqr(x)", 1, "did you mean 'sqrt'?"),
        ("torch.exp(x)", 1, "call `exp(...)` by itself"),
        ("__import__('os')", 1, "unknown function"),
        ("import os\nx", 1, "`import os` is not supported"),
        ("for i in x:\n  x += i\nx", 1, "is not supported"),
        ("x[0:2]", 1, "`0:2` is not supported"),
        ("x[x]", 1, "an index must be an integer, but is f16"),
        ("(x + 1)[0]", 1, "only an input that has `dim` can be indexed"),
        ("w[0]", 1, "`w` may be absent"),
        ("x[0] = 1\nx[1] = 2\nx", 2, "assigned into only once"),
        ("index(x)", 1, "needs the number of a dimension"),
        ("assert x > 0\nx", 1, "needs a message"),
        ("to_bits(x, x.dtype)", 1, "needs a fixed dtype"),
        ("from_bits(x, f32)", 1, "the bits must be an integer"),
        ("transpose(x)", 1, "rearranges its arrays"),
        ("softmax(x)", 1, "folds a row, which the map pattern lacks"),
        ("lambda: x", 1, "is not supported"),
        ("x * 1j", 1, "is not supported"),
        ("x @ x", 1, "MatMult is not supported"),
        ("x in (1, 2)", 1, "`in` is not supported"),
        ("x ^ 2", 1, "write a power as `**`"),
        ("x > 0 & x < 1", 1, "put comparisons in brackets"),
        ("exp(x, x)", 1, "takes 1 argument"),
        ("where(x, x, no=x)", 1, "takes 3 arguments"),
        ("sum(x)", 1, "use `pattern: reduce`"),
        ("exp(x)\nx", 1, "is not used"),
        ("y = x", 0, "does not always give a result"),
        ("return", 1, "needs a value"),
        ("y = ()\nreturn y", 1, "is not supported"),
        ("return x\nx = 2 * x\nreturn x", 2, "nothing after `return`"),
        ("if x > 0:\n  return x\n  x = 1\nreturn x", 3, "nothing after `return`"),
        ("if x > 0:\n  return x", 1, "as many on every path"),
        ("if x > 0:\n  return x, x\nreturn x", 1, "as many on every path"),
        ("if x > 0:\n  y = x\nreturn y", 3, "assign it in both branches"),
        ("a, b = x\na", 1, "as many names as there are values"),
        ("x + w", 1, "test `w is not None` first"),
        ("return x, w", 1, "test `w is not None` first"),
        ("w if w is None else x", 1, "may be absent"),
        ("x if mode == 'fats' else 0", 1, "did you mean 'fast'?"),
        ("x * mode", 1, "is a word"),
        ("x + f32", 1, "is a dtype"),
        ("cast(x, 'f32')", 1, "write one such as f32"),
        ("cast(x, u8) + 256", 1, "256 does not fit in u8"),
        ("x + 1 / 0", 1, "division by zero"),
        ("x + 9 ** 9 ** 9", 1, "fails on these constants"),
        ("x + (1 << 10**9)", 1, "does not fit in 64 bits"),
        pytest.param(f"[0x{'f' * 5000}]", 1, "is not supported", id="huge integer"),
        ("f(x)", 1, "calls itself"),
        ("helper()", 1, "needs the argument 'a'"),
        ("helper(x, 1, 'up', 1, 1)", 1, "at most 4 arguments"),
        ("helper(x, bi=2)", 1, "has no argument 'bi'"),
        ("helper(x, by=1, by=2)", 1, "twice"),
        ("helper(x, how='upp')", 1, "did you mean 'up'?"),
        ("helper(x, how=mode)", 1, "not a choice of `how`"),
        ("helper(x, n=3)", 1, "choose from 1, 2"),
        pytest.param("x = x * x\n" * 60 + "helper(x, how=x)", 61, "not a choice", id="wide graph"),
        ("y = x\nbitwise_not(y)", 2, "in `bitwise_not`: "),
    ],
)
def test_mistakes(write_spec, body, line, words):
    problem = only_problem(write_spec(kernel(body, **ARGUMENTS) + HELPER))
    assert (problem.line, problem.key) == (6 + line, "kernels.f.body")
    assert words in str(problem)


@pytest.mark.parametrize(
    ("body", "keys", "words"),
    [
        ("x", {}, "use `pattern: map`"),
        ("x - mean(x)", {}, "uses `x` outside a fold"),
        ("sum(x, 0)", {}, "the call's `dim` says what is folded"),
        ("sum(x)", {"results": "[a, b]"}, "gives 1 results, but `results` names 2"),
        ("sum(x + 200)", {"dtypes": "[i8]"}, "200 does not fit in i8"),
        ("max(x) + smallest_normal(x.dtype)", {}, "needs a float dtype"),
    ],
)
def test_mistakes_in_reductions(write_spec, body, keys, words):
    path = write_spec(kernel(body, pattern="reduce", **keys), dtypes="[f32, i8]")
    assert words in str(only_problem(path))


def test_a_cycle_is_reported_for_each_kernel(write_spec):
    problems = problems_of(write_spec(kernel("g(x)") + kernel("f(x)", name="g")))
    assert [(problem.line, problem.suggestion) for problem in problems] == [
        (7, "break the cycle"),
        (12, "break the cycle"),
    ]


def test_a_folded_body_is_told_to_keep_its_lines(write_spec):
    path = write_spec(kernel("y = x\nreturn y").replace("|", ">"))
    assert "`body: |`" in only_problem(path).suggestion


def terms(count):
    return "+".join("x" * count)


def chain(length, call):
    """`f` calls `k1`, which calls `k2`, and so on."""
    names = ["f", *(f"k{n}" for n in range(1, length + 1))]
    callers = (kernel(call.format(names[n + 1]), name=names[n]) for n in range(length))
    return "".join(callers) + kernel("x", name=names[-1])


def operands(count):
    return kernel("x0", f"[{', '.join(f'x{n}' for n in range(count - 1))}]")


def folds(count):
    return kernel("+".join(f"sum(x + {n})" for n in range(count)), pattern="reduce")


LIMITS = {
    "characters": (kernel("x #" + "." * 7990), kernel(terms(5000)), "longer than 8,000"),
    "terms": (kernel(terms(95)), kernel(terms(105)), "more than 100 deep"),
    "many terms": (kernel(terms(95)), kernel(terms(3900)), "split it with assignments"),
    "signs": (kernel("-" * 95 + "x"), kernel("-" * 7000 + "x"), "split it with assignments"),
    "calls": (chain(45, "{}(x)"), chain(55, "{}(x)"), "more than 100 deep"),
    "steps": (chain(6, "{0}({0}(x))"), chain(11, "{0}({0}(x))"), "over 10,000 operations"),
    "branches": (
        kernel("if x:\n  if x > 1: return x\n" * 3 + "x"),
        kernel("if x:\n  if x > 1: return x\n" * 30 + "x"),
        "over 10,000 operations",
    ),
    "operands": (operands(24), operands(25), "more than 24 inputs, params and results"),
    "folds": (folds(8), folds(9), "1 to 8 folds, and this has 9"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limits(write_spec, limit):
    within, beyond, words = LIMITS[limit]
    assert "f" in kl.load(write_spec(within)).__all__
    assert words in str(problems_of(write_spec(beyond))[0])
