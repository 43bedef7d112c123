"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration --kind attention` fits them to an H100's times, all together, so
none is a measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # Once for a call; and the launches that reset the tickets, and that merge splits.
    launch: float = 3.0
    reset: float = 1.0
    merge: float = 2.0
    merge_byte: float = 6e-05
    # A byte from memory, while all multiprocessors read; and the least that a byte takes one.
    memory_byte: float = 4.2e-05
    stage_byte: float = 1.5e-05

    # For each instruction: a product's term, and a score's share of the softmax; a warp's step and
    # its tile; and how long a step and a tile take a warp that has its multiprocessor to itself.
    wgmma_term: float = 3e-07
    wgmma_score: float = 4e-05
    wgmma_step: float = 0.01
    wgmma_tile: float = 0.1
    wgmma_step_latency: float = 0.15
    wgmma_tile_latency: float = 1.0
    mma_term: float = 6e-07
    mma_score: float = 4e-05
    mma_step: float = 0.02
    mma_tile: float = 0.2
    mma_step_latency: float = 0.4
    mma_tile_latency: float = 2.0
    registers_term: float = 6e-06
    registers_score: float = 8e-05
    registers_step: float = 0.02
    registers_tile: float = 0.2
    registers_step_latency: float = 0.5
    registers_tile_latency: float = 2.0
    # An element of a stage that a warp reads into its registers.
    mma_element: float = 4e-06
    registers_element: float = 2e-05
    # How much longer a lone warp takes than its share of a busy multiprocessor.
    wgmma_alone: float = 1.0
    mma_alone: float = 1.2
    registers_alone: float = 1.3


FITTED = Costs()
