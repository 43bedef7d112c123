// The fast CPU's pipeline. Vectors run along a tile's rows, so the softmax never looks across one, and keys and values
// are read where they lie. Terms are added in short runs, whose sums are then added.
#pragma once
#include "attention/scores.cuh"
#include "attention/weights.cuh"

namespace kl::attention {

template <class Config, class Body>
struct Blocked {
  using Element = typename Config::Element;
  static constexpr int ROWS = Config::ROWS, KEYS = Config::KEYS, DEPTH = Config::DEPTH, VALUES = Config::VALUES;
  // Half of the registers hold sums: of a PANEL of rows, by a BLOCK of keys or of columns.
  static constexpr int LANES = REGISTER_BYTES / 4, VECTORS = ROWS < 2 * LANES ? 1 : 2, PANEL = VECTORS * LANES;
  static constexpr int BLOCK = VECTOR_REGISTERS / 4, RUN = 32;

  struct Memory {
    Wide<Config> sums[VALUES][ROWS], sum[ROWS];
    f32 queries[DEPTH][ROWS], scores[KEYS][ROWS], peak[ROWS];
    f32 keys[KEYS][DEPTH], values[KEYS][VALUES];
    Row rows[ROWS];
    i32 from[ROWS], to[ROWS];
  };

  static KL_FN void run(const Arguments<Config>& a) {
    const Work work = a.work(i32(block_index()));
    const Sight sight = a.sight(work, 0, ROWS);
    Memory& memory = shared<Memory>();
    begin(a, work, memory);
    for (i32 key = work.key; key > work.stop; key -= KEYS) {
      pack<Config::HEAD_SIZE>(a, work, a.K, key, memory.keys);
      pack<Config::VALUE_SIZE>(a, work, a.V, key, memory.values);
      __builtin_memset(memory.scores, 0, sizeof memory.scores);
      multiply<KEYS, DEPTH, DEPTH, 1>(memory.scores, &memory.keys[0][0], memory.queries);
      if constexpr (!Scoring<Config, Body>::DOES_NOTHING) apply_body(a, work, key, memory);
      if (sight.cuts_start(key) || sight.cuts_end<KEYS>(key)) hide(key, memory);
      weigh(a, memory);
      multiply<VALUES, KEYS, 1, VALUES>(memory.sums, &memory.values[0][0], memory.scores);
    }
    finish(a, work, memory);
  }

 private:
  static KL_FN void begin(const Arguments<Config>& a, const Work& work, Memory& memory) {
    for (int i = 0; i < ROWS; ++i) {
      const Row row = memory.rows[i] = a.row(work, i);
      const Span visible = a.visible(work, row.query);
      const Element* const query = a.template at<const Element>(a.Q, work.batch, row.head, row.query);
      for (int d = 0; d < DEPTH; ++d)
        memory.queries[d][i] = d < Config::HEAD_SIZE ? widen(query[d * a.stride[a.Q][COLUMN]]) : 0;
      memory.from[i] = visible.from, memory.to[i] = visible.to;
      memory.peak[i] = -infinity<f32>(), memory.sum[i] = 0;
    }
    __builtin_memset(memory.sums, 0, sizeof memory.sums);
  }

  template <int SIZE, int PADDED>
  static KL_FN void pack(const Arguments<Config>& a, const Work& work, int slot, i32 key, f32 (&to)[KEYS][PADDED]) {
    const i64 step = a.stride[slot][COLUMN];
    for (int j = 0; j < KEYS; ++j) {
      const Element* const from = a.template at<const Element>(slot, work.batch, a.group.divide(work.head), key + j);
      const bool is_there = u32(key + j) < u32(work.length);
      if (!is_there) KL_LANES for (int d = 0; d < SIZE; ++d) to[j][d] = 0;
      else if (step == 1) KL_LANES for (int d = 0; d < SIZE; ++d) to[j][d] = widen(from[d]);
      else for (int d = 0; d < SIZE; ++d) to[j][d] = widen(from[d * step]);
      for (int d = SIZE; d < PADDED; ++d) to[j][d] = 0;
    }
  }

