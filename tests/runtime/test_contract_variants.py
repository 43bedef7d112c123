"""Each variant of matmul that the flags enable, forced. Sizes are small, for the sanitizer."""

import re
from functools import partial
from itertools import product

import numpy as np
import pytest

import kernloom as kl
from kernloom.runtime.backends import nvrtc
from kernloom.runtime.binding import plan_call
from kernloom.runtime.inspection import described
from tests.backends import HAS_GPU, SANITIZING, Gpu, assert_refused, count_changes
from tests.generator.support import skip_without_nvrtc
from tests.numerics import assert_close, exact
from tests.products import (
    GENERAL,
    ORDERS,
    VARIANTS,
    WIDENING,
    amid,
    arbitrary,
    assert_only_the_middle_is_written,
    assert_product,
    check_matmul,
    check_quantized,
    check_special_values,
    dtype_and_options,
    integers,
    operands,
    shared_out,
    takes,
    usual,
)
from tests.sampling import in_turn

NAMED = [
    *("unit", "mma", "tma", "multi_stage", "specialized", "multi_rows"),
    *(f"simple_{loader}" for loader in ("cyclic", "strided", "tilewise")),
    *(f"simple_barrier_{loader}" for loader in ("cooperative", "cyclic")),
    *(f"simple_barrier_maximize_{aim}" for aim in ("slice_length", "unit_count")),
    *(f"double_buffering_{loader}" for loader in ("cyclic", "tilewise", "hybrid")),
    "ordered_double_buffering",
]
PRECISIONS = ["bf16", "f16", "tf32", "f64", "f32", "f8e4m3", "i8"]
TENSOR_CORES = [variant for variant in VARIANTS if variant not in GENERAL]
ANY_DEPTH = [variant for variant in VARIANTS if variant != "streaming"]  # it needs whole vectors

# Rows, columns and depth. These are whole vectors: under one tile, and ragged over several.
# The depths give a pipeline one step, an odd and an even number, and more than it has stages.
ALIGNED = [(16, 16, 16), (272, 144, 80), (48, 272, 208), (144, 48, 592)]
ODD = [(1, 1, 1), (131, 67, 77), (5, 259, 203)]


def forcing(names, cases, step=1):
    """A GPU takes every case, and the emulator one in `step`. The CPU has a variant of its own."""
    cases = [case if "," in names else (case,) for case in cases]
    own, others = ([c for c in cases if (c[0] == "blocked") == is_own] for is_own in (True, False))
    shares = [
        [case if "," in names else case[0] for case in share]
        for share in (others, own[::step], others[::step])
    ]
    return shared_out(names, *shares)


def matrix(variant):
    """bf16 in all four orders. The others take turns at having the depth contiguous, or not."""
    turn = VARIANTS.index(variant)
    return [
        (variant, precision, order)
        for n, precision in enumerate(PRECISIONS)
        if takes(variant, precision)
        for order in (
            ORDERS
            if precision == "bf16" or variant in WIDENING
            else ["cr" if (turn + n) % 2 else "rc"]
        )
    ]


def share_of(variant):
    """Two cases for a host, one in bf16. The variants take turns at the rest."""
    cases, turn = matrix(variant), VARIANTS.index(variant)
    if variant in WIDENING:
        return [cases[turn % 4]]
    return [cases[turn % 4], cases[4 + turn % (len(cases) - 4)]]


def test_the_documented_variants_exist(request):
    if request.config.getoption("--features"):
        pytest.skip("the flags may leave variants out")
    assert {*NAMED, *GENERAL, "streaming", "ping_pong"} <= {*VARIANTS}
    assert len({*VARIANTS}) == len(VARIANTS)


def test_variants_are_different_code():
    plans = [
        kl.explain(kl.matmul, *operands((256, 256, 256), usual(name), "rc"), variant=name)
        for name in VARIANTS
    ]
    assert [plan.variant for plan in plans] == VARIANTS
    sources = [plan.source for plan in plans]
    assert [plan.variant for plan in plans if sources.count(plan.source) > 1] == []


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_precision_and_order_is_planned_or_refused(variant):
    """Planning compiles nothing, so a host can afford every precision of every variant."""
    cases = [
        (precision, order)
        for turn, precision in enumerate([*PRECISIONS, "f8e5m2", "i32", "i64"])
        for order in in_turn(ORDERS, turn + VARIANTS.index(variant))
    ]
    for precision, order in cases:
        dtype, options = dtype_and_options(precision)
        for size in (ALIGNED[1], ODD[1]):
            arrays, forced = operands(size, dtype, order), {**options, "variant": variant}
            is_taken = takes(variant, precision) or (
                variant in GENERAL + WIDENING and precision == "tf32"
            )
            if is_taken and (size in ALIGNED or variant in ANY_DEPTH):
                assert kl.explain(kl.matmul, *arrays, **forced).variant == variant
            else:
                assert_refused("matmul", arrays, forced, ValueError, variant)


