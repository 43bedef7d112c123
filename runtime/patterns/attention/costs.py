"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration --kind attention` fits them to an H100's times, all together, so
none is a measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # Once for a call; and the launches that reset the tickets, and that merge splits.
    launch: float = 1.73
    setup: float = 0.0579
    reset: float = 0.854
    merge: float = 1.71
    merge_byte: float = 8.97e-05
    # The least that a byte takes a multiprocessor to load.
    stage_byte: float = 6.96e-06
    # How well things overlap: products and softmax; a step and its loads.
    pipe_overlap: float = 0.393
    load_overlap: float = 1.15

    # The rest are each instruction's own.
    # A warp's step: a product's term, an element that it reads, a score's softmax, and the rest.
    wgmma_term: float = 1.8e-07
    mma_term: float = 2.81e-07
    registers_term: float = 4.93e-06
    f64_mma_term: float = 3.22e-06
    mma_element: float = 6.76e-06
    registers_element: float = 2.55e-05
    f64_mma_element: float = 6.79e-07
    wgmma_column: float = 4.95e-06
    wgmma_score: float = 1.62e-05
    mma_score: float = 2.82e-05
    registers_score: float = 7.5e-05
    f64_mma_score: float = 4.62e-05
    wgmma_step: float = 0.000677
    mma_step: float = 0.0125
    registers_step: float = 0.167
    f64_mma_step: float = 0.123
    # A lone warp's step, beside its share of a busy multiprocessor's; and how well warps overlap.
    wgmma_products_alone: float = 0.168
    mma_products_alone: float = 0.425
    registers_products_alone: float = 1.37
    f64_mma_products_alone: float = 2.68
    wgmma_softmax_alone: float = 2.81
    mma_softmax_alone: float = 2.97
    registers_softmax_alone: float = 0.608
    f64_mma_softmax_alone: float = 1.2
    wgmma_step_latency: float = 0.0689
    mma_step_latency: float = 0.59
    registers_step_latency: float = 0.0973
    f64_mma_step_latency: float = 0.131
    wgmma_overlap: float = 0.132
    mma_overlap: float = 14.5
    registers_overlap: float = 2.93
    f64_mma_overlap: float = 2.2
    # A tile: a row, and an element of it; its wait, and the steps that start and end it.
    wgmma_row: float = 0.000881
    mma_row: float = 0.000845
    registers_row: float = 0.0232
    f64_mma_row: float = 0.00539
    wgmma_result: float = 1.65e-05
    mma_result: float = 3.15e-05
    registers_result: float = 6.62e-05
    f64_mma_result: float = 2e-05
    wgmma_tile_latency: float = 0.346
    mma_tile_latency: float = 0.171
    registers_tile_latency: float = 0.331
    f64_mma_tile_latency: float = 0.176
    wgmma_extra_steps: float = 0.615
    mma_extra_steps: float = 0.607
    registers_extra_steps: float = 0.0555
    f64_mma_extra_steps: float = 0.0351
    wgmma_queries_latency: float = 0.906
    wgmma_hiding: float = 0.506
    wgmma_warp: float = 0.0593
    # The stages that a call waits for at its start.
    wgmma_first_loads: float = 0.978
    mma_first_loads: float = 1.95
    registers_first_loads: float = 0.977
    f64_mma_first_loads: float = 3.25
    # A byte from memory, while all multiprocessors read; and how well that overlaps all work.
    wgmma_memory_byte: float = 4.47e-05
    mma_memory_byte: float = 4.59e-05
    registers_memory_byte: float = 6.24e-05
    f64_mma_memory_byte: float = 6.66e-05
    wgmma_memory_overlap: float = 4.49
    mma_memory_overlap: float = 0.858
    registers_memory_overlap: float = 0.709
    f64_mma_memory_overlap: float = 3.15


FITTED = Costs()
