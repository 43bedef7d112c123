// The online softmax of a warp, whose scores and sums lie in registers as tensor cores leave them.
#pragma once
#include "attention/scores.cuh"
#include "attention/weights.cuh"

namespace kl::attention {

// SLABS of 16 rows by COLUMNS floats. A thread has every eighth row, and of every eight columns two.
template <int SLABS, int COLUMNS>
struct Fragments {
  static constexpr int ROWS = 2 * SLABS, OWN = COLUMNS / 4;

  Vec<u32, COLUMNS / 2> slab[SLABS];

  static KL_FN u32 row(int i) { return u32(thread_index()) % WARP / 4 + 8 * i; }
  static KL_FN i32 column(int n) { return u32(thread_index()) % 4 * 2 + n / 2 * 8 + n % 2; }

  KL_FN f32 at(int i, int n) const { return bit_cast<f32>(slab[i / 2].at[word(i, n)]); }
  KL_FN void set(int i, int n, f32 value) { slab[i / 2].at[word(i, n)] = bit_cast<u32>(value); }

 private:
  static KL_FN int word(int i, int n) { return n / 2 * 4 + i % 2 * 2 + n % 2; }
};

// The same, rounded, as the left operands of a product.
template <class Element, int SLABS, int COLUMNS>
struct Factors {
  Vec<u32, 4> at[SLABS][COLUMNS / 16];

  KL_FN void set(int i, int n, f32 first, f32 second) {
    at[i / 2][n / 4].at[n % 4 + i % 2] = bit_cast<u32>(Codec<Element>::encode_pair(first, second));
  }
};

// Of the columns, where warps share their rows.
template <class Config>
KL_FN u32 own_part() { return u32(thread_index()) / WARP % Config::PARTS; }

// Over the four lanes that share a row.
template <class Join>
KL_FN f32 across_row(f32 value, Join join) {
  KL_UNROLL for (int mask = 1; mask < 4; mask *= 2)
    value = join(value, bit_cast<f32>(shuffle_xor_word(bit_cast<u32>(value), mask)));
  return value;
}

// Applies the body and the masks to a block of a warp's products.
template <class Config, class Body, int SLABS>
struct Masking {
  using Scores = Fragments<SLABS, Config::KEYS>;
  using Scoring = attention::Scoring<Config, Body>;
  static constexpr int ROWS = Scores::ROWS, OWN = Scores::OWN, RUN = Scoring::RUN;
  struct Operands { typename Scoring::Operands at[ROWS][OWN / RUN]; };

  const Arguments<Config>& a;
  const Work& work;
  u32 first_row;
  Sight sight;

  KL_FN Row row(int i) const { return a.row(work, first_row + Scores::row(i)); }

  // Apart from `apply`, so that the loads can run beside the products.
  KL_FN Operands read(i32 key) const {
    Operands operands{};
    if constexpr (!Scoring::DOES_NOTHING)
      KL_UNROLL for (int i = 0; i < ROWS; ++i)
        KL_UNROLL for (int n = 0; n < OWN; n += RUN)
          operands.at[i][n / RUN] = Scoring{a, work}.read(row(i), key + Scores::column(n));
    return operands;
  }

  KL_FN void apply(Scores& scores, const Operands& operands, i32 key) const {
    if constexpr (!Scoring::DOES_NOTHING)
      KL_UNROLL for (int i = 0; i < ROWS; ++i)
        KL_UNROLL for (int n = 0; n < OWN; ++n)
          scores.set(i, n, Scoring{a, work}.of(scores.at(i, n), operands.at[i][n / RUN], row(i),
                                               key + Scores::column(n - n % RUN), n % RUN));
    if (sight.template cuts_end<Config::KEYS>(key))
      KL_UNROLL for (int i = 0; i < ROWS; ++i) hide(scores, i, from(a.visible(work, row(i).query).to - key));
    if (sight.cuts_start(key))
      KL_UNROLL for (int i = 0; i < ROWS; ++i) hide(scores, i, ~from(a.visible(work, row(i).query).from - key));
  }

 private:
  // A bit for each of the thread's columns, from `column` on.
  static KL_FN u32 from(i32 column) {
    static_assert(OWN <= 32, "a block has at most 128 keys");
    const u32 ahead = larger(lesser(column - Scores::column(0), Config::KEYS), 0);
    return u32(~If<(OWN < 32), u32, u64>(0) << ahead / 8 * 2 + lesser(ahead % 8, 2u));
  }

  // Tests of bits compile to one instruction for every seven.
  static KL_FN void hide(Scores& scores, int i, u32 hidden) {
    KL_UNROLL for (int n = 0; n < OWN; ++n) scores.set(i, n, where(hidden >> n & 1, -infinity<f32>(), scores.at(i, n)));
  }
};

// Finding a block's maximum and rescaling the sums would take a fifth of the time. So where weights are rounded anyway,
// it tries the peaks that it has, and looks for new ones only if the weights come out too large. Once that has
// happened it is wary, and looks at each block's scores first.
template <class Config, int SLABS>
struct Softmax {
  using Scores = Fragments<SLABS, Config::KEYS>;
  static constexpr int ROWS = Scores::ROWS, OWN = Scores::OWN;
  // A thread's weights may add up to 2^SLACK units. With more, a key that outweighs all the others might not be a
  // peak; its weight would then be rounded, and its value would not come through exactly.
  static constexpr int SLACK = Config::SLACK;
  // Beyond this, `shift` is rounded too coarsely to stand for the peak.
  static constexpr f32 LARGEST_SHIFT = 1024;

