"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration` fits them to an H100's times, all together, so none is a
measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # The launches that repack an input, and that merge splits.
    copy_launch: float = 0.661
    copy_byte: float = 2.7e-05
    copy_missed_byte: float = 0.0001
    merge_launch: float = 1.33
    merge_split: float = 0.0443
    merge_byte: float = 5.51e-05

    # The pipelines with stages: once for a launch, for each tile, and for each stage.
    launch: float = 1.52
    specialized_launch: float = 1.61
    cluster: float = 0.00335
    team: float = 0.127
    block: float = 0.638
    item: float = 0.00808
    step: float = 0.0541
    specialized_step: float = 0.0447
    promotion_step: float = 0.0689
    latency: float = 0.607
    # A row by a column by a byte of depth; and a byte that the instruction reads from a stage.
    wgmma: float = 1.04e-07
    promoted_wgmma: float = 5.63e-08
    mma: float = 1.3e-07
    wide_mma: float = 3.05e-07
    f64_mma: float = 7.53e-07
    registers: float = 1.05e-06
    wgmma_byte: float = 4.22e-06
    mma_byte: float = 4.95e-06
    f64_mma_byte: float = 5.65e-06
    registers_byte: float = 2.52e-05
    # What reaches a stage.
    memory_byte: float = 3.67e-05
    cache_byte: float = 5.61e-06
    hot_byte: float = 2.26e-07
    tma_byte: float = 9.64e-06
    async_byte: float = 1.23e-05
    async_short_line: float = 9.93e-05
    sync_byte: float = 6.65e-05
    sync_element: float = 0.00012
    sync_short_line: float = 0.000154
    code: float = 7.82e-05
    first_read: float = 0.0051  # for each block that wants the same first stage
    first_bytes: float = 155000.0  # of an input, at which that halves
    # The epilogue.
    operation: float = 3.84e-06
    written_byte: float = 3.71e-05
    staged_byte: float = 6e-06
    staged_request: float = 0.000302
    direct_element: float = 0.000284
    scattered_element: float = 0.00017
    turned_element: float = 4.94e-05
    unaligned_element: float = 6.46e-05
    # Shares that are added.
    own_loads: float = 0.875  # to arithmetic, if the same warps load
    lone_mma: float = 0.383  # if a warp has no other to hide its waits behind
    lone_f64_mma: float = 0.757
    lone_registers: float = 0.677
    lone_promotion: float = 0.383
    one_partial: float = 1.19  # if registers hold only one set of fp8's partial sums
    lone_epilogue: float = 0.00696
    crowded: float = 2.85  # to an epilogue, if states leave it few registers
    crossing: float = 0.715  # to an input that several blocks read
    straddled_load: float = 0.0459  # if slices start within cache lines
    straddled_line: float = 2.55
    straddled_sector: float = 0.384
    straddled_first: float = 0.829
    narrow_box: float = 0.643  # for each time that a box's slices fit in a cache line again
    tall_cluster: float = 0.0666  # to a step, each time that a cluster's rows double
    idle_memory: float = 0.43  # to the reads, for the share of multiprocessors that issue none
    shallow: float = 2.6  # to a step, over the square of its ring's stages
    overhang: float = 1.65  # for the part of a box that is past the edge
    depth_overhang: float = 1.26
    # Shares that are paid.
    idle: float = 0.864  # of a turn without work, since the others can then clock higher
    overlapped: float = 0.29  # of an epilogue beside another tile's products
    widely_shared: float = 0.358  # of a box's cost, if over two blocks share it
    own_cached: float = 0.843  # of L2's cost, if the warps load for themselves
    # How nearly only the slowest of some bounds counts.
    sharpness: float = 3.46
    step_sharpness: float = 30.0
    read_sharpness: float = 4.47
    wait_sharpness: float = 22.8

    # The streaming pipeline.
    stream_launch: float = 0.0232
    stream_item: float = 1.64
    stream_step: float = 0.0633
    stream_box: float = 0.219
    stream_memory_byte: float = 1.98e-05
    stream_byte: float = 1.56e-05
    stream_request: float = 0.000887
    stream_column: float = 4.02e-05
    stream_code: float = 1.81e-06
    stream_product: float = 2.96e-07
    stream_sum: float = 4.44e-05
    stream_lone: float = 2.32
    stream_sharpness: float = 1.38

    # The variant `direct`.
    fold_launch: float = 1.52
    fold_memory_byte: float = 2.52e-05
    fold_term: float = 5.96e-05
    fold_strided_term: float = 0.000118
    fold_strided_wait: float = 0.00537
    fold_result: float = 7.92e-06
    fold_sharpness: float = 3.46

    # Projected inputs: the copy engine, lines, repacking, and `direct`. These are fitted to
    # convolutions, with the others held.
    window_request: float = 0.000747
    window_straddle: float = 1.68
    window_byte: float = 9.76e-06
    window_line: float = 2.3e-05
    window_copy: float = 5.75e-05
    window_term: float = 1.6e-05
    window_strided_term: float = 2.08e-05
    window_wait: float = 0.287
    window_cache: float = 0.723  # the pixels in use, over L2's size, at which half of the taps miss
    window_shared: float = 0.0943  # a share that is added if a cluster shares its windows
    window_team: float = 0.084  # and one if teams take turns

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
