"""A projected input as a matrix that is never stored: a row for each window, its taps in the depth.

Loaders want each tap's channels to be neighbours, in whole lines. Where they are not, the input is
copied once, at its own size, and the other input is padded with zeros to match.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod

from kernloom.runtime.dtypes import UNSIGNED, DType
from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import Shape, View, dense_view, power_of_two_above, round_up
from kernloom.runtime.patterns.contract.problem import (
    Dimension,
    Problem,
    Repack,
    Sweep,
    Unfolding,
    with_stride,
)
from kernloom.runtime.patterns.contract.projections import Position
from kernloom.runtime.plan import MAP_COORDINATE_LIMIT, MAP_STRIDE_LIMIT, TensorMap, Traversal
from kernloom.runtime.tile.stages import LINE_BYTES

# The bytes of a window that the copy engine may take at once, and what a byte then costs.
_BOX_COSTS = {128: 1.0, 64: 1.15, 32: 2.0}
_MAX_STRIDE = 8


def fitted(problem: Problem, dtype: DType, other: DType, delivery: str) -> Problem:
    """With a single depth, as a loader of `dtype` takes it. A copy of the weights is of `other`."""
    found = problem.unfolding
    assert found
    line = 1 if delivery == "packing" else LINE_BYTES // dtype.size
    first, taps = found.sweeps[0], [each.taps for each in found.sweeps]
    channels = max(power_of_two_above(found.channels), line // gcd(line, first.stride))
    is_narrow = {"tma": found.channels * dtype.size < min(_BOX_COSTS), "async": channels < line}
    if is_narrow.get(delivery) and first.taps > 1 and first.dilation == 1:
        # A window's row becomes one tap, so that a box or a line takes several pixels at once.
        problem = _joined(copied(problem, dtype, channels, pads_first=True))
        joined = channels * first.taps
        span = _span(joined, dtype) if delivery == "tma" else round_up(joined, line)
        depths = (channels, span // channels, *taps[1:])
    else:
        padded = round_up(found.channels, line)
        span = _span(found.channels, dtype) if delivery == "tma" else padded
        if not _is_loadable(problem, dtype, delivery, span):
            problem = copied(problem, dtype, padded)
        depths = (span, *taps)

    side = problem.pair.index(found.slot)
    weights = problem.pair[1 - side]
    step = problem.depths[0].strides[weights] or 1
    is_flat = all(
        n == each.extent and (n == 1 or each.strides[weights] == step * prod(depths[:d]))
        for d, (n, each) in enumerate(zip(depths, problem.depths, strict=True))
    )
    if not is_flat:
        problem, step = problem.repacked(1 - side, other, True, depths), 1
    assert problem.unfolding
    found, outer = problem.unfolding._replace(span=span), list(problem.outer)
    pitches = [found.image_pitch, *(each.pitch for each in found.sweeps)]
    outer[side] = with_stride(outer[side], found.slot, gcd(*pitches))  # only tells the alignment
    depth = with_stride(with_stride(problem.depths[0], found.slot, 1), weights, step)
    return problem._replace(
        unfolding=found, outer=tuple(outer), depths=(depth._replace(extent=prod(depths)),)
    )


def _span(channels: int, dtype: DType) -> int:
    """Wider boxes are quicker, but the zeros that fill them are multiplied too."""
    size = channels * dtype.size
    width = min(_BOX_COSTS, key=lambda width: round_up(size, width) * _BOX_COSTS[width])
    return round_up(size, width) // dtype.size


def _is_loadable(problem: Problem, dtype: DType, delivery: str, span: int) -> bool:
    found = problem.unfolding
    assert found
    if problem.operands[found.slot].dtype is not dtype:
        return False
    if found.channel_pitch != 1 and found.channels > 1:
        return False
    batches = [each.strides[found.slot] for each in problem.batches]
    pitches = [found.image_pitch, *(each.pitch for each in found.sweeps), *batches]
    if delivery == "packing":
        return True
    if not problem.is_aligned(found.slot, pitches, LINE_BYTES):
        return False
    if delivery != "tma":
        return span == found.channels
    moving = [
        (found.images, found.image_pitch),
        *((each.size, each.pitch) for each in found.sweeps),
    ]
    # The engine gives zeros only past the last group's channels.
    has_groups = any(stride % _image_pitch(problem) for stride in batches)
    return (
        all(0 <= pitch * dtype.size < MAP_STRIDE_LIMIT for pitch in pitches)
        and all(pitch for size, pitch in moving if size > 1)
        and max(_reach(problem)) < MAP_COORDINATE_LIMIT // 2
        and not (has_groups and span != found.channels)
    )


def _batched(problem: Problem, extents: Sequence[int], strides: Sequence[int]) -> View:
    """The input with these dimensions, innermost first, then its images and its batches."""
    found = problem.unfolding
    assert found
    dtype, batches = problem.operands[found.slot].dtype, problem.batches
    assert dtype
    counts = (each.extent if each.strides[found.slot] else 1 for each in batches)
    return View(
        dtype,
        (*extents, found.images, *counts),
        (*strides, found.image_pitch, *(each.strides[found.slot] for each in batches)),
        problem.operands[found.slot].misalignment,
    )


def _stored_as(problem: Problem, repack: Repack) -> Problem:
    slot, target = repack.slot, repack.target
    strides = target.strides_in(target.shape)[-len(problem.batches) :]
    batches = map(with_stride, problem.batches, [slot] * len(strides), strides)
    return problem.copied(repack)._replace(batches=tuple(batches))


def _steps(rank: int, *moves: tuple[int, int]) -> Shape:
    return tuple(dict(moves).get(d, 0) for d in range(rank))


def copied(
    problem: Problem, dtype: DType, channels: int, pads_first: bool = False, groups: bool = False
) -> Problem:
    """Dense, with the channels innermost. The first sweep may get its zeros written out.

    With `groups`, the first batch lies next to the channels, and so within each pixel.
    """
    found = problem.unfolding
    assert found
    slot, sweeps = found.slot, list(found.sweeps)
    extents = [channels, *(each.size for each in sweeps)]
    strides = [found.channel_pitch, *(each.pitch for each in sweeps)]
    rank, positions = len(extents) + 1 + len(problem.batches), []
    if channels > found.channels:
        positions.append(Position(slot, _steps(rank, (0, 1)), 0, found.channels, strides[0]))
        strides[0] = 0
    if pads_first:
        first, line = sweeps[0], LINE_BYTES // dtype.size
        positions.append(Position(slot, _steps(rank, (1, 1)), first.start, first.size, first.pitch))
        length = (first.outputs - 1) * first.stride + first.taps
        extents[1], strides[1] = round_up(length, line // gcd(line, channels)), 0
        sweeps[0] = first._replace(start=0)

    source = _batched(problem, extents, strides)
    first_batch = rank - len(problem.batches)
    inner = (0, first_batch) if groups else ()
    target = dense_view(dtype, source.shape, (*inner, *(d for d in range(rank) if d not in inner)))
    sweeps = [
        each._replace(size=extents[d], pitch=target.strides[d]) for d, each in enumerate(sweeps, 1)
    ]
    moved = Unfolding(slot, channels, 1, tuple(sweeps), found.images, target.strides[len(extents)])
    repack = Repack(slot, source, target, tuple(positions))
    return _stored_as(problem, repack)._replace(unfolding=moved)


def _joined(problem: Problem) -> Problem:
    """The first sweep's taps as further channels. Its windows then overlap in memory."""
    found = problem.unfolding
    assert found
    first, *others = found.sweeps
    whole = Sweep(first.outputs, first.pitch * first.stride, first.outputs)
    joined = found._replace(channels=found.channels * first.taps, sweeps=(whole, *others))
    return problem._replace(unfolding=joined)


