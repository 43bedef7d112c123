"""The plans of real GPUs compile, which needs no GPU."""

import re
import sys

import pytest

import kernloom as kl
from kernloom.runtime.backends import nvrtc
from kernloom.runtime.device import H100, like_h100
from kernloom.runtime.dtypes import DTYPES, Category
from kernloom.runtime.inspection import example_plans, record_of
from kernloom.runtime.layout import dense_view
from kernloom.runtime.patterns import reduce
from kernloom.runtime.plan import Number, Request

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no NVRTC")

NAMES = sorted({record_of(getattr(kl, name)).name for name in kl.generated.__all__})
SAMPLE = [
    *(("add", dtype) for dtype in ("f16", "bf16", "f8e4m3", "f8e5m2", "f64", "u8")),
    ("gelu", "bf16"),
    ("pow", "f32"),
    ("var", "f16"),
    ("argmax", "bf16"),
    ("softmax", "bf16"),
    ("embedding", "f16"),
    ("normal", "f32"),
    ("quantize_affine", "f32"),
]


def compiled(name, dtype, arch):
    plans = example_plans(getattr(kl, name), DTYPES[dtype], like_h100(arch))
    programs = {launch.program for plan in plans for launch in plan.launches}
    results = [nvrtc.compile_program(program, arch, "--ptxas-options=-v") for program in programs]
    for result in results:
        assert result.cubin.image.startswith(b"\x7fELF")
        assert "warning" not in result.log
    return results


@pytest.mark.parametrize("name", NAMES)
def test_every_kernel_compiles_for_an_h100(name):
    """In bf16, where it must not spill, and in one more dtype; the kernels take turns at those."""
    dtypes = record_of(getattr(kl, name)).dtypes
    assert compiled(name, dtypes[NAMES.index(name) % len(dtypes)], "sm_90a")
    for result in compiled(name, "bf16", "sm_90a") if "bf16" in dtypes else ():
        assert set(re.findall(r"(\d+) bytes spill", result.log)) == {"0"}


@pytest.mark.parametrize("name", ["exp", "log1p", "cbrt", "atanh", "erfc", "pow", "hypot", "fma"])
def test_f32_maths_is_not_done_in_f64(name):
    assert not any(".f64" in result.ptx for result in compiled(name, "f32", "sm_90a"))


@pytest.mark.parametrize("columns", [128, 256, 512])
@pytest.mark.parametrize(("name", "dtype"), [("sum", "bool"), ("var", "i8"), ("argmax", "u8")])
def test_the_widest_states_fit_in_shared_memory(name, dtype, columns):
    settings = {"dim": 0, "keepdim": False, "acc": None, "dtype": None, "variant": None}
    record = record_of(getattr(kl, name))
    inputs = (
        dense_view(DTYPES[dtype], (100_000, columns)),
        *[Number(Category.FLOAT)] * (name == "var"),
    )
    plan = reduce.plan(record, Request(inputs, settings, None, H100))
    assert nvrtc.compile_program(plan.launches[0].program, "sm_90a").cubin.image


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_89", "sm_100a", "sm_120"])
@pytest.mark.parametrize(("name", "dtype"), SAMPLE)
def test_a_sample_compiles_for_other_gpus(name, dtype, arch):
    results = compiled(name, dtype, arch)
    assert results
    assert all(f".target {arch}" in result.ptx for result in results)
