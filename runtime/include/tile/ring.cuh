// A place in a ring of stages that warps pass between them, with a `full` and an `empty` barrier for each.
#pragma once
#include "target/copies.cuh"

namespace kl {

// The barriers start BARRIERS bytes into shared memory.
template <int STAGES, int BARRIERS>
struct Ring {
  static constexpr int END = BARRIERS + 16 * STAGES;

  Address shared;
  u32 number = 0, lap = 0;  // only the lap's parity

  KL_FN Mbarrier full() const { return {shared + BARRIERS + 8 * number}; }
  KL_FN Mbarrier empty() const { return {shared + BARRIERS + 8 * (STAGES + number)}; }

  KL_FN void await_full() const { full().await(lap); }
  KL_FN void await_empty() const { empty().await(lap ^ 1); }  // on the first lap, it returns at once

  KL_FN void advance() { if (++number == STAGES) number = 0, lap ^= 1; }
  KL_FN void skip(u32 steps) { steps += number, number = steps % STAGES, lap ^= steps / STAGES % 2; }

  // With so many arrivals for each phase.
  KL_FN void open(int fillers, int readers) const {
    Ring ring{shared};
    KL_UNROLL for (int stage = 0; stage < STAGES; ++stage, ring.advance())
      ring.full().open(fillers), ring.empty().open(readers);
  }
};

}  // namespace kl
