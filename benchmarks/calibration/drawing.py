"""Draws cases of several kinds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def drawn(kinds: Iterable[tuple[int, Callable[[], T]]], is_kept: Callable[[T], bool]) -> list[T]:
    """So many of each kind, less any repeats."""
    groups = (islice(filter(is_kept, iter(draw, None)), count) for count, draw in kinds)
    return list(dict.fromkeys(case for group in groups for case in group))
