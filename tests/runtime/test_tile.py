"""The tile engine, as `kernloom.tile` offers it."""

from collections import Counter
from itertools import product
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernloom.runtime.device import like_h100
from kernloom.tile import (
    H100,
    Affine,
    Axis,
    Boundary,
    Instruction,
    Launcher,
    Level,
    Monoid,
    Packing,
    Partitioning,
    Projection,
    RegisterBlock,
    Role,
    Semiring,
    Space,
    Stages,
    Storage,
    TilingError,
    Walk,
)

A, B, C, D = AXES = tuple(map(Axis, "abcd"))


@st.composite
def partitionings(draw):
    """Extents have nothing to do with the tiles, so most edges are ragged."""
    axes = AXES[: draw(st.integers(1, 4))]
    space = Space({axis: draw(st.integers(0, 40 // len(axes))) for axis in axes})
    counts = st.dictionaries(st.sampled_from(axes), st.integers(1, 3))
    takers = st.sampled_from([Level.walk, Level.units, Level.planes, Level.cluster])
    between = [taker(draw(counts)) for taker in draw(st.lists(takers, max_size=3))]
    return Partitioning(space, [Level.leaf(draw(counts)), *between, Level.cubes(*axes)])


def visits(regions):
    return Counter(tuple(point.values()) for region in regions for point in region.points())


def once_each(space):
    return Counter(product(*map(range, space.values())))


@settings(max_examples=150)
@given(partitionings())
def test_every_level_covers_the_space_exactly_once(cut):
    regions = [cut.whole]
    for _ in cut.levels:
        assert visits(regions) == once_each(cut.space)
        regions = [part for region in regions for part in region]
    assert regions == []
    assert visits(cut.whole.leaves()) == once_each(cut.space)


@settings(max_examples=150)
@given(partitionings(), st.integers(1, 7), st.integers(1, 5))
def test_workers_share_a_region_without_gap_or_overlap(cut, workers, band):
    walks = [Walk(cut.whole, worker, workers, band) for worker in range(workers)]
    assert visits(part for walk in walks for part in walk) == once_each(cut.space)


@settings(max_examples=60)
@given(partitionings(), st.booleans())
def test_a_launchers_grid_covers_the_space(cut, persistent):
    device = H100._replace(multiprocessors=2, threads_per_multiprocessor=1 << 14)
    try:
        launcher = Launcher(cut, device, persistent=persistent)
    except TilingError:
        assert cut.takers("units") > 32 or cut.takers("planes") > 32 or cut.takers("cluster") > 16
        return
    walks = map(launcher.walk, range(launcher.blocks // launcher.cluster))
    assert visits(part for walk in walks for part in walk) == once_each(cut.space)


def test_a_walk_goes_down_a_band_before_it_goes_across():
    cut = Partitioning(Space({A: 3, B: 2}), [Level.leaf({A: 1, B: 1}), Level.cubes(A, B)])
    order = [tuple(part.origin.values()) for part in Walk(cut.whole, band=2)]
    assert order == [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (2, 1)]


def product_cut(planes=4, cluster=1, units=1):
    levels = [
        Level.leaf({A: 16, B: 8, C: 16}),
        Level.units({B: units}),
        Level.planes({A: planes}),
        Level.walk(C),
        Level.cluster({B: cluster}),
        Level.cubes(A, B),
    ]
    return Partitioning(Space({A: 1000, B: 64, C: 100}), levels)


def test_a_launcher_reads_its_grid_off_the_levels():
    launcher = Launcher(product_cut(cluster=2))
    assert (launcher.threads, launcher.cluster, launcher.blocks) == (128, 2, 16 * 8)
    assert launcher.overhang == (A, C)
    few = H100._replace(multiprocessors=6)
    assert Launcher(product_cut(), few, shared_bytes=100 << 10, persistent=True).blocks == 12


@pytest.mark.parametrize(
    ("shape", "needs", "reason"),
    [
        ({"planes": 33}, {}, "1056 threads in a block, and the NVIDIA H100 has 1024"),
        ({"units": 33}, {}, "33 units in a plane"),
        ({"cluster": 17}, {}, "17 blocks in a cluster"),
        ({}, {"shared_bytes": 228 << 10}, "233472 bytes of shared memory"),
        ({}, {"registers": 256}, "256 registers for each thread, and the NVIDIA H100 has 255"),
        ({"planes": 9}, {"registers": 200}, "200 registers .* has 170"),
        ({"cluster": 2}, {"device": like_h100("sm_80")}, "2 blocks in a cluster"),
    ],
)
def test_what_a_device_cannot_run_is_refused_with_the_reason(shape, needs, reason):
    with pytest.raises(TilingError, match=reason):
        Launcher(product_cut(**shape), **needs)


@pytest.mark.parametrize(
    ("levels", "reason"),
    [
        ([], "start with a leaf"),
        ([Level.cubes(A)], "start with a leaf"),
        ([Level.leaf({A: 1}), Level.leaf({A: 1})], "have only one"),
        ([Level.leaf({B: 1})], "no axis b"),
        ([Level.leaf({A: 2}), Level.walk({A: 4})], "cover 8 of the 9 along a"),
    ],
)
def test_levels_that_do_not_fit_their_space_are_refused(levels, reason):
    with pytest.raises(TilingError, match=reason):
        Partitioning(Space({A: 9}), levels)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Space({A: -1}), "the extent of a must be at least 0"),
        (lambda: Level.walk({A: 0}), "the count of a must be at least 1"),
        (lambda: Walk(product_cut().whole, 2, 2), "no worker 2 among 2"),
        (lambda: Affine({A: 1}, divisor=0), "divisor must be at least 1"),
        (lambda: Packing("q3", 1, 32), "'q3' is not offered"),
        (lambda: Storage.strided(4, 24), "24 bytes is not of whole 16-byte lines"),
    ],
)
def test_bad_numbers_are_named(make, reason):
    with pytest.raises(ValueError, match=reason):
        make()


def test_roles_follow_from_who_names_an_axis():
    left, right = Projection(D, A, C).axes, Projection(D, C, B).axes
    roles = [Role.of(axis, left, right, (D, A, B)) for axis in AXES]
    assert roles == [Role.ROW, Role.COLUMN, Role.DEPTH, Role.BATCH]


@pytest.mark.parametrize(
    ("boundary", "padding"),
    [
        (Boundary.ZERO, {"constant_values": 0}),
        (Boundary.CLAMP, {"mode": "edge"}),
        (Boundary.IDENTITY, {"constant_values": -np.inf}),
    ],
)
def test_projections_express_a_strided_dilated_window(boundary, padding):
    """A max-plus correlation, point by point over the leaves, against NumPy's windows."""
    x, taps = np.random.default_rng(0).standard_normal(11) - 3, np.array([1.0, -2.0, 0.5])
    window = Projection(Affine({A: 2, B: 3}, offset=-4), boundary=boundary)
    cut = Partitioning(Space({A: 7, B: 3}), [Level.leaf({A: 2, B: 2}), Level.walk(A, B)])
    outside = Monoid.MAX.identity if boundary is Boundary.IDENTITY else 0
    result = np.full(7, Monoid.MAX.identity)
    for point in (point for leaf in cut.whole.leaves() for point in leaf.points()):
        at = window.index(point, x.shape)
        result[point[A]] = max(result[point[A]], (x[at] if at else outside) + taps[point[B]])

    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 4, **padding), 7)[::2, ::3]
    assert result.tolist() == (windows + taps).max(1).tolist()


@settings(max_examples=60)
@given(partitionings(), st.lists(st.integers(-3, 3), min_size=5, max_size=5), st.integers(1, 3))
def test_a_window_is_the_least_box_around_what_a_region_reads(cut, numbers, divisor):
    dimension = Affine(dict(zip(cut.space, numbers, strict=False)), numbers[-1], divisor)
    for region in cut.whole:
        read = [dimension.at(point) for point in region.points()]
        assert Projection(dimension).window(region) == (range(min(read), max(read) + 1),)


@settings(max_examples=60)
@given(st.lists(st.integers(-9, 9), min_size=7, max_size=7), st.integers(1, 4), st.integers(1, 4))
def test_affine_arithmetic_is_that_of_its_positions(numbers, divisor, again):
    a, b, c, d, factor, i, j = numbers
    left, right, point = Affine({A: a, B: b}, c), Affine({B: d}, a), {A: i, B: j}
    x, y = a * i + b * j + c, d * j + a
    assert (left * factor + right).at(point) == x * factor + y
    assert (left // divisor + right).at(point) == x // divisor + y
    assert ((right + left // divisor) // again).at(point) == (y + x // divisor) // again
    assert (Affine({}, c) // divisor * factor).at(point) == c // divisor * factor


def test_a_quotient_cannot_be_scaled_or_added_to_another():
    half = Affine({A: 1}) // 2
    with pytest.raises(TilingError, match="multiple of a quotient"):
        half * 3
    with pytest.raises(TilingError, match="two quotients"):
        half + half


def test_strides_add_up_on_a_diagonal_and_vanish_where_an_operand_is_broadcast():
    assert Projection(A, B, A).strides((A, B, C), (100, 10, 1)) == (101, 10, 0)
    with pytest.raises(TilingError, match="divisor"):
        Projection(Affine({A: 1}, divisor=2)).strides([A], [1])


@pytest.mark.parametrize(
    ("instruction", "arguments", "reason"),
    [
        (Instruction.MMA, (Semiring.MIN_PLUS, "f16", "f32"), "only a sum of products"),
        (Instruction.MMA, (Semiring.SUM_PRODUCT, "f32", "f32"), "tf32=True"),
        (Instruction.MMA, (Semiring.SUM_PRODUCT, "i32", "i32"), "cannot add products of i32"),
        (Instruction.MMA, (Semiring.SUM_PRODUCT, "bf16", "f32", like_h100("sm_75")), "sm_80"),
        (Instruction.WGMMA, (Semiring.SUM_PRODUCT, "f64", "f64"), "cannot add products of f64"),
        (Instruction.WGMMA, (Semiring.SUM_PRODUCT, "f16", "f32", like_h100("sm_100a")), "Hopper"),
    ],
)
def test_an_instruction_refuses_what_registers_can_compute(instruction, arguments, reason):
    Instruction.REGISTERS.check(*arguments)
    with pytest.raises(TilingError, match=reason):
        instruction.check(*arguments)


def test_sizes_of_leaves_blocks_and_scales():
    assert [Instruction.MMA.leaf(dtype)[2] for dtype in ("i8", "bf16", "f32")] == [32, 16, 8]
    assert RegisterBlock(8, 4, state_bytes=8).registers == 64
    assert [Packing("q4", 1, block).span(64, 960) for block in (32, 48, 960)] == [32, 16, 64]


@given(st.lists(st.tuples(st.integers(1, 70), st.integers(1, 9), st.integers(1, 5)), min_size=1))
def test_rings_are_aligned_and_do_not_overlap(sizes):
    rings = [(Storage.swizzled(slices, 16 * lines), depth) for slices, lines, depth in sizes]
    stages = Stages(rings, scratch_bytes=48, barriers=3)
    starts = [*stages.offsets, stages.scratch]
    assert all(start % 1024 == 0 for start in starts)
    assert all(gap >= 16 * prod(size) for gap, size in zip(np.diff(starts), sizes, strict=True))
    assert (stages.barriers, stages.bytes) == (stages.scratch + 48, stages.scratch + 72)
