"""The plans that a call could run with, and the one that the others are checked against."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from kernloom.runtime.binding import plan_untuned
from kernloom.runtime.errors import KernloomError
from kernloom.runtime.plan import Plan, Request
from kernloom.runtime.records import Record
from kernloom.runtime.tuning import Choice

# For tiled patterns, those that share the least with the fast variants come first.
_REFERENCES = ("direct", "unit", "blocked")
# Beyond these, `direct` would take seconds, and could not win.
_MAX_DIRECT_FLOPS = {"cpu": 1e10, "emulator": 1e10}
_MAX_DIRECT_FLOPS_ON_GPU = 2e11
_MAX_EXTRA_WORKSPACE = 256 << 20  # a tiling must not run the caller out of memory


class Candidates(NamedTuple):
    plans: dict[Choice, Plan]  # no two run the same launches
    default: Choice
    reference: Choice
    refusals: dict[str, str]  # a variant, and why it is not among them


def candidates_for(record: Record, request: Request) -> Candidates:
    default = plan_untuned(record, request)
    plans: dict[Choice, Plan] = {}
    refusals = {}

    def add(choice: Choice, plan: Plan) -> Choice:
        """Gives the first choice that has this plan."""
        for known, other in plans.items():
            if (other.launches, other.workspaces) == (plan.launches, plan.workspaces):
                return known
        plans[choice] = plan
        return choice

    limit = _MAX_DIRECT_FLOPS.get(request.device.arch, _MAX_DIRECT_FLOPS_ON_GPU)
    firsts = {}
    for variant in sorted(record.variants, key=lambda name: name != default.variant):
        if variant == "direct" != default.variant and default.flops > limit:
            refusals[variant] = "it is too slow to try at this size"
            continue
        try:
            plan = plan_untuned(record, Choice(variant).forced_on(request))
            firsts[variant] = add(Choice(variant, plan.tiling), plan)
        except KernloomError as error:
            refusals[variant] = str(error)
            continue
        for choice in (Choice(variant, tiling) for tiling in plan.tilings):
            with suppress(KernloomError):
                other = plan_untuned(record, choice.forced_on(request))
                if sum(other.workspaces) <= sum(plan.workspaces) + _MAX_EXTRA_WORKSPACE:
                    add(choice, other)

    # A rule's runs may each pick another variant, and then no name gives the default's plan.
    chosen = add(Choice(None), default)
    is_tiled = record.contraction or record.scoring
    references = [firsts[name] for name in _REFERENCES if is_tiled and name in firsts]
    return Candidates(plans, chosen, [*references, chosen][0], refusals)
