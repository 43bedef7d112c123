// The GPU's maths: libdevice, and the special function unit for the approximations.
#pragma once

namespace kl {

// NVRTC declares each for f32 and for f64.
using ::fabs, ::floor, ::ceil, ::trunc, ::rint, ::sqrt, ::rsqrt, ::cbrt;
using ::exp, ::exp2, ::expm1, ::erf, ::erfc, ::log, ::log2, ::log10, ::log1p;
using ::sin, ::cos, ::tan, ::asin, ::acos, ::atan, ::sinh, ::cosh, ::tanh, ::asinh, ::acosh, ::atanh;
using ::pow, ::atan2, ::hypot, ::fmod, ::copysign, ::fma;

// These two give NaN if either argument is NaN.
template <class T> KL_FN T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> KL_FN T minimum(T a, T b) { return a < b || a != a ? a : b; }

#if __CUDA_ARCH__ >= 800
KL_FN f32 maximum(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
KL_FN f32 minimum(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// May flush a subnormal result to zero.
KL_FN f32 approximate_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Near 1 the error is 2^-22 in absolute terms, not relative ones.
KL_FN f32 approximate_log2(f32 x) {
  asm("lg2.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// The same in one instruction rather than four.
KL_FN f32 approximate_log2_of_normal(f32 x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// May treat a subnormal argument or result as zero.
KL_FN f32 approximate_reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace kl
