"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration --kind attention` fits them to an H100's times, all together, so
none is a measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # Once for a call; what it cannot do beside its predecessor; and the launches that reset the
    # tickets, and that merge splits.
    launch: float = 1.77
    setup: float = 0.0201
    reset: float = 0.53
    merge: float = 1.46
    merge_byte: float = 0.00011
    # The least that a byte takes a multiprocessor to load.
    stage_byte: float = 2.83e-06
    # How well things overlap: products and softmax; a step and its loads.
    pipe_overlap: float = 0.35
    load_overlap: float = 0.128

    # The rest are each instruction's own.
    # A warp's step: a product's term, an element or a column that it reads, a score's softmax,
    # and the rest.
    wgmma_term: float = 1.17e-07
    mma_term: float = 4.97e-07
    registers_term: float = 3.82e-06
    f64_mma_term: float = 3.78e-06
    mma_element: float = 6.26e-06
    registers_element: float = 2.63e-06
    f64_mma_element: float = 6.81e-07
    wgmma_column: float = 1.67e-06
    wgmma_score: float = 2.35e-05
    mma_score: float = 2.6e-05
    registers_score: float = 3.7e-05
    f64_mma_score: float = 9.7e-05
    wgmma_step: float = 0.000327
    mma_step: float = 0.0141
    registers_step: float = 0.679
    f64_mma_step: float = 0.0426
    # A lone warp's step, beside its share of a busy multiprocessor's; and how well warps overlap.
    wgmma_products_alone: float = 1.29
    mma_products_alone: float = 0.249
    registers_products_alone: float = 2.24
    f64_mma_products_alone: float = 1.27
    wgmma_softmax_alone: float = 0.698
    mma_softmax_alone: float = 4.62
    registers_softmax_alone: float = 0.186
    f64_mma_softmax_alone: float = 1.67
    wgmma_step_latency: float = 0.129
    mma_step_latency: float = 0.432
    registers_step_latency: float = 0.0924
    f64_mma_step_latency: float = 0.157
    wgmma_overlap: float = 0.0897
    mma_overlap: float = 19.2
    registers_overlap: float = 0.922
    f64_mma_overlap: float = 1.54
    # A tile: a row, and an element of it; its wait, and the steps that start and end it.
    wgmma_row: float = 0.000478
    mma_row: float = 0.000447
    registers_row: float = 0.00281
    f64_mma_row: float = 0.00389
    wgmma_result: float = 5.5e-06
    mma_result: float = 4.34e-05
    registers_result: float = 2.12e-05
    f64_mma_result: float = 1.73e-05
    wgmma_tile_latency: float = 0.157
    mma_tile_latency: float = 0.109
    registers_tile_latency: float = 0.163
    f64_mma_tile_latency: float = 0.137
    wgmma_extra_steps: float = 0.871
    mma_extra_steps: float = 0.293
    registers_extra_steps: float = 0.0217
    f64_mma_extra_steps: float = 0.0349
    # Its wait for a lone stage of queries, how well a second block hides it, and a warp's start.
    wgmma_queries_latency: float = 0.521
    wgmma_hiding: float = 0.566
    wgmma_warp: float = 0.0798
    # The stages that a call waits for at its start.
    wgmma_first_loads: float = 0.122
    mma_first_loads: float = 5.71
    registers_first_loads: float = 0.784
    f64_mma_first_loads: float = 9.42
    # A byte from memory, while all multiprocessors read; and how well that overlaps all work.
    wgmma_memory_byte: float = 3.16e-05
    mma_memory_byte: float = 4.32e-05
    registers_memory_byte: float = 5.11e-05
    f64_mma_memory_byte: float = 4.86e-05
    wgmma_crowding: float = 1.78e-06  # for each byte on its way
    wgmma_memory_overlap: float = 0.968
    mma_memory_overlap: float = 0.814
    registers_memory_overlap: float = 3.16
    f64_mma_memory_overlap: float = 27.4


FITTED = Costs()
