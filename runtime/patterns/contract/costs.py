"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration` fits them to an H100's times, all together, so none is a
measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # The launches that repack an input, and that merge splits.
    copy_launch: float = 0.62
    copy_byte: float = 3.04e-05
    copy_missed_byte: float = 0.000104
    merge_launch: float = 1.37
    merge_split: float = 0.0417
    merge_byte: float = 4.77e-05

    # The pipelines with stages: once for a launch, for each tile, and for each stage.
    launch: float = 1.49
    specialized_launch: float = 1.62
    cluster: float = 0.00291
    team: float = 0.542
    block: float = 0.998
    item: float = 0.00486
    step: float = 0.146
    specialized_step: float = 0.0815
    promotion_step: float = 0.117
    latency: float = 0.632
    # A row by a column by a byte of depth; and a byte that the instruction reads from a stage.
    wgmma: float = 1.05e-07
    promoted_wgmma: float = 5.99e-08
    mma: float = 1.89e-07
    wide_mma: float = 3.49e-07
    f64_mma: float = 8.86e-07
    registers: float = 1.2e-06
    wgmma_byte: float = 3.64e-06
    mma_byte: float = 5.85e-06
    f64_mma_byte: float = 7.62e-06
    registers_byte: float = 2.73e-05
    # What reaches a stage.
    memory_byte: float = 3.77e-05
    cache_byte: float = 7.2e-06
    hot_byte: float = 2.12e-06  # from L2, for the power that it takes
    tma_byte: float = 9.9e-06
    async_byte: float = 1.47e-05
    async_short_line: float = 0.000103
    sync_byte: float = 7.19e-05
    sync_element: float = 0.00012
    sync_short_line: float = 0.000159
    code: float = 7.88e-05
    first_read: float = 0.00438  # for each block that wants the same first stage
    first_bytes: float = 95900.0  # of an input, at which that halves
    # The epilogue.
    operation: float = 4.87e-06
    written_byte: float = 3.87e-05
    staged_byte: float = 7.49e-06
    staged_request: float = 0.000446
    direct_element: float = 0.000309
    scattered_element: float = 0.000202
    turned_element: float = 6.23e-05
    unaligned_element: float = 6.04e-05
    unaligned_run: float = 0.0013  # for each row of a warp's chunk
    # Shares that are added.
    own_loads: float = 0.606  # to arithmetic, if the same warps load
    lone_mma: float = 0.0521  # if a warp has no other to hide its waits behind
    lone_f64_mma: float = 0.201
    lone_registers: float = 0.398
    lone_promotion: float = 0.319
    one_partial: float = 1.18  # if registers hold only one set of fp8's partial sums
    lone_epilogue: float = 0.00344
    crowded: float = 3.07  # to an epilogue, if states leave it few registers
    crossing: float = 0.565  # to an input that several blocks read
    straddled_load: float = 0.0505  # if slices start within cache lines
    straddled_line: float = 1.35
    straddled_sector: float = 0.465
    straddled_first: float = 1.02
    narrow_box: float = 0.718  # for each time that a box's slices fit in a cache line again
    tall_cluster: float = 0.0279  # to a step, each time that a cluster's rows double
    idle_memory: float = 0.252  # to the reads, for the share of multiprocessors that issue none
    shallow: float = 2.16  # to a step, over the square of its ring's stages
    overhang: float = 1.92  # for the part of a box that is past the edge
    depth_overhang: float = 0.922
    # Shares that are paid.
    idle: float = 0.791  # of a turn without work, since the others can then clock higher
    overlapped: float = 0.44  # of an epilogue beside another tile's products
    widely_shared: float = 0.381  # of a box's cost, if over two blocks share it
    own_cached: float = 0.573  # of L2's cost, if the warps load for themselves
    # How nearly only the slowest of some bounds counts.
    sharpness: float = 4.48
    step_sharpness: float = 30.0
    read_sharpness: float = 18.2
    wait_sharpness: float = 30.0

    # The streaming pipeline.
    stream_launch: float = 0.016
    stream_item: float = 1.68
    stream_step: float = 0.0585
    stream_box: float = 0.209
    stream_memory_byte: float = 1.92e-05
    stream_byte: float = 1.65e-05
    stream_request: float = 0.00085
    stream_column: float = 3.97e-05
    stream_code: float = 1.52e-06
    stream_product: float = 2.63e-07
    stream_sum: float = 4.49e-05
    stream_lone: float = 2.79
    stream_sharpness: float = 1.41

    # The variant `direct`.
    fold_launch: float = 1.51
    fold_memory_byte: float = 1.89e-05
    fold_term: float = 6.3e-05
    fold_strided_term: float = 0.000118
    fold_strided_wait: float = 0.02
    fold_result: float = 5.62e-06
    fold_sharpness: float = 3.71

    # Projected inputs: the copy engine, lines, repacking, and `direct`. These are fitted to
    # convolutions, with the others held.
    window_request: float = 0.000739
    window_straddle: float = 1.89
    window_byte: float = 1.07e-05
    window_line: float = 2.07e-05
    window_tile: float = 0.246  # for a tile whose threads gather it
    window_block: float = 0.0391  # and for a block that has only that one
    window_copy_launch: float = 1.13
    window_copy: float = 6.14e-05
    window_term: float = 1.64e-05
    window_strided_term: float = 2.16e-05
    window_channels: float = 0.292  # a share that is added to either for several channels
    window_skips: float = 0.964  # and a further one if they have a stride
    window_wait: float = 0.333
    window_unrolled_wait: float = 0.12  # for a term, if there are so few that none is in a loop
    window_strided_wait: float = 0.473  # times either wait, if threads lie along a plane
    window_cache: float = 0.429  # the pixels in use, over L2's size, at which half of the taps miss
    window_shared: float = 0.105  # a share that is added if a cluster shares its windows
    window_team: float = 0.0509  # and one if teams take turns

    # The strips loader, fitted to convolutions too.
    strip_product: float = 0.84  # times `wgmma`
    strip_read: float = 1.6  # times `wgmma_byte`
    strip_conflict: float = 0.23  # and that much more if a stride puts two windows in a bank
    strip_step: float = 0.0245  # that a warp takes at least for each instruction's depth
    strip_narrow: float = 0.35  # a share that is added to loads of half a cache line
    strip_shallow: float = 0.137  # stands for `shallow`
    strip_overlapped: float = 0.768  # and for `overlapped`
    strip_launch: float = 0.0601

    # The grouped pipeline, fitted to convolutions too.
    patch_launch: float = 1.56
    patch_memory_byte: float = 9.07e-06
    patch_weight: float = 0.00236  # for each register of a warp that holds them
    patch_line: float = 0.000251  # that is copied to a stage
    patch_turn: float = 0.677
    patch_wait: float = 0.385
    # For a warp's slab of results, for each fragment that it loads, and for each product.
    patch_slab: float = 0.0297
    patch_fragment: float = 0.0013
    patch_product: float = 0.000382
    patch_scatter: float = 0.0285  # and for each run whose filters' results lie apart
    patch_lone: float = 5.39  # times as long, for a warp by itself
    patch_straddle: float = 5.49  # a share that is added if blocks share cache lines
    patch_sharpness: float = 4.78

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
