// Each thread's own arithmetic, in true f32, for simple.cuh. It keeps the tensor cores' layout, so that the softmax is
// the same. Terms are added in short runs, whose sums are then added: one long chain would lose twice the bits.
#pragma once
#include "attention/softmax.cuh"
#include "target/copies.cuh"

namespace kl::attention {

template <class Config, int SLABS_>
struct Registers {
  using Element = typename Config::Element;
  using Scores = Fragments<SLABS_, Config::KEYS>;
  using Sums = Fragments<SLABS_, Config::VALUES>;
  static constexpr int SLABS = SLABS_, ROWS = 2 * SLABS;
  static constexpr int DEEP = Config::DEPTH % 32 ? 16 : 32;  // columns in a run of the scores
  static constexpr int WIDE = Sums::OWN % 8 ? 4 : 8;         // of the sums, that a thread works on at once

  // They pass through shared memory, since every lane of a row needs them all. A key's are a thread's rows in turn.
  struct Weights {
    static constexpr int PITCH = (8 * ROWS + 4) * 4;
    Address own;

    KL_FN void set(int i, int n, f32 first, f32 second) const {
      const Address place = own + Scores::column(n) * PITCH + 4 * i;
      store_shared(place, Vec<f32, 1>{first}), store_shared(place + PITCH, Vec<f32, 1>{second});
    }
  };

  Address shared;
  u32 top;

  KL_FN Weights weights() const {
    return {shared + Config::SCRATCH + top / (16 * SLABS) * Config::KEYS * Weights::PITCH + Scores::row(0) * ROWS * 4};
  }

  KL_FN void add_scores(Scores& scores) const {
    KL_ROLLED for (u32 start = 0; start < Config::DEPTH; start += DEEP) {
      f32 run[ROWS][Scores::OWN]{};
      KL_UNROLL for (u32 further = 0; further < DEEP; further += 4) {
        Vec<f32, 4> queries[ROWS];
        KL_UNROLL for (int i = 0; i < ROWS; ++i)
          queries[i] = read<typename Config::Queries, 4>(top + Scores::row(i), start + further);
        KL_UNROLL for (int n = 0; n < Scores::OWN; ++n) {
          const auto keys = read<typename Config::Keys, 4>(Scores::column(n), start + further);
          KL_UNROLL for (int e = 0; e < 4; ++e)
            KL_UNROLL for (int i = 0; i < ROWS; ++i) run[i][n] = multiply_add(queries[i].at[e], keys.at[e], run[i][n]);
        }
      }
      add(scores, 0, run);
    }
  }

  KL_FN void add_values(Sums& sums, Weights weights) const {
    sync_warp();  // the weights are written
    KL_UNROLL for (int first = 0; first < Sums::OWN; first += WIDE) {
      f32 run[ROWS][WIDE]{};
      KL_ROLLED for (u32 start = 0; start < Config::KEYS; start += 8)
        KL_UNROLL for (u32 further = 0; further < 8; ++further) {
          Vec<f32, ROWS> weight;
          load_shared(weight, weights.own + (start + further) * Weights::PITCH);
          KL_UNROLL for (int n = 0; n < WIDE; n += 2) {
            const auto values = read<typename Config::Values, 2>(start + further, Sums::column(first + n));
            KL_UNROLL for (int e = 0; e < 2; ++e)
              KL_UNROLL for (int i = 0; i < ROWS; ++i)
                run[i][n + e] = multiply_add(weight.at[i], values.at[e], run[i][n + e]);
          }
        }
      add(sums, first, run);
    }
  }

 private:
  template <class Side, int N>
  KL_FN Vec<f32, N> read(u32 slice, u32 column) const {
    Vec<Element, N> stored;
    load_shared(stored, shared + Side::OFFSET + Side::Storage::offset({slice, u32(column * sizeof(Element))}));
    Vec<f32, N> wide;
    KL_UNROLL for (int e = 0; e < N; ++e) wide.at[e] = widen(stored.at[e]);
    return wide;
  }

  template <class Totals, int N>
  static KL_FN void add(Totals& totals, int first, const f32 (&run)[ROWS][N]) {
    KL_UNROLL for (int i = 0; i < ROWS; ++i)
      KL_UNROLL for (int n = 0; n < N; ++n) totals.set(i, first + n, totals.at(i, first + n) + run[i][n]);
  }
};

}  // namespace kl::attention
