"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration` fits them to an H100's times, all together, so none is a
measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # The launches that repack an input, and that merge splits.
    copy_launch: float = 0.44
    copy_byte: float = 9.19e-05
    merge_launch: float = 1.15
    merge_split: float = 0.0435
    merge_byte: float = 7.61e-05

    # The pipelines with stages: once for a launch, for each tile, and for each stage.
    launch: float = 1.49
    specialized_launch: float = 1.63
    cluster: float = 0.0377
    wide_cluster: float = 0.7  # of over two blocks
    team: float = 0.214
    block: float = 0.333
    item: float = 0.104
    step: float = 0.1
    specialized_step: float = 0.00364
    promotion_step: float = 0.0301
    latency: float = 0.57
    # A row by a column by a byte of depth; and a byte that the instruction reads from a stage.
    wgmma: float = 6.83e-08
    promoted_wgmma: float = 8e-08
    mma: float = 6.17e-08
    wide_mma: float = 3.18e-07
    f64_mma: float = 9.47e-07
    registers: float = 1.21e-06
    wgmma_byte: float = 2.83e-06
    mma_byte: float = 4.84e-06
    f64_mma_byte: float = 1.24e-06
    registers_byte: float = 2.59e-05
    # What reaches a stage.
    memory_byte: float = 3.76e-05
    cache_byte: float = 2.44e-06
    tma_byte: float = 6.99e-06
    async_byte: float = 3.64e-06
    async_short_line: float = 5.21e-05
    sync_byte: float = 7.71e-05
    sync_element: float = 0.00012
    sync_short_line: float = 0.000147
    code: float = 3.31e-05
    # The epilogue.
    operation: float = 3.75e-06
    written_byte: float = 4.11e-05
    staged_byte: float = 2.26e-06
    staged_request: float = 0.0004
    direct_element: float = 9.9e-05
    scattered_element: float = 0.000114
    turned_element: float = 5.19e-05
    unaligned_element: float = 4.02e-05
    # Shares that are added.
    own_loads: float = 0.742  # to arithmetic, if the same warps load
    lone_mma: float = 0.0881  # if a warp has no other to hide its waits behind
    lone_f64_mma: float = 0.187
    lone_registers: float = 0.231
    lone_promotion: float = 0.615
    one_partial: float = 0.463  # if registers hold only one set of fp8's partial sums
    lone_epilogue: float = 0.177
    crowded: float = 2.9  # to an epilogue, if states leave it few registers
    crossing: float = 0.243  # to an input that several blocks read
    straddled_load: float = 0.19  # if slices start within cache lines
    straddled_line: float = 9.66
    narrow_box: float = 0.86  # for each time that a box's slices fit in a cache line again
    unshared: float = 0.139  # to a box that no other block of a cluster helps to load
    wide_cluster_byte: float = 0.65  # what is left of a box's cost in a cluster of over two
    shallow: float = 0.984  # to a step, over the square of its ring's stages
    overhang: float = 2.46  # for the part of a box that is past the edge
    # Shares that are paid.
    idle: float = 0.928  # of a turn without work, since the others can then clock higher
    overlapped: float = 0.434  # of an epilogue beside another tile's products
    # How nearly only the slowest of some bounds counts.
    sharpness: float = 2.37
    step_sharpness: float = 1.8
    read_sharpness: float = 3.49
    wait_sharpness: float = 21.9

    # The streaming pipeline.
    stream_launch: float = 0.162
    stream_item: float = 1.34
    stream_step: float = 0.191
    stream_box: float = 0.029
    stream_memory_byte: float = 1.24e-05
    stream_byte: float = 2.27e-05
    stream_request: float = 4.95e-05
    stream_column: float = 1.78e-05
    stream_code: float = 2.5e-06
    stream_product: float = 1.33e-07
    stream_sum: float = 2.41e-05
    stream_lone: float = 1.47
    stream_sharpness: float = 1.04

    # The variant `direct`.
    fold_launch: float = 1.4
    fold_memory_byte: float = 3.19e-05
    fold_term: float = 6.49e-05
    fold_strided_term: float = 0.000137
    fold_result: float = 8.51e-05
    fold_sharpness: float = 4.55

    # Projected inputs: the copy engine, lines, repacking, and `direct`. These are fitted to
    # convolutions, with the others held.
    window_request: float = 0.000413
    window_straddle: float = 1.99
    window_byte: float = 9.98e-06
    window_line: float = 1.93e-05
    window_copy: float = 8.72e-05
    window_term: float = 1.26e-05
    window_strided_term: float = 2.46e-05
    window_wait: float = 0.283
    window_cache: float = 0.518  # the pixels in use, over L2's size, at which half of the taps miss
    window_shared: float = 0.0585  # a share that is added if a cluster shares its windows
    window_team: float = 0.0806  # and one if teams take turns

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
