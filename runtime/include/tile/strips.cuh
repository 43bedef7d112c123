// The copy engine takes about five cycles for each window of each tap, longer than the tensor cores need for 128
// filters. But along a row, neighbouring windows read the same pixels. So a stage holds a strip: the rows of pixels
// under a tile's windows, end to end and with their padding. It serves all the Config::TAPS of a row, and has a box of
// weights for each. Config::DEPTH counts its channels. patterns/contract/strips.py works out the numbers.
#pragma once
#include "tile/wgmma.cuh"

namespace kl::contract {

// Makes a loader of the copy engine go on from one row of taps to the next, and fetch the first BOXES of each.
template <class Config, class Loader, int BOXES>
struct ByRowsOfTaps : Loader {
  static constexpr int ARRIVALS = BOXES;

  const Divisor<i32>& span;

  KL_FN ByRowsOfTaps(const Arguments<Config>& a, const typename Arguments<Config>::Work& work)
      : Loader(a, work), span(a.unfolding.span) {}

  KL_FN i32 fetch(i32 step) const {
    const i32 deep = Loader::fetch(step);
    return deep + span.divide(deep) * (Config::TAPS - 1) * span.value;
  }

  KL_FN void start(i32 deep, Address stage, Mbarrier barrier) const {
    KL_UNROLL for (int tap = 0; tap < BOXES; ++tap)
      Loader::start(deep + tap * span.value, stage + tap * Loader::BYTES, barrier);
  }

  KL_FN void prefetch(i32) const {}
};

// A descriptor cannot step over the padding between two rows, so the windows pass through registers. A warp cannot
// issue products far ahead of the tensor cores. So it loads the next step's windows before it issues this step's
// products, while those of up to RUNNING earlier steps still hold their registers.
template <class Config, class Body, int SLABS, int COLUMNS, int RUNNING>
struct WgmmaOfStrips : Wgmma<Config, Body, SLABS, COLUMNS, 0> {
  using Base = Wgmma<Config, Body, SLABS, COLUMNS, 0>;
  using Base::Base, Base::STEP, Base::adds, Base::sums;
  using Right = typename Config::Right;
  static constexpr int PIXEL_BYTES = Config::Left::Storage::WIDTH, PER_TAP = Config::DEPTH / STEP;
  static constexpr int STEPS = Config::TAPS * PER_TAP;

  u32 windows[SLABS], tap_bytes;  // where this lane's start in a strip, and from one tap to the next
  Vec<u32, 4> fragments[STEPS][SLABS];  // of which only RUNNING + 2 steps' are in use at a time

  KL_FN void locate(const Arguments<Config>& a, i32 first_row) {
    const auto& sweep = a.unfolding.sweeps[0];
    const u32 lane = thread_index() % WARP, gap = (Config::TAPS - 1) * sweep.dilation + 1 - sweep.stride;
    KL_UNROLL for (int slab = 0; slab < SLABS; ++slab) {
      const u32 row = this->warp_row + 64 * slab + lane % 16;
      const u32 gaps = sweep.outputs.divide(first_row + row) - sweep.outputs.divide(first_row);
      windows[slab] = (row * sweep.stride + gaps * gap) * PIXEL_BYTES + lane / 16 * LINE_BYTES;
    }
    tap_bytes = sweep.dilation * PIXEL_BYTES;
  }

  // Only the first step, after which the stage before can be handed back.
  template <class Between>
  KL_FN void multiply(Stage<Config> stage, i32, Between) { load(stage, 0), multiply_step(stage, 0); }

  KL_FN void multiply_rest(Stage<Config> stage) {
    KL_UNROLL for (int step = 1; step < STEPS; ++step) multiply_step(stage, step), await_products<RUNNING>();
  }

 private:
  KL_FN void load(Stage<Config> stage, int step) {
    KL_UNROLL for (int slab = 0; slab < SLABS; ++slab) {
      const Address pixel = swizzle<PIXEL_BYTES>(stage.left + windows[slab] + step / PER_TAP * tap_bytes);
      fragments[step][slab] = load_matrices<false>(pixel ^ step % PER_TAP * 2 * LINE_BYTES);
    }
  }

  KL_FN void multiply_step(Stage<Config> stage, int step) {
    const Descriptor weights = Base::template matrix<Right>(stage.right, this->warp_column) +
                               step / PER_TAP * Config::RightLoader::BYTES +
                               Base::template distance<Right>(0, step % PER_TAP * STEP);
    if (step + 1 < STEPS) load(stage, step + 1);
    begin_products();
    KL_UNROLL for (int slab = 0; slab < SLABS; ++slab)
      multiply_held<typename Right::Element, !Right::ALONG_DEPTH>(sums[slab], fragments[step][slab], weights, adds);
    commit_products();
    adds = true;
  }
};

}  // namespace kl::contract
