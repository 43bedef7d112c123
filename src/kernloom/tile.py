"""The tile engine that `contract` kernels are composed from. docs/tiles.md explains it."""

from kernloom.runtime.device import H100, Device
from kernloom.runtime.errors import TilingError
from kernloom.runtime.tile.algebra import Monoid, Semiring
from kernloom.runtime.tile.instructions import Instruction, RegisterBlock
from kernloom.runtime.tile.launcher import Launcher
from kernloom.runtime.tile.packing import Packing
from kernloom.runtime.tile.projection import Affine, Boundary, Projection, Role
from kernloom.runtime.tile.space import Axis, Level, Partitioning, Region, Space, Walk
from kernloom.runtime.tile.stages import Stages, Storage

__all__ = [
    "H100",
    "Affine",
    "Axis",
    "Boundary",
    "Device",
    "Instruction",
    "Launcher",
    "Level",
    "Monoid",
    "Packing",
    "Partitioning",
    "Projection",
    "Region",
    "RegisterBlock",
    "Role",
    "Semiring",
    "Space",
    "Stages",
    "Storage",
    "TilingError",
    "Walk",
]
