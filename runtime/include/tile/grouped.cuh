// The pipeline for windows over groups of a few channels, where a tile of one group would take only a few bytes of
// each cache line, and take them again for every tap.
//
// A block has several neighbouring groups. Patches of their pixels pass through a ring, each with all that its results'
// windows read, so a tap is just a distance in a stage. A warp keeps its groups' weights in registers throughout, and
// takes a patch's results in slabs of 16. patterns/contract/patches.py works out the numbers.
#pragma once
#include "target/mma.cuh"
#include "tile/boxes.cuh"
#include "tile/codes.cuh"
#include "tile/epilogue.cuh"

namespace kl::contract {

// The dimensions are the projected ones, innermost first, and then the images. Distances in a stage are in bytes.
template <int TAPS_, int... STRIDES>
struct Patches {
  static constexpr int TAPS = TAPS_, RANK = sizeof...(STRIDES);
  using Point = Vec<i32, RANK>;

  i64 pitch[RANK];                     // of the input
  Dimensions<i32, RANK, 1> grid;       // of patches, with the results from one to the next
  Dimensions<i32, RANK, 2> pixels;     // of a patch, with their distances, and the gaps that follow each stride
  Dimensions<i32, RANK, 1> results;    // of a patch, with their windows' distances
  i32 size[RANK], outputs[RANK], start[RANK];
  u32 sharers, patch_count;
  i32 pixel_count, result_count;
  i32 taps[TAPS];  // from the start of a window

  static KL_FN u32 stride(int d) {
    constexpr u32 strides[] = {STRIDES...};
    return strides[d];
  }

  KL_FN Point first_result(i32 patch) const {
    Point point = grid.locate(patch);
    KL_UNROLL for (int d = 0; d < RANK; ++d) point.at[d] *= grid.stride[0][d];
    return point;
  }
};

template <class Config, class Body>
struct Grouped {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using D = typename Left::Element;
  using Patches = typename Config::Unfolding;
  using Point = typename Patches::Point;
  using Tile = Epilogue<Config, Body>;
  static constexpr int RANK = Patches::RANK, STAGES = Config::STAGES, CHANNELS = Config::CHANNELS;
  // A bundle is a group, or the PARTS groups that share a line. It has DEEP lines of channels and WIDE runs of filters.
  static constexpr int PARTS = CHANNELS < 8 ? 8 / CHANNELS : 1, DEEP = CHANNELS * PARTS / 8;
  static constexpr int WIDE = Config::FILTERS * PARTS / 8, BUNDLES = Config::BUNDLES, RUNS = BUNDLES * WIDE;
  static constexpr int ACROSS = Config::COLUMNS / (8 * RUNS), DOWN = Config::THREADS / WARP / ACROSS;
  static constexpr int PIXEL_LINES = ACROSS * BUNDLES * DEEP, WINDOW_LINES = Patches::TAPS * DEEP;
  static constexpr int STEPS = (WINDOW_LINES + 1) / 2;
  static constexpr int RUN_BYTES = 16 * (WARP + 1);  // of a warp's scratch; the odd line spreads runs over the banks
  static_assert(RUNS <= 4, "each of a row's four lanes finishes one run");

  using Weights = Vec<u32, 2>[STEPS][RUNS];
  using Sums = Vec<f32, 4>[RUNS];

  const Arguments<Config>& a;
  const Patches& patches = a.unfolding;
  const typename Arguments<Config>::Work work = a.work(i32(block_index()));
  const Address shared = dynamic_shared<Config::SHARED_BYTES>();
  const u32 warp = uniform_warp(), lane = thread_index() % WARP;
  const u32 own_part = lane % 4 * PARTS / 4;  // of the channels that this lane loads, and of the sums that it gets
  const i32 first_column = warp % ACROSS * 8 * RUNS;

  static KL_FN void run(const Arguments<Config>& a) { Grouped{a}.convolve(); }

