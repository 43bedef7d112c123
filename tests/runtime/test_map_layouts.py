import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernloom as kl
from tests.backends import HAS_GPU
from tests.numerics import assert_same, bf16, small_integers
from tests.runtime.layouts import shapes, views
from tests.sampling import examples, hosts_in_turn, one_host, sampled


@examples(70)
@given(st.data(), shapes, st.sampled_from([np.float32, np.float16, np.int8]))
def test_any_strides(backend, data, shape, dtype):
    a = data.draw(views(shape, dtype))
    b = data.draw(views(shape[data.draw(st.integers(0, len(shape))) :], dtype))
    expected = (a - b).astype(dtype)
    if data.draw(st.booleans()):
        assert_same(backend.call(kl.sub, a, b), expected)
    else:
        assert_same(backend.call(kl.sub, a, b, out=data.draw(views(shape, dtype, False))), expected)


TILED = [(256, 384), (144, 80), (132, 260), (134, 70), (131, 70), (3, 66, 133)]


@sampled(
    "dtype, shape",
    [
        (dtype, shape)
        for n, dtype in enumerate([np.int8, bf16, np.float32, np.float64])
        for shape in TILED[n:] + TILED[:n]  # so that each host gets every shape
    ],
)
def test_transposed_inputs_are_tiled(backend, dtype, shape):
    a = small_integers(shape, dtype)
    b = np.ascontiguousarray(small_integers(shape, dtype, 1).swapaxes(-1, -2)).swapaxes(-1, -2)
    assert kl.explain(kl.sub, backend.put(a), backend.put(b)).variant == "tiled"
    assert_same(backend.call(kl.sub, a, b), a - b)
    if HAS_GPU or shape in TILED[::5]:
        assert_same(backend.call(kl.sub, a, b, variant="linear"), a - b)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((8, 3000), np.float32),
        ((4, 1030), np.float16),
        ((5, 999), np.int8),
        ((16, 4112), np.int8),
        ((1000, 24), np.float16),
        ((333, 17), np.float64),
    ],
)
def test_a_tile_follows_a_short_dimension(backend, shape, dtype):
    x = small_integers(shape[::-1], dtype)
    assert_same(backend.call(kl.transpose, x), x.T)
    assert backend.name == "cpu" or kl.explain(kl.transpose, backend.put(x)).variant == "tiled"


@hosts_in_turn(
    "shape, vectors",
    [
        ((144, 125), (8, 1)),
        ((125, 144), (1, 4)),
        ((132, 250), (4, 2)),
        ((250, 16), (2, 4)),
        ((144, 4001), (8, 1)),  # large enough for other tiles
        ((4001, 160), (1, 4)),
        ((1000, 3302), (8, 2)),
    ],
    cpu=slice(0, 2),
    emulator=slice(None),
)
def test_an_odd_side_does_not_narrow_the_others_vectors(backend, shape, vectors):
    x = np.random.default_rng(0).standard_normal(shape).astype(np.float16)
    assert_same(backend.call(kl.transpose, x), x.T)
    source = kl.explain(kl.transpose, backend.put(x)).source
    found = tuple(int(re.search(rf" {name} = (\d+)", source)[1]) for name in ("VEC", "DOWN_VEC"))
    assert backend.name == "cpu" or found == vectors


def test_a_coordinate_that_is_always_zero_beside_ragged_rows(backend):
    x = small_integers((3, 1100, 1, 1))[:, :1071]
    assert_same(backend.call(kl.tril, x), x)


def test_more_transposed_inputs_than_shared_memory_holds(backend, write_spec):
    names = "abcdefgh"
    spec = write_spec(
        f"total: {{pattern: map, inputs: [{', '.join(names)}], body: {'+'.join(names)}}}", "[f64]"
    )
    arrays = [small_integers((96, 96), np.float64, seed).T for seed in range(8)]
    arrays[0] = np.ascontiguousarray(arrays[0])
    assert_same(backend.call(kl.load(spec).total, *arrays), sum(arrays))


@pytest.mark.parametrize("count", [1, 7, 8, 63, 64, 65, 4095, 4097, 600_001])
def test_every_element_is_written_and_no_other(backend, count):
    x, canvas = small_integers(count, np.float16), backend.put(np.full(count + 16, 99, np.float16))
    kl.neg(backend.put(x), out=canvas[8:-8])
    assert_same(backend.get(canvas), np.float16([*[99] * 8, *-x, *[99] * 8]))


