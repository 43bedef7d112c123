import json
import re

import numpy as np
import pytest
import yaml

import kernloom as kl
from kernloom.generator import tables
from kernloom.runtime.backends import cache
from tests.backends import ROOT, run_python
from tests.generator.support import BLOCKS, command, kernel, skip_without_nvrtc, snapshot


def test_generate_warns_if_nothing_is_selected(tmp_path):
    printed = command("generate", "--specs", BLOCKS, "--features", "dtype-f16", "--out", tmp_path)
    assert "select no kernel" in printed


def test_generate_refuses_an_unknown_flag(tmp_path):
    arguments = ("--specs", BLOCKS, "--features", "kernel-blok", "--out", tmp_path)
    assert "did you mean 'kernel-blocks'?" in command("generate", *arguments, exit_code=1)
    assert not snapshot(tmp_path)


def test_generate_keeps_other_specs_out_of_the_built_in_package(write_spec, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BUILT_IN", tmp_path.resolve() / "specs")
    monkeypatch.chdir(tmp_path)
    assert "give --out" in command("generate", "--specs", write_spec(kernel("x")), exit_code=2)
    assert not (tmp_path / "generated").exists()


def test_check_takes_its_paths_as_one_set(write_spec, tmp_path):
    caller, callee = write_spec(kernel("g(x)")), write_spec(kernel("x", name="g"), family="other")
    assert command("check", caller, callee) == "ok: 2 kernels in 2 files\n"
    assert command("check", caller, tmp_path / ".." / tmp_path.name) == "ok: 2 kernels in 2 files\n"
    assert "unknown function 'g'" in command("check", caller, exit_code=1)


def test_check_plans_the_cases(write_spec, tmp_path):
    cases = "[{shapes: {x: [4, 8]}}, {shapes: {x: [4, 8]}, settings: {k: 9}}]"
    path = write_spec(kernel("x", pattern="top", cases=cases))
    (line,) = command("check", path, exit_code=1).splitlines()
    assert line.startswith(f"{path}:10: kernels.f.cases.1: k ")
    text = (tables.BUILT_IN / "shape.yaml").read_text()
    path.write_text(text.replace("shapes: {arrays:", "shapes: {x:"))
    assert "needs a shape for arrays" in command("check", path, exit_code=1)


def test_check_prints_a_line_for_every_problem(write_spec, tmp_path):
    path, empty = write_spec(kernel("xx", parms="{}")), tmp_path / "empty"
    empty.mkdir()
    assert command("check", path, empty, exit_code=1).splitlines() == [
        f"{empty}:1: the folder has no .yaml file; check the path",
        f"{path}:7: kernels.f.body: unknown name 'xx'; did you mean 'x'?",
        f"{path}:10: kernels.f.parms: unknown key 'parms'; did you mean 'params'?",
    ]


@pytest.mark.parametrize("words", [["features"], ["list"], ["show", "f"]])
def test_commands_report_a_broken_spec(write_spec, words):
    path = write_spec(kernel("y"))
    assert command(*words, "--specs", path, exit_code=1).startswith(f"{path}:7: ")


def test_features_marks_what_a_selection_implies():
    printed = command("features", "--features", "kernel-scalar dtype-f8")
    assert {*re.findall(r"\[x\] (?!pipeline-|loader-|attention-)(\S+)", printed)} == {
        *("kernel-scalar", "kernel-elementwise", "dtype-f8", "dtype-f8e4m3", "dtype-f8e5m2")
    }
    assert "[ ] dtype-f32\n" in printed
    assert "[x] loader-cyclic" in printed  # as they all are, unless one is named


def test_list(write_spec):
    kernels = kernel("x") + kernel("sum(x)", name="g", pattern="reduce", dtypes="[signed, f16]")
    path = write_spec(kernels + kernel("x", name="h", private="true"), "[all]")
    assert [line.split(None, 3) for line in command("list", "--specs", path).splitlines()] == [
        ["f", "mine", "map", "all"],
        ["g", "mine", "reduce", "signed, f16"],
    ]


@pytest.fixture(scope="module")
def validator():
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads(command("schema"))
    kind = jsonschema.validators.validator_for(schema, default=None)
    kind.check_schema(schema)
    return kind(schema)


class EditorLoader(yaml.SafeLoader):
    """Editors read YAML 1.2, where 1e-5 is a number."""


EditorLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"-?[0-9.]+e-?[0-9]+$"), list("-0123456789")
)


@pytest.mark.parametrize("path", [BLOCKS, *sorted(ROOT.glob("specs/*.yaml"))], ids=lambda p: p.name)
def test_the_schema_accepts_real_specs(validator, path):
    validator.validate(yaml.load(path.read_text("utf-8"), EditorLoader))


@pytest.mark.parametrize(
    ("keys", "is_valid"),
    [
        ({"inputs": "[x, c: bool, w: optional]", "results": "[y: f16]"}, True),
        ({"params": "{a: 1, b: null, c: true, d: {default: 1, dtype: i8}}"}, True),
        ({"options": "{a: [b, c], d: [1, 2], e: true, f: dtype, g: {dtype: f16}}"}, True),
        ({"when": "{any: [a, [b], {not: c}]}", "variants": "[linear, tiled: a]"}, True),
        ({"parms": "{}"}, False),
        ({"pattern": "mop"}, False),
        ({"dtypes": "[f33]"}, False),
        ({"params": "{a: fast}"}, False),
        ({"when": "{anny: [a]}"}, False),
    ],
)
def test_the_schema_knows_short_forms_and_typos(validator, write_spec, keys, is_valid):
    spec = yaml.safe_load(write_spec(kernel("x", **keys)).read_text())
    assert validator.is_valid(spec) == is_valid


