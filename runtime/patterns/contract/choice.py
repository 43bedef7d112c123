"""Picks a variant, a tiling and a number of splits: the quickest by estimate that can run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernloom.runtime.errors import ArgumentValueError, TilingError
from kernloom.runtime.patterns.contract import blueprint, estimates
from kernloom.runtime.patterns.contract.blueprint import Blueprint
from kernloom.runtime.patterns.contract.problem import LEFT, Problem
from kernloom.runtime.plan import Request
from kernloom.runtime.records import Recipe, Record, Tiling

_WORTH_TIMING = 8


class Chosen(NamedTuple):
    variant: str
    blueprint: Blueprint | None  # None for `direct`
    tilings: tuple[str, ...] = ()


class _Candidate(NamedTuple):
    seconds: float
    variant: str
    problem: Problem | None = None
    tiling: Tiling | None = None
    splits: int = 1

    @property
    def label(self) -> str:
        """Tuning files store it."""
        if not (self.problem and self.tiling):
            return ""
        size, warps, stages, cluster, teams = self.tiling
        parts = [
            _times(size),
            f"warps {_times(warps if warps[2] > 1 else warps[:2])}",
            *(
                f"{name} {n}"
                for name, n in (("stages", stages), ("teams", teams), ("splits", self.splits))
                if n > 1
            ),
            *[f"cluster {_times(cluster)}"] * (cluster != (1, 1)),
            *["swapped"] * self.problem.is_swapped,
        ]
        return " ".join(parts)


def _times(counts: Sequence[int]) -> str:
    return "x".join(map(str, counts))


def choose(
    record: Record, problem: Problem | str, variants: Sequence[str], request: Request
) -> Chosen:
    refusals: dict[str, str] = {}
    candidates = []
    for variant in variants:
        try:
            candidates += _candidates(record.recipes.get(variant), variant, problem, request)
        except TilingError as error:
            refusals[variant] = str(error)
    candidates.sort(key=lambda each: each.seconds)

    for candidate in candidates:
        if request.tiling not in (None, candidate.label):
            continue
        if not (candidate.problem and candidate.tiling):
            return Chosen(candidate.variant, None)
        recipe = record.recipes[candidate.variant]
        try:
            composed = blueprint.compose(
                candidate.problem, recipe, candidate.tiling, candidate.splits
            )
        except TilingError as error:
            refusals.setdefault(candidate.variant, str(error))
            continue
        rivals = [each for each in candidates if each.variant == candidate.variant]
        labels = (each.label for each in (candidate, *rivals[:_WORTH_TIMING]))
        return Chosen(candidate.variant, composed, tuple(dict.fromkeys(labels)))

    if not refusals:
        raise ArgumentValueError(f"there is no tiling {request.tiling!r} for this call")
    variant, reason = list(refusals.items())[-1]
    raise TilingError(f"variant '{variant}' cannot run this call: {reason}")


def _candidates(
    recipe: Recipe | None, variant: str, problem: Problem | str, request: Request
) -> Iterator[_Candidate]:
    if recipe is None:
        if request.packed:
            raise TilingError("it cannot decode a quantized weight")
        yield _Candidate(estimates.direct(problem) if isinstance(problem, Problem) else 0, variant)
        return
    if isinstance(problem, str):
        raise TilingError(problem)
    blueprint.check_device(problem, recipe)
    for oriented in _orientations(problem, recipe):
        for tiling in recipe.tilings:
            for splits, seconds in estimates.tiled(oriented, recipe, tiling):
                yield _Candidate(seconds, variant, oriented, tiling, splits)


def _orientations(problem: Problem, recipe: Recipe) -> list[Problem]:
    """As the result lies, and transposed where a pipeline treats its sides differently."""
    rows, columns = (each.extent for each in problem.outer)
    if recipe.pipeline == "streaming":
        is_right = problem.is_packed(LEFT) or (rows >= columns and not problem.codes)
    elif recipe.pipeline == "ordered":
        is_right = not problem.is_packed(LEFT)
    elif recipe.pipeline in ("specialized", "blocked", "multi_stage") and min(rows, columns) <= 128:
        return [problem, problem.swapped()]
    else:
        return [problem]
    return [problem if is_right else problem.swapped()]
