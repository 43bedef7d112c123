"""Runs plans on a caller's inputs, writing only to memory of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from kernloom.runtime.arrays import INSPECTORS
from kernloom.runtime.binding import runner
from kernloom.runtime.intake import Intake
from kernloom.runtime.kernel import backend_of
from kernloom.runtime.layout import View, phantom
from kernloom.runtime.plan import Plan
from kernloom.runtime.tuning.meters import GpuMeter, HostMeter, Run

Array = np.ndarray[Any, Any]

_NAN_BYTE = 0xFF  # in every float dtype


class Rig:
    """All plans share their results and workspaces, so no allocator is timed with them."""

    def __init__(self, found: Intake, inputs: Sequence[Any], plans: Iterable[Plan]) -> None:
        _, self._kind, self._gpu = found
        self._inputs = inputs
        self.backend = backend_of(found)
        self.meter = HostMeter() if self._gpu is None else GpuMeter(found, inputs)
        needs = ([*map(_bytes_of, plan.results), *plan.workspaces] for plan in plans)
        self._memory = [
            self._kind.workspace_allocator(max(*sizes, 1), self._gpu)(inputs)
            for sizes in zip_longest(*needs, fillvalue=0)
        ]

    def bind(self, plan: Plan) -> Run:
        values = [INSPECTORS[type(each)](each)[1] for each in self._inputs]
        values += [address for _, address in self._memory]
        return runner(plan, values, self._kind, self._gpu, self.backend)

    def try_out(self, plan: Plan, run: Run) -> tuple[float, list[Array]]:
        """The seconds that one run takes, and its results on the host."""
        places = [(view, at) for view, (_, at) in zip(plan.results, self._memory, strict=False)]
        for view, address in places:
            if view.size:  # what a plan fails to write must not still be there from the last
                self.meter.fill(address, _NAN_BYTE, _bytes_of(view))
        (seconds,) = self.meter.time([run])
        return seconds, [self._fetch(view, address) for view, address in places]

    def _fetch(self, view: View, address: int) -> Array:
        copy = np.empty(_bytes_of(view), np.uint8)
        if view.size:
            self.meter.fetch(copy.ctypes.data, address, copy.size)
        return phantom(view, copy.ctypes.data, copy).reshape(-1).view(view.dtype.numpy)


def _bytes_of(result: View) -> int:
    return result.size * result.dtype.size
