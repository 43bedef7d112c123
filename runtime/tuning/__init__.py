"""Times a call's variants and remembers the winner. A call that was never tuned loads only this."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, NamedTuple

from kernloom.runtime.device import Device
from kernloom.runtime.plan import Request
from kernloom.runtime.records import Record

if TYPE_CHECKING:
    from pathlib import Path


class Choice(NamedTuple):
    variant: str | None  # None leaves it to the heuristic
    tiling: str = ""

    def __str__(self) -> str:
        return f"{self.variant or 'the heuristic'}{', ' * bool(self.tiling)}{self.tiling}"

    def forced_on(self, request: Request) -> Request:
        """The device stays, though `variant=` would send host arrays to the emulator."""
        settings = {**request.settings, "variant": self.variant}
        return request._replace(settings=settings, tiling=self.tiling or None)


_winners: dict[tuple[str | None, str], dict[str, Choice]] = {}


def path_of(device: Device) -> Path:
    from kernloom.runtime.backends import cache

    name = "-".join(re.findall("[a-z0-9]+", device.name.lower()))
    return cache.directory() / "tuning" / f"{name}.json"


def winners(device: Device) -> dict[str, Choice]:
    """By the key of their call. A process looks for the device's file once."""
    place = os.environ.get("KERNLOOM_CACHE_DIR"), device.name
    if place not in _winners:
        found = {}
        if os.path.exists(path := path_of(device)):
            from kernloom.runtime.tuning import store

            found = store.load(path)
        _winners.setdefault(place, found)
    return _winners[place]


def winner_of(record: Record, request: Request) -> Choice | None:
    if request.settings.get("variant") is not None or not (known := winners(request.device)):
        return None
    from kernloom.runtime.tuning import naming

    return known.get(naming.key_of(naming.call_of(record, request)))
