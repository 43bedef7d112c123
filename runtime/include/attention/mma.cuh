// One warp's tensor cores, for simple.cuh. With several SLABS, each fragment of the keys and values serves them all.
#pragma once
#include "attention/softmax.cuh"
#include "target/mma.cuh"

namespace kl::attention {

template <class Config, int SLABS_>
struct Mma {
  using Element = typename Config::Element;
  static constexpr int SLABS = SLABS_;
  using Sums = Fragments<SLABS, Config::VALUES>;
  using Weights = Factors<Element, SLABS, Config::KEYS>;

  Address shared;
  u32 top, lane = u32(thread_index()) % WARP;

  KL_FN Weights weights() const { return {}; }

  KL_FN void add_scores(Fragments<SLABS, Config::KEYS>& scores) const {
    KL_UNROLL for (u32 column = 0; column < Config::DEPTH; column += 16) {
      Vec<u32, 4> queries[SLABS];
      KL_UNROLL for (int s = 0; s < SLABS; ++s)
        queries[s] = load_matrices<false>(place<typename Config::Queries>(top + 16 * s + lane % 16, column + lane / 16 * 8));
      KL_UNROLL for (u32 key = 0; key < Config::KEYS; key += 16) {
        const auto keys =
            load_matrices<false>(place<typename Config::Keys>(key + lane / 16 * 8 + lane % 8, column + (lane & 8)));
        KL_UNROLL for (int s = 0; s < SLABS; ++s) multiply(scores.slab[s], key, queries[s], keys);
      }
    }
  }

  KL_FN void add_values(Sums& sums, const Weights& weights) const {
    KL_UNROLL for (u32 key = 0; key < Config::KEYS; key += 16)
      KL_UNROLL for (u32 column = 0; column < Config::VALUES; column += 16) {
        const auto values = load_matrices<true>(place<typename Config::Values>(key + lane % 16, column + lane / 16 * 8));
        KL_UNROLL for (int s = 0; s < SLABS; ++s) multiply(sums.slab[s], column, weights.at[s][key / 16], values);
      }
  }

 private:
  template <class Side>
  KL_FN Address place(u32 slice, u32 column) const {
    return shared + Side::OFFSET + Side::Storage::offset({slice, 2 * column});
  }

  // Into the 16 columns from `column`.
  template <int WORDS>
  static KL_FN void multiply(Vec<u32, WORDS>& slab, int column, const Vec<u32, 4>& left, const Vec<u32, 4>& right) {
    KL_UNROLL for (int half = 0; half < 2; ++half) {
      u32* const words = slab.at + column / 2 + 4 * half;
      Vec<f32, 4> sums;
      KL_UNROLL for (int q = 0; q < 4; ++q) sums.at[q] = bit_cast<f32>(words[q]);
      multiply_fragments<Element, Element>(sums, left, {right.at[2 * half], right.at[2 * half + 1]});
      KL_UNROLL for (int q = 0; q < 4; ++q) words[q] = bit_cast<u32>(sums.at[q]);
    }
  }
};

}  // namespace kl::attention
