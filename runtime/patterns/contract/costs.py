"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration` fits them to an H100's times, all together, so none is a
measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # The launches that repack an input, and that merge splits.
    copy_launch: float = 1.2
    copy_byte: float = 8e-5
    merge_launch: float = 1.2
    merge_split: float = 0.03
    merge_byte: float = 5e-5

    # The pipelines with stages: once for a launch, for each tile, and for each stage.
    launch: float = 1.5
    specialized_launch: float = 1.6
    cluster: float = 0.2
    block: float = 0.5
    item: float = 0.25
    step: float = 0.04
    specialized_step: float = 0.01
    latency: float = 0.6
    # A row by a column by a byte of depth; and a byte that the instruction reads from a stage.
    wgmma: float = 1.1e-7
    promoted_wgmma: float = 1.2e-7
    mma: float = 2e-7
    wide_mma: float = 4e-7
    registers: float = 1.2e-6
    wgmma_byte: float = 4e-6
    mma_byte: float = 4e-6
    registers_byte: float = 1.2e-5
    # What reaches a stage.
    memory_byte: float = 4.3e-5
    cache_byte: float = 8e-6
    tma_byte: float = 7e-6
    async_byte: float = 1e-5
    sync_byte: float = 4e-5
    sync_element: float = 1.2e-4
    code: float = 5e-5
    # The epilogue.
    operation: float = 4e-6
    written_byte: float = 1.3e-5
    staged_byte: float = 8e-6
    staged_request: float = 2e-4
    direct_element: float = 8e-5
    scattered_element: float = 6e-5
    unaligned_element: float = 8e-5
    # Shares that are added.
    own_loads: float = 0.12  # to arithmetic, if the same warps load
    lone_mma: float = 0.25  # if a warp has no other to hide its waits behind
    lone_registers: float = 0.25
    lone_promotion: float = 0.5
    lone_epilogue: float = 0.3
    straddled_load: float = 0.3  # if slices start within cache lines
    straddled_line: float = 2
    overhang: float = 0.1  # for the part of a box that is past the edge
    # Shares that are paid.
    idle: float = 0.7  # of a turn without work, since the others can then clock higher
    overlapped: float = 0.7  # of an epilogue beside another tile's products
    # How nearly only the slowest of some bounds counts.
    sharpness: float = 4
    step_sharpness: float = 2
    read_sharpness: float = 5
    wait_sharpness: float = 5

    # The streaming pipeline.
    stream_launch: float = 1.1
    stream_item: float = 0.45
    stream_step: float = 0.5
    stream_box: float = 0.15
    stream_memory_byte: float = 4.2e-5
    stream_byte: float = 2e-5
    stream_request: float = 1e-4
    stream_column: float = 3e-5
    stream_code: float = 8e-6
    stream_product: float = 5e-7
    stream_sum: float = 4e-5
    stream_lone: float = 0.7
    stream_sharpness: float = 2.5

    # The variant `direct`.
    fold_launch: float = 1.5
    fold_memory_byte: float = 4.2e-5
    fold_term: float = 5e-5
    fold_strided_term: float = 1e-4
    fold_result: float = 3e-4
    fold_sharpness: float = 5

    # A core of a CPU with AVX-512, in f32. These are measured directly.
    cpu_term: float = 2.5e-5
    cpu_packed_element: float = 3e-4
    cpu_tile: float = 0.1
    cpu_fold_term: float = 1e-4
    cpu_fold_strided_term: float = 2e-4
    cpu_fold_result: float = 5e-3


FITTED = Costs()
