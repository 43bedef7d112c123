// Hopper's pipeline. One thread draws work and asks the copy engine for it; each group of four warps has 64 of a
// tile's rows. While one group weighs its scores, the others keep the tensor cores busy.
#pragma once
#include "attention/results.cuh"
#include "target/wgmma.cuh"
#include "tile/boxes.cuh"
#include "tile/ring.cuh"

namespace kl::attention {

template <class Config, class Body>
struct Specialized {
  using Element = typename Config::Element;
  using Scores = Fragments<1, Config::KEYS>;
  using Sums = Fragments<1, Config::VALUES>;
  using Weights = Factors<Element, 1, Config::KEYS>;
  static constexpr int KEYS = Config::KEYS, GROUPS = Config::ROWS / 64, WARPS = 4 * GROUPS;

  template <class Side, int BARRIERS>
  struct Stages : Ring<Side::STAGES, BARRIERS> {
    using Storage = typename Side::Storage;

    KL_FN Address stage() const { return this->shared + Side::OFFSET + this->number * Side::PITCH; }

    // `corner` gives a box's, from its first column. The stage must be empty.
    template <class Corner>
    KL_FN void fill(const TensorMap& map, Corner corner) {
      this->full().arrive_expecting(Side::BOXES * Side::SLICES * Storage::WIDTH);
      KL_UNROLL for (int box = 0; box < Side::BOXES; ++box)
        load_box(stage() + box * Storage::BOX_BYTES, map, corner(box * Storage::WIDTH / 2), this->full());
      this->advance();
    }

    KL_FN void hand_back() {
      sync_warp();
      if (elect_lane()) this->empty().arrive();
      this->advance();
    }
  };

  struct Rings {
    using Queries = Stages<typename Config::Queries, Config::BARRIERS>;
    using Keys = Stages<typename Config::Keys, Queries::END>;
    Queries queries;
    Keys keys;
    Stages<typename Config::Values, Keys::END> values;

    // It is passed on with its queries.
    KL_FN Address work() const { return queries.shared + Config::SCRATCH + queries.number * sizeof(Work); }
  };

