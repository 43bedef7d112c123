"""matmul with the default choice of variant. The emulator's choice is an H100's."""

from itertools import product

import numpy as np
import pytest
import torch

import kernloom as kl
from tests.backends import assert_refused, count_changes, run_python
from tests.numerics import FLOATS, NUMPY, assert_same, bf16
from tests.products import (
    FP8,
    ORDERS,
    VARIANTS,
    amid,
    assert_close_on_gpu,
    assert_only_the_middle_is_written,
    assert_product,
    assert_replays,
    check_matmul,
    check_special_values,
    dtype_and_options,
    integers,
    on_gpu,
    operands,
    shared_out,
    sum_error,
    usual,
)
from tests.runtime.layouts import LAYOUTS, laid_out
from tests.sampling import gpu_and, one_in, sampled, without_emulator

PRECISIONS = [*FLOATS, "tf32", "i8", "u8", "i32", "i64"]
SIZE = (144, 176, 208)  # rows, columns and depth: whole vectors, but ragged tiles
ODD = (67, 131, 77)


def check(backend, a, b, **options):
    result = backend.call(kl.matmul, a, b, **options)
    assert_product(result, a, b)
    return result


@sampled("precision", PRECISIONS)
def test_every_precision(backend, precision):
    check_matmul(backend, SIZE, precision, "rc")


@sampled("precision, order", product(["f32", "bf16", "i8"], ORDERS), 7)
def test_odd_sizes_in_every_order(backend, precision, order):
    check_matmul(backend, ODD, precision, order)


@shared_out(
    "size",
    sizes := [(1, 1, 1), (1, 272, 528), (7, 272, 528), (272, 1, 528), (80, 48, 1), (16, 16, 8192)],
    cpu=one_in(2, sizes, 1),
    emulator=[sizes[2], sizes[5]],
)
def test_thin_shapes(backend, size):
    check_matmul(backend, size, "bf16", "rc")


@without_emulator
def test_sizes_beyond_the_caches(backend):
    check_matmul(backend, (530, 1100, 1050), "f32")


SHAPES = [
    ((48,), (48,)),
    ((3, 40, 48), (3, 48, 24)),
    ((48,), (48, 24)),
    ((2, 1, 40, 48), (3, 48, 24)),
    ((40, 48), (48,)),
    ((3, 40, 48), (48, 24)),
    ((48,), (2, 3, 48, 24)),
    ((40, 48), (3, 48, 24)),
    ((2, 3, 40, 48), (48,)),
    ((1, 1, 40, 48), (1, 48, 24)),
    ((2, 1, 2, 1, 8, 16), (1, 3, 1, 2, 16, 8)),
]


@shared_out("left, right", SHAPES, cpu=one_in(2, SHAPES), emulator=[SHAPES[1], SHAPES[3]])
def test_vectors_and_batches(backend, left, right):
    result = check(backend, integers(left, "f16"), integers(right, "f16", 1))
    assert result.shape == (torch.zeros(left) @ torch.zeros(right)).shape


@gpu_and("emulator")
def test_batches_that_lie_within_the_rows(backend):
    """As attention's heads do."""
    q, k = (integers((2, 40, 3, 32), "f16", seed).swapaxes(1, 2) for seed in (0, 1))
    check(backend, q, k.swapaxes(2, 3))


@without_emulator
def test_more_than_65535_batches(backend):
    check(backend, integers((70_000, 2, 3)), integers((70_000, 3, 2), seed=1))


@without_emulator
def test_sixteen_dimensions(backend):
    check(backend, integers((2, 1) * 7 + (2, 3)), integers((1, 2) * 7 + (3, 2), seed=1))


MIXED = [
    ("f16", "f32", "f32"),
    ("bf16", "f16", "f32"),
    ("f32", "f64", "f64"),
    ("i8", "bf16", "bf16"),
    ("i32", "i8", "i32"),
]


@sampled("left, right, promoted", MIXED, 3)
def test_mixed_inputs_promote(backend, left, right, promoted):
    a, b = integers((40, 48), left), integers((48, 24), right, 1)
    if left == "bf16":  # neither holds the other's values
        a[0, 0], b[0] = 2.0**20, 1 + 2.0**-10
        a[0, 1:] = 0
    assert check(backend, a, b).dtype == NUMPY[promoted]


@sampled("half", ["f16", "bf16"], 2)
def test_wide_integers_are_not_rounded_to_a_half(backend, half):
    a, b = np.full((136, 208), 100_001, np.int32), np.full((208, 144), 2.0**-10, NUMPY[half])
    a[:, ::2] = -100_000
    assert_same(backend.call(kl.matmul, a, b), np.full((136, 144), 104 * 2.0**-10, NUMPY[half]))


