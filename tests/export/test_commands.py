"""What `kernloom export` writes and refuses, and what `kernloom warm` saves."""

import hashlib
import json
import re
import shutil
import subprocess
from fractions import Fraction
from random import Random

import pytest

import kernloom as kl
from kernloom.generator.export import formulas
from kernloom.runtime.backends import cache, nvrtc
from kernloom.runtime.device import H100
from kernloom.runtime.dtypes import DTYPES
from kernloom.runtime.example_calls import example_plans
from tests.backends import run_python
from tests.export.support import export
from tests.generator.support import BLOCKS, command, kernel, skip_without_nvrtc, snapshot

SMALL = ("--specs", BLOCKS, "--features", "kernel-blocks dtype-f16")
GATE = "leaky_gate 64x8 64x8"


def manifest_of(out):
    return json.loads((out / "manifest.json").read_text())


def test_there_is_a_file_for_each_dtype_family_and_gpu(write_spec, tmp_path):
    cases = "[{shapes: {x: [64, 8]}}, {shapes: {x: [64, 8]}, settings: {dim: 0}}]"
    spec, out = write_spec(kernel("sum(x)", pattern="reduce", cases=cases)), tmp_path / "out"
    features = "kernel-mine dtype-f16 dtype-f32"
    export(out, "--specs", spec, "--features", features, "--arch", "sm_75", "--arch", "sm_90a")
    compiled = [f"{arch}.{kind}" for arch in ("sm_75", "sm_90a") for kind in ("ptx", "cubin")]
    expected = {f"{dtype}/mine.{kind}" for dtype in ("f16", "f32") for kind in ("cu", *compiled)}
    files, manifest = snapshot(out), manifest_of(out)
    assert manifest["files"].keys() == expected | {"kernloom.h", "kernloom.c", "kernloom_cubins.h"}
    assert files.keys() == {*manifest["files"], "manifest.json", "f16", "f32"}
    for name, digest in manifest["files"].items():
        assert hashlib.sha256(files[name]).hexdigest() == digest
    assert b".target sm_75" in files["f16/mine.sm_75.ptx"]
    assert not re.search(rb"^\s*#\s*include", files["f16/mine.cu"], re.MULTILINE)

    functions = {each["name"]: each for each in manifest["functions"]}
    assert list(functions) == ["kl_f_f16", "kl_f_f16_2", "kl_f_f32", "kl_f_f32_2"]
    assert functions["kl_f_f16_2"]["settings"] == {"dim": 0}
    assert functions["kl_f_f16_2"]["parameters"][1]["shape"] == [8]
    for launch in (n for f in functions.values() for plan in f["plans"] for n in plan["launches"]):
        assert launch["symbol"].encode() in files[launch["cubin"]]


def test_a_list_of_arrays_is_no_setting(tmp_path):
    export(tmp_path, "--features", "kernel-shape dtype-f16", cases=["concat 8x64 8x64"])
    assert manifest_of(tmp_path)["functions"][0]["settings"] == {"dim": 0}
    assert "// concat in f16, dim=0.\n" in (tmp_path / "kernloom.h").read_text()


def test_exported_code_is_the_code_that_the_runtime_compiles(tmp_path):
    """Among other programs, and with a function as an argument."""

    def instructions(ptx):
        return sorted(re.findall(r"^\s+(?:@!?%\w+ )?([a-z][\w.:]+)\s", ptx, re.MULTILINE))

    cases = [f"linear 64x64 64x64 --set activation={name}" for name in ("gelu", "relu")]
    programs = export(tmp_path, "--features", "kernel-matmul dtype-f32", cases=cases)
    _, *entries = (tmp_path / "f32" / "matmul.sm_90a.ptx").read_text().split(".entry ")
    exported = {entry.partition("(")[0]: instructions(entry) for entry in entries}
    assert exported.keys() == programs.keys()
    for symbol in list(programs)[:: len(programs) - 1]:
        own = nvrtc.compile_program(programs[symbol], "sm_90a").ptx.partition(".entry ")[2]
        assert exported[symbol] == instructions(own) != []


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_compiles_a_source_on_its_own(tmp_path):
    cases = ["cast 64 --dtype f8e4m3 --set dtype=f16"]
    export(tmp_path, "--features", "kernel-cast dtype-f16 dtype-f8", "--arch", "sm_80", cases=cases)
    words = ["nvcc", "-std=c++17", "-arch=sm_80", "-ptx", "-Werror=all-warnings", "f8e4m3/cast.cu"]
    subprocess.run(words, cwd=tmp_path, check=True)
    assert ".entry cast_f8e4m3_0(" in (tmp_path / "cast.ptx").read_text()


