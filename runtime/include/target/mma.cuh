// The tensor cores of one warp. Lane l is thread t = l % 4 of group g = l / 4.
//
//   load_matrices<TRANSPOSED>, store_matrices<TRANSPOSED>
//       Four matrices of 8 rows of 16 bytes, whose rows the lanes point to in turn. Word q of a lane is
//       word t of matrix q's row g, or if transposed its 16-bit elements g of the rows 2t and 2t + 1.
//   multiply_fragments<Left, Right>(sums, left, right)
//       Adds a product of 16 rows, 8 columns and 32 bytes of depth. Word q of `left` is word t + 4 (q / 2) of
//       row g + 8 (q % 2); word q of `right` is word t + 4 q of column g; sum q is at row g + 8 (q / 2) and
//       column 2t + q % 2. For f64, two words are element t of a row or column. f32 stands for tf32.
//   round_to_tf32, pick_bytes, mask_and_flip, pair_multiply_add<D>, e4m3_pair_to_f16
//       What turns other numbers into their operands. A pair is two 16-bit floats in a word.
#pragma once
#include "convert.cuh"
#include "target/copies.cuh"

#if defined(__CUDACC__)
#include "target/cuda_mma.cuh"
#else
#include "target/emulator_mma.cuh"
#endif

namespace kl {

// Four terms: the lane's of its upper and its lower row, and of its column.
KL_FN void multiply_f64(Vec<f64, 4>& sums, const Vec<f64, 2>& left, f64 right) {
  multiply_fragments<f64, f64>(sums, bit_cast<Vec<u32, 4>>(left), bit_cast<Vec<u32, 2>>(right));
}

}  // namespace kl
