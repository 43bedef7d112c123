"""What a planner knows of a device. Plain data, so one can plan for a GPU without having it."""

from __future__ import annotations

import re
from typing import NamedTuple


class Device(NamedTuple):
    name: str
    arch: str  # "cpu", "emulator", or an NVRTC target such as "sm_90a"
    warp: int
    multiprocessors: int
    threads_per_multiprocessor: int
    cache_bytes: int  # of L2
    cluster: int = 1  # the most blocks that can share their memory
    capability: int = 0  # 90 for sm_90
    shared_bytes: int = 0  # the most that a block may ask for at its launch

    @property
    def is_fast_cpu(self) -> bool:
        return self.warp == 1

    @property
    def has_quick_f64(self) -> bool:
        """Whether its tensor cores multiply f64 as quickly as its threads do f32."""
        return self.capability in (80, 90)

    def multiprocessors_for(self, cluster: int) -> int:
        """A cluster stays within one of their groups, of an even number near 16. Clusters of four
        or eight fill 120 of an H100's 132. Elsewhere, each group may leave the most over."""
        count = self.multiprocessors
        return count - (cluster > 2) * (12 if count == 132 else (cluster - 2) * count // 16)

    @property
    def resident_threads(self) -> int:
        return self.multiprocessors * self.threads_per_multiprocessor


H100 = Device("NVIDIA H100", "sm_90a", 32, 132, 2048, 50 << 20, 16, 90, 227 << 10)
EMULATOR = H100._replace(name="emulated H100", arch="emulator")


def largest_cluster(arch: str, multiprocessors: int) -> int:
    """Clusters of 8 are portable. Those of 16 need a whole data-centre GPU's large groups."""
    if arch.endswith("a") and multiprocessors >= 100:
        return 16
    return 8 if re.fullmatch(r"sm_(9\d|\d{3})\D?", arch) else 1


def like_h100(arch: str) -> Device:
    """For planning code that another GPU can run."""
    capability = int(re.sub(r"\D", "", arch) or 0)
    return H100._replace(
        arch=arch,
        cluster=largest_cluster(arch, H100.multiprocessors),
        capability=capability,
        shared_bytes={75: 64, 80: 163, 90: 227, 100: 227}.get(capability, 99) << 10,
    )


# The number of cores is left out on purpose: plans, and so results, must not depend on it.
FAST_CPU = Device("CPU", "cpu", 1, 1, 1, 0, shared_bytes=1 << 20)
CPU_VARIANT = (
    "blocked"  # the one variant that, when forced, does not send host arrays to the emulator
)

OLDEST_CAPABILITY = 75  # Turing

# The widest load or store of a GPU thread, and so the most alignment that can matter.
VECTOR_BYTES = 16
CACHE_LINE = 128

SHARED_BYTES = 48 << 10  # that a block may declare
