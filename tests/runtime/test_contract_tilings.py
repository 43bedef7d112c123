"""Each tiling of each variant, and which of them a call picks."""

import re
from functools import cache
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

import kernloom as kl
from kernloom.runtime.backends import nvrtc
from kernloom.runtime.binding import plan_untuned
from kernloom.runtime.device import H100, like_h100
from kernloom.runtime.dtypes import DTYPES, F32
from kernloom.runtime.errors import TilingError
from kernloom.runtime.functions import function_of
from kernloom.runtime.inspection import record_of
from kernloom.runtime.layout import dense_view
from kernloom.runtime.patterns.contract import choice
from kernloom.runtime.plan import Request
from kernloom.runtime.quantized import Layout
from tests.plans import plan_for_gpu
from tests.products import (
    GENERAL,
    amid,
    assert_close_on_gpu,
    assert_only_the_middle_is_written,
    assert_product,
    check_quantized,
    integers,
    on_gpu,
    operands,
    shared_out,
    usual,
)
from tests.sampling import one_in

RECIPES = record_of(kl.linear).recipes if hasattr(kl, "linear") else {}
TILINGS = [
    (variant, number)
    for variant, recipe in RECIPES.items()
    for number in range(len(recipe.tilings))
    if variant != "blocked"
]


@pytest.fixture
def only(only_tiling):
    """Leaves a variant of linear one of its tilings."""

    def keep(variant, number):
        tiling = RECIPES[variant].tilings[number]
        only_tiling(kl.linear, variant, tiling)
        return tiling

    return keep


@shared_out("variant, number", TILINGS, emulator=TILINGS[5::12])
def test_every_tiling(backend, only, variant, number):
    rows, columns, _ = only(variant, number).size
    dtype = "f32" if variant in GENERAL else usual(variant)
    a, b = operands((rows + 8, columns + 8, 328), dtype, "rc")
    assert_product(backend.call(kl.linear, a, b.T, variant=variant), a, b)
    if "unaligned" in RECIPES[variant].loaders:
        a, b = operands((rows + 3, columns + 5, 149), dtype, "rr")
        assert_product(backend.call(kl.linear, a, b.T, variant=variant), a, b)
    size = (columns - 1, 2 * rows + 3, 1152)
    if variant == "streaming" and holds_codes(size):
        check_quantized(backend, size, dtype, "q4", 128, variant=variant)
    if backend.name == "gpu":  # several tiles for each block, and few tiles of a great depth
        for m, n, k in ((24 * rows + 8, 24 * columns + 8, 328), (rows, columns, 40_008)):
            x, weight = on_gpu((m, k), dtype, seed=1), on_gpu((n, k), dtype, seed=2)
            result = kl.linear(x, weight, variant=variant)
            assert_close_on_gpu(result, x.double() @ weight.double().T)


CLUSTERS = {
    RECIPES[variant].tilings[number].cluster: number
    for variant, number in TILINGS
    if variant == "specialized"
}
CROSSED = list(product([n for cluster, n in CLUSTERS.items() if 1 not in cluster], ["rc", "cr"]))


@shared_out("number, layout", CROSSED, emulator=CROSSED[::3])
def test_a_cluster_shares_both_inputs(backend, only, number, layout):
    """Each of its blocks has a tile of its own, and a second cluster hangs over the edge."""
    (rows, columns, _), _, _, (down, across), _ = only("specialized", number)
    a, b = operands((down * rows + 8, across * columns, 72), "bf16", layout)
    assert_product(backend.call(kl.linear, a, b.T, variant="specialized"), a, b)


WGMMA = [each for each in TILINGS if RECIPES[each[0]].instruction == "wgmma"]