  // What new peaks make of the earlier weights.
  struct Rise {
    bool has_happened;
    f32 factor[ROWS];
  };

  const Arguments<Config>& a;
  f32 peak[ROWS], shift[ROWS];
  typename Config::Sum sum[ROWS];  // the thread's share
  bool is_wary = false;
  bool is_coarse = true;  // some peak is missing, or too large for `shift`

  KL_FN Softmax(const Arguments<Config>& a) : a(a) {
    KL_UNROLL for (int i = 0; i < ROWS; ++i) peak[i] = -infinity<f32>(), shift[i] = 0, sum[i] = 0;
  }

  // It needs no sums, so it can run beside their product.
  KL_FN Rise foresee(const Scores& scores) {
    if (!is_wary) return {};
    const Vec<f32, ROWS> tops = tops_of(scores);
    bool is_too_high = false;
    KL_UNROLL for (int i = 0; i < ROWS; ++i) is_too_high |= (tops.at[i] - peak[i]) * a.slope > SLACK - 1;
    return any_in_warp(is_too_high) ? raise_peaks(tops) : Rise{};
  }

  // Sets the weights, and brings the sums to their scale. The FIRST block has no sums yet.
  template <bool IS_FIRST = false, class Weights, class Sums>
  KL_FN void absorb(const Scores& scores, const Rise& foreseen, Weights& weights, Sums& sums) {
    if (foreseen.has_happened) rescale(sums, foreseen);
    f32 added[ROWS];
    bool needs_peaks = IS_FIRST || !Config::ROUNDS_WEIGHTS || is_coarse;
    if (!needs_peaks) {
      weigh(scores, weights, added,
            [&](int i, f32 score) KL_LAMBDA { return approximate_exp2(multiply_add(score, a.slope, shift[i])); });
      KL_UNROLL for (int i = 0; i < ROWS; ++i) needs_peaks |= added[i] > a.unit * (1 << SLACK);
      needs_peaks = any_in_warp(needs_peaks);
      is_wary |= needs_peaks;
    }
    if (needs_peaks) {
      const Rise rise = raise_peaks(tops_of(scores));
      if constexpr (!IS_FIRST) rescale(sums, rise);
      weigh(scores, weights, added, [&](int i, f32 score) KL_LAMBDA { return weight(a, score, base_of(peak[i])); });
    }
    KL_UNROLL for (int i = 0; i < ROWS; ++i) sum[i] += added[i];
  }

  KL_FN Total<Config> total(int i) const {
    return {peak[i], across_row(f32(sum[i]), [](f32 x, f32 y) KL_LAMBDA { return x + y; })};
  }

 private:
  template <class Weights, class Weigh>
  static KL_FN void weigh(const Scores& scores, Weights& weights, f32 (&added)[ROWS], Weigh weight_of) {
    KL_UNROLL for (int n = 0; n < OWN; n += 2)
      KL_UNROLL for (int i = 0; i < ROWS; ++i) {
        const f32 first = weight_of(i, scores.at(i, n)), second = weight_of(i, scores.at(i, n + 1));
        added[i] = (n ? added[i] + first : first) + second;
        weights.set(i, n, first, second);
      }
  }

  // Of the thread's own scores.
  static KL_FN Vec<f32, ROWS> tops_of(const Scores& scores) {
    Vec<f32, ROWS> tops;
    KL_UNROLL for (int i = 0; i < ROWS; ++i) {
      f32 even = scores.at(i, 0), odd = scores.at(i, 1);
      KL_UNROLL for (int n = 2; n < OWN; n += 2)
        even = maximum(even, scores.at(i, n)), odd = maximum(odd, scores.at(i, n + 1));
      tops.at[i] = maximum(even, odd);
    }
    return tops;
  }

  KL_FN Rise raise_peaks(const Vec<f32, ROWS>& tops) {
    Rise rise{true};
    bool is_any_coarse = false;
    KL_UNROLL for (int i = 0; i < ROWS; ++i) {
      const f32 old = peak[i];
      peak[i] = maximum(old, across_row(tops.at[i], [](f32 x, f32 y) KL_LAMBDA { return maximum(x, y); }));
      rise.factor[i] = relative(a, old, base_of(peak[i]));
      shift[i] = -multiply_add(peak[i], a.slope, a.headroom);
      is_any_coarse |= !(fabs(shift[i]) < LARGEST_SHIFT);
    }
    if constexpr (Config::ROUNDS_WEIGHTS) is_coarse = any_in_warp(is_any_coarse);
    return rise;
  }

  template <class Sums>
  KL_FN void rescale(Sums& sums, const Rise& rise) {
    KL_UNROLL for (int i = 0; i < ROWS; ++i) {
      sum[i] *= rise.factor[i];
      KL_UNROLL for (int n = 0; n < Sums::OWN; ++n) sums.set(i, n, sums.at(i, n) * rise.factor[i]);
    }
  }
};

}  // namespace kl::attention
