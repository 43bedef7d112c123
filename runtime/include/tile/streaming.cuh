// The pipeline for a few columns, where all that counts is how fast the left input can be read.
//
// The warps split the depth, and need no barrier until they add up their sums. A warp keeps its part of the right
// input in registers while the tile's rows pass through a ring of its own, in boxes of 16 rows. A lane takes eight
// neighbours of every 32 along the depth: tensor cores do not care about the order, if both inputs have the same.
#pragma once
#include "tile/code_pairs.cuh"
#include "tile/epilogue.cuh"
#include "tile/loaders.cuh"

namespace kl::contract {

template <class Config, class Body>
struct Streaming {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using D = typename Right::Element;
  using Codes = CodePairs<typename Left::Codes, D>;
  using Work = typename Arguments<Config>::Work;
  static constexpr int WARPS = Config::THREADS / WARP, STAGES = Config::STAGES, BITS = Codes::BITS;
  static constexpr int BOX_DEPTH = Config::DEPTH / WARPS, GROUPS = BOX_DEPTH / 32, BOX_LINES = BOX_DEPTH * BITS / 128;
  static constexpr int SLABS = Config::ROWS / 16, RUNS = Config::COLUMNS / 8;
  static constexpr int PER_BYTE = PACKING<typename Left::Source::Element>;
  static constexpr int PREFETCHED = 2;  // boxes for each warp; with 4, a call is up to 9% slower
  static constexpr bool IS_PACKED = !IS_SAME<typename Left::Codes, Unpacked>;
  // SPAN neighbours along the depth share a scale. The four lanes with two rows of a box hold their scales in turn.
  static constexpr int SPAN = Left::LINE, SCALES = BOX_DEPTH / SPAN, HELD = (SCALES + 1) / 2;

  using Sums = Vec<f32, 4>[RUNS];
  using Columns = Vec<Vec<u32, 2>, 2>[GROUPS][RUNS];
  using Rows = Vec<u32, (BITS + 3) / 4>[GROUPS][2];
  using Scales = typename Left::Scale[HELD];

  const Arguments<Config>& a;
  const Work work = a.work(i32(block_index()));
  const Window<Config, Left> rows{a, work};
  const Window<Config, Right> columns{a, work};
  const Address shared = dynamic_shared<Config::SHARED_BYTES>();
  const u32 warp = uniform_warp(), lane = thread_index() % WARP, first = warp * BOX_DEPTH;
  const Address ring = shared + Left::OFFSET + warp * STAGES * Left::PITCH;

  // Asks for a warp's boxes, one after another. Only a pointer moves on, or every line's would keep its registers.
  struct Requests {
    static constexpr int ROWS_AT_ONCE = WARP / BOX_LINES;
    const Window<Config, Left>& rows;
    const Spot spot;
    const u32 along;
    const i64 pitch = rows.stride(ROW) * (BITS == 16 ? 2 : 1) >> PER_BYTE / 2;
    const u8* from = reinterpret_cast<const u8*>(rows.array + (rows.offset(0, spot.slice, along) >> PER_BYTE / 2));
    i32 step = -1, rows_left = 0;

    KL_FN void next(Address stage, int slab) {
      if (slab == 0) {
        const bool is_inside = ++step < rows.a.steps && rows.inside(step, 0, along) > 0;
        rows_left = is_inside ? rows.a.extent[ROW] - rows.outer - spot.slice : 0;
      }
      KL_UNROLL for (int row = 0; row < 16; row += ROWS_AT_ONCE, from += ROWS_AT_ONCE * pitch) {
        const Address to = stage + Left::Storage::offset({spot.slice + row, spot.byte});
        copy_async(to, from, 16 * slab + row < rows_left ? 16 : 0);
      }
      if (slab == SLABS - 1) from += Config::DEPTH * BITS / 8 - Config::ROWS * pitch;
      commit_copies();
    }
  };

  static KL_FN void run(const Arguments<Config>& a) { Streaming{a}.stream(); }

