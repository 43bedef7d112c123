// The fast CPU's pipeline. Both inputs' parts of a stage are packed, so that they stay in the caches, and blocks of
// states that fill the vector registers run along them. The order of a fold does not depend on those registers.
#pragma once
#include "tile/codes.cuh"
#include "tile/epilogue.cuh"

namespace kl::contract {

template <class Config, class Body>
struct Blocked {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using State = typename Folding<Body>::State;
  using Work = typename Arguments<Config>::Work;
  static constexpr int ROWS = Config::ROWS, COLUMNS = Config::COLUMNS, DEEP = Config::DEPTH;
  // Half of the registers hold states.
  static constexpr int LANES = REGISTER_BYTES / sizeof(State) < 16 ? REGISTER_BYTES / sizeof(State) : 16;
  static constexpr int VECTORS = COLUMNS < 2 * LANES ? 1 : 2, PANEL = VECTORS * LANES, BLOCK = VECTOR_REGISTERS / 4;

  struct Memory {
    State states[ROWS][COLUMNS];
    typename Left::Element left[ROWS][DEEP];
    typename Right::Element right[COLUMNS / PANEL][DEEP][PANEL];
  };

  static KL_FN void run(const Arguments<Config>& a) {
    const Work work = a.work(i32(block_index()));
    const Semiring<Config, Body> semiring(a);
    Memory& memory = shared<Memory>();
    const int rows = lesser(ROWS, a.extent[ROW] - work.origin[ROW]);
    const int columns = lesser(COLUMNS, a.extent[COLUMN] - work.origin[COLUMN]);

    for (i32 step = 0; step < a.steps; ++step) {
      const int depth = lesser(DEEP, a.depth_from(work, step));
      pack<Left, DEEP, ROWS>(a, work, step, rows, depth,
                             [&](int i, int k) KL_LAMBDA -> auto& { return memory.left[i][k]; });
      pack<Right, DEEP, PANEL>(a, work, step, columns, depth,
                               [&](int j, int k) KL_LAMBDA -> auto& { return memory.right[j / PANEL][k][j % PANEL]; });
      for (int column = 0; column < columns; column += PANEL)
        for (int row = 0; row < rows; row += BLOCK) multiply(memory, semiring, row, column, depth, step == 0);
    }

    const Epilogue<Config, Body> epilogue{a, work};
    for (int row = 0; row < rows; ++row) {
      int column = 0;
      for (; column + Config::VEC <= columns; column += Config::VEC) finish<Config::VEC>(epilogue, memory, row, column);
      for (; column < columns; ++column) finish<1>(epilogue, memory, row, column);
    }
  }

 private:
  // Past the edges it works on whatever earlier stages left, and those states are never read.
  __attribute__((noinline)) static void multiply(Memory& memory, const Semiring<Config, Body>& semiring, int row,
                                                 int column, int depth, bool is_first) {
    const auto* const left = memory.left + row;
    const auto* const right = memory.right[column / PANEL];
    State states[BLOCK][VECTORS][LANES];
    const auto each = [&](auto visit) KL_LAMBDA {
      KL_UNROLL for (int i = 0; i < BLOCK; ++i)
        KL_UNROLL for (int v = 0; v < VECTORS; ++v)
          KL_LANES for (int j = 0; j < LANES; ++j) visit(states[i][v][j], i, v * LANES + j);
    };
    each([&](State& state, int, int) KL_LAMBDA { state = semiring.identity(); });
    int k = 0;
    do each([&](State& state, int i, int j) KL_LAMBDA { state = semiring.absorb(state, left[i][k], right[k][j]); });
    while (++k < depth);
    each([&](State& state, int i, int j) KL_LAMBDA {
      State& total = memory.states[row + i][column + j];
      total = where(is_first, state, semiring.merge(total, state));
    });
  }