def materialised(problem: Problem) -> Problem:
    """With the matrix written out, so that it is a plain product."""
    if not (found := problem.unfolding):
        return problem
    slot, sweeps, count = found.slot, found.sweeps, len(found.sweeps)
    extents = (found.channels, *(each.taps for each in sweeps), *(each.outputs for each in sweeps))
    source = _batched(problem, extents, (found.channel_pitch, *[0] * 2 * count))
    rank = len(source.shape)
    positions = tuple(
        Position(
            slot,
            _steps(rank, (d, each.dilation), (count + d, each.stride)),
            each.start,
            each.size,
            each.pitch,
        )
        for d, each in enumerate(sweeps, 1)
    )
    if all(each.offset == 0 and each.stays_inside(source.shape) for each in positions):
        steps = [[step * each.pitch for step in each.steps] for each in positions]
        source = source._replace(strides=tuple(map(sum, zip(source.strides, *steps, strict=True))))
        positions = ()
    pitch = round_up(problem.depth, LINE_BYTES // source.dtype.size)
    dense = dense_view(source.dtype, source.shape, range(rank)).strides
    strides = (*dense[: 1 + count], *(n // problem.depth * pitch for n in dense[1 + count :]))
    repack = Repack(slot, source, View(source.dtype, source.shape, strides), positions)
    problem, outer = _stored_as(problem, repack), list(problem.outer)
    side = problem.pair.index(slot)
    outer[side] = with_stride(outer[side], slot, pitch)
    depths = tuple(
        with_stride(each, slot, n) for each, n in zip(problem.depths, strides, strict=False)
    )
    problem = problem._replace(unfolding=None, outer=tuple(outer), depths=_merged(depths))
    if len(problem.depths) > 1:
        problem = problem.repacked(1 - side, problem.dtype(1 - side), True).flattened()
    return problem


def _merged(depths: Sequence[Dimension]) -> tuple[Dimension, ...]:
    """One dimension if both inputs step through them as one, or else all."""
    first, *others = [each for each in depths if each.extent > 1] or depths[:1]
    extent = first.extent
    for each in others:
        if each.strides != tuple(stride * extent for stride in first.strides):
            return tuple(depths)
        extent *= each.extent
    return (first._replace(extent=extent),)


def _image_pitch(problem: Problem) -> int:
    """A tensor map counts batches as further images where it can, and else as further channels."""
    found = problem.unfolding
    assert found
    strides = (each.strides[found.slot] for each in problem.batches)
    return (found.image_pitch if found.images > 1 else gcd(*strides)) or LINE_BYTES


def batch_steps(problem: Problem) -> list[int]:
    """For each batch dimension: images in the upper half of a word, or channels in the lower."""
    assert problem.unfolding
    pitch, strides = (
        _image_pitch(problem),
        (d.strides[problem.unfolding.slot] for d in problem.batches),
    )
    return [stride if stride % pitch else stride // pitch << 32 for stride in strides]


def _reach(problem: Problem) -> tuple[int, int]:
    """The tensor map's channels and images."""
    found = problem.unfolding
    assert found
    pitch, channels, images = _image_pitch(problem), found.channels, found.images
    for extent, strides in problem.batches:
        if (stride := strides[found.slot]) % pitch:
            channels += (extent - 1) * stride
        else:
            images += (extent - 1) * stride // pitch
    return channels, images


def beyond(problem: Problem) -> int:
    """A channel from which on a tensor map gives only zeros."""
    return min(round_up(_reach(problem)[0], LINE_BYTES), MAP_COORDINATE_LIMIT - 1)


def traversal(problem: Problem) -> Traversal:
    """Raises a TilingError if the copy engine cannot follow the windows."""
    found = problem.unfolding
    assert found
    limit = 1 << 16 // len(found.sweeps)
    lower = tuple(each.start for each in found.sweeps)
    upper = tuple(
        each.start + (each.outputs - 1) * each.stride + 1 - each.size for each in found.sweeps
    )
    if any(each.stride > _MAX_STRIDE for each in found.sweeps):
        raise TilingError(f"the copy engine takes strides up to {_MAX_STRIDE}")
    if not all(0 <= (each.taps - 1) * each.dilation < limit for each in found.sweeps):
        raise TilingError(f"the copy engine takes windows of up to {limit} rising positions")
    if not all(-limit // 2 <= n < limit // 2 for n in (*lower, *upper)):
        raise TilingError(f"the copy engine's windows must start within {limit // 2} of each edge")
    return Traversal(lower, upper, tuple(each.stride for each in found.sweeps))


def tensor_map(problem: Problem, box: tuple[int, int], is_rounded: bool) -> TensorMap:
    """For boxes of so many channels of so many windows."""
    found = problem.unfolding
    assert found
    dtype, (channels, images) = problem.dtype(problem.pair.index(found.slot)), _reach(problem)
    pitches = (*(each.pitch or LINE_BYTES for each in found.sweeps), _image_pitch(problem))
    return TensorMap(
        found.slot,
        "tf32" if is_rounded else UNSIGNED[dtype.size].name,
        (channels, *(each.size for each in found.sweeps), images),
        tuple(pitch * dtype.size for pitch in pitches),
        box,
        box[0] * dtype.size,
        traversal(problem),
    )