  KL_FN void stream() const {
    const Spot spot = Left::Storage::of_line(lane);
    Requests requests{rows, spot, first + spot.byte * 8 / BITS};
    prefetch_rows(), prefetch_columns();
    await_previous_kernel();
    KL_UNROLL for (int box = 0; box < STAGES; ++box) requests.next(ring + box * Left::PITCH, box % SLABS);

    Sums sums[SLABS] = {};
    Address stage = ring;
    const i32 steps = lesser(a.steps, (a.depth_from(work, 0) - i32(first) + Config::DEPTH - 1) / Config::DEPTH);
    KL_ROLLED for (i32 step = 0; step < steps; ++step) {
      Columns held;
      Scales scales[SLABS];
      read_columns(held, step);
      KL_UNROLL for (int slab = 0; slab < SLABS; ++slab) read_scales(scales[slab], step, slab);
      KL_UNROLL for (int slab = 0; slab < SLABS; ++slab) {
        await_copies<STAGES - 1>();
        sync_warp();  // the box is full
        Rows codes;
        read_box(codes, stage);
        sync_warp();  // the box has been read
        requests.next(stage, (slab + STAGES) % SLABS);
        multiply(sums[slab], codes, scales[slab], held);
        stage = stage == ring + (STAGES - 1) * Left::PITCH ? ring : stage + Left::PITCH;
      }
    }
    await_copies<0>();
    finish(sums);
  }

  // Memory is idle while the previous kernel ends, so the first boxes can make their way to L2.
  KL_FN void prefetch_rows() const {
    constexpr int PER_ROW = (BOX_LINES + 7) / 8;  // cache lines
    KL_UNROLL for (int start = 0; start < PREFETCHED * 16 * PER_ROW; start += WARP) {
      const u32 line = start + lane, box = line / (16 * PER_ROW), step = box / SLABS;
      const u32 row = box % SLABS * 16 + line / PER_ROW % 16, along = first + line % PER_ROW * (1024 / BITS);
      if (step < a.steps && rows.inside(step, row, along) > 0)
        prefetch_to_l2(rows.array + (rows.offset(step, row, along) >> PER_BYTE / 2));
    }
    if constexpr (IS_PACKED) {
      const u32 along = rows.depth + thread_index() % 4 * SPAN * (32 / sizeof(typename Left::Scale));
      KL_UNROLL for (int start = 0; start < Config::ROWS; start += Config::THREADS / 4)
        if (const u32 row = start + thread_index() / 4; row < Config::ROWS)
          prefetch_to_l2(&stored_scale<Left>(a, rows.outer + row, along));
    }
  }

  // Nothing hides the wait for a step's columns, so the first blocks ask for all of them, a cache line to a thread.
  KL_FN void prefetch_columns() const {
    const u32 line = u32(rows.outer) / Config::ROWS * Config::THREADS + thread_index();
    const u32 column = line % Config::COLUMNS, along = line / Config::COLUMNS * 64;
    if (along / Config::DEPTH < u32(a.steps) && columns.inside(0, column, along) > 0)
      prefetch_to_l2(columns.array + columns.offset(0, column, along));
  }

  KL_FN void read_scales(Scales& scales, i32 step, int slab) const {
    if constexpr (IS_PACKED)
      KL_UNROLL for (int i = 0; i < HELD; ++i) {
        const i32 along = step * Config::DEPTH + first + (2 * i + lane % 4 / 2) % SCALES * SPAN;
        scales[i] = stored_scale<Left>(a, rows.outer + 16 * slab + lane % 2 * 8 + lane / 4, rows.depth + along);
      }
  }

  KL_FN void read_columns(Columns& held, i32 step) const {
    KL_UNROLL for (int j = 0; j < RUNS; ++j) {
      const u32 column = 8 * j + lane / 4, along = first + lane % 4 * 8;
      const u32* const from = reinterpret_cast<const u32*>(columns.array + columns.offset(step, column, along));
      const i32 inside = columns.inside(step, column, along);
      KL_UNROLL for (int group = 0; group < GROUPS; ++group) {
        Vec<u32, 4> eight{};
        if (32 * group < inside) load_vector(eight, from + 16 * group);
        held[group][j] = bit_cast<Vec<Vec<u32, 2>, 2>>(Codes::in_their_order(eight));
      }
    }
  }

  KL_FN void read_box(Rows& codes, Address box) const {
    if constexpr (BITS == 4) {
      KL_UNROLL for (int group = 0; group < GROUPS; group += 2) {
        const auto words = load_matrices<false>(box + Left::Storage::offset({lane % 16, (group + lane / 16) * 16}));
        KL_UNROLL for (int q = 0; q < 4; ++q) codes[group + q / 2][q % 2] = {words.at[q]};
      }
    } else {
      KL_UNROLL for (int i = 0; i < 2 * GROUPS; ++i) {
        const Address place = box + Left::Storage::offset({lane / 4 + i % 2 * 8, (i / 2 * 4 + lane % 4) * BITS});
        Vec<u8, BITS> eight;
        load_shared(eight, place);
        if constexpr (BITS == 2) codes[i / 2][i % 2] = {bit_cast<u16>(eight)};
        else codes[i / 2][i % 2] = bit_cast<Vec<u32, BITS / 4>>(eight);
      }
    }
  }

