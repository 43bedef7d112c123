// f32 on the tensor cores of f64, for simple.cuh. Nothing is rounded on the way in, and a data-centre GPU has as many
// of these multipliers as of f32's, fed by a sixteenth of the instructions.
#pragma once
#include "attention/softmax.cuh"
#include "target/mma.cuh"

namespace kl::attention {

template <class Config, int SLABS_>
struct F64Mma {
  static constexpr int SLABS = SLABS_, KEYS = Config::KEYS;
  static constexpr int WIDE = Config::VALUES % 32 || SLABS > 1 ? 16 : 32;  // of the sums, that are in f64 at once

  // A product's four terms come one from each lane of a row, so it takes every lane's n-th weight.
  struct Weights {
    Vec<f64, 2> at[SLABS][KEYS / 4];

    KL_FN void set(int i, int n, f32 first, f32 second) { at[i / 2][n].at[i % 2] = first, at[i / 2][n + 1].at[i % 2] = second; }
  };

  Address shared;
  u32 top, lane = u32(thread_index()) % WARP;

  KL_FN Weights weights() const { return {}; }

  KL_FN void add_scores(Fragments<SLABS, KEYS>& scores) const {
    Vec<f64, 4> products[SLABS][KEYS / 8]{};
    KL_ROLLED for (u32 start = 0; start < Config::DEPTH; start += 16)
      KL_UNROLL for (u32 column = start; column < start + 16; column += 8) {
        Vec<Vec<f64, 2>, 2> queries[SLABS];
        KL_UNROLL for (int s = 0; s < SLABS; ++s)
          queries[s] = read<typename Config::Queries>(top + 16 * s + lane % 16, column + lane / 16 * 4);
        KL_UNROLL for (u32 key = 0; key < KEYS; key += 16) {
          const auto keys = read<typename Config::Keys>(key + lane % 16, column + lane / 16 * 4);
          KL_UNROLL for (int half = 0; half < 2; ++half)
            KL_UNROLL for (int j = 0; j < 2; ++j)
              KL_UNROLL for (int s = 0; s < SLABS; ++s)
                multiply(products[s][key / 8 + j], queries[s].at[half], keys.at[half].at[j]);
        }
      }
    add(scores, 0, products);
  }

  KL_FN void add_values(Fragments<SLABS, Config::VALUES>& sums, const Weights& weights) const {
    KL_UNROLL for (u32 first = 0; first < Config::VALUES; first += WIDE) {
      Vec<f64, 4> products[SLABS][WIDE / 8]{};
      KL_UNROLL for (int n = 0; n < KEYS / 4; ++n)
        KL_UNROLL for (int j = 0; j < WIDE / 8; ++j) {
          Vec<f32, 1> value;
          load_shared(value, place<typename Config::Values>(Fragments<SLABS, KEYS>::column(n), first + 8 * j + lane / 4));
          KL_UNROLL for (int s = 0; s < SLABS; ++s) multiply(products[s][j], weights.at[s][n], value.at[0]);
        }
      add(sums, first, products);
    }
  }

 private:
  template <class Side>
  KL_FN Address place(u32 slice, u32 column) const {
    return shared + Side::OFFSET + Side::Storage::offset({slice, 4 * column});
  }

  // 16 slices by 8 columns: for each four columns, the lane's element of the upper and the lower eight slices.
  template <class Side>
  KL_FN Vec<Vec<f64, 2>, 2> read(u32 slice, u32 column) const {
    const auto [a, b, c, d] = bit_cast<Vec<f32, 4>>(load_matrices<false>(place<Side>(slice, column))).at;
    return {{{a, b}, {c, d}}};
  }

  static KL_FN void multiply(Vec<f64, 4>& sums, const Vec<f64, 2>& left, f64 right) {
    multiply_fragments<f64, f64>(sums, bit_cast<Vec<u32, 4>>(left), bit_cast<Vec<u32, 2>>(right));
  }

  // To the columns from `first`.
  template <class Totals, int RUNS>
  static KL_FN void add(Totals& totals, int first, const Vec<f64, 4> (&products)[SLABS][RUNS]) {
    KL_UNROLL for (int i = 0; i < Totals::ROWS; ++i)
      KL_UNROLL for (int n = first / 4; n < first / 4 + 2 * RUNS; ++n)
        totals.set(i, n, totals.at(i, n) + f32(products[i / 2][n / 2 - first / 8].at[i % 2 * 2 + n % 2]));
  }
};

}  // namespace kl::attention
