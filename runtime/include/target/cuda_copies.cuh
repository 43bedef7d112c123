// copies.cuh on the GPU.
#pragma once

namespace kl {

template <int BYTES>
KL_FN Address dynamic_shared() {
  extern __shared__ __align__(1024) u8 dynamic_bytes[];  // where every swizzle repeats
  return shared_address(dynamic_bytes);
}

template <class T, int N>
KL_FN void load_shared(Vec<T, N>& to, Address from) {
  load_vector(to, static_cast<const T*>(__cvta_shared_to_generic(from)));
}

template <class T, int N>
KL_FN void store_shared(Address to, const Vec<T, N>& from) {
  store_vector(static_cast<T*>(__cvta_shared_to_generic(to)), from);
}

// The shuffle tells the compiler that it is the same in every lane, so it can live in a uniform register.
KL_FN u32 uniform_warp() { return shuffle_word(threadIdx.x / WARP, 0); }

// True in one lane, and the same one each time. A branch on the lane's index would count as divergent.
KL_FN bool elect_lane() {
#if __CUDA_ARCH__ >= 900
  u32 is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is_elected));
  return is_elected;
#else
  return threadIdx.x % WARP == 0;
#endif
}

// Reads `bytes` of the SIZE, which is 4, 8 or 16, and writes zeros for the rest. Only 16 can pass L1 by.
template <int SIZE = 16, bool THROUGH_L1 = false>
KL_FN void copy_async(Address to, const void* from, int bytes) {
#if __CUDA_ARCH__ >= 800
  if constexpr (THROUGH_L1 || SIZE < 16)
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(SIZE), "r"(bytes)
                 : "memory");
  else
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
#else
  Vec<u8, SIZE> line{};
  if (bytes == SIZE) load_vector(line, static_cast<const u8*>(from));
  store_shared(to, line);
  if (bytes < SIZE)
    KL_ROLLED for (int i = 0; i < bytes; ++i) store_shared(to + i, Vec<u8, 1>{static_cast<const u8*>(from)[i]});
#endif
}

KL_FN void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int PENDING>
KL_FN void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// Harmless even while the previous kernel still writes there, since every write passes through L2.
KL_FN void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

struct Mbarrier {
  Address address;

  KL_FN void open(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  static KL_FN void publish_opened() {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
  }
  KL_FN void arrive() const {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address) : "memory");
  }
  // It says only that reads have ended. Releasing at the cluster's scope would cost a third of a product's speed.
  KL_FN void arrive_in(u32 rank, bool is_wanted = true) const {
    asm volatile("{ .reg .u32 peer; .reg .pred p; setp.ne.b32 p, %2, 0; @p mapa.shared::cluster.u32 peer, %0, %1;\n"
                 "  @p mbarrier.arrive.shared::cluster.b64 _, [peer]; }"
                 ::"r"(address), "r"(rank), "r"(u32(is_wanted)) : "memory");
  }
  KL_FN void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  KL_FN void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }
  // Returns once the current phase's parity differs.
  KL_FN void await(u32 parity) const {
#if __CUDA_ARCH__ >= 900
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
                 ::"r"(address), "r"(parity) : "memory");
#else
    asm volatile("{ .reg .pred p; again: mbarrier.test_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
                 ::"r"(address), "r"(parity) : "memory");
#endif
  }
};

struct alignas(64) TensorMap {
  u64 opaque[16];

  KL_FN void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this)); }
};

// If it IS_SHARED, it lands in each block that has a bit in `ranks`, and counts on each one's barrier.
template <bool IS_SHARED>
KL_FN void load_box(Address to, const TensorMap& map, Vec<i32, 3> corner, Mbarrier barrier, u16 ranks) {
  const auto [x, y, z] = corner.at;
  if constexpr (!IS_SHARED)
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5}], [%2];"
                 ::"r"(to), "l"(&map), "r"(barrier.address), "r"(x), "r"(y), "r"(z) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%3, %4, %5}], [%2], %6;"
                 ::"r"(to), "l"(&map), "r"(barrier.address), "r"(x), "r"(y), "r"(z), "h"(ranks) : "memory");
}

// Lines that are read only once may leave L2 first.
template <bool IS_STREAMED>
KL_FN void load_box_4d(Address to, const TensorMap& map, Vec<i32, 4> corner, Mbarrier barrier) {
  const auto [x, y, z, w] = corner.at;
  if constexpr (IS_STREAMED)
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;\n"
                 "  cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2], policy; }"
                 ::"r"(to), "l"(&map), "r"(barrier.address), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2];"
                 ::"r"(to), "l"(&map), "r"(barrier.address), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}

template <bool IS_SHARED, int SWEEPS>
KL_FN void load_windows(Address to, const TensorMap& map, i32 channel, Vec<i32, SWEEPS> position, i32 image,
                        Vec<i32, SWEEPS> distance, Mbarrier barrier, u16 ranks) {
  constexpr int MIDDLE = SWEEPS / 2, LAST = SWEEPS - 1;
#define KL_LOAD(rank, multicast, corner, distances, blocks)                                                     \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes"       \
               multicast " [%0], [%1, {%3, " corner ", %7}], [%2], {" distances "}" blocks ";"                  \
               ::"r"(to), "l"(&map), "r"(barrier.address), "r"(channel), "r"(position.at[0]),                   \
               "r"(position.at[MIDDLE]), "r"(position.at[LAST]), "r"(image), "h"(u16(distance.at[0])),          \
               "h"(u16(distance.at[MIDDLE])), "h"(u16(distance.at[LAST])), "h"(ranks) : "memory")
#define KL_LOAD_ANY_RANK(multicast, blocks)                                         \
  if constexpr (SWEEPS == 1) KL_LOAD("3d", multicast, "%4", "%8", blocks);          \
  if constexpr (SWEEPS == 2) KL_LOAD("4d", multicast, "%4, %5", "%8, %9", blocks);  \
  if constexpr (SWEEPS == 3) KL_LOAD("5d", multicast, "%4, %5, %6", "%8, %9, %10", blocks);
  if constexpr (!IS_SHARED) { KL_LOAD_ANY_RANK("", "") } else { KL_LOAD_ANY_RANK(".multicast::cluster", ", %11") }
#undef KL_LOAD_ANY_RANK
#undef KL_LOAD
}

KL_FN void prefetch_box(const TensorMap& map, Vec<i32, 3> corner) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
               ::"l"(&map), "r"(corner.at[0]), "r"(corner.at[1]), "r"(corner.at[2]));
}

KL_FN void prefetch_box_4d(const TensorMap& map, Vec<i32, 4> corner) {
  const auto [x, y, z, w] = corner.at;
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];"
               ::"l"(&map), "r"(x), "r"(y), "r"(z), "r"(w));
}

KL_FN void store_box(const TensorMap& map, Vec<i32, 3> corner, Address from) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];\n"
               "cp.async.bulk.commit_group;"
               ::"l"(&map), "r"(from), "r"(corner.at[0]), "r"(corner.at[1]), "r"(corner.at[2]) : "memory");
}

// Returns once all but the thread's last PENDING stores have read their shared memory.
template <int PENDING>
KL_FN void await_box_reads() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }

KL_FN void publish_shared() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

template <int COUNT, bool IS_MORE>
KL_FN void limit_registers() {
  if constexpr (IS_MORE) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
  else asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

}  // namespace kl
