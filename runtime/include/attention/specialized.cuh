// Hopper's pipeline. One thread draws work and asks the copy engine for it; each group of four warps has 64 of a
// tile's rows. While one group weighs its scores, the others keep the tensor cores busy.
//
// A step multiplies a block's keys and the previous block's values, so a stage holds those two. A tile takes one more
// stage than it has blocks.
#pragma once
#include "attention/results.cuh"
#include "target/mma.cuh"
#include "target/wgmma.cuh"
#include "tile/boxes.cuh"
#include "tile/ring.cuh"

namespace kl::attention {

template <class Config, class Body>
struct Specialized {
  using Element = typename Config::Element;
  using Queries = typename Config::Queries;
  using Keys = typename Config::Keys;
  using Values = typename Config::Values;
  using Scores = Fragments<1, Config::KEYS>;
  static constexpr int KEYS = Config::KEYS, GROUPS = Config::ROWS / 64, WARPS = 4 * GROUPS;

  struct Rings {
    Ring<Queries::STAGES, Config::BARRIERS> tiles;
    Ring<Keys::STAGES, decltype(tiles)::END> blocks;

    template <class Side>
    KL_FN Address stage() const {
      return tiles.shared + Side::OFFSET + (IS_SAME<Side, Queries> ? tiles.number : blocks.number) * Side::PITCH;
    }

    // It is passed on with its queries.
    KL_FN Address work() const { return tiles.shared + Config::SCRATCH + tiles.number * sizeof(Work); }
  };

  static KL_FN void run(const Arguments<Config>& a) {
    const Address shared = dynamic_shared<Config::SHARED_BYTES>();
    const Rings rings{{shared}, {shared}};
    const u32 warp = uniform_warp();
    if (warp == 0 && elect_lane()) rings.tiles.open(1, WARPS), rings.blocks.open(1, WARPS), Mbarrier::publish_opened();
    if (warp == 1 && elect_lane())
      KL_UNROLL for (const TensorMap& map : a.maps) map.prefetch();
    sync_block();  // the barriers are open
    // Lengths may not have been written yet, and splits were measured to lose by it.
    if constexpr (!Arguments<Config>::HAS_LENGTHS && !Config::IS_SPLIT)
      if (warp == 1 && elect_lane()) prefetch(a, a.work(i32(block_index())));
    await_previous_kernel();

    if (warp >= WARPS) {
      if constexpr (Config::LOADING_REGISTERS > 0) limit_registers<Config::LOADING_REGISTERS, false>();
      if (warp == WARPS && elect_lane()) load(a, rings);
    } else {
      if constexpr (Config::LOADING_REGISTERS > 0) limit_registers<Config::COMPUTING_REGISTERS, true>();
      compute(a, rings, warp);
    }
  }

 private:
  using Words = Vec<u32, sizeof(Work) / 4>;
  template <class Side> static constexpr int BYTES = Side::BOXES * Side::SLICES * Side::Storage::WIDTH;

  // A Side's boxes, from `position` on. A map has one element along a dimension that is broadcast.
  template <class Side, class Visit>
  static KL_FN void for_boxes(const Arguments<Config>& a, const Work& work, i32 position, Visit visit) {
    constexpr int MAP = IS_SAME<Side, Queries> ? 0 : IS_SAME<Side, Keys> ? 1 : 2;
    const i64* const step = a.stride[a.Q + MAP];
    const i32 head = step[HEAD] ? a.group.divide(work.head) : 0, batch = step[BATCH] ? work.batch : 0;
    KL_UNROLL for (int box = 0; box < Side::BOXES; ++box) {
      const i32 column = box * Side::Storage::WIDTH / 2;
      visit(a.maps[MAP], Vec<i32, 4>{column, MAP ? position : work.head, MAP ? head : position, batch}, box);
    }
  }

  template <class Side>
  static KL_FN void fill(const Arguments<Config>& a, const Work& work, i32 position, const Rings& rings, Mbarrier full) {
    for_boxes<Side>(a, work, position, [&](const TensorMap& map, Vec<i32, 4> corner, int box) KL_LAMBDA {
      load_box_4d<Side::IS_STREAMED>(rings.template stage<Side>() + box * Side::Storage::BOX_BYTES, map, corner, full);
    });
  }