@shared_out("variant, number", WGMMA, emulator=WGMMA[6::14])
def test_a_swapped_product_turns_its_results_over(backend, only, monkeypatch, variant, number):
    monkeypatch.setattr(choice, "_turned", lambda problem, _: [problem.swapped()])
    rows, columns, _ = only(variant, number).size
    x, weight = integers((2, columns + 3, 72), "bf16"), integers((rows + 8, 72), "bf16", 1)
    bias = integers(rows + 8, "bf16", 2)
    out, memory = amid(backend, integers((2, columns + 3, rows + 8), "bf16"), 99, 8)
    arrays = [backend.put(each) for each in (x, weight, bias)]
    source = kl.explain(kl.linear, *arrays, out=out, variant=variant).source
    assert re.search(r"StagedStore<.*, true>", source)
    kl.linear(*arrays, out=out, variant=variant)
    expected = np.float32(x) @ np.float32(weight).T + np.float32(bias)
    assert_only_the_middle_is_written(backend.get(memory), expected, 99, 8)


def plan(size, precision="bf16", device=H100, format=None, activation=None, **options):
    (m, n, k), tf32 = size, precision == "tf32"
    element = DTYPES["f32" if tf32 else precision]
    layout = format and Layout(format, 128, (n, k), element.name)
    weight = [dense_view(element, (n, k))]
    if layout:
        weight = [
            dense_view(DTYPES["u8"], layout.values_shape),
            dense_view(F32, layout.scales_shape),
        ]
    bias = activation and dense_view(element, (n,))
    settings = {"weight": layout, "activation": function_of(activation), "tf32": tf32}
    settings |= {"dtype": None, "variant": None, **options}
    request = Request((dense_view(element, (m, k)), *weight, bias, None), settings, None, device)
    return plan_untuned(record_of(kl.linear), request)


def holds_codes(size):
    """Decoding takes registers, which the tilings for dense weights do not have to spare."""
    try:
        return bool(plan(size, format="q4", variant="streaming"))
    except TilingError as error:
        if "registers" not in str(error):
            raise
        return False


@cache
def compile_once(program, arch):
    """Many shapes and tilings come to the same program."""
    return nvrtc.compile_program(program, arch, "--ptxas-options=-v")


def compiled(planned, arch="sm_90a"):
    programs = {launch.program for launch in planned.launches}
    results = [compile_once(each, arch) for each in programs]
    return SimpleNamespace(
        **{key: "".join(getattr(r, key) for r in results) for key in ("log", "ptx")}
    )


def assert_runs_at_full_speed(planned):
    """ptxas serialises wgmma with no more than a note, whose number is C7510 or near it."""
    log = compiled(planned).log
    assert set(re.findall(r"(\d+) bytes (?:spill|stack frame)", log)) == {"0"}, log
    assert not re.search(r"C75\d\d|serialized|warning", log), log


CUBE = (4096, 4096, 4096)
H100_CALLS = [
    *(((side,) * 3, {}) for side in (256, 1024, 2048, 4096, 8192)),
    *(((m, 14336, 4096), {}) for m in (1, 16, 32, 128, 512)),
    *(((m, 14336, 4096), {"format": "q4"}) for m in (1, 16, 32, 128, 4096)),
    *(((m, 4096, 4096), {"format": format}) for m, format in ((1, "q8"), (8, "fp4"), (16, "q2"))),
    *((CUBE, {"precision": each}) for each in ("f16", "tf32", "f32", "f64", "f8e4m3", "i8")),
    *((size, {"activation": "gelu"}) for size in ((8192, 4096, 1024), CUBE, (8, 3072, 768))),
    *((size, {}) for size in ((4096, 50257, 768), (4096, 4096, 4095), (128, 128, 65536))),
]
# Decoding a quantized weight leaves the fewest registers to spare.
DECODING = [call for call in H100_CALLS if "format" in call[1]]
OTHER_CALLS = [call for call in H100_CALLS if call not in DECODING]


@pytest.mark.parametrize(("size", "options"), DECODING + one_in(3, OTHER_CALLS), ids=str)
def test_an_h100s_plans_neither_spill_nor_serialise(size, options):
    assert_runs_at_full_speed(plan(size, **options))