  // Where a scale spans whole products it multiplies their sum. Otherwise it must multiply each code.
  KL_FN void multiply(Sums& sums, const Rows& codes, const Scales& scales, const Columns& held) const {
    constexpr bool SCALES_SUMS = IS_PACKED && SPAN >= 32;
    constexpr int SPANNED = SCALES_SUMS ? SPAN / 32 : 1;
    KL_UNROLL for (int start = 0; start < GROUPS; start += SPANNED) {
      f32 scale[2];
      if constexpr (IS_PACKED)
        KL_UNROLL for (int h = 0; h < 2; ++h) {
          const u32 own = bit_cast<u32>(scale_value(scales[32 * start / SPAN / 2]));
          const u32 holder = lane / 4 * 4 + (32 * start + (SCALES_SUMS ? 0 : lane % 4 * 8)) / SPAN % 2 * 2 + h;
          scale[h] = bit_cast<f32>(shuffle_word(own, holder));
        }
      Sums unscaled = {};
      KL_UNROLL for (int half = 2 * start; half < 2 * (start + SPANNED); ++half) {
        Vec<u32, 4> fragment;
        KL_UNROLL for (int q = 0; q < 4; ++q) {
          fragment.at[q] = Codes::pair(codes[half / 2][q % 2], half % 2 * 2 + q / 2);
          if constexpr (IS_PACKED && !SCALES_SUMS)
            fragment.at[q] = scaled_pair<Left, Codes, D>(fragment.at[q], scale[q % 2]);
        }
        KL_UNROLL for (int j = 0; j < RUNS; ++j)
          multiply_fragments<D, D>(SCALES_SUMS ? unscaled[j] : sums[j], fragment, held[half / 2][j].at[half % 2]);
      }
      if constexpr (SCALES_SUMS)
        KL_UNROLL for (int i = 0; i < 4 * RUNS; ++i)
          sums[i / 4].at[i % 4] = multiply_add(unscaled[i / 4].at[i % 4], scale[i % 4 / 2], sums[i / 4].at[i % 4]);
    }
  }

  // The warps' sums meet where their rings were, and are added in a fixed order.
  KL_FN void finish(const Sums (&sums)[SLABS]) const {
    const auto place = [&](u32 owner, u32 row, u32 column) KL_LAMBDA {
      return shared + ((owner * Config::COLUMNS + column) * (Config::ROWS + 4) + row) * 4;
    };
    sync_block();  // every ring has been read
    KL_UNROLL for (int slab = 0; slab < SLABS; ++slab)
      KL_UNROLL for (int i = 0; i < 4 * RUNS; ++i) {
        const u32 row = 16 * slab + i % 4 / 2 * 8 + lane / 4, column = i / 4 * 8 + lane % 4 * 2 + i % 2;
        store_shared(place(warp, row, column), Vec<f32, 1>{sums[slab][i / 4].at[i % 4]});
      }
    sync_block();  // every warp's sums are there

    KL_UNROLL for (u32 start = 0; start < Config::ROWS * Config::COLUMNS; start += 4 * Config::THREADS) {
      const u32 cell = start + 4 * thread_index(), row = cell % Config::ROWS, column = cell / Config::ROWS;
      const auto own = Epilogue<Config, Body>{a, work}.from(row, column);
      if (column >= Config::COLUMNS || !own.is_inside(0, 0)) continue;
      typename decltype(own)::template Operands<1> operands[4];
      KL_UNROLL for (int i = 0; i < 4; ++i) operands[i] = own.template read<1>(i, 0);
      Vec<f32, 4> total{}, part;
      KL_UNROLL for (int owner = 0; owner < WARPS; ++owner) {
        load_shared(part, place(owner, row, column));
        KL_UNROLL for (int i = 0; i < 4; ++i) total.at[i] += part.at[i];
      }
      KL_UNROLL for (int i = 0; i < 4; ++i)
        own.write(i, 0, operands[i], Vec<f32, 1>{total.at[i] * (SPAN >= 32 ? Codes::UNIT : 1)});
    }
  }
};

}  // namespace kl::contract
