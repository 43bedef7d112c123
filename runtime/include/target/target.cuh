// One source, three targets. Only this folder may ask which one it is compiled for, or use asm.
//
// Every target defines:
//   KL_FN, KL_LAMBDA       an inlined function; an inlined lambda
//   KL_UNROLL              before a short loop with constant bounds
//   KL_ROLLED              before a long loop whose body already has its loads in flight
//   KL_STEPS               before a loop that must be unrolled only where arrays live in registers
//   KL_LANES               before a loop over a vector's independent elements
//   KL_KERNEL(Schedule)    before an entry point, and KL_ARGUMENTS before its one parameter
//   KL_EXPORT(entry)       makes an entry point launchable
//   WARP, thread_index, block_index, sync_block, any_in_block, shuffle_xor_word, shared<T>, take_ticket
//   await_previous_kernel  before a kernel's first access to memory
//   admit_next_kernel      lets that one get ready even sooner
//   load_vector, load_if, load_unbranched, load_eagerly, load_streamed (of 16 bytes), store_vector, store_if, settled
//   bit_cast, mul_high, mul_wide, lowest_bit
//   Codec<Minifloat>       decode, encode and encode_pair
//   Saturation<To, From>   from a float to an integer
//   the maths of f32 and f64, and approximate_{exp2, log2, log2_of_normal, reciprocal}
// The GPU and the emulator also have sync_warp, shuffle_word, any_in_warp and take_global_ticket; and cluster.cuh,
// copies.cuh, mma.cuh and wgmma.cuh.
#pragma once
#include "types.cuh"

#if defined(__CUDACC__)
#include "target/cuda.cuh"
#include "target/cuda_math.cuh"
#else
#include "target/host.cuh"
#include "target/host_math.cuh"
#if defined(KL_EMULATOR)
#include "target/emulator.cuh"
#else
#include "target/fast_cpu.cuh"
#endif
#endif
