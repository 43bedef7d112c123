"""Specs whose projections, sizes, geometry or coordinates are wrong."""

from contextlib import suppress

import numpy as np
import pytest

import kernloom as kl
from tests.generator.support import kernel, problems_of, quoted

WINDOWS = {
    "body": "sum(x * w)",
    "pattern": "contract",
    "inputs": "{x: [i * stride + r], w: [r]}",
    "output": "[i]",
    "geometry": "{stride: 1}",
}


def spec(**keys):
    return kernel(**{key: value for key, value in {**WINDOWS, **keys}.items() if value})


def projecting(text):
    return {"inputs": f"{{x: [{quoted(text)}], w: [r]}}"}


def assert_named(path, key, words):
    """Among the problems is one at that key, on its line, that gives the cause."""
    problems = problems_of(path)
    found = [each for each in problems if f"{each.key}.".startswith(f"kernels.f.{key}.")]
    found = [each for each in found if words in f"{each.message} {each.suggestion}"]
    assert found, problems
    if key != "body":
        line = path.read_text("utf-8").split("\n")[found[0].line - 1]
        assert line.startswith(f"    {key.split('.')[0]}:")


def test_the_spec_that_the_others_spoil_is_sound(write_spec):
    f = kl.load(write_spec(spec())).f
    assert f(np.ones((0, 9), "f4"), np.ones(3, "f4"), stride=2).shape == (0, 4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("i * r", "affine"),
        ("(i + 1) * (r + stride)", "affine"),
        ("i // r", "affine"),
        ("i // 2 + r // 2", "divided once"),
        ("i // 2 // 2 + r", "divided once"),
        ("i // 2 * 3 + r", "divided once"),
        ("3 * (i // 2) + r", "divided once"),
        ("r - i // 2", "divided once"),
        ("-(i // 2) + r", "divided once"),
        ("i / 2 + r", "`i / 2` is not supported"),
        ("i % 2 + r", "`i % 2` is not supported"),
        ("i ** 2 + r", "not supported"),
        ("i + r + 0.5", "`0.5` is not supported"),
        ("i + r + True", "`True` is not supported"),
        ("i + r + 2147483648", "2147483648"),
        ("i + abs(r)", "`abs(r)` is not supported"),
        ("i * stride[0] + r", "`stride[0]` is not supported"),
        ("i + r + size(1)", "`size(1)` is not supported"),
        ("i + r + size(r, i)", "not supported"),
        ("i + r +", "not an expression"),
        ("", "not an expression"),
        ("i + r\0", "not an expression"),
        ("i * strid + r", "did you mean 'stride'?"),
        ("i + r + strid", "did you mean 'stride'?"),
        ("i + r - size(q)", "unknown name 'q'"),
        ("i + r - size(stride)", "stride"),
        ("i + r" + " + 1" * 50, "160"),
    ],
    ids=lambda text: repr(text[:24]),
)
def test_a_projection(write_spec, text, words):
    assert_named(write_spec(spec(**projecting(text))), "inputs.x", words)


ALONE = "{x: [i * stride + r]}"


