// The GPU's maths: libdevice, and the special function unit for the approximations.
#pragma once

namespace kl {

#define KL_UNARY(name)                              \
  KL_FN f32 name(f32 x) { return ::name##f(x); }    \
  KL_FN f64 name(f64 x) { return ::name(x); }
#define KL_BINARY(name)                                       \
  KL_FN f32 name(f32 x, f32 y) { return ::name##f(x, y); }    \
  KL_FN f64 name(f64 x, f64 y) { return ::name(x, y); }

KL_UNARY(fabs) KL_UNARY(floor) KL_UNARY(ceil) KL_UNARY(trunc) KL_UNARY(rint)
KL_UNARY(sqrt) KL_UNARY(rsqrt) KL_UNARY(cbrt)
KL_UNARY(exp) KL_UNARY(exp2) KL_UNARY(expm1) KL_UNARY(erf) KL_UNARY(erfc)
KL_UNARY(log) KL_UNARY(log2) KL_UNARY(log10) KL_UNARY(log1p)
KL_UNARY(sin) KL_UNARY(cos) KL_UNARY(tan) KL_UNARY(asin) KL_UNARY(acos) KL_UNARY(atan)
KL_UNARY(sinh) KL_UNARY(cosh) KL_UNARY(tanh) KL_UNARY(asinh) KL_UNARY(acosh) KL_UNARY(atanh)
KL_BINARY(pow) KL_BINARY(atan2) KL_BINARY(hypot) KL_BINARY(fmod) KL_BINARY(copysign)

#undef KL_UNARY
#undef KL_BINARY

KL_FN f32 fma(f32 a, f32 b, f32 c) { return ::fmaf(a, b, c); }
KL_FN f64 fma(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }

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

// May treat a subnormal argument or result as zero.
KL_FN f32 approximate_reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace kl
