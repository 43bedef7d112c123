"""What multiplies a leaf of a partitioning, and where it keeps the states."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any

from kernloom.runtime.device import H100, Device
from kernloom.runtime.dtypes import F32, F64, as_dtype
from kernloom.runtime.errors import TilingError
from kernloom.runtime.tile.algebra import Semiring

DEPTH_BYTES = 32  # of every tensor core instruction
WGMMA_COLUMNS = (8, *range(16, 257, 16))  # that target/cuda_wgmma.cuh has

# What tensor cores add each dtype's products in, and the first GPU whose warps can.
_TENSOR_CORES = {
    "f16": ("f32", 75),
    "bf16": ("f32", 80),
    "f32": ("f32", 80),
    "f64": ("f64", 80),
    "f8e4m3": ("f32", 89),
    "f8e5m2": ("f32", 89),
    "i8": ("i32", 80),
    "u8": ("u32", 80),
}


class Instruction(Enum):
    REGISTERS = "registers"  # one thread's own arithmetic
    MMA = "mma"  # a warp's tensor cores
    WGMMA = "wgmma"  # those of four warps, on Hopper
    F64_MMA = "f64_mma"  # a warp's tensor cores of f64, for true f32

    @property
    def code(self) -> str:
        """Its class in the header of its name."""
        return self.value.title().replace("_", "")

    @property
    def planes(self) -> int:
        """That issue it together."""
        return 4 if self is Instruction.WGMMA else 1

    def leaf(self, dtype: Any) -> tuple[int, int, int]:
        """The least rows, columns and depth that a thread or a plane takes at once."""
        if self is Instruction.REGISTERS:
            return 1, 1, 1
        return 16, 8 if self is Instruction.WGMMA else 16, DEPTH_BYTES // as_dtype(dtype).size

    def check(
        self,
        semiring: Semiring,
        dtype: Any,
        accumulator: Any,
        device: Device = H100,
        *,
        tf32: bool = False,
    ) -> None:
        """Raises a TilingError if it cannot compute this."""
        if self is Instruction.REGISTERS:
            return
        dtype, accumulator = as_dtype(dtype), as_dtype(accumulator)
        if self is Instruction.F64_MMA:
            if dtype is not F32 or accumulator is not F32:
                raise TilingError(f"it takes only f32, not products of {dtype} in {accumulator}")
            dtype = accumulator = F64
        sums, capability = _TENSOR_CORES.get(dtype.name, ("", 0))
        if semiring != Semiring.SUM_PRODUCT:
            raise TilingError("tensor cores take only a sum of products of two inputs")
        if sums != accumulator.name or (self is Instruction.WGMMA and sums == "f64"):
            raise TilingError(f"{self.value} cannot add products of {dtype} in {accumulator}")
        if dtype is F32 and not tf32:
            raise TilingError("tensor cores would round f32 to tf32; allow that with tf32=True")
        if self is Instruction.WGMMA and (device.capability != 90 or device.arch == "sm_90"):
            raise TilingError(f"wgmma needs Hopper (sm_90a), which the {device.name} is not")
        if device.capability < capability:
            raise TilingError(f"tensor cores take {dtype} only from sm_{capability} on")


@dataclass(frozen=True)
class RegisterBlock:
    """The states that one thread holds."""

    rows: int
    columns: int
    state_bytes: int = 4

    @property
    def registers(self) -> int:
        return self.rows * self.columns * max(self.state_bytes // 4, 1)