def test_exporting_again_replaces_only_its_own_files(tmp_path):
    export(tmp_path, *SMALL, cases=[GATE])
    assert "1 function, 0 files changed" in command(
        "export", *SMALL, "--case", GATE, "--out", tmp_path
    )
    for name in ("notes.cu", "notes.cubin"):
        (tmp_path / "f16" / name).write_text("mine")
    export(tmp_path, *SMALL, "--arch", "sm_80", cases=[GATE])
    assert sorted(path.name for path in (tmp_path / "f16").iterdir()) == [
        *("blocks.cu", "blocks.sm_80.cubin", "blocks.sm_80.ptx", "notes.cu", "notes.cubin")
    ]


@pytest.mark.parametrize("name", ["manifest.json", "kernloom.c", "f16/blocks.sm_90a.cubin"])
def test_export_overwrites_no_file_of_the_users(tmp_path, name):
    skip_without_nvrtc()
    (tmp_path / "f16").mkdir()
    (tmp_path / name).write_text("mine")
    printed = command("export", *SMALL, "--case", GATE, "--out", tmp_path, exit_code=1)
    assert f"kernloom did not generate {name}" in printed
    assert snapshot(tmp_path) == {"f16": None, name: b"mine"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--arch", "sm_90b"], "did you mean 'sm_90"),
        (["--arch", "sm_70"], "cannot compile for 'sm_70'"),
        (["--arch", "sm_90", "--arch", "sm_90a"], "are the same GPU"),
        (["--features", "dtype-f16"], "select no kernel"),
        (["--features", "kernel-blok"], "did you mean 'kernel-blocks'?"),
        (["--case", "leaky_gat 8 8"], "did you mean 'leaky_gate'?"),
        (["--case", " "], "KERNEL"),
        (["--case", "leaky_gate '8"], "quotation"),
        (["--case", "leaky_gate 8 8 --dtyp f16"], "--dtyp"),
        (["--case", "leaky_gate 8 8 --dtype f32"], "only in f16"),
        (["--case", "leaky_gate 8 9"], "do not broadcast"),
        (["--case", "l2_norm 99999999999x99999999999"], "is too large"),
        (["--case", "leaky_gate 8y8"], "is not a shape"),
        (["--case", "leaky_gate 8 8:q4/4"], "g cannot be quantized"),
        (["--case", "leaky_gate 8 x=8"], "x is given twice"),
        (["--case", "leaky_gate --set slope=1"], "it needs a shape"),
        (["--case", "leaky_gate 8 8 --set slop=1"], "did you mean 'slope'?"),
        (["--case", "leaky_gate 8 8 --set slope=steep"], "slope must be a number"),
        (["--case", "l2_norm 8 --set dim=3"], "dim must be from -1 to 0"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, words, message):
    skip_without_nvrtc()
    assert message in command("export", *SMALL, *words, "--out", tmp_path / "out", exit_code=1)
    assert not snapshot(tmp_path)


def test_a_users_kernel_may_not_take_the_name_of_an_exported_one(write_spec, tmp_path):
    skip_without_nvrtc()
    words = ("--specs", write_spec(kernel("x", name="softmin")), "--out", tmp_path / "out")
    printed = command("export", *words, "--features", "kernel-mine kernel-softmax", exit_code=1)
    assert "both have 'softmin'" in printed


def test_a_specs_case_that_cannot_be_planned_is_left_out(write_spec, tmp_path):
    skip_without_nvrtc()
    for_hopper = kernel("x / sum(x)", name="g", pattern="row", variants="[per_cluster]")
    spec = write_spec(kernel("x") + for_hopper, dtypes="[f16]")
    printed = command("export", "--specs", spec, "--arch", "sm_80", "--out", tmp_path / "out")
    assert "warning: g_f16 is left out: variant 'per_cluster'" in printed
    assert [each["name"] for each in manifest_of(tmp_path / "out")["functions"]] == ["kl_f_f16"]


def test_a_case_converts_only_to_dtypes_that_are_selected(tmp_path):
    export(tmp_path, "--features", "kernel-cast dtype-f16 dtype-f32", cases=["cast --dtype f16"])
    (function,) = manifest_of(tmp_path)["functions"]
    assert [each["dtype"] for each in function["parameters"]] == ["f16", "f32"]


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        (lambda n: 7, "7"),
        (lambda n: 3 * n - 2, "3 * n - 2"),
        (lambda n: -(-n * 49 // 64) * 2, "2 * ceil_div(49 * n, 64)"),
        (lambda n: min(4 * n, 132), "at_most(4 * n, 132)"),
        (lambda n: n * n, None),
        (lambda n: n + (n == 20), None),
    ],
)
def test_a_formula_must_give_every_value(rule, code):
    sizes = sorted({*range(2, 40), *Random(0).sample(range(10**6), 30)})
    found = formulas.fit([{n: rule(n) for n in sizes}])
    assert (found and str(found[0])) == code


def test_edges_are_where_a_slope_would_go_wrong():
    assert formulas.edges([formulas.Formula("", int, Fraction(1, 128))], 1000) == {896, 897}


def test_warm_compiles_in_parallel_what_a_gpu_would(tmp_path, monkeypatch):
    skip_without_nvrtc()
    monkeypatch.setenv("KERNLOOM_CACHE_DIR", str(tmp_path))
    words = ("--features", "kernel-softmax dtype-f16", "--case", "softmax", "--arch", "sm_90a")
    printed = command("warm", *words, "--jobs", 2)
    plans = example_plans(kl.softmax, DTYPES["f16"], H100)
    programs = {launch.program for plan in plans for launch in plan.launches}
    assert f"{len(programs)}/{len(programs)}" in printed
    assert f"{len(programs)} kernels ready for sm_90a" in printed
    monkeypatch.setattr(nvrtc, "compile_program", None)
    assert all(nvrtc.cubin(program, "sm_90a").image for program in programs)
    assert len(cache.entries()) == len(programs)


def test_a_warmed_call_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNLOOM_CACHE_DIR", str(tmp_path))
    assert "1 kernel ready for cpu" in command("warm", *SMALL, "--case", GATE, "--cpu")
    script = f"""
        import logging, numpy as np, kernloom as kl
        logging.basicConfig(level=logging.INFO)
        x = np.full((64, 8), 2, np.float16)
        print(kl.load({str(BLOCKS)!r}).leaky_gate(x, -x, slope=0.5).max())
    """
    assert run_python(script) == "-2.0\n"


def test_warm_reports_a_compiler_that_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNLOOM_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CXX", "false")
    printed = command("warm", *SMALL, "--case", GATE, "--cpu", exit_code=1)
    assert "could not compile leaky_gate" in printed


@pytest.mark.filterwarnings("ignore:kernloom is not caching")
def test_warm_refuses_a_cache_that_it_cannot_use(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERNLOOM_CACHE_DIR", str(tmp_path / "file"))
    assert "cannot be the cache" in command("warm", *SMALL, "--cpu", exit_code=1)
