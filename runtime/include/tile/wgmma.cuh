// The instruction of four warps' tensor cores, which hold SLABS of 64 rows by COLUMNS. A product runs on while the
// next stage is waited for. registers.cuh describes an instruction.
#pragma once
#include "target/wgmma.cuh"
#include "tile/storage.cuh"

namespace kl::contract {

template <class Config, class Body, int SLABS, int COLUMNS, int PARTIALS>
struct Wgmma {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using State = typename Folding<Body>::State;
  using Sums = Vec<u32, COLUMNS / 2>;
  static constexpr int STEP = 32 / sizeof(typename Left::Element);
  static constexpr int ROWS = 2 * SLABS, RUNS = COLUMNS / 8, RUN = 2;
  // Tensor cores cut a sum of fp8 products off after about 13 bits. So they take only a BURST, into one of the
  // PARTIALS, which is then added in f32. With two, the next burst runs meanwhile.
  static constexpr bool PROMOTES = PARTIALS > 0;
  static constexpr int BURST = Config::DEPTH % 64 ? 32 : 64, BURSTS = Config::DEPTH / BURST * SLABS;

  u32 group_row, warp_row, warp_column;
  u32 first_row = warp_row + thread_index() % WARP / 4, first_column = warp_column + thread_index() % 4 * 2;
  bool adds;
  Sums sums[SLABS], partials[PARTIALS + !PROMOTES];

  KL_FN Wgmma(const Arguments<Config>&, u32 warp)
      : group_row(warp % Config::WARP_ROWS / 4 * SLABS * 64), warp_row(group_row + warp % 4 * 16),
        warp_column(warp / Config::WARP_ROWS * COLUMNS) {}

  static KL_FN int row(int i) { return i / 2 * 64 + i % 2 * 8; }
  static KL_FN int column(int j) { return 8 * j; }
  KL_FN State at(int i, int j, int e) const { return bit_cast<State>(sums[i / 2].at[4 * j + i % 2 * 2 + e]); }

  KL_FN void clear() {
    adds = false;
    if constexpr (PROMOTES) KL_UNROLL for (Sums& slab : sums) slab = {};
  }

  template <class Between>
  KL_FN void multiply(Stage<Config> stage, i32, Between) {
    const Descriptor left = matrix<Left>(stage.left, group_row), right = matrix<Right>(stage.right, warp_column);
    const auto product = [&](Sums& into, int slab, int depth, bool goes_on) KL_LAMBDA {
      multiply_matrices<typename Left::Element, typename Right::Element, !Left::ALONG_DEPTH, !Right::ALONG_DEPTH>(
          into, left + distance<Left>(64 * slab, depth), right + distance<Right>(0, depth), goes_on);
    };
    if constexpr (PROMOTES) {
      KL_UNROLL for (int burst = 0; burst < BURSTS; ++burst) {
        pin(partials[burst % PARTIALS]), begin_products();
        KL_UNROLL for (int depth = 0; depth < BURST; depth += STEP)
          product(partials[burst % PARTIALS], burst % SLABS, burst / SLABS * BURST + depth, depth);
        commit_products();
        if (burst >= PARTIALS - 1) promote<PARTIALS - 1>(burst - (PARTIALS - 1));
      }
      if constexpr (PARTIALS > 1) promote<0>(BURSTS - 1);
    } else {
      begin_products();
      KL_UNROLL for (int depth = 0; depth < Config::DEPTH; depth += STEP)
        KL_UNROLL for (int slab = 0; slab < SLABS; ++slab) product(sums[slab], slab, depth, adds || depth);
      commit_products();
      adds = true;
    }
  }

  template <int PENDING> KL_FN void await() { if constexpr (!PROMOTES) await_products<PENDING>(); }
  KL_FN void finish() { if constexpr (!PROMOTES) KL_UNROLL for (Sums& slab : sums) pin(slab); }

 protected:
  template <int PENDING>
  KL_FN void promote(int burst) {
    Sums &total = sums[burst % SLABS], &partial = partials[burst % PARTIALS];
    await_products<PENDING>(), pin(partial);
    KL_UNROLL for (int i = 0; i < COLUMNS / 2; ++i)
      total.at[i] = bit_cast<u32>(bit_cast<f32>(total.at[i]) + bit_cast<f32>(partial.at[i]));
  }

  template <class Side>
  static KL_FN int distance(u32 outer, u32 depth) { return Side::Storage::plain_offset(spot_of<Side>(outer, depth)); }

  template <class Side>
  static KL_FN Descriptor matrix(Address stage, u32 outer) {
    using Storage = typename Side::Storage;
    return Descriptor::of<Storage::WIDTH, Side::ALONG_DEPTH ? 0 : Storage::BOX_BYTES>(stage + distance<Side>(outer, 0));
  }
};

}  // namespace kl::contract
