"""Rules: how a built-in kernel's arguments become runs of its body.

A rule is a pure function of shapes. It declares the kernel's public arguments by its own
signature, checks them, and says which windows of them the pattern is to run on. It does no maths.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple


class Rule(NamedTuple):
    arrange: Callable[..., None]
    supplies: tuple[str, ...]  # the spec's inputs and options that the caller does not see
    results: int | None  # that the caller gets, if not as many as the body has
    returns: str  # what they come in, if not by themselves
    is_transparent: bool  # the body alone means the same, so other bodies may call it

    @property
    def parameters(self) -> tuple[str, ...]:
        """Those after the call. `inspect` would take longer to import than a plan to make."""
        code = self.arrange.__code__
        return code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]


def rule(
    supplies: str = "",
    *,
    results: int | None = None,
    returns: str = "",
    is_transparent: bool = False,
) -> Callable[[Callable[..., None]], Rule]:
    return lambda arrange: Rule(arrange, tuple(supplies.split()), results, returns, is_transparent)


def default(number: float) -> Any:
    """The wrapper's default for an array or number. The rule gets it as a Scalar."""
    return number


@cache
def find(name: str | None) -> Rule | None:
    """By a name such as `shape.permute`."""
    module, _, function = (name or "").partition(".")
    if not module or not find_spec(f"{__name__}.{module}"):
        return None
    found = getattr(import_module(f"{__name__}.{module}"), function, None)
    return found if isinstance(found, Rule) else None
