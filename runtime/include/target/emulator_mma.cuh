// mma.cuh in the emulator.
#pragma once

namespace kl {
namespace emulator {

// What the lanes of a warp show each other. Turns alternate, so that one barrier to an instruction is enough.
struct TensorCores {
  static constexpr int NUMBER = 1;
  union Table {
    Address rows[WARP];
    struct { f64 left[16][32], right[8][32]; };
  };
  Table tables[MAX_THREADS / WARP][2];
  bool turns[MAX_THREADS];

  void reset(int threads) { __builtin_memset(turns, 0, threads); }
  Table& next() { return tables[thread_index() / WARP][turns[thread_index()] ^= true]; }
};

// An element as a tensor core reads it. It ignores the low bits of an f32.
template <class D>
KL_FN auto operand_value(D element) {
  if constexpr (IS_SAME<D, f32>) return bit_cast<f32>(bit_cast<u32>(element) & ~0x1fffu);
  else return widen(element);
}

// Integers wrap.
template <class Sum>
KL_FN Sum accumulated(Sum sum, f64 products) {
  if constexpr (IS_FLOAT<Sum>) return Sum(sum + products);
  else return Sum(u32(sum) + u32(i64(products)));
}

inline const Address* share_rows(Address row) {
  auto& table = state_of<TensorCores>().next();
  shared_bytes(row, 16, 16);
  table.rows[thread_index() % WARP] = row;
  sync_warp();
  return table.rows;
}

// Where a lane's 16-bit element i of the four matrices is.
template <bool TRANSPOSED>
Address place_of_half(const Address* rows, int i) {
  const int g = thread_index() % WARP / 4, q = i / 2, pair = 2 * (thread_index() % 4) + i % 2;
  return TRANSPOSED ? rows[8 * q + pair] + 2 * g : rows[8 * q + g] + 2 * pair;
}

}  // namespace emulator

template <bool TRANSPOSED>
__attribute__((noinline)) Vec<u32, 4> load_matrices(Address row) {
  const Address* rows = emulator::share_rows(row);
  Vec<u16, 8> halves;
  for (int i = 0; i < 8; ++i)
    halves.at[i] = *reinterpret_cast<u16*>(emulator::block->shared + emulator::place_of_half<TRANSPOSED>(rows, i));
  sync_warp();  // on the GPU every lane has read before any goes on
  return bit_cast<Vec<u32, 4>>(halves);
}

template <bool TRANSPOSED>
__attribute__((noinline)) void store_matrices(Address row, const Vec<u32, 4>& words) {
  const Address* rows = emulator::share_rows(row);
  const auto halves = bit_cast<Vec<Vec<u16, 1>, 8>>(words);
  for (int i = 0; i < 8; ++i) store_shared(emulator::place_of_half<TRANSPOSED>(rows, i), halves.at[i]);
}

template <class Left, class Right, class Sum>
__attribute__((noinline))
void multiply_fragments(Vec<Sum, 4>& sums, const Vec<u32, 4>& left, const Vec<u32, 2>& right) {
  constexpr int DEPTH = 32 / sizeof(Left), HELD = DEPTH / 4, RUN = HELD > 1 ? HELD / 2 : 1;
  const int g = thread_index() % WARP / 4, t = thread_index() % 4;
  const auto rows = bit_cast<Vec<Left, 2 * HELD>>(left);
  const auto column = bit_cast<Vec<Right, HELD>>(right);
  auto& table = emulator::state_of<emulator::TensorCores>().next();
  for (int i = 0; i < HELD; ++i) {
    const int half = i / RUN, k = (4 * half + t) * RUN + i % RUN;
    for (int h = 0; h < 2; ++h)
      table.left[g + 8 * h][k] = emulator::operand_value(rows.at[(2 * half + h) * RUN + i % RUN]);
    table.right[g][k] = emulator::operand_value(column.at[i]);
  }
  sync_warp();
  for (int q = 0; q < 4; ++q) {
    f64 products = 0;
    for (int k = 0; k < DEPTH; ++k) products += table.left[g + q / 2 * 8][k] * table.right[2 * t + q % 2][k];
    sums.at[q] = emulator::accumulated(sums.at[q], products);
  }
}

// Ties go away from zero.
KL_FN u32 round_to_tf32(u32 bits) { return (bits << 1) > 0xff000000 ? 0x7fffe000 : (bits + 0x1000) & ~0x1fffu; }

inline u32 pick_bytes(u32 low, u32 high, u32 picks) {
  u32 word = 0;
  for (int i = 0; i < 4; ++i) word |= u32(u8((u64(high) << 32 | low) >> 8 * (picks >> 4 * i & 7))) << 8 * i;
  return word;
}

KL_FN u32 mask_and_flip(u32 word, u32 mask, u32 flips) { return (word & mask) ^ flips; }

template <class D>
__attribute__((noinline)) u32 pair_multiply_add(u32 a, u32 b, u32 c) {
  Vec<D, 2> pair;
  for (int i = 0; i < 2; ++i) {
    const auto half = [i](u32 word) { return f64(widen(bit_cast<Vec<D, 2>>(word).at[i])); };
    pair.at[i] = convert<D>(half(a) * half(b) + half(c));
  }
  return bit_cast<u32>(pair);
}

inline u32 e4m3_pair_to_f16(u16 codes) {
  const auto pair = bit_cast<Vec<f8e4m3, 2>>(codes);
  return bit_cast<u32>(Codec<f16>::encode_pair(widen(pair.at[0]), widen(pair.at[1])));
}

}  // namespace kl