  // The work's row numbers the blocks that have the same groups. They take the patches in turn, so that neighbours are
  // copied at about the same time, and find in L2 what they share.
  KL_FN void convolve() const {
    const auto patch = [&](u32 turn) KL_LAMBDA { return work.origin[ROW] + turn * patches.sharers; };
    const auto stage = [&](u32 turn) KL_LAMBDA { return shared + Left::OFFSET + turn % STAGES * Left::PITCH; };
    const auto request = [&](u32 turn) KL_LAMBDA {
      if (patch(turn) < patches.patch_count) copy_patch(patch(turn), stage(turn));
      commit_copies();
    };
    await_previous_kernel();
    KL_ROLLED for (u32 turn = 0; turn < STAGES - 1; ++turn) request(turn);

    const Tile tile = Tile{a, work}.from(-work.origin[ROW], first_column);
    const Tile own = tile.from(0, lane % 4 < RUNS ? lane % 4 * 8 : a.extent[COLUMN] - tile.work.origin[COLUMN]);
    Weights weights;
    read_weights(weights, tile.from(0, lane / 4));
    auto of_columns = own.template read<8>(a.extent[ROW], 0);

    KL_ROLLED for (u32 turn = 0; patch(turn) < patches.patch_count; ++turn) {
      await_copies<STAGES - 2>();
      sync_block();  // this patch is in, and the last one has been read
      request(turn + STAGES - 1);
      if (!tile.has(COLUMN, 0)) continue;
      const Point corner = patches.first_result(patch(turn));
      KL_ROLLED for (i32 slab = warp / ACROSS * 16; slab < patches.result_count; slab += DOWN * 16) {
        const Result result = find_result(corner, slab + lane % 16);
        const i32 upper = shuffle_word(result.row, lane / 4), lower = shuffle_word(result.row, lane / 4 + 8);
        const auto above = own.template read<8>(upper, 0, &of_columns);
        const auto below = own.template read<8>(lower, 0, &of_columns);
        Sums sums;
        multiply(sums, stage(turn) + result.window + warp % ACROSS * BUNDLES * DEEP * 16, weights);
        const auto states = gather(sums);
        own.write(upper, 0, above, states.at[0]);
        own.write(lower, 0, below, states.at[1]);
      }
    }
    await_copies<0>();
  }

  // A thread takes the same line of several pixels. What lies outside the input becomes zeros.
  KL_FN void copy_patch(i32 patch, Address stage) const {
    constexpr int AT_ONCE = Config::THREADS / PIXEL_LINES, IN_FLIGHT = 3;
    const u32 line = u32(thread_index()) % PIXEL_LINES, first = u32(thread_index()) / PIXEL_LINES;
    if (first >= AT_ONCE) return;
    const i32 bundle = u32(work.origin[COLUMN]) / (8 * WIDE);
    const bool has_line = work.origin[COLUMN] + i32(line / DEEP * WIDE * 8) < a.extent[COLUMN];

    Point corner = patches.first_result(patch);
    i64 offset = a.batch_offset(Left::Source::SLOT, work) + (i64(bundle) * DEEP + line) * 8;
    KL_UNROLL for (int d = 0; d < RANK; ++d) {
      corner.at[d] = patches.start[d] + corner.at[d] * i32(Patches::stride(d));
      offset += corner.at[d] * patches.pitch[d];
    }
    const D* const from = settled(a.slots[Left::Source::SLOT].template as_pointer<D>() + offset);

    const auto copy = [&](i32 pixel) KL_LAMBDA {
      const Point point = patches.pixels.locate(pixel);
      Address to = stage + 16 * line;
      i32 further = 0;
      bool is_inside = has_line;
      KL_UNROLL for (int d = 0; d < RANK; ++d) {
        const u32 at = point.at[d];
        to += at * patches.pixels.stride[0][d];
        if (Patches::stride(d) > 1) to += at / Patches::stride(d) * patches.pixels.stride[1][d];
        further += point.at[d] * i32(patches.pitch[d]);
        is_inside &= corner.at[d] + at < u32(patches.size[d]);
      }
      copy_async(to, from + further, is_inside ? 16 : 0);
    };
    // Finding a pixel is one long chain of instructions, so several go side by side.
    i32 pixel = first;
    KL_ROLLED for (; pixel + (IN_FLIGHT - 1) * AT_ONCE < patches.pixel_count; pixel += IN_FLIGHT * AT_ONCE)
      KL_UNROLL for (int n = 0; n < IN_FLIGHT; ++n) copy(pixel + n * AT_ONCE);
    KL_ROLLED for (; pixel < patches.pixel_count; pixel += AT_ONCE) copy(pixel);
  }

