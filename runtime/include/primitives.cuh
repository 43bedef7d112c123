// What a body's primitives compile to, beyond C++'s operators and the target's maths.
// Integer arithmetic is defined for every input: it wraps, and division by zero gives 0.
#pragma once
#include "convert.cuh"

namespace kl {

// Both sides are evaluated, so that this is a select and not a branch. Branches would also keep
// the compiler from computing only once what a vector's lanes have in common.
template <class T> KL_FN T where(bool condition, T yes, T no) { return condition ? yes : no; }

template <class T> KL_FN T infinity() { return T(bit_cast<f32>(0x7f800000u)); }
template <class T> KL_FN T not_a_number() { return T(bit_cast<f32>(0x7fc00000u)); }

template <class D>
KL_FN Compute<D> largest() {
  if constexpr (IS_MINIFLOAT<D>) return SoftCodec<D>::decode(bit_cast<D>(Unsigned<sizeof(D)>(D::LARGEST)));
  else if constexpr (IS_FLOAT<D>) return sizeof(D) == 4 ? D(0x1.fffffep127) : D(0x1.fffffffffffffp1023);
  else return HIGHEST<Compute<D>>;
}

template <class D>
KL_FN Compute<D> lowest() {
  if constexpr (IS_FLOAT<Compute<D>>) return -largest<D>();
  else return LOWEST<Compute<D>>;
}

template <class D>
KL_FN Compute<D> smallest_normal() {
  if constexpr (IS_MINIFLOAT<D>) return widen(bit_cast<D>(Unsigned<sizeof(D)>(1u << D::MANTISSA)));
  else return sizeof(D) == 4 ? D(0x1p-126) : D(0x1p-1022);
}

// The bits that an array of D would hold for `value`, and the value that such bits stand for.
template <class D, class T>
KL_FN Unsigned<sizeof(D)> to_bits(T value) { return bit_cast<Unsigned<sizeof(D)>>(convert<D>(value)); }
template <class D, class T>
KL_FN Compute<D> from_bits(T bits) { return widen(bit_cast<D>(Unsigned<sizeof(D)>(bits))); }

// The value of D that follows `value`, once that is rounded to D. An option may make D an integer.
template <class D, class T>
KL_FN Compute<D> next_up(T value) {
  const auto bits = to_bits<D>(value);
  const Compute<D> x = from_bits<D>(bits);
  if constexpr (IS_FLOAT<Compute<D>>) {
    const auto following = where<decltype(bits + 1)>(x == 0, 1, bits + where(x > 0, 1, -1));
    return where(x < infinity<Compute<D>>(), from_bits<D>(following), x);
  } else {
    return Compute<D>(x + (x < largest<D>()));
  }
}

// Signed overflow is undefined in C++, and narrow types are promoted to signed int.
template <class T> using Wrapping = If<IS_FLOAT<T>, T, If<sizeof(T) == 8, u64, u32>>;

template <class T> KL_FN T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> KL_FN T subtract(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> KL_FN T multiply(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> KL_FN T negate(T x) { return T(-Wrapping<T>(x)); }

template <class T>
KL_FN T absolute(T x) {
  if constexpr (IS_FLOAT<T>) return fabs(x);
  else if constexpr (IS_SIGNED<T>) return x < 0 ? negate(x) : x;
  else return x;
}

template <class T>
KL_FN T trunc_divide(T a, T b) {
  if constexpr (IS_FLOAT<T>) return trunc(a / b);
  else return b == 0 ? T(0) : IS_SIGNED<T> && b == T(-1) ? negate(a) : T(a / b);  // LOWEST / -1 traps
}

// Has the sign of a.
template <class T>
KL_FN T trunc_remainder(T a, T b) {
  if constexpr (IS_FLOAT<T>) return fmod(a, b);
  else return b == 0 || (IS_SIGNED<T> && b == T(-1)) ? T(0) : T(a % b);
}

template <class T> KL_FN bool rounds_up(T remainder, T b) { return remainder != 0 && (remainder < 0) != (b < 0); }

// Has the sign of b.
template <class T>
KL_FN T floor_remainder(T a, T b) {
  const T remainder = trunc_remainder(a, b);
  return rounds_up(remainder, b) ? add(remainder, b) : remainder;
}

template <class T>
KL_FN T floor_divide(T a, T b) {
  const T remainder = trunc_remainder(a, b), correction = rounds_up(remainder, b);
  if constexpr (IS_FLOAT<T>) {
    // floor(a / b) would be one too high when the quotient rounds up to a whole number.
    const T quotient = rint((a - remainder) / b - correction);
    return b == 0 ? a / b : quotient == 0 ? copysign(T(0), a / b) : quotient;
  } else {
    return subtract(trunc_divide(a, b), correction);
  }
}

// A negative power of an integer truncates to 0, unless the base is 1 or -1.
template <class T>
KL_FN T power(T base, T exponent) {
  if constexpr (IS_FLOAT<T>) {
    return base == 1 || exponent == 0 ? T(1) : pow(base, exponent);  // glibc excepts signalling NaN
  } else {
    if (IS_SIGNED<T> && i64(exponent) < 0 && absolute(base) != 1) return 0;
    T result = 1;
    for (Unsigned<sizeof(T)> bits = exponent; bits; bits >>= 1, base = multiply(base, base))
      if (bits & 1) result = multiply(result, base);
    return result;
  }
}

// A count that is negative or past the width shifts every bit out.
template <class T>
KL_FN T shift_left(T x, T count) { return u64(count) < 8 * sizeof(T) ? T(Wrapping<T>(x) << count) : T(0); }
template <class T>
KL_FN T shift_right(T x, T count) {
  return u64(count) < 8 * sizeof(T) ? T(x >> count) : IS_SIGNED<T> && i64(x) < 0 ? T(-1) : T(0);
}

template <class T> KL_FN T bit_and(T a, T b) { return T(a & b); }
template <class T> KL_FN T bit_or(T a, T b) { return T(a | b); }
template <class T> KL_FN T bit_xor(T a, T b) { return T(a ^ b); }
template <class T>
KL_FN T bit_not(T x) {
  if constexpr (IS_BOOL<T>) return !x;
  else return T(~x);
}

template <class T> KL_FN T round_even(T x) { if constexpr (IS_FLOAT<T>) return rint(x); else return x; }
template <class T> KL_FN T round_down(T x) { if constexpr (IS_FLOAT<T>) return floor(x); else return x; }
template <class T> KL_FN T round_up(T x) { if constexpr (IS_FLOAT<T>) return ceil(x); else return x; }
template <class T> KL_FN T round_inward(T x) { if constexpr (IS_FLOAT<T>) return trunc(x); else return x; }

}  // namespace kl