def test_wide_integers_do_not_wrap_on_the_way_to_a_float(backend):
    a = np.full((40, 40), 100_000, np.int32)
    assert_same(backend.call(kl.matmul, a, a, dtype="f64"), np.full((40, 40), 4e11))


@sampled(
    "precision, dtype",
    [("bf16", "f32"), ("f32", "f16"), ("i8", "f32"), ("f16", "f8e4m3"), ("i8", "i64")],
    4,
)
def test_dtype_picks_the_result(backend, precision, dtype):
    check_matmul(backend, SIZE, precision, "rc", dtype=dtype)


@sampled("dtype", FP8, 3)
def test_fp8_gives_fp8(backend, dtype):
    a, b = operands(SIZE, dtype, "rc")
    a[0], b[:, 0] = 4, 4  # beyond e4m3, which saturates
    assert check(backend, a, b).dtype == NUMPY[dtype]


def test_halves_accumulate_in_f32(backend):
    a, b = np.ones((144, 208), bf16), np.ones((176, 208), bf16).T
    a[:, 0], a[:, -1] = 2.0**20, -(2.0**20)
    assert_same(backend.call(kl.matmul, a, b), np.full((144, 176), 206, bf16))


@without_emulator
@pytest.mark.parametrize(("dtype", "value", "wide"), [("i8", -128, "i32"), ("u8", 255, "u32")])
def test_bytes_wrap_only_at_32_bits(backend, dtype, value, wide):
    a = np.full((2, 140_000), value, NUMPY[dtype])
    expected = np.full((2, 2), 140_000 * value**2).astype(NUMPY[wide])
    assert_same(backend.call(kl.matmul, a, a.T), expected)


def test_f32_is_not_tf32(backend):
    identity = np.eye(64, dtype=np.float32)
    scaled = identity * np.float32(1 + 2**-12)
    assert_same(backend.call(kl.matmul, scaled, identity), scaled)
    assert_same(backend.call(kl.matmul, identity, scaled), scaled)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_an_inner_size_of_0_gives_zeros(backend, dtype):
    a, b = operands((2, 3, 0), dtype)
    zeros = np.zeros((2, 3), NUMPY[dtype])
    assert_same(backend.call(kl.matmul, a, b, out=np.ones_like(zeros)), zeros)
    assert_same(backend.call(kl.matmul, a, b), zeros)


@pytest.mark.parametrize(
    ("left", "right"), [((0, 4), (4, 3)), ((2, 4), (4, 0)), ((0, 2, 4), (4, 3)), ((0, 0), (0,))]
)
def test_empty_results(backend, left, right):
    check(backend, integers(left), integers(right))


@sampled("layout, side", product(LAYOUTS[2:], "ab"), 3)
def test_any_layout(backend, layout, side):
    a, b = operands((72, 88, 104), "f16")
    check(backend, *((laid_out(a, layout), b) if side == "a" else (a, laid_out(b, layout))))


def test_zero_strides(backend):
    a = np.broadcast_to(np.float32([1, 2]), (3, 2))
    assert_same(backend.call(kl.matmul, a, np.float32([[1], [1]])), np.float32([[3], [3], [3]]))


@sampled("left, right", [((1, 104), (104, 1)), ((72, 1), (1, 88)), ((1, 1), (104, 88))], 3)
def test_zero_strides_in_large_operands(backend, left, right):
    a, b = integers(left, "f16"), integers(right, "f16", 1)
    check(backend, np.broadcast_to(a, (72, 104)), np.broadcast_to(b, (104, 88)))


@gpu_and("emulator")
def test_a_broadcast_column_is_still_a_matrix(backend):
    a, b = integers((256, 1001), "f16"), np.broadcast_to(integers((1001, 1), "f16"), (1001, 512))
    plan = kl.explain(kl.matmul, backend.put(a), backend.put(b), variant="multi_stage")
    assert plan.workspace_bytes < 8 * (a.nbytes + b.nbytes)


@sampled("size, margin", [((72, 88, 104), 1), ((72, 88, 104), 8), (ODD, 8), ((3, 88, 104), 8)], 3)
def test_nan_and_infinity_propagate_and_do_not_leak(backend, size, margin):
    check_special_values(backend, size, "bf16", margin)


@sampled("layout", LAYOUTS[1:], 3)
def test_out_of_any_layout(backend, layout):
    a, b = operands((72, 88, 104), "f16")
    check(backend, a, b, out=laid_out(np.full((72, 88), np.nan, np.float16), layout))


@sampled("size, margin", [((72, 88, 104), 1), ((72, 88, 104), 8), ((67, 131, 104), 8)], 3)
def test_out_is_filled_and_nothing_beside_it(backend, size, margin):
    a, b = operands(size, "f16")
    out, memory = amid(backend, np.zeros(size[:2], np.float16), 99, margin)
    assert kl.matmul(backend.put(a), backend.put(b), out=out) is out
    assert_only_the_middle_is_written(
        backend.get(memory), np.float32(a) @ np.float32(b), 99, margin
    )