def test_show_prints_one_kernel_for_one_dtype():
    source = command("show", "l2_norm", "--specs", BLOCKS, "--dtype", "bfloat16")
    assert "struct l2_norm_body" in source
    assert "kl::bf16" in source
    assert "leaky_gate" not in source


def test_show_compiles_ptx_for_the_chosen_gpu():
    skip_without_nvrtc()
    ptx = command("show", "sqrt", "--emit", "ptx", "--arch", "sm_80", "--dtype", "f64")
    assert ".target sm_80" in ptx
    assert "sqrt.rn.f64" in ptx
    refusal = command("show", "sqrt", "--emit", "ptx", "--arch", "sm_8O", exit_code=1)
    assert "cannot compile for 'sm_8O'; did you mean 'sm_8" in refusal


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cosin", "--specs", BLOCKS], "did you mean 'cosine'?"),
        (["__name__"], "there is no kernel '__name__'"),
        (["reduction"], "there is no kernel 'reduction'"),
        (["cosine", "--specs", BLOCKS, "--dtype", "f33"], "did you mean 'f32'?"),
        (["cosine", "--specs", BLOCKS, "--dtype", "i8"], "expected one of f16, bf16, f32"),
    ],
)
def test_show_refuses(arguments, words):
    assert words in command("show", *arguments, exit_code=1)


def test_show_escapes_what_the_terminal_cannot_print(write_spec):
    path = write_spec(kernel("x", doc="∑ of x"))
    script = f"from kernloom._cli import main; main(['show', 'f', '--specs', {str(path)!r}])"
    assert "/// \\u2211 of x" in run_python(script, PYTHONIOENCODING="cp1252")


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    """Runs `kernloom tune`, and gives the entry that it stored."""
    monkeypatch.setenv("KERNLOOM_CACHE_DIR", str(tmp_path / "cache"))

    def tune(*arguments):
        printed = command("tune", *arguments)
        (path,) = tmp_path.glob("cache/tuning/*.json")
        assert "winner" in printed
        assert f"stored in {path}\n" in printed
        (entry,) = json.loads(path.read_text())["entries"]
        return entry

    return tune


def test_tune_stores_what_a_call_finds_and_clear_keeps_it(tuned, backend):
    where = ["--cpu"] * (backend.name == "cpu")
    entry = tuned("sum", "300x40.T", "--set", "dim=1", "--set", "keepdim=true", *where)
    assert entry["inputs"] == ["f32[40,300] strides[1,40]"]
    assert entry["settings"] == {"dim": 1, "keepdim": True}
    x = backend.put(np.ones((300, 40), np.float32).T)
    assert kl.explain(kl.sum, x, 1, keepdim=True).variant == entry["variant"]
    command("cache", "clear")
    assert [*cache.directory().glob("tuning/*.json")]


@pytest.mark.parametrize(
    ("words", "inputs"),
    [
        ("rms_norm weight=64:f32 8x64 --dtype bf16", ["bf16[8,64]", "f32[64]", "number", "number"]),
        ("embedding 50:i32 7x16", ["i32[50]", "f32[7,16]"]),
        ("concat 4x8 2x8", ["f32[4,8]", "f32[2,8]"]),
        ("add 8 scalar", ["f32[8]", "f32[]"]),
        ("dequantize 24x256:q4/128", ["u8[24,128]", "f32[24,2]"]),
        (
            "linear 2x64 24x64:q8 residual=2x24 --cpu",
            ["f32[2,64]", "u8[24,64]", "f32[]", None, "f32[2,24]"],
        ),
    ],
)
def test_tune_makes_the_arrays_that_its_words_describe(tuned, words, inputs):
    assert tuned(*words.split())["inputs"] == inputs


def test_tune_takes_a_users_kernel(tuned):
    assert tuned("l2_norm", "8x64", "--specs", BLOCKS)["kernel"].startswith("l2_norm@")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sun 8", "did you mean 'sum'?"),
        ("sum 8,8", "'8,8' is not a shape"),
        ("sum 8.T", "too few dimensions"),
        ("sum 8:f33", "did you mean 'f32'?"),
        ("sum 8 8", "too many shapes; sum takes x"),
        ("sum y=8", "sum has no array 'y'"),
        ("sum 8 --set dim", "NAME=VALUE"),
        ("sum 8 --set dims=0", "sum: got an unexpected keyword argument 'dims'"),
        ("sum 8 --set dim=3", "sum: dim"),
        ("sum 99999999999x99999999999", "too large"),
        ("add 8", "add: missing a required argument"),
    ],
)
def test_tune_refuses(words, message):
    assert message in command("tune", *words.split(), exit_code=1)


def test_doctor_compiles_into_the_cache_and_clear_spares_other_files(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("KERNLOOM_CACHE_DIR", str(folder))
    assert command("cache") == f"{folder}: 0 kernels, 0.0 MiB\n"
    report = run_python("from kernloom._cli import main; main(['doctor'])")
    assert "ok  C++ compiler" in report
    assert f"ok  cache         {folder}" in report

    entries = len(snapshot(folder))
    assert entries > 0
    (folder / "notes.txt").write_text("mine")
    assert f": {entries} kernel" in command("cache", "info")
    assert f"removed {entries} kernel" in command("cache", "clear")
    assert snapshot(folder) == {"notes.txt": b"mine"}


def test_doctor_fails_if_nothing_can_run():
    script = """
        from kernloom._cli import main
        try:
            main(['doctor'])
        except SystemExit as exit:
            print('exit', exit.code)
    """
    report = run_python(script, CXX="no-such-compiler", CUDA_VISIBLE_DEVICES="")
    assert "--  C++ compiler  CXX is set to 'no-such-compiler'" in report
    assert "exit 1" in report
