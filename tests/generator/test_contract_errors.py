"""Contract specs that are wrong, and the flags that gate their variants."""

import numpy as np
import pytest

import kernloom as kl
from kernloom.generator import tables, variants
from kernloom.runtime.patterns.contract import pieces
from tests.generator.support import kernel, only_problem

PRODUCT = {
    "body": "sum(a * b)",
    "pattern": "contract",
    "inputs": "{a: [m, k], b: [k, n]}",
    "output": "[m, n]",
}
PIECES = {"pipeline": "multi_stage", "loader": "async", "instruction": "mma"}
TILING = "{size: [64, 64, 64], warps: [2, 2], stages: 3}"


def spec(**keys):
    return kernel(**{key: value for key, value in {**PRODUCT, **keys}.items() if value})


def own_variant(tiling=TILING, **pieces):
    named = ", ".join(f"{key}: {value}" for key, value in {**PIECES, **pieces}.items())
    return {"variants": f"{{mine: {{{named}, tilings: [{tiling}]}}}}"}


def test_the_spec_that_the_others_spoil_is_sound(write_spec):
    assert "mine" in kl.variants(kl.load(write_spec(spec(**own_variant()))).f)


def test_a_missing_output(write_spec):
    problem = only_problem(write_spec(spec(output=None)))
    assert (problem.key, problem.line) == ("kernels.f.pattern", 8)
    assert "output" in problem.message + problem.suggestion


@pytest.mark.parametrize(
    ("keys", "key", "words"),
    [
        ({"inputs": "{a: [m, k], b: [k, n], c: f32}"}, "inputs.c", "axes"),
        ({"inputs": "{a: [m, k], b: [k, n], c: {optional: true}}"}, "inputs.c", "axes"),
        ({"inputs": "{a: [m, k], b: {axis: [k, n]}}"}, "inputs.b.axis", "did you mean 'axes'?"),
        (
            {"inputs": "{a: [m, k], b: [k, n], c: {axes: [n], per_row: true}}"},
            "inputs.c",
            "per_row",
        ),
        ({"inputs": "{a: [m, k, 3], b: [k, n]}"}, "inputs.a", "has no axis"),
        ({"inputs": "{a: [m, k, [n]], b: [k, n]}"}, "inputs.a", "expected text"),
        ({"output": "[m, p]"}, "output", "'p'"),
        ({"output": "[m, n, m]"}, "output", "'m'"),
        ({"output": "[m, k, n]"}, "output", "fold"),
        ({"output": "m"}, "output", ""),
        ({"pattern": "map", "body": "a * b", "inputs": "[a, b]"}, "output", "contract"),
        ({"pattern": "reduce", "output": None, "inputs": "{a: [k], b: }"}, "inputs.a", "contract"),
        ({"params": "{tf32: 1}"}, "params.tf32", "tf32"),
        ({"functions": "[g]", "params": "{g: 1}"}, "functions", "'g'"),
        ({"options": "{keepdim: true}"}, "options.keepdim", "a setting of the reduction"),
        ({"functions": "[out]"}, "functions", "reserved"),
        ({"variants": "[multi_stag]"}, "variants.multi_stag", "did you mean 'multi_stage'?"),
        (own_variant(pipeline="multistage"), "variants.mine.pipeline", "'multi_stage'?"),
        (own_variant(loader="asinc"), "variants.mine.loader", "'async'?"),
        (own_variant(instruction="mmma"), "variants.mine.instruction", "'mma'?"),
        (own_variant(TILING.replace("stages", "stage")), "variants.mine.tilings", "'stages'?"),
        (own_variant(TILING.replace("64, 64, 64", "64, 64")), "variants.mine.tilings", ""),
        (own_variant(TILING.replace("2, 2", "0, 2")), "variants.mine.tilings", ""),
    ],
)
def test_a_kernels_keys(write_spec, keys, key, words):
    path = write_spec(spec(**keys))
    problem = only_problem(path)
    assert f"{problem.key}.".startswith(f"kernels.f.{key}.")
    assert words in str(problem)
    line = path.read_text("utf-8").split("\n")[problem.line - 1]
    assert line.startswith(f"    {key.split('.')[0]}:")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("c + 1", "fold"),
        ("sum(a * b) + a", "fold"),
        ("sum(a * b) + index(0)", "index"),
        ("sum(a * b * index())", "index"),
        ("sum(a * b) / size(0)", "size"),
        ("sum(a[0] * b)", "contract"),
        ("sum(a * b) * uniform()", "random"),
        ("sum(dropout(a, 0.5) * b)", "random"),
        ("activation(sum(a * b), c)", "activation"),
        ("sum(a * b) + activation", "activation"),
    ],
)
def test_bodies(write_spec, body, words):
    text = spec(body=body, inputs="{a: [m, k], b: [k, n], c: [n]}", functions="[activation]")
    problem = only_problem(write_spec(text))
    assert problem.key == "kernels.f.body"
    assert problem.line in (6, 7)  # the key's, or the body's first
    assert words in str(problem)


