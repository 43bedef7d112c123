import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernloom as kl
from kernloom.runtime.backends import nvrtc
from tests.numerics import assert_close, assert_same, bf16, small_integers
from tests.plans import constant, plan_for_gpu
from tests.runtime.layouts import shapes, views
from tests.sampling import examples, hosts_in_turn, in_turn, one_host

VARIANTS = [None, "per_unit", "per_plane", "per_cube", "multi_cube"]

SPEC = """
dot: {pattern: reduce, inputs: [a, b], body: sum(a * b)}
spread:
  pattern: reduce
  inputs: [x]
  body: |
    low = min(x)
    above = sum(x - low)
    return low, above, argmax(x * above - sum(x * low))
"""


def variants_for(backend):
    return st.just(None) if backend.name == "cpu" else st.sampled_from(VARIANTS)


@examples(50)
@given(st.data(), shapes, st.sampled_from([np.float32, bf16, np.int8]), st.booleans())
def test_any_strides_and_dims(backend, data, shape, dtype, keepdim):
    x = data.draw(views(shape, dtype))
    dims = (
        tuple(data.draw(st.sets(st.sampled_from(range(len(shape))), min_size=1))) if shape else None
    )
    result = backend.call(
        kl.sum, x, dims, keepdim=keepdim, dtype="f32", variant=data.draw(variants_for(backend))
    )
    assert_same(result, x.astype(np.float32).sum(dims, keepdims=keepdim))


@examples(25)
@given(st.data(), shapes.filter(len))
def test_indices_are_row_major_in_any_layout(backend, data, shape):
    x = data.draw(views(shape, np.float32))
    dim = data.draw(st.sampled_from([None, *range(-len(shape), 0)]))
    assert_same(
        backend.call(kl.argmax, x, dim, variant=data.draw(variants_for(backend))), x.argmax(dim)
    )


@examples(25)
@given(st.data(), shapes.filter(len))
def test_two_inputs_of_different_layouts(backend, write_spec, data, shape):
    a, b = data.draw(views(shape, np.float32)), data.draw(views(shape, np.float16))
    dim = data.draw(st.sampled_from(range(len(shape))))
    result = backend.call(
        kl.load(write_spec(SPEC)).dot, a, b, dim, variant=data.draw(variants_for(backend))
    )
    assert_same(result, (a * b).sum(dim))


@hosts_in_turn(
    "shape, dim",
    [
        *(((300, n), 1) for n in (1, 7, 8, 64, 100, 768, 1031)),
        ((3, 20_003), 1),
        ((2, 140_001), 1),
        ((200, 24_600), 1),
        ((4, 16_384), 1),
        ((2100, 3), 0),
        ((9001, 64), 0),
        ((2100, 1001), 0),
        ((70, 9001), 0),
        ((1300, 4096), 0),
        ((5, 40_000), 0),
        ((3, 400, 2601), 1),
        ((41_000, 24), 0),
        ((30_000, 45), 1),
        ((12_000, 101), 1),
        ((6, 50, 200), 1),
        ((6, 50, 200), (0, 2)),
    ],
    cpu=slice(0, None, 2),
    emulator=slice(None),  # the teams are a GPU's
)
def test_the_default_team(backend, shape, dim):
    x = small_integers(shape, np.float16)
    assert_same(backend.call(kl.sum, x, dim, dtype="f32"), x.astype(np.float32).sum(dim))


def test_columns_of_two_inputs_of_different_widths(backend, write_spec):
    a, b = small_integers((4000, 34), np.float16), small_integers((4000, 34), seed=1)
    assert_same(backend.call(kl.load(write_spec(SPEC)).dot, a, b, 0), (a * b).sum(0))


@one_host("emulator")
def test_an_input_larger_than_the_cache(backend):
    x = np.tile(small_integers((101, 4096)), (33, 1))
    for dim in (0, 1):
        assert_same(backend.call(kl.sum, x, dim), x.sum(dim))
    assert "Access::streamed" in kl.explain(kl.sum, x, 1, variant="per_cube").source
    assert "Access::streamed" not in kl.explain(kl.sum, x[:101], 1, variant="per_cube").source


@pytest.mark.parametrize("offsets", [(1, 1), (1, 2), (0, 3)])
def test_rows_that_start_within_a_vector(backend, write_spec, offsets):
    a, b = (small_integers(9 * 515 + 8, seed=n)[n : n + 9 * 515].reshape(9, 515) for n in offsets)
    assert_same(backend.call(kl.load(write_spec(SPEC)).dot, a, b, 1), (a * b).sum(1))