@pytest.mark.parametrize(
    ("keys", "key", "words"),
    [
        ({"inputs": "{x: {axes: [i + r], boundary: wrap}, w: [r]}"}, "inputs.x.boundary", "clamp"),
        (
            {"inputs": "{x: [i + r], w: {axes: [r], boundary: clamp}}"},
            "inputs.w.boundary",
            "projection",
        ),
        ({"inputs": "{x: {axes: [i + r], optional: true}, w: [i, r]}"}, "inputs.x", "optional"),
        ({"inputs": "{x: [i, r], w: [r]}"}, "geometry", "no input has a projection"),
        (
            {"inputs": "{x: [i, r], w: [r]}", "geometry": None, "sizes": "{r: 3}"},
            "sizes",
            "no input has a projection",
        ),
        (
            {"pattern": "map", "body": "x", "inputs": "[x]", "output": None},
            "geometry",
            "projection",
        ),
        ({"pattern": "reduce", "output": None}, "inputs.x", "contract"),
        ({"geometry": "{stride: 1.5}"}, "geometry.stride", "integer"),
        ({"geometry": "{stride: true}"}, "geometry.stride", "integer"),
        ({"geometry": "{stride: 2147483648}"}, "geometry.stride", "2147483647"),
        ({"geometry": "{stride: 1, extent: 1}"}, "geometry.extent", "own size"),
        ({"geometry": "{stride: 1, out: 1}"}, "geometry", "reserved"),
        ({"geometry": "{stride: 1, w: 1}"}, "geometry.w", "'w'"),
        ({"geometry": "{stride: 1, r: 1}"}, "inputs", "'r' is both an axis and a number"),
        ({"params": "{stride: 1.0}"}, "params.stride", "'stride'"),
        ({"inputs": ALONE, "body": "sum(x)"}, "inputs.x", "`sizes`"),
        ({"inputs": ALONE, "body": "sum(x)", "output": "[i, r]"}, "output", "needs that of 'r'"),
        ({"inputs": ALONE, "body": "sum(x)", "sizes": "{r: size(i)}"}, "sizes.r", "'i'"),
        ({"inputs": ALONE, "body": "sum(x)", "sizes": "{r: size(r)}"}, "sizes.r", "'r'"),
        ({"sizes": "{r: 3}"}, "sizes.r", "projections alone"),
        ({"sizes": "{q: 3}"}, "sizes.q", "'q'"),
        ({"sizes": "{i: r + 1}"}, "sizes.i", "size(r)"),
        ({"sizes": "{i: extant}"}, "sizes.i", "did you mean 'extent'?"),
        ({"sizes": "{i: 2.5}"}, "sizes.i", "expected"),
        ({"sizes": "{i: extent / 2}"}, "sizes.i", "not supported"),
        ({"output": "[i + 1]"}, "output", ""),
        ({"output": "[i, j]"}, "output", "'j'"),
        ({"variants": "[im2cl]"}, "variants.im2cl", "did you mean 'im2col'?"),
    ],
)
def test_a_kernels_keys(write_spec, keys, key, words):
    assert_named(write_spec(spec(**keys)), key, words)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("sum(x * w) + index(r)", "index(r)"),
        ("sum(x * w * index(q))", "name of an axis"),
        ("sum(x * w * index(0))", "name of an axis"),
        ("sum(x * w) / size(i + 1)", "name of an axis"),
        ("sum(x * w) / size(stride)", "name of an axis"),
        ("sum(x * w) * phase(j)", "that a projection divides"),
        ("sum(x * w) * phase(i)", "phase(i)"),  # r, which is folded, is under the same division
        ("sum(x * w) * phase()", "phase"),
        ("sum(x * w) * i", "'i'"),
        ("sum(x * w) * stride", "stride"),
        ("sum(x * w) * stride[2]", "2 values"),
        ("sum(x * w) * stride[index(i)]", "2 values"),
        ("sum(x[0] * w)", "subscripts"),
    ],
)
def test_bodies(write_spec, body, words):
    keys = {"inputs": "{x: [(i + r) // 2, j * stride], w: [r]}", "output": "[i, j]"}
    assert_named(write_spec(spec(body=body, **keys)), "body", words)


@pytest.mark.parametrize(
    ("body", "words"),
    [("x", "max(x)"), ("sum(x * w) + x", "only within one"), ("sum(x) * stride[1]", "1 value")],
)
def test_bodies_over_one_projection(write_spec, body, words):
    assert_named(write_spec(spec(body=body)), "body", words)


@pytest.mark.parametrize(
    "keys", [{}, {"pattern": "map", "inputs": "[x]", "output": None, "geometry": None}]
)
def test_phase_needs_a_division(write_spec, keys):
    body = "x * phase(i)" if keys else "sum(x * w) * phase(i)"
    assert_named(write_spec(spec(body=body, **keys)), "body", "phase")


ATOMS = ["i", "i", "r", "r", "stride", "extent", "size(r)", "size(i)", "0", "1", "3", "-2"]
ODDITIES = ["q", "size", "size()", "1e3", "2147483647", "''", "(", "[i]", "é", "lambda: i", "i,"]


def random_expression(rng, depth=3):
    if not depth or rng.random() < 0.25:
        return rng.choice(ODDITIES if rng.random() < 0.03 else ATOMS)
    left, right = (random_expression(rng, depth - 1) for _ in range(2))
    return f"({left} {rng.choice(['+', '+', '-', '*', '//'])} {right})"


def test_any_expression_is_planned_or_refused_with_kernlooms_own_error(write_spec):
    rng, loaded, planned = np.random.default_rng(0), 0, 0
    for _ in range(200):
        sizes = rng.choice(["", "{i: extent}", f"{{i: {quoted(random_expression(rng, 1))}}}"])
        with suppress(kl.SpecError):
            f = kl.load(write_spec(spec(**projecting(random_expression(rng)), sizes=sizes))).f
            loaded += 1
            with suppress(kl.KernloomError):
                kl.explain(f, np.ones(9, "f4"), np.ones(3, "f4"), stride=int(rng.integers(-1, 3)))
                planned += 1
    assert 0 < planned < loaded < 200
