// The pipeline of any GPU. A block has one stage for keys and one for values, and copies each while it reads the
// other. An Instruction multiplies them for a warp's SLABS of 16 rows.
#pragma once
#include "attention/ledger.cuh"
#include "attention/results.cuh"
#include "tile/boxes.cuh"

namespace kl::attention {

template <class Config, class Body, class Instruction>
struct Simple {
  using Element = typename Config::Element;
  static constexpr int KEYS = Config::KEYS, SLABS = Instruction::SLABS, LINE = LINE_BYTES / sizeof(Element);

  static KL_FN void run(const Arguments<Config>& a) {
    const Address shared = dynamic_shared<Config::SHARED_BYTES>();
    const u32 top = uniform_warp() / Config::PARTS * 16 * SLABS;
    await_previous_kernel();
    const Work work = a.work(i32(block_index()));
    const Masking<Config, Body, SLABS> masking{a, work, top, a.sight(work, top, 16 * SLABS)};
    const Instruction instruction{shared, top};
    Softmax<Config, SLABS> softmax(a);
    typename Instruction::Sums sums{};
    Ledger<Config, SLABS, decltype(sums)> ledger;

    if (work.key > work.stop) {
      load<typename Config::Queries>(shared, [&](u32 number) KL_LAMBDA {
        const Row row = a.row(work, number);
        return Source{a.template at<const Element>(a.Q, work.batch, row.head, row.query), true};
      });
      load_keys<typename Config::Keys>(a, work, shared, a.K, work.key);
    }
    KL_ROLLED for (i32 key = work.key; key > work.stop; key -= KEYS) {
      const bool is_seen = !masking.sight.template misses<KEYS>(key);
      Fragments<SLABS, KEYS> scores{};
      await_copies<0>(), sync_block();  // the keys are in, and the last values have been read
      load_keys<typename Config::Values>(a, work, shared, a.V, key);
      if (is_seen) instruction.add_scores(scores);

      await_copies<0>(), sync_block();  // the values are in, and the keys have been read
      if (key - KEYS > work.stop) load_keys<typename Config::Keys>(a, work, shared, a.K, key - KEYS);
      if (!is_seen) continue;
      if constexpr (Config::PARTS > 1) instruction.add_other_part(scores);
      ledger.before_block(softmax, sums);
      auto weights = instruction.weights();
      masking.apply(scores, masking.read(key), key);
      softmax.absorb(scores, softmax.foresee(scores), weights, sums);
      instruction.add_values(sums, weights);
    }
    ledger.give_back(softmax, sums);
    Results<Config, SLABS>::store(a, work, top, softmax, sums);
  }

 private:
  struct Source {
    const Element* first;
    bool is_there;
  };

  template <class Side>
  static KL_FN void load_keys(const Arguments<Config>& a, const Work& work, Address shared, int slot, i32 key) {
    const Element* const first = a.template at<const Element>(slot, work.batch, a.group.divide(work.head), key);
    load<Side>(shared, [&](u32 slice) KL_LAMBDA {
      return Source{first + slice * a.stride[slot][POSITION], key + slice < u32(work.length)};
    });
  }

  // With zeros past the edges. A thread keeps to one line of the slices, so that its addresses differ by constants.
  template <class Side, class SourceOf>
  static KL_FN void load(Address shared, SourceOf source_of) {
    constexpr int LANES = Side::LANES, AT_ONCE = Config::THREADS / LANES;
    const u32 first_slice = u32(thread_index()) / LANES, first_column = u32(thread_index()) % LANES * LINE;
    const auto copy_slice = [&](u32 slice) KL_LAMBDA {
      const auto [first, is_there] = source_of(slice);
      KL_UNROLL for (u32 further = 0; further < Side::PADDED; further += LANES * LINE) {
        const u32 column = first_column + further;
        const Address to = shared + Side::OFFSET + Side::Storage::offset({slice, u32(column * sizeof(Element))});
        if (Side::PADDED % (LANES * LINE) && column >= Side::PADDED) continue;
        const bool is_inside = is_there && (Side::SIZE == Side::PADDED || column < Side::SIZE);
        if (Side::SIZE % LINE && is_inside && column + LINE > Side::SIZE) copy_tail<Side>(to, first + column);
        else copy_async(to, first + column, is_inside * LINE_BYTES);
      }
    };
    if constexpr (Side::SLICES % AT_ONCE == 0 && Side::SLICES / AT_ONCE <= 8)
      KL_UNROLL for (u32 slice = 0; slice < Side::SLICES; slice += AT_ONCE) copy_slice(first_slice + slice);
    else
      KL_ROLLED for (u32 slice = first_slice; slice < Side::SLICES; slice += AT_ONCE) copy_slice(slice);
    commit_copies();
  }

  // cp.async can read part of a line, but memcheck counts it all.
  template <class Side>
  static KL_FN void copy_tail(Address to, const Element* from) {
    Vec<Element, LINE> line{};
    KL_UNROLL for (int j = 0; j < Side::SIZE % LINE; ++j) line.at[j] = from[j];
    store_shared(to, line);
  }
};

}  // namespace kl::attention
