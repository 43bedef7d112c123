"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration` fits them to an H100's times, all together, so none is a
measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # The launches that repack an input, and that merge splits.
    copy_launch: float = 1.17
    copy_byte: float = 9.54e-05
    merge_launch: float = 1.36
    merge_split: float = 0.0455
    merge_byte: float = 6.45e-05

    # The pipelines with stages: once for a launch, for each tile, and for each stage.
    launch: float = 1.51
    specialized_launch: float = 1.56
    cluster: float = 0.0645
    team: float = 0.195
    block: float = 1.43
    item: float = 0.121
    step: float = 0.133
    specialized_step: float = 0.00645
    promotion_step: float = 0.03
    latency: float = 0.776
    # A row by a column by a byte of depth; and a byte that the instruction reads from a stage.
    wgmma: float = 8.55e-08
    promoted_wgmma: float = 4.47e-08
    mma: float = 9.6e-08
    wide_mma: float = 3.81e-07
    registers: float = 8.53e-07
    wgmma_byte: float = 3.66e-06
    mma_byte: float = 4.74e-06
    registers_byte: float = 2.62e-05
    # What reaches a stage.
    memory_byte: float = 3.81e-05
    cache_byte: float = 3.43e-06
    tma_byte: float = 1.04e-05
    async_byte: float = 1.45e-05
    sync_byte: float = 7.14e-05
    sync_element: float = 0.00012
    code: float = 5.85e-05
    # The epilogue.
    operation: float = 6.04e-06
    written_byte: float = 1.99e-05
    staged_byte: float = 2.55e-06
    staged_request: float = 0.000373
    direct_element: float = 5.63e-05
    scattered_element: float = 5.12e-05
    unaligned_element: float = 3.67e-05
    # Shares that are added.
    own_loads: float = 0.404  # to arithmetic, if the same warps load
    lone_mma: float = 0.119  # if a warp has no other to hide its waits behind
    lone_registers: float = 0.374
    lone_promotion: float = 0.336
    one_partial: float = 0.1  # if registers hold only one set of fp8's partial sums
    lone_epilogue: float = 0.357
    crowded: float = 1.39  # to an epilogue, if states leave it few registers
    crossing: float = 0.119  # to an input that several blocks read
    straddled_load: float = 0.124  # if slices start within cache lines
    straddled_line: float = 8.27
    narrow_box: float = 0.5  # for each time that a box's slices fit in a cache line again
    overhang: float = 0.565  # for the part of a box that is past the edge
    # Shares that are paid.
    idle: float = 0.659  # of a turn without work, since the others can then clock higher
    overlapped: float = 0.57  # of an epilogue beside another tile's products
    # How nearly only the slowest of some bounds counts.
    sharpness: float = 3.15
    step_sharpness: float = 2.76
    read_sharpness: float = 2.2
    wait_sharpness: float = 10.9

    # The streaming pipeline.
    stream_launch: float = 0.306
    stream_item: float = 1.14
    stream_step: float = 0.177
    stream_box: float = 0.0164
    stream_memory_byte: float = 1.58e-05
    stream_byte: float = 1.93e-05
    stream_request: float = 3.44e-05
    stream_column: float = 4.43e-05
    stream_code: float = 7.47e-06
    stream_product: float = 1.84e-07
    stream_sum: float = 9.27e-05
    stream_lone: float = 1.33
    stream_sharpness: float = 1.36

    # The variant `direct`.
    fold_launch: float = 1.55
    fold_memory_byte: float = 3.18e-05
    fold_term: float = 6.33e-05
    fold_strided_term: float = 0.000101
    fold_result: float = 0.00015
    fold_sharpness: float = 5.18

    # A core of a CPU with AVX-512, in f32. These are measured directly.
    cpu_term: float = 2.5e-05
    cpu_packed_element: float = 0.0003
    cpu_tile: float = 0.1
    cpu_fold_term: float = 0.0001
    cpu_fold_strided_term: float = 0.0002
    cpu_fold_result: float = 0.005


FITTED = Costs()