@pytest.mark.parametrize("variant", [name for name in TENSOR_CORES if takes(name, "tf32")])
def test_tensor_cores_take_f32_only_as_tf32(variant):
    arrays = operands((64, 64, 64), "f32")
    assert_refused("matmul", arrays, {"variant": variant}, ValueError, "tf32=True")


@pytest.mark.gpu
def test_a_gpu_refuses_the_cpus_variant():
    arrays = map(Gpu().put, operands((64, 64, 64), "f32"))
    assert_refused("matmul", arrays, {"variant": "blocked"}, ValueError, "blocked")


@shared_out(
    "variant, precision, order",
    [case for variant in VARIANTS if variant != "blocked" for case in matrix(variant)],
    cpu=share_of("blocked") if VARIANTS else [],
    emulator=[case for name in VARIANTS if name != "blocked" for case in share_of(name)],
)
def test_every_precision_and_order(backend, variant, precision, order):
    """Without a GPU, a variant's bf16 case has the deepest size, and its other a ragged one."""
    turn = VARIANTS.index(variant)
    if precision == "bf16":
        sizes = ALIGNED if HAS_GPU else [*ALIGNED[:1] * (turn % 5 == 1), ALIGNED[-1]]
    else:
        sizes = ALIGNED[1:] if HAS_GPU else [ALIGNED[2 if turn % 3 == 1 else 1]]
    for size in sizes:
        check_matmul(backend, size, precision, order, variant=variant)


