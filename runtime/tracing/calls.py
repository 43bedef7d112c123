"""Turns a call of a kernel into one of its operator.

Dynamo traces this, and takes milliseconds over each Python call, so there are few.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_scalar

from kernloom.runtime import intake
from kernloom.runtime.functions import with_functions
from kernloom.runtime.kernel import Kernel
from kernloom.runtime.quantized import Layout, Quantized
from kernloom.runtime.tracing import operators
from kernloom.runtime.tracing.operators import KERNEL, LAYOUT, NUMBER, TENSOR, WIDE, WIDE_BASE

_CONSTANTS = (str, torch.dtype, np.dtype, type)

_declared = torch.compiler.assume_constant_result(operators.declared)


def traced_call(
    kernel: Kernel, inputs: tuple[Any, ...], settings: tuple[Any, ...], out: Any
) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        return _run_on_others(kernel, inputs, settings, out)
    tensors: list[Any] = []
    numbers: list[Any] = []
    strangers: list[Any] = []
    forms = _form(inputs, tensors, numbers, strangers), _form(settings, tensors, numbers, strangers)
    outs = [] if out is None else list(intake.as_outs(kernel.record, out))
    if strangers or not (tensors or outs):
        return _run_on_others(kernel, inputs, settings, out)
    for each in tensors + outs:
        if not isinstance(each, torch.Tensor):
            return _run_on_others(kernel, inputs, settings, out)
        if each.requires_grad and torch.is_grad_enabled():
            return _refuse_gradient(kernel, inputs, settings, out)

    name, form = _declared(kernel.handle, forms, len(outs) > 0)
    operator = getattr(torch.ops.kernloom, name).default
    if outs:
        operator(tensors, numbers, form, outs)
        if hasattr(type(out), "_codes_and_scales"):
            return out
        return outs[0] if len(outs) == 1 else tuple(outs)

    results = operator(tensors, numbers, form)
    if len(results) == 1:
        return results[0]
    if "out" in kernel.record.settings:  # which only a kernel that gives a Quantized has
        given, x = dict(zip(kernel.record.settings, settings, strict=True)), inputs[0]
        return Quantized(
            values=results[0],
            scales=results[1],
            format=given["format"],
            block=given["block"],
            shape=tuple(x.shape),
            dtype=x.dtype,
        )
    return tuple(results)


def _form(values: Any, tensors: list[Any], numbers: list[Any], strangers: list[Any]) -> Any:
    """What is constant in the values. The rest moves to the lists, for a number may be a symbol."""
    form: list[Any] = []
    for value in values:
        if value is None or isinstance(value, _CONSTANTS):
            form.append(value)
        elif isinstance(value, torch.Tensor):
            tensors.append(value)
            form.append(TENSOR)
        elif isinstance(value, bool):  # a branch settles one that compares symbols
            form.append(True if value else False)  # noqa: SIM210
        elif isinstance(value, int) and guard_or_false(abs(value) >= 2**63):
            halves = value // WIDE_BASE, value % WIDE_BASE
            form.append({WIDE: _form(halves, tensors, numbers, strangers)})
        elif isinstance(value, (int, float)):
            # Inductor would settle a float too, but without a guard, and then keep a stale value.
            numbers.append(guard_scalar(value) if isinstance(value, float) else value)
            form.append(NUMBER)
        elif isinstance(value, (tuple, list)):
            items = _form(value, tensors, numbers, strangers)
            form.append({LAYOUT: items} if isinstance(value, Layout) else items)
        # A loaded kernel. Asked `isinstance`, Dynamo would guard on `partial` itself, and fail.
        elif (
            hasattr(value, "func")
            and hasattr(value, "keywords")
            and not (value.args or value.keywords)
        ):
            form += _form((value.func,), tensors, numbers, strangers)
        elif callable(value) and hasattr(value, "_kernel"):
            form.append({KERNEL: value._kernel.handle})
        else:
            strangers.append(value)
    return tuple(form)


def _run_eagerly(
    kernel: Kernel, inputs: tuple[Any, ...], settings: tuple[Any, ...], out: Any
) -> Any:
    if any(isinstance(each, torch.Tensor) for each in inputs):
        inputs = tuple(map(_as_given, inputs))
    return kernel.run(inputs, with_functions(kernel.record, tuple(map(_as_given, settings))), out)


def _as_given(value: Any) -> Any:
    """Dynamo hands a NumPy number on as an array."""
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value


# Each breaks the graph. Where that is forbidden, the error quotes the reason.
_run_on_others = torch.compiler.disable(
    _run_eagerly,
    reason="a kernloom kernel is traced only on tensors, Python numbers and other kernels, "
    "and needs like= or out= if it has no input",
)
_refuse_gradient = torch.compiler.disable(
    _run_eagerly,
    reason="a tensor requires a gradient, which kernloom's kernels do not record; "
    "use `torch.no_grad()` or `.detach()`",
)
