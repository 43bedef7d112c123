// A second level for a warp's sums. Added block by block in f32, whatever follows a heavy key would be rounded away, and
// the error would grow with the length. So for f32 results, the sums move to f64 every few blocks.
#pragma once
#include "attention/softmax.cuh"

namespace kl::attention {

template <class Config, int SLABS, class Sums>
struct Ledger {
  static constexpr int ROWS = 2 * SLABS, OWN = Sums::OWN, PERIOD = 4;
  static constexpr bool IS_KEPT = !IS_SAME<Wide<Config>, typename Config::Sum>;

  // Registers could not hold them, and `volatile` puts them in local memory. A row's last is of its weights.
  volatile f64 totals[ROWS][OWN + 1];
  f32 peak[ROWS];
  u32 blocks = 0;

  KL_FN void before_block(Softmax<Config, SLABS>& softmax, Sums& sums) {
    if constexpr (IS_KEPT) {
      if (blocks && blocks % PERIOD == 0) {
        join(softmax, sums, [](volatile f64& total, f64 joined) KL_LAMBDA { return total = joined, 0.f; });
        KL_UNROLL for (int i = 0; i < ROWS; ++i) peak[i] = softmax.peak[i];
      }
      ++blocks;
    }
  }

  KL_FN void give_back(Softmax<Config, SLABS>& softmax, Sums& sums) {
    if constexpr (IS_KEPT)
      if (has_totals()) join(softmax, sums, [](volatile f64&, f64 joined) KL_LAMBDA { return f32(joined); });
  }

 private:
  KL_FN bool has_totals() const { return blocks > PERIOD; }

  // Each sum becomes what `settle` leaves of it and its total.
  template <class Settle>
  KL_FN void join(Softmax<Config, SLABS>& softmax, Sums& sums, Settle settle) {
    KL_UNROLL for (int i = 0; i < ROWS; ++i) {
      const f64 factor = has_totals() ? relative(softmax.a, peak[i], base_of(softmax.peak[i])) : 0;
      const auto settled = [&](int n, f32 sum) KL_LAMBDA {
        return settle(totals[i][n], has_totals() ? totals[i][n] * factor + sum : sum);
      };
      KL_UNROLL for (int n = 0; n < OWN; ++n) sums.set(i, n, settled(n, sums.at(i, n)));
      softmax.sum[i] = settled(OWN, softmax.sum[i]);
    }
  }
};

}  // namespace kl::attention
