"""Finds the costs whose estimates match the times, and above all pick the quickest plans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from benchmarks.calibration.samples import Sample

_STEP = 1e-4  # of a cost's logarithm, for derivatives
_NOISE = 0.05  # smaller errors count as squares
_TIE = 0.015  # estimates that are so close share the blame for a choice
_SHARED_ERROR = 0.7  # the part that is forgiven of an error that all of a shape's estimates have
_CLIFF_WEIGHT, _CLIFF = 3, 0.6  # one bad choice costs more than many that are a little behind
_CHOICE_WEIGHT, _PRIOR_WEIGHT = 3, 0.05

Costs = Any  # a pattern's named tuple of them


def _loss(sample: Sample, costs: Costs, choice_weight: float) -> Any:
    estimated, behind = np.log(sample.estimates(costs)), np.log(sample.times / sample.times.min())
    weights = 1 / (1 + (4 * behind) ** 2) + 0.1  # the contenders matter most
    weights /= weights.sum()
    errors = estimated - np.log(sample.times)
    errors -= _SHARED_ERROR * (errors @ weights)[:, None]
    picked = np.exp((estimated.min(1, keepdims=True) - estimated) / _TIE)
    regret = behind * (1 + _CLIFF_WEIGHT * np.minimum(behind, _CLIFF))
    return np.hypot(errors, _NOISE) @ weights + choice_weight * picked @ regret / picked.sum(1)


def side_by_side(*sets: Costs) -> Costs:
    """Estimates broadcast over the sets, and have a row for each."""
    return sets[0]._make(np.array(sets).T[:, :, None, None])


def fitted(
    samples: Sequence[Sample], known: Costs, names: Sequence[str], iterations: int = 40
) -> Costs:
    """Only the costs with these `names` change."""
    start = np.log([getattr(known, name) for name in names])
    nudges = _STEP * np.eye(len(start) + 1, len(start), -1)

    def objective(point: Any, choice_weight: float) -> tuple[float, Any]:
        sets = (dict(zip(names, each, strict=True)) for each in np.exp(point + nudges))
        costs = side_by_side(*(known._replace(**each) for each in sets))
        losses = sum(_loss(sample, costs, choice_weight) for sample in samples)
        losses += _PRIOR_WEIGHT * ((point + nudges - start) ** 2).sum(1)
        return losses[0], (losses[1:] - losses[0]) / _STEP

    point = start
    for weight in (0, _CHOICE_WEIGHT):  # choices alone would have many local minima
        options = {"maxiter": iterations}
        point = minimize(objective, point, (weight,), "L-BFGS-B", True, options=options).x
    rounded = (float(f"{value:.3g}") for value in np.exp(point))
    return known._replace(**dict(zip(names, rounded, strict=True)))
