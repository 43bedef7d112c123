// NVIDIA GPUs, sm_75 and up.
#pragma once

#define KL_FN __device__ __forceinline__
#define KL_LAMBDA
#define KL_UNROLL _Pragma("unroll")
#define KL_ROLLED _Pragma("unroll 1")
#define KL_STEPS KL_UNROLL
#define KL_LANES KL_UNROLL
// A multiprocessor's registers must hold RESIDENT blocks; 0 leaves it to the compiler.
#define KL_KERNEL(Schedule) __global__ void __launch_bounds__(Schedule::THREADS, Schedule::RESIDENT)
#define KL_ARGUMENTS const __grid_constant__
#define KL_EXPORT(...)  // NVRTC is given the entry point's name instead

namespace kl {

template <class To, class From>
KL_FN To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

KL_FN f32 multiply_add(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
KL_FN f64 wide_multiply_add(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }
KL_FN int lowest_bit(u32 word) { return __ffs(word) - 1; }
KL_FN u32 mul_high(u32 a, u32 b) { return __umulhi(a, b); }
KL_FN u64 mul_high(u64 a, u64 b) { return __umul64hi(a, b); }

// Written as a product in u64, it is followed by an addition of zero.
KL_FN u64 mul_wide(u32 a, u32 b) {
  u64 product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}

constexpr int WARP = 32;
constexpr bool ENCODES_PAIRS = true;  // one instruction rounds two floats

KL_FN int thread_index() { return threadIdx.x; }
KL_FN i64 block_index() { return i32(blockIdx.x); }
KL_FN void sync_block() { __syncthreads(); }
KL_FN void sync_warp() { __syncwarp(); }
KL_FN bool any_in_block(bool vote) { return __syncthreads_or(vote); }
KL_FN bool any_in_warp(bool vote) { return __any_sync(~0u, vote); }
KL_FN u32 take_ticket(u32& shared_counter) { return atomicAdd(&shared_counter, 1u); }
KL_FN u32 take_global_ticket(u32* counter) { return atomicAdd(counter, 1u); }
KL_FN u32 shuffle_word(u32 word, int lane) { return __shfl_sync(~0u, word, lane); }
KL_FN u32 shuffle_xor_word(u32 word, int mask) { return __shfl_xor_sync(~0u, word, mask); }

template <class T>
KL_FN T& shared() {
  alignas(16) __shared__ T storage;
  return storage;
}

// From Hopper on, kernels are launched while their predecessor in the stream is still draining.
KL_FN void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

KL_FN void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  admit_next_kernel();
}

// Moving whole words keeps the compiler from splitting an access by element.
template <int BYTES> struct alignas(BYTES < 16 ? BYTES : 16) Words {
  If<(BYTES < 4), Unsigned<BYTES>, u32> word[(BYTES + 3) / 4];
};

template <int N, class T>
KL_FN void load_vector(Vec<T, N>& to, const T* from) {
  const Words<sizeof to> words = *reinterpret_cast<const Words<sizeof to>*>(from);
  to = bit_cast<Vec<T, N>>(words);
}

// Its lines leave the caches first. On an H100 that gains a reduction up to 4%, and costs a map 2.5%.
template <int N, class T>
KL_FN void load_streamed(Vec<T, N>& to, const T* from) {
  Words<16> words;
  auto& [a, b, c, d] = words.word;
  asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(from));
  to = bit_cast<Vec<T, N>>(words);
}

// Hides how a pointer was made, or the compiler would make each of its neighbours afresh.
template <class T>
KL_FN T* settled(T* pointer) {
  const void* untyped = pointer;  // NVRTC 13.0 makes broken code of __isGlobal on a pointer to a one-byte struct
  asm("" : "+l"(untyped));
  __builtin_assume(__isGlobal(untyped));
  return static_cast<T*>(const_cast<void*>(untyped));
}

// Or zeros. Choosing between whole words keeps them whole.
template <int N, class T>
KL_FN void load_if(bool is_there, Vec<T, N>& to, const T* from) {
  Words<sizeof to> words{};
  if (is_there) words = *reinterpret_cast<const Words<sizeof to>*>(from);
  to = bit_cast<Vec<T, N>>(words);
}

// Even so, the compiler may move the unpacking into load_if's branch, which takes an instruction for each element.
template <int N, class T>
KL_FN void load_unbranched(bool is_there, Vec<T, N>& to, const T* from) {
  constexpr int BYTES = sizeof to;
  Words<BYTES> words{};
  auto& word = words.word;
#define KL_LOAD(type, values, pointer, flag, ...)                                                              \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, " flag ", 0; @p ld.global." type " " values ", [" pointer "]; }" \
               : __VA_ARGS__ : "l"(from), "r"(u32(is_there)))
  if constexpr (BYTES == 4) KL_LOAD("u32", "%0", "%1", "%2", "+r"(word[0]));
  else if constexpr (BYTES == 8) KL_LOAD("v2.u32", "{%0, %1}", "%2", "%3", "+r"(word[0]), "+r"(word[1]));
  else if constexpr (BYTES == 16)
    KL_LOAD("v4.u32", "{%0, %1, %2, %3}", "%4", "%5", "+r"(word[0]), "+r"(word[1]), "+r"(word[2]), "+r"(word[3]));
  else return load_if(is_there, to, from);
