// Folds the states that a contraction's splits left, always in the same order, and runs the epilogue.
#pragma once
#include "tile/epilogue.cuh"

namespace kl::contract {

template <class Config, class Body>
struct Merge {
  static constexpr int VEC = Config::VEC, LANES = Config::COLUMNS / VEC, IN_FLIGHT = Config::DEPTH;

  static KL_FN void run(const Arguments<Config>& a) {
    using States = Lanes<typename Epilogue<Config, Body>::Partials, VEC>;
    const auto work = a.work(i32(block_index()));
    const Epilogue<Config, Body> epilogue{a, work};
    const i32 row = thread_index() / LANES, column = thread_index() % LANES * VEC;
    await_previous_kernel();
    if (!epilogue.is_inside(row, column)) return;

    const auto operands = epilogue.template read<VEC>(row, column);
    decltype(States::stored) total;
    KL_UNROLL for (auto& state : total.at) state = Folding<Body>::identity();
    KL_ROLLED for (i32 first = 0; first < a.splits; first += IN_FLIGHT) {
      States parts[IN_FLIGHT];
      KL_UNROLL for (int s = 0; s < IN_FLIGHT; ++s)
        if (first + s < a.splits) parts[s].load(a.slots[a.PARTIALS], epilogue.partial_offset(row, column, first + s), 1ll);
      KL_UNROLL for (int s = 0; s < IN_FLIGHT; ++s)
        if (first + s < a.splits)
          KL_UNROLL for (int j = 0; j < VEC; ++j) total.at[j] = Folding<Body>::merge(total.at[j], parts[s].stored.at[j]);
    }
    epilogue.write(row, column, operands, total);
  }
};

}  // namespace kl::contract
