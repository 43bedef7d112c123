"""Finds an `out` that shares memory with an input, and plans around it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from kernloom.runtime.device import Device
from kernloom.runtime.errors import ArgumentValueError
from kernloom.runtime.layout import View, phantom
from kernloom.runtime.patterns.map import plan_copy
from kernloom.runtime.plan import Argument, Plan


class OverlapCheck:
    """Made once for a layout; called with the addresses of each call."""

    def __init__(self, inputs: Sequence[Argument], plan: Plan) -> None:
        written = list(enumerate(plan.results, len(inputs)))
        used = plan.positions
        self._hazards = [
            (
                slot,
                out_slot,
                *_clashing_distances(view, out),
                (slot, out_slot - len(inputs)) in plan.in_place and _coincide(view, out),
            )
            for slot, view in enumerate(inputs)
            for out_slot, out in written
            if slot in used and isinstance(view, View) and view.size and out.size
        ]
        self._out_pairs = [
            (slot, other_slot, *_clashing_distances(view, other), view, other)
            for (slot, view), (other_slot, other) in combinations(written, 2)
        ]

    def needs_temporary(self, addresses: Sequence[Any]) -> bool:
        for slot, other_slot, low, high, view, other in self._out_pairs:
            if low < addresses[other_slot] - addresses[slot] < high and np.shares_memory(
                phantom(view, addresses[slot]), phantom(other, addresses[other_slot])
            ):
                raise ArgumentValueError("the arrays in out overlap each other")
        for slot, out_slot, low, high, same_is_safe in self._hazards:
            distance = addresses[out_slot] - addresses[slot]
            if low < distance < high and not (same_is_safe and distance == 0):
                return True
        return False


def _clashing_distances(view: View, out: View) -> tuple[int, int]:
    """The open interval of out's address minus the view's in which their spans meet."""
    (view_start, view_end), (out_start, out_end) = view.byte_span, out.byte_span
    return view_start - out_end, view_end - out_start


def _coincide(view: View, out: View) -> bool:
    """Whether, from one address, each result element lies exactly on the element that it reads."""
    return view.dtype.size == out.dtype.size and view.strides_in(out.shape) == out.strides_in(
        out.shape
    )


def through_temporaries(fresh: Plan, inputs: int, outs: tuple[View, ...], device: Device) -> Plan:
    """Turns a plan for new results into one that writes them to workspaces, then copies them."""

    def moved(slot: int) -> int:
        return slot if slot < inputs else slot + len(outs)

    launches = [launch.renumbered(moved) for launch in fresh.launches]
    launches += [
        plan_copy(temporary, out, (moved(slot), slot), device)
        for slot, (temporary, out) in enumerate(zip(fresh.results, outs, strict=True), inputs)
        if out.size
    ]
    temporaries = tuple(result.size * result.dtype.size for result in fresh.results)
    return fresh._replace(
        results=outs, launches=tuple(launches), workspaces=temporaries + fresh.workspaces
    )
