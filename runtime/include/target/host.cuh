// What the fast CPU target and the emulator share.
#pragma once

#define KL_FN inline __attribute__((always_inline))
#define KL_LAMBDA __attribute__((always_inline))
#define KL_KERNEL(Schedule) static KL_FN void
#define KL_ARGUMENTS const
#define KL_ROLLED

// The one symbol of a compiled kernel: runs blocks [first, last), and returns a Fault.
#define KL_EXPORT(...)                                                                                        \
  extern "C" __attribute__((visibility("default"))) int kl_run(                                               \
      const void* arguments, kl::i64 first, kl::i64 last, int threads, int cluster, void* scratch) {          \
    decltype(kl::arguments_of(__VA_ARGS__)) aligned;                                                          \
    __builtin_memcpy(&aligned, arguments, sizeof aligned);                                                    \
    return kl::run_blocks([&]() KL_LAMBDA { __VA_ARGS__(aligned); }, first, last, threads, cluster, scratch); \
  }

namespace kl {

template <class Arguments> Arguments arguments_of(void (*entry)(Arguments));

// backends/host.py words these.
enum Fault { NO_FAULT, DEADLOCK, MISALIGNED_VECTOR, STACK_OVERFLOW, ABSENT_PEER, OUTSIDE_SHARED, UNFINISHED };

template <class To, class From>
KL_FN To bit_cast(const From& from) { return __builtin_bit_cast(To, from); }

// Without the instruction, a fused multiply-add would be a slow call.
#if defined(__FMA__) || defined(__aarch64__)
KL_FN f32 multiply_add(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
KL_FN f64 wide_multiply_add(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
#else
KL_FN f32 multiply_add(f32 a, f32 b, f32 c) { return a * b + c; }
KL_FN f64 wide_multiply_add(f64 a, f64 b, f64 c) { return a * b + c; }
#endif

KL_FN int lowest_bit(u32 word) { return __builtin_ctz(word); }
KL_FN u64 mul_wide(u32 a, u32 b) { return u64(a) * b; }
KL_FN u32 mul_high(u32 a, u32 b) { return u32(u64(a) * b >> 32); }
KL_FN u64 mul_high(u64 a, u64 b) { return u64((unsigned __int128)a * b >> 64); }

template <class T> KL_FN T* settled(T* pointer) { return pointer; }

// The target's own load_vector is found when this is instantiated.
template <int N, class T>
KL_FN void load_eagerly(bool is_there, Vec<T, N>& to, const T* from) { load_if(is_there, to, from); }

template <int N, class T>
KL_FN void load_unbranched(bool is_there, Vec<T, N>& to, const T* from) {
  alignas(16) static constexpr Vec<T, N> ZEROS{};
  load_vector(to, is_there ? from : ZEROS.at);
}

KL_FN void admit_next_kernel() {}
KL_FN void await_previous_kernel() {}

}  // namespace kl

#include "target/portable.cuh"