def test_alignment_does_not_change_the_bits(backend):
    x = np.random.default_rng(0).standard_normal(1025).astype(bf16)
    assert_same(backend.call(kl.silu, x[1:]), backend.call(kl.silu, x[1:].copy()))


@one_host("cpu")
def test_negative_and_zero_strides(backend):
    x = np.arange(4, dtype=np.float32)
    assert_same(backend.call(kl.add, x[::-1], x), np.float32([3, 3, 3, 3]))
    assert_same(backend.call(kl.neg, np.broadcast_to(x[1:3], (3, 2))), np.float32([[-1, -2]] * 3))
    assert_same(backend.call(kl.neg, np.broadcast_to(x[1], (300,))), np.full(300, -1, np.float32))


def test_a_size_past_65535_in_any_dimension(backend):
    a, b = small_integers((70_000, 1, 2)), small_integers((2, 1))
    assert_same(backend.call(kl.add, a, b), a + b)


def test_empty_and_0d(backend):
    assert backend.call(
        kl.add, np.zeros((3, 0), np.float32), np.ones((3, 1), np.float32)
    ).shape == (3, 0)
    assert_same(backend.call(kl.add, np.array(2, np.float32), 3), np.float32(5))


def test_sixteen_dimensions_and_no_more(backend):
    a, b = small_integers((2, 1) * 8), small_integers((1, 2) * 8)
    assert_same(backend.call(kl.add, a, b), a + b)
    with pytest.raises(ValueError, match="neg: x has 17 dimensions; the limit is 16"):
        backend.call(kl.neg, np.ones((1,) * 17, np.float32))


def test_results_keep_a_dense_layout(backend):
    channels_last = small_integers((2, 5, 6, 8)).transpose(0, 3, 1, 2)
    assert (
        backend.call(kl.add, channels_last, small_integers((8, 1, 1))).strides
        == channels_last.strides
    )
    assert (
        backend.call(kl.add, small_integers((8, 1, 1)), channels_last).strides
        == channels_last.strides
    )


@pytest.mark.parametrize("size", [2, 200])
@one_host("emulator")
def test_out_may_overlap_an_input(backend, size):
    x = small_integers((size, size))
    square = backend.put(x.copy())
    assert kl.explain(kl.add, square, square.T, out=square).workspace_bytes == x.nbytes
    assert kl.add(square, square.T, out=square) is square
    assert_same(backend.get(square), x + x.T)

    line = backend.put(x.ravel().copy())
    kl.neg(line[:-1], out=line[1:])
    assert_same(backend.get(line)[1:], -x.ravel()[:-1])

    rows = backend.put(x.copy())
    kl.sub(rows, rows[0], out=rows)
    assert_same(backend.get(rows), x - x[0])


def test_in_place_needs_no_temporary(backend):
    x, y = small_integers((70, 70)), small_integers((70, 70), seed=1)
    a, b = backend.put(x.copy()), backend.put(y).T
    assert kl.explain(kl.add, a, b, out=a).workspace_bytes == 0
    kl.add(a, b, out=a)
    assert_same(backend.get(a), x + y.T)


def test_overlap_is_checked_on_every_call(backend):
    """Both calls have one layout, so the second finds the first's plan."""
    x = small_integers(12_000)
    memory = backend.put(x.copy())
    kl.neg(memory[:5000], out=memory[6000:11_000])
    kl.neg(memory[:5000], out=memory[4:5004])
    assert_same(backend.get(memory)[4:5004], -x[:5000])


def test_64_bit_indices(backend, monkeypatch):
    monkeypatch.setattr("kernloom.runtime.patterns.operands._NARROW_INDEX_LIMIT", 0)
    a, b = small_integers((5, 33, 41), np.float16), small_integers((41, 33), np.float16).T
    assert "Index = i64" in kl.explain(kl.mul, backend.put(a), backend.put(b)).source
    assert_same(backend.call(kl.mul, a, b), a * b)
    assert_same(backend.call(kl.mul, a, b[0]), a * b[0])
    assert_same(backend.call(kl.argmax, a, (0, 2)), a.swapaxes(0, 1).reshape(33, -1).argmax(1))
    assert_same(backend.call(kl.sum, a, 1, variant="multi_cube"), a.sum(1))
