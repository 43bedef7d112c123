"""What a generated wrapper calls. A layout seen before goes straight to its bound plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from kernloom.runtime import functions, intake, tracing
from kernloom.runtime.arrays import INSPECTORS, kind_of
from kernloom.runtime.backends import Backend
from kernloom.runtime.binding import Bound, bind
from kernloom.runtime.errors import ArgumentTypeError, KernloomError
from kernloom.runtime.intake import Intake, is_emulating, types_in_tuples
from kernloom.runtime.records import Record
from kernloom.runtime.shortcuts import Shortcuts
from kernloom.runtime.tracing import has_dynamo

MAX_STORED_CALLS = 1024  # for each kernel

Wrapper = TypeVar("Wrapper", bound=Callable[..., Any])


class Kernel:
    wrapper: Callable[..., Any]

    def __init__(self, record: Record) -> None:
        self.record = record
        self.handle = f"{record.name}#{next(_serials)}"  # a constant that a tracer can guard on
        self._calls: dict[Hashable, Bound] = {}
        self._shortcuts = Shortcuts()
        by_handle[self.handle] = self

    def wrapped_by(self, wrapper: Wrapper) -> Wrapper:
        """Lets `explain` and `variants` find the kernel behind a function."""
        vars(wrapper)["_kernel"] = self
        self.wrapper = functions.by_name[self.record.name] = wrapper
        if wrapper.__module__.startswith(f"{functions.BUILT_IN}."):
            wrapper.__module__ = "kernloom"  # where pickles find it, whatever its family
        return wrapper

    def run(self, inputs: tuple[Any, ...], settings: tuple[Any, ...], out: Any) -> Any:
        if has_dynamo() and (tracing.watch.is_traced() or tracing.watch.callback()):
            from kernloom.runtime.tracing.calls import traced_call

            return traced_call(self, inputs, settings, out)
        try:
            outs = () if out is None else intake.as_outs(self.record, out)
            result = self._shortcuts.latest(inputs, settings, outs)
            if result is None:
                result = self._shortcuts.run_another(inputs, settings, outs)
            return self._run_by_key(inputs, settings, outs) if result is None else result
        except KernloomError as error:
            if not error._names_its_kernel:
                error.args, error._names_its_kernel = (f"{self.record.name}: {error}",), True
            raise

    def forget_calls(self) -> None:
        self._calls.clear()
        self._shortcuts = Shortcuts()

    def _run_by_key(
        self, inputs: tuple[Any, ...], settings: tuple[Any, ...], outs: tuple[Any, ...]
    ) -> Any:
        try:
            keys: list[object] = [settings, len(outs)]  # a list's last array is not an out
            if len(settings) > 1:  # more than `variant`, and dim=False would equal dim=0
                keys += map(type, settings)
            values = []
            for operand in inputs + outs:
                key, value = INSPECTORS[type(operand)](operand)
                keys.append(key)
                values.append(value)
            layout = tuple(keys)
            bound = (
                self._calls.get(layout)
                or self._calls.get((layout, emulating := is_emulating()))
                or self._calls.get((layout, emulating, types_in_tuples(settings)))
            )
        except (RuntimeError, TypeError, ValueError):
            return self._run_unusual(inputs, settings, outs)
        if bound is None:
            prepared = intake.prepare(self.record, inputs, outs)
            if any(new is not old for new, old in zip(prepared, inputs + outs, strict=True)):
                return self._run_on_stand_ins(prepared, inputs, settings, outs)
            bound = self._bind(layout, prepared, len(inputs), settings)
        self._shortcuts.note_miss(bound, inputs, settings, outs)
        return bound.call(inputs, values, outs)

    def _bind(
        self, layout: Hashable, operands: list[Any], inputs: int, settings: tuple[Any, ...]
    ) -> Bound:
        found = intake.describe(
            self.record, operands, inputs, intake.hashable_settings(self.record, settings)
        )
        bound = bind(self.record, found.request, found.kind, found.gpu, backend_of(found))
        if len(self._calls) >= MAX_STORED_CALLS:
            self.forget_calls()
        # A key has only what its call depends on, so most calls never work out the rest.
        if types := types_in_tuples(settings):
            layout = layout, is_emulating(), types
        elif found.gpu is None:
            layout = layout, is_emulating()
        self._calls[layout] = bound
        return bound

    def _run_unusual(
        self, inputs: tuple[Any, ...], settings: tuple[Any, ...], outs: tuple[Any, ...]
    ) -> Any:
        """For arguments that gave no key: either a check names the culprit, or `dim` is a list."""
        intake.prepare(self.record, inputs, outs)
        hashable = intake.hashable_settings(self.record, settings)
        if all(new is old for new, old in zip(hashable, settings, strict=True)):
            intake.describe(self.record, inputs + outs, len(inputs), settings)
            raise ArgumentTypeError("an argument could not be read")
        return self.run(inputs, hashable, outs or None)

    def _run_on_stand_ins(
        self,
        prepared: list[Any],
        inputs: tuple[Any, ...],
        settings: tuple[Any, ...],
        outs: tuple[Any, ...],
    ) -> Any:
        stand_ins = prepared[len(inputs) :]
        result = self.run(tuple(prepared[: len(inputs)]), settings, stand_ins or None)
        for operand, stand_in in zip(inputs + outs, prepared, strict=True):
            if stand_in is not operand and (kind := kind_of(operand)):
                kind.release(stand_in)
        for out, stand_in in zip(outs, stand_ins, strict=True):
            if stand_in is not out and (kind := kind_of(out)):
                kind.write_back(out, stand_in)
        if not outs or hasattr(result, "_codes_and_scales"):
            return result
        return outs[0] if len(outs) == 1 else outs


def backend_of(found: Intake) -> Backend:
    if found.gpu is None:
        from kernloom.runtime.backends import host

        return host.backend(found.request.device)
    from kernloom.runtime.backends import cuda

    return cuda.backend(found.gpu)


by_handle: WeakValueDictionary[str, Kernel] = WeakValueDictionary()
_serials = count()


def forget_all_calls() -> None:
    """After tuning; and a forked child must not launch through its parent's CUDA context."""
    for kernel in [*by_handle.values()]:
        kernel.forget_calls()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_all_calls)
