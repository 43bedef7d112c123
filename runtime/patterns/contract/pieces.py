"""What a variant is composed of, and which pieces go together. Their code is in include/tile."""

from __future__ import annotations

from typing import NamedTuple

from kernloom.runtime.errors import TilingError
from kernloom.runtime.records import Recipe, Tiling

LOADING_WARPS = 4  # of the specialized pipeline: registers move between groups of four
MAX_RESIDENT = 4  # blocks: more would take registers that a thread can use

# The variant that copies a projected input's windows out, for the others to multiply as a matrix.
IM2COL, IM2COL_FLAG = "im2col", "loader-im2col"
WINDOWS, STRIPS = "windows", "strips"  # the loaders that only kernels with projections have
GROUPED = "grouped"  # and the pipeline
GROUPED_COLUMNS = 32  # the most that one of its warps has
STRIP_WIDTHS = (64, 128)  # in bytes of a pixel
UNALIGNED = "unaligned"  # the loader that needs no copy of odd slices


class Pipeline(NamedTuple):
    flag: str
    header: str
    code: str
    deliveries: tuple[str, ...]
    instructions: tuple[str, ...]
    stages: range


class Loader(NamedTuple):
    flag: str
    delivery: str  # sync goes through registers; async and tma copy straight to shared memory
    storage: str
    share: str  # what a thread takes at a time


_ANY = ("sync", "async", "tma")
_OWN = ("registers", "mma", "f64_mma")

PIPELINES = {
    "simple": Pipeline(
        "pipeline-simple", "pipelines", "Simple", _ANY, (*_OWN, "wgmma"), range(1, 2)
    ),
    "double_buffering": Pipeline(
        "pipeline-double-buffering", "pipelines", "DoubleBuffering", ("sync",), _OWN, range(2, 3)
    ),
    "ordered": Pipeline(
        "pipeline-ordered", "pipelines", "Ordered", ("sync",), ("mma",), range(2, 3)
    ),
    "multi_stage": Pipeline(
        "pipeline-multi-stage", "pipelines", "MultiStage", ("sync", "async"), _OWN, range(2, 17)
    ),
    "specialized": Pipeline(
        "pipeline-specialized", "specialized", "Specialized", _ANY, (*_OWN, "wgmma"), range(2, 33)
    ),
    "streaming": Pipeline(
        "pipeline-streaming", "streaming", "Streaming", ("async",), ("mma",), range(1, 9)
    ),
    GROUPED: Pipeline("pipeline-grouped", "grouped", "Grouped", ("async",), ("mma",), range(2, 9)),
    "blocked": Pipeline("", "blocked", "Blocked", ("packing",), ("registers",), range(1, 2)),
}

LOADERS = {
    "cyclic": Loader("loader-cyclic", "sync", "tiled", "line"),
    "strided": Loader("loader-strided", "sync", "strided", "line"),
    "tilewise": Loader("loader-tilewise", "sync", "tiled", "tiles"),
    "barrier_cooperative": Loader("loader-barrier", "async", "strided", "cooperative"),
    "barrier_cyclic": Loader("loader-barrier", "async", "tiled", "tile slice"),
    "barrier_slices": Loader("loader-barrier", "async", "strided", "slice"),
    "barrier_segments": Loader("loader-barrier", "async", "strided", "segment"),
    "async": Loader("loader-async", "async", "swizzled", "line"),
    # As `async`, with lines as short as the slices' alignment demands.
    UNALIGNED: Loader("loader-async", "async", "swizzled", "line"),
    "tma": Loader("loader-tma", "tma", "swizzled", "box"),
    # As `async` for a projected input, and as `tma` for the other.
    WINDOWS: Loader("loader-windows", "tma", "swizzled", "box"),
    # As `tma`, with each pixel once for all the taps of a row.
    STRIPS: Loader("loader-strips", "tma", "swizzled", "box"),
    "packing": Loader("", "packing", "strided", "slice"),
}


