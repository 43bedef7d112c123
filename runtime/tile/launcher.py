"""Reads a launch off a partitioning, so that a kernel and its grid cannot disagree."""

from __future__ import annotations

from kernloom.runtime.device import H100, Device
from kernloom.runtime.errors import TilingError
from kernloom.runtime.layout import round_up
from kernloom.runtime.tile.space import Axis, Partitioning, Walk

_MAX_THREADS = 1024
MAX_ITEMS = 2**31 - 2**16  # leaves room for a worker's step past the end
REGISTER_FILE = 1 << 16
_MAX_REGISTERS = 255
RESERVED_SHARED_BYTES = 1024  # for each block, by the driver
_SHARED_GRAIN = 128  # in which it is given out


class Launcher:
    """The grid of a partitioning. A TilingError gives the reason if the device cannot run it.

    `teams` repeats the planes of a cube, and `loading_planes` adds some that only load. `registers`
    is what a thread needs, on average. A `persistent` grid has only as many cubes as run at once.
    """

    def __init__(
        self,
        partitioning: Partitioning,
        device: Device = H100,
        *,
        shared_bytes: int = 0,
        registers: int = 0,
        teams: int = 1,
        loading_planes: int = 0,
        persistent: bool = False,
    ) -> None:
        self.partitioning = partitioning
        planes = partitioning.takers("planes") * teams + loading_planes
        self.threads = planes * device.warp
        self.cluster = partitioning.takers("cluster")
        self.items = partitioning.takers("cubes")  # pieces of work, each for one cluster

        # Each quarter of a multiprocessor has a quarter of the registers, and takes whole warps.
        register_share = REGISTER_FILE // (round_up(planes, 4) * device.warp)
        for needed, limit, what in (
            (partitioning.takers("units"), device.warp, "units in a plane"),
            (self.threads, _MAX_THREADS, "threads in a block"),
            (self.cluster, device.cluster, "blocks in a cluster"),
            (shared_bytes, device.shared_bytes, "bytes of shared memory"),
            (registers, min(register_share, _MAX_REGISTERS), "registers for each thread"),
            (self.items * self.cluster, MAX_ITEMS, "blocks"),
        ):
            if needed > limit:
                raise TilingError(f"it needs {needed} {what}, and the {device.name} has {limit}")

        self.resident = resident_blocks(device, self.threads, shared_bytes, registers)
        at_once = max(device.multiprocessors_for(self.cluster) * self.resident // self.cluster, 1)
        self.workers = min(self.items, at_once) if persistent else self.items
        self.blocks = self.workers * self.cluster

    @property
    def overhang(self) -> tuple[Axis, ...]:
        """The axes along which the last tiles reach past the space."""
        top = self.partitioning.tiles[-1]
        return tuple(axis for axis, n in self.partitioning.space.items() if top[axis] != n)

    def walk(self, worker: int, band: int = 1) -> Walk:
        """What one cluster does, if the top level is of cubes."""
        return Walk(self.partitioning.whole, worker, self.workers, band)


def resident_blocks(device: Device, threads: int, shared_bytes: int, registers: int) -> int:
    """How many blocks a multiprocessor holds at once."""
    return min(
        device.threads_per_multiprocessor // threads,
        (device.shared_bytes + RESERVED_SHARED_BYTES) // (shared_bytes + RESERVED_SHARED_BYTES),
        REGISTER_FILE // (round_up(threads, 128) * max(round_up(registers, 8), 8)),
    )


def shared_budget(device: Device, resident: int) -> int:
    """The most shared memory with which a multiprocessor holds so many blocks."""
    return (device.shared_bytes + RESERVED_SHARED_BYTES) // resident - RESERVED_SHARED_BYTES


def exclusive_bytes(device: Device, resident: int, shared_bytes: int) -> int:
    """Padded, so that no further block fits.

    Blocks start wherever there is room while the previous kernel ends. With room to spare, some
    multiprocessors would get more than their share, and others less.
    """
    return max(shared_bytes, round_up(shared_budget(device, resident + 1) + 1, _SHARED_GRAIN))
