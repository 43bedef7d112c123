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
  typename Arguments<Config>::Work work;  // rows and columns count from its origin

  // From a thread's own first element, the others are constants away, and their addresses need no registers.
  KL_FN Epilogue from(i32 row, i32 column) const {
    Epilogue moved = *this;
    moved.work.origin[ROW] += row, moved.work.origin[COLUMN] += column;
    return moved;
  }

  KL_FN bool has(Role role, i32 place) const { return place < a.extent[role] - work.origin[role]; }
  KL_FN bool is_inside(i32 row, i32 column) const { return has(ROW, row) & has(COLUMN, column); }

  template <class Op> static constexpr bool IS_SAME_IN_ROWS = Config::SAME_IN_ROWS >> Op::SLOT & 1;

  template <class Op>
  KL_FN auto* address(i64 row, i64 column) const {
    const i64 down = IS_SAME_IN_ROWS<Op> ? 0 : a.stride[Op::SLOT][ROW];
    const i64 across = Op::IS_CONTIGUOUS ? 1 : Op::ACCESS == Access::broadcast ? 0 : a.stride[Op::SLOT][COLUMN];
    const i64 first = a.batch_offset(Op::SLOT, work) + work.origin[ROW] * down + work.origin[COLUMN] * across;
    const auto start = a.slots[Op::SLOT].template as_pointer<typename Op::Element>() + first;
    return settled(start + row * down) + column * across;
  }

  // Zeros past the edges. What is the same in every row, as a bias is, is taken from the run `above` if there is one.
  template <int N>
  KL_FN Operands<N> read(i32 row, i32 column, Operands<N>* above = nullptr) const {
    Operands<N> operands;
    const auto load = [&](auto op) KL_LAMBDA {
      using Op = decltype(op);
      if constexpr ((READ & Op::BIT) != 0) {
        auto& lanes = operands.template of<Op>();
        if (IS_SAME_IN_ROWS<Op> && above) return void(lanes = above->template of<Op>());
        const bool is_there = (IS_SAME_IN_ROWS<Op> || has(ROW, row)) & (lanes.IS_SINGLE || has(COLUMN, column));
        if constexpr (Op::IS_CONSTANT) {
          lanes.load(a.slots[Op::SLOT], 0, 0);
        } else if constexpr (Op::ACCESS == Access::strided) {
          Vec<Vec<typename Op::Element, 1>, N> each;
          KL_LANES for (int j = 0; j < N; ++j) load_if(is_there, each.at[j], address<Op>(row, column + j));
          lanes.stored = bit_cast<decltype(lanes.stored)>(each);
        } else {
          load_if(is_there, lanes.stored, address<Op>(row, column));
        }
      }
    };
    (load(Inputs{}), ...);
    return operands;
  }

  // A tuple with a vector for each result.
  template <int N>
  KL_FN auto apply(const Operands<N>& operands, const Vec<State, N>& states) const {
    return for_lanes<N>([&](int j) KL_LAMBDA {
      return Body::finish(Folding<Body>::row(states.at[j], a.terms), operands.template at<Inputs, READ>(j)...);
    });
  }

  // Nothing past the edges.
  template <int N>
  KL_FN void write(i32 row, i32 column, const Operands<N>& operands, const Vec<State, N>& states) const {
    if constexpr (Config::IS_SPLIT) {
      put<Partials>(row, column, states, work.split * a.stride[a.PARTIALS][DEPTH]);
    } else {
      const auto values = apply(operands, states);
      (put<Results>(row, column, get<Results::SLOT - sizeof...(Inputs)>(values)), ...);
    }
  }

 private:
  template <class Op, class T, int N>
  KL_FN void put(i32 row, i32 column, const Vec<T, N>& values, i64 further = 0) const {
    using Element = typename Op::Element;
    Vec<Element, N> rounded;
    convert_vector(rounded, values);
    if constexpr (Op::IS_CONTIGUOUS) {
      store_if(is_inside(row, column), further + address<Op>(row, column), rounded);
    } else {
      KL_LANES for (int j = 0; j < N; ++j)
        store_if(is_inside(row, column), further + address<Op>(row, column + j), Vec<Element, 1>{rounded.at[j]});
    }
  }
};

}  // namespace kl::contract