def check(recipe: Recipe) -> None:
    """Raises a TilingError for what could run no call on any device."""
    pipeline, name = PIPELINES[recipe.pipeline], f"the {recipe.pipeline} pipeline"
    for loader in recipe.loaders:
        _require(LOADERS[loader].delivery in pipeline.deliveries, f"{name} has no {loader} loader")
    _require(
        recipe.instruction in pipeline.instructions,
        f"{name} has no {recipe.instruction} instruction",
    )
    _require(
        recipe.instruction != "wgmma" or set(recipe.loaders) <= {"tma", WINDOWS, STRIPS},
        "wgmma needs the tma loader",
    )
    if STRIPS in recipe.loaders:
        _require(set(recipe.loaders) == {STRIPS}, f"the {STRIPS} loader takes both inputs")
        _require(
            (recipe.pipeline, recipe.instruction) == ("specialized", "wgmma"),
            f"the {STRIPS} loader needs the specialized pipeline and wgmma",
        )
    _require(
        WINDOWS not in recipe.loaders or recipe.pipeline == "specialized",
        f"{name} has no {WINDOWS} loader",
    )
    _require(
        UNALIGNED not in recipe.loaders or recipe.pipeline == "multi_stage",
        f"{name} has no {UNALIGNED} loader",
    )
    _require(
        recipe.pipeline != "ordered" or recipe.loaders[0] == "tilewise",
        f"{name} needs a tilewise left loader",
    )
    _require(
        recipe.scheduler == "grid" or recipe.pipeline == "specialized", f"{name} is not persistent"
    )
    for tiling in recipe.tilings:
        _check_tiling(recipe, tiling, name)


def _check_tiling(recipe: Recipe, tiling: Tiling, name: str) -> None:
    stages, warps = PIPELINES[recipe.pipeline].stages, tiling.warps
    counts = f"{stages[0]} to {stages[-1]}" if len(stages) > 1 else stages[0]
    _require(tiling.stages in stages, f"{name} has {counts} stages, not {tiling.stages}")
    _require(tiling.size[2] % 32 == 0, "a stage's depth must be a multiple of 32 bytes")
    if recipe.pipeline == "specialized":
        _require(tiling.teams <= 2, "there are at most 2 teams")
        _require(warps[0] * warps[1] % 4 == 0, "a team's warps must be a multiple of 4")
    else:
        _require(tiling.teams == 1 and tiling.cluster == (1, 1), f"{name} has no teams or clusters")
    if recipe.pipeline == "streaming":
        _require(warps[:2] == (1, 1), f"the warps of {name} split only the depth")
        _require(tiling.size[2] in (64, 128, 256), f"a box of {name} is 64, 128 or 256 bytes deep")
    else:
        _require(warps[2] == 1, f"the warps of {name} cannot split the depth")
    _require(recipe.pipeline != "ordered" or warps[1] == 1, f"a warp of {name} has whole rows")
    if recipe.pipeline == GROUPED:
        has_columns = tiling.size[1] == GROUPED_COLUMNS * warps[1]
        _require(has_columns, f"a warp of {name} has {GROUPED_COLUMNS} columns")
        _require(tiling.size[2] <= 512 * warps[0], f"a thread of {name} copies one line of a pixel")
    if STRIPS in recipe.loaders:
        _require(tiling.size[2] in STRIP_WIDTHS, "a strip is 64 or 128 bytes deep")
        _require(tiling.cluster[1] == 1, "blocks cannot share a strip, so a cluster has one column")
    if recipe.pipeline == "blocked":
        rows, columns, _ = tiling.size
        is_whole = rows % 8 == 0 and (columns == 16 or columns % 32 == 0) and warps == (1, 1, 1)
        _require(
            is_whole, f"{name} has one warp, rows in eights, and 16 columns or a multiple of 32"
        )


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise TilingError(reason)
