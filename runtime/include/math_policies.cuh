// The primitives that have a cheaper form. A body calls them as M::exp and so on, and the runtime
// sets M to Cheap when every float result has at most 16 bits.
#pragma once
#include "primitives.cuh"

namespace kl {

struct Exact {
  template <class T> static KL_FN T reciprocal(T x) { return 1 / x; }
  template <class T> static KL_FN T exp(T x) { return kl::exp(x); }
  template <class T> static KL_FN T expm1(T x) { return kl::expm1(x); }
  template <class T> static KL_FN T log(T x) { return kl::log(x); }
  template <class T> static KL_FN T log1p(T x) { return kl::log1p(x); }
  template <class T> static KL_FN T tanh(T x) { return kl::tanh(x); }
  template <class T> static KL_FN T erfc(T x) { return kl::erfc(x); }
  template <class T> static KL_FN T normal_cdf(T x) { return T(0.5) * kl::erfc(x * T(-0.7071067811865476)); }
};

// Each form has a relative error under 5e-5 over the whole range, a tenth of f16's rounding, and
// keeps subnormals, which bf16 can hold. f64 arguments get the exact forms.
struct Cheap : Exact {
  using Exact::erfc, Exact::exp, Exact::expm1, Exact::log, Exact::log1p;
  using Exact::normal_cdf, Exact::reciprocal, Exact::tanh;

  static constexpr f32 LN2 = 0.693147181f, LOG2_E = 1.44269504f;

  // Below this size a short series beats the special function unit's absolute error.
  static constexpr f32 SMALL = 0.03125f;

  static KL_FN f32 reciprocal(f32 x) {
    const f32 scale = fabs(x) > 1 ? 0x1p-24f : 0x1p24f;
    return approximate_reciprocal(x * scale) * scale;
  }

  // The square of a normal number reaches the subnormals.
  static KL_FN f32 exp(f32 x) {
    const f32 root = approximate_exp2(x * (0.5f * LOG2_E));
    return root * root;
  }

  static KL_FN f32 expm1(f32 x) {
    return where(fabs(x) < SMALL, x * polynomial(x, 1, 1 / 2.f, 1 / 6.f), approximate_exp2(x * LOG2_E) - 1);
  }

  static KL_FN f32 small_log1p(f32 x) { return x * polynomial(x, 1, -1 / 2.f, 1 / 3.f); }
  static KL_FN f32 log(f32 x) { return where(fabs(x - 1) < SMALL, small_log1p(x - 1), approximate_log2(x) * LN2); }
  static KL_FN f32 log1p(f32 x) { return where(fabs(x) < SMALL, small_log1p(x), approximate_log2(1 + x) * LN2); }

  static KL_FN f32 tanh(f32 x) {
    const f32 far = multiply_add(approximate_reciprocal(approximate_exp2(x * (2 * LOG2_E)) + 1), -2, 1);
    return where(fabs(x) < SMALL, x * polynomial(x * x, 1, -1 / 3.f), far);
  }

  static KL_FN f32 erfc(f32 x) { return 2 * half_erfc(x, 1, x < 0); }
  static KL_FN f32 normal_cdf(f32 x) { return half_erfc(x, 0.707106781f, x > 0); }

 private:
  // erfc(z) / 2 for z = |x| * factor, or 1 less that. In a product's epilogue every instruction counts.
  // erfc(z) = exp(-z^2) t P(t), with t = 1 / (1 + 0.4 z) and P a minimax fit for z in [0, 10].
  static KL_FN f32 half_erfc(f32 x, f32 factor, bool is_complement) {
    constexpr f32 DOWN = 0x1p-25f;  // halves, and undoes the 24 that keeps the exponential normal
    const f32 t = approximate_reciprocal(multiply_add(fabs(x), 0.4f * factor, 1));
    const f32 scaled = t * polynomial(t, 0.22717182f * DOWN, 0.20464595f * DOWN, 0.3217819f * DOWN,
                                      -0.13114189f * DOWN, 0.5202979f * DOWN, -0.14273418f * DOWN);
    const f32 exponential = approximate_exp2(multiply_add(x * (-LOG2_E * factor * factor), x, 24));
    return fabs(multiply_add(scaled, exponential, -f32(is_complement)));
  }
};

}  // namespace kl
