// Instructions hold a warp's part of a tile, and fold stages into it. Each has
//   clear(), multiply(stage, depth, between)   `depth` is how much of it is left; between(n) follows the n-th of
//                                              its MULTIPLIES, the last LAST of which no longer read the left input
//   await<PENDING>()                           until all but the last PENDING stages have been read; then finish()
//   ROWS, RUNS, RUN, at(i, j, e)               a thread's states, in runs of neighbouring columns; run j of its
//                                              row i is at first_row + row(i) and first_column + column(j).
//
// This one needs no tensor cores, and takes any semiring: each thread has a block of states in registers.
#pragma once
#include "tile/storage.cuh"

namespace kl::contract {

template <class Config, class Body, int LANE_ROWS, int ROWS_, int COLUMNS>
struct Registers {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using State = typename Folding<Body>::State;
  static constexpr int LANE_COLUMNS = WARP / LANE_ROWS, MULTIPLIES = 0, LAST = 0;

  // Elements to a load from the stage. A thread's rows or columns are neighbours only if a load runs that way.
  template <class Side> static constexpr int VECTOR = sizeof(typename Side::Element) > 4 ? 2 : 4;
  template <class Side, int COUNT>
  static constexpr int RUN_OF = Side::ALONG_DEPTH ? 1 : COUNT < VECTOR<Side> ? COUNT : VECTOR<Side>;
  static constexpr int ROWS = ROWS_, RUN = RUN_OF<Right, COLUMNS>, RUNS = COLUMNS / RUN, ROW_RUN = RUN_OF<Left, ROWS>;
  static constexpr int STEP = VECTOR<Left> < VECTOR<Right> ? VECTOR<Left> : VECTOR<Right>;

  Semiring<Config, Body> semiring;
  u32 first_row, first_column;
  State states[ROWS][COLUMNS];

  KL_FN Registers(const Arguments<Config>& a, u32 warp) : semiring(a) {
    // A load of 16 bytes takes half as long if each lane shares its address with lane ^ 1 or with lane ^ 2.
    const u32 lane = thread_index() % WARP;
    first_row = warp % Config::WARP_ROWS * LANE_ROWS * ROWS + (lane / (2 * LANE_COLUMNS) * 2 + lane % 2) * ROW_RUN;
    first_column = warp / Config::WARP_ROWS * LANE_COLUMNS * COLUMNS + lane / 2 % LANE_COLUMNS * RUN;
  }

  static KL_FN int row(int i) { return i / ROW_RUN * LANE_ROWS * ROW_RUN + i % ROW_RUN; }
  static KL_FN int column(int j) { return j * LANE_COLUMNS * RUN; }
  KL_FN State at(int i, int j, int e) const { return states[i][j * RUN + e]; }

  KL_FN void clear() {
    KL_UNROLL for (auto& row : states)
      KL_UNROLL for (State& state : row) state = semiring.identity();
  }

  // Zeros past the edge add nothing to a sum of products. Other terms must stop there.
  template <class Between>
  KL_FN void multiply(Stage<Config> stage, i32 depth, Between) {
    constexpr int UNROLLED = Config::DEPTH % 8 ? STEP : 8;  // with 32, a large tile's loop is a tenth slower
    if (Config::IS_SUM_OF_PRODUCTS || depth >= Config::DEPTH) {
      KL_ROLLED for (int start = 0; start < Config::DEPTH; start += UNROLLED)
        KL_UNROLL for (int k = 0; k < UNROLLED; k += STEP) absorb<STEP>(stage, start + k);
    } else {
      KL_ROLLED for (int k = 0; k < depth; ++k) absorb<1>(stage, k);
    }
  }

  template <int PENDING> KL_FN void await() {}
  KL_FN void finish() {}

 private:
  template <class Side, int COUNT, int DEEP, class Outer>
  static KL_FN auto read(Address stage, u32 k, Outer outer) {
    constexpr int ACROSS = RUN_OF<Side, COUNT>, ALONG = Side::ALONG_DEPTH ? DEEP : 1;
    Vec<Compute<typename Side::Element>[DEEP], COUNT> values;
    KL_UNROLL for (int d = 0; d < DEEP; d += ALONG)
      KL_UNROLL for (int i = 0; i < COUNT; i += ACROSS) {
        Vec<typename Side::Element, ACROSS * ALONG> loaded;
        load_shared(loaded, stage + offset_of<Side>(outer(i), k + d));
        KL_UNROLL for (int e = 0; e < ACROSS * ALONG; ++e)
          values.at[i + e % ACROSS][d + e % ALONG] = widen(loaded.at[e]);
      }
    return values;
  }

  template <int DEEP>
  KL_FN void absorb(Stage<Config> stage, u32 k) {
    const auto left = read<Left, ROWS, DEEP>(stage.left, k, [&](int i) KL_LAMBDA { return first_row + row(i); });
    const auto right =
        read<Right, COLUMNS, DEEP>(stage.right, k, [&](int j) KL_LAMBDA { return first_column + column(j / RUN); });
    KL_UNROLL for (int d = 0; d < DEEP; ++d)
      KL_UNROLL for (int i = 0; i < ROWS; ++i)
        KL_UNROLL for (int j = 0; j < COLUMNS; ++j)
          states[i][j] = semiring.absorb(states[i][j], left.at[i][d], right.at[j][d]);
  }
};

}  // namespace kl::contract
