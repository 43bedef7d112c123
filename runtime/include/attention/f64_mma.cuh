// f32 on the tensor cores of f64, for simple.cuh. Nothing is rounded on the way in, and a data-centre GPU has as many
// of these multipliers as of f32's, fed by a sixteenth of the instructions. Sums of f64 take twice the registers, so
// two warps may share a slab: each takes one of the PARTS of the columns.
#pragma once
#include "attention/softmax.cuh"
#include "target/mma.cuh"

namespace kl::attention {

template <class Config, int SLABS_>
struct F64Mma {
  static constexpr int SLABS = SLABS_, KEYS = Config::KEYS, PARTS = Config::PARTS;
  using Scores = Fragments<SLABS, KEYS>;
  static_assert(SLABS == 1 && PARTS <= 2);

  // Laid out as Fragments are.
  template <int COLUMNS>
  struct Wide {
    static constexpr int OWN = COLUMNS / 4;
    Vec<f64, 4> runs[COLUMNS / 8];

    KL_FN f64 at(int i, int n) const { return runs[n / 2].at[2 * i + n % 2]; }
    KL_FN void set(int i, int n, f64 value) { runs[n / 2].at[2 * i + n % 2] = value; }

    KL_FN operator Fragments<SLABS, COLUMNS>() const {
      Fragments<SLABS, COLUMNS> rounded;
      KL_UNROLL for (int i = 0; i < 2; ++i)
        KL_UNROLL for (int n = 0; n < OWN; ++n) rounded.set(i, n, f32(at(i, n)));
      return rounded;
    }
  };
  using Sums = Wide<Config::VALUES / PARTS>;

  // A product's four terms come one from each lane of a row, so it takes every lane's n-th weight.
  struct Weights {
    Vec<f64, 2> at[Scores::OWN];

    KL_FN void set(int i, int n, f32 first, f32 second) { at[n].at[i] = first, at[n + 1].at[i] = second; }
  };

  Address shared;
  u32 top, lane = u32(thread_index()) % WARP;

  KL_FN Weights weights() const { return {}; }

  KL_FN void add_scores(Scores& scores) const {
    constexpr u32 DEPTH = Config::DEPTH / PARTS, UNROLLED = DEPTH % 32 ? DEPTH % 16 ? 8 : 16 : 32;
    const u32 first = own_part<Config>() * DEPTH + lane / 16 * 4;
    Wide<KEYS> products{};
    KL_ROLLED for (u32 start = 0; start < DEPTH; start += UNROLLED)
      KL_UNROLL for (u32 further = 0; further < UNROLLED; further += 8) {
        const auto queries = read<typename Config::Queries>(top + lane % 16, first + start + further);
        KL_UNROLL for (u32 key = 0; key < KEYS; key += 16) {
          const auto keys = read<typename Config::Keys>(key + lane % 16, first + start + further);
          KL_UNROLL for (int half = 0; half < 2; ++half)
            KL_UNROLL for (int j = 0; j < 2; ++j)
              multiply_f64(products.runs[key / 8 + j], queries.at[half], keys.at[half].at[j]);
        }
      }
    scores = products;
    if constexpr (PARTS > 1)
      KL_UNROLL for (int n = 0; n < Scores::OWN; ++n)
        store_shared(passed(n, thread_index()), Vec<f32, 2>{scores.at(0, n), scores.at(1, n)});
  }

  // After a barrier. Both warps then have the same scores.
  KL_FN void add_other_part(Scores& scores) const {
    KL_UNROLL for (int n = 0; n < Scores::OWN; ++n) {
      Vec<f32, 2> other;
      load_shared(other, passed(n, thread_index() ^ WARP));
      KL_UNROLL for (int i = 0; i < 2; ++i) scores.set(i, n, scores.at(i, n) + other.at[i]);
    }
  }

  KL_FN void add_values(Sums& sums, const Weights& weights) const {
    const u32 first = own_part<Config>() * 4 * Sums::OWN + lane / 4;
    KL_UNROLL for (int n = 0; n < Scores::OWN; ++n)
      KL_UNROLL for (int j = 0; j < Sums::OWN / 2; ++j) {
        Vec<f32, 1> value;
        load_shared(value, place<typename Config::Values>(Scores::column(n), first + 8 * j));
        multiply_f64(sums.runs[j], weights.at[n], value.at[0]);
      }
  }

 private:
  template <class Side>
  KL_FN Address place(u32 slice, u32 column) const {
    return shared + Side::OFFSET + Side::Storage::offset({slice, 4 * column});
  }

  KL_FN Address passed(int n, u32 thread) const {
    return shared + Config::SCRATCH + 8 * (n * Config::THREADS + thread);
  }

  // 16 slices by 8 columns: for each four columns, the lane's element of the upper and the lower eight slices.
  template <class Side>
  KL_FN Vec<Vec<f64, 2>, 2> read(u32 slice, u32 column) const {
    const auto [a, b, c, d] = bit_cast<Vec<f32, 4>>(load_matrices<false>(place<Side>(slice, column))).at;
    return {{{a, b}, {c, d}}};
  }
};

}  // namespace kl::attention
