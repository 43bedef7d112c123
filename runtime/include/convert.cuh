// Conversions between element types: floats round once, to nearest even; float to integer
// truncates and saturates, NaN giving 0; integer to integer wraps.
#pragma once
#include "target/target.cuh"

namespace kl {

template <class D>
KL_FN Compute<D> widen(D stored) {
  if constexpr (IS_MINIFLOAT<D>) return Codec<D>::decode(stored);
  else if constexpr (IS_SAME<D, b8>) return stored.bits != 0;
  else if constexpr (IS_SAME<D, u64_index>) return i64(stored.bits) < 0 ? HIGHEST<i64> : i64(stored.bits);
  else return stored;
}

// The nearest f32 towards zero, made odd if inexact. Rounding that to a narrower float gives what
// rounding `value` directly would; going through the nearest f32 may not.
template <class T>
KL_FN f32 round_to_odd(T value) {
  if constexpr (IS_SAME<T, f32> || sizeof(T) < 4) {
    return f32(value);
  } else if constexpr (IS_SAME<T, f64>) {
    const f32 nearest = f32(value);
    const u32 truncated = bit_cast<u32>(nearest) - (fabs(f64(nearest)) > fabs(value));
    return bit_cast<f32>(truncated | (nearest != value));
  } else if constexpr (sizeof(T) == 4) {
    return round_to_odd(f64(value));
  } else {
    // Past 2^53 not even f64 is exact, so the low bits collapse into one sticky bit first.
    const bool negative = IS_SIGNED<T> && i64(value) < 0;
    u64 magnitude = negative ? 0 - u64(value) : u64(value);
    if (magnitude >> 53) magnitude = (magnitude | ((magnitude & 0x7ff) + 0x7ff)) & ~0x7ffull;
    return round_to_odd(negative ? -f64(magnitude) : f64(magnitude));
  }
}

template <class To, class From>
KL_FN To convert(From value) {
  if constexpr (IS_MINIFLOAT<To>) {
    return Codec<To>::encode(round_to_odd(value));
  } else if constexpr (IS_SAME<To, b8>) {
    return {u8(value != 0)};
  } else if constexpr (IS_FLOAT<From> && !IS_FLOAT<To> && !IS_BOOL<To>) {
    return Saturation<To, From>::of(value);
  } else {
    return To(value);
  }
}

template <class D>
KL_FN Unsigned<sizeof(D)> widen(BitsOf<D> given) { return bit_cast<Unsigned<sizeof(D)>>(convert<D>(given.number)); }

template <class To, class From, int N>
KL_FN void convert_vector(Vec<To, N>& to, const Vec<From, N>& from) {
  if constexpr (ENCODES_PAIRS && IS_MINIFLOAT<To> && N % 2 == 0) {
    KL_LANES for (int j = 0; j < N; j += 2) {
      const Vec<To, 2> pair = Codec<To>::encode_pair(round_to_odd(from.at[j]), round_to_odd(from.at[j + 1]));
      to.at[j] = pair.at[0], to.at[j + 1] = pair.at[1];
    }
  } else {
    KL_LANES for (int j = 0; j < N; ++j) to.at[j] = convert<To>(from.at[j]);
  }
}

// Keeps the low bits of each code.
template <int BITS, int BYTES, class Code, int N>
KL_FN void pack_vector(Vec<Packed<BITS>, BYTES>& bytes, const Vec<Code, N>& codes) {
  static_assert(BYTES * 8 == N * BITS, "a vector of codes fills whole bytes");
  constexpr int CODES = 8 / BITS;
  KL_LANES for (int j = 0; j < BYTES; ++j) {
    u32 byte = 0;
    KL_UNROLL for (int i = 0; i < CODES; ++i) byte |= (codes.at[j * CODES + i] & ((1 << BITS) - 1)) << i * BITS;
    bytes.at[j].bits = u8(byte);
  }
}

// `value` as it would be read back from an array of D.
template <class D, class From>
KL_FN Compute<D> cast(From value) { return widen(convert<D>(value)); }

}  // namespace kl