@forcing("variant, order", [(name, ORDERS[n % 4]) for n, name in enumerate(ANY_DEPTH)], 3)
def test_odd_sizes(backend, variant, order):
    for size in [*in_turn(ODD[::2], VARIANTS.index(variant) // 3), ODD[1]]:
        check_matmul(backend, size, usual(variant), order, variant=variant)


@forcing("variant, dtype", product([v for v in VARIANTS if v in GENERAL], ["u8", "i32", "i64"]), 5)
def test_the_general_variants_take_integers(backend, variant, dtype):
    check_matmul(backend, ODD[1], dtype, variant=variant)


@forcing("variant", VARIANTS, 3)
def test_nothing_beside_the_operands_is_used_or_written(backend, variant):
    """Every edge is ragged, and past it lies NaN that a whole vector or box would reach."""
    check_special_values(backend, (72, 88, 104), usual(variant), 8, variant=variant)
    a, b = operands((72, 88, 104), usual(variant), "rc")
    out, memory = amid(backend, integers((72, 88), usual(variant)), 99, 8)
    kl.matmul(backend.put(a), backend.put(b), out=out, variant=variant)
    assert_only_the_middle_is_written(backend.get(memory), np.float32(a) @ np.float32(b), 99, 8)


@forcing("variant", ANY_DEPTH, 8)
def test_a_depth_that_ends_within_a_vector_of_aligned_rows(backend, variant):
    a, b = operands((72, 88, 104), usual(variant), "rc")
    a[:, 99:], b[99:] = np.nan, np.nan
    result = kl.matmul(backend.put(a)[:, :99], backend.put(b)[:99], variant=variant)
    assert_product(backend.get(result), a[:, :99], b[:99])


@pytest.mark.parametrize("depth, launches", [(24, 1), (27, 2)])
def test_cp_async_gets_a_copy_of_slices_that_end_within_a_line(depth, launches):
    a, b = operands((72, 88, 104), "bf16", "rc")
    plan = kl.explain(kl.matmul, a[:, :depth], b[:depth], variant="simple_barrier_cyclic")
    assert plan.launches == launches


@shared_out(
    "variant, precision, step, order",
    cases := [
        (variant, precision, step, order)
        for variant, precision, step in [
            *(("f64_multi_stage", "f32", step) for step in (1, 2)),
            *(("unaligned", "bf16", step) for step in (1, 2, 4)),
            *(("unaligned", precision, 1) for precision in ("f64", "tf32", "f8e4m3")),
            ("unaligned", "f8e4m3", 2),
        ]
        for order in ORDERS * (variant in VARIANTS)
    ],
    emulator=cases[1::5],
)
def test_the_unaligned_loader_needs_no_copy(backend, variant, precision, step, order):
    """Slices start and end on an odd multiple of `step` elements, and NaN lies all around them."""
    dtype, options = dtype_and_options(precision)
    a, b = operands([(n // step | 1) * step for n in (131, 67, 77)], dtype, order)
    views = [
        amid(backend, x, np.nan, step)[0] if each == "r" else amid(backend, x.T, np.nan, step)[0].T
        for x, each in zip((a, b), order, strict=True)
    ]
    assert kl.explain(kl.matmul, *views, variant=variant, **options).launches == 1
    assert_product(backend.get(kl.matmul(*views, variant=variant, **options)), a, b)


@forcing("variant", VARIANTS, 7)
def test_batches_with_an_epilogue(backend, variant):
    x, weight = integers((3, 48, 80), usual(variant))[:, :40], integers((88, 80), usual(variant), 1)
    bias, residual = integers(88, usual(variant), 2), integers((3, 40, 88), usual(variant), 3)
    options = {"residual": residual, "activation": "relu", "variant": variant}
    expected = exact(x) @ exact(weight).T + exact(bias) + exact(residual)
    assert_close(backend.call(kl.linear, x, weight, bias, **options), np.maximum(expected, 0))


@forcing("variant", [name for name in VARIANTS if name in ("tma", "specialized", "ping_pong")], 3)
def test_tiles_that_overlap_add_a_residual_in_out_once(backend, variant):
    x, weight = integers((296, 80), "bf16"), integers((280, 80), "bf16", 1)
    residual = integers((296, 280), "bf16", 2)
    out = backend.put(residual.copy())
    kl.linear(backend.put(x), backend.put(weight), residual=out, out=out, variant=variant)
    assert_close(backend.get(out), exact(x) @ exact(weight).T + exact(residual))


@forcing("variant", VARIANTS, 11)
def test_an_inner_size_of_0(backend, variant):
    a, b = operands((16, 16, 0), usual(variant), "rc")
    out = integers((16, 16), usual(variant))
    assert_product(backend.call(kl.matmul, a, b, out=out, variant=variant), a, b)


@forcing("variant", [name for name in VARIANTS if name != "direct"], 5)
def test_a_quantized_weight(backend, variant):
    format = ["q4", "q8", "fp4", "f8e4m3", "q2", "f8e5m2"][VARIANTS.index(variant) % 6]
    check_quantized(backend, (40, 88, 320), usual(variant), format, 32, "f16", variant=variant)


def test_direct_refuses_a_quantized_weight():
    fields = {"format": "q8", "block": None, "shape": (3, 8), "dtype": "f32"}
    weight = kl.Quantized(values=np.zeros((3, 8), "u1"), scales=np.ones((), "f4"), **fields)
    args = (np.zeros((2, 8), np.float32), weight)
    assert_refused("linear", args, {"variant": "direct"}, ValueError, "direct")


@forcing("variant", [name for name in WIDENING if name in VARIANTS], 2)
def test_f32_is_summed_in_f64(backend, variant):
    """f32 would lose the small terms to the large ones, and tf32 their last bits."""
    a = np.tile(np.float32([2**20, 1 + 2**-23, -(2**20), 0]), (16, 4))
    result = backend.call(kl.matmul, a, np.ones((16, 16), np.float32), variant=variant)
    np.testing.assert_array_equal(result, np.full((16, 16), 4 + 2**-21, np.float32))


@pytest.mark.gpu
@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "blocked"])
def test_the_same_bits_every_time(variant):
    for size in [ALIGNED[-1], *[(16, 4096, 4096)] * (not SANITIZING)]:
        a, b = map(Gpu().put, operands(size, usual(variant), "rc", arbitrary))
        assert count_changes(partial(kl.matmul, a, b, variant=variant)) == 0


@pytest.mark.parametrize("variant", ["tma", "specialized_mma", "unit_specialized"])
def test_reads_of_a_stage_end_before_the_copy_engine_fills_it_again(variant):
    skip_without_nvrtc()
    record, found, _ = described(kl.matmul, operands(ALIGNED[-1], "bf16"), {"variant": variant})
    ptx = nvrtc.compile_program(plan_call(record, found.request).launches[0].program, "sm_90a").ptx
    after_a_read = re.split(r"ldmatrix|ld\.shared", ptx)[-1]
    assert re.findall(r"fence\.proxy|mbarrier\.arrive", after_a_read)[:1] == ["fence.proxy"]
