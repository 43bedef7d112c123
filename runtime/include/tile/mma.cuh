// The instruction of one warp's tensor cores, on tiles of 16 rows, 16 columns and 32 bytes. A warp holds DOWN by
// ACROSS of them, and reuses each fragment for all that need it. registers.cuh describes an instruction.
#pragma once
#include "target/mma.cuh"
#include "tile/storage.cuh"

namespace kl::contract {

template <class Config, class Body, int DOWN, int ACROSS, class Sum = typename Folding<Body>::State>
struct Mma {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using State = typename Folding<Body>::State;
  static constexpr int SIZE = sizeof(typename Left::Element), STEP = 32 / SIZE, STEPS = Config::DEPTH / STEP;
  static constexpr int ROWS = 2 * DOWN, RUNS = 2 * ACROSS, RUN = 2, LAST = DOWN * ACROSS, MULTIPLIES = STEPS * LAST;

  u32 lane, warp_row, warp_column, first_row = warp_row + lane / 4, first_column = warp_column + lane % 4 * 2;
  Vec<Sum, 4> sums[DOWN][RUNS];

  KL_FN Mma(const Arguments<Config>&, u32 warp)
      : lane(thread_index() % WARP), warp_row(warp % Config::WARP_ROWS * DOWN * 16),
        warp_column(warp / Config::WARP_ROWS * ACROSS * 16) {}

  static KL_FN int row(int i) { return 8 * i; }
  static KL_FN int column(int j) { return 8 * j; }
  KL_FN State at(int i, int j, int e) const { return State(sums[i / 2][j].at[i % 2 * 2 + e]); }

  KL_FN void clear() {
    KL_UNROLL for (auto& slab : sums)
      KL_UNROLL for (auto& fragment : slab) fragment = {};
  }

  template <class Between>
  KL_FN void multiply(Stage<Config> stage, i32, Between between) {
    KL_UNROLL for (int step = 0; step < STEPS; ++step) {
      Vec<u32, 4> left[DOWN];
      KL_UNROLL for (int i = 0; i < DOWN; ++i) left[i] = fragment<Left>(stage.left, warp_row + 16 * i, step * STEP);
      KL_UNROLL for (int j = 0; j < ACROSS; ++j) {
        const auto right =
            bit_cast<Vec<Vec<u32, 2>, 2>>(fragment<Right>(stage.right, warp_column + 16 * j, step * STEP));
        KL_UNROLL for (int i = 0; i < DOWN; ++i) {
          KL_UNROLL for (int h = 0; h < 2; ++h) add_product(sums[i][2 * j + h], left[i], right.at[h]);
          between(step * LAST + j * DOWN + i);
        }
      }
    }
  }

  template <int PENDING> KL_FN void await() {}
  KL_FN void finish() {}

 private:
  static constexpr bool WIDENS = !IS_SAME<Sum, State>;

  static KL_FN void add_product(Vec<Sum, 4>& sums, const Vec<u32, 4>& left, const Vec<u32, 2>& right) {
    if constexpr (WIDENS) {
      const auto wide = [](u32 word) KL_LAMBDA { return f64(bit_cast<f32>(word)); };
      KL_UNROLL for (int half = 0; half < 2; ++half)
        multiply_f64(sums, {wide(left.at[2 * half]), wide(left.at[2 * half + 1])}, wide(right.at[half]));
    } else {
      multiply_fragments<typename Left::Element, typename Right::Element>(sums, left, right);
    }
  }

  // A tile's four quarters: for the left input down first, and for the right one along the depth first.
  template <class Side>
  KL_FN Vec<u32, 4> fragment(Address stage, u32 outer, u32 depth) const {
    using Element = typename Side::Element;
    const auto across = [](u32 quarter) KL_LAMBDA { return (Side::ROLE == ROW ? quarter % 2 : quarter / 2) * 8; };
    const auto deep = [](u32 quarter) KL_LAMBDA {
      return (Side::ROLE == ROW ? quarter / 2 : quarter % 2) * (STEP / 2);
    };
    Vec<u32, 4> words;
    if constexpr (Side::ALONG_DEPTH && SIZE <= 4) {
      words = load_matrices<false>(
          stage + offset_of<Side>(outer | across(lane / 8) | lane % 8, depth | deep(lane / 8)));
    } else if constexpr (SIZE == 2) {
      words = load_matrices<true>(stage + offset_of<Side>(outer | across(lane / 8), depth | deep(lane / 8) | lane % 8));
    } else {
      constexpr int PER_WORD = SIZE < 4 ? 4 / SIZE : 1;
      Vec<Vec<Element, 1>, 16 / SIZE> elements;
      KL_UNROLL for (int e = 0; e < 16 / SIZE; ++e) {
        const u32 own = (SIZE == 8 ? 8 * e : across(e / PER_WORD)) + lane / 4;
        const u32 along = (SIZE == 8 ? 0 : deep(e / PER_WORD)) + lane % 4 * PER_WORD + e % PER_WORD;
        load_shared(elements.at[e], stage + offset_of<Side>(outer + own, depth + along));
      }
      words = bit_cast<Vec<u32, 4>>(elements);
    }
    if constexpr (IS_SAME<Element, f32> && !WIDENS)
      KL_UNROLL for (u32& word : words.at) word = round_to_tf32(word);
    return words;
  }
};

}  // namespace kl::contract
