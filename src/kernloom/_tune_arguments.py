"""Makes the arguments of a call from the words of `kernloom tune`."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import kernloom
from kernloom.runtime import intake
from kernloom.runtime.arrays import foreign
from kernloom.runtime.backends import driver
from kernloom.runtime.dtypes import BOOL, DTYPES, DType, as_dtype
from kernloom.runtime.errors import ArgumentValueError, BackendError, suggest
from kernloom.runtime.layout import Shape, dense_view
from kernloom.runtime.quantized import PACKING
from kernloom.runtime.records import Record

_ARRAY = re.compile(
    r"(?:(?P<name>\w+)=)?(?P<shape>scalar|\d+(?:x\d+)*)(?P<transposed>\.T)?"
    r"(?::(?P<type>\w+)(?:/(?P<block>\d+))?)?",
    re.ASCII,
)


class _Array(NamedTuple):
    name: str | None
    shape: Shape
    is_transposed: bool
    dtype: DType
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
    """Unnamed shapes go to the kernel's arrays in order."""
    given = dict(map(_setting, settings))
    arrays = [_parse(word, dtype) for word in shapes]
    sizes = [n for array in arrays if array.dtype.is_float for n in array.shape if n > 1]
    lists = {name[1:] for name in record.arguments if name[0] == "*"}
    lists -= {intake.QUANTIZED, intake.WEIGHTS}
    names = [name.removeprefix("*") for name in record.arguments]
    generator = np.random.default_rng(0)
    for array in arrays:
        free = (name for name in names if name in lists or name not in given)
        if (name := array.name or next(free, None)) is None:
            raise ArgumentValueError(f"too many shapes; {record.name} takes {', '.join(names)}")
        if name not in names:
            raise ArgumentValueError(f"{record.name} has no array '{name}'; {suggest(name, names)}")
        value = _placed(array, _random(array, min(sizes, default=100), generator), on_gpu)
        if array.format:
            value = kernloom.quantize(value, array.format, block=array.block)
        given[name] = [*given.get(name, ()), value] if name in lists else value
    return given


def _setting(word: str) -> tuple[str, Any]:
    name, is_pair, text = word.partition("=")
    if not is_pair:
        raise ArgumentValueError(f"--set takes NAME=VALUE, such as dim=1, not '{word}'")
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return name, text


def _parse(word: str, dtype: DType) -> _Array:
    if not (found := _ARRAY.fullmatch(word)):
        raise ArgumentValueError(f"'{word}' is not a shape such as 16x4096, 4096:f32 or 64x256.T")
    name, sizes, transposed, kind, block = found.groups()
    shape = () if sizes == "scalar" else tuple(map(int, sizes.split("x")))
    if transposed and len(shape) < 2:
        raise ArgumentValueError(f"'{word}' has too few dimensions to be transposed")
    if block or (kind in PACKING and kind not in DTYPES):
        return _Array(name, shape, bool(transposed), dtype, kind, int(block) if block else None)
    return _Array(name, shape, bool(transposed), as_dtype(kind or dtype), None, None)


def _random(array: _Array, indices: int, generator: np.random.Generator) -> np.ndarray[Any, Any]:
    """Integers of more than a byte may be indices, so they are within every dimension."""
    dtype = array.dtype
    try:
        if dtype.is_float:
            return generator.standard_normal(array.shape, np.float32).astype(dtype.numpy)
        limit = 2 if dtype is BOOL else 256 if dtype.size == 1 else indices
        return np.asarray(generator.integers(limit, size=array.shape)).astype(dtype.numpy)
    except (MemoryError, ValueError) as error:
        raise ArgumentValueError(f"an array of shape {array.shape} is too large") from error


def _placed(array: _Array, values: np.ndarray[Any, Any], on_gpu: bool) -> Any:
    """On a GPU it is a DeviceArray, which needs no array library. Winners serve every library."""
    if not on_gpu:
        return values.swapaxes(-1, -2) if array.is_transposed else values
    view = dense_view(array.dtype, array.shape)
    if array.is_transposed:
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (view.shape, view.strides))
        view = view._replace(shape=shape, strides=strides)
    placed, address = foreign.KIND.allocator(view, 0)(())
    if values.size:
        with driver.on_device(0):
            driver.call("cuMemcpyHtoD", address, values.ctypes.data, values.nbytes)
    return placed
