"""How many microseconds a call would take. Only the order of the estimates matters.

Each is the slowest of a few bounds: memory, what the busiest multiprocessor must get through, and
the chain of waits of one block. The quantities are arrays, with a column for each of a recipe's
tilings and a row for each number of splits. No branch depends on a cost, so costs can be fitted.
"""

from __future__ import annotations

from kernloom.runtime.patterns.contract.estimates.blocked import Blocked
from kernloom.runtime.patterns.contract.estimates.grouped import Grouped
from kernloom.runtime.patterns.contract.estimates.staged import Staged
from kernloom.runtime.patterns.contract.estimates.streaming import Streaming
from kernloom.runtime.patterns.contract.estimates.tiled import Tiled
from kernloom.runtime.patterns.contract.estimates.untiled import direct
from kernloom.runtime.patterns.contract.estimates.windows import Strips, Windows
from kernloom.runtime.patterns.contract.pieces import GROUPED, STRIPS
from kernloom.runtime.patterns.contract.problem import Problem
from kernloom.runtime.records import Recipe

__all__ = ["Tiled", "direct", "model_of"]

_OWN_MODELS: dict[str, type[Tiled]] = {"blocked": Blocked, "streaming": Streaming, GROUPED: Grouped}


def model_of(problem: Problem, recipe: Recipe) -> Tiled:
    staged = Strips if STRIPS in recipe.loaders else Windows if problem.unfolding else Staged
    return _OWN_MODELS.get(recipe.pipeline, staged)(problem, recipe)
