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

// Straight from registers, with any strides.
template <class Config, class Body>
struct DirectStore {
  static constexpr int VEC = Config::VEC;

  KL_FN DirectStore(Address, u32) {}

  // A load cannot pass a store that may alias it, so some columns' loads all come first.
  template <class Instruction>
  KL_FN void drain(const Epilogue<Config, Body>& epilogue, const Instruction& held) {
    constexpr int RUN = Instruction::RUN, COLUMNS = Instruction::RUNS * RUN, ROWS = Instruction::ROWS;
    constexpr int GROUP = ROWS <= 2 && COLUMNS % 8 == 0 ? 8 : RUN;
    const auto column = [&](int c) KL_LAMBDA { return held.column(c / RUN) + c % RUN; };
    KL_UNROLL for (int first = 0; first < COLUMNS; first += GROUP) {
      decltype(epilogue.template read<VEC>(0, 0)) operands[ROWS][GROUP / VEC];
      KL_UNROLL for (int i = 0; i < ROWS; ++i)
        KL_UNROLL for (int c = 0; c < GROUP; c += VEC)
          operands[i][c / VEC] = epilogue.template read<VEC>(held.row(i), column(first + c));
      KL_UNROLL for (int i = 0; i < ROWS; ++i)
        KL_UNROLL for (int c = 0; c < GROUP; c += VEC)
          if (epilogue.is_inside(held.row(i), column(first + c)))
            epilogue.write(held.row(i), column(first + c), operands[i][c / VEC], states_of<VEC>(held, i, first + c));
    }
  }

  KL_FN void close() {}
};

// A tensor core leaves each lane with two columns of a row, which would waste half of every write to memory. So a
// warp gathers chunks of 16 rows by WIDTH bytes in its BUFFERS. From there the copy engine takes them with tensor
// map MAP, or for -1, when rows are not aligned, the warp's lanes do.
template <class Config, class Body, class Result, int WIDTH, int BUFFERS, int MAP>
struct StagedStore {
  using Element = typename Result::Element;
  using Chunk = Swizzled<16, WIDTH, WIDTH>;
  static constexpr int VEC = Config::VEC, SIZE = sizeof(Element), COLUMNS = WIDTH / SIZE, RUNS = COLUMNS / 8;

  Address buffers;
  u32 lane, turn = 0;

  KL_FN StagedStore(Address shared, u32 warp)
      : buffers(shared + Config::SCRATCH + warp * BUFFERS * Chunk::BOX_BYTES), lane(thread_index() % WARP) {}

  template <class Instruction>
  KL_FN void drain(const Epilogue<Config, Body>& epilogue, const Instruction& held) {
    KL_UNROLL for (int slab = 0; slab < Instruction::ROWS / 2; ++slab)
      KL_UNROLL for (int first = 0; first < Instruction::RUNS; first += RUNS) {
        Vec<Vec<Element, 2>, 2 * RUNS> pairs;
        KL_UNROLL for (int p = 0; p < 2 * RUNS; ++p) pairs.at[p] = rounded(epilogue, held, 2 * slab + p % 2, first + p / 2);
        const Address buffer = buffers + turn++ % BUFFERS * Chunk::BOX_BYTES;
        if constexpr (MAP >= 0)
          if (elect_lane()) await_box_reads<BUFFERS - 1>();
        sync_warp();  // the buffer is free
        gather(buffer, pairs);
        if constexpr (MAP >= 0) publish_shared();
        sync_warp();  // the buffer is full
        send(epilogue, buffer, held.slab_row(slab), held.first_column + 8 * first);
      }
  }

  // Shared memory must outlive the copies.
  KL_FN void close() {
    if constexpr (MAP >= 0)
      if (elect_lane()) await_box_reads<0>();
  }

 private:
  template <class Instruction>
  static KL_FN Vec<Element, 2> rounded(const Epilogue<Config, Body>& epilogue, const Instruction& held, int i, int j) {
    Vec<Vec<Element, VEC>, 2 / VEC> pair;
    KL_UNROLL for (int e = 0; e < 2; e += VEC) {
      const auto operands = epilogue.template read<VEC>(held.row(i), held.column(j) + e);
      convert_vector(pair.at[e / VEC], get<0>(epilogue.apply(operands, states_of<VEC>(held, i, 2 * j + e))));
    }
    return bit_cast<Vec<Element, 2>>(pair);
  }

  KL_FN void gather(Address buffer, const Vec<Vec<Element, 2>, 2 * RUNS>& pairs) const {
    if constexpr (SIZE == 2) {
      const auto matrices = bit_cast<Vec<Vec<u32, 4>, RUNS / 2>>(pairs);
      KL_UNROLL for (int m = 0; m < RUNS / 2; ++m)
        store_matrices(buffer + Chunk::offset({lane % 16, (2 * m + lane / 16) * 16}), matrices.at[m]);
    } else {
      KL_UNROLL for (int p = 0; p < 2 * RUNS; ++p)
        store_shared(buffer + Chunk::offset({lane / 4 + p % 2 * 8, (p / 2 * 8 + lane % 4 * 2) * SIZE}), pairs.at[p]);
    }
  }

  KL_FN void send(const Epilogue<Config, Body>& epilogue, Address buffer, i32 row, i32 column) const {
    const auto& [a, work] = epilogue;
    if constexpr (MAP >= 0) {
      const i32 batch = i32(a.batch_offset(Result::SLOT, work));
      if (elect_lane()) store_box(a.maps[MAP], {work.origin[COLUMN] + column, work.origin[ROW] + row, batch}, buffer);
    } else {
      constexpr int LANES = COLUMNS < WARP ? COLUMNS : WARP;  // to a row
      const u32 down = lane / LANES, across = lane % LANES;
      Element* to = a.slots[Result::SLOT].template as_pointer<Element>() +
                    epilogue.template offset<Result>(row + down, column + across);
      KL_ROLLED for (u32 first = 0; first < 16; first += 8) {
        constexpr int STEP = WARP / LANES;
        Vec<Element, 1> elements[8 / STEP][COLUMNS / LANES];
        KL_UNROLL for (int r = 0; r < 8; r += STEP)
          KL_UNROLL for (int c = 0; c < COLUMNS; c += LANES)
            load_shared(elements[r / STEP][c / LANES], buffer + first * WIDTH + Chunk::offset({down + r, (across + c) * SIZE}));
        KL_UNROLL for (int r = 0; r < 8; r += STEP, to += STEP * a.stride[Result::SLOT][ROW])
          KL_UNROLL for (int c = 0; c < COLUMNS; c += LANES)
            if (epilogue.is_inside(row + first + down + r, column + across + c)) to[c] = elements[r / STEP][c / LANES].at[0];
      }
    }
  }
};

}  // namespace kl::contract
