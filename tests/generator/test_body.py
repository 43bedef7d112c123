"""What bodies compute. Kernels give several results, since each one costs a compile."""

import inspect
import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import kernloom as kl
from tests.backends import HAS_GPU
from tests.generator.support import command, files_of, kernel, quoted, skip_without_nvrtc

# Quarters, so that sums and products are exact in any order.
X = np.array([-2.5, -1, -0.25, 0, 0.5, 1, 1.75, 3], np.float32)
Y = np.array([1.5, -2, 0.75, 2, 0.5, -0.5, 4, -1.25], np.float32)
ROWS = np.stack([X, Y, X * Y])


def assert_results(results, *expected):
    results = results if isinstance(results, tuple) else (results,)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.fixture
def load(write_spec):
    return lambda kernels, dtypes="[all]": kl.load(write_spec(kernels, dtypes))


def test_assignments_and_branches(load):
    body = """\
a, b = y, x
a, b = b, a
c = d = a - b
c *= 2
if x > 1:
    e = c
elif 0 <= x < y and not y == 2:
    e = d
    d = 7
else:
    e = -1
if y < 0:
    if x > 0:
        return c, d, 100
    e += 10
return c, d, e if x else -e"""
    middle = (X >= 0) & (X < Y) & (Y != 2) & (X <= 1)
    e = np.select([X > 1, middle], [2 * (X - Y), X - Y], -1) + np.float32(10) * (Y < 0)
    last = np.where((Y < 0) & (X > 0), 100, np.where(X != 0, e, -e))
    f = load(kernel(body, "[x, y]"), "[f32]").f
    assert_results(f(X, Y), 2 * (X - Y), np.where(middle, 7, X - Y), last)