#undef KL_LOAD
  to = bit_cast<Vec<T, N>>(words);
}

// As load_if, for one or two bytes whose neighbours are soon wanted too: L2 fetches their whole line.
template <int N, class T>
KL_FN void load_eagerly(bool is_there, Vec<T, N>& to, const T* from) {
  static_assert(sizeof to <= 2);
  u32 word = 0;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.L2::128B.u%3 %0, [%1]; }"
               : "+r"(word) : "l"(from), "r"(u32(is_there)), "n"(8 * int(sizeof to)));
  to = bit_cast<Vec<T, N>>(Unsigned<sizeof to>(word));
}

template <int N, class T>
KL_FN void store_vector(T* to, const Vec<T, N>& from) {
  *reinterpret_cast<Words<sizeof from>*>(to) = bit_cast<Words<sizeof from>>(from);
}

// As a branch it would take its address's arithmetic along, which neighbouring stores could have shared.
template <int N, class T>
KL_FN void store_if(bool is_there, T* to, const Vec<T, N>& from) {
  constexpr int BYTES = sizeof from;
  const auto words = bit_cast<Words<BYTES>>(from);
#define KL_STORE(type, values, at, ...)                                                          \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global." type " [%1], " values "; }" \
               ::"r"(u32(is_there)), "l"(reinterpret_cast<u8*>(to) + at), __VA_ARGS__ : "memory")
  if constexpr (BYTES == 1) KL_STORE("u8", "%2", 0, "r"(u32(words.word[0])));
  else if constexpr (BYTES == 2) KL_STORE("u16", "%2", 0, "h"(words.word[0]));
  else if constexpr (BYTES == 4) KL_STORE("u32", "%2", 0, "r"(words.word[0]));
  else if constexpr (BYTES == 8) KL_STORE("v2.u32", "{%2, %3}", 0, "r"(words.word[0]), "r"(words.word[1]));
  else
    KL_UNROLL for (int i = 0; i < BYTES / 4; i += 4) {
      const u32* const four = words.word + i;
      KL_STORE("v4.u32", "{%2, %3, %4, %5}", 4 * i, "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3]));
    }
#undef KL_STORE
}

}  // namespace kl

#include "target/portable.cuh"

namespace kl {

// The instruction saturates by itself. To 64 bits, or from f64, it would not turn NaN into 0.
#define KL_SATURATION(To, type)                                  \
  template <> struct Saturation<To, f32> {                       \
    static KL_FN To of(f32 value) {                              \
      u32 whole;                                                 \
      asm("cvt.rzi." type ".f32 %0, %1;" : "=r"(whole) : "f"(value)); \
      return To(whole);                                          \
    }                                                            \
  };
KL_SATURATION(i8, "s8") KL_SATURATION(u8, "u8") KL_SATURATION(i32, "s32")
#undef KL_SATURATION

template <>
struct Codec<f16> {
  static KL_FN f32 decode(f16 value) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
  }
  static KL_FN f16 encode(f32 value) {
    f16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
    return narrow;
  }
  static KL_FN Vec<f16, 2> encode_pair(f32 first, f32 second) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return bit_cast<Vec<f16, 2>>(pair);
#else
    return {{encode(first), encode(second)}};
#endif
  }
};

#if __CUDA_ARCH__ >= 800
template <>
struct Codec<bf16> {
  // One instruction for either half of a word, where a shift would first extract the upper.
  static KL_FN f32 decode(bf16 value) {
    f32 wide;
    asm("mov.b32 %0, {0, %1};" : "=f"(wide) : "h"(value.bits));
    return wide;
  }
  static KL_FN Vec<bf16, 2> encode_pair(f32 first, f32 second) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return bit_cast<Vec<bf16, 2>>(pair);
  }
  static KL_FN bf16 encode(f32 value) { return encode_pair(value, 0).at[0]; }
};
#endif

#if __CUDA_ARCH__ >= 890
template <>
struct Codec<f8e4m3> {
  static KL_FN f32 decode(f8e4m3 value) {
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16(value.bits)));
    return Codec<f16>::decode(bit_cast<f16>(u16(halves)));
  }
  static KL_FN Vec<f8e4m3, 2> encode_pair(f32 first, f32 second) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
    return bit_cast<Vec<f8e4m3, 2>>(pair);
  }
  static KL_FN f8e4m3 encode(f32 value) { return encode_pair(value, 0).at[0]; }
};

template <>
struct Codec<f8e5m2> {
  static KL_FN f32 decode(f8e5m2 value) { return Codec<f16>::decode(bit_cast<f16>(u16(value.bits << 8))); }
  static KL_FN Vec<f8e5m2, 2> encode_pair(f32 first, f32 second) {
    u16 pair;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
    // The instruction saturates; infinity is the code after the largest.
    constexpr f32 ROUNDS_TO_INFINITY = 61440;
    pair += (fabsf(first) >= ROUNDS_TO_INFINITY) + ((fabsf(second) >= ROUNDS_TO_INFINITY) << 8);
    return bit_cast<Vec<f8e5m2, 2>>(pair);
  }
  static KL_FN f8e5m2 encode(f32 value) { return encode_pair(value, 0).at[0]; }
};
#endif

}  // namespace kl
