"""Feature flags, against a model that shares no code with the generator."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernloom as kl
from kernloom.generator import catalog
from kernloom.generator.selection import select
from tests.backends import run_python
from tests.generator.support import command, kernel, snapshot

OWN_FLAGS = ["a", "b", "c"]
FLAGS = [*OWN_FLAGS, "kernel-mine", "dtype-f16", "dtype-f32", "dtype-i8"]
TABLE = {
    "full": FLAGS,
    "kernels-all": ["kernel-mine"],
    "dtypes-all": ["dtype-f16", "dtype-f32", "dtype-i8"],
}

gates = st.recursive(
    st.sampled_from(FLAGS),
    lambda inner: st.one_of(
        st.fixed_dictionaries({"not": inner}),
        st.dictionaries(
            st.sampled_from(["all", "any"]), st.lists(inner, max_size=3), min_size=1, max_size=1
        ),
        st.lists(inner, max_size=2),
    ),
    max_leaves=4,
)
some_flags = st.lists(st.sampled_from(FLAGS), max_size=2)


def holds(gate, flags):
    if isinstance(gate, str):
        return gate in flags
    ((operator, parts),) = gate.items() if isinstance(gate, dict) else [("all", gate)]
    if operator == "not":
        return not holds(parts, flags)
    return {"all": all, "any": any}[operator](holds(part, flags) for part in parts)


def enabled(chosen, implies):
    flags = set(chosen or ["full"])
    for _ in range(len(FLAGS) + 1):
        flags |= {implied for flag in flags for implied in implies.get(flag, [])}
    return flags if any(flag.startswith("dtype-") for flag in flags) else flags | {"dtype-f32"}


@settings(max_examples=100)
@given(
    st.fixed_dictionaries(dict.fromkeys([*OWN_FLAGS, "kernel-mine"], some_flags)),
    st.tuples(st.just([]) | gates, st.just([]) | gates, gates),
    st.lists(st.sets(st.sampled_from([*FLAGS, *TABLE]), max_size=4), min_size=6, max_size=6),
)
def test_selections_match_the_model(write_spec, implies, whens, selections):
    family_gate, kernel_gate, variant_gate = map(json.dumps, whens)
    head = (
        f"features: {json.dumps({flag: implies[flag] for flag in OWN_FLAGS})}\n"
        f"implies: {json.dumps(implies['kernel-mine'])}\nwhen: {family_gate}\n"
    )
    variants = f"{{linear: null, tiled: {{when: {variant_gate}}}}}"
    kernels = kernel("x", when=kernel_gate, variants=variants)
    kernels += kernel("x", name="narrow", dtypes="[f16]")
    loaded = catalog.load([write_spec(kernels, "[f16, f32, i8]", head=head)])

    for chosen in selections:
        flags = enabled(chosen, {**implies, **TABLE})
        expected = {}
        if "kernel-mine" in flags and holds(whens[0], flags):
            if holds(whens[1], flags):
                dtypes = [name for name in ("f16", "f32", "i8") if f"dtype-{name}" in flags]
                expected["f"] = (dtypes, ["linear", *["tiled"] * holds(whens[2], flags)])
            if "dtype-f16" in flags:
                expected["narrow"] = (["f16"], ["linear", "tiled"])
        selection = select(loaded, sorted(chosen))
        assert selection.flags & {*FLAGS} == flags & {*FLAGS}
        assert expected == {
            each.kernel.name: (each.dtypes, each.variants)
            for family in selection.families
            for each in family.kernels
        }
        assert selection.left_out.keys() == {"f", "narrow"} - expected.keys()


@pytest.mark.parametrize(
    ("gate", "remedy"),
    [
        ("b", "add b"),
        ("{not: a}", "drop a"),
        ("[a, b, c]", "add b and add c"),
        ("{any: [b, {not: a}]}", "add b or drop a"),
        ("{not: {any: [a, b]}}", "drop a"),
        ("{all: [{not: a}, {any: [b, c]}]}", "drop a and (add b or add c)"),
    ],
)
def test_a_gated_kernel_says_how_to_get_it(write_spec, gate, remedy):
    path = write_spec(
        kernel("x", when=gate, aliases="[g]"), head="features: {a: [], b: [], c: []}\n"
    )
    module = kl.load(path, features="kernel-mine,a")
    for name in ("f", "g"):
        with pytest.raises(AttributeError, match=name) as caught:
            getattr(module, name)
        assert str(caught.value).split("features: ")[1] in (remedy, f"({remedy})")


def test_a_gated_variant_and_a_dtype_option_name_their_flags(write_spec):
    text = kernel("cast(x, to)", options="{to: dtype}", variants="[linear, tiled: tiles]")
    f = kl.load(write_spec(text, head="features: {tiles: []}\n"), features=["kernel-mine"]).f
    x = np.ones((2, 2), np.float32)
    assert kl.variants(f) == ["linear"]
    with pytest.raises(ValueError, match=r"add tiles$"):
        f(x, "f32", variant="tiled")
    with pytest.raises(TypeError, match=r"add dtype-i8$"):
        f(x, "i8")


def test_callees_and_typed_inputs_come_along(write_spec):
    text = kernel("where(n > 0, g(x), relu(x))", "[x, n: i32]")
    text += kernel("-x", name="g", when="dtype-f16")
    module = kl.load(write_spec(text), features="kernel-mine")
    assert module.__all__ == ["f"]
    assert module.f(np.float32([2, -3, 4]), np.int32([1, 0, 0])).tolist() == [-2, 0, 4]


def test_an_unknown_flag_gets_a_suggestion(write_spec):
    with pytest.raises(kl.KernloomError, match="'kernel-mien'; did you mean 'kernel-mine'"):
        kl.load(write_spec(kernel("x")), features="dtype-f16 kernel-mien")


def test_a_subset_is_an_importable_package(tmp_path):
    command("generate", "--features", "kernel-reduction dtype-f16", "--out", tmp_path / "subset")
    assert sorted(snapshot(tmp_path / "subset")) == [
        *("README.md", "__init__.py", "cuda", "cuda/reduction.cu", "reduction.py")
    ]
    script = """
        import numpy as np, subset
        print(repr(subset.sum(np.float16([1, 2, 4]))))
        for call in (lambda: subset.sum(np.float32([1])), lambda: subset.relu, lambda: subset.summ):
            try:
                call()
            except (TypeError, AttributeError) as error:
                print(error)
    """
    total, dtype, family, typo = run_python(script, cwd=tmp_path).splitlines()
    assert total == "array(7., dtype=float16)"
    assert dtype.endswith("add dtype-f32")
    assert family.endswith("add kernel-activation")
    assert typo.endswith("did you mean 'sum'?")