  // Adds to each totals[j] the sum over k of numbers[j * J_STEP + k * K_STEP] times vectors[k].
  template <int COUNT, int TERMS, int J_STEP, int K_STEP, class Sum>
  __attribute__((noinline)) static void multiply(Sum (*totals)[ROWS], const f32* numbers, const f32 (*vectors)[ROWS]) {
    for (int row = 0; row < ROWS; row += PANEL)
      for (int first = 0; first < COUNT; first += BLOCK)
        for (int start = 0; start < TERMS; start += RUN) {
          f32 run[BLOCK][VECTORS][LANES];
          const auto each = [&](auto visit) KL_LAMBDA {
            KL_UNROLL for (int j = 0; j < BLOCK; ++j)
              KL_UNROLL for (int v = 0; v < VECTORS; ++v)
                KL_LANES for (int i = 0; i < LANES; ++i) visit(run[j][v][i], first + j, row + v * LANES + i);
          };
          each([](f32& sum, int, int) KL_LAMBDA { sum = 0; });
          int k = start;
          do each([&](f32& sum, int j, int i) KL_LAMBDA {
            sum = multiply_add(numbers[j * J_STEP + k * K_STEP], vectors[k][i], sum);
          });
          while (++k < lesser(start + RUN, TERMS));
          each([&](f32& sum, int j, int i) KL_LAMBDA { totals[j][i] += sum; });
        }
  }

  static KL_FN void apply_body(const Arguments<Config>& a, const Work& work, i32 key, Memory& memory) {
    const Scoring<Config, Body> scoring{a, work};
    for (int j = larger(-key, 0); j < lesser(KEYS, work.length - key); ++j)
      KL_LANES for (int i = 0; i < ROWS; ++i) {
        const Row row{memory.rows[i].head, memory.rows[i].query};
        memory.scores[j][i] = scoring.of(memory.scores[j][i], scoring.read(row, key + j), row, key + j, 0);
      }
  }

  static KL_FN void hide(i32 key, Memory& memory) {
    for (int j = 0; j < KEYS; ++j)
      KL_LANES for (int i = 0; i < ROWS; ++i) {
        const bool is_visible = (key + j >= memory.from[i]) & (key + j < memory.to[i]);
        memory.scores[j][i] = where(is_visible, memory.scores[j][i], -infinity<f32>());
      }
  }

  // Turns the scores into weights, and brings the sums to their scale.
  static KL_FN void weigh(const Arguments<Config>& a, Memory& memory) {
    f32 peak[ROWS], base[ROWS], factor[ROWS];
    Wide<Config> added[ROWS]{};
    KL_LANES for (int i = 0; i < ROWS; ++i) peak[i] = memory.peak[i];
    for (int j = 0; j < KEYS; ++j)
      KL_LANES for (int i = 0; i < ROWS; ++i) peak[i] = maximum(peak[i], memory.scores[j][i]);
    KL_LANES for (int i = 0; i < ROWS; ++i) base[i] = base_of(peak[i]), factor[i] = relative(a, memory.peak[i], base[i]);
    for (int j = 0; j < KEYS; ++j)
      KL_LANES for (int i = 0; i < ROWS; ++i) added[i] += memory.scores[j][i] = weight(a, memory.scores[j][i], base[i]);
    KL_LANES for (int i = 0; i < ROWS; ++i) memory.sum[i] = memory.sum[i] * factor[i] + added[i], memory.peak[i] = peak[i];
    for (int c = 0; c < VALUES; ++c)
      KL_LANES for (int i = 0; i < ROWS; ++i) memory.sums[c][i] *= factor[i];
  }

  static KL_FN void finish(const Arguments<Config>& a, const Work& work, const Memory& memory) {
    for (int i = 0; i < ROWS; ++i) {
      const Row row = memory.rows[i];
      if (!row.is_real) continue;
      const Total<Config> total{memory.peak[i], f32(memory.sum[i])};
      total.store_lse(a, work.batch, row);
      Element* const first = a.template at<Element>(a.OUT, work.batch, row.head, row.query);
      for (int c = 0; c < Config::VALUE_SIZE; ++c)
        first[c * a.stride[a.OUT][COLUMN]] =
            convert<Element>(where(total.is_hidden(), 0.f, total.average(memory.sums[c][i])));
    }
  }
};

}  // namespace kl::attention
