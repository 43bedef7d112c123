"""Specs that are sound YAML, but wrong."""

import copy
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import kernloom as kl
from kernloom.generator.tables import BUILT_IN
from tests.generator.support import kernel, only_problem, problems_of

REDUCTION = {"pattern": "reduce", "body": "sum(x)"}


@pytest.mark.parametrize(
    ("keys", "key", "words"),
    [
        ({"parms": "{a: 1}"}, "parms", "did you mean 'params'?"),
        ({"a[0]": "1"}, "a[0]", "unknown key 'a[0]'"),
        ({"inputs": "{x: {dtyp: f32}}"}, "inputs.x.dtyp", "did you mean 'dtype'?"),
        ({"params": "{a: {default: 1, dtpe: f32}}"}, "params.a.dtpe", "did you mean 'dtype'?"),
        ({"options": "{a: {choice: [b]}}"}, "options.a.choice", "did you mean 'choices'?"),
        ({"when": "{not: {anny: [full]}}"}, "when.not.anny", "did you mean 'any'?"),
        ({"variants": "{linear: {wen: full}}"}, "variants.linear.wen", "did you mean 'when'?"),
        ({"cases": "[{shapes: {x: [1]}, setting: {}}]"}, "cases.0.setting", "'settings'?"),
        ({"precision": "[{input: f32, vectr: 4}]"}, "precision.0.vectr", "'vector'?"),
        ({"pattern": "mpa"}, "pattern", "did you mean 'map'?"),
        ({"doc": "[a]"}, "doc", "expected text"),
        ({"private": "yes"}, "private", "expected true or false"),
        ({"inputs": "x"}, "inputs", "write it as [x, y]"),
        ({"inputs": "[]"}, "inputs", "empty"),
        ({"inputs": "[x, x]"}, "inputs", "'x' is listed twice"),
        ({"inputs": "[x, lambda]"}, "inputs.lambda", "try 'lambda_'"),
        ({"inputs": "[x, out]"}, "inputs.out", "reserved"),
        ({"inputs": "[x, µ]"}, "inputs.µ", "ASCII"),
        ({"inputs": "[x, 'w[0]']"}, "inputs.w[0]", "not a valid name"),
        ({"inputs": "[x: f33]"}, "inputs.x.dtype", "did you mean 'f32'?"),
        ({"inputs": "[w: optional, x]"}, "inputs", "come last"),
        ({"params": "{x: 1}"}, "params.x", "already in `inputs`"),
        ({"params": "{a: fast}"}, "params.a.default", "words belong in `options`"),
        ({"params": "{a: {default: 300, dtype: u8}}"}, "params.a", "300 does not fit in u8"),
        ({"options": "{a: [1, b]}"}, "options.a.choices", "all words or all integers"),
        ({"options": "{a: [b, b]}"}, "options.a.choices", "repeated"),
        ({"options": "{a: ['*/']}"}, "options.a.choices", "not a valid name"),
        ({"options": "{a: {choices: [b], dtype: f32}}"}, "options.a", "either"),
        ({"dtypes": "[f64]"}, "dtypes.0", "add it to the family's `dtypes`"),
        ({"dtypes": "[integers]"}, "dtypes.0", "does not have integers"),
        ({"variants": "[tile]"}, "variants.tile", "did you mean 'tiled'?"),
        ({"when": "dtype-f61"}, "when", "unknown flag 'dtype-f61'"),
        ({"when": "{all: [full], not: full}"}, "when", "exactly one"),
        ({"aliases": "[Big]"}, "aliases.0", "lower-case"),
        ({"precision": "[{input: f32}]"}, "precision.0", "only reductions"),
        ({"cases": "[{shapes: {y: [1]}}]"}, "cases.0.shapes.y", "no input 'y'"),
        ({"cases": "[{shapes: {x: [0]}}]"}, "cases.0.shapes.x.0", "greater than or equal to 1"),
        ({"cases": "[{shapes: {x: [1]}, settings: {dim: 0}}]"}, "cases.0.settings.dim", "no set"),
        ({**REDUCTION, "cases": "[{shapes: {x: [1]}, settings: {dim: 1}}]"}, "cases.0", "dim must"),
        ({**REDUCTION, "params": "{dim: 1}"}, "params.dim", "every reduce kernel"),
        ({**REDUCTION, "precision": "[{input: f64}]"}, "precision.0.input", "does not take f64"),
        ({**REDUCTION, "precision": "[{input: f32, vector: 3}]"}, "precision.0.vector", "1, 2, 4"),
        ({**REDUCTION, "precision": "[{input: f32}, {input: f32}]"}, "precision.1.input", "a row"),
        (
            {**REDUCTION, "precision": "[{input: f32, accumulator: bool}]"},
            "precision.0.accumulator",
            "cannot accumulate",
        ),
    ],
)
def test_a_kernels_keys(write_spec, keys, key, words):
    path = write_spec(kernel(**{"body": "x", **keys}))
    problem = only_problem(path)
    assert problem.key == f"kernels.f.{key}"
    assert words in str(problem)
    assert path.read_text("utf-8").split("\n")[problem.line - 1].startswith(f"    {[*keys][-1]}:")