@pytest.mark.parametrize(("variant", "number"), one_in(3, WGMMA, 2))
def test_no_tiling_of_wgmma_spills_or_serialises(only, variant, number):
    only(variant, number)
    assert_runs_at_full_speed(plan(CUBE, variant=variant))


@pytest.mark.parametrize(
    ("arch", "dtype", "variant", "instruction"),
    [
        ("sm_75", "f16", "multi_stage", "mma.sync"),
        ("sm_75", "bf16", "unit_multi_stage", "fma.rn.f32"),
        ("sm_80", "bf16", "multi_stage", "cp.async"),
        ("sm_80", "f64", "multi_stage", "mma.sync"),
        ("sm_80", "i8", "multi_stage", "mma.sync"),
        ("sm_89", "f8e4m3", "multi_stage", "e4m3.e4m3"),
        ("sm_89", "tf32", "multi_stage", "tf32.tf32"),
        ("sm_89", "f32", "unit_multi_stage", "fma.rn.f32"),
        ("sm_90a", "bf16", "specialized", "wgmma"),
        ("sm_90a", "f32", "f64_specialized", "f64.f64.f64.f64"),
    ],
)
def test_each_gpu_gets_its_path(arch, dtype, variant, instruction):
    planned = plan(CUBE, dtype, like_h100(arch))
    assert planned.variant == variant
    assert instruction in compiled(planned, arch).ptx


@pytest.mark.parametrize("arch", ["sm_100a", "sm_120"])
def test_later_gpus_have_tensor_maps_but_no_wgmma(arch):
    device = like_h100(arch)
    assert RECIPES[plan(CUBE, device=device).variant].instruction == "mma"
    assert (
        "cp.async.bulk" in compiled(plan(CUBE, "f16", device, variant="specialized_mma"), arch).ptx
    )


@pytest.mark.parametrize(
    ("rows", "arch"), one_in(2, product([4, 1024], ["sm_75", "sm_80", "sm_120"]))
)
def test_a_quantized_weight_compiles_for_other_gpus(arch, rows):
    planned = plan((rows, 4096, 4096), "f16", like_h100(arch), "q4")
    assert "mma.sync" in compiled(planned, arch).ptx


@pytest.mark.parametrize("dtype", ["f8e5m2", "f16", "f32"])
def test_results_of_every_width_compile(dtype):
    assert "wgmma" in compiled(plan((1000, 1001, 512), "f8e4m3", dtype=dtype)).ptx


def test_a_small_product_with_a_strided_weight_is_tiled():
    """`direct` would wait for each of its loads in turn."""
    arrays = np.empty((4, 51, 51), np.float32), np.empty((4, 51, 128), np.float32)
    assert plan_for_gpu(kl.matmul, *arrays).variant != "direct"


def test_only_small_results_are_summed_in_parts():
    assert plan(CUBE).workspaces == ()
    split = plan((128, 128, 65536))
    assert "splits" in split.tiling
    assert split.launches[0].blocks >= H100.multiprocessors // 3


@pytest.mark.parametrize("size", [(531, 1536, 4096), (841, 768, 4096), (4096, 4096, 512)])
@pytest.mark.parametrize(
    ("multiprocessors", "most"), [(132, {4: 120, 8: 120}), (114, {4: 100, 8: 72})]
)
def test_wide_clusters_ask_for_no_more_blocks_than_start_at_once(only, size, multiprocessors, most):
    """An H100 starts 30 of four, or 15 of eight. One more would wait for a persistent one."""
    device, seen = H100._replace(multiprocessors=multiprocessors), set()
    for number, tiling in enumerate(RECIPES["specialized"].tilings):
        if 4 in tiling.cluster:
            only("specialized", number)
            launch = plan(size, device=device, variant="specialized").launches[0]
            assert launch.blocks <= most[launch.cluster]
            seen.add(launch.cluster)
    assert seen == set(most)


def test_a_quantized_weight_needs_no_workspace_of_its_size():
    for rows in (1, 16, 100, 4096):
        assert sum(plan((rows, 14336, 4096), format="q4").workspaces) < 14336 * 4096 // 2
