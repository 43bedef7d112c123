"""What each variant is made of, and the sizes that it may run with."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernloom.runtime.device import CPU_VARIANT
from kernloom.runtime.dtypes import F32
from kernloom.runtime.errors import TilingError
from kernloom.runtime.patterns.attention.problem import Problem
from kernloom.runtime.tile.algebra import Semiring
from kernloom.runtime.tile.instructions import Instruction

SLAB = 16  # the rows of a warp's fragment
GROUP_ROWS = 4 * SLAB  # of the four warps that share a wgmma
_ROUNDING = (Instruction.MMA, Instruction.WGMMA)


class Variant(NamedTuple):
    pipeline: str
    instruction: Instruction


VARIANTS = {
    CPU_VARIANT: Variant("blocked", Instruction.REGISTERS),
    "unit": Variant("simple", Instruction.REGISTERS),
    "mma": Variant("simple", Instruction.MMA),
    "multi_rows": Variant("simple", Instruction.MMA),
    "f64_mma": Variant("simple", Instruction.F64_MMA),
    "specialized": Variant("specialized", Instruction.WGMMA),
}


class Tiling(NamedTuple):
    variant: str
    warps: int  # that have rows of their own
    slabs: int  # for each
    keys: int  # in a block
    resident: int = 1  # blocks that divide a multiprocessor's shared memory into rings
    parts: int = 1  # warps that share those rows, and divide the columns

    @property
    def rows(self) -> int:
        return self.warps * self.slabs * SLAB

    @property
    def pipeline(self) -> str:
        return VARIANTS[self.variant].pipeline

    @property
    def instruction(self) -> Instruction:
        return VARIANTS[self.variant].instruction

    @property
    def widens(self) -> bool:
        return self.instruction is Instruction.F64_MMA

    @property
    def rounds_weights(self) -> bool:
        return self.instruction in _ROUNDING


def check(variant: str, problem: Problem) -> None:
    """Raises a TilingError if no tiling could run the call."""
    device, instruction = problem.device, VARIANTS[variant].instruction
    if (variant == CPU_VARIANT) != device.is_fast_cpu:
        raise TilingError("it runs only on the CPU" if variant == CPU_VARIANT else "it needs a GPU")
    if problem.dtype is F32 and instruction in _ROUNDING:
        raise TilingError("tensor cores would round f32; convert it with `cast`")
    if variant == "specialized" and not all(array.size for array in problem.arrays):
        raise TilingError("no tensor map can describe an empty array")
    instruction.check(Semiring.SUM_PRODUCT, problem.dtype, F32, device)


def tilings(variant: str, problem: Problem) -> Iterator[Tiling]:
    """Those whose scores and sums fit in registers. Some may not fit in shared memory."""
    values = problem.value_size
    if variant == CPU_VARIANT:
        yield from (Tiling(variant, 1, slabs, 64) for slabs in (4, 2, 1))
    elif variant == "specialized":
        if values <= 64:
            yield from (Tiling(variant, 16, 1, 64), Tiling(variant, 12, 1, 128))
            yield Tiling(variant, 4, 1, 64, resident=3)
        if values <= 128:
            yield from (Tiling(variant, 12, 1, 64), Tiling(variant, 8, 1, 128))
        yield Tiling(variant, 8, 1, 64)
        yield from (
            Tiling(variant, 4, 1, keys, resident) for keys in (64, 128) for resident in (1, 2)
        )
    elif variant == "unit":
        slabs = (2, 1) if values <= 128 else (1,)
        yield from (Tiling(variant, warps, n, 32) for n in slabs for warps in (4, 2, 1))
        yield Tiling(variant, 1, 1, 16)  # which fits any GPU's shared memory
    elif variant == "f64_mma":
        for parts in (1, 2)[values > 128 : 1 + (values > 64)]:
            for keys in (64, 32) if values <= 80 * parts else (32,):
                yield from (Tiling(variant, n, 1, keys, parts=parts) for n in (4, 2, 1))
    else:
        slabs = (2,) if variant == "multi_rows" else (1,)
        for keys in (64, 32) if values * slabs[0] <= 128 else (32,):
            yield from (Tiling(variant, warps, *slabs, keys) for warps in (4, 2, 1))