@pytest.mark.parametrize(
    ("variant", "dim"),
    [(variant, dim) for turn, variant in enumerate(VARIANTS) for dim in in_turn([0, 1], turn + 1)],
)
def test_a_fold_may_use_another_folds_result(backend, write_spec, variant, dim):
    x = small_integers((20, 1100) if dim else (1100, 20))
    low, above, best = backend.call(kl.load(write_spec(SPEC)).spread, x, dim, variant=variant)
    assert_same(low, x.min(dim))
    assert_same(above, (x - x.min(dim, keepdims=True)).sum(dim))
    assert_same(best, x.argmax(dim))


@one_host("emulator")
def test_the_most_folds_fit_in_shared_memory(backend, write_spec):
    body = " + ".join(f"squared_deviations(x * {n})" for n in range(1, 9))
    many = kl.load(
        write_spec(f"many: {{pattern: reduce, inputs: [x], body: {body}}}", "[f64]")
    ).many
    x = small_integers((600, 64), np.float64)
    expected = 204 * 600 * x.var(0)
    assert_close(backend.call(many, x, 0), expected, 1e-13 * expected)


PASSES = """
two:
  pattern: reduce
  inputs: [x]
  precision: [{input: f16, accumulator: f64, vector: 8}]
  body: logsumexp(x - squared_deviations(x))
four:
  pattern: reduce
  inputs: [x]
  body: argmax(x * sum(x - logsumexp(x - squared_deviations(x))))
"""


@pytest.mark.parametrize(("name", "dtype"), [("two", np.float16), ("four", np.float64)])
def test_the_states_of_all_passes_fit_in_shared_memory(write_spec, name, dtype):
    """For sm_80, since sm_90a would let a block declare more than 48 KiB."""
    kernel = getattr(kl.load(write_spec(PASSES, "[f16, f64]")), name)
    for shape in ((64, 4096), (1500, 4096)):
        plan = plan_for_gpu(kernel, np.empty(shape, dtype), 0)
        assert all(nvrtc.cubin(launch.program, "sm_80").image for launch in plan.launches)


def constant_of(name, kernel, shape, dim):
    return constant(plan_for_gpu(kernel, np.empty(shape, np.float16), dim), name)


def test_only_long_rows_are_peeled():
    shapes = [(2800, 11), (400_000, 11), (4000, 100), (4000, 1001), (3, 20_003)]
    peeled = [constant_of("PEEL", kl.sum, shape, 1) == "true" for shape in shapes]
    assert peeled == [False, False, False, True, True]


def test_columns_get_wider_vectors_as_they_grow_unless_their_states_are_wide():
    shapes = [(rows, 4096) for rows in (64, 1024, 4096, 16384)]
    assert [constant_of("VEC", kl.sum, shape, 0) for shape in shapes] == ["1", "2", "4", "8"]
    assert [constant_of("VEC", kl.argmax, shape, 0) for shape in shapes] == ["1", "1", "2", "2"]


@pytest.mark.parametrize("depth", [608, 1032, 1152, 1376])
def test_most_lanes_of_a_matrix_vector_product_have_work(depth):
    x, weight = np.empty((1, depth), np.float16), np.empty((18944, depth), np.float16)
    plan = plan_for_gpu(kl.linear, x, weight)
    lanes, unroll = (int(constant(plan, name)) for name in ("LANES", "UNROLL"))
    assert 0.75 * lanes * unroll <= depth // 8 <= lanes * unroll


def test_a_specs_own_vector_is_not_narrowed(write_spec):
    two = kl.load(write_spec(PASSES.replace("vector: 8", "vector: 2"), "[f16]")).two
    assert constant_of("VEC", two, (64, 64), 0) == "2"


def test_out_may_overlap_the_input(backend):
    x = small_integers((300, 300))
    square = backend.put(x.copy())
    kl.sum(square, 1, out=square[0])
    assert_same(backend.get(square), np.vstack([x.sum(1), x[1:]]))


def test_a_strided_out(backend):
    x, canvas = small_integers((40, 64)), backend.put(np.full((64, 2), 99, np.float32))
    kl.sum(backend.put(x), 0, out=canvas[:, 1])
    assert_same(backend.get(canvas), np.stack([np.full(64, 99, np.float32), x.sum(0)], 1))


@one_host("cpu")
def test_forms_of_dim(backend):
    x = small_integers((3, 4, 5))
    for dim, axis in (([0, -1], (0, 2)), (np.int64(1), 1), ((), None)):
        assert_same(backend.call(kl.sum, x, dim), x.sum(axis))
    assert_same(backend.call(kl.sum, np.array(3, np.float32), -1), np.float32(3))


@one_host("emulator")
def test_the_same_bits_every_time(backend):
    x = backend.put(np.random.default_rng(0).standard_normal((256, 2048), np.float32))
    for dim in (0, 1, None):
        runs = {
            backend.get(kl.var(x, dim)).tobytes() for _ in range(50 if backend.name == "gpu" else 3)
        }
        assert len(runs) == 1