def test_out_may_overlap_an_input(backend):
    a, b = operands((272, 272, 272), "f16")
    for target in (0, 1):
        arrays = [backend.put(a.copy()), backend.put(b.copy())]
        kl.matmul(*arrays, out=arrays[target])
        assert_product(backend.get(arrays[target]), a, b)

    memory = backend.put(np.concatenate([a, b]))
    kl.matmul(memory[:272], memory[272:], out=memory[136:408])
    assert_product(backend.get(memory)[136:408], a, b)


def test_the_bits_do_not_depend_on_the_number_of_threads():
    script = """
        import hashlib, numpy as np, kernloom as kl
        rng = np.random.default_rng(0)
        for m, n, k in [(530, 300, 1050), (8, 8, 100_000)]:
            a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
            print(hashlib.sha256(kl.matmul(a, b).tobytes()).hexdigest())
    """
    assert run_python(script, KERNLOOM_NUM_THREADS=1) == run_python(script, KERNLOOM_NUM_THREADS=3)


def test_a_tensor_gives_a_tensor():
    a, b = map(torch.from_numpy, operands((64, 64, 64), "f32"))
    assert torch.equal(kl.matmul(a, b), a @ b)


def test_explain_counts_the_work(backend):
    plan = kl.explain(kl.matmul, *map(backend.put, operands((256, 512, 128), "bf16", "rc")))
    assert plan.variant in VARIANTS
    assert (plan.variant == "blocked") == (backend.name == "cpu")
    assert plan.flops == pytest.approx(2 * 256 * 512 * 128, rel=0.02)
    assert plan.bytes >= 2 * (256 * 128 + 128 * 512 + 256 * 512)


A, B = operands((2, 3, 5), "f32")


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "word"),
    [
        ((A, B[:4]), {}, ValueError, r"a\b.*\bb\b"),
        ((A[:, :1], B), {}, ValueError, r"a\b.*\bb\b"),
        ((A, B[:1]), {}, ValueError, r"a\b.*\bb\b"),
        ((A[0], B[:4, 0]), {}, ValueError, r"a\b.*\bb\b"),
        ((np.stack([A] * 2), np.stack([B] * 3)), {}, ValueError, r"a\b.*\bb\b"),
        ((np.array(2, np.float32), B), {}, ValueError, r"a\b"),
        ((A, np.array(2, np.float32)), {}, ValueError, r"b\b"),
        ((A, 2.0), {}, (TypeError, ValueError), r"b\b"),
        ((A > 0, B > 0), {}, TypeError, "bool"),
        ((A.astype(NUMPY["f8e4m3"]), B), {}, TypeError, "cast"),
        ((A, torch.from_numpy(B)), {}, TypeError, r"b\b"),
        ((A, B), {"dtype": "f33"}, (TypeError, ValueError), "dtype"),
        ((A, B), {"tf32": "yes"}, (TypeError, ValueError), "tf32"),
        ((A, B), {"variant": "strassen"}, ValueError, "variant"),
        ((A, B), {"out": np.zeros((3, 2), np.float32)}, ValueError, "out"),
        ((A, B), {"out": np.zeros((1, 2, 3), np.float32)}, ValueError, "out"),
        ((A, B), {"out": np.zeros((2, 3), np.float16)}, (TypeError, ValueError), "out"),
        ((A, B), {"out": np.broadcast_to(np.float32(0), (2, 3))}, ValueError, "out"),
    ],
)
def test_bad_arguments(args, kwargs, error, word):
    assert_refused("matmul", args, kwargs, error, word)


def check_large(size, precision, order, batch=(), **options):
    (m, n, k), (dtype, implied) = size, dtype_and_options(precision)
    a, b = on_gpu((*batch, m, k), dtype, order[0], 1), on_gpu((*batch, k, n), dtype, order[1], 2)
    assert_close_on_gpu(kl.matmul(a, b, **implied, **options), a.double() @ b.double())


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("precision", "order"),
    [*product(["bf16"], ORDERS), *product(["f32", "tf32", "f64", "f8e4m3", "i8"], ["rr", "rc"])],
)
def test_many_waves_of_tiles(precision, order):
    check_large((2896, 3008, 1008), precision, order)


@pytest.mark.gpu
@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "blocked"])
def test_many_waves_of_every_variant(variant):
    check_large((2900, 3000, 1000), usual(variant), "rc", variant=variant)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 2, 8, 16, 17, 32, 64, 100, 128])
