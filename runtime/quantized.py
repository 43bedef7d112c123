"""A quantized array, and the layout that it is stored in. docs/quantization.md is its contract."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from kernloom.runtime.checks import check_choice, integers
from kernloom.runtime.dtypes import BF16, F8E4M3, F16, F32, UNSIGNED, DType
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import Shape, ceil_div
from kernloom.runtime.signature import named_dtype

# The codes in a byte.
PACKING = {"q8": 1, "q4": 2, "q2": 4, "fp4": 2, "f8e4m3": 1, "f8e5m2": 1}
# An e8m0 scale is only an exponent, and is stored as a byte.
SCALE_DTYPES = {"f32": F32, "f16": F16, "bf16": BF16, "e4m3": F8E4M3, "e8m0": UNSIGNED[1]}
MAX_BLOCK_RANK = 5


class Layout(NamedTuple):
    format: str
    block: int | Shape | None
    shape: Shape
    dtype: str

    @classmethod
    def checked(cls, format: Any, block: Any, shape: Any, dtype: Any) -> Layout:
        check_choice("format", format, PACKING)
        shape = integers("shape", shape, 0)
        if block is not None:
            sizes = integers("block", block, 1)
            if not 1 <= len(sizes) <= min(len(shape), MAX_BLOCK_RANK):
                raise ArgumentValueError(
                    f"block {block} must cover 1 to {MAX_BLOCK_RANK} last dimensions of {shape}"
                )
            block = sizes if isinstance(block, tuple | list) else sizes[0]
        if not (dtype := named_dtype("dtype", dtype)).is_float:
            raise ArgumentTypeError(f"dtype must be a float, not {dtype}")
        return cls(format, block, shape, dtype.name)

    @property
    def block_shape(self) -> Shape:
        """For the last dimensions."""
        return _block_shape(self.block)

    @property
    def values_shape(self) -> Shape:
        return _values_shape(self)

    @property
    def scales_shape(self) -> Shape:
        return _scales_shape(self)

    def check_arrays(self, values: Any, scales: Any) -> None:
        """It is traced, and PyTorch 2.10's Dynamo cannot follow a NamedTuple's property."""
        expected: dict[str, tuple[Any, Shape, list[DType]]] = {
            "values": (values, _values_shape(self), [UNSIGNED[1]]),
            "scales": (scales, _scales_shape(self), list(SCALE_DTYPES.values())),
        }
        for name, (array, shape, dtypes) in expected.items():
            if not (hasattr(array, "shape") and hasattr(array, "dtype")):
                raise ArgumentTypeError(f"{name} must be an array, not {type(array).__name__}")
            if (dtype := named_dtype(name, array.dtype)) not in dtypes:
                raise ArgumentTypeError(
                    f"{name}: expected {' or '.join(map(str, dtypes))}, got {dtype}"
                )
            if tuple(array.shape) != shape:
                raise ArgumentValueError(
                    f"{name} must have shape {shape} for format '{self.format}', "
                    f"block {self.block} and shape {self.shape}, but has {tuple(array.shape)}"
                )


def _block_shape(block: int | Shape | None) -> Shape:
    if block is None:
        return ()
    return tuple(block) if isinstance(block, tuple | list) else (block,)


def _values_shape(layout: Layout) -> Shape:
    *rows, length = layout.shape or (1,)
    return (*rows, ceil_div(length, PACKING[layout.format]))


def _scales_shape(layout: Layout) -> Shape:
    if not (block := _block_shape(layout.block)):
        return ()
    return (*layout.shape[: -len(block)], *map(ceil_div, layout.shape[-len(block) :], block))


class _Arrays(tuple[Any, Any]):
    """They know whose they are, so that a call can return its `out`."""

    owner: Quantized


@dataclass(frozen=True, kw_only=True, eq=False)
class Quantized:
    """An array as codes and scales: x is about code * scale. Store its six fields to keep it."""

    values: Any  # u8, the first code in the lowest bits, each row starting on a byte
    scales: Any  # one for each block
    format: str
    block: int | tuple[int, ...] | None
    shape: tuple[int, ...]
    dtype: str  # the original's

    __module__ = "kernloom"  # where pickles find it

    def __post_init__(self) -> None:
        layout = Layout.checked(self.format, self.block, self.shape, self.dtype)
        layout.check_arrays(self.values, self.scales)
        for name, value in zip(Layout._fields, layout, strict=True):
            object.__setattr__(self, name, value)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A pickle holds the six fields, and is checked as they are."""
        Quantized.__init__(self, **fields)

    @property
    def _codes_and_scales(self) -> tuple[Any, Any]:
        arrays = _Arrays((self.values, self.scales))
        arrays.owner = self
        return arrays

    @property
    def _layout(self) -> Layout:
        return Layout(self.format, self.block, self.shape, self.dtype)


def assembled(fields: dict[str, Any], arrays: tuple[Any, Any]) -> Quantized:
    """Without the checks, for what a kernel has just made."""
    if isinstance(arrays, _Arrays):
        return arrays.owner
    quantized = object.__new__(Quantized)
    vars(quantized).update(fields, values=arrays[0], scales=arrays[1])
    return quantized