  // While the previous kernel ends, the first block comes as far as L2. Asking for more makes it later.
  static KL_FN void prefetch(const Arguments<Config>& a, const Work& work) {
    const auto fetch = [](const TensorMap& map, Vec<i32, 4> corner, int) KL_LAMBDA { prefetch_box_4d(map, corner); };
    for_boxes<Queries>(a, work, work.query, fetch);
    if (work.key > work.stop) for_boxes<Keys>(a, work, work.key, fetch), for_boxes<Values>(a, work, work.key, fetch);
  }

  static KL_FN void load(const Arguments<Config>& a, Rings rings) {
    KL_ROLLED for (i32 item = i32(block_index()); item < a.items; item = next_item(a, item)) {
      const Work work = a.work(item);
      rings.tiles.await_empty();
      store_shared(rings.work(), bit_cast<Words>(work));
      rings.tiles.full().arrive_expecting(BYTES<Queries>);
      fill<Queries>(a, work, work.query, rings, rings.tiles.full());
      rings.tiles.advance();

      KL_ROLLED for (i32 key = work.key; key >= work.stop; key -= KEYS, rings.blocks.advance()) {
        const bool has_keys = key > work.stop, has_values = key < work.key;
        rings.blocks.await_empty();
        rings.blocks.full().arrive_expecting(has_keys * BYTES<Keys> + has_values * BYTES<Values>);
        if (has_keys) fill<Keys>(a, work, key, rings, rings.blocks.full());
        if (has_values) fill<Values>(a, work, key + KEYS, rings, rings.blocks.full());
      }
    }
    rings.tiles.await_empty();
    store_shared(rings.work(), Words{});
    rings.tiles.full().arrive();
  }

  // Tiles differ in length, in ways that only the device may know, so they are drawn. Without a counter there are at
  // most two for each block, and the one with the longest takes the shortest.
  static KL_FN i32 next_item(const Arguments<Config>& a, i32 item) {
    u32* const counter = a.slots[a.COUNTER].template as_pointer<u32>();
    if (counter) return a.workers + take_global_ticket(counter);
    return item < a.workers ? 2 * a.workers - 1 - item : a.items;
  }

  // Only the lane that hands the stage back reads it, as racecheck asks. The shuffles make it uniform for the compiler.
  static KL_FN Work next_work(const Rings& rings) {
    rings.tiles.await_full();
    Words words{};
    if (thread_index() % WARP == 0) load_shared(words, rings.work());
    KL_UNROLL for (u32& word : words.at) word = shuffle_word(word, 0);
    return bit_cast<Work>(words);
  }

  template <class Ring>
  static KL_FN void hand_back(Ring& ring) {
    sync_warp();
    if (elect_lane()) ring.empty().arrive();
    ring.advance();
  }

  // A warp's part of a tile.
  struct Rows {
    Rings& rings;
    u32 top;  // of its group
    Masking<Config, Body, 1> masking;
    Softmax<Config, 1> softmax;
    Factors<Element, 1, Config::DEPTH> queries;  // only if it HOLDS_QUERIES
    Factors<Element, 1, KEYS> weights;
    Fragments<1, Config::VALUES> sums;

    KL_FN Rows(const Arguments<Config>& a, const Work& work, Rings& rings, u32 top, u32 warp)
        : rings(rings), top(top), masking{a, work, top + warp % 4 * 16, a.sight(work, top, 64)}, softmax(a) {}

    // Into registers, which frees their stage for the next tile's.
    KL_FN void take_queries() {
      const u32 lane = u32(thread_index()) % WARP;
      KL_UNROLL for (u32 byte = 0; byte < 2 * Config::DEPTH; byte += 32) {
        const u32 offset = Queries::Storage::offset({masking.first_row + lane % 16, byte + lane / 16 * 16});
        queries.at[0][byte / 32] = load_matrices<false>(rings.template stage<Queries>() + offset);
      }
      publish_shared(), hand_back(rings.tiles);
    }

