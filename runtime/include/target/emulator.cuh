// The emulator runs the GPU's plan and code on the CPU, each CUDA thread as a fiber.
//
// It is built to expose mistakes that a GPU would show only now and then: a warp runs as far as it
// can before the next one starts, and so does a cluster's block; shared memory starts as NaN; and
// vectors must be aligned.
#pragma once
#include "target/fiber.cuh"

#define KL_UNROLL
#define KL_STEPS
#define KL_LANES

namespace kl {

constexpr int WARP = 32;
constexpr bool ENCODES_PAIRS = true;

namespace emulator {

constexpr int MAX_THREADS = 1024;
constexpr int STATIC_SHARED_BYTES = 48 << 10, SHARED_BYTES = 227 << 10;
constexpr int STACK_BYTES = (60 << 10) + 64;  // the odd size spreads stacks over the cache's sets
constexpr u64 CANARY = 0x6d6f6f6c6e72656b;

struct Barrier {
  int missing, members, round;

  void arrive(int count) {
    if ((missing -= count) == 0) missing = members, ++round;
  }
};

struct Fiber {
  void* stack_pointer;
  const Barrier* barrier;  // waits while this is in `round`
  int round;
  int shuffles, votes;
  u32 offered[2];  // alternating, so that a fast lane cannot overwrite what a slow one will read

