"""A shape's timed plans, with their estimates as a function of the costs."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle, groupby
from typing import Any

import numpy as np

from benchmarks.calibration import Contraction, Heads
from kernloom.runtime.patterns import contract
from kernloom.runtime.patterns.attention import estimates as attention
from kernloom.runtime.patterns.contract import choice, estimates
from kernloom.runtime.patterns.contract.problem import Problem

_DIRECT = ("direct", "")

Name = tuple[str, str]  # a variant and a tiling


def _places(variant: str, model: estimates.Tiled, timed: Mapping[Name, float]) -> dict[Name, int]:
    """Where the plans that were timed are among a model's estimates."""
    pairs = zip(cycle(model.recipe.tilings), map(int, model.splits.ravel()))
    names = ((variant, choice.Candidate(0, variant, model.problem, *pair).label) for pair in pairs)
    return {name: place for place, name in enumerate(names) if name in timed}


class ContractionSample:
    """A shape, and the times of those of its plans that are still offered."""

    def __init__(self, shape: Contraction, timed: Mapping[Name, float]) -> None:
        problem = contract.tiled(shape.record, shape.request())
        assert isinstance(problem, Problem)
        self.shape, self._problem = shape, problem
        self.names: list[Name] = []
        self._groups: list[tuple[estimates.Tiled, list[int]]] = []
        for variant, recipe in shape.record.recipes.items():
            is_timed = any(variant == name for name, _ in timed)
            for oriented in choice.orientations(problem, recipe) if is_timed else ():
                places = _places(variant, estimates.model_of(oriented, recipe), timed)
                used = {place % len(recipe.tilings) for place in places.values()}
                if tilings := tuple(recipe.tilings[number] for number in sorted(used)):
                    model = estimates.model_of(oriented, recipe._replace(tilings=tilings))
                    self.names += (places := _places(variant, model, timed))
                    self._groups.append((model, list(places.values())))
        self.names += [_DIRECT] * (_DIRECT in timed)
        self.times = np.array([timed[name] for name in self.names])

    def estimates(self, costs: Any) -> Any:
        """A row for each set of costs."""
        parts = []
        for model, places in self._groups:
            model.use(costs)
            parts.append(model.microseconds().reshape(np.size(costs.launch), -1)[:, places])
        if _DIRECT in self.names:
            parts.append(estimates.direct(self._problem, costs)[:, 0])
        return np.hstack(parts)


class AttentionSample:
    def __init__(self, shape: Heads, timed: Mapping[Name, float]) -> None:
        offered = {(each.tiling.variant, each.name): each for each in shape.blueprints()}
        self.shape, self.names = shape, sorted(timed.keys() & offered.keys())
        self.times = np.array([timed[name] for name in self.names])
        loads = (attention.load_of(offered[name]) for name in self.names)
        self._loads = [
            attention.Load(instruction, *np.array([each[1:] for each in group], float).T)
            for instruction, group in groupby(loads, lambda each: each.instruction)
        ]

    def estimates(self, costs: Any) -> Any:
        """A row for each set of costs."""
        return np.hstack([attention.microseconds(load, costs)[:, 0] for load in self._loads])


Sample = ContractionSample | AttentionSample