    // One block's weights, and the previous block's values.
    template <bool IS_FIRST>
    KL_FN void step(i32 key, bool adds) {
      Scores scores;
      const auto operands = masking.read(key);
      rings.blocks.await_full();
      start_scores(scores);
      if constexpr (!IS_FIRST) start_sums(adds);

      await_products<!IS_FIRST>(), pin(scores.slab[0]);
      masking.apply(scores, operands, key);
      const auto rise = softmax.foresee(scores);
      if constexpr (!IS_FIRST) await_products<0>(), pin(sums.slab[0]);
      hand_back(rings.blocks);
      softmax.template absorb<IS_FIRST>(scores, rise, weights, sums);
    }

    KL_FN void last_step(bool adds) {
      rings.blocks.await_full();
      start_sums(adds);
      await_products<0>(), pin(sums.slab[0]);
      hand_back(rings.blocks);
    }

    KL_FN void start_scores(Scores& scores) const {
      using Left = typename Queries::Storage;
      using Right = typename Keys::Storage;
      const Descriptor left = Descriptor::of<Left::WIDTH, 0>(rings.template stage<Queries>() + top * Left::WIDTH);
      const Descriptor right = Descriptor::of<Right::WIDTH, 0>(rings.template stage<Keys>());
      begin_products();
      KL_UNROLL for (u32 byte = 0; byte < 2 * Config::DEPTH; byte += 32) {
        const Descriptor rows = left + Left::plain_offset({0, byte}), keys = right + Right::plain_offset({0, byte});
        if constexpr (!Config::HOLDS_QUERIES)
          multiply_matrices<Element, Element, false, false>(scores.slab[0], rows, keys, byte);
        else
          multiply_held<Element, false>(scores.slab[0], queries.at[0][byte / 32], keys, byte);
      }
      commit_products();
    }

    KL_FN void start_sums(bool adds) {
      using Right = typename Values::Storage;
      const Descriptor right = Descriptor::of<Right::WIDTH, Right::BOX_BYTES>(rings.template stage<Values>());
      begin_products();
      KL_UNROLL for (u32 key = 0; key < KEYS; key += 16)
        multiply_held<Element, true>(sums.slab[0], weights.at[0][key / 16], right + Right::plain_offset({key, 0}),
                                     adds || key);
      commit_products();
    }
  };

  static KL_FN void compute(const Arguments<Config>& a, Rings rings, u32 warp) {
    const auto pass_over = [&]() KL_LAMBDA { rings.blocks.await_full(), hand_back(rings.blocks); };
    u32 top = warp / 4 * 64;
    KL_ROLLED for (Work work = next_work(rings); work.queries; work = next_work(rings)) {
      top = 64 * (GROUPS - 1) - top;  // groups take turns at the last rows, which see the most
      Rows rows(a, work, rings, top, warp);
      if constexpr (Config::HOLDS_QUERIES) rows.take_queries();
      const Span seen = rows.masking.sight.by_any;
      const i32 stop = larger(work.stop, seen.from - KEYS);

      i32 key = work.key;
      KL_ROLLED for (; key > work.stop && key >= seen.to; key -= KEYS) pass_over();
      if (key > stop) {
        bool adds = false;
        rows.template step<true>(key, adds);
        KL_ROLLED for (key -= KEYS; key > stop; key -= KEYS, adds = true) rows.template step<false>(key, adds);
        if constexpr (!Config::HOLDS_QUERIES) hand_back(rings.tiles);
        rows.last_step(adds), key -= KEYS;
      } else {
        if constexpr (!Config::HOLDS_QUERIES) hand_back(rings.tiles);
        rows.sums = {};
      }
      Results<Config, 1>::store(a, work, rows.masking.first_row, rows.softmax, rows.sums);
      sync_warp();  // or ptxas takes the loop for divergent, and keeps nothing in uniform registers
      KL_ROLLED for (; key >= work.stop; key -= KEYS) pass_over();
    }
  }
};

}  // namespace kl::attention
