// The arithmetic of a softmax that meets its scores a block at a time, and of the parts that it leaves.
//
// A row's weights are relative to its `peak`, the greatest score when it last looked. With their `headroom` they add
// up to less than 1, so that no sum of finite values overflows. f16 has no such range to spare, and no such values.
#pragma once
#include "attention.cuh"

namespace kl::attention {

// Of sums that grow with the length.
template <class Config> using Wide = If<IS_MINIFLOAT<typename Config::Element>, f32, f64>;

// A row that has seen nothing yet must not take -inf from -inf.
KL_FN f32 base_of(f32 peak) { return where(peak == -infinity<f32>(), 0.f, peak); }

// The difference comes first, so that scores of any size cancel exactly.
template <class Config>
KL_FN f32 relative(const Arguments<Config>& a, f32 score, f32 base) {
  return approximate_exp2((score - base) * a.slope);
}

template <class Config>
KL_FN f32 weight(const Arguments<Config>& a, f32 score, f32 base) {
  if constexpr (Config::ROUNDS_WEIGHTS) return approximate_exp2(multiply_add(score - base, a.slope, -a.headroom));
  else return relative(a, score, base) * a.unit;  // the exponent would lose its last bits to the headroom
}

// What a row's values are divided by, once all its keys are in.
template <class Config>
struct Total {
  f32 peak, sum;

  KL_FN bool is_hidden() const { return sum == 0; }

  KL_FN f32 average(f32 weighted) const {
    if constexpr (IS_MINIFLOAT<typename Config::Element>) return weighted * approximate_reciprocal(sum);
    else return weighted / sum;
  }

  KL_FN void store_lse(const Arguments<Config>& a, i32 batch, Row row) const {
    if constexpr (Config::GIVES_LSE)
      *a.template at<f32>(a.LSE, batch, row.head, row.query) = multiply_add(peak, a.natural_slope, log(sum / a.unit));
  }
};

// What one split leaves of a row. A row's splits are neighbours.
template <class Config>
struct alignas(16) Partial {
  f32 weighted[Config::VALUES];
  Total<Config> total;

  static KL_FN Partial* of(const Arguments<Config>& a, i64 row) {
    return a.slots[a.PARTIALS].template as_pointer<Partial>() + row * a.splits.value;
  }
};

}  // namespace kl::attention
