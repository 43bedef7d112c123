// The fast CPU target: a block is one thread, a warp is one lane, and vectors are wide.
#pragma once

// Lane loops stay rolled, since unrolling them early defeats the vectoriser.
#if defined(__clang__)
#define KL_UNROLL _Pragma("unroll")
#define KL_LANES _Pragma("clang loop vectorize(assume_safety)")
#else
#define KL_UNROLL _Pragma("GCC unroll 16")
#define KL_LANES _Pragma("GCC ivdep")
#endif
#define KL_STEPS

namespace kl {

constexpr int WARP = 1;
constexpr bool ENCODES_PAIRS = false;

#if defined(__AVX512F__)
constexpr int REGISTER_BYTES = 64, VECTOR_REGISTERS = 32;
#elif defined(__aarch64__)
constexpr int REGISTER_BYTES = 16, VECTOR_REGISTERS = 32;
#else
constexpr int REGISTER_BYTES = 32, VECTOR_REGISTERS = 16;
#endif

static thread_local i64 running_block;

KL_FN int thread_index() { return 0; }
KL_FN i64 block_index() { return running_block; }
KL_FN void sync_block() {}
KL_FN bool any_in_block(bool vote) { return vote; }
KL_FN u32 take_ticket(u32& counter) { return counter++; }
KL_FN u32 shuffle_xor_word(u32 word, int) { return word; }

template <class T>
KL_FN T& shared() {
  alignas(64) static thread_local T storage;
  return storage;
}

// As wide as the compiler can move at once; it splits them for narrower hardware.
template <int BYTES>
KL_FN void copy_bytes(void* to, const void* from) {
  constexpr int PIECE = BYTES < 64 ? BYTES : 64;
  typedef u8 Piece __attribute__((vector_size(PIECE), aligned(1), may_alias));
  KL_UNROLL for (int i = 0; i < BYTES / PIECE; ++i) ((Piece*)to)[i] = ((const Piece*)from)[i];
}

// Loads come in bursts between stretches of arithmetic, so the memory is asked well ahead.
template <int N, class T>
KL_FN void load_vector(Vec<T, N>& to, const T* from) {
  constexpr int AHEAD = 2048, LINE = 64;
  if constexpr (LINE < sizeof to && sizeof to <= AHEAD)
    KL_UNROLL for (int i = 0; i < int(sizeof to); i += LINE) __builtin_prefetch((const u8*)from + AHEAD + i);
  copy_bytes<sizeof to>(&to, from);
}

template <int N, class T> KL_FN void load_streamed(Vec<T, N>& to, const T* from) { load_vector(to, from); }

template <int N, class T>
KL_FN void load_if(bool is_there, Vec<T, N>& to, const T* from) {
  if (is_there) load_vector(to, from);
  else to = {};
}

template <int N, class T> KL_FN void store_vector(T* to, const Vec<T, N>& from) { copy_bytes<sizeof from>(to, &from); }

template <int N, class T>
KL_FN void store_if(bool is_there, T* to, const Vec<T, N>& from) {
  if (is_there) store_vector(to, from);
}

template <class Kernel>
KL_FN Fault run_blocks(Kernel kernel, i64 first, i64 last, int, int, void*) {
  for (i64 block = first; block < last; ++block) {
    running_block = block;
    kernel();
  }
  return NO_FAULT;
}

}  // namespace kl
