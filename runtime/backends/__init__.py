"""Compiling and launching, on the GPU and on the host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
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

# Starts one launch, given the values of a call's slots and a stream.
Launcher = Callable[[Sequence[Any], int], None]

TENSOR_MAP_BYTES = 128
_STORED_MAPS = 256  # addresses for each operand: a model's layers share one plan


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

    def selector(self, slots: Sequence[Slot]) -> Callable[[Sequence[Any]], Sequence[Any]]:
        """What picks a launch's slots from a call's values."""
        if len(slots) > 1 and all(isinstance(slot, int) for slot in slots):
            return itemgetter(*slots)
        recipes = [self._recipe(slot) for slot in slots]
        return lambda values: [
            number
            if position is None
            else values[position] + number
            if number
            else values[position]
            for position, number in recipes
        ]

    def argument_selector(
        self, launch: Launch
    ) -> tuple[str, Callable[[Sequence[Any]], Sequence[Any]]]:
        """The format of a launch's tensor maps and slots, and how a call's values give them."""
        select = self.selector(launch.slots)
        if not launch.maps:
            return launch.slot_format, select
        encoders = [
            (lru_cache(_STORED_MAPS)(self._encoder(each)), each.slot) for each in launch.maps
        ]

        def with_maps(values: Sequence[Any]) -> Sequence[Any]:
            slots = select(values)
            return [*[encode(slots[slot]) for encode, slot in encoders], *slots]

        return f"{TENSOR_MAP_BYTES}s" * len(encoders) + launch.slot_format, with_maps

    def raise_alarm(self, stream: int) -> None:  # noqa: B027
        """Empties the mailbox, and raises what was in it."""

    def _recipe(self, slot: Slot) -> tuple[int | None, Any]:
        """A value's position, if any, and what is added to it."""
        match slot:
            case Shifted():
                return slot
            case Constant(value):
                return None, value
            case Mailbox():
                return None, self._mailbox_address()
            case Alarm():
                return None, alarms.number_of(slot)
        return slot, 0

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
    def launcher(self, launch: Launch) -> Launcher: ...
