// The values of a packed input: codes, and the scales of their blocks. docs/quantization.md has the formats.
#pragma once
#include "contract.cuh"

namespace kl::contract {

// A format's `value` is that of the code in a word's low bits.
template <int BITS_>
struct IntegerCodes {
  static constexpr int BITS = BITS_;

  // With its sign flipped a code counts up from the lowest, as the low bits of 2^23 do.
  static KL_FN f32 value(u32 word) {
    constexpr u32 SIGN = 1 << (BITS - 1);
    return bit_cast<f32>((word & (2 * SIGN - 1)) ^ (0x4b000000 | SIGN)) - (0x1p23f + SIGN);
  }
};

struct Fp4Codes {
  static constexpr int BITS = 4;

  // Twice a magnitude is a whole number below 16, so one word lists them all.
  static KL_FN f32 value(u32 word) {
    const u32 twice = 0xc8643210 >> (word & 7) * 4 & 15;
    return bit_cast<f32>(bit_cast<u32>(bit_cast<f32>(0x4a800000 | twice) - 0x1p22f) | (word & 8) << 28);
  }
};

template <class F>
struct Fp8Codes {
  static constexpr int BITS = 8;
  static KL_FN f32 value(u32 word) { return widen(bit_cast<F>(u8(word))); }
};

struct Unpacked {};

// A byte is an e8m0 scale: only an exponent.
template <class Stored>
KL_FN f32 scale_value(Stored scale) {
  if constexpr (!IS_SAME<Stored, u8>) return widen(scale);
  else return bit_cast<f32>(scale == 255 ? 0x7fc00000 : scale == 0 ? 0x400000 : u32(scale) << 23);
}

// The scale of an element, or of the nearest one inside the input.
template <class Side, class Config>
KL_FN const auto& stored_scale(const Arguments<Config>& a, i32 outer, i32 depth) {
  const i32 across = a.scale_block[0].divide(lesser(outer, a.extent[Side::ROLE] - 1));
  const i32 along = a.scale_block[1].divide(lesser(depth, a.extent[DEPTH] - 1));
  const i32 offset = across * i32(a.stride[a.SCALES][Side::ROLE]) + along * i32(a.stride[a.SCALES][DEPTH]);
  return a.slots[a.SCALES].template as_pointer<typename Side::Scale>()[offset];
}

// A scale that was rounded up can carry f16's largest weights past its range, as it can in `dequantize`.
template <class Side>
KL_FN f32 scaled(f32 value, f32 scale) {
  const f32 product = value * scale, most = largest<f16>();
  if constexpr (!Side::SATURATES) return product;
  else return where(fabs(product) < infinity<f32>(), maximum(minimum(product, most), -most), product);
}

}  // namespace kl::contract
