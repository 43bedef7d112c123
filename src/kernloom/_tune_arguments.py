"""Makes the arguments of a call from the words of `kernloom tune`, or of a `--case`."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

import kernloom
from kernloom.runtime import intake
from kernloom.runtime.arrays import INSPECTORS, foreign
from kernloom.runtime.backends import driver
from kernloom.runtime.checks import checked_shape
from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import BOOL, DTYPES, DType, as_dtype
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError, BackendError, suggest
from kernloom.runtime.example_calls import quantized_views, request_of, usual_dtype
from kernloom.runtime.inspection import record_of
from kernloom.runtime.layout import View, dense_view
from kernloom.runtime.plan import Argument, Request
from kernloom.runtime.quantized import PACKING, Layout
from kernloom.runtime.records import Case, Record

_ADDRESS_SPACE = 1 << 48
_ARRAY = re.compile(
    r"(?:(?P<name>\w+)=)?(?P<shape>scalar|\d+(?:x\d+)*)(?P<layout>\.T|\.CL)?"
    r"(?::(?P<type>\w+)(?:/(?P<block>\d+))?)?",
    re.ASCII,
)


class _Array(NamedTuple):
    name: str
    view: View
    format: Any  # of a Quantized, which checks it
    block: int | None


def has_gpu() -> bool:
    try:
        return not intake.is_emulating() and driver.call("cuDeviceGetCount") > 0
    except BackendError:
        return False


def arguments(
    record: Record, shapes: Sequence[str], settings: Sequence[str], dtype: DType, on_gpu: bool
) -> dict[str, Any]:
    """Random arrays, and the settings."""
    given = dict(map(_setting, settings))
    arrays = _named(record, shapes, given, dtype)
    sizes = [n for each in arrays if each.view.dtype.is_float for n in each.view.shape if n > 1]
    generator = np.random.default_rng(0)
    for name, view, format, block in arrays:
        value = _placed(view, _random(view, min(sizes, default=100), generator), on_gpu)
        if format:
            value = kernloom.quantize(value, format, block=block)
        given[name] = [*given.get(name, ()), value] if name in _lists(record) else value
    return given


def request(
    kernel: Callable[..., Any],
    shapes: Sequence[str],
    settings: Sequence[str],
    dtype: DType,
    device: Device,
) -> Request:
    """The same call, described but not made."""
    record, given = record_of(kernel), dict(map(_setting, settings))
    _check_settings(kernel, given)
    described: dict[str, list[Argument]] = {
        name: [_number(name, given[name])] for name in record.arguments if name in given
    }
    for name, view, format, block in _named(record, shapes, given, dtype):
        if view.byte_span[1] >= _ADDRESS_SPACE:
            raise ArgumentValueError(f"an array of shape {view.shape} is too large")
        layout = Layout.checked(format, block, view.shape, view.dtype) if format else None
        is_bundle = name in _bundles(record) and name not in _lists(record)
        if layout and not is_bundle:
            raise ArgumentTypeError(f"{name} cannot be quantized")
        if layout and view != dense_view(view.dtype, view.shape):
            raise ArgumentValueError(f"{name} is quantized, so it must be row-major")
        if is_bundle and name == intake.QUANTIZED and not layout:
            raise ArgumentTypeError(f"{name} must be quantized, such as 64x256:q4/32")
        if is_bundle:
            given[name] = layout
        described.setdefault(name, []).extend(quantized_views(layout) if layout else [view])
    for name in _bundles(record):
        if name not in described:
            raise ArgumentValueError(f"it needs a shape for {name}")
    if not shapes and "like" not in record.arguments:
        raise ArgumentValueError("it needs a shape, such as 16x4096")
    return request_of(kernel, Case({}, given), dtype, device, described)


def _number(name: str, value: object) -> Argument:
    if not isinstance(value, int | float | None):
        raise ArgumentTypeError(f"{name} must be a number, not {value!r}")
    return cast(Argument, INSPECTORS[type(value)](value)[0])


def _check_settings(kernel: Callable[..., Any], given: dict[str, Any]) -> None:
    record, parameters = record_of(kernel), inspect.signature(kernel).parameters
    settable = [name for name in parameters if name not in {"out", "like", *_bundles(record)}]
    for name in given:
        if name not in settable:
            raise ArgumentValueError(f"there is no '{name}' to set; {suggest(name, settable)}")
    for name in record.settings:
        is_needed = name in settable and parameters[name].default is inspect.Parameter.empty
        if is_needed and name not in given:
            raise ArgumentValueError(f"it needs --set {name}=VALUE")


def _bundles(record: Record) -> list[str]:
    return [name[1:] for name in record.arguments if name[0] == "*"]


def _lists(record: Record) -> set[str]:
    return {*_bundles(record)} - {intake.QUANTIZED, intake.WEIGHTS}


def _named(
    record: Record, shapes: Sequence[str], settings: Iterable[str], dtype: DType
) -> list[_Array]:
    """Unnamed shapes go to the kernel's arrays in order."""
    names, taken = [name.removeprefix("*") for name in record.arguments], set(settings)
    arrays = []
    for word in shapes:
        if not (found := _ARRAY.fullmatch(word)):
            raise ArgumentValueError(
                f"'{word}' is not a shape such as 16x4096, 4096:f32 or 64x256.T"
            )
        free = (name for name in names if name not in taken)
        if (name := found["name"] or next(free, None)) is None:
            raise ArgumentValueError(f"too many shapes; {record.name} takes {', '.join(names)}")
        if name not in names:
            raise ArgumentValueError(f"{record.name} has no array '{name}'; {suggest(name, names)}")
        if name in taken:
            raise ArgumentValueError(f"{name} is given twice")
        taken |= {name} - _lists(record)
        arrays.append(_array(name, found, usual_dtype(record, name, dtype)))
    return arrays


