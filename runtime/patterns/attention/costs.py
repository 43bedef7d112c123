"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration --kind attention` fits them to an H100's times, all together, so
none is a measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # Once for a call; what it cannot do beside its predecessor; and the launches that reset the
    # tickets, and that merge splits.
    launch: float = 1.68
    setup: float = 0.0138
    reset: float = 0.577
    merge: float = 1.49
    merge_byte: float = 0.000105
    # The least that a byte takes a multiprocessor to load.
    stage_byte: float = 3.28e-06
    # How well things overlap: products and softmax; a step and its loads.
    pipe_overlap: float = 0.383
    load_overlap: float = 0.447

    # The rest are each instruction's own.
    # A warp's step: a product's term, an element or a column that it reads, a score's softmax,
    # and the rest.
    wgmma_term: float = 1.13e-07
    mma_term: float = 4.42e-07
    registers_term: float = 3.87e-06
    f64_mma_term: float = 3.87e-06
    mma_element: float = 7.07e-06
    registers_element: float = 2.63e-06
    f64_mma_element: float = 6.81e-07
    wgmma_column: float = 1.44e-06
    wgmma_score: float = 2.38e-05
    mma_score: float = 2.7e-05
    registers_score: float = 3.7e-05
    f64_mma_score: float = 0.000101
    wgmma_step: float = 0.000268
    mma_step: float = 0.0183
    registers_step: float = 0.718
    f64_mma_step: float = 0.0531
    # A lone warp's step, beside its share of a busy multiprocessor's; and how well warps overlap.
    wgmma_products_alone: float = 1.52
    mma_products_alone: float = 0.22
    registers_products_alone: float = 2.26
    f64_mma_products_alone: float = 1.23
    wgmma_softmax_alone: float = 0.517
    mma_softmax_alone: float = 4.46
    registers_softmax_alone: float = 0.21
    f64_mma_softmax_alone: float = 1.6
    wgmma_step_latency: float = 0.147
    mma_step_latency: float = 0.418
    registers_step_latency: float = 0.0944
    f64_mma_step_latency: float = 0.165
    wgmma_overlap: float = 0.0965
    mma_overlap: float = 21.5
    registers_overlap: float = 0.952
    f64_mma_overlap: float = 1.63
    # A tile: a row, and an element of it; its wait, and the steps that start and end it.
    wgmma_row: float = 0.000389
    mma_row: float = 0.000407
    registers_row: float = 0.00281
    f64_mma_row: float = 0.00367
    wgmma_result: float = 3.13e-06
    mma_result: float = 5.11e-05
    registers_result: float = 2.13e-05
    f64_mma_result: float = 1.7e-05
    wgmma_tile_latency: float = 0.156
    mma_tile_latency: float = 0.104
    registers_tile_latency: float = 0.167
    f64_mma_tile_latency: float = 0.133
    wgmma_extra_steps: float = 1.04
    mma_extra_steps: float = 0.296
    registers_extra_steps: float = 0.0218
    f64_mma_extra_steps: float = 0.0352
    # Its wait for a lone stage of queries, how well a second block hides it, and a warp's start.
    wgmma_queries_latency: float = 0.666
    wgmma_hiding: float = 0.505
    wgmma_warp: float = 0.0876
    # A byte of zeros, with which the copy engine fills a box.
    wgmma_blank_byte: float = 1.11e-05
    # The stages that a call waits for at its start.
    wgmma_first_loads: float = 0.0927
    mma_first_loads: float = 5.77
    registers_first_loads: float = 0.789
    f64_mma_first_loads: float = 10.6
    # A byte from memory, while all multiprocessors read; and how well that overlaps all work.
    wgmma_memory_byte: float = 3.2e-05
    mma_memory_byte: float = 4.44e-05
    registers_memory_byte: float = 5.06e-05
    f64_mma_memory_byte: float = 4.76e-05
    wgmma_crowding: float = 1.78e-06  # for each byte on its way
    wgmma_memory_overlap: float = 0.996
    mma_memory_overlap: float = 0.939
    registers_memory_overlap: float = 3.14
    f64_mma_memory_overlap: float = 29.7


FITTED = Costs()
