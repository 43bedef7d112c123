// Turns eight neighbouring codes into the pairs of 16-bit floats that tensor cores take, without rounding. Each has
//   pair(words, i)        pair i of four, as its values over UNIT
//   in_their_order        puts eight values of the other input in the same order.
#pragma once
#include "target/mma.cuh"
#include "tile/codes.cuh"

namespace kl::contract {

struct InOrder {
  static constexpr f32 UNIT = 1;
  static KL_FN Vec<u32, 4> in_their_order(Vec<u32, 4> pairs) { return pairs; }
};

// Codes i and i + 4 make a pair, since one mask then serves both.
template <int BITS_>
struct FourApart {
  static constexpr int BITS = BITS_;

  static KL_FN Vec<u32, 4> in_their_order(Vec<u32, 4> pairs) {
    const auto [a, b, c, d] = pairs.at;
    return {pick_bytes(a, c, 0x5410), pick_bytes(a, c, 0x7632), pick_bytes(b, d, 0x5410), pick_bytes(b, d, 0x7632)};
  }

  // The bytes that hold them, as the low byte of each half. They start at bit i * BITS % 8.
  static KL_FN u32 bytes_of(const Vec<u32, (BITS + 3) / 4>& words, int i) {
    if constexpr (BITS == 8) return pick_bytes(words.at[0], words.at[1], 0x0400 + 0x0101 * i);
    else if constexpr (BITS == 4) return words.at[0] >> i / 2 * 8;
    else return pick_bytes(words.at[0], 0, 0x0100);
  }
};

// The pair that is sign * 2^exponent twice.
template <class D>
KL_FN u32 power_pair(int exponent, bool is_negative = false) {
  return (u32(exponent + D::BIAS) << D::MANTISSA | (is_negative ? D::SIGN : 0)) * 0x10001;
}

template <class Codes, class D>
struct CodePairs : InOrder {
  static constexpr int BITS = 16;
  static KL_FN u32 pair(const Vec<u32, 4>& words, int i) { return words.at[i]; }
};

// With its sign flipped a code counts up from the lowest, and so does the low byte of a 16-bit float, in steps of
// the least subnormal. So a code converts wherever in its byte it lies, by one multiply-add.
template <int BITS, class D>
struct CodePairs<IntegerCodes<BITS>, D> : FourApart<BITS> {
  static constexpr int SHORTFALL = D::MANTISSA - 1;  // the largest power of two leaves that step at 2^-SHORTFALL
  static constexpr f32 UNIT = 1 << SHORTFALL;

  static KL_FN u32 pair(const Vec<u32, (BITS + 3) / 4>& words, int i) {
    const int bit = i * BITS % 8;
    const u32 sign = 0x10001 << (bit + BITS - 1), mask = ((1 << BITS) - 1) * 0x10001 << bit;
    const u32 counts = mask_and_flip(FourApart<BITS>::bytes_of(words, i), mask, sign);
    return pair_multiply_add<D>(counts, power_pair<D>(D::BIAS - bit), power_pair<D>(BITS - 1 - SHORTFALL, true));
  }
};

// Its bits, put where a float's exponent meets its mantissa, are that float's smallest values.
template <class D>
struct CodePairs<Fp4Codes, D> : FourApart<4> {
  static constexpr f32 UNIT = 1;

  static KL_FN u32 pair(const Vec<u32, 1>& words, int i) {
    const u32 top = words.at[0] << (12 - 4 * i);
    const u32 bits = mask_and_flip(top >> (13 - D::MANTISSA), 0x70007 << (D::MANTISSA - 1), top & 0x80008000);
    return pair_multiply_add<D>(bits, power_pair<D>(D::BIAS - 1), 0);
  }
};

template <class F, class D>
struct CodePairs<Fp8Codes<F>, D> : InOrder {
  static constexpr int BITS = 8;

  static KL_FN u32 pair(const Vec<u32, 2>& words, int i) {
    const u32 word = words.at[i / 2];
    const u32 halves = IS_SAME<F, f8e4m3> ? e4m3_pair_to_f16(u16(word >> i % 2 * 16))
                                          : pick_bytes(word, 0, i % 2 ? 0x3424 : 0x1404);
    if constexpr (IS_SAME<D, f16>) return halves;
    const auto pair = bit_cast<Vec<f16, 2>>(halves);
    return bit_cast<u32>(Codec<D>::encode_pair(widen(pair.at[0]), widen(pair.at[1])));
  }
};

template <class Side, class Codes, class D>
KL_FN u32 scaled_pair(u32 pair, f32 scale) {
  const auto value = [&](int i) KL_LAMBDA {
    return scaled<Side>(widen(bit_cast<Vec<D, 2>>(pair).at[i]) * Codes::UNIT, scale);
  };
  return bit_cast<u32>(Codec<D>::encode_pair(value(0), value(1)));
}

}  // namespace kl::contract