@pytest.mark.parametrize(
    ("old", "new", "line", "key", "words"),
    [
        ("version: 1", "version: 2", 1, "version", "write `version: 1`"),
        ("version: 1", "version: '1'", 1, "version", "got the text '1'"),
        ("family: mine", "family:", 2, "family", "it is empty"),
        ("version: 1", "", 2, "version", "add `version: 1`"),
        ("family: mine", "family: ../x", 2, "family", "not a valid name"),
        ("family: mine", "family: cuda", 2, "family", "reserved"),
        ("family: mine", "family: mine\nimplys: []", 3, "implys", "did you mean 'implies'?"),
        ("family: mine", "family: mine\nimplies: [ful]", 3, "implies", "did you mean 'full'?"),
        ("[i32]", "\n- i32\n- intgers", 5, "dtypes.1", "did you mean 'integers'?"),
        ("  f:", "  class:", 5, "kernels.class", "reserved"),
        ("    pattern: map\n", "", 5, "kernels.f.pattern", "missing"),
    ],
)
def test_a_broken_head_adds_no_false_problem(write_spec, old, new, line, key, words):
    path = write_spec(kernel("x & 1"), dtypes="[i32]")
    path.write_text(path.read_text().replace(old, new))
    problem = only_problem(path)
    assert (problem.line, problem.key) == (line, key)
    assert words in str(problem)


def test_a_kernel_named_like_a_key_is_still_checked(write_spec):
    assert only_problem(write_spec(kernel("x", name="choices", doc="1"))).key.endswith(".doc")


def test_all_problems_come_at_once_in_order(write_spec, tmp_path):
    write_spec(
        kernel("y", name="a", blok=64)
        + kernel("x & 1", name="b", variants="[fast]")
        + kernel("x", name="c", pattern="mop"),
        head="doc: [1]\nimplies: [nothing]\n",
    )
    (tmp_path / "other.yaml").write_text("version: 1\n\tfamily: other\n")
    with pytest.raises(kl.SpecError) as caught:
        kl.load(tmp_path)
    error, mine = caught.value, str(tmp_path / "mine.yaml")
    assert [problem[:3] for problem in error.problems] == [
        (mine, 4, "doc"),
        (mine, 5, "implies"),
        (mine, 9, "kernels.a.body"),
        (mine, 12, "kernels.a.blok"),
        (mine, 15, "kernels.b.body"),
        (mine, 18, "kernels.b.variants.fast"),
        (mine, 22, "kernels.c.pattern"),
        (str(tmp_path / "other.yaml"), 2, ""),
    ]
    assert (error.file, error.line, error.key, error.suggestion) == (mine, 4, "doc", "quote it")


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (kernel("x"), "'f' is already in"),
        (kernel("x", name="g", aliases="[f]"), "'f' is already in"),
        (kernel("x", name="mine"), "another family's name"),
    ],
)
def test_names_collide_across_files(write_spec, tmp_path, other, words):
    write_spec(kernel("x"))
    path = write_spec(other, family="other")
    (problem,) = problems_of(tmp_path)
    assert (problem.file, problem.line) == (str(path), 5)
    assert words in problem.message


