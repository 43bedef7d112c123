"""Compiling and launching, on the GPU and on the host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from kernloom.runtime.device import Device
from kernloom.runtime.plan import Launch, Program

# Starts one launch, given the values of a call's slots and a stream.
Launcher = Callable[[Sequence[Any], int], None]


class Backend(ABC):
    def __init__(self, device: Device) -> None:
        self.device = device
        # Never unloaded: a captured graph may launch a function at any time.
        self.functions: dict[Program, Any] = {}

    def function(self, program: Program) -> Any:
        if program not in self.functions:
            self.functions[program] = self._load(program)
        return self.functions[program]

    @abstractmethod
    def _load(self, program: Program) -> Any:
        """Compiles a program, or takes it from the disk cache."""

    @abstractmethod
    def launcher(self, launch: Launch) -> Launcher: ...
