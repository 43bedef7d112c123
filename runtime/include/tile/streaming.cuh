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
  static constexpr bool IS_PACKED = !IS_SAME<typename Left::Codes, Unpacked>;
  // SPAN neighbours along the depth share a scale. The four lanes of a row each hold some of a box's scales.
  static constexpr int SPAN = Left::LINE, SCALES = BOX_DEPTH / SPAN, HELD = (SCALES + 3) / 4;

  using Sums = Vec<f32, 4>[RUNS];
  using Columns = Vec<Vec<u32, 2>, 2>[GROUPS][RUNS];
  using Rows = Vec<u32, (BITS + 3) / 4>[GROUPS][2];
  using Scales = typename Left::Scale[2][HELD];

  const Arguments<Config>& a;
  const Work work = a.work(i32(block_index()));
  const Window<Config, Left> rows{a, work};
  const Window<Config, Right> columns{a, work};
  const Address shared = dynamic_shared<Config::SHARED_BYTES>();
  const u32 warp = uniform_warp(), lane = thread_index() % WARP, first = warp * BOX_DEPTH;
  const Address ring = shared + Left::OFFSET + warp * STAGES * Left::PITCH;

  static KL_FN void run(const Arguments<Config>& a) { Streaming{a}.stream(); }

  KL_FN void stream() const {
    await_previous_kernel();
    KL_UNROLL for (int box = 0; box < STAGES; ++box) request(box, 0, box);
    Scales scales[SLABS];
    KL_UNROLL for (int slab = 0; slab < SLABS; ++slab) read_scales(scales[slab], 0, slab);

    Sums sums[SLABS] = {};
    u32 stage = 0;
    KL_ROLLED for (i32 step = 0; step < a.steps && i32(first) < a.depth_from(work, step); ++step) {
      Columns held;
      read_columns(held, step);
      KL_UNROLL for (int slab = 0; slab < SLABS; ++slab) {
        await_copies<STAGES - 1>();
        sync_warp();  // the box is full
        Rows codes;
        read_box(codes, ring + stage * Left::PITCH);
        sync_warp();  // the box has been read
        request(stage, step, slab + STAGES);
        multiply(sums[slab], codes, scales[slab], held);
        if (step + 1 < a.steps) read_scales(scales[slab], step + 1, slab);
        stage = stage + 1 == STAGES ? 0 : stage + 1;
      }
    }
    await_copies<0>();
    finish(sums);
  }

  // Starts copying the box that is some boxes on from a step's first.
  KL_FN void request(u32 stage, i32 step, int boxes) const {
    step += boxes / SLABS;
    if (step < a.steps)
      KL_UNROLL for (int job = 0; job < 16 * BOX_LINES / WARP; ++job) {
        const Spot spot = Left::Storage::of_line(lane + job * WARP);
        const u32 row = boxes % SLABS * 16 + spot.slice, along = first + spot.byte * 8 / BITS;
        const auto* from = rows.array + (rows.offset(step, row, along) >> PACKING<typename Left::Source::Element> / 2);
        copy_async(ring + stage * Left::PITCH + Left::Storage::offset(spot), from, rows.inside(step, row, along) > 0 ? 16 : 0);
      }
    commit_copies();
  }

  KL_FN void read_scales(Scales& scales, i32 step, int slab) const {
    if constexpr (IS_PACKED)
      KL_UNROLL for (int i = 0; i < 2 * HELD; ++i) {
        const i32 along = step * Config::DEPTH + first + (i / 2 * 4 + lane % 4) % SCALES * SPAN;
        scales[i % 2][i / 2] = stored_scale<Left>(a, rows.outer + 16 * slab + i % 2 * 8 + lane / 4, rows.depth + along);
      }
  }

  KL_FN void read_columns(Columns& held, i32 step) const {
    KL_UNROLL for (int group = 0; group < GROUPS; ++group)
      KL_UNROLL for (int j = 0; j < RUNS; ++j) {
        const u32 column = 8 * j + lane / 4, along = first + 32 * group + lane % 4 * 8;
        Vec<D, 8> eight{};
        if (columns.inside(step, column, along) > 0) load_vector(eight, columns.array + columns.offset(step, column, along));
        held[group][j] = bit_cast<Vec<Vec<u32, 2>, 2>>(Codes::in_their_order(bit_cast<Vec<u32, 4>>(eight)));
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
          const u32 own = bit_cast<u32>(scale_value(scales[h][32 * start / SPAN / 4]));
          const u32 holder = lane / 4 * 4 + (32 * start + (SCALES_SUMS ? 0 : lane % 4 * 8)) / SPAN % 4;
          scale[h] = bit_cast<f32>(SCALES == 1 ? own : shuffle_word(own, holder));
        }
      Sums unscaled = {};
      KL_UNROLL for (int half = 2 * start; half < 2 * (start + SPANNED); ++half) {
        Vec<u32, 4> fragment;
        KL_UNROLL for (int q = 0; q < 4; ++q) {
          fragment.at[q] = Codes::pair(codes[half / 2][q % 2], half % 2 * 2 + q / 2);
          if constexpr (IS_PACKED && !SCALES_SUMS) fragment.at[q] = scaled_pair<Codes, D>(fragment.at[q], scale[q % 2]);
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

    const Epilogue<Config, Body> epilogue{a, work};
    KL_UNROLL for (u32 start = 0; start < Config::ROWS * Config::COLUMNS; start += Config::THREADS) {
      const u32 row = (start + thread_index()) % Config::ROWS, column = (start + thread_index()) / Config::ROWS;
      if (column >= Config::COLUMNS || !epilogue.is_inside(row, column)) continue;
      const auto operands = epilogue.template read<1>(row, column);
      Vec<f32, 1> total{}, part;
      KL_UNROLL for (int owner = 0; owner < WARPS; ++owner) load_shared(part, place(owner, row, column)), total.at[0] += part.at[0];
      if constexpr (SPAN >= 32) total.at[0] *= Codes::UNIT;
      epilogue.write(row, column, operands, total);
    }
  }
};

}  // namespace kl::contract
