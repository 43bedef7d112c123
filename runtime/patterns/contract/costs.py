"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration` fits them to an H100's times, all together, so none is a
measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # The launches that repack an input, and that merge splits.
    copy_launch: float = 0.741
    copy_byte: float = 5e-05
    copy_missed_byte: float = 7.71e-05
    merge_launch: float = 1.29
    merge_split: float = 0.0616
    merge_byte: float = 4.97e-05

    # The pipelines with stages: once for a launch, for each tile, and for each stage.
    launch: float = 1.21
    specialized_launch: float = 1.41
    cluster: float = 0.0137
    team: float = 0.238
    block: float = 0.156
    item: float = 0.0212
    step: float = 0.157
    specialized_step: float = 0.0026
    promotion_step: float = 0.0427
    latency: float = 0.681
    # A row by a column by a byte of depth; and a byte that the instruction reads from a stage.
    wgmma: float = 6.51e-08
    promoted_wgmma: float = 7.04e-08
    mma: float = 6.1e-08
    wide_mma: float = 2.48e-07
    f64_mma: float = 6.12e-07
    registers: float = 1.04e-06
    wgmma_byte: float = 2.52e-06
    mma_byte: float = 4.22e-06
    f64_mma_byte: float = 1.03e-06
    registers_byte: float = 1.86e-05
    # What reaches a stage.
    memory_byte: float = 4.52e-05
    cache_byte: float = 2.67e-06
    tma_byte: float = 5.35e-06
    async_byte: float = 1.7e-06
    async_short_line: float = 5.31e-05
    sync_byte: float = 0.000101
    sync_element: float = 0.00012
    sync_short_line: float = 0.00017
    code: float = 3.37e-05
    first_read: float = 0.00286  # for each block that wants the same first stage
    first_bytes: float = 165000.0  # of an input, at which that halves
    # The epilogue.
    operation: float = 3.88e-06
    written_byte: float = 4.45e-05
    staged_byte: float = 4.17e-06
    staged_request: float = 0.000578
    direct_element: float = 0.000173
    scattered_element: float = 0.000182
    turned_element: float = 7.13e-05
    unaligned_element: float = 5.55e-05
    # Shares that are added.
    own_loads: float = 1.18  # to arithmetic, if the same warps load
    lone_mma: float = 0.0909  # if a warp has no other to hide its waits behind
    lone_f64_mma: float = 1.19
    lone_registers: float = 0.301
    lone_promotion: float = 0.575
    one_partial: float = 0.462  # if registers hold only one set of fp8's partial sums
    lone_epilogue: float = 0.0944
    crowded: float = 4.47  # to an epilogue, if states leave it few registers
    crossing: float = 0.372  # to an input that several blocks read
    straddled_load: float = 0.054  # if slices start within cache lines
    straddled_line: float = 8.96
    straddled_first: float = 4.34
    narrow_box: float = 1.06  # for each time that a box's slices fit in a cache line again
    unshared: float = 0.258  # to a box that no other block of a cluster helps to load
    shallow: float = 0.537  # to a step, over the square of its ring's stages
    overhang: float = 2.87  # for the part of a box that is past the edge
    depth_overhang: float = 0.833
    # Shares that are paid.
    idle: float = 0.919  # of a turn without work, since the others can then clock higher
    overlapped: float = 0.339  # of an epilogue beside another tile's products
    wide_cluster: float = 0.87  # of a box's cost, in a cluster of over two blocks
    own_cached: float = 0.942  # of L2's cost, if the warps load for themselves
    # How nearly only the slowest of some bounds counts.
    sharpness: float = 2.57
    step_sharpness: float = 1.13
    read_sharpness: float = 2.69
    wait_sharpness: float = 49.0

    # The streaming pipeline.
    stream_launch: float = 0.0641
    stream_item: float = 1.47
    stream_step: float = 0.0876
    stream_box: float = 0.281
    stream_memory_byte: float = 1.6e-05
    stream_byte: float = 1.79e-05
    stream_request: float = 3.81e-05
    stream_column: float = 3.43e-05
    stream_code: float = 1.07e-06
    stream_product: float = 1.85e-07
    stream_sum: float = 3.7e-05
    stream_lone: float = 1.84
    stream_sharpness: float = 1.01

    # The variant `direct`.
    fold_launch: float = 1.19
    fold_memory_byte: float = 1.67e-05
    fold_term: float = 7.57e-05
    fold_strided_term: float = 9.94e-05
    fold_strided_wait: float = 0.02
    fold_result: float = 6.13e-05
    fold_sharpness: float = 6.15

    # Projected inputs: the copy engine, lines, repacking, and `direct`. These are fitted to
    # convolutions, with the others held.
    window_request: float = 0.000641
    window_straddle: float = 1.57
    window_byte: float = 6.61e-06
    window_line: float = 1.93e-05
    window_copy: float = 7.48e-05
    window_term: float = 1.4e-05
    window_strided_term: float = 2.32e-05
    window_wait: float = 0.389
    window_cache: float = 0.563  # the pixels in use, over L2's size, at which half of the taps miss
    window_shared: float = 0.0541  # a share that is added if a cluster shares its windows
    window_team: float = 0.077  # and one if teams take turns

    # The grouped pipeline, fitted to convolutions too.
    patch_launch: float = 1.54
    patch_memory_byte: float = 3.37e-05
    patch_weight: float = 0.00258  # for each register of a warp that holds them
    patch_line: float = 0.000446  # that is copied to a stage
    patch_turn: float = 0.26
    patch_wait: float = 0.41
    # For a warp's slab of results, for each fragment that it loads, and for each product.
    patch_slab: float = 0.0103
    patch_fragment: float = 0.000815
    patch_product: float = 0.000545
    patch_lone: float = 6.71  # times as long, for a warp by itself
    patch_straddle: float = 0.35  # a share that is added if blocks share cache lines
    patch_sharpness: float = 3.12

    # A core of a CPU with AVX-512, in f32. The calibration leaves these as they are.
    cpu_term: float = 2.3e-05
    cpu_copy: float = 0.00072
    cpu_turned_row: float = 0.0034
    cpu_turned_column: float = 0.0018
    cpu_tile: float = 0.5
    cpu_fold_term: float = 0.00023
    cpu_fold_strided_term: float = 0.0023
    cpu_fold_result: float = 0.038
    cpu_window_term: float = 0.00025
    cpu_window_result: float = 0.001


FITTED = Costs()
