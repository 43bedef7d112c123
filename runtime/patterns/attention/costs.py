"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration --kind attention` fits them to an H100's times, all together, so
none is a measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # Once for a call; and the launches that reset the tickets, and that merge splits.
    launch: float = 2.15
    reset: float = 0.369
    merge: float = 1.53
    merge_byte: float = 0.000108
    # The least that a byte takes a multiprocessor to load.
    stage_byte: float = 1.06e-05
    # How well things overlap: products and softmax; a step and its loads.
    pipe_overlap: float = 0.246
    load_overlap: float = 1.75

    # The rest are each multiplier's own.
    # A warp's step: a product's term, an element that it reads, a score's softmax, and the rest.
    wgmma_term: float = 1.71e-07
    mma_term: float = 2.37e-07
    registers_term: float = 4.97e-06
    f64_mma_term: float = 4.97e-06
    mma_element: float = 5.96e-06
    registers_element: float = 3.3e-05
    f64_mma_element: float = 3.3e-05
    wgmma_score: float = 2.41e-05
    mma_score: float = 3.6e-05
    registers_score: float = 7.24e-05
    f64_mma_score: float = 7.24e-05
    wgmma_step: float = 0.00111
    mma_step: float = 0.0104
    registers_step: float = 0.0961
    f64_mma_step: float = 0.0961
    # A lone warp's step, beside its share of a busy multiprocessor's; and how well warps overlap.
    wgmma_products_alone: float = 0.436
    mma_products_alone: float = 0.944
    registers_products_alone: float = 1.37
    f64_mma_products_alone: float = 1.37
    wgmma_softmax_alone: float = 1.47
    mma_softmax_alone: float = 2.17
    registers_softmax_alone: float = 0.481
    f64_mma_softmax_alone: float = 0.481
    wgmma_step_latency: float = 0.0818
    mma_step_latency: float = 0.478
    registers_step_latency: float = 0.0922
    f64_mma_step_latency: float = 0.0922
    wgmma_overlap: float = 0.171
    mma_overlap: float = 10.7
    registers_overlap: float = 2.87
    f64_mma_overlap: float = 2.87
    # A tile: a row, and an element of it; its wait, and the steps that start and end it.
    wgmma_row: float = 0.00144
    mma_row: float = 0.00175
    registers_row: float = 0.0218
    f64_mma_row: float = 0.0218
    wgmma_result: float = 1.19e-05
    mma_result: float = 2.39e-05
    registers_result: float = 6.27e-05
    f64_mma_result: float = 6.27e-05
    wgmma_tile_latency: float = 0.153
    mma_tile_latency: float = 0.141
    registers_tile_latency: float = 0.313
    f64_mma_tile_latency: float = 0.313
    wgmma_extra_steps: float = 0.648
    mma_extra_steps: float = 0.221
    registers_extra_steps: float = 0.0546
    f64_mma_extra_steps: float = 0.0546
    # The stages that a call waits for at its start.
    wgmma_first_loads: float = 1.16
    mma_first_loads: float = 0.69
    registers_first_loads: float = 0.924
    f64_mma_first_loads: float = 0.924
    # A byte from memory, while all multiprocessors read; and how well that overlaps all work.
    wgmma_memory_byte: float = 4.05e-05
    mma_memory_byte: float = 4.15e-05
    registers_memory_byte: float = 2.94e-05
    f64_mma_memory_byte: float = 2.94e-05
    wgmma_memory_overlap: float = 1.72
    mma_memory_overlap: float = 0.493
    registers_memory_overlap: float = 0.862
    f64_mma_memory_overlap: float = 0.862


FITTED = Costs()