def _setting(word: str) -> tuple[str, Any]:
    name, is_pair, text = word.partition("=")
    if not is_pair:
        raise ArgumentValueError(f"--set takes NAME=VALUE, such as dim=1, not '{word}'")
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return name, text
    return name, tuple(value) if isinstance(value, list) else value


def _array(name: str, found: re.Match[str], dtype: DType) -> _Array:
    _, sizes, layout, kind, block = found.groups()
    shape = () if sizes == "scalar" else tuple(map(int, sizes.split("x")))
    if layout and len(shape) < 2:
        arranged = "transposed" if layout == ".T" else "channels-last"
        raise ArgumentValueError(f"'{found[0]}' has too few dimensions to be {arranged}")
    order = [*reversed(range(len(checked_shape(name, shape))))]
    if layout == ".T":
        shape, order[:2] = (*shape[:-2], shape[-1], shape[-2]), order[1::-1]
    elif layout:
        order = [1, *order[:-2], 0]
    if block or (kind in PACKING and kind not in DTYPES):
        return _Array(name, dense_view(dtype, shape, order), kind, int(block) if block else None)
    return _Array(name, dense_view(as_dtype(kind or dtype), shape, order), None, None)


def _random(view: View, indices: int, generator: np.random.Generator) -> np.ndarray[Any, Any]:
    """As they lie in memory. Integers wider than a byte may be indices, so fit every dimension."""
    dtype = view.dtype
    try:
        if dtype.is_float:
            return generator.standard_normal(view.size, np.float32).astype(dtype.numpy)
        limit = 2 if dtype is BOOL else 256 if dtype.size == 1 else indices
        return generator.integers(limit, size=view.size).astype(dtype.numpy)
    except (MemoryError, ValueError) as error:
        raise ArgumentValueError(f"an array of shape {view.shape} is too large") from error


def _placed(view: View, values: np.ndarray[Any, Any], on_gpu: bool) -> Any:
    """On a GPU it is a DeviceArray, which needs no array library. Winners serve every library."""
    if not on_gpu:
        strides = [stride * values.itemsize for stride in view.strides]
        return np.ndarray(view.shape, values.dtype, values, strides=strides)
    placed, address = foreign.KIND.allocator(view, 0)(())
    if values.size:
        with driver.on_device(0):
            driver.call("cuMemcpyHtoD", address, values.ctypes.data, values.nbytes)
    return placed
