"""The row schedule, with bodies whose results are exact in any order of folding."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernloom as kl
from tests.backends import REPEATS
from tests.numerics import assert_close, assert_same, small_integers
from tests.runtime.layouts import shapes, views
from tests.sampling import examples, hosts_in_turn, one_host

VARIANTS = ["per_unit", "per_plane", "per_cube", "per_cluster", "streamed", "multi_cube"]

SPEC = """
centre: {pattern: row, inputs: [x], results: [y: f32], body: x - sum(x)}
mixed:
  pattern: row
  inputs: [x, weight]
  body: |
    above = x - min(x)
    return above * weight + sum(above), argmax(x * weight), cast(index() - argmin(x), i32)
picked:
  pattern: row
  inputs: [x, label: per_row integers]
  body: return x - x[label] + max(x), sum(x - x[label]) + label
noisy:
  pattern: row
  inputs: [x]
  results: [y: f32]
  body: |
    kept = where(random_bits() % 2 == 0, x, 0)
    kept - sum(kept)
"""


@pytest.fixture
def mine(write_spec):
    return kl.load(write_spec(SPEC))


def centred(x, dim):
    wide = x.astype(np.float32)
    return wide - wide.sum(dim, keepdims=True)


def assert_mixed(results, x, weight, dim):
    above = x - x.min(dim, keepdims=True)
    position = np.indices(x.shape)[dim]
    assert_same(results[0], above * weight + above.sum(dim, keepdims=True))
    assert_same(results[1], (x * weight).argmax(dim, keepdims=True))
    assert_same(results[2], (position - x.argmin(dim, keepdims=True)).astype(np.int32))


@examples(25)
@given(st.data(), shapes, st.sampled_from([np.float32, np.float16]))
def test_any_strides_and_dims(backend, mine, data, shape, dtype):
    x = data.draw(views(shape, dtype))
    dims = (
        tuple(data.draw(st.sets(st.sampled_from(range(len(shape))), min_size=1))) if shape else ()
    )
    variants = [None] if backend.name == "cpu" else [None, None, "streamed", "multi_cube"]
    result = backend.call(mine.centre, x, dims, variant=data.draw(st.sampled_from(variants)))
    assert_same(result, centred(x, dims))


@hosts_in_turn(
    "shape, dim, variant",
    [
        ((300, 1), 1, "per_unit"),
        ((300, 7), 1, "per_unit"),
        ((300, 197), 1, "per_plane"),
        ((70, 768), 1, "per_cube"),
        ((2100, 768), 1, "per_plane"),
        ((7, 1531), 1, "per_cube"),
        ((3, 5120), 1, "per_cube"),
        ((3, 20_003), 1, "per_cluster"),
        ((2, 131_072), 1, "per_cluster"),
        ((1, 600_001), 1, "multi_cube"),
        ((3, 7, 1000), 1, "per_unit"),
        ((70, 21, 1000), 1, "per_unit"),
        ((3, 21, 1000), 1, None),
        ((100, 136), 0, "per_cube"),
        ((3001, 36), 0, "per_cluster"),
        ((70_000, 8), 0, None),
    ],
    cpu=slice(1, None, 4),  # the teams are a GPU's
    emulator=slice(None),
)
def test_the_default_team(backend, mine, shape, dim, variant):
    x = small_integers(shape, np.float16)
    assert_same(backend.call(mine.centre, x, dim), centred(x, dim))
    if variant and backend.name != "cpu":
        assert kl.explain(mine.centre, backend.put(x), dim).variant == variant


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dim", [0, 1])
def test_every_variant_with_two_passes_and_both_kinds_of_result(backend, mine, variant, dim):
    if backend.name == "cpu" and variant != "streamed":
        return pytest.skip("a forced variant runs in the emulator")
    length = 15 if variant == "per_unit" else 501
    x = small_integers((44, length) if dim else (length, 44))
    weight = small_integers((length,) if dim else (length, 1), seed=1)
    forced = None if backend.name == "cpu" else variant
    if (variant, dim) == ("per_plane", 0):
        with pytest.raises(ValueError, match="'per_plane' cannot hold these rows of 501"):
            backend.call(mine.mixed, x, weight, dim, variant=forced)
    else:
        assert_mixed(backend.call(mine.mixed, x, weight, dim, variant=forced), x, weight, dim)
    return None


@hosts_in_turn("length, dim", [(45, 1), (20_011, 1), (300, 0)])
def test_an_input_for_each_row_that_indexes_it(backend, mine, length, dim):
    x = small_integers((12, length) if dim else (length, 12))
    label = np.random.default_rng(0).integers(0, length, 12)
    kept = np.expand_dims(label, dim)
    gaps = x - np.take_along_axis(x, kept, dim)
    spread, total = backend.call(mine.picked, x, label, dim)
    assert_same(spread, gaps + x.max(dim, keepdims=True))
    assert_same(total, (gaps.sum(dim, keepdims=True) + kept).astype(np.float32))


@hosts_in_turn("shape, dim", [((64, 48), 0), ((9, 1031), 1)])
def test_random_words_follow_the_row_major_position(backend, mine, shape, dim):
    x = small_integers(shape, np.float16)
    words = kl.random_bits(shape, seed=5, offset=3)
    result = backend.call(mine.noisy, x, dim, seed=5, offset=3)
    assert_same(result, centred(np.where(words % 2 == 0, x, 0), dim))


@hosts_in_turn("shape, dim", [((900, 37), 0), ((5, 20_003), 1)])
@pytest.mark.parametrize("variant", [None, "multi_cube"])
def test_in_place_needs_no_temporary(backend, mine, shape, dim, variant):
    x = small_integers(shape)
    array = backend.put(x.copy())
    plans = (kl.explain(mine.centre, array, dim, variant=variant, out=out) for out in (array, None))
    assert len({plan.launches for plan in plans}) == 1
    mine.centre(array, dim, variant=variant, out=array)
    assert_same(backend.get(array), centred(x, dim))


@pytest.mark.parametrize("lead", [0, 4])
def test_rows_that_start_within_a_vector_beside_a_wider_weight(backend, lead):
    x, weight = small_integers((4, 1024), np.float16), small_integers(1030)[lead : lead + 1021]
    wide = x[:, :1021].astype(np.float64)
    expected = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-6) * weight
    result = backend.call(kl.rms_norm, x[:, :1021], weight, out=x.copy()[:, :1021])
    assert_close(result, expected, 1e-6 * abs(expected))


def test_out_may_be_the_input_that_gives_an_index(backend, write_spec):
    f = kl.load(write_spec("f: {pattern: row, inputs: [i, t], body: 't[i] + sum(i)'}", "[i32]")).f
    i = np.random.default_rng(0).integers(1, 8, (300, 8), np.int32)
    array = backend.put(i.copy())
    f(array, backend.put(np.arange(8, dtype=np.int32)[None]), out=array)
    kl.synchronize()
    assert_same(backend.get(array), i + i.sum(1, np.int32, keepdims=True))


def test_a_cluster_may_share_very_short_columns(backend, mine):
    x = small_integers((4, 1001))
    assert_same(backend.call(mine.centre, x, 0, variant="per_cluster"), centred(x, 0))


def test_an_out_with_another_alignment_or_that_overlaps(backend, mine):
    x = small_integers((6, 1032))
    array = backend.put(x.copy())
    mine.centre(array[:, :-1], out=array[:, 1:])
    assert_same(backend.get(array)[:, 1:], centred(x[:, :-1], 1))


@hosts_in_turn("shape, dim", [((40, 37), 1), ((3, 40_003), 1), ((200, 24), 0)])
def test_a_fold_that_repeats(backend, shape, dim):
    """Rows of different spread settle after different numbers of rounds."""
    rng = np.random.default_rng(0)
    spreads = np.expand_dims(np.geomspace(1e-3, 3, shape[1 - dim]), dim)
    x = (rng.standard_normal(shape) * spreads).astype(np.float32)
    ordered = -np.sort(-x.astype(np.float64), dim)
    counts = np.indices(shape)[dim] + 1
    shift = ((ordered.cumsum(dim) - 1) / counts).max(dim, keepdims=True)
    assert_close(backend.call(kl.sparsemax, x, dim), np.maximum(x - shift, 0), 2**-21)


@pytest.mark.parametrize(("shape", "dim"), [((16, 65_536), 1), ((2048, 256), 0)])
@one_host("emulator")
def test_a_cluster_gives_the_same_bits_every_time(backend, shape, dim):
    x = backend.put(np.random.default_rng(0).standard_normal(shape, np.float32))
    first, repeats = kl.softmax(x, dim), REPEATS if backend.name == "gpu" else 1
    assert all((kl.softmax(x, dim) == first).all() for _ in range(repeats))


@pytest.mark.parametrize(
    "shape, variant",
    [
        ((128, 3, 64), "per_unit"),
        ((3, 21, 1000), "per_cube"),
        ((95, 27, 49), "per_cube"),
        ((2, 128, 256), "per_cube"),
    ],
)
def test_few_columns_are_shared_among_many_threads(monkeypatch, shape, variant):
    monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    found = kl.explain(kl.softmax, np.empty(shape, np.float16), 1)
    assert found.variant == variant
    assert found.grid[0] * found.block[0] * 8 >= np.prod(shape)