  bool runnable() const { return !barrier || barrier->round != round; }
};

// A cluster's blocks lie side by side, in scratch memory that backends/host.py gives each OS thread.
struct Block {
  alignas(128) u8 shared[SHARED_BYTES];
  alignas(128) u8 units[3][1 << 20];  // the states of the copy engine and of both kinds of tensor core
  Fiber fibers[MAX_THREADS];
  Barrier whole, warps[MAX_THREADS / WARP], exit;
  Barrier cluster;  // the first block's serves them all
  i64 index;
  int rank, threads, running;
  int last_yes[2];  // the number of the last vote that a thread was for; alternating, as `offered` is
  int unfinished;   // asynchronous operations
  bool shared_poisoned, is_reset[3];
  Fault fault;
  void* host_stack_pointer;
  void (*kernel)(const void*);
  const void* closure;
  struct alignas(64) Stack { u64 canary; u8 bytes[STACK_BYTES - 8]; } stacks[MAX_THREADS];
};
static_assert(sizeof(Block) <= 64 << 20, "backends/host.py allocates 64 MiB of scratch for a block");

static thread_local Block* block;

inline void leave_block() { kl_switch_stack(&block->fibers[block->running].stack_pointer, block->host_stack_pointer); }

inline void fail(Fault fault) {
  block->fault = fault;
  leave_block();
}

// Prefers the lanes of the same warp. Leaves the block when no thread can run.
inline void yield() {
  Block& b = *block;
  const int me = b.running, warp_start = me - me % WARP;
  for (int step = 1; step < WARP + b.threads; ++step) {
    const int next = step <= WARP ? warp_start + (me + step) % WARP : (warp_start + step - 1) % b.threads;
    if (!b.fibers[next].runnable()) continue;
    b.running = next;
    if (next != me) kl_switch_stack(&b.fibers[me].stack_pointer, b.fibers[next].stack_pointer);
    return;
  }
  leave_block();
}

__attribute__((noinline)) inline void wait_out(const Barrier& barrier, int round) {
  Fiber& self = block->fibers[block->running];
  self.barrier = &barrier, self.round = round;
  yield();
}

inline void wait_at(Barrier& barrier) {
  const int round = barrier.round;
  barrier.arrive(1);
  wait_out(barrier, round);
}

inline void run_thread() {
  Block& b = *block;
  b.kernel(b.closure);
  if (b.stacks[b.running].canary != CANARY) fail(STACK_OVERFLOW);
  // As on the GPU, block barriers stop counting a thread that has exited; shuffles do not.
  --b.whole.members;
  b.whole.arrive(1);
  wait_at(b.exit);
}

inline void prepare(Block& b) {
  b.whole = {b.threads, b.threads, 0};
  b.exit = {-1, -1, 0};
  b.last_yes[0] = b.last_yes[1] = -1;
  b.shared_poisoned = b.is_reset[0] = b.is_reset[1] = b.is_reset[2] = false;
  b.unfinished = 0, b.fault = NO_FAULT;
  for (int thread = 0; thread < b.threads; ++thread) {
    b.warps[thread / WARP] = {WARP, WARP, 0};
    b.stacks[thread].canary = CANARY;
    b.fibers[thread] = {new_stack(b.stacks + thread + 1, run_thread), nullptr, 0, 0, 0, {}};
  }
}

// Runs a block until none of its threads can go on. False if none could to begin with.
inline bool resume(Block& b) {
  for (b.running = 0; b.running < b.threads; ++b.running) {
    if (!b.fibers[b.running].runnable()) continue;
    block = &b;
    kl_switch_stack(&b.host_stack_pointer, b.fibers[b.running].stack_pointer);
    return true;
  }
  return false;
}

inline Fault run_cluster(Block* blocks, int count) {
  blocks->cluster = {count * blocks->threads, -1, 0};
  for (int rank = 0; rank < count; ++rank) prepare(blocks[rank]);
  for (int rank = 0, idle = 0; idle < count; rank = (rank + 1) % count) {
    idle = blocks[rank].whole.members && resume(blocks[rank]) ? 0 : idle + 1;
    if (blocks[rank].fault) return blocks[rank].fault;
  }
  for (int rank = 0; rank < count; ++rank)
    if (blocks[rank].whole.members) return DEADLOCK;
  for (int rank = 0; rank < count; ++rank)
    if (blocks[rank].unfinished) return UNFINISHED;
  return NO_FAULT;
}

// A hardware unit's state, which is `reset` when the block first uses it.
template <class Unit>
KL_FN Unit& state_of(Block& b = *block) {
  static_assert(sizeof(Unit) <= sizeof b.units[0], "a unit's state is too large");
  Unit& unit = *reinterpret_cast<Unit*>(b.units[Unit::NUMBER]);
  if (!b.is_reset[Unit::NUMBER]) unit.reset(b.threads), b.is_reset[Unit::NUMBER] = true;
  return unit;
}

template <int BYTES>
KL_FN void check_alignment(const void* address) {
  if (reinterpret_cast<u64>(address) % (BYTES < 16 ? BYTES : 16)) fail(MISALIGNED_VECTOR);
}

}  // namespace emulator

KL_FN int thread_index() { return emulator::block->running; }
KL_FN i64 block_index() { return emulator::block->index; }
KL_FN void sync_block() { emulator::wait_at(emulator::block->whole); }
KL_FN void sync_warp() { emulator::wait_at(emulator::block->warps[thread_index() / WARP]); }

KL_FN u32 take_ticket(u32& counter) { return counter++; }
KL_FN u32 take_global_ticket(u32* counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }

inline bool any_in_block(bool vote) {
  emulator::Block& b = *emulator::block;
  const int number = b.fibers[b.running].votes++;
  if (vote) b.last_yes[number % 2] = number;
  sync_block();
  return b.last_yes[number % 2] == number;
}

__attribute__((noinline)) inline u32 shuffle_word(u32 word, int lane) {
  emulator::Block& b = *emulator::block;
  const int me = b.running, turn = b.fibers[me].shuffles++ % 2;
  b.fibers[me].offered[turn] = word;
  emulator::wait_at(b.warps[me / WARP]);
  return b.fibers[me - me % WARP + lane].offered[turn];
}

KL_FN u32 shuffle_xor_word(u32 word, int mask) { return shuffle_word(word, thread_index() % WARP ^ mask); }

__attribute__((noinline)) inline bool any_in_warp(bool vote) {
  emulator::Block& b = *emulator::block;
  const int first = b.running - b.running % WARP, turn = b.fibers[b.running].shuffles % 2;
  shuffle_word(vote, 0);
  for (int lane = 0; lane < WARP; ++lane) vote |= b.fibers[first + lane].offered[turn];
  return vote;
}

template <class T>
KL_FN T& shared() {
  static_assert(sizeof(T) <= emulator::STATIC_SHARED_BYTES, "a block has 48 KiB of static shared memory");
  emulator::Block& b = *emulator::block;
  if (!b.shared_poisoned) __builtin_memset(b.shared, 0xff, emulator::STATIC_SHARED_BYTES), b.shared_poisoned = true;
  return *reinterpret_cast<T*>(b.shared);
}

template <int N, class T>
KL_FN void load_vector(Vec<T, N>& to, const T* from) {
  emulator::check_alignment<sizeof to>(from);
  __builtin_memcpy(&to, from, sizeof to);
}

template <int N, class T> KL_FN void load_streamed(Vec<T, N>& to, const T* from) { load_vector(to, from); }

template <int N, class T>
KL_FN void load_if(bool is_there, Vec<T, N>& to, const T* from) {
  if (is_there) load_vector(to, from);
  else to = {};
}

template <int N, class T>
KL_FN void store_vector(T* to, const Vec<T, N>& from) {
  emulator::check_alignment<sizeof from>(to);
  __builtin_memcpy(to, &from, sizeof from);
}

template <int N, class T>
KL_FN void store_if(bool is_there, T* to, const Vec<T, N>& from) {
  if (is_there) store_vector(to, from);
}

template <class Kernel>
Fault run_blocks(Kernel kernel, i64 first, i64 last, int threads, int cluster, void* scratch) {
  auto* const blocks = static_cast<emulator::Block*>(scratch);
  for (i64 index = first; index < last; index += cluster) {
    for (int rank = 0; rank < cluster; ++rank) {
      emulator::Block& b = blocks[rank];
      b.index = index + rank, b.rank = rank, b.threads = threads, b.closure = &kernel;
      b.kernel = [](const void* closure) { (*static_cast<const Kernel*>(closure))(); };
    }
    if (const Fault fault = emulator::run_cluster(blocks, cluster)) return fault;
  }
  return NO_FAULT;
}

}  // namespace kl
