"""The grouped pipeline: which calls it takes, and how its blocks and warps share their groups."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from kernloom.runtime.dtypes import BF16, F16
from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import ceil_div
from kernloom.runtime.patterns.contract import patches, unfolding
from kernloom.runtime.patterns.contract.patches import Patches
from kernloom.runtime.patterns.contract.pieces import GROUPED_COLUMNS, MAX_RESIDENT
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Dimension, Problem, Sweep
from kernloom.runtime.records import Tiling
from kernloom.runtime.tile.launcher import resident_blocks
from kernloom.runtime.tile.stages import LINE_BYTES, Stages, Storage

LINE = 8  # elements, and so the filters of a run

_MOST_WEIGHTS = 144  # registers
_RUN_BYTES = 33 * LINE_BYTES  # of a warp's scratch, as in tile/grouped.cuh
_SPARE_REGISTERS = 42


def fitted(problem: Problem) -> Problem:
    """With the groups as the first batch, and flat weights. Raises a TilingError if it cannot."""
    problem = problem.with_windows_left()
    found, element = problem.unfolding, problem.factor_dtype(LEFT)
    if not found:
        raise TilingError("it follows windows, and this is a plain product")
    if element not in (F16, BF16) or problem.operands[found.slot].dtype is not element:
        raise TilingError("it takes windows of f16 and bf16")
    if problem.codes or any(each.dilation < 1 for each in found.sweeps):
        raise TilingError("it takes no quantized weight, and only taps that rise")

    weights, channels, filters = problem.pair[RIGHT], found.channels, problem.outer[RIGHT].extent
    is_whole = channels % LINE == filters % LINE == 0 and filters <= GROUPED_COLUMNS
    if not (is_whole or channels == filters in (2, 4)):
        raise TilingError(
            f"it takes groups of 2 or 4 channels and as many filters, or of multiples of {LINE} "
            f"with up to {GROUPED_COLUMNS} filters, not of {channels} and {filters}"
        )
    problem = _with_groups_first(problem)
    if problem.batches[0].extent * channels % LINE:
        raise TilingError(f"it needs each pixel's channels in whole lines of {LINE_BYTES} bytes")
    if _weight_registers(problem) > _MOST_WEIGHTS:
        raise TilingError("a group's weights do not fit in a warp's registers")
    if not _has_lined_pixels(problem):
        problem = unfolding.copied(problem, element, channels, groups=True)
    if not _has_flat_weights(problem) or problem.operands[weights].dtype is not element:
        problem = problem.repacked(RIGHT, element, True)
    return problem.flattened()


def _with_groups_first(problem: Problem) -> Problem:
    """They are a batch that carries on the channels and the columns. Without one, there is one."""
    assert problem.unfolding
    columns, (windows, weights) = problem.outer[RIGHT], problem.pair
    wanted = [stride * columns.extent for stride in columns.strides]
    wanted[windows] = problem.unfolding.channels * (problem.unfolding.channel_pitch or 1)

    def carries_on(batch: Dimension) -> bool:
        pairs = enumerate(zip(batch.strides, wanted, strict=True))
        return all(own != 0 if slot == weights else own == n for slot, (own, n) in pairs)

    batches = list(problem.batches)
    groups = next(filter(carries_on, batches), None)
    if groups:
        batches.remove(groups)
    return problem._replace(batches=(groups or Dimension(1, tuple(wanted)), *batches))


def _has_lined_pixels(problem: Problem) -> bool:
    """Whether each has its channels side by side, from the start of a line."""
    found = problem.unfolding
    assert found
    pitches = [each.pitch for each in _sweeps(problem)]
    pitches += (each.strides[found.slot] for each in problem.batches[1:])
    return found.channel_pitch == 1 and problem.is_aligned(found.slot, pitches, LINE_BYTES)


def _has_flat_weights(problem: Problem) -> bool:
    """Whether lanes can read pairs of them, filter after filter."""
    slot, columns, step = problem.pair[RIGHT], problem.outer[RIGHT], 1
    for extent, strides in problem.depths:
        if extent > 1 and strides[slot] != step:
            return False
        step *= extent
    apart, *batches = (each.strides[slot] for each in (columns, *problem.batches))
    return batches[0] == apart * columns.extent and problem.is_aligned(slot, (apart, *batches), 4)


def _sweeps(problem: Problem) -> tuple[Sweep, ...]:
    """With the images as the last."""
    found = problem.unfolding
    assert found
    return (*found.sweeps, Sweep(found.images, found.image_pitch, found.images))


class Bundle(NamedTuple):
    """A group, or as many as share a line."""

    parts: int  # those groups
    lines: int  # of channels
    runs: int  # of filters
    steps: int  # that multiply a window, two lines at a time

    @classmethod
    def of(cls, problem: Problem) -> Bundle:
        found = problem.unfolding
        assert found
        lines, runs = (ceil_div(n, LINE) for n in (found.channels, problem.outer[RIGHT].extent))
        taps = prod(each.taps for each in found.sweeps)
        return cls(ceil_div(LINE, found.channels), lines, runs, ceil_div(taps * lines, 2))


def _weight_registers(problem: Problem) -> int:
    bundle = Bundle.of(problem)
    return 2 * bundle.steps * bundle.runs


class Share(NamedTuple):
    """What one tiling makes of a problem that is `fitted`."""

    bundle: Bundle
    bundles: int  # of a warp
    storage: Storage
    stages: Stages
    registers: int
    resident: int
    patches: Patches
    blocks: int


def shared_out(problem: Problem, tiling: Tiling) -> Share:
    """Raises a TilingError if they do not fit."""
    (pixels, _, depth), (down, across, _) = tiling.size, tiling.warps
    bundle, device = Bundle.of(problem), problem.device
    total = problem.batches[0].extent // bundle.parts
    bundles = min(
        GROUPED_COLUMNS // LINE // bundle.runs,
        depth // LINE_BYTES // across // bundle.lines,
        _MOST_WEIGHTS // _weight_registers(problem),
        ceil_div(total, across),
    )
    if not bundles:
        raise TilingError("a stage is not deep enough for a group to each warp")

    storage, runs = Storage.strided(pixels, depth), bundles * bundle.runs
    stages = Stages([(storage, tiling.stages)], down * across * runs * _RUN_BYTES)
    registers = _registers(problem, bundle, runs)
    resident = resident_blocks(device, 32 * down * across, stages.bytes, registers)
    resident = min(max(resident, 1), MAX_RESIDENT)
    # A block keeps its weights, so only those with the same ones share the patches.
    kinds = ceil_div(total, bundles * across) * prod(each.extent for each in problem.batches[1:])
    sharers = max(device.multiprocessors * resident // kinds, 1)
    pixel_lines, stage_lines = across * bundles * bundle.lines, storage.bytes // LINE_BYTES
    cut = patches.cut(_sweeps(problem), pixel_lines, stage_lines, down, sharers)
    return Share(bundle, bundles, storage, stages, registers, resident, cut, kinds * cut.sharers)


def _registers(problem: Problem, bundle: Bundle, runs: int) -> int:
    """A thread's, as ptxas has been seen to use them. With fewer it would spill."""
    others = (each for slot, each in enumerate(problem.operands) if slot not in problem.pair)
    finishing = sum(each.size for each in others) * LINE // 2
    distances = bundle.steps * (bundle.lines % 2)
    return runs * (2 * bundle.steps + 4 * bundle.parts) + distances + finishing + _SPARE_REGISTERS


def as_columns(problem: Problem) -> Problem:
    """With every group's filters in one row, as the epilogue sees them."""
    (rows, columns), (groups, *others) = problem.outer, problem.batches
    return problem._replace(
        outer=(rows, columns._replace(extent=columns.extent * groups.extent)),
        batches=tuple(others or [Dimension(1, (0,) * len(groups.strides))]),
    )
