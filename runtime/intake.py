"""Checks a call's arguments and describes them: the slow path, taken once for each layout."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from operator import is_
from typing import Any, NamedTuple, cast

from kernloom.runtime.arrays import INSPECTORS, kind_of
from kernloom.runtime.arrays.kind import Kind
from kernloom.runtime.arrays.numpy import KIND as NUMPY
from kernloom.runtime.checks import checked_shape
from kernloom.runtime.device import CPU_VARIANT, EMULATOR, FAST_CPU, Device
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError, KernloomError
from kernloom.runtime.layout import View
from kernloom.runtime.plan import Argument, Request
from kernloom.runtime.records import Record, count_results

# The names of the bundles that are not lists: a Quantized, and either that or one array.
QUANTIZED, WEIGHTS = "q", "weight"
_SEQUENCES = (tuple, list)  # a union would be made anew for each call


class Intake(NamedTuple):
    request: Request
    kind: Kind
    gpu: int | None


def is_emulating() -> bool:
    return os.environ.get("KERNLOOM_EMULATE", "") not in ("", "0")


def hashable_settings(record: Record, settings: Sequence[Any]) -> tuple[Any, ...]:
    """Lists become tuples, so that `dim=[0, 1]` works."""
    converted = tuple(map(_without_lists, settings))
    for name, value in zip(record.settings, converted, strict=True):
        parts = [each for part in _items(value) for each in _items(part)]
        # A tensor hashes by identity, and could change under a stored call.
        if any(type(part).__hash__ is None or hasattr(type(part), "__dlpack__") for part in parts):
            raise ArgumentTypeError(f"{name} cannot be a {type(value).__name__}")
    return converted


def types_in_tuples(settings: Sequence[Any]) -> tuple[type, ...]:
    """They tell window=(1.0, 0) from (1, 0), which it equals. A Layout was checked when made."""
    types: tuple[type, ...] = ()
    for value in settings:
        if isinstance(value, tuple) and not hasattr(type(value), "scales_shape"):
            types += (*map(type, value), *types_in_tuples(value))
    return types


def _without_lists(value: Any, levels: int = 2) -> Any:
    """The same object, if it has none."""
    if not levels or type(value) not in (list, tuple):
        return tuple(value) if levels and isinstance(value, list) else value
    items = tuple(_without_lists(each, levels - 1) for each in value)
    is_same = type(value) is tuple and all(map(is_, items, value))
    return value if is_same else items


def _items(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def as_outs(record: Record, out: Any) -> tuple[Any, ...]:
    if out is None:
        return ()
    outs = tuple(out) if isinstance(out, _SEQUENCES) else _parts_of(out)
    count = count_results(record)
    if len(outs) != count and not (record.scoring and len(outs) == count + 1):
        raise ArgumentTypeError(
            f"out must be {'an array' if count == 1 else f'a tuple of {count} arrays'}"
        )
    return outs


def _parts_of(operand: Any) -> tuple[Any, ...]:
    """A Quantized's two arrays, or else itself. A tracer's proxy has every attribute."""
    parts = getattr(operand, "_codes_and_scales", None)
    return parts if isinstance(parts, tuple) else (operand,)


def arrays_of(bundle: Any, kernel: str, name: str) -> Sequence[Any]:
    """The arrays in a Quantized, or in a list."""
    if name == WEIGHTS:
        return _parts_of(bundle)
    is_quantized = name == QUANTIZED
    arrays = getattr(bundle, "_codes_and_scales", None) if is_quantized else bundle
    if not isinstance(arrays, tuple | list):
        expected = "a kl.Quantized" if is_quantized else "a list or tuple of arrays"
        raise ArgumentTypeError(f"{kernel}: {name} must be {expected}, not {type(bundle).__name__}")
    if not arrays:
        raise ArgumentValueError(f"{kernel}: {name} must hold at least one array")
    return arrays


def layout_of(bundle: Any) -> Hashable:
    """None unless it is a Quantized."""
    return bundle._layout if hasattr(type(bundle), "_codes_and_scales") else None


def names_of(record: Record, inputs: int, outs: int) -> list[str]:
    """What errors call each input and out."""
    bundled = range(inputs - len(record.arguments) + 1)
    names = []
    for name in record.arguments:
        if name[0] != "*":
            names.append(name)
        else:
            names += [WEIGHTS if name[1:] == WEIGHTS else f"{name[1:]}[{n}]" for n in bundled]
    return names + ["out"] * outs


def prepare(record: Record, inputs: Sequence[Any], outs: Sequence[Any]) -> list[Any]:
    """The inputs and outs, with stand-ins for those that kernels cannot read as they are."""
    prepared = []
    names = names_of(record, len(inputs), len(outs))
    for name, operand in zip(names, (*inputs, *outs), strict=True):
        with blaming(name):
            kind = kind_of(operand)
            prepared.append(kind.prepare(operand) if kind else operand)
    return prepared


def describe(
    record: Record, operands: Sequence[Any], inputs: int, settings: Sequence[Any]
) -> Intake:
    """For operands that `prepare` returned, of which the first are `inputs`."""
    arguments: list[Argument] = []
    homes: dict[tuple[Kind, int | None], str] = {}
    names = names_of(record, inputs, len(operands) - inputs)
    for name, operand in zip(names, operands, strict=True):
        kind = kind_of(operand)
        if kind is None and name == "out":
            raise ArgumentTypeError(f"out must be an array, not {type(operand).__name__}")
        if kind is None:
            arguments.append(cast(Argument, INSPECTORS[type(operand)](operand)[0]))
            continue
        with blaming(name):
            view, gpu, writable = kind.describe(operand)
        checked_shape(name, view.shape)
        if name == "out" and not writable:
            raise ArgumentValueError(f"out is a read-only {kind.name} array")
        arguments.append(view)
        homes.setdefault((kind, gpu), name)

    if not homes and record.ruled and "like" in names:
        homes[NUMPY, None] = "like"
    kind, gpu = _single_home(homes)
    named_settings = dict(zip(record.settings, settings, strict=True))
    device = _device(gpu, named_settings["variant"])
    request = Request(
        tuple(arguments[:inputs]),
        named_settings,
        tuple(cast(list[View], arguments[inputs:])) or None,
        device,
        kind.conventions(),
    )
    return Intake(request, kind, gpu)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Puts a name in front of kernloom's errors."""
    try:
        yield
    except KernloomError as error:
        error.args = (f"{name}: {error}",)
        raise


def _single_home(homes: dict[tuple[Kind, int | None], str]) -> tuple[Kind, int | None]:
    if not homes:
        raise ArgumentTypeError("at least one argument must be an array")
    if len(homes) > 1:
        places = " and ".join(
            f"{name} is a {kind.name} array on {'the CPU' if gpu is None else f'cuda:{gpu}'}"
            for (kind, gpu), name in homes.items()
        )
        error = ArgumentValueError if len({kind for kind, _ in homes}) == 1 else ArgumentTypeError
        raise error(f"arrays must be of one kind and on one device, but {places}")
    return next(iter(homes))


def _device(gpu: int | None, variant: object) -> Device:
    if gpu is None:
        is_for_gpus = is_emulating() if variant is None else variant != CPU_VARIANT
        return EMULATOR if is_for_gpus else FAST_CPU
    from kernloom.runtime.backends import driver

    return driver.describe(gpu)
