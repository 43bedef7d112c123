"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration --kind attention` fits them to an H100's times, all together, so
none is a measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # Once for a call; what it cannot do beside its predecessor; and the launches that reset the
    # tickets, and that merge splits.
    launch: float = 1.89
    setup: float = 0.0207
    reset: float = 0.606
    merge: float = 1.66
    merge_byte: float = 9.73e-05
    # The least that a byte takes a multiprocessor to load.
    stage_byte: float = 3.49e-06
    # How well things overlap: products and softmax; a step and its loads.
    pipe_overlap: float = 0.305
    load_overlap: float = 0.118

    # The rest are each instruction's own.
    # A warp's step: a product's term, an element or a column that it reads, a score's softmax,
    # and the rest.
    wgmma_term: float = 1.6e-07
    mma_term: float = 3.44e-07
    registers_term: float = 4.06e-06
    f64_mma_term: float = 3.56e-06
    mma_element: float = 5.64e-06
    registers_element: float = 2.63e-06
    f64_mma_element: float = 6.8e-07
    wgmma_column: float = 2.7e-06
    wgmma_score: float = 1.63e-05
    mma_score: float = 2.31e-05
    registers_score: float = 3.73e-05
    f64_mma_score: float = 9.53e-05
    wgmma_step: float = 0.000465
    mma_step: float = 0.0145
    registers_step: float = 0.674
    f64_mma_step: float = 0.0296
    # A lone warp's step, beside its share of a busy multiprocessor's; and how well warps overlap.
    wgmma_products_alone: float = 0.106
    mma_products_alone: float = 0.466
    registers_products_alone: float = 2.22
    f64_mma_products_alone: float = 1.38
    wgmma_softmax_alone: float = 2.22
    mma_softmax_alone: float = 3.84
    registers_softmax_alone: float = 0.141
    f64_mma_softmax_alone: float = 1.83
    wgmma_step_latency: float = 0.0919
    mma_step_latency: float = 0.461
    registers_step_latency: float = 0.0872
    f64_mma_step_latency: float = 0.137
    wgmma_overlap: float = 0.0914
    mma_overlap: float = 16.4
    registers_overlap: float = 0.84
    f64_mma_overlap: float = 1.4
    # A tile: a row, and an element of it; its wait, and the steps that start and end it.
    wgmma_row: float = 0.000435
    mma_row: float = 0.000488
    registers_row: float = 0.00284
    f64_mma_row: float = 0.00495
    wgmma_result: float = 1.46e-05
    mma_result: float = 3.62e-05
    registers_result: float = 2.14e-05
    f64_mma_result: float = 1.92e-05
    wgmma_tile_latency: float = 0.213
    mma_tile_latency: float = 0.138
    registers_tile_latency: float = 0.155
    f64_mma_tile_latency: float = 0.152
    wgmma_extra_steps: float = 0.916
    mma_extra_steps: float = 0.451
    registers_extra_steps: float = 0.0217
    f64_mma_extra_steps: float = 0.0361
    # Its wait for a lone stage of queries, how well a second block hides it, and a warp's start.
    wgmma_queries_latency: float = 0.821
    wgmma_hiding: float = 0.604
    wgmma_warp: float = 0.0546
    # The stages that a call waits for at its start.
    wgmma_first_loads: float = 0.566
    mma_first_loads: float = 3.36
    registers_first_loads: float = 0.792
    f64_mma_first_loads: float = 7.79
    # A byte from memory, while all multiprocessors read; and how well that overlaps all work.
    wgmma_memory_byte: float = 3.69e-05
    mma_memory_byte: float = 4.6e-05
    registers_memory_byte: float = 6.5e-05
    f64_mma_memory_byte: float = 5e-05
    wgmma_crowding: float = 1.13e-06  # for each byte on its way
    wgmma_memory_overlap: float = 2.49
    mma_memory_overlap: float = 0.93
    registers_memory_overlap: float = 2.91
    f64_mma_memory_overlap: float = 22.0


FITTED = Costs()
