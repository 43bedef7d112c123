// Stores run the epilogue on an instruction's states, Config::VEC columns at a time, and write the results.
// Each has `drain` for a tile, and `close` before the block ends.
#pragma once
#include "target/mma.cuh"
#include "tile/epilogue.cuh"
#include "tile/storage.cuh"

namespace kl::contract {

template <int N, class Instruction>
KL_FN auto states_of(const Instruction& held, int i, int column) {
  Vec<typename Instruction::State, N> states;
  KL_UNROLL for (int e = 0; e < N; ++e) states.at[e] = held.at(i, column / held.RUN, column % held.RUN + e);
  return states;
}

// What the epilogue reads for ROWS of a thread's rows by COLUMNS of its columns. A load cannot pass a store that may
// alias it, so they are all read before any is written.
template <class Config, class Body, class Instruction, int ROWS, int COLUMNS>
struct Patch {
  static constexpr int VEC = Config::VEC, RUN = Instruction::RUN;
  typename Epilogue<Config, Body>::template Operands<VEC> operands[ROWS][COLUMNS / VEC];

  static KL_FN i32 column(int c) { return Instruction::column(c / RUN) + c % RUN; }

  KL_FN void read(const Epilogue<Config, Body>& own, int top, int left) {
    KL_UNROLL for (int i = 0; i < ROWS; ++i)
      KL_UNROLL for (int c = 0; c < COLUMNS; c += VEC)
        operands[i][c / VEC] =
            own.template read<VEC>(Instruction::row(top + i), column(left + c), i ? &operands[0][c / VEC] : nullptr);
  }
};

// Straight from registers, with any strides.
template <class Config, class Body>
struct DirectStore {
  static constexpr int VEC = Config::VEC;

  KL_FN DirectStore(Address, u32) {}

  template <class Instruction>
  KL_FN void drain(const Epilogue<Config, Body>& tile, const Instruction& held) {
    constexpr int COLUMNS = Instruction::RUNS * Instruction::RUN, ROWS = Instruction::ROWS;
    constexpr int WIDTH = ROWS <= 2 && COLUMNS % 8 == 0 ? 8 : Instruction::RUN;
    const auto own = tile.from(held.first_row, held.first_column);
    KL_UNROLL for (int left = 0; left < COLUMNS; left += WIDTH) {
      Patch<Config, Body, Instruction, ROWS, WIDTH> patch;
      patch.read(own, 0, left);
      KL_UNROLL for (int i = 0; i < ROWS; ++i)
        KL_UNROLL for (int c = 0; c < WIDTH; c += VEC)
          own.write(held.row(i), patch.column(left + c), patch.operands[i][c / VEC], states_of<VEC>(held, i, left + c));
    }
  }

  KL_FN void close() {}
};

// A tensor core leaves each lane with two columns of a row, which would waste half of every write to memory. So a
// warp gathers chunks of 16 rows by WIDTH bytes in its BUFFERS. From there the copy engine takes them with tensor
// map MAP, or for -1, when rows are not aligned, the warp's lanes do. With registers to spare, it READS_AHEAD.
// If a result of 16 bits has its neighbours down the rows, each chunk IS_TURNED over for the copy engine.
template <class Config, class Body, class Result, int WIDTH, int BUFFERS, int MAP, bool READS_AHEAD, bool IS_TURNED>
struct StagedStore {
  using Element = typename Result::Element;
  static constexpr int VEC = Config::VEC, SIZE = sizeof(Element), COLUMNS = WIDTH / SIZE, RUNS = COLUMNS / 8;
  using Chunk = If<IS_TURNED, Swizzled<COLUMNS, 32, 32>, Swizzled<16, WIDTH, WIDTH>>;
  static_assert(!IS_TURNED || (SIZE == 2 && MAP >= 0));

  Address buffers;
  u32 lane, turn = 0;

  KL_FN StagedStore(Address shared, u32 warp)
      : buffers(shared + Config::SCRATCH + warp * BUFFERS * Chunk::BOX_BYTES), lane(thread_index() % WARP) {}

