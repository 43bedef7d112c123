// Element types and what can be known about them at compile time.
// Device code includes no system header, so the few traits it needs are defined here.
#pragma once

namespace kl {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// A float that is only stored; arithmetic on it is done in f32.
template <class Bits, int EXPONENT_BITS, int MANTISSA_BITS, bool INFINITIES = true>
struct Minifloat {
  static constexpr int MANTISSA = MANTISSA_BITS;
  static constexpr int BIAS = (1 << (EXPONENT_BITS - 1)) - 1;
  static constexpr bool HAS_INFINITY = INFINITIES;
  static constexpr u32 SIGN = 1u << (EXPONENT_BITS + MANTISSA_BITS);
  static constexpr u32 LARGEST = INFINITIES ? SIGN - 1 - (1u << MANTISSA_BITS) : SIGN - 2;
  Bits bits;
};
struct f16 : Minifloat<u16, 5, 10> {};
struct bf16 : Minifloat<u16, 8, 7> {};
struct f8e4m3 : Minifloat<u8, 4, 3, false> {};
struct f8e5m2 : Minifloat<u8, 5, 2> {};

// A stored bool. Any byte but 0 is true, which C++ does not promise for `bool`.
struct b8 { u8 bits; };

// A stored u64 that is read as an index or a length: too large for i64, it must not turn negative.
struct u64_index { u64 bits; };

// A number that is read as the bits which an array of the float D would hold for it.
template <class D> struct BitsOf;

// A byte of unsigned codes, the first in the lowest bits. Offsets into an array of them count codes.
template <int BITS> struct Packed { u8 bits; };
template <class T> constexpr int PACKING = 1;
template <int BITS> constexpr int PACKING<Packed<BITS>> = 8 / BITS;

template <class... Types> struct List {};

template <class A, class B> constexpr bool IS_SAME = false;
template <class A> constexpr bool IS_SAME<A, A> = true;
template <class T, class... Any> constexpr bool IS_ONE_OF = (IS_SAME<T, Any> || ...);

template <bool CONDITION, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool CONDITION, class A, class B> using If = typename Choice<CONDITION, A, B>::Type;

template <class T> constexpr bool IS_MINIFLOAT = IS_ONE_OF<T, f16, bf16, f8e4m3, f8e5m2>;
template <class T> constexpr bool IS_FLOAT = IS_ONE_OF<T, f32, f64>;
template <class T> constexpr bool IS_SIGNED = IS_ONE_OF<T, i8, i16, i32, i64>;
template <class T> constexpr bool IS_BOOL = IS_SAME<T, bool>;

template <int BYTES> using Signed = If<BYTES == 1, i8, If<BYTES == 2, i16, If<BYTES == 4, i32, i64>>>;
template <int BYTES> using Unsigned = If<BYTES == 1, u8, If<BYTES == 2, u16, If<BYTES == 4, u32, u64>>>;

// The type that arithmetic on a stored D is done in.
template <class D> struct Computed { using Type = If<IS_MINIFLOAT<D>, f32, D>; };
template <> struct Computed<b8> { using Type = bool; };
template <> struct Computed<u64_index> { using Type = i64; };
template <int BITS> struct Computed<Packed<BITS>> { using Type = u8; };
template <class D> struct Computed<BitsOf<D>> { using Type = Unsigned<sizeof(D)>; };
template <class D> using Compute = typename Computed<D>::Type;

template <class D> struct BitsOf { Compute<D> number; };

// T, lifted to a float or to at least an integer.
template <class T> using Real = If<IS_FLOAT<T>, T, f32>;
template <class T> using Whole = If<IS_BOOL<T>, i64, T>;

// Promotion of compute types, as runtime/dtypes.py does it for stored ones.
template <class A, class... Rest> struct Promotion { using Type = A; };
template <class A, class B, class... Rest>
struct Promotion<A, B, Rest...> {
  using Wider = If<(sizeof(A) >= sizeof(B)), A, B>;
  using S = If<IS_SIGNED<A>, A, B>;
  using U = If<IS_SIGNED<A>, B, A>;
  using MixedSigns = If<(sizeof(S) > sizeof(U)), S, Signed<2 * sizeof(U)>>;
  using Pair = If<IS_BOOL<A> || IS_BOOL<B>, If<IS_BOOL<A>, B, A>,
               If<IS_FLOAT<A> != IS_FLOAT<B>, If<IS_FLOAT<A>, A, B>,
               If<IS_SIGNED<A> == IS_SIGNED<B>, Wider, MixedSigns>>>;
  using Type = typename Promotion<Pair, Rest...>::Type;
};
template <class... Types> using Common = typename Promotion<Types...>::Type;

// The range of an integer type or of bool.
template <class T> constexpr T HIGHEST = T(~0ull >> (64 - 8 * sizeof(T) + IS_SIGNED<T>));
template <class T> constexpr T LOWEST = IS_SIGNED<T> ? T(-1 - i64(HIGHEST<T>)) : T(0);

// A compile-time integer that can be passed to a lambda or used to pick an overload.
template <int N> struct Constant { static constexpr int VALUE = N; };

template <int... I> struct Indices {};
template <int N, int... I> struct CountUp : CountUp<N - 1, N - 1, I...> {};
template <int... I> struct CountUp<0, I...> { using Type = Indices<I...>; };
template <int N> using IndicesBelow = typename CountUp<N>::Type;

// N neighbouring elements: one load on the GPU, some SIMD registers on the CPU.
template <class T, int N> struct Vec { T at[N]; };

}  // namespace kl
