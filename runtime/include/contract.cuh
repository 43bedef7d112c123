// The contract pattern: a fold over a term of two inputs, computed tile by tile. patterns/contract composes
// the Config from the pieces in tile/, and works out every size and offset; the pieces hold none.
//
// The left input has the tile's rows, the right one its columns, and both have the depth that is folded.
#pragma once
#include "folds.cuh"
#include "operands.cuh"

namespace kl::contract {

enum Role { ROW, COLUMN, DEPTH };

// One tile of the result, or one split of its depth.
template <int BATCH_RANK>
struct Work {
  i32 origin[3];  // by role
  i32 split;
  i32 batch[BATCH_RANK];
};

template <class Config>
struct Arguments : Config::Maps {
  static constexpr int BATCH_RANK = Config::BATCH_RANK, SCALES = Config::SLOTS, PARTIALS = SCALES + 1;
  using Work = contract::Work<BATCH_RANK>;

  Slot slots[PARTIALS + 1];
  i64 stride[PARTIALS + 1][3 + BATCH_RANK];  // by role, then along the batches. The partials' depth is the split.
  i32 extent[3];
  i32 terms;           // the depth, less any padding
  i32 steps, splits;   // the stages that a split takes, and their number
  i32 items, workers;  // work, and the clusters that share it
  i32 whole_bands;
  Divisor<i32> tiles, batches, band, band_height[2], batch[BATCH_RANK];
  Divisor<i32> scale_block[2];  // of a packed input: across and along its depth
  typename Config::Unfolding unfolding;

  // Tiles go down a band of rows before they go across, so those that run together share their inputs in L2.
  KL_FN Work work(i32 item) const {
    const u32 rank = u32(block_index()) % (Config::CLUSTER_ROWS * Config::CLUSTER_COLUMNS);
    const i32 outer = tiles.divide(item), tile = item - outer * tiles.value;
    const i32 bands = band.divide(tile), rest = tile - bands * band.value;
    const Divisor<i32>& height = band_height[bands == whole_bands];
    const i32 across = height.divide(rest), down = bands * band_height[0].value + rest - across * height.value;

    Work work;
    work.split = batches.divide(outer);
    work.origin[ROW] = (down * Config::CLUSTER_ROWS + rank % Config::CLUSTER_ROWS) * Config::ROWS;
    work.origin[COLUMN] = (across * Config::CLUSTER_COLUMNS + rank / Config::CLUSTER_ROWS) * Config::COLUMNS;
    if constexpr (Config::STEPS_BACK) step_back(work, ROW, Config::ROWS), step_back(work, COLUMN, Config::COLUMNS);
    work.origin[DEPTH] = work.split * steps * Config::DEPTH;
    i32 flat = outer - work.split * batches.value;
    KL_UNROLL for (int d = 0; d < BATCH_RANK; ++d) {
      const i32 further = d + 1 < BATCH_RANK ? batch[d].divide(flat) : 0;
      work.batch[d] = flat - further * batch[d].value, flat = further;
    }
    return work;
  }

  // The copy engine takes far longer to fill a slice past the edge than to load one. So the last tile overlaps its
  // neighbour instead, by a multiple of 16 that keeps vectors aligned, and both write the same results.
  KL_FN void step_back(Work& work, Role role, i32 size) const {
    const i32 last = extent[role] > size ? (extent[role] - size + 15) & -16 : 0;
    work.origin[role] = lesser(work.origin[role], last);
  }

  // In elements; or, for an array that has a tensor map, as that map's last coordinate.
  KL_FN i64 batch_offset(int slot, const Work& work) const {
    i64 offset = 0;
    KL_UNROLL for (int d = 0; d < BATCH_RANK; ++d) offset += work.batch[d] * stride[slot][3 + d];
    return offset;
  }

  KL_FN i32 depth_from(const Work& work, i32 step) const {
    return extent[DEPTH] - work.origin[DEPTH] - step * Config::DEPTH;
  }
};

struct NoUnfolding {};

// A body's one fold.
template <class Body>
struct Folding {
  using Row = typename Body::Row;
  using Pass = typename Row::template Pass<0>;
  template <class T> static KL_FN T only(Item<0, T>);
  using State = decltype(only(Pass::identity()));

  static KL_FN State identity() { return get<0>(Pass::identity()); }
  static KL_FN State merge(State a, State b) { return get<0>(Pass::merge(tuple(a), tuple(b))); }
  static KL_FN Row row(State state, i64 count) { return {count, tuple(Pass::result(tuple(state), count))}; }
};

// Folds in the term of one element of each input. Any other operand that the term reads is a number.
template <class Config, class Body, class Inputs = typename Config::Inputs>
struct Semiring;

template <class Config, class Body, class... Inputs>
struct Semiring<Config, Body, List<Inputs...>> : Folding<Body> {
  using State = typename Folding<Body>::State;
  Loaded<1, Inputs...> numbers;

  KL_FN Semiring(const Arguments<Config>& a) {
    const auto load = [&](auto op) KL_LAMBDA {
      using Op = decltype(op);
      if constexpr (Op::IS_CONSTANT && (Config::IN_TERMS & Op::BIT))
        numbers.template of<Op>().load(a.slots[Op::SLOT], 0, 0);
    };
    (load(Inputs{}), ...);
  }

  template <class Left, class Right>
  KL_FN State absorb(State state, Left left, Right right) const {
    if constexpr (Config::IS_SUM_OF_PRODUCTS && IS_SAME<State, f32>) return multiply_add(f32(left), f32(right), state);
    else if constexpr (Config::IS_SUM_OF_PRODUCTS && IS_SAME<State, f64>) return wide_multiply_add(left, right, state);
    else return this->merge(state, State(Body::terms(Constant<0>{}, {}, argument<Inputs>(left, right)...)));
  }

 private:
  template <class Op, class Left, class Right>
  KL_FN auto argument(Left left, Right right) const {
    if constexpr (Op::SLOT == Config::Left::Source::SLOT) return left;
    else if constexpr (Op::SLOT == Config::Right::Source::SLOT) return right;
    else return numbers.template at<Op, Config::IN_TERMS>(0);
  }
};

template <class Config>
struct Schedule {
  static constexpr int THREADS = Config::THREADS, RESIDENT = Config::RESIDENT;
  using Arguments = contract::Arguments<Config>;

  template <class Body>
  static KL_FN void run(const Arguments& a) { Config::template Pipeline<Body>::run(a); }
};

}  // namespace kl::contract
