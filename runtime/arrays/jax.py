"""JAX arrays, eagerly and on one device. Imported when the first one is seen.

JAX does not share its streams, so a call waits for its inputs and then for itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from kernloom.runtime.arrays import dlpack
from kernloom.runtime.arrays.kind import Allocator, Description, Key, Kind
from kernloom.runtime.backends import driver
from kernloom.runtime.dtypes import I64, SIGNED, as_dtype
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import View
from kernloom.runtime.plan import Conventions


class Jax(Kind):
    name = "JAX"

    def inspect(self, array: Any) -> tuple[Key, int]:
        tensor = _read(self.prepare(array))
        return (self, tensor.view, tensor.gpu, self.conventions()), tensor.address

    def prepare(self, array: Any) -> Any:
        if isinstance(array, jax.core.Tracer):
            raise ArgumentTypeError(
                "kernels run eagerly, and cannot be traced by jit, vmap or grad"
            )
        if not isinstance(array, jax.Array):
            raise ArgumentTypeError(f"expected a jax.Array, got {type(array).__name__}")
        if array.is_deleted():
            raise ArgumentValueError("the array was deleted or donated")
        if len(array.sharding.device_set) != 1:
            raise ArgumentValueError("the array must be on a single device")
        if array.sharding.memory_kind == "pinned_host":  # its result would be the device's
            raise ArgumentValueError("the array is offloaded to pinned_host; use `jax.device_put`")
        as_dtype(array.dtype)
        return array

    def describe(self, array: Any) -> Description:
        tensor = _read(array)
        return Description(tensor.view, tensor.gpu, writable=False)

    def allocator(self, view: View, gpu: int | None) -> Allocator:
        if view.dtype.size == 8 and self.conventions().index_dtype is not I64:
            raise ArgumentTypeError(
                f"the result is {view.dtype}, which JAX would narrow; "
                "enable jax_enable_x64 or ask for another dtype"
            )

        def allocate(inputs: Sequence[Any]) -> tuple[Any, int]:
            arrays = [array for array in inputs if isinstance(array, jax.Array)]
            (device,) = arrays[0].devices()
            # Nobody has seen the array yet, so writing to it breaks no promise of JAX's.
            # JAX counts the zero that it fills with as a transfer.
            with jax.ensure_compile_time_eval(), jax.transfer_guard("allow"):
                array = _zeros(view, device, any(each.committed for each in arrays))
            return array, array.block_until_ready().unsafe_buffer_pointer()

        return allocate

    def conventions(self) -> Conventions:
        has_x64 = getattr(jax.config, "jax_enable_x64", False)
        return Conventions(I64 if has_x64 else SIGNED[4], row_major=True)

    def settler(self, gpu: int | None) -> Callable[[], None] | None:
        return None if gpu is None else partial(_synchronize, gpu)


def _zeros(view: View, device: Any, is_committed: bool) -> Any:
    """As with JAX's own operations, a result stays free to move if all the inputs are."""
    if not is_committed:
        with jax.default_device(device):
            array = jax.numpy.zeros(view.shape, view.dtype.numpy)
        if array.devices() == {device}:  # a mesh that is set would have spread it
            return array
    return jax.numpy.zeros(view.shape, view.dtype.numpy, device=device)


def _synchronize(gpu: int) -> None:
    with driver.on_device(gpu):
        driver.call("cuStreamSynchronize", 0)


def _read(array: Any) -> dlpack.Tensor:
    """Through DLPack, the one stable way to learn a JAX array's strides."""
    return dlpack.read(array.block_until_ready())


KIND = Jax()