@pytest.mark.parametrize("order", ["rc", "rr"])
def test_decoding(rows, order):
    for columns in (4096, 14_336):
        check_large((rows, columns, 4096), "bf16", order)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "f32", "f8e4m3", "i8"])
def test_a_small_result_of_a_long_sum(precision):
    for size in [(64, 64, 32_768), (200, 136, 20_016), (1, 1, 300_000)]:
        check_large(size, precision, "rc")


@pytest.mark.gpu
@pytest.mark.parametrize("order", ["rr", "rc"])
@pytest.mark.parametrize("size", [(1024, 50_257, 768), (2048, 2048, 1001), (1023, 1025, 4097)])
def test_large_odd_sizes(size, order):
    check_large(size, "bf16", order)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("batch", "size"),
    [((70_000,), (16, 16, 16)), ((4, 24), (520, 520, 64)), ((3,), (64, 64, 8192))],
)
def test_large_batches(batch, size):
    check_large(size, "bf16", "rc", batch)


def skip_without_memory(gibibytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gibibytes << 30:
        pytest.skip(f"needs {gibibytes} GiB of GPU memory")


@pytest.mark.gpu
@pytest.mark.parametrize("columns", [32_768, 32_771])
def test_a_result_of_more_than_2_to_the_31_elements(columns):
    skip_without_memory(12)
    a, b = on_gpu((66_000, 64), "bf16"), on_gpu((64, columns), "bf16", "c", 1)
    result = kl.matmul(a, b)
    for start in (0, 2**30 // columns - 100, 2**31 // columns - 100, 66_000 - 200):
        rows = slice(start, start + 200)
        assert_close_on_gpu(result[rows], a[rows].double() @ b.double())
    assert_close_on_gpu(result[:, -8:], a.double() @ b[:, -8:].double())


@pytest.mark.gpu
def test_an_operand_of_more_than_2_to_the_31_elements():
    skip_without_memory(12)
    a = torch.zeros((2**23 + 16, 256), dtype=torch.bfloat16, device="cuda")
    a[-300:], b = on_gpu((300, 256), "bf16"), on_gpu((256, 16), "bf16", "c", 1)
    for result in (kl.matmul(a, b), kl.matmul(b.T, a.T).T):
        assert_close_on_gpu(result[-300:], a[-300:].double() @ b.double())
        assert not result[:-300].any()


ROUTES = [(2900, 3000, 1000), (64, 64, 32_768), (8, 4096, 4096), (1023, 1025, 4097)]


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n", "k"), ROUTES)
def test_repeated_calls_give_the_same_bits(m, n, k):
    a, b = on_gpu((m, k), "bf16", "r", 1, False), on_gpu((k, n), "bf16", "c", 2, False)
    first = kl.matmul(a, b, dtype="f32")
    error = sum_error("bf16", k) * (a.double().abs() @ b.double().abs())
    assert_close_on_gpu(first, a.double() @ b.double(), error)
    assert count_changes(lambda: kl.matmul(a, b, dtype="f32"), first) == 0


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n", "k"), ROUTES)
def test_a_graph_replays_on_new_values(m, n, k):
    a, b = on_gpu((m, k), "bf16"), on_gpu((k, n), "bf16", "c", 1)
    assert_replays(
        lambda: kl.matmul(a, b),
        lambda seed: a.copy_(on_gpu((m, k), "bf16", seed=seed)),
        lambda result: assert_close_on_gpu(result, a.double() @ b.double()),
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n", "k"), ROUTES)
def test_calls_of_one_shape_on_other_memory_and_streams(m, n, k):
    """Neither a tensor map nor a workspace may outlive the call that it was made for."""
    pairs = [(on_gpu((m, k), "bf16", "r", s), on_gpu((k, n), "bf16", "c", 9 + s)) for s in range(4)]
    streams, results = [torch.cuda.Stream() for _ in pairs], []
    torch.cuda.synchronize()
    for _ in range(3):
        for stream, (a, b) in zip(streams, pairs, strict=True):
            with torch.cuda.stream(stream):
                results.append(kl.matmul(a, b))
    torch.cuda.synchronize()
    for result, (a, b) in zip(results, pairs * 3, strict=True):
        assert_close_on_gpu(result, a.double() @ b.double())


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [8, 2048])
def test_a_chain_of_products_sees_each_ones_writes(rows):
    """Kernels start before their predecessor ends, and must wait for it by themselves."""
    x = on_gpu((rows, 2048), "bf16")
    shift = torch.eye(2048, dtype=x.dtype, device="cuda").roll(1, 1).T.contiguous().T
    here, there = x.clone(), torch.empty_like(x)
    for _ in range(50):
        here, there = kl.matmul(here, shift, out=there), here
    assert torch.equal(here, x.roll(50, 1))