def test_two_files_cannot_share_a_family(write_spec, tmp_path):
    write_spec(kernel("x")).rename(tmp_path / "first.yaml")
    write_spec(kernel("x", name="g"))
    (problem,) = problems_of(tmp_path)
    assert "first.yaml has the same family" in problem.message


@pytest.mark.parametrize(
    ("family", "old", "new", "key"),
    [
        ("embedding", "inputs: [", "inputs: [extra, ", "embedding.inputs"),
        ("shape", "body: x", "body: 'x, x'", "contiguous.body"),
        ("embedding", "  embedding:", "  lookup:", "lookup.rule"),
        ("normalization", "helpers: [", "helpers: [rms_norm, ", "group_norm.helpers"),
    ],
)
def test_a_copy_of_a_built_in_kernel_must_suit_its_rule(tmp_path, family, old, new, key):
    path, text = tmp_path / "copy.yaml", (BUILT_IN / f"{family}.yaml").read_text()
    path.write_text(text.replace("eps: 1e-5", "eps: 1e-3"))
    assert kl.load(path).__all__
    path.write_text(text.replace(old, new))
    assert f"kernels.{key}" in [problem.key for problem in problems_of(path)]


def test_a_copy_may_have_fewer_variants_than_its_helper(tmp_path):
    family = yaml.safe_load((BUILT_IN / "resample.yaml").read_text())
    family["kernels"]["nearest_pixel"].pop("variants")
    (tmp_path / "copy.yaml").write_text(json.dumps(family))
    assert kl.variants(kl.load(tmp_path / "copy.yaml").interpolate) == ["direct"]


EVERY_KEY = yaml.safe_load("""
version: 1
family: mine
doc: A family.
dtypes: [f32, i32]
implies: [extra]
features: {extra: [dtype-f32]}
when: {any: [full, {not: extra}]}
kernels:
  f:
    pattern: reduce
    inputs: [x, w: {dtype: f32, optional: true}]
    params: {p: {default: 1, dtype: i32}}
    options: {mode: [a, b], to: {dtype: f32}}
    results: {total: f32}
    dtypes: [floats]
    precision: [{input: f32, vector: 4, accumulator: f64}]
    variants: {per_unit: {when: [extra]}}
    aliases: [g]
    cases: [{shapes: {x: [2, 3]}, settings: {dim: [0], mode: b, to: f16}}]
    body: cast(sum(x) + p, to)
""")


def places(data, path=()):
    parts = data.items() if isinstance(data, dict) else enumerate(data)
    for key, value in parts:
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from places(value, (*path, key))


@settings(max_examples=300)
@given(
    st.sampled_from(list(places(EVERY_KEY))),
    st.sampled_from([None, True, -1, 2**70, 0.5, "", "x", [], [None], [[1]], {}, {"x": {}}]),
)
def test_any_value_anywhere_loads_or_gives_a_spec_error(tmp_path, place, value):
    parent = data = copy.deepcopy(EVERY_KEY)
    for step in place[:-1]:
        parent = parent[step]
    parent[place[-1]] = value
    (tmp_path / "mine.yaml").write_text(json.dumps(data))
    try:
        module = kl.load(tmp_path / "mine.yaml")
    except kl.SpecError as error:
        assert all(problem.key and problem.suggestion for problem in error.problems)
    else:
        assert "f" in module.__all__ or "when" in place
