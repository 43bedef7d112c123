"""Finds the costs whose estimates match the times, and above all pick the quickest plans."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from scipy.optimize import minimize

from benchmarks.calibration import Case
from kernloom.runtime.patterns import contract
from kernloom.runtime.patterns.contract import choice, estimates
from kernloom.runtime.patterns.contract.costs import FITTED, Costs
from kernloom.runtime.patterns.contract.problem import Problem

_STEP = 1e-4  # of a cost's logarithm, for derivatives
_NOISE = 0.05  # smaller errors count as squares
_TIE = 0.015  # estimates that are so close share the blame for a choice
_SHARED_ERROR = 0.7  # the part that is forgiven of an error that all of a shape's estimates have
_CHOICE_WEIGHT, _PRIOR_WEIGHT = 3, 0.05
_DIRECT = ("direct", "")

Name = tuple[str, str]  # a variant and a tiling


def _places(variant: str, model: estimates.Tiled, timed: Mapping[Name, float]) -> dict[Name, int]:
    """Where the plans that were timed are among a model's estimates."""
    pairs = zip(cycle(model.recipe.tilings), map(int, model.splits.ravel()))
    names = ((variant, choice.Candidate(0, variant, model.problem, *pair).label) for pair in pairs)
    return {name: place for place, name in enumerate(names) if name in timed}


class Sample:
    """A shape, and the times of those of its plans that are still offered."""

    def __init__(self, shape: Case, timed: Mapping[Name, float]) -> None:
        problem = contract.tiled(shape.record, shape.request())
        assert isinstance(problem, Problem)
        self.shape, self._problem = shape, problem
        self.names: list[Name] = []
        self._groups: list[tuple[estimates.Tiled, list[int]]] = []
        for variant, recipe in shape.record.recipes.items():
            is_timed = any(variant == name for name, _ in timed)
            for oriented in choice.orientations(problem, recipe) if is_timed else ():
                places = _places(variant, estimates.Tiled(oriented, recipe), timed)
                used = {place % len(recipe.tilings) for place in places.values()}
                if tilings := tuple(recipe.tilings[number] for number in sorted(used)):
                    model = estimates.Tiled(oriented, recipe._replace(tilings=tilings))
                    self.names += (places := _places(variant, model, timed))
                    self._groups.append((model, list(places.values())))
        self.names += [_DIRECT] * (_DIRECT in timed)
        self.times = np.array([timed[name] for name in self.names])

    def estimates(self, costs: Costs) -> Any:
        """A row for each set of costs."""
        parts = []
        for model, places in self._groups:
            model.costs = costs
            parts.append(model.microseconds().reshape(np.size(costs.launch), -1)[:, places])
        if _DIRECT in self.names:
            parts.append(estimates.direct(self._problem, costs)[:, 0])
        return np.hstack(parts)

    def loss(self, costs: Costs, choice_weight: float) -> Any:
        estimated, behind = np.log(self.estimates(costs)), np.log(self.times / self.times.min())
        weights = 1 / (1 + (4 * behind) ** 2) + 0.1  # the contenders matter most
        weights /= weights.sum()
        errors = estimated - np.log(self.times)
        errors -= _SHARED_ERROR * (errors @ weights)[:, None]
        picked = np.exp((estimated.min(1, keepdims=True) - estimated) / _TIE)
        return np.hypot(errors, _NOISE) @ weights + choice_weight * picked @ behind / picked.sum(1)


def as_sets(values: Any) -> Costs:
    """Each row is a set of costs. The estimates broadcast over them."""
    return Costs(*np.atleast_2d(values).T[:, :, None, None])


def fitted(samples: Sequence[Sample], names: Sequence[str], iterations: int = 40) -> Costs:
    """Only the costs with these `names` change."""
    start = np.log([getattr(FITTED, name) for name in names])
    nudges = _STEP * np.eye(len(start) + 1, len(start), -1)

    def objective(point: Any, choice_weight: float) -> tuple[float, Any]:
        sets = (dict(zip(names, each, strict=True)) for each in np.exp(point + nudges))
        costs = as_sets([FITTED._replace(**each) for each in sets])
        losses = sum(sample.loss(costs, choice_weight) for sample in samples)
        losses += _PRIOR_WEIGHT * ((point + nudges - start) ** 2).sum(1)
        return losses[0], (losses[1:] - losses[0]) / _STEP

    point = start
    for weight in (0, _CHOICE_WEIGHT):  # choices alone would have many local minima
        options = {"maxiter": iterations}
        point = minimize(objective, point, (weight,), "L-BFGS-B", True, options=options).x
    rounded = (float(f"{value:.3g}") for value in np.exp(point))
    return FITTED._replace(**dict(zip(names, rounded, strict=True)))
