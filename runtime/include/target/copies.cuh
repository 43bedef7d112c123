// Shared memory by address, and the ways to fill and drain it without waiting.
//   dynamic_shared<BYTES>, load_shared, store_shared    an Address is a byte's place in the block's shared memory
//   uniform_warp, elect_lane, prefetch_to_l2
//   copy_async, commit_copies, await_copies<PENDING>    up to 16 bytes from each thread, in groups
//   Mbarrier            counts arrivals and bytes; a phase ends when both are in. Needs sm_80.
//   TensorMap, load_box, store_box, await_box_reads     the copy engine, which clips at the edges. Needs sm_90.
//   load_box_4d         the same for four dimensions, without a cluster
//   prefetch_box, prefetch_box_4d                       bring a box as far as L2
//   load_windows        a box of one tap of consecutive windows, `distance` from where each starts
//   publish_shared      makes a thread's stores visible to the copy engine and to wgmma, and ends its reads.
//                       A barrier does not: the engine could overwrite what a load has yet to read.
//   limit_registers     moves registers between groups of four warps. Needs sm_90a.
#pragma once
#include "target/cluster.cuh"

namespace kl {

using Address = u32;

// A box lies in shared memory as rows of WIDTH bytes, whose 16-byte pieces are permuted by the address.
template <int WIDTH>
KL_FN Address swizzle(Address plain) { return plain ^ (plain >> 3 & (WIDTH - 16)); }

}  // namespace kl

#if defined(__CUDACC__)
#include "target/cuda_copies.cuh"
#else
#include "target/emulator_copies.cuh"
#endif
