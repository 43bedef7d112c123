// The tensor cores of a group of four warps, which read shared memory by themselves. Needs sm_90a.
//
//   multiply_matrices<Left, Right, LEFT_ACROSS, RIGHT_ACROSS>(sums, left, right, adds)
//       Starts a product of 64 rows, twice as many columns as there are sums, and 32 bytes of depth. Word
//       4j + q is sum q, as in mma.cuh, of the j-th eight columns and of the warp's 16 rows. An operand is
//       ACROSS if its neighbours in memory are not along the depth; only 16-bit ones may be.
//   multiply_held<Element, RIGHT_ACROSS>(sums, left, right, adds)
//       The same for floats, with each warp's rows in registers as in mma.cuh. They are read until it is awaited.
//   begin_products, commit_products, await_products<PENDING>
//   pin                 keeps reads of the sums after the wait
#pragma once
#include "target/mma.cuh"

namespace kl {

// A matrix in shared memory, as boxes of rows that are WIDTH bytes wide, swizzled, and BOX_BYTES apart.
struct Descriptor {
  u32 low, high;

  template <int WIDTH, int BOX_BYTES>
  static KL_FN Descriptor of(Address start) {
    constexpr u32 MODE = WIDTH == 128 ? 1 : WIDTH == 64 ? 2 : 3;
    return {(start & 0x3ffff) / 16 | BOX_BYTES / 16 << 16, 8 * WIDTH / 16 | MODE << 30};
  }
  KL_FN Descriptor operator+(int bytes) const { return {low + bytes / 16, high}; }
};

}  // namespace kl

#if defined(__CUDACC__)
#include "target/cuda_wgmma.cuh"
#else
#include "target/emulator_wgmma.cuh"
#endif
