// What a body does after its fold, for runs of N neighbouring columns. If the depth is split, the states go to a
// workspace instead, and merge.cuh runs the body on their fold.
#pragma once
#include "contract.cuh"

namespace kl::contract {

template <class Config, class Body, class Inputs = typename Config::Inputs, class Results = typename Config::Results>
struct Epilogue;

template <class Config, class Body, class... Inputs, class... Results>
struct Epilogue<Config, Body, List<Inputs...>, List<Results...>> {
  using State = typename Folding<Body>::State;
  using Partials = Operand<Arguments<Config>::PARTIALS, State, Config::PARTIAL_ACCESS>;
  template <int N> using Operands = Loaded<N, Inputs...>;
  static constexpr Mask READ = Config::IS_SPLIT ? 0 : Config::IN_FINISH;

  const Arguments<Config>& a;
  const typename Arguments<Config>::Work& work;

  // Rows and columns count from the tile's corner.
  KL_FN bool is_inside(i32 row, i32 column) const {
    return row < a.extent[ROW] - work.origin[ROW] && column < a.extent[COLUMN] - work.origin[COLUMN];
  }

  template <class Op>
  KL_FN i64 offset(i32 row, i32 column) const {
    const i64 down = Config::SAME_IN_ROWS >> Op::SLOT & 1 ? 0 : a.stride[Op::SLOT][ROW];
    const i64 across = Op::IS_CONTIGUOUS ? 1 : Op::ACCESS == Access::broadcast ? 0 : a.stride[Op::SLOT][COLUMN];
    return a.batch_offset(Op::SLOT, work) + (work.origin[ROW] + row) * down + (work.origin[COLUMN] + column) * across;
  }

  // Past an edge it reads the nearest run inside, so that no load needs a branch.
  template <int N>
  KL_FN Operands<N> read(i32 row, i32 column) const {
    row = lesser(row, a.extent[ROW] - work.origin[ROW] - 1);
    column = lesser(column, a.extent[COLUMN] - work.origin[COLUMN] - N);
    Operands<N> operands;
    const auto load = [&](auto op) KL_LAMBDA {
      using Op = decltype(op);
      if constexpr ((READ & Op::BIT) != 0)
        operands.template of<Op>().load(a.slots[Op::SLOT], offset<Op>(row, column), a.stride[Op::SLOT][COLUMN]);
    };
    (load(Inputs{}), ...);
    return operands;
  }

  // A tuple with a vector for each result.
  template <int N>
  KL_FN auto apply(const Operands<N>& operands, const Vec<State, N>& states) const {
    return for_lanes<N>([&](int j) KL_LAMBDA {
      return Body::finish(Folding<Body>::row(states.at[j], a.extent[DEPTH]), operands.template at<Inputs, READ>(j)...);
    });
  }

  template <int N>
  KL_FN void write(i32 row, i32 column, const Operands<N>& operands, const Vec<State, N>& states) const {
    if constexpr (Config::IS_SPLIT) {
      store<Partials>(a.slots[a.PARTIALS], partial_offset(row, column, work.split), a.stride[a.PARTIALS][COLUMN], states);
    } else {
      const auto values = apply(operands, states);
      (store<Results>(a.slots[Results::SLOT], offset<Results>(row, column), a.stride[Results::SLOT][COLUMN],
                      get<Results::SLOT - sizeof...(Inputs)>(values)), ...);
    }
  }

  KL_FN i64 partial_offset(i32 row, i32 column, i32 split) const {
    return offset<Partials>(row, column) + split * a.stride[a.PARTIALS][DEPTH];
  }
};

}  // namespace kl::contract