  template <int N>
  static KL_FN void finish(const Epilogue<Config, Body>& epilogue, const Memory& memory, int row, int column) {
    Vec<State, N> states;
    KL_LANES for (int j = 0; j < N; ++j) states.at[j] = memory.states[row][column + j];
    epilogue.write(row, column, epilogue.template read<N>(row, column), states);
  }

  // Reads along memory in runs of up to ALONG or ACROSS elements, which become vectors if they are whole.
  template <class Side, int ALONG, int ACROSS, class Place>
  static KL_FN void pack(const Arguments<Config>& a, const Work& work, i32 step, int count, int depth, Place place) {
    constexpr int RUN = Side::ALONG_DEPTH ? ALONG : ACROSS;
    const int slices = Side::ALONG_DEPTH ? count : depth, length = Side::ALONG_DEPTH ? depth : count;
    for (int slice = 0; slice < slices; ++slice)
      for (int start = 0; start < length; start += RUN) {
        const int outer = Side::ALONG_DEPTH ? slice : start, k = Side::ALONG_DEPTH ? start : slice;
        auto* const to = &place(outer, k);
        const int spacing = &place(!Side::ALONG_DEPTH, Side::ALONG_DEPTH) - &place(0, 0);
        const i32 at[] = {work.origin[Side::ROLE] + outer, work.origin[DEPTH] + step * DEEP + k};
        if (start + RUN <= length) read<Side>(a, work, at, RUN, to, spacing);
        else read<Side>(a, work, at, length - start, to, spacing);
      }
  }

  template <class Side>
  static KL_FN void read(const Arguments<Config>& a, const Work& work, const i32 (&at)[2], int count,
                         typename Side::Element* to, int spacing) {
    using Source = typename Side::Source;
    using Codes = typename Side::Codes;
    const auto& stride = a.stride[Source::SLOT];
    const i64 start = a.batch_offset(Source::SLOT, work) + at[0] * stride[Side::ROLE] + at[1] * stride[DEPTH];
    const auto* const from = a.slots[Source::SLOT].template as_pointer<typename Source::Element>();
    if constexpr (Side::IS_UNFOLDED) {
      const auto* const images = from + a.batch_offset(Source::SLOT, work);
      const i32 span = a.unfolding.span.value;
      for (int done = 0, run = span - at[1] % span; done < count; done += run, run = span) {
        const auto source = a.unfolding.source(at[0], at[1] + done);
        const int length = lesser(run, count - done);
        if (source.is_inside)
          KL_LANES for (int j = 0; j < length; ++j) to[(done + j) * spacing] = widen(images[source.offset + j]);
        else
          KL_LANES for (int j = 0; j < length; ++j) to[(done + j) * spacing] = 0;
      }
    } else if constexpr (IS_SAME<Codes, Unpacked>) {
      const i64 step = Source::IS_CONTIGUOUS ? 1 : stride[Side::ALONG_DEPTH ? DEPTH : Side::ROLE];
      KL_LANES for (int j = 0; j < count; ++j) to[j * spacing] = widen(from[start + j * step]);
    } else {
      constexpr int PER_BYTE = 8 / Codes::BITS, SPAN = Side::LINE;
      const u8* const bytes = reinterpret_cast<const u8*>(from) + start / PER_BYTE;
      f32 values[DEEP];
      KL_LANES for (int b = 0; b < (count + PER_BYTE - 1) / PER_BYTE; ++b)
        KL_UNROLL for (int i = 0; i < PER_BYTE; ++i)
          values[b * PER_BYTE + i] = Codes::value(bytes[b] >> i * Codes::BITS);
      for (int first = 0; first < count; first += SPAN) {
        const f32 scale = scale_value(stored_scale<Side>(a, at[0], at[1] + first));
        KL_LANES for (int j = 0; j < SPAN; ++j) to[(first + j) * spacing] = values[first + j] * scale;
      }
    }
  }
};

}  // namespace kl::contract
