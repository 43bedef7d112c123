"""The plans of real GPUs compile, which needs no GPU."""

import re
import sys

import pytest

import kernloom as kl
from kernloom.runtime.backends import nvrtc
from kernloom.runtime.device import H100
from kernloom.runtime.dtypes import DTYPES
from kernloom.runtime.inspection import example_plans, record_of

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no NVRTC")

NAMES = sorted({record_of(getattr(kl, name)).name for name in kl.generated.__all__})
SAMPLE = [
    *(("add", dtype) for dtype in ("f16", "bf16", "f8e4m3", "f8e5m2", "f64", "u8")),
    ("gelu", "bf16"),
    ("pow", "f32"),
    ("var", "f16"),
    ("argmax", "bf16"),
]


def compiled(name, dtype, arch):
    plans = example_plans(getattr(kl, name), DTYPES[dtype], H100._replace(arch=arch))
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


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_89", "sm_100a", "sm_120"])
@pytest.mark.parametrize(("name", "dtype"), SAMPLE)
def test_a_sample_compiles_for_other_gpus(name, dtype, arch):
    results = compiled(name, dtype, arch)
    assert results
    assert all(f".target {arch}" in result.ptx for result in results)
