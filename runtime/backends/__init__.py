"""Compiling and launching, on the GPU and on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from kernloom.runtime.device import Device
from kernloom.runtime.plan import Launch

# Starts one launch, given the values of a call's slots and a stream.
Launcher = Callable[[Sequence[Any], int], None]


class Backend(Protocol):
    device: Device

    def launcher(self, launch: Launch) -> Launcher:
        """Compiles the launch's program if need be."""
