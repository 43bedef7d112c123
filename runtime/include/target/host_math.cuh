// The CPU's maths. A call into libm stops the vectoriser, so the f32 functions that activations and
// softmax need are written here without branches. The polynomials are minimax fits, each good to
// about one part in 10^7 on its interval.
#pragma once

namespace kl {

#define KL_F64(name) KL_FN f64 name(f64 x) { return __builtin_##name(x); }
#define KL_UNARY(name) KL_F64(name) KL_FN f32 name(f32 x) { return __builtin_##name##f(x); }
#define KL_BINARY(name)                                                \
  KL_FN f32 name(f32 x, f32 y) { return __builtin_##name##f(x, y); }   \
  KL_FN f64 name(f64 x, f64 y) { return __builtin_##name(x, y); }

KL_UNARY(fabs) KL_UNARY(floor) KL_UNARY(ceil) KL_UNARY(trunc) KL_UNARY(rint)
KL_UNARY(sqrt) KL_UNARY(cbrt)
KL_F64(exp) KL_F64(exp2) KL_F64(expm1) KL_F64(erf) KL_F64(erfc) KL_F64(tanh)
KL_F64(log) KL_F64(log2) KL_F64(log10) KL_F64(log1p)
KL_UNARY(sin) KL_UNARY(cos) KL_UNARY(tan) KL_UNARY(asin) KL_UNARY(acos) KL_UNARY(atan)
KL_UNARY(sinh) KL_UNARY(cosh) KL_UNARY(asinh) KL_UNARY(acosh) KL_UNARY(atanh)
KL_BINARY(pow) KL_BINARY(atan2) KL_BINARY(hypot) KL_BINARY(fmod) KL_BINARY(copysign)

#undef KL_F64
#undef KL_UNARY
#undef KL_BINARY

KL_FN f32 fma(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
KL_FN f64 fma(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
KL_FN f32 rsqrt(f32 x) { return 1 / sqrt(x); }
KL_FN f64 rsqrt(f64 x) { return 1 / sqrt(x); }

// These two give NaN if either argument is NaN.
template <class T> KL_FN T maximum(T a, T b) { return (a > b) | (a != a) ? a : b; }
template <class T> KL_FN T minimum(T a, T b) { return (a < b) | (a != a) ? a : b; }

namespace host_math {

// The high part has so few bits that its product with an exponent is exact.
constexpr f32 LN2_HIGH = 0x1.62e4p-1f, LN2_LOW = 1.42860682e-6f;
constexpr f32 LN2 = 0.693147181f, LOG2_E = 1.44269504f;

// Lets NaN through.
KL_FN f32 clamp(f32 x, f32 low, f32 high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

struct Rounded { f32 value; i32 integer; };

// In a sum with 1.5 * 2^23, the low mantissa bits hold the nearest integer.
KL_FN Rounded nearest_integer(f32 x) {
  constexpr f32 SHIFT = 0x1.8p23f;
  const f32 shifted = x + SHIFT;
  return {shifted - SHIFT, bit_cast<i32>(shifted) - bit_cast<i32>(SHIFT)};
}

KL_FN f32 power_of_two(i32 n) { return bit_cast<f32>(u32(n + 127) << 23); }

// In two steps, so that the result may be subnormal or infinite.
KL_FN f32 times_power_of_two(f32 x, i32 n) { return x * power_of_two(n >> 1) * power_of_two(n - (n >> 1)); }

// For |r| <= ln(2) / 2.
KL_FN f32 small_expm1(f32 r) {
  return multiply_add(r * r, polynomial(r, 0.49999997f, 0.16666543f, 0.0416672f, 0.00836652f, 0.0013882521f), r);
}

// e^x = 2^exponent * (1 + excess)
struct Exponential { i32 exponent; f32 excess; };

KL_FN Exponential split_exp(f32 x) {
  const Rounded n = nearest_integer(x * LOG2_E);
  return {n.integer, small_expm1(multiply_add(n.value, -LN2_LOW, multiply_add(n.value, -LN2_HIGH, x)))};
}

// ln(x) = exponent * ln(2) + rest
struct Logarithm { f32 exponent, rest; };

KL_FN Logarithm split_log(f32 x) {
  constexpr i32 SQRT_HALF = 0x3f3504f3;
  const bool subnormal = x < 0x1p-126f;
  const i32 bits = bit_cast<i32>(subnormal ? x * 0x1p23f : x);
  const i32 exponent = (bits - SQRT_HALF) >> 23;
  const f32 f = bit_cast<f32>(u32(bits) - (u32(exponent) << 23)) - 1;
  const f32 curve = polynomial(f, -0.49999988f, 0.33333325f, -0.25001585f, 0.20001969f, -0.16609046f,
                               0.14181921f, -0.13243431f, 0.12903915f, -0.07619917f);
  const f32 infinity = __builtin_inff();
  const f32 special = x == 0 ? -infinity : x > 0 ? infinity : __builtin_nanf("");
  const f32 rest = (x > 0) & (x < infinity) ? multiply_add(f * f, curve, f) : special;
  return {f32(exponent) - (subnormal ? 23.f : 0.f), rest};
}

}  // namespace host_math

KL_FN f32 exp(f32 x) {
  const auto [exponent, excess] = host_math::split_exp(host_math::clamp(x, -105, 89));
  return host_math::times_power_of_two(1 + excess, exponent);
}

KL_FN f32 exp2(f32 x) {
  using namespace host_math;
  x = clamp(x, -151, 129);
  const Rounded n = nearest_integer(x);
  return times_power_of_two(1 + small_expm1((x - n.value) * LN2), n.integer);
}

KL_FN f32 expm1(f32 x) {
  const auto [exponent, excess] = host_math::split_exp(host_math::clamp(x, -20, 89));
  const f32 half_scale = host_math::power_of_two(exponent - 1);  // the whole may be 2^128
  return copysign(exponent == 0 ? excess : 2 * multiply_add(half_scale, excess, half_scale - 0.5f), x);
}

KL_FN f32 tanh(f32 x) {
  const f32 excess = expm1(2 * host_math::clamp(fabs(x), 0, 10));
  return copysign(excess / (excess + 2), x);
}

KL_FN f32 log(f32 x) {
  const auto [exponent, rest] = host_math::split_log(x);
  return multiply_add(exponent, host_math::LN2_HIGH, multiply_add(exponent, host_math::LN2_LOW, rest));
}

KL_FN f32 log2(f32 x) {
  const auto [exponent, rest] = host_math::split_log(x);
  return multiply_add(rest, host_math::LOG2_E, exponent);
}

// Scaled in f64, so that powers of ten give whole numbers.
KL_FN f32 log10(f32 x) {
  const auto [exponent, rest] = host_math::split_log(x);
  return f32(exponent * 0.3010299956639812 + rest * 0.4342944819032518);
}

KL_FN f32 log1p(f32 x) {
  const f32 sum = 1 + x, lost = x - (sum - 1);
  return copysign(log(sum) + ((sum > 0) & (sum < 0x1p24f) ? lost / sum : 0), x);
}

KL_FN f32 erfc(f32 x) {
  const f32 z = host_math::clamp(fabs(x), 0, 10.1f), t = 1 / multiply_add(z, 0.4f, 1);
  const f32 square = z * z, lost = multiply_add(z, z, -square);
  const f32 scaled = t * polynomial(t, 0.22563562f, 0.22641963f, 0.20205364f, 0.19275014f, 0.08125231f,
                                    0.085818425f, 0.08584685f, -0.14121166f, 0.041435122f);
  const f32 tail = multiply_add(scaled, -lost, scaled) * exp(-square);
  return x < 0 ? 2 - tail : tail;
}

KL_FN f32 erf(f32 x) {
  const f32 central = x * polynomial(x * x, 1.1283791f, -0.37612626f, 0.11283585f, -0.026853802f,
                                     0.0051883105f, -0.0008010058f, 7.853448e-05f);
  return fabs(x) < 1 ? central : copysign(1 - erfc(fabs(x)), x);
}

// These flush subnormals as the GPU's do, so that tests on the CPU see code that relies on them.
KL_FN f32 flush(f32 x) { return fabs(x) < 0x1p-126f ? x * 0 : x; }
KL_FN f32 approximate_exp2(f32 x) { return flush(exp2(x)); }
KL_FN f32 approximate_log2(f32 x) { return log2(x); }
KL_FN f32 approximate_log2_of_normal(f32 x) { return log2(flush(x)); }
KL_FN f32 approximate_reciprocal(f32 x) { return flush(1 / flush(x)); }

}  // namespace kl
