"""Picks a variant, a tiling and a number of splits: the quickest by estimate that can run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from heapq import merge
from itertools import islice
from typing import NamedTuple

from kernloom.runtime.errors import ArgumentValueError, TilingError
from kernloom.runtime.patterns.contract import composer, estimates, sides, unfolding
from kernloom.runtime.patterns.contract.blueprint import Blueprint
from kernloom.runtime.patterns.contract.pieces import IM2COL, STRIPS, UNALIGNED
from kernloom.runtime.patterns.contract.problem import LEFT, RIGHT, Problem
from kernloom.runtime.plan import Request
from kernloom.runtime.records import Recipe, Record, Tiling

_LISTED = 12  # how many of a variant's tilings a plan offers for tuning
_FEW, _FEW_FOR_WGMMA = 1024, 4096  # rows, up to which the transposed product may fit tiles better
_NARROW = 64  # columns, which may fit the tiles better as rows
_RINGED = ("multi_stage", "specialized")
_SHALLOW = ("simple", "double_buffering", "ordered")


class Chosen(NamedTuple):
    variant: str
    blueprint: Blueprint | None  # None for `direct`
    tilings: tuple[str, ...] = ()


class Candidate(NamedTuple):
    microseconds: float
    variant: str
    problem: Problem | None = None
    tiling: Tiling | None = None
    splits: int = 1
    product: str = ""  # the variant that multiplies for im2col

    @property
    def label(self) -> str:
        """Tuning files store it."""
        if not (self.problem and self.tiling):
            return ""
        size, warps, stages, cluster, teams = self.tiling
        counts = {"stages": stages, "teams": teams, "splits": self.splits}
        parts = [
            *filter(None, [self.product]),
            _times(size),
            f"warps {_times(warps if warps[2] > 1 else warps[:2])}",
            *(f"{name} {n}" for name, n in counts.items() if n > 1),
            *[f"cluster {_times(cluster)}"] * (cluster != (1, 1)),
            *["swapped"] * self.problem.is_swapped,
        ]
        return " ".join(parts)


def _times(counts: Sequence[int]) -> str:
    return "x".join(map(str, counts))


def choose(
    record: Record, problem: Problem | str, variants: Sequence[str], request: Request
) -> Chosen:
    """`problem` may instead be the reason why it cannot be tiled."""
    refusals: dict[str, str] = {}
    found = ranked(record, problem, contenders(record, problem, variants, refusals))
    for candidate in (each for each in found if request.tiling in (None, each.label)):
        _, variant, oriented, tiling, splits, product = candidate
        try:
            if not (oriented and tiling):
                if request.packed:
                    raise TilingError("it cannot decode a quantized weight")
                return Chosen(variant, None)
            composed = composer.compose(
                oriented, record.recipes[product or variant], tiling, splits
            )
        except TilingError as error:
            refusals.setdefault(variant, str(error))
            continue
        rivals = (each for each in islice(found, 4 * _LISTED) if each.variant == variant)
        labels = (each.label for each in (candidate, *islice(rivals, _LISTED - 1)))
        return Chosen(variant, composed, tuple(labels))

    if not refusals:
        raise ArgumentValueError(f"there is no tiling {request.tiling!r} for this call")
    variant = next((each for each in reversed(refusals) if each != "direct"), "direct")
    reason = refusals[variant]
    raise TilingError(f"variant '{variant}' cannot run this call: {reason}")


def contenders(
    record: Record, problem: Problem | str, variants: Sequence[str], refusals: dict[str, str]
) -> list[str]:
    """Those that suit the call and the device, less those that another would surely outrun."""
    for variant in (each for each in variants if each != "direct"):
        try:
            if isinstance(problem, str):
                raise TilingError(problem)
            if variant != IM2COL:
                composer.check_device(problem, recipe := record.recipes[variant])
                is_slow = recipe.instruction == "f64_mma" and not problem.device.has_quick_f64
                if is_slow and len(variants) > 1:
                    raise TilingError("it is chosen only where f64 is quick")
            elif len(variants) > 1 and (not problem.unfolding or problem.unfolding.overlaps):
                raise TilingError("it is chosen only where windows do not overlap")
            elif not _products(record, problem):
                raise TilingError("no other variant can multiply what it lays out")
        except TilingError as error:
            refusals[variant] = str(error)
    recipes = {each: record.recipes.get(each) for each in variants if each not in refusals}
    rivals = [each for each in recipes.values() if each and each.pipeline in _RINGED]
    return [
        variant
        for variant, recipe in recipes.items()
        if isinstance(problem, str) or not (recipe and _is_outrun(problem, recipe, rivals))
    ]


def _is_outrun(problem: Problem, recipe: Recipe, ringed: Sequence[Recipe]) -> bool:
    alike = [each for each in ringed if each.instruction == recipe.instruction]
    if UNALIGNED in recipe.loaders:
        is_needed = any(sides.short_line(problem, recipe, side) for side in (LEFT, RIGHT))
        return not is_needed and any("async" in each.loaders for each in alike)
    return recipe.pipeline in _SHALLOW and bool(alike)


def _products(record: Record, problem: Problem) -> list[str]:
    tiled = [each for each in record.variants if each in record.recipes]
    return contenders(record, unfolding.materialised(problem), tiled, {})


def ranked(record: Record, problem: Problem | str, variants: Sequence[str]) -> Iterator[Candidate]:
    """The quickest first. Some may prove not to fit the device."""
    if isinstance(problem, str):
        return (Candidate(0, variant) for variant in variants)
    streams: list[Iterator[Candidate]] = []
    for variant in variants:
        if recipe := record.recipes.get(variant):
            streams += [_tiled(each, variant, recipe) for each in orientations(problem, recipe)]
        elif variant == IM2COL:
            found = ranked(record, unfolding.materialised(problem), _products(record, problem))
            streams.append(each._replace(variant=IM2COL, product=each.variant) for each in found)
        else:
            streams.append(iter([Candidate(estimates.direct(problem), variant)]))
    return merge(*streams, key=lambda each: each.microseconds)


def _tiled(problem: Problem, variant: str, recipe: Recipe) -> Iterator[Candidate]:
    model, seen = estimates.model_of(problem, recipe), set()
    times, splits = model.microseconds().ravel(), model.splits.ravel()
    for place in times.argsort(kind="stable"):
        key = recipe.tilings[place % len(recipe.tilings)], int(splits[place])
        if key not in seen:
            seen.add(key)
            yield Candidate(float(times[place]), variant, problem, *key)


def orientations(problem: Problem, recipe: Recipe) -> Iterator[Problem]:
    """Each with any windows as the recipe's loader takes them."""
    for each in _turned(problem, recipe):
        with suppress(TilingError):  # `contenders` has checked only one orientation's loader
            yield sides.unfolded(each, recipe)


def _turned(problem: Problem, recipe: Recipe) -> list[Problem]:
    """As the result lies, and transposed where a pipeline treats its sides differently."""
    rows, columns = (each.extent for each in problem.outer)
    if recipe.pipeline == "streaming":
        is_right = problem.is_packed(LEFT) or (rows >= columns and not problem.codes)
    elif STRIPS in recipe.loaders:
        return [problem.with_windows_left()]
    elif recipe.pipeline == "ordered":
        is_right = not problem.is_packed(LEFT)
    elif recipe.instruction == "wgmma" or recipe.pipeline == "blocked":  # their columns are finer
        few = _FEW_FOR_WGMMA if recipe.instruction == "wgmma" else _FEW
        # Once exported, transposed code would serve only some of the numbers of rows.
        may_swap = rows <= _FEW if problem.is_regular else rows <= few or columns <= _NARROW
        return [problem, *[problem.swapped()] * may_swap]
    elif recipe.pipeline == "multi_stage":  # its rows are
        return [problem, *[problem.swapped()] * (columns <= _NARROW < rows)]
    else:
        is_right = True
    return [problem if is_right else problem.swapped()]
