// Random words as an operand. Each depends on the seed and its position alone, never on the launch.
#pragma once
#include "operands.cuh"
#include "primitives.cuh"

namespace kl {

// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
KL_FN Vec<u32, 4> philox(u64 block, u32 stream, u64 seed) {
  u32 a = u32(block), b = u32(block >> 32), c = stream, d = 0, key0 = u32(seed), key1 = u32(seed >> 32);
  KL_UNROLL for (int round = 0; round < 10; ++round) {
    const u64 first = mul_wide(a, 0xd2511f53), second = mul_wide(c, 0xcd9e8d57);
    a = u32(second >> 32) ^ b ^ key0, b = u32(second);
    c = u32(first >> 32) ^ d ^ key1, d = u32(first);
    key0 += 0x9e3779b9u, key1 += 0xbb67ae85u;
  }
  return {{a, b, c, d}};
}

// The operand's offset is the element's row-major position. A body's draws are numbered by STREAM,
// and its key gives the seed and the caller's offset.
template <u32 STREAM>
struct Drawn {
  template <class Op, int N, class Index, class Key>
  static KL_FN void read(Vec<u32, N>& words, const Slot*, Index offset, Index stride, Key key) {
    const auto seed_and_offset = key(0);
    const u64 seed = get<0>(seed_and_offset), first = get<1>(seed_and_offset) + u64(offset);
    if constexpr (Op::IS_CONTIGUOUS && N % 4 == 0) {
      KL_LANES for (int block = 0; block < N / 4; ++block) {
        const Vec<u32, 4> drawn = philox((first + 4 * block) / 4, STREAM, seed);
        KL_UNROLL for (int j = 0; j < 4; ++j) words.at[4 * block + j] = drawn.at[j];
      }
      if (first % 4 != 0) shift_in(words, philox((first + N) / 4, STREAM, seed), first % 4);
    } else {
      KL_LANES for (int j = 0; j < N; ++j) {
        const u64 position = first + u64(j * stride);
        const auto [a, b, c, d] = philox(position / 4, STREAM, seed).at;
        words.at[j] = where(position & 2, where(position & 1, d, c), where(position & 1, b, a));
      }
    }
  }

 private:
  // Drops the first words, and appends as many. A run-time subscript would move them out of registers.
  template <int N>
  static KL_FN void shift_in(Vec<u32, N>& words, const Vec<u32, 4>& next, int count) {
    Vec<u32, N + 4> all;
    KL_LANES for (int j = 0; j < N + 4; ++j) all.at[j] = j < N ? words.at[j] : next.at[j % 4];
    KL_LANES for (int j = 0; j < N; ++j)
      words.at[j] = where(count == 1, all.at[j + 1], where(count == 2, all.at[j + 2], all.at[j + 3]));
  }
};

// The standard normal quantile of (word + 1/2) / 2^32: finite for every word, and within 6.34.
// With x = 1 - 2p for the nearer tail p, it is x times a minimax fit, good to 1.1e-7, in -log2(1 - x^2).
KL_FN f32 normal_quantile(u32 word) {
  const f32 tails = multiply_add(f32(i32(word) ^ i32(word) >> 31), 0x1p-31f, 0x1p-32f), x = 1 - tails;
  const f32 w = -approximate_log2_of_normal(multiply_add(tails, x, tails));
  const f32 above = polynomial(w, 1.25331428f, 0.313573163f, 0.0431585349f, 3.95459386e-3f, 2.30693777e-4f,
                               4.68628149e-6f);
  const f32 below = polynomial(w, 1, 0.0687315948f, 0.0156966553f, 7.592059e-4f, 3.91923752e-5f, 1.61353315e-7f);
  return copysign(x, bit_cast<f32>(~word)) * above * approximate_reciprocal(below);
}

}  // namespace kl