  template <class Instruction>
  KL_FN void drain(const Epilogue<Config, Body>& tile, const Instruction& held) {
    constexpr int ACROSS = Instruction::RUNS / RUNS, CHUNKS = Instruction::ROWS / 2 * ACROSS;
    const auto own = tile.from(held.first_row, held.first_column), warp = tile.from(held.warp_row, held.warp_column);
    Patch<Config, Body, Instruction, 2, 2 * RUNS> patches[CHUNKS];
    const auto read = [&](int chunk) KL_LAMBDA {
      patches[chunk].read(own, chunk / ACROSS * 2, chunk % ACROSS * 2 * RUNS);
    };

    if constexpr (READS_AHEAD) read(0);
    KL_UNROLL for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      if (chunk + READS_AHEAD < CHUNKS) read(chunk + READS_AHEAD);
      const int top = chunk / ACROSS * 2, left = chunk % ACROSS * 2 * RUNS;
      const auto results = [&](int i, int c) KL_LAMBDA {
        return get<0>(own.apply(patches[chunk].operands[i][c / VEC], states_of<VEC>(held, top + i, left + c)));
      };
      // One of the upper row, then one of the lower. If they were rounded singly, ptxas would serialise wgmma.
      Vec<Vec<Element, 2>, 2 * RUNS> pairs;
      KL_UNROLL for (int p = 0; p < 2 * RUNS; ++p) {
        const int i = p % 2, c = p - i;
        if constexpr (VEC == 2) convert_vector(pairs.at[p], results(i, c));
        else convert_vector(pairs.at[p], pair_of(results(i, c), results(i, c + 1)));
      }

      const Address buffer = buffers + turn++ % BUFFERS * Chunk::BOX_BYTES;
      if constexpr (MAP >= 0)
        if (elect_lane()) await_box_reads<BUFFERS - 1>();
      sync_warp();  // the buffer is free
      gather(buffer, pairs);
      if constexpr (MAP >= 0) publish_shared();
      sync_warp();  // the buffer is full
      send(warp.from(held.row(top), held.column(left / 2)), buffer);
    }
  }

  // Shared memory must outlive the copies.
  KL_FN void close() {
    if constexpr (MAP >= 0)
      if (elect_lane()) await_box_reads<0>();
  }

 private:
  template <class T> static KL_FN Vec<T, 2> pair_of(Vec<T, 1> a, Vec<T, 1> b) { return {a.at[0], b.at[0]}; }

  KL_FN void gather(Address buffer, const Vec<Vec<Element, 2>, 2 * RUNS>& pairs) const {
    if constexpr (SIZE == 2) {
      const auto matrices = bit_cast<Vec<Vec<u32, 4>, RUNS / 2>>(pairs);
      KL_UNROLL for (int m = 0; m < RUNS / 2; ++m) {
        const u32 top = lane & 8, left = 16 * m + lane / 16 * 8;  // of the matrix that this lane points into
        const Spot spot = IS_TURNED ? Spot{left + lane % 8, top * SIZE} : Spot{top + lane % 8, left * SIZE};
        store_matrices<IS_TURNED>(buffer + Chunk::offset(spot), matrices.at[m]);
      }
    } else {
      KL_UNROLL for (int p = 0; p < 2 * RUNS; ++p)
        store_shared(buffer + Chunk::offset({lane / 4 + p % 2 * 8, (p / 2 * 8 + lane % 4 * 2) * SIZE}), pairs.at[p]);
    }
  }

  KL_FN void send(const Epilogue<Config, Body>& chunk, Address buffer) const {
    const auto& [a, work] = chunk;
    if constexpr (MAP >= 0) {
      constexpr Role ALONG = IS_TURNED ? ROW : COLUMN, SLICED = IS_TURNED ? COLUMN : ROW;
      const Vec<i32, 3> corner{work.origin[ALONG], work.origin[SLICED], i32(a.batch_offset(Result::SLOT, work))};
      if (elect_lane()) store_box(a.maps[MAP], corner, buffer);
    } else {
      constexpr int LANES = COLUMNS < WARP ? COLUMNS : WARP, STEP = WARP / LANES;  // along a row, and rows at once
      const u32 down = lane / LANES, across = lane % LANES;
      const auto own = chunk.from(down, across);
      Element* to = own.template address<Result>(0, 0);
      KL_ROLLED for (int top = 0; top < 16; top += 8, buffer += 8 * WIDTH) {
        Vec<Element, 1> elements[8 / STEP][COLUMNS / LANES];
        KL_UNROLL for (int r = 0; r < 8; r += STEP)
          KL_UNROLL for (int c = 0; c < COLUMNS; c += LANES)
            load_shared(elements[r / STEP][c / LANES], buffer + Chunk::offset({down + r, (across + c) * SIZE}));
        KL_UNROLL for (int r = 0; r < 8; r += STEP, to += STEP * a.stride[Result::SLOT][ROW])
          KL_UNROLL for (int c = 0; c < COLUMNS; c += LANES)
            store_if(own.is_inside(top + r, c), to + c, elements[r / STEP][c / LANES]);
      }
    }
  }
};

}  // namespace kl::contract