  static KL_FN void run(const Arguments<Config>& a) {
    const Address shared = dynamic_shared<Config::SHARED_BYTES>();
    const Rings rings{{{shared}}, {{shared}}, {{shared}}};
    const u32 warp = uniform_warp();
    if (warp == 0 && elect_lane()) {
      rings.queries.open(1, WARPS), rings.keys.open(1, WARPS), rings.values.open(1, WARPS);
      Mbarrier::publish_opened();
    }
    if (warp == 1 && elect_lane())
      KL_UNROLL for (const TensorMap& map : a.maps) map.prefetch();
    sync_block();  // the barriers are open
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

  static KL_FN void load(const Arguments<Config>& a, Rings rings) {
    KL_ROLLED for (i32 item = i32(block_index()); item < a.items; item = next_item(a)) {
      const Work work = a.work(item);
      const i32 head = a.group.divide(work.head);
      const auto load_keys = [&](auto& stages, int slot, i32 key) KL_LAMBDA {
        // A map has one element along a dimension that is broadcast.
        const i32 own_head = a.stride[slot][HEAD] ? head : 0, batch = a.stride[slot][BATCH] ? work.batch : 0;
        stages.await_empty();
        stages.fill(a.maps[slot - a.Q], [&](i32 column) KL_LAMBDA { return Vec<i32, 4>{column, key, own_head, batch}; });
      };

      if (work.key > work.stop) load_keys(rings.keys, a.K, work.key);
      rings.queries.await_empty();
      store_shared(rings.work(), bit_cast<Words>(work));
      rings.queries.fill(a.maps[0],
                         [&](i32 column) KL_LAMBDA { return Vec<i32, 4>{column, work.head, work.query, work.batch}; });
      // Keys run a block ahead of values, as they are needed.
      KL_ROLLED for (i32 key = work.key; key > work.stop; key -= KEYS) {
        if (key - KEYS > work.stop) load_keys(rings.keys, a.K, key - KEYS);
        load_keys(rings.values, a.V, key);
      }
    }
    rings.queries.await_empty();
    store_shared(rings.work(), Words{});
    rings.queries.full().arrive();
  }

  // Tiles differ in length, in ways that only the device may know, so they are drawn and not dealt.
  static KL_FN i32 next_item(const Arguments<Config>& a) {
    if (a.workers == a.items) return a.items;
    return a.workers + take_global_ticket(a.slots[a.COUNTER].template as_pointer<u32>());
  }

  // The shuffles tell the compiler that it is the same in every lane.
  static KL_FN Work next_work(const Rings& rings) {
    rings.queries.await_full();
    Words words;
    load_shared(words, rings.work());
    KL_UNROLL for (u32& word : words.at) word = shuffle_word(word, 0);
    return bit_cast<Work>(words);
  }

  static KL_FN void compute(const Arguments<Config>& a, Rings rings, u32 warp) {
    u32 top = warp / 4 * 64;
    KL_ROLLED for (Work work = next_work(rings); work.is_real; work = next_work(rings)) {
      top = 64 * (GROUPS - 1) - top;  // groups take turns at the last rows, which see the most
      const Masking<Config, Body, 1> masking{a, work, top + warp % 4 * 16, a.sight(work, top, 64)};
      const Span seen = masking.sight.by_any;
      const i32 stop = larger(work.stop, seen.from - KEYS);
      Softmax<Config, 1> softmax(a);
      Sums sums;

      i32 key = work.key;
      KL_ROLLED for (; key > work.stop && key >= seen.to; key -= KEYS) pass_over(rings);
      if (key > stop) {
        Weights weights;
        step<true>(rings, top, key, masking, softmax, weights, sums, false);
        bool adds = false;
        KL_ROLLED for (key -= KEYS; key > stop; key -= KEYS, adds = true)
          step<false>(rings, top, key, masking, softmax, weights, sums, adds);
        rings.queries.hand_back();
        rings.values.await_full();
        start_sums(rings, weights, sums, adds), finish_sums(rings, sums);
      } else {
        rings.queries.hand_back();
        sums = {};
      }
      Results<Config, 1>::store(a, work, masking.first_row, softmax, sums);
      sync_warp();  // or ptxas takes the loop for divergent, and keeps nothing in uniform registers
      KL_ROLLED for (; key > work.stop; key -= KEYS) pass_over(rings);
    }
  }

  // A block that only other groups can see.
  static KL_FN void pass_over(Rings& rings) {
    rings.keys.await_full(), rings.keys.hand_back();
    rings.values.await_full(), rings.values.hand_back();
  }

  // One block's weights, and the previous block's values.
  template <bool IS_FIRST>
  static KL_FN void step(Rings& rings, u32 top, i32 key, const Masking<Config, Body, 1>& masking,
                         Softmax<Config, 1>& softmax, Weights& weights, Sums& sums, bool adds) {
    Scores scores;
    const auto operands = masking.read(key);
    rings.keys.await_full();
    if constexpr (!IS_FIRST) rings.values.await_full();
    start_scores(rings, top, scores);
    if constexpr (!IS_FIRST) start_sums(rings, weights, sums, adds);

    await_products<!IS_FIRST>(), pin(scores.slab[0]);
    rings.keys.hand_back();
    masking.apply(scores, operands, key);
    if constexpr (!IS_FIRST) finish_sums(rings, sums);
    softmax.template absorb<IS_FIRST>(scores, weights, sums);
  }

  static KL_FN void start_scores(const Rings& rings, u32 top, Scores& scores) {
    using Left = typename Config::Queries::Storage;
    using Right = typename Config::Keys::Storage;
    const Descriptor left = Descriptor::of<Left::WIDTH, 0>(rings.queries.stage() + top * Left::WIDTH);
    const Descriptor right = Descriptor::of<Right::WIDTH, 0>(rings.keys.stage());
    begin_products();
    KL_UNROLL for (u32 byte = 0; byte < 2 * Config::DEPTH; byte += 32)
      multiply_matrices<Element, Element, false, false>(scores.slab[0], left + Left::plain_offset({0, byte}),
                                                        right + Right::plain_offset({0, byte}), byte);
    commit_products();
  }

  static KL_FN void start_sums(const Rings& rings, const Weights& weights, Sums& sums, bool adds) {
    using Right = typename Config::Values::Storage;
    const Descriptor right = Descriptor::of<Right::WIDTH, Right::BOX_BYTES>(rings.values.stage());
    begin_products();
    KL_UNROLL for (u32 key = 0; key < KEYS; key += 16)
      multiply_held<Element, true>(sums.slab[0], weights.at[0][key / 16], right + Right::plain_offset({key, 0}),
                                   adds || key);
    commit_products();
  }

  static KL_FN void finish_sums(Rings& rings, Sums& sums) {
    await_products<0>(), pin(sums.slab[0]);
    rings.values.hand_back();
  }
};

}  // namespace kl::attention
