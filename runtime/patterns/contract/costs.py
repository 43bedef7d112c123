"""What each kind of work costs one multiprocessor, in microseconds.

`python -m benchmarks.calibration` fits them to an H100's times, all together, so none is a
measurement by itself. They serve other GPUs too, where only their proportions matter.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    # The launches that repack an input, and that merge splits.
    copy_launch: float = 1.18
    copy_byte: float = 9.13e-05
    merge_launch: float = 1.33
    merge_split: float = 0.0412
    merge_byte: float = 6.23e-05

    # The pipelines with stages: once for a launch, for each tile, and for each stage.
    launch: float = 1.44
    specialized_launch: float = 1.56
    cluster: float = 0.0355
    team: float = 0.217
    block: float = 1.47
    item: float = 0.112
    step: float = 0.0591
    specialized_step: float = 0.00512
    promotion_step: float = 0.024
    latency: float = 0.649
    # A row by a column by a byte of depth; and a byte that the instruction reads from a stage.
    wgmma: float = 6.79e-08
    promoted_wgmma: float = 8.76e-08
    mma: float = 6.6e-08
    wide_mma: float = 3.37e-07
    f64_mma: float = 7.69e-07
    registers: float = 8.14e-07
    wgmma_byte: float = 3e-06
    mma_byte: float = 4.14e-06
    f64_mma_byte: float = 2.85e-06
    registers_byte: float = 2.53e-05
    # What reaches a stage.
    memory_byte: float = 3.66e-05
    cache_byte: float = 6.54e-06
    tma_byte: float = 7.98e-06
    async_byte: float = 1.27e-05
    async_short_line: float = 0.0001
    sync_byte: float = 8.34e-05
    sync_element: float = 0.00012
    sync_short_line: float = 0.0001
    code: float = 4.77e-05
    # The epilogue.
    operation: float = 4.98e-06
    written_byte: float = 2.73e-05
    staged_byte: float = 1.92e-06
    staged_request: float = 0.000453
    direct_element: float = 0.000101
    scattered_element: float = 9.33e-05
    turned_element: float = 3e-05
    unaligned_element: float = 4.63e-05
    # Shares that are added.
    own_loads: float = 0.397  # to arithmetic, if the same warps load
    lone_mma: float = 0.0984  # if a warp has no other to hide its waits behind
    lone_f64_mma: float = 0.0883
    lone_registers: float = 0.244
    lone_promotion: float = 0.533
    one_partial: float = 0.4  # if registers hold only one set of fp8's partial sums
    lone_epilogue: float = 0.208
    crowded: float = 2.34  # to an epilogue, if states leave it few registers
    crossing: float = 0.148  # to an input that several blocks read
    straddled_load: float = 0.0977  # if slices start within cache lines
    straddled_line: float = 3.27
    narrow_box: float = 0.535  # for each time that a box's slices fit in a cache line again
    overhang: float = 0.759  # for the part of a box that is past the edge
    # Shares that are paid.
    idle: float = 0.812  # of a turn without work, since the others can then clock higher
    overlapped: float = 0.562  # of an epilogue beside another tile's products
    # How nearly only the slowest of some bounds counts.
    sharpness: float = 2.57
    step_sharpness: float = 2.01
    read_sharpness: float = 1.81
    wait_sharpness: float = 13.6

    # The streaming pipeline.
    stream_launch: float = 0.208
    stream_item: float = 1.1
    stream_step: float = 0.236
    stream_box: float = 0.0208
    stream_memory_byte: float = 1.51e-05
    stream_byte: float = 1.66e-05
    stream_request: float = 4.33e-05
    stream_column: float = 3.51e-05
    stream_code: float = 4.64e-06
    stream_product: float = 1.52e-07
    stream_sum: float = 9.48e-05
    stream_lone: float = 1.02
    stream_sharpness: float = 1.09

    # The variant `direct`.
    fold_launch: float = 1.46
    fold_memory_byte: float = 3.14e-05
    fold_term: float = 6.48e-05
    fold_strided_term: float = 0.00011
    fold_result: float = 9.9e-05
    fold_sharpness: float = 4.89

    # Projected inputs: the copy engine, lines, repacking, and `direct`. These are fitted to
    # convolutions, with the others held.
    window_request: float = 0.000774
    window_straddle: float = 1.88
    window_byte: float = 6.71e-06
    window_line: float = 2.26e-05
    window_copy: float = 6.48e-05
    window_term: float = 1.8e-05
    window_strided_term: float = 2.5e-05
    window_wait: float = 0.269
    window_cache: float = 0.784  # the pixels in use, over L2's size, at which half of the taps miss
    window_shared: float = 0.0756  # a share that is added if a cluster shares its windows
    window_team: float = 0.078  # and one if teams take turns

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
