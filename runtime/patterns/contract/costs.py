"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration` fits them to an H100's times, all together, so none is a
measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # The launches that repack an input, and that merge splits.
    copy_launch: float = 0.448
    copy_byte: float = 9.09e-05
    merge_launch: float = 1.19
    merge_split: float = 0.0433
    merge_byte: float = 7.37e-05

    # The pipelines with stages: once for a launch, for each tile, and for each stage.
    launch: float = 1.48
    specialized_launch: float = 1.62
    cluster: float = 0.0348
    team: float = 0.197
    block: float = 0.426
    item: float = 0.113
    step: float = 0.0932
    specialized_step: float = 0.00401
    promotion_step: float = 0.0284
    latency: float = 0.578
    # A row by a column by a byte of depth; and a byte that the instruction reads from a stage.
    wgmma: float = 7.85e-08
    promoted_wgmma: float = 8.86e-08
    mma: float = 5.84e-08
    wide_mma: float = 3.1e-07
    f64_mma: float = 9.87e-07
    registers: float = 1.23e-06
    wgmma_byte: float = 2.94e-06
    mma_byte: float = 5.08e-06
    f64_mma_byte: float = 1.48e-06
    registers_byte: float = 2.72e-05
    # What reaches a stage.
    memory_byte: float = 3.73e-05
    cache_byte: float = 3.1e-06
    tma_byte: float = 8.56e-06
    async_byte: float = 4.74e-06
    async_short_line: float = 6.29e-05
    sync_byte: float = 7.85e-05
    sync_element: float = 0.00012
    sync_short_line: float = 0.00015
    code: float = 3.41e-05
    # The epilogue.
    operation: float = 3.88e-06
    written_byte: float = 4e-05
    staged_byte: float = 2.04e-06
    staged_request: float = 0.00037
    direct_element: float = 0.000102
    scattered_element: float = 0.000113
    turned_element: float = 5.33e-05
    unaligned_element: float = 3.99e-05
    # Shares that are added.
    own_loads: float = 0.7  # to arithmetic, if the same warps load
    lone_mma: float = 0.095  # if a warp has no other to hide its waits behind
    lone_f64_mma: float = 0.117
    lone_registers: float = 0.241
    lone_promotion: float = 0.595
    one_partial: float = 0.42  # if registers hold only one set of fp8's partial sums
    lone_epilogue: float = 0.188
    crowded: float = 2.59  # to an epilogue, if states leave it few registers
    crossing: float = 0.2  # to an input that several blocks read
    straddled_load: float = 0.129  # if slices start within cache lines
    straddled_line: float = 7.54
    narrow_box: float = 0.862  # for each time that a box's slices fit in a cache line again
    overhang: float = 2.02  # for the part of a box that is past the edge
    # Shares that are paid.
    idle: float = 0.949  # of a turn without work, since the others can then clock higher
    overlapped: float = 0.332  # of an epilogue beside another tile's products
    # How nearly only the slowest of some bounds counts.
    sharpness: float = 2.36
    step_sharpness: float = 2.42
    read_sharpness: float = 3.33
    wait_sharpness: float = 17.9

    # The streaming pipeline.
    stream_launch: float = 0.18
    stream_item: float = 1.31
    stream_step: float = 0.188
    stream_box: float = 0.0242
    stream_memory_byte: float = 1.35e-05
    stream_byte: float = 2.38e-05
    stream_request: float = 4.64e-05
    stream_column: float = 1.81e-05
    stream_code: float = 3.23e-06
    stream_product: float = 1.92e-07
    stream_sum: float = 3.38e-05
    stream_lone: float = 1.29
    stream_sharpness: float = 1.04

    # The variant `direct`.
    fold_launch: float = 1.39
    fold_memory_byte: float = 3.1e-05
    fold_term: float = 6.67e-05
    fold_strided_term: float = 0.000137
    fold_result: float = 9.12e-05
    fold_sharpness: float = 4.75

    # Projected inputs: the copy engine, lines, repacking, and `direct`. These are fitted to
    # convolutions, with the others held.
    window_request: float = 0.000384
    window_straddle: float = 2.31
    window_byte: float = 1.06e-05
    window_line: float = 2.16e-05
    window_copy: float = 7.16e-05
    window_term: float = 1.28e-05
    window_strided_term: float = 2.48e-05
    window_wait: float = 0.272
    window_cache: float = 0.568  # the pixels in use, over L2's size, at which half of the taps miss
    window_shared: float = 0.0653  # a share that is added if a cluster shares its windows
    window_team: float = 0.0772  # and one if teams take turns

    # The grouped pipeline, fitted to convolutions too.
    patch_launch: float = 2.01
    patch_memory_byte: float = 2.47e-05
    patch_weight: float = 0.00236  # for each register of a warp that holds them
    patch_line: float = 0.000241  # that is copied to a stage
    patch_turn: float = 0.322
    patch_wait: float = 0.352
    # For a warp's slab of results, for each fragment that it loads, and for each product.
    patch_slab: float = 0.0202
    patch_fragment: float = 0.000699
    patch_product: float = 0.000456
    patch_lone: float = 7.95  # times as long, for a warp by itself
    patch_straddle: float = 1.53  # a share that is added if blocks share cache lines
    patch_sharpness: float = 2.62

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