def test_operators_bind_as_in_python(load):
    body = (
        "x - (y - 1), x / (y * 2), -x ** 2, -(-x), x // y, x % y, 2 ** -1 * x,"
        " (x < y) == (y < 1), max(x, y), -7 // 2 + 0 * x, x ** 3, pi"
    )
    assert_results(
        load(kernel(body, "[x, y]"), "[f32]").f(X, Y),
        *(X - (Y - 1), X / (Y * 2), -(X**2), X, X // Y, X % Y, X / 2),
        *((X < Y) == (Y < 1), np.maximum(X, Y), np.full_like(X, -4), X * X * X),
        np.full_like(X, np.pi),
    )


def test_integers_wrap_floor_and_promote(load):
    body = "x * 3 // 2, x % -3, x / 2, x * 0.5, ~x ^ 5 | x << 1, x >> 1, (x > 0) + 1, x + n"
    x = np.array([-128, -7, 0, 7, 100, 127], np.int8)
    assert_results(
        load(kernel(body, params="{n: 2}"), "[i8]").f(x),
        *(x * 3 // 2, x % -3, x / np.float32(2), x * np.float32(0.5), ~x ^ 5 | x << 1, x >> 1),
        *((x > 0) + np.int8(1), x + 2),
    )


def test_optional_inputs_and_params(load):
    body = """\
if bias is None:
    bias = 100
y = x * scale + bias
return minimum(y, cap) if cap is not None and cap > 0 else y"""
    f = load(kernel(body, "[x, bias: optional]", params="{scale: 2.0, cap: null}"), "[f32]").f
    assert_results(f(X), X * 2 + 100)
    assert_results(f(X, Y, scale=0.5, cap=1), np.minimum(X / 2 + Y, 1))
    assert_results(f(X, Y, scale=3, cap=-1), X * 3 + Y)


def test_options(load):
    body = "x if mode != 'negated' else -x, x * n, abs(x) if fold else x, cast(x, to)"
    options = "{mode: [plain, negated], n: [2, -3], fold: false, to: {dtype: i32}}"
    f = load(kernel(body, options=options), "[f32]").f
    assert_results(f(X), X, X * 2, X, X.astype(np.int32))
    assert_results(
        f(X, mode="negated", n=-3, fold=True, to=np.float16),
        *(-X, X * -3, abs(X), X.astype(np.float16)),
    )
    with pytest.raises(ValueError, match="f: mode: 'negate' is not offered; did you mean"):
        f(X, mode="negate")


def test_typed_inputs_and_named_results(load):
    f = load(
        kernel(
            "where(keep, x, 0), x * scale, x * 100, steps + 1, cast(x / 3, bf16) * scale",
            "[x, keep: bool, scale: f32, steps: i64]",
            results="[kept, scaled, code: i8, next, rounded]",
        ),
        "[f16]",
    ).f
    x, steps = X.astype(np.float16), 2**40 + np.arange(8)
    assert_results(
        f(x, Y > 0, Y, steps),
        *(np.where(Y > 0, x, 0), X * Y, np.clip(X * 100, -128, 127).astype(np.int8), steps + 1),
        (X / 3).astype(ml_dtypes.bfloat16).astype(np.float32) * Y,
    )
    assert "Returns kept, scaled, code, next, rounded." in f.__doc__
    with pytest.raises(TypeError, match="keep: expected bool, got f32"):
        f(x, Y, Y, steps)


def test_16_bit_floats_round_once_unless_the_body_casts(load):
    f = load(kernel("(x + 2048) - 2048, cast(x + 2048, x.dtype) - 2048"), "[f16]").f
    x = X.astype(np.float16)
    assert_results(f(x), x, (x + 2048) - 2048)


def test_calls(load):
    body = """\
low, high = ordered(x, y)
shifted = shift(x), shift(x, y, by=3), shift(x, w, way='down'), shift(x, way=way)
a, b, c, d = shifted
return low, high, a, b, c, d, relu(x), clamp(x, max=y), sigmoid(x), magnitude(x), min(x, y)"""
    shift = """\
step = by if extra is None else by * extra
return x - step if way == 'down' else x if way == 'stay' else x + step"""
    module = load(
        kernel(body, "[x, y, w: optional]", options="{way: [down, up]}")
        + kernel("minimum(a, b), maximum(a, b)", "[a, b]", name="ordered", private="true")
        + kernel(
            shift,
            "[x, extra: optional]",
            name="shift",
            params="{by: 1.0}",
            options="{way: [up, down, stay]}",
        )
        + kernel("x * 5", name="sigmoid")
        + kernel("abs(x)", name="abs", aliases="[magnitude]")
        + kernel("a - b", "[a, b]", name="min"),
        "[f32]",
    )
    low, high = np.sort([X, Y], axis=0)
    assert_results(
        module.f(X, Y),
        *(low, high, X + 1, X + 3 * Y, X - 1, X - 1, np.maximum(X, 0), low, X * 5, abs(X), X - Y),
    )
    assert module.__all__ == ["abs", "f", "magnitude", "min", "shift", "sigmoid"]
    assert module.magnitude is module.abs


def test_folds(load):
    body = """\
centred = x - mean(x)
total = sum(x if w is None else x * w)
return (total + p, max(centred), argmin(x), any(x > 3), all(x), sum(x > 0),
        sum(x / count()), maximum(count(), 1))"""
    f = load(kernel(body, "[x, w: optional]", pattern="reduce", params="{p: 0.5}"), "[f32]").f
    assert_results(
        f(ROWS, Y, dim=1),
        *((ROWS * Y).sum(1) + 0.5, ROWS.max(1) - ROWS.mean(1), ROWS.argmin(1), (ROWS > 3).any(1)),
        *(ROWS.all(1), (ROWS > 0).sum(1), ROWS.mean(1), np.full(3, 8)),
    )


def test_a_reduction_calls_reductions_and_maps(load):
    body = "var(x, correction=0) + energy(relu(x)), sum(1), cast(max(x), acc)"
    f = load(
        kernel(body, pattern="reduce") + kernel("sum(x * x)", name="energy", pattern="reduce"),
        "[f64]",
    ).f
    rows = ROWS.astype(np.float64)
    first, *rest = f(rows, dim=-1)
    np.testing.assert_allclose(first, rows.var(1) + (np.maximum(rows, 0) ** 2).sum(1), rtol=1e-14)
    assert_results(tuple(rest), np.full(3, 8.0), rows.max(1))


def test_a_precision_row_overrides_the_accumulator(load):
    precision = "[{input: f32, accumulator: f64, vector: 2}, {input: i8, accumulator: i64}]"
    f = load(kernel("sum(x)", pattern="reduce", precision=precision)).f
    # In f32, 1 would be lost beside either of the others.
    x = np.repeat(np.array([2**40, 1, -(2**40)], np.float32), 64)
    assert_results(f(x), np.array(64, np.float32))
    assert_results(f(np.full(3, 100, np.int8)), np.array(300))


def test_flex32_takes_f32_and_allows_cheap_maths(load):
    module = load(kernel("exp(x)") + kernel("exp(x)", name="strict", dtypes="[f32]"), "[flex32]")
    assert "kl::Cheap" in kl.explain(module.f, X).source
    assert "kl::Cheap" not in kl.explain(module.strict, X).source
    result = module.f(X)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, np.exp(X.astype(np.float64)), rtol=5e-5)


def test_narrowed_dtypes_and_variants(load):
    f = load(kernel("sum(x)", pattern="reduce", dtypes="[floats]", variants="[per_unit]")).f
    assert kl.variants(f) == ["per_unit"]
    assert_results(f(ROWS, 1), ROWS.sum(1))
    with pytest.raises(ValueError, match="'per_cube' is unknown"):
        f(ROWS, variant="per_cube")
    with pytest.raises(TypeError, match=r"expected one of f16, bf16, .*got i32"):
        f(ROWS.astype(np.int32))


AWKWARD = [
    *("int", "new", "this", "linux", "errno", "NULL", "KL_FN", "threadIdx", "kl", "print", "self"),
    *("T", "T_", "D", "M", "A", "T1", "Row", "row", "fold", "tuple", "where", "f32", "t"),
    *("Schedule", "Compute", "Literal", "arguments", "apply", "terms", "add", "has_x", "value"),
    *("bool_body", "bool_kernel", "_family", "µ", "_"),
]


@pytest.fixture(
    params=list(itertools.product(["params", "options", "locals"], ["map", "reduce"])), ids="-".join
)
def awkward_spec(request, write_spec):
    """A spec that adds n, or n times its input, under the nth name; and what it gives for Y."""
    role, pattern = request.param
    names = {"params": AWKWARD[:20], "options": AWKWARD[:-3], "locals": AWKWARD}[role]
    body = "h = y if x is None else x\n"
    for n, name in enumerate(names, 1):
        body += f"{name} = y * {n}\n" * (role == "locals") + f"h = where(y > 9, 0, h + {name})\n"
    values = (f"{name}: {[n] if role == 'options' else n}" for n, name in enumerate(names, 1))
    keys = {} if role == "locals" else {role: f"{{{', '.join(values)}}}"}
    body += "sum(h), max(h)" if pattern == "reduce" else "h, -h"
    text = kernel(body, "[y, x: optional]", name="bool", pattern=pattern, **keys)
    h = Y + sum(range(len(names) + 1)) * (Y if role == "locals" else 1)
    expected = (h.sum(), h.max()) if pattern == "reduce" else (h, -h)
    return write_spec(text, "[f32]", family="int"), expected


def test_awkward_names(awkward_spec):
    path, expected = awkward_spec
    assert_results(kl.load(path).bool(Y), *expected)


def test_awkward_names_compile_for_a_gpu(awkward_spec):
    skip_without_nvrtc()
    assert "bool_kernel" in command("show", "bool", "--specs", awkward_spec[0], "--emit", "ptx")


def test_awkward_inputs_by_keyword(load):
    module = load(
        kernel("int - new, list", "[int, new, list]", name="tuple") + kernel("x", name="family")
    )
    assert_results(module.tuple(new=Y, int=X, list=Y), X - Y, Y)


DOCS = [
    "*/ #error no",
    '""" + 1 / 0 + """',
    'Ends with a quote: "',
    "C:\\Users\\new",
    "Ends with a backslash \\",
    "A trigraph ??/",
    "{{ 7 * 7 }} {% raw %}",
    "First\n// ==== f\n#error no\n\n    indented",
    "nul \0, escape \x1b, return \r, separator \u2028, é",
]


@pytest.mark.parametrize("doc", DOCS)
def test_docs_survive(write_spec, doc):
    path = write_spec(kernel("x", doc=quoted(doc)), head=f"doc: {quoted(doc)}\n")
    assert inspect.getdoc(kl.load(path).f).startswith(f"{doc}\n\n")
    readme = files_of(path)["README.md"]
    assert readme.endswith("| f16, bf16, f32 |\n")
    assert readme.splitlines()[-1].startswith("| `f(x)` | ")


def test_docs_and_comments_compile(load):
    body = 'x + 1  # */ """ \\'
    f = load(kernel(body, doc=quoted("\n".join([*DOCS, "\\"]))), "[f32]").f
    assert_results(f(X), X + 1)
    assert body in f.__doc__


def expressions(leaves, unary, binary):
    """Pairs of a body's text and NumPy's. Brackets are rare, so that precedence is tested."""

    def fill(forms, *parts):
        return tuple(form.format(*texts) for form, *texts in zip(forms, *parts, strict=True))

    def extend(inner):
        return st.one_of(
            st.builds(fill, st.sampled_from(unary), inner),
            st.builds(fill, st.sampled_from(binary), inner, inner),
            st.builds(fill, st.sampled_from(binary), inner, inner),
        )

    return st.recursive(st.sampled_from([(leaf, leaf) for leaf in leaves]), extend, max_leaves=8)


def same(*forms):
    return [(form, form) for form in forms]


UNARY = same("-{}", "({})", "abs({})", "{} * 3", "({} + 2)")
BINARY = [
    *same("{} + {}", "{} - {}", "{} * {}", "{} - ({})", "{} * ({})", "minimum({}, {})"),
    *same("{} // ({})", "{} % ({})"),
    ("({0} if {0} < {1} else {1} - x)", "where({0} < {1}, {0}, {1} - x)"),
    ("(x if not {0} or {1} >= y else y)", "where(({0} == 0) | ({1} >= y), x, y)"),
]


@pytest.mark.parametrize(
    ("dtype", "more"),
    [("float64", same("{} / {}", "{} / ({})")), ("int16", same("({} & {})", "({} ^ ~{})"))],
)
def test_random_expressions_match_numpy(load, dtype, more):
    x, y = (4 * X).astype(dtype), (4 * Y).astype(dtype)
    batch = st.lists(expressions("xy", UNARY, BINARY + more), min_size=20, max_size=20, unique=True)

    @settings(max_examples=3 if HAS_GPU else 2, phases=[Phase.generate])
    @given(batch)
    def check(pairs):
        bodies, formulas = zip(*pairs, strict=True)
        with np.errstate(all="ignore"):
            expected = [eval(formula, {**vars(np), "x": x, "y": y}) for formula in formulas]
        assert_results(load(kernel(", ".join(bodies), "[x, y]"), f"[{dtype}]").f(x, y), *expected)

    check()
