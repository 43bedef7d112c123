"""PyTorch tensors. Imported when the first one is seen."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch

from kernloom.runtime.arrays.kind import ALIGNMENT_MASK, Allocator, Description, Kind, view_from_bytes
from kernloom.runtime.dtypes import as_dtype
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import View
from kernloom.runtime.plan import Argument

_gradients_are_on = torch.is_grad_enabled


class Torch(Kind):
    name = "PyTorch"

    def inspect(self, array: Any) -> tuple[Hashable, int]:
        address = array.data_ptr()
        key = (
            type(array),
            array.dtype,
            array.shape,
            array.stride(),
            array.device,
            address & ALIGNMENT_MASK if address else None,
            array.is_neg(),
            array.requires_grad and _gradients_are_on(),
        )
        return key, address

    def prepare(self, array: Any) -> Any:
        if array.device.type not in ("cpu", "cuda"):
            raise ArgumentTypeError(f"expected a tensor on the CPU or a CUDA device, not on {array.device}")
        if not _has_memory(array):
            raise ArgumentTypeError(
                "the tensor has no strided memory of its own; "
                "sparse, nested, fake and vmapped tensors are not supported"
            )
        if array.requires_grad and _gradients_are_on():
            raise ArgumentValueError(
                "the tensor requires a gradient, which kernels do not record; "
                "use `torch.no_grad()` or `.detach()`"
            )
        return array.resolve_neg() if array.is_neg() else array

    def write_back(self, out: Any, stand_in: Any) -> None:
        out.copy_(stand_in)

    def describe(self, array: Any) -> Description:
        dtype = as_dtype(array.dtype)
        byte_strides = tuple(stride * dtype.size for stride in array.stride())
        view = view_from_bytes(dtype, tuple(array.shape), byte_strides, array.data_ptr())
        return Description(view, array.device.index if array.is_cuda else None)

    def allocator(self, view: View, gpu: int | None, inputs: Sequence[Argument]) -> Allocator:
        # Of PyTorch's ways to allocate, `empty_like` has the fewest arguments to parse.
        empty_like, empty_strided = torch.empty_like, torch.empty_strided
        shape, strides = view.shape, view.strides
        for position, twin in enumerate(inputs):
            if isinstance(twin, View) and twin[:2] == view[:2] and twin.strides_in(shape) == view.strides_in(shape):

                def allocate_like(inputs: Sequence[Any], position: int = position) -> tuple[Any, int]:
                    tensor = empty_like(inputs[position])
                    return tensor, tensor.data_ptr()

                return allocate_like

        dtype = getattr(torch, view.dtype.library_name)
        device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)

        def allocate(inputs: Sequence[Any]) -> tuple[Any, int]:
            tensor = empty_strided(shape, strides, dtype=dtype, device=device)
            return tensor, tensor.data_ptr()

        return allocate

    def stream_getter(self, gpu: int | None) -> Callable[[], int]:
        if gpu is None:
            return super().stream_getter(gpu)
        # What Triton and Inductor use; the public call builds a Stream object first.
        if raw_stream := getattr(torch._C, "_cuda_getCurrentRawStream", None):
            return partial(raw_stream, gpu)
        return lambda: int(torch.cuda.current_stream(gpu).cuda_stream)

    def mark_written(self, out: Any) -> None:
        torch.autograd.graph.increment_version(out)


def _has_memory(tensor: Any) -> bool:
    intercepts_operators = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if tensor.layout is not torch.strided or tensor.is_nested or intercepts_operators:
        return False
    try:
        return bool(tensor.data_ptr() or not tensor.numel())
    except RuntimeError:
        return False


KIND = Torch()
