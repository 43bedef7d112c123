"""PyTorch tensors. Imported when the first one is seen."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from kernloom.runtime.arrays import torch_guards
from kernloom.runtime.arrays.kind import (
    ALIGNMENT_MASK,
    Allocator,
    Description,
    Key,
    Kind,
    view_from_bytes,
)
from kernloom.runtime.dtypes import as_dtype
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import View
from kernloom.runtime.script import Script

_OLDEST = (2, 5)  # that has all that is called here
if tuple(map(int, torch.__version__.split(".")[:2])) < _OLDEST:
    raise ArgumentTypeError(
        f"tensors need PyTorch {_OLDEST[0]}.{_OLDEST[1]} or later, but this is {torch.__version__}"
    )

_gradients_are_on = torch.is_grad_enabled
_is_jit_tracing = torch._C._is_tracing
_is_transformed = torch._C._functorch.is_functorch_wrapped_tensor

# What Inductor's own generated code calls. They are private, so the public ways remain as well.
try:
    _raw_stream, _current_device = torch._C._cuda_getCurrentRawStream, torch._C._cuda_getDevice
    _empty_on_current_device = torch._C._dynamo.guards._empty_strided_cuda
    _device_count = torch._C._cuda_getDeviceCount
    _has_private_ways = True
except AttributeError:
    _has_private_ways = False


class Torch(Kind):
    name = "PyTorch"

    def inspect(self, array: Any) -> tuple[Key, int]:
        address = array.data_ptr()
        key = (
            type(array),
            array.dtype,
            array.shape,
            array.stride(),
            array.get_device() if array.is_cuda else array.device,  # an integer hashes faster
            address & ALIGNMENT_MASK if address else None,
            array.is_neg(),
            array.requires_grad and _gradients_are_on(),
            forward_ad._current_level >= 0 and _has_tangent(array),
            _is_jit_tracing() or (_python_dispatch._is_in_torch_dispatch_mode and _is_fx_tracing()),
        )
        return key, address

    def require_like(self, script: Script, arrays: Mapping[int, Any]) -> bool:
        return torch_guards.require_like(script, arrays)

    def hint(self, operands: Sequence[Any]) -> int:
        mixed: Any = 0
        for each in operands:
            if type(each) in torch_guards.PLAIN:
                mixed += mixed + each.numel()
        return mixed if type(mixed) is int else 0  # a tracer's sizes are not

    def prepare(self, array: Any) -> Any:
        if not isinstance(array, torch.Tensor):
            raise ArgumentTypeError(
                "torch.fx.symbolic_trace cannot record kernels; use torch.compile"
            )
        if type(array).__name__ == "AsyncCollectiveTensor":  # what a functional collective gives
            array = array.trigger_wait()
        if array.device.type not in ("cpu", "cuda"):
            raise ArgumentTypeError(
                f"expected a tensor on the CPU or a CUDA device, not on {array.device}"
            )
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
        if _has_tangent(array):
            raise ArgumentValueError(
                "the tensor has a forward-mode tangent, which kernels do not carry; use `.detach()`"
            )
        # These would record a result's allocation, but not the launch that fills it.
        if _is_jit_tracing() or _is_fx_tracing():
            tracer = "torch.jit.trace" if _is_jit_tracing() else "make_fx or a non-strict export"
            raise ArgumentTypeError(f"{tracer} cannot record kernels; use torch.compile")
        if array.is_cpu and array.numel() and array.data_ptr() % array.element_size():
            return array.clone()  # mapped from a file, as some published weights are
        return array.resolve_neg() if array.is_neg() else array

    def write_back(self, out: Any, stand_in: Any) -> None:
        out.copy_(stand_in)

    def describe(self, array: Any) -> Description:
        dtype = as_dtype(array.dtype)
        byte_strides = tuple(stride * dtype.size for stride in array.stride())
        view = view_from_bytes(dtype, tuple(array.shape), byte_strides, array.data_ptr())
        return Description(view, array.device.index if array.is_cuda else None)

    def allocator(self, view: View, gpu: int | None) -> Allocator:
        shape, strides, dtype = view.shape, view.strides, getattr(torch, view.dtype.library_name)
        device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)

        def allocate(inputs: Sequence[Any]) -> tuple[Any, int]:
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
            if type(tensor) is not torch.Tensor:
                raise ArgumentTypeError("kernels cannot run in a mode that makes fake tensors")
            if _is_transformed(tensor):
                raise ArgumentTypeError("kernels cannot run inside a torch.func transform")
            return tensor, tensor.data_ptr()

        def allocate_quickly(inputs: Sequence[Any]) -> tuple[Any, int]:
            if _current_device() != gpu:
                return allocate(inputs)
            tensor = _empty_on_current_device(shape, strides, dtype)
            return tensor, tensor.data_ptr()

        return allocate_quickly if gpu is not None and _has_private_ways else allocate

    def write_allocation(self, script: Script, position: int, view: View, gpu: int | None) -> None:
        if gpu is None or not _has_private_ways or _device_count() > 1:
            super().write_allocation(script, position, view, gpu)
            return
        script.add(  # the only GPU is the current one
            f"x{position} = $empty($shape, $strides, $dtype)",
            empty=_empty_on_current_device,
            shape=view.shape,
            strides=view.strides,
            dtype=getattr(torch, view.dtype.library_name),
        )
        script.add(f"v{position} = x{position}.data_ptr()")

    def stream_getter(self, gpu: int | None) -> Callable[[], int]:
        if gpu is None:
            return super().stream_getter(gpu)
        if _has_private_ways:
            return partial(_raw_stream, gpu)
        return lambda: int(torch.cuda.current_stream(gpu).cuda_stream)

    def mark_written(self, out: Any) -> None:
        torch.autograd.graph.increment_version(out)


def _is_fx_tracing() -> bool:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return proxies is not None and proxies.get_proxy_mode() is not None


def _has_tangent(tensor: Any) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def _has_memory(tensor: Any) -> bool:
    intercepts_operators = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if tensor.layout is not torch.strided or tensor.is_nested or intercepts_operators:
        return False
    try:
        return bool(tensor.data_ptr() or not tensor.numel())
    except RuntimeError:
        return False


KIND = Torch()
