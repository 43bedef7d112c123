// Writes a warp's rows: as results, or as one split's part of them.
#pragma once
#include "attention/softmax.cuh"

namespace kl::attention {

template <class Config, int SLABS>
struct Results {
  using Element = typename Config::Element;
  using Sums = Fragments<SLABS, Config::VALUES / Config::PARTS>;
  static constexpr int VEC = Config::VEC, RUN = VEC > 2 ? VEC : 2;  // columns that a lane stores, and rounds, at once

  static KL_FN void store(const Arguments<Config>& a, const Work& work, u32 first_row,
                          const Softmax<Config, SLABS>& softmax, Sums sums) {
    KL_UNROLL for (int i = 0; i < Sums::ROWS; ++i) {
      const Row row = a.row(work, first_row + Sums::row(i));
      const Total<Config> total = softmax.total(i);
      if constexpr (Config::IS_SPLIT) store_partial(a, work, row, total, sums, i);
      else store_row(a, work.batch, row, total, sums, i);
    }
  }

 private:
  static KL_FN bool leads_row() { return u32(thread_index()) % 4 == 0 && own_part<Config>() == 0; }
  static KL_FN i32 first_column() { return own_part<Config>() * 4 * Sums::OWN; }

  static KL_FN void store_partial(const Arguments<Config>& a, const Work& work, Row row, Total<Config> total,
                                  const Sums& sums, int i) {
    const i64 number = (i64(work.batch) * a.extent[HEAD] + row.head) * a.extent[QUERY] + row.query;
    Partial<Config>* const partial = Partial<Config>::of(a, number) + work.split;
    KL_UNROLL for (int n = 0; n < Sums::OWN; n += 2)
      store_if(row.is_real, partial->weighted + first_column() + Sums::column(n),
               Vec<f32, 2>{sums.at(i, n), sums.at(i, n + 1)});
    store_if(row.is_real && leads_row(), &partial->total.peak, Vec<f32, 2>{total.peak, total.sum});
  }

  static KL_FN void store_row(const Arguments<Config>& a, i32 batch, Row row, Total<Config> total, Sums& sums, int i) {
    if (row.is_real && leads_row()) total.store_lse(a, batch, row);
    if (any_in_warp(total.is_hidden())) {
      KL_UNROLL for (int n = 0; n < Sums::OWN; ++n) sums.set(i, n, where(total.is_hidden(), 0.f, sums.at(i, n)));
      total.sum = where(total.is_hidden(), 1.f, total.sum);
    }

    Element* const first = a.template at<Element>(a.OUT, batch, row.head, row.query);
    const i64 step = VEC > 1 ? 1 : a.stride[a.OUT][COLUMN];
    KL_UNROLL for (int n = 0; n < Sums::OWN; n += RUN) {
      Vec<f32, RUN> averages;
      KL_UNROLL for (int e = 0; e < RUN; ++e) averages.at[e] = total.average(sums.at(i, n + e));
      Vec<Element, RUN> own;
      convert_vector(own, averages);
      if constexpr (VEC > 2) own = gathered(own);
      const auto vectors = bit_cast<Vec<Vec<Element, VEC>, RUN / VEC>>(own);
      KL_UNROLL for (int e = 0; e < RUN; e += VEC) {
        const u32 lane = u32(thread_index()) % 4, pairs = RUN / 2;
        const i32 column =
            first_column() + (VEC > 2 ? 4 * n + lane % pairs * 8 + lane / pairs * VEC : Sums::column(n + e));
        const bool is_there = Config::VALUE_SIZE == Config::VALUES || column < Config::VALUE_SIZE;
        store_if(row.is_real && is_there, first + column * step, vectors.at[e / VEC]);
      }
    }
  }

  // A row's lanes trade their pairs of columns for VEC neighbours, so that they write whole sectors.
  static KL_FN Vec<Element, RUN> gathered(const Vec<Element, RUN>& own) {
    auto pairs = bit_cast<Vec<u32, RUN / 2>>(own);
    KL_UNROLL for (int mask = 1; mask < RUN / 2; mask *= 2)
      KL_UNROLL for (int j = 0; j < RUN / 2; ++j) {
        if (j & mask) continue;
        u32 &low = pairs.at[j], &high = pairs.at[j + mask];
        const bool is_upper = thread_index() & mask;
        const u32 other = shuffle_xor_word(is_upper ? low : high, mask);
        low = is_upper ? other : low, high = is_upper ? high : other;
      }
    return bit_cast<Vec<Element, RUN>>(pairs);
  }
};

}  // namespace kl::attention