  // Where groups share a line, each filter has zeros for the channels of the others.
  KL_FN void read_weights(Weights& weights, const Tile& filters) const {
    const bool is_own = lane / 4 * PARTS / 8 == own_part;
    KL_UNROLL for (int run = 0; run < RUNS; ++run) {
      const i64 offset = a.batch_offset(Right::Source::SLOT, work) + lane % 4 * 2 % CHANNELS +
                         (filters.work.origin[COLUMN] + 8 * run) * a.stride[Right::Source::SLOT][COLUMN];
      const D* const from = settled(a.slots[Right::Source::SLOT].template as_pointer<D>() + offset);
      KL_UNROLL for (int line = 0; line < 2 * STEPS; ++line) {
        Vec<D, 2> pair{};
        if (line < WINDOW_LINES) load_unbranched(is_own & filters.has(COLUMN, 8 * run), pair, from + line * 8 / PARTS);
        weights[line / 2][run].at[line % 2] = bit_cast<u32>(pair);
      }
    }
  }

  struct Result { u32 window, row; };

  // One that is not there has a row past the last, and some window of the patch.
  KL_FN Result find_result(const Point& corner, i32 number) const {
    const Point point = patches.results.locate(lesser(number, patches.result_count - 1));
    Result result{};
    bool is_there = number < patches.result_count;
    KL_UNROLL for (int d = RANK - 1; d >= 0; --d) {
      const i32 at = corner.at[d] + point.at[d];
      result.window += point.at[d] * patches.results.stride[0][d];
      result.row = result.row * patches.outputs[d] + at;
      is_there &= at < patches.outputs[d];
    }
    return {result.window, is_there ? result.row : a.extent[ROW]};
  }

  // A step takes two of a window's lines. A zero weight would not stop a NaN, so what it meets is made zero too: the
  // line after the last, and the other groups of a line.
  KL_FN void multiply(Sums& sums, Address window, const Weights& weights) const {
    const auto distance = [&](int line) KL_LAMBDA { return patches.taps[line / DEEP] + line % DEEP * 16; };
    Vec<f32, 4> parts[PARTS][RUNS] = {};
    KL_UNROLL for (int step = 0; step < STEPS; ++step) {
      const bool is_whole = 2 * step + 1 < WINDOW_LINES;
      const i32 first = distance(2 * step), second = distance(2 * step + is_whole);
      const Address lines = window + first + lane / 16 * (second - first);
      KL_UNROLL for (int bundle = 0; bundle < BUNDLES; ++bundle) {
        const Vec<u32, 4> loaded = load_matrices<false>(lines + bundle * DEEP * 16);
        KL_UNROLL for (int part = 0; part < PARTS; ++part) {
          Vec<u32, 4> kept;
          KL_UNROLL for (int q = 0; q < 4; ++q) kept.at[q] = part == own_part && (q < 2 || is_whole) ? loaded.at[q] : 0;
          KL_UNROLL for (int run = bundle * WIDE; run < (bundle + 1) * WIDE; ++run)
            multiply_fragments<D, D>(parts[part][run], kept, weights[step][run]);
        }
      }
    }
    KL_UNROLL for (int run = 0; run < RUNS; ++run)
      KL_UNROLL for (int part = 0; part < PARTS; ++part)
        KL_UNROLL for (int q = 0; q < 4; ++q)
          sums[run].at[q] = part == 0 || part == own_part ? parts[part][run].at[q] : sums[run].at[q];
  }

  // Four lanes have two columns of each run of two rows. They trade them for a whole run each, to write it at once.
  KL_FN Vec<Vec<f32, 8>, 2> gather(const Sums& sums) const {
    const Address scratch = shared + Config::SCRATCH + warp * RUNS * RUN_BYTES;
    sync_warp();  // the last slab's sums have been read
    KL_UNROLL for (int run = 0; run < RUNS; ++run) store_shared(scratch + run * RUN_BYTES + 16 * lane, sums[run]);
    sync_warp();  // these are all there
    Vec<Vec<f32, 8>, 2> states;
    KL_UNROLL for (int other = 0; other < 4; ++other) {
      Vec<f32, 4> theirs;
      load_shared(theirs, scratch + lesser<u32>(lane % 4, RUNS - 1) * RUN_BYTES + 16 * (lane / 4 * 4 + other));
      KL_UNROLL for (int q = 0; q < 4; ++q) states.at[q / 2].at[2 * other + q % 2] = theirs.at[q];
    }
    return states;
  }
};

}  // namespace kl::contract
