"""Recognises tensors with Dynamo's guard, which is private, so trusted only after a trial."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from kernloom.runtime.arrays.kind import ALIGNMENT_MASK
from kernloom.runtime.script import Script, listed

PLAIN = (torch.Tensor, torch.nn.Parameter)


def require_like(script: Script, arrays: Mapping[int, Any]) -> bool:
    """As `Kind.require_like`."""
    if _python_dispatch._is_in_torch_dispatch_mode:  # which would see the trial's tensors
        return False
    places: dict[int, int] = {}  # the guard takes each tensor once
    for position, array in arrays.items():
        if type(array) not in PLAIN or not array.data_ptr():
            return False
        if (first := places.setdefault(id(array), position)) != position:
            script.require(f"x{position} is x{first}")
            script.add(f"v{position} = v{first}")
            continue
        # The guard would abort the process on a nested tensor, or one without an address.
        script.require(f"type(x{position}) is $cls and not x{position}.is_nested", cls=type(array))
        script.add(f"v{position} = x{position}.data_ptr()")
        script.require(
            f"v{position} and v{position} & $mask == $misalignment",
            mask=ALIGNMENT_MASK,
            misalignment=array.data_ptr() & ALIGNMENT_MASK,
        )
    if not _passes_trial():
        return False
    script.require(
        f"$guard{listed(f'x{position}' for position in places.values())}",
        guard=_guard(*(arrays[position] for position in places.values())),
    )
    script.require(
        "$forward_ad._current_level < 0"
        " and not ($dispatch._is_in_torch_dispatch_mode or $is_jit_tracing())",
        forward_ad=forward_ad,
        dispatch=_python_dispatch,
        is_jit_tracing=torch._C._is_tracing,
    )
    if any(array.requires_grad for array in arrays.values()):
        script.require("not $gradients_are_on()", gradients_are_on=torch.is_grad_enabled)
    return True


def _guard(*tensors: Any) -> Callable[..., bool]:
    guards = torch._C._dynamo.guards.TensorGuards
    check: Callable[..., bool] = guards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    return check


def _passes_trial() -> bool:
    """Whether a guard notices all that is left to it.

    The answer is not kept: inside a `__torch_dispatch__`, a guard is blind to a lazy negation.
    """

    def empty(shape: Any = (2, 2), strides: Any = (2, 1), **changed: Any) -> Any:
        options = {"dtype": torch.float32, "device": "cpu", **changed}
        return torch.empty_strided(shape, strides, **options)

    try:
        matches = _guard(empty())
        others = (
            empty(shape=(3, 2)),
            empty(strides=(1, 2)),
            empty(dtype=torch.int32),
            empty(device="meta"),
            empty(requires_grad=True),
            empty()._neg_view(),
        )
        return matches(empty()) is True and not any(map(matches, others))
    except (AttributeError, RuntimeError, TypeError):
        return False
