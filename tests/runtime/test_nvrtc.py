"""The plans of real GPUs compile, which needs no GPU."""

import re
import sys

import pytest

import kernloom as kl
from kernloom.runtime.backends import nvrtc
from kernloom.runtime.device import H100, like_h100
from kernloom.runtime.dtypes import DTYPES, Category
from kernloom.runtime.example_calls import example_plans
from kernloom.runtime.inspection import record_of
from kernloom.runtime.layout import dense_view
from kernloom.runtime.patterns import reduce
from kernloom.runtime.plan import Number, Request
from tests.backends import HAS_GPU
from tests.sampling import in_turn

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no NVRTC")

NAMES = sorted({record_of(getattr(kl, name)).name for name in kl.generated.__all__})
OTHER_GPUS = ["sm_75", "sm_80", "sm_89", "sm_100a", "sm_120"]
CONVERSIONS = [("add", dtype) for dtype in ("f16", "bf16", "f8e4m3", "f8e5m2")]
SAMPLE = [
    ("add", "f64"),
    ("add", "u8"),
    ("gelu", "bf16"),
    ("pow", "f32"),
    ("var", "f16"),
    ("argmax", "bf16"),
    ("softmax", "bf16"),
    ("embedding", "f16"),
    ("normal", "f32"),
    ("quantize_affine", "f32"),
]
ALIKE = ("reduction", "softmax", "conv")
IN_FULL = ("sum", "var", "topk", "softmax", "conv2d")


def compiled(name, dtype, arch, turn=None):
    plans = example_plans(getattr(kl, name), DTYPES[dtype], like_h100(arch))
    plans = plans if turn is None else in_turn(plans, turn)
    programs = {launch.program for plan in plans for launch in plan.launches}
    results = [nvrtc.compile_program(program, arch, "--ptxas-options=-v") for program in programs]
    for result in results:
        assert result.cubin.image.startswith(b"\x7fELF")
        assert "warning" not in result.log
    return results


@pytest.mark.parametrize("name", NAMES)
def test_every_kernel_compiles_for_an_h100(name):
    """In bf16, where it must not spill, and in one more dtype; the kernels take turns at those.

    Without a GPU, only every fourth kernel gets the second dtype, and every eighth of the maps.
    Kernels that share their schedules with one that is `IN_FULL` take turns at their cases.
    """
    record, number = record_of(getattr(kl, name)), NAMES.index(name)
    step = 1 if HAS_GPU else 8 if record.pattern == "map" else 4
    dtypes = {"bf16"} & {*record.dtypes}
    if number % step == 0 or not dtypes:
        dtypes.add(record.dtypes[number // step % len(record.dtypes)])
    for dtype in sorted(dtypes):
        turn = number if record.family.name in ALIKE and name not in IN_FULL else None
        results = compiled(name, dtype, "sm_90a", turn)
        assert results
        for result in results if dtype == "bf16" else ():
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


@pytest.mark.parametrize(
    ("name", "dtype", "arch"),
    [
        (*case, arch)
        for turn, case in enumerate([*CONVERSIONS, *SAMPLE])
        for arch in OTHER_GPUS
        if case in CONVERSIONS or arch in (OTHER_GPUS[0], *in_turn(OTHER_GPUS[1:], turn))
    ],
)
def test_a_sample_compiles_for_other_gpus(name, dtype, arch):
    """Conversions differ from one GPU to the next. The rest need most of all to suit the oldest."""
    in_full = (name, dtype) not in CONVERSIONS and arch == OTHER_GPUS[0]
    results = compiled(name, dtype, arch, None if in_full else 0)
    assert results
    assert all(f".target {arch}" in result.ptx for result in results)
