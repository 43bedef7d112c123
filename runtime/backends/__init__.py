"""Compiling and launching, on the GPU and on the host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from kernloom.runtime.backends import alarms
from kernloom.runtime.device import Device
from kernloom.runtime.plan import (
    Alarm,
    Constant,
    Launch,
    Mailbox,
    Program,
    Shifted,
    Slot,
    TensorMap,
)
from kernloom.runtime.script import Script

# Starts one launch, given the values of a call's slots and a stream.
Launcher = Callable[[Sequence[Any], int], None]

TENSOR_MAP_BYTES = 128
_STORED_MAPS = 256  # addresses for each operand: a model's layers share one plan


def element_bytes(tensor_map: TensorMap) -> int:
    return int(tensor_map.element.lstrip("tfu")) // 8


class Backend(ABC):
    # Its first word is the number of an alarm that an earlier launch left, or 0.
    mailbox: Sequence[int] = (0,)

    def __init__(self, device: Device) -> None:
        self.device = device
        # Never unloaded: a captured graph may launch a function at any time.
        self.functions: dict[Program, Any] = {}

    def function(self, program: Program) -> Any:
        if program not in self.functions:
            self.functions[program] = self._load(program)
        return self.functions[program]

    def launcher(self, launch: Launch) -> Launcher:
        script = Script()
        for slot in launch.slots:
            if isinstance(position := slot.position if isinstance(slot, Shifted) else slot, int):
                script.add(f"v{position} = values[{position}]")
        self.write_launch(script, launch)
        return script.function("values, stream")

    def argument_expressions(self, script: Script, launch: Launch) -> tuple[str, list[str]]:
        """The format of a launch's tensor maps and slots, and how a call's values give them."""
        slots = [self.slot_expression(script, slot) for slot in launch.slots]
        maps = [
            script.expression(
                f"$encode({slots[each.slot]})", encode=lru_cache(_STORED_MAPS)(self._encoder(each))
            )
            for each in launch.maps
        ]
        return f"{TENSOR_MAP_BYTES}s" * len(maps) + launch.slot_format, maps + slots

    def slot_expression(self, script: Script, slot: Slot) -> str:
        match slot:
            case Shifted(position, offset):
                return script.expression(f"v{position} + $offset", offset=offset)
            case Constant(value):
                return script.expression("$constant", constant=value)
            case Mailbox():
                return script.expression("$mailbox", mailbox=self._mailbox_address())
            case Alarm():
                return script.expression("$alarm", alarm=alarms.number_of(slot))
        return f"v{slot}"

    def raise_alarm(self, stream: int) -> None:  # noqa: B027
        """Empties the mailbox, and raises what was in it."""

    @abstractmethod
    def _mailbox_address(self) -> int:
        """As a kernel sees it."""

    @abstractmethod
    def _encoder(self, tensor_map: TensorMap) -> Callable[[int], bytes]:
        """What encodes the map for an address."""

    @abstractmethod
    def _load(self, program: Program) -> Any:
        """Compiles a program, or takes it from the disk cache."""

    @abstractmethod
    def write_launch(self, script: Script, launch: Launch) -> None:
        """Adds the lines that start a launch on `stream`."""
