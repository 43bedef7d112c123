// What the blocks of a cluster can do together, from Hopper on. Only its users pay for parsing it.
//   announce_to_cluster    says that this block runs, and has opened its inboxes
//   await_cluster          returns once every block has said so
//   Inbox                  in shared memory: counts the bytes that `send_word` delivers to its block. One
//                          thread opens it and later says what to `expect`; any may `await` that.
#pragma once
#include "target/target.cuh"

namespace kl {

#if defined(__CUDACC__)

KL_FN u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

KL_FN void announce_to_cluster() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
KL_FN void await_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// An mbarrier that is used once. Pushing states through it is 5 to 10% faster than a cluster's barrier.
struct Inbox {
  u64 state;

  KL_FN void open() {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                 "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(this)) : "memory");
  }
  KL_FN void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(shared_address(this)), "r"(bytes) : "memory");
  }
  KL_FN void await() {
    u32 is_full;
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                    : "=r"(is_full) : "r"(shared_address(this)) : "memory");
    while (!is_full);
  }
};

// Writes to the same place in the shared memory of the cluster's block `rank`, and tells its inbox.
KL_FN void send_word(u32 word, u32* place, Inbox& inbox, int rank) {
  asm volatile("{ .reg .u32 place, inbox;\n"
               "  mapa.shared::cluster.u32 place, %1, %3;\n"
               "  mapa.shared::cluster.u32 inbox, %2, %3;\n"
               "  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [place], %0, [inbox]; }"
               ::"r"(word), "r"(shared_address(place)), "r"(shared_address(&inbox)), "r"(rank) : "memory");
}

#elif defined(KL_EMULATOR)

namespace emulator {

// The same place in the shared memory of another block of the cluster.
template <class T>
T& in_peer(T& place, int rank) {
  Block& peer = block[rank - block->rank];
  if (!peer.shared_poisoned || peer.whole.members == 0) fail(ABSENT_PEER);
  return *reinterpret_cast<T*>(peer.shared + (reinterpret_cast<u8*>(&place) - block->shared));
}

}  // namespace emulator

KL_FN void announce_to_cluster() { emulator::block[-emulator::block->rank].cluster.arrive(1); }
KL_FN void await_cluster() { emulator::wait_out(emulator::block[-emulator::block->rank].cluster, 0); }

struct Inbox {
  emulator::Barrier bytes;

  static constexpr int UNTOLD = 1 << 20;  // bytes may come before it is told how many will

  void open() { bytes = {UNTOLD, -1, 0}; }
  void expect(int expected) { bytes.arrive(UNTOLD - expected); }
  void await() { emulator::wait_out(bytes, 0); }
};

inline void send_word(u32 word, u32* place, Inbox& inbox, int rank) {
  emulator::in_peer(*place, rank) = word;
  emulator::in_peer(inbox, rank).bytes.arrive(sizeof word);
}

#else

// The fast CPU has no clusters, but code that is never instantiated still names these.
struct Inbox {};
void announce_to_cluster(), await_cluster();

#endif

}  // namespace kl
