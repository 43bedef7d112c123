// Folds the states that a contraction's splits left, always in the same order, and runs the epilogue.
#pragma once
#include "tile/epilogue.cuh"

namespace kl::contract {

template <class Config, class Body>
struct Merge {
  static constexpr int VEC = Config::VEC, LANES = Config::COLUMNS / VEC, IN_FLIGHT = Config::DEPTH;

  static KL_FN void run(const Arguments<Config>& a) {
    using Partials = typename Epilogue<Config, Body>::Partials;
    using State = typename Partials::Element;
    const Epilogue<Config, Body> tile{a, a.work(i32(block_index()))};
    const auto own = tile.from(thread_index() / LANES, thread_index() % LANES * VEC);
    const State* from = own.template address<Partials>(0, 0);
    await_previous_kernel();
    if (!own.is_inside(0, 0)) return;

    const auto operands = own.template read<VEC>(0, 0);
    Vec<State, VEC> total, parts[IN_FLIGHT];
    KL_UNROLL for (State& state : total.at) state = Folding<Body>::identity();
    KL_ROLLED for (i32 left = a.splits; left > 0; left -= IN_FLIGHT) {
      KL_UNROLL for (int s = 0; s < IN_FLIGHT; ++s, from += a.stride[a.PARTIALS][DEPTH])
        load_if(s < left, parts[s], from);
      KL_UNROLL for (int s = 0; s < IN_FLIGHT; ++s)
        KL_UNROLL for (int j = 0; j < VEC; ++j)
          total.at[j] = where(s < left, Folding<Body>::merge(total.at[j], parts[s].at[j]), total.at[j]);
    }
    own.write(0, 0, operands, total);
  }
};

}  // namespace kl::contract
