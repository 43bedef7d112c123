"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration --kind attention` fits them to an H100's times, all together, so
none is a measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # Once for a call; and the launches that reset the tickets, and that merge splits.
    launch: float = 2.18
    reset: float = 0.222
    merge: float = 1.18
    merge_byte: float = 0.000104
    # The least that a byte takes a multiprocessor to load.
    stage_byte: float = 1e-05
    # How well things overlap: products and softmax; a step and its loads.
    pipe_overlap: float = 0.308
    load_overlap: float = 1.36

    # The rest are each instruction's own.
    # A warp's step: a product's term, an element that it reads, a score's softmax, and the rest.
    wgmma_term: float = 1.64e-07
    mma_term: float = 2.46e-07
    registers_term: float = 6.53e-06
    mma_element: float = 6.53e-06
    registers_element: float = 1.82e-05
    wgmma_score: float = 2.68e-05
    mma_score: float = 4.25e-05
    registers_score: float = 7.27e-05
    wgmma_step: float = 0.00117
    mma_step: float = 0.0125
    registers_step: float = 0.0371
    # A lone warp's step, beside its share of a busy multiprocessor's; and how well warps overlap.
    wgmma_products_alone: float = 0.356
    mma_products_alone: float = 0.716
    registers_products_alone: float = 1.2
    wgmma_softmax_alone: float = 1.52
    mma_softmax_alone: float = 1.38
    registers_softmax_alone: float = 0.699
    wgmma_step_latency: float = 0.0265
    mma_step_latency: float = 0.532
    registers_step_latency: float = 0.11
    wgmma_overlap: float = 0.273
    mma_overlap: float = 7.12
    registers_overlap: float = 4.7
    # A tile: a row, and an element of it; its wait, and the steps that start and end it.
    wgmma_row: float = 0.00102
    mma_row: float = 0.00314
    registers_row: float = 0.0268
    wgmma_result: float = 1e-05
    mma_result: float = 3.38e-05
    registers_result: float = 7.94e-05
    wgmma_tile_latency: float = 0.271
    mma_tile_latency: float = 0.23
    registers_tile_latency: float = 0.434
    wgmma_extra_steps: float = 0.611
    mma_extra_steps: float = 0.172
    registers_extra_steps: float = 0.0684
    # The stages that a call waits for at its start.
    wgmma_first_loads: float = 1.08
    mma_first_loads: float = 1.03
    registers_first_loads: float = 0.859
    # A byte from memory, while all multiprocessors read; and how well that overlaps all work.
    wgmma_memory_byte: float = 3.81e-05
    mma_memory_byte: float = 4.1e-05
    registers_memory_byte: float = 4.1e-05
    wgmma_memory_overlap: float = 0.856
    mma_memory_overlap: float = 0.856
    registers_memory_overlap: float = 0.856


FITTED = Costs()
