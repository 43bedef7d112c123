// Writes a warp's rows: as results, or as one split's part of them.
#pragma once
#include "attention/softmax.cuh"

namespace kl::attention {

template <class Config, int SLABS>
struct Results {
  using Element = typename Config::Element;
  using Sums = Fragments<SLABS, Config::VALUES>;

  static KL_FN void store(const Arguments<Config>& a, const Work& work, u32 first_row,
                          const Softmax<Config, SLABS>& softmax, Sums& sums) {
    KL_UNROLL for (int i = 0; i < Sums::ROWS; ++i) {
      const Row row = a.row(work, first_row + Sums::row(i));
      const Total<Config> total = softmax.total(i);
      if constexpr (Config::IS_SPLIT) store_partial(a, work, row, total, sums, i);
      else store_row(a, work.batch, row, total, sums, i);
    }
  }

 private:
  static KL_FN bool leads_row() { return u32(thread_index()) % 4 == 0; }

  static KL_FN void store_partial(const Arguments<Config>& a, const Work& work, Row row, Total<Config> total,
                                  const Sums& sums, int i) {
    const i64 number = (i64(work.batch) * a.extent[HEAD] + row.head) * a.extent[QUERY] + row.query;
    Partial<Config>* const partial = Partial<Config>::of(a, number) + work.split;
    KL_UNROLL for (int n = 0; n < Sums::OWN; n += 2)
      store_if(row.is_real, partial->weighted + Sums::column(n), Vec<f32, 2>{sums.at(i, n), sums.at(i, n + 1)});
    store_if(row.is_real && leads_row(), &partial->total.peak, Vec<f32, 2>{total.peak, total.sum});
  }

  static KL_FN void store_row(const Arguments<Config>& a, i32 batch, Row row, Total<Config> total, Sums& sums, int i) {
    if (row.is_real && leads_row()) total.store_lse(a, batch, row);
    if (any_in_warp(total.is_hidden())) {
      KL_UNROLL for (int n = 0; n < Sums::OWN; ++n) sums.set(i, n, where(total.is_hidden(), 0.f, sums.at(i, n)));
      total.sum = where(total.is_hidden(), 1.f, total.sum);
    }

    Element* const first = a.template at<Element>(a.OUT, batch, row.head, row.query);
    const auto put = [&](i32 column, const auto& elements) KL_LAMBDA {
      const bool is_there = Config::VALUE_SIZE == Config::VALUES || column < Config::VALUE_SIZE;
      store_if(row.is_real && is_there, first + column * (Config::VEC > 1 ? 1 : a.stride[a.OUT][COLUMN]), elements);
    };
    KL_UNROLL for (int n = 0; n < Sums::OWN; n += 4) {
      Vec<f32, 4> averages;
      KL_UNROLL for (int e = 0; e < 4; ++e) averages.at[e] = total.average(sums.at(i, n + e));
      Vec<Element, 4> own;
      convert_vector(own, averages);
      if constexpr (Config::VEC == 4) {
        // Neighbouring lanes swap a pair, so that a row's four lanes write a whole sector.
        const auto [low, high] = bit_cast<Vec<u32, 2>>(own).at;
        const bool is_odd = thread_index() % 2;
        const u32 other = shuffle_xor_word(is_odd ? low : high, 1);
        const Vec<u32, 2> four{is_odd ? other : low, is_odd ? high : other};
        put(Sums::column(n) + 6 * is_odd, bit_cast<Vec<Element, 4>>(four));
      } else {
        const auto vectors = bit_cast<Vec<Vec<Element, Config::VEC>, 4 / Config::VEC>>(own);
        KL_UNROLL for (int e = 0; e < 4; e += Config::VEC) put(Sums::column(n + e), vectors.at[e / Config::VEC]);
      }
    }
  }
};

}  // namespace kl::attention