UNGATED = {"direct", "blocked"}
NEEDS = {
    "simple_cyclic": ["pipeline-simple", "loader-cyclic"],
    "simple_strided": ["pipeline-simple", "loader-strided"],
    "simple_tilewise": ["pipeline-simple", "loader-tilewise"],
    "simple_barrier_cooperative": ["pipeline-simple", "loader-barrier"],
    "double_buffering_cyclic": ["pipeline-double-buffering", "loader-cyclic"],
    "double_buffering_tilewise": ["pipeline-double-buffering", "loader-tilewise"],
    "double_buffering_hybrid": ["pipeline-double-buffering", "loader-cyclic", "loader-tilewise"],
    "multi_stage": ["pipeline-multi-stage", "loader-async"],
    "specialized": ["pipeline-specialized", "loader-tma"],
}


@pytest.fixture
def selected(write_spec):
    def load(*flags, **keys):
        return kl.load(write_spec(spec(**keys)), features=["kernel-mine", "dtype-f16", *flags]).f

    return load


@pytest.mark.parametrize("flags", NEEDS.values(), ids=NEEDS)
def test_a_variant_needs_its_pipeline_and_its_loaders_together(selected, flags):
    enabled = {*kl.variants(selected(*flags))}
    assert enabled >= UNGATED
    assert enabled & {*NEEDS} == {name for name, needs in NEEDS.items() if {*needs} <= {*flags}}


@pytest.mark.parametrize(
    "flag", ["pipeline-simple", "pipeline-double-buffering", "loader-cyclic", "loader-tma"]
)
def test_naming_no_pipeline_or_no_loader_selects_all(selected, flag):
    kind = flag.split("-")[0]
    expected = {name for name, needs in NEEDS.items() if [f for f in needs if kind in f] == [flag]}
    assert {*kl.variants(selected(flag))} & {*NEEDS} == expected


def test_naming_neither_selects_every_variant(selected, write_spec):
    assert kl.variants(selected()) == kl.variants(kl.load(write_spec(spec())).f)


@pytest.mark.parametrize(
    ("flag", "variant"),
    [("pipeline-ordered", "ordered_double_buffering"), ("pipeline-streaming", "streaming")],
)
def test_a_pipeline_of_one_variant(selected, flag, variant):
    assert {*kl.variants(selected(flag))} == {variant, *UNGATED}


@pytest.mark.parametrize(
    ("variant", "missing"),
    [
        ("simple_strided", {"loader-strided"}),
        ("double_buffering_cyclic", {"pipeline-double-buffering"}),
        ("specialized", {"pipeline-specialized", "loader-tma"}),
    ],
)
def test_a_variant_that_was_left_out_names_its_flags(selected, variant, missing):
    x, chosen = np.ones((16, 16), np.float16), {"pipeline-simple", "loader-cyclic"}
    with pytest.raises(ValueError, match=variant) as caught:
        selected(*chosen)(x, x, variant=variant)
    assert {flag for flag in missing | chosen if f"add {flag}" in str(caught.value)} == missing


def test_a_kernels_own_variant_is_gated_by_its_pieces(selected):
    assert "mine" in kl.variants(selected("pipeline-multi-stage", "loader-async", **own_variant()))
    assert "mine" not in kl.variants(
        selected("pipeline-multi-stage", "loader-tma", **own_variant())
    )


@pytest.mark.parametrize(
    "flags",
    [["pipeline-ordered"], ["pipeline-streaming"], ["pipeline-specialized", "loader-cyclic"]],
)
def test_the_default_is_among_the_selected(selected, monkeypatch, flags):
    monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    f, x = selected(*flags), np.zeros((2048, 2048), np.float16)
    for rows in (1, 2048):
        assert kl.explain(f, x[:rows], x).variant in {*kl.variants(f)} - {"blocked"}


@pytest.mark.parametrize("name", tables.variants())
def test_the_built_in_variants_keep_the_rules_of_a_users(name):
    pieces.check(variants.recipe(tables.variants()[name]))
