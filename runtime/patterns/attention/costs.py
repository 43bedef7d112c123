"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration --kind attention` fits them to an H100's times, all together, so
none is a measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # Once for a call; what it cannot do beside its predecessor; and the launches that reset the
    # tickets, and that merge splits.
    launch: float = 1.88
    setup: float = 0.0279
    reset: float = 0.378
    merge: float = 1.54
    merge_byte: float = 0.000119
    # The least that a byte takes a multiprocessor to load.
    stage_byte: float = 2.8e-06
    # How well things overlap: products and softmax; a step and its loads.
    pipe_overlap: float = 0.326
    load_overlap: float = 0.12

    # The rest are each instruction's own.
    # A warp's step: a product's term, an element or a column that it reads, a score's softmax,
    # and the rest.
    wgmma_term: float = 1.34e-07
    mma_term: float = 4.79e-07
    registers_term: float = 3.89e-06
    f64_mma_term: float = 3.89e-06
    mma_element: float = 6.31e-06
    registers_element: float = 2.63e-06
    f64_mma_element: float = 6.81e-07
    wgmma_column: float = 1.94e-06
    wgmma_score: float = 2.06e-05
    mma_score: float = 2.73e-05
    registers_score: float = 3.71e-05
    f64_mma_score: float = 9.68e-05
    wgmma_step: float = 0.000382
    mma_step: float = 0.0145
    registers_step: float = 0.662
    f64_mma_step: float = 0.0355
    # A lone warp's step, beside its share of a busy multiprocessor's; and how well warps overlap.
    wgmma_products_alone: float = 0.773
    mma_products_alone: float = 0.261
    registers_products_alone: float = 2.25
    f64_mma_products_alone: float = 1.32
    wgmma_softmax_alone: float = 1.04
    mma_softmax_alone: float = 4.57
    registers_softmax_alone: float = 0.165
    f64_mma_softmax_alone: float = 1.71
    wgmma_step_latency: float = 0.138
    mma_step_latency: float = 0.458
    registers_step_latency: float = 0.0903
    f64_mma_step_latency: float = 0.148
    wgmma_overlap: float = 0.0835
    mma_overlap: float = 17.1
    registers_overlap: float = 0.889
    f64_mma_overlap: float = 1.46
    # A tile: a row, and an element of it; its wait, and the steps that start and end it.
    wgmma_row: float = 0.000448
    mma_row: float = 0.000462
    registers_row: float = 0.00282
    f64_mma_row: float = 0.00418
    wgmma_result: float = 8.49e-06
    mma_result: float = 2.86e-05
    registers_result: float = 2.13e-05
    f64_mma_result: float = 1.78e-05
    wgmma_tile_latency: float = 0.199
    mma_tile_latency: float = 0.111
    registers_tile_latency: float = 0.16
    f64_mma_tile_latency: float = 0.142
    wgmma_extra_steps: float = 0.956
    mma_extra_steps: float = 0.267
    registers_extra_steps: float = 0.0217
    f64_mma_extra_steps: float = 0.0351
    # Its wait for a lone stage of queries, how well a second block hides it, and a warp's start.
    wgmma_queries_latency: float = 0.476
    wgmma_hiding: float = 0.519
    wgmma_warp: float = 0.0427
    # The stages that a call waits for at its start.
    wgmma_first_loads: float = 0.174
    mma_first_loads: float = 4.83
    registers_first_loads: float = 0.785
    f64_mma_first_loads: float = 8.43
    # A byte from memory, while all multiprocessors read; and how well that overlaps all work.
    wgmma_memory_byte: float = 3.54e-05
    mma_memory_byte: float = 4.32e-05
    registers_memory_byte: float = 5.18e-05
    f64_mma_memory_byte: float = 5e-05
    wgmma_crowding: float = 1.06e-06  # for each byte on its way
    wgmma_memory_overlap: float = 1.17
    mma_memory_overlap: float = 0.728
    registers_memory_overlap: float = 3.14
    f64_mma_memory_overlap: float = 25.3


FITTED = Costs()
