// Plain C++ that the targets build on. Needs KL_FN and bit_cast.
#pragma once

namespace kl {

// c0 + c1 x + c2 x^2 + ..., by Horner's rule.
template <class... Rest>
KL_FN f32 polynomial(f32 x, f32 c0, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) return c0;
  else return multiply_add(polynomial(x, rest...), x, c0);
}

// Minifloat conversions without branches, so that they vectorise. A target overrides the formats
// that it has instructions for.
template <class F>
struct SoftCodec {
  static constexpr int DROPPED = 23 - F::MANTISSA;  // mantissa bits that f32 has and F lacks
  static constexpr u32 REBIAS = u32(127 - F::BIAS) << 23;
  static constexpr u32 SMALLEST_NORMAL = REBIAS + (1u << 23);
  static constexpr int SIGN_SHIFT = 32 - 8 * sizeof(F);
  static constexpr u32 F32_INFINITY = 0x7f800000;

  static KL_FN f32 decode(F value) {
    if constexpr (REBIAS == 0) {
      return bit_cast<f32>(u32(value.bits) << DROPPED);
    } else {
      const u32 magnitude = value.bits & (F::SIGN - 1), shifted = magnitude << DROPPED;
      // A subnormal is read with an implicit one, which is then subtracted.
      const f32 subnormal = bit_cast<f32>(shifted + SMALLEST_NORMAL) - bit_cast<f32>(u32{SMALLEST_NORMAL});
      const u32 finite = magnitude >> F::MANTISSA ? shifted + REBIAS : bit_cast<u32>(subnormal);
      const u32 bits = magnitude > F::LARGEST ? shifted | F32_INFINITY : finite;
      return bit_cast<f32>(bits | (value.bits & F::SIGN) << SIGN_SHIFT);
    }
  }

  // Rounds to nearest even. Overflow gives infinity, or saturates if F has none.
  static KL_FN F encode(f32 value) {
    const u32 bits = bit_cast<u32>(value), magnitude = bits & 0x7fffffff;
    const u32 half = (1u << (DROPPED - 1)) - 1 + (magnitude >> DROPPED & 1);
    u32 code = (magnitude - REBIAS + half) >> DROPPED;
    if constexpr (REBIAS != 0) {
      // Adding a number whose last place is F's smallest subnormal makes the FPU round.
      constexpr u32 ALIGNER = SMALLEST_NORMAL + (u32(DROPPED) << 23);
      constexpr u32 OVERFLOW = F::LARGEST + F::HAS_INFINITY;
      const u32 subnormal = bit_cast<u32>(bit_cast<f32>(magnitude) + bit_cast<f32>(ALIGNER)) - ALIGNER;
      code = magnitude < SMALLEST_NORMAL ? subnormal : code;
      code = code > OVERFLOW ? OVERFLOW : code;
    }
    code = magnitude > F32_INFINITY ? F::SIGN - 1 : code;
    return bit_cast<F>(Unsigned<sizeof(F)>(code | (bits >> SIGN_SHIFT & F::SIGN)));
  }

  static KL_FN Vec<F, 2> encode_pair(f32 first, f32 second) { return {{encode(first), encode(second)}}; }
};

template <class F> struct Codec : SoftCodec<F> {};

// A float truncated to an integer, NaN giving 0.
template <class To, class From>
struct Saturation {
  static KL_FN To of(From value) {
    const bool above = value >= From(HIGHEST<To>), below = value <= From(LOWEST<To>);
    // Fractions are kept out as NaN is: GCC makes trunc of a round trip, and -0.5 would come back as -0.
    const bool reaches_one = (value >= 1) | (value <= -1);
    const To inside = To(above | below | !reaches_one ? From(0) : value);
    return above ? HIGHEST<To> : below ? LOWEST<To> : inside;
  }
};

}  // namespace kl
