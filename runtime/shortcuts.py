"""Recognises the arguments of a frequent call, in a fraction of the time that their key takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from kernloom.runtime.arrays import INSPECTORS, kind_of
from kernloom.runtime.arrays.kind import Kind
from kernloom.runtime.binding import Bound
from kernloom.runtime.intake import is_emulating, types_in_tuples
from kernloom.runtime.script import Script, listed

# Takes a call's inputs, settings and outs. Gives its result, or None if it is for other arguments.
Shortcut = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Any]

# Making one costs as much as some dozens of keys. A prime, so that a loop's calls take turns.
MISSES_PER_SHORTCUT = 101


def _miss(inputs: Sequence[Any], settings: Sequence[Any], outs: Sequence[Any]) -> None:
    """The shortcut for no arguments."""


class Shortcuts:
    """One kernel's. Each checks all of its arguments, so threads may race to choose among them."""

    def __init__(self) -> None:
        self.latest: Shortcut = _miss  # while calls repeat it; it is tried without a hint
        self._previous: Shortcut = _miss
        self._by_hint: dict[int, Shortcut] = {}
        self._kind: Kind | None = None
        self._misses = 0

    def run_another(
        self, inputs: tuple[Any, ...], settings: tuple[Any, ...], outs: tuple[Any, ...]
    ) -> Any:
        """For arguments that the latest was not for."""
        if self._kind is None:
            return None
        tried, shortcut = self.latest, self._by_hint.get(self._kind.hint(inputs + outs), _miss)
        self.latest = shortcut if shortcut is self._previous else _miss
        self._previous = shortcut
        return None if shortcut is tried else shortcut(inputs, settings, outs)

    def note_miss(
        self,
        bound: Bound,
        inputs: tuple[Any, ...],
        settings: tuple[Any, ...],
        outs: tuple[Any, ...],
    ) -> None:
        """For arguments that only their key led to `bound`."""
        self._misses += 1
        if not self._misses % MISSES_PER_SHORTCUT and (
            shortcut := _shortcut_to(bound, inputs, settings, outs)
        ):
            self._kind = bound.kind
            self._by_hint[bound.kind.hint(inputs + outs)] = shortcut


def _shortcut_to(
    bound: Bound, inputs: tuple[Any, ...], settings: tuple[Any, ...], outs: tuple[Any, ...]
) -> Shortcut | None:
    """None if the arrays' library has no way to recognise them."""
    script, operands = Script(bound.steps), dict(enumerate(inputs + outs))
    arrays = {position: operand for position, operand in operands.items() if kind_of(operand)}
    names = [f"x{position}" for position in operands]
    with script.block("try:"):
        script.add(f"{listed(names[: len(inputs)])} = inputs")
        script.require("outs" if outs else "not outs")
        if outs:
            script.add(f"{listed(names[len(inputs) :])} = outs")
        _require_settings(script, settings)
        for position in sorted(operands.keys() - arrays):
            _require_number(script, position, operands[position])
        if not bound.kind.require_like(script, arrays):
            return None
    script.add("except (RuntimeError, TypeError, ValueError): return None")
    if bound.gpu is None:
        script.require("$is_emulating() is $was", is_emulating=is_emulating, was=is_emulating())
    return script.function("inputs, settings, outs")


def _require_settings(script: Script, settings: tuple[Any, ...]) -> None:
    script.add(f"{listed(f's{n}' for n in range(len(settings)))} = settings")
    for n, setting in enumerate(settings):
        script.require(
            f"s{n} is $setting or $is_same(s{n}, $setting)", setting=setting, is_same=_is_same
        )


def _is_same(given: Any, setting: Any) -> bool:
    return (
        type(given) is type(setting)
        and given == setting
        and types_in_tuples([given]) == types_in_tuples([setting])
    )


def _require_number(script: Script, position: int, number: Any) -> None:
    """Or None, for an input that was left out."""
    inspect = INSPECTORS[type(number)]
    key, value = inspect(number)
    script.require(f"type(x{position}) is $cls", cls=type(number))
    if number is None:
        script.add(f"v{position} = $value", value=value)
    else:
        script.add(f"key, v{position} = $inspect(x{position})", inspect=inspect)
        script.require("key == $expected", expected=key)
