// Joins what a row's splits left, always in the same order. A thread takes four columns of every LANES-th split.
#pragma once
#include "attention/weights.cuh"

namespace kl::attention {

template <class Config, int LANES>
struct Merge {
  using Element = typename Config::Element;
  static constexpr int IN_FLIGHT = 4, QUADS = Config::VALUES / 4;

  struct Part {
    Total<Config> total{-infinity<f32>(), 0};
    Vec<f32, 4> weighted{};

    KL_FN void join(const Arguments<Config>& a, const Part& other) {
      const f32 peak = maximum(total.peak, other.total.peak), base = base_of(peak);
      const f32 own = relative(a, total.peak, base), theirs = relative(a, other.total.peak, base);
      total = {peak, total.sum * own + other.total.sum * theirs};
      KL_UNROLL for (int e = 0; e < 4; ++e) weighted.at[e] = weighted.at[e] * own + other.weighted.at[e] * theirs;
    }
  };

  static KL_FN void run(const Arguments<Config>& a) {
    // A warp's lanes go along the columns first, and then from split to split.
    constexpr u32 ACROSS = WARP / LANES;
    const u32 lane = u32(thread_index()) % WARP, first_split = lane / ACROSS;
    const u32 quad = (u32(block_index()) * Config::THREADS + thread_index()) / WARP * ACROSS + lane % ACROSS;
    const u32 number = quad / QUADS, column = quad % QUADS * 4, heads = number / a.extent[QUERY];
    const i32 batch = heads / a.extent[HEAD];
    const Row row{i32(heads) - batch * a.extent[HEAD], i32(number - heads * a.extent[QUERY]), batch < a.extent[BATCH]};
    const Partial<Config>* const partials = Partial<Config>::of(a, number);
    await_previous_kernel();

    Part whole;
    KL_ROLLED for (i32 start = first_split; row.is_real && start < a.splits.value; start += LANES * IN_FLIGHT) {
      Part parts[IN_FLIGHT];
      KL_UNROLL for (int s = 0; s < IN_FLIGHT; ++s)
        if (const i32 split = start + s * LANES; split < a.splits.value)
          parts[s].total = partials[split].total, load_vector(parts[s].weighted, partials[split].weighted + column);
      KL_UNROLL for (const Part& part : parts) whole.join(a, part);
    }
    KL_UNROLL for (int mask = ACROSS; mask < WARP; mask *= 2) {
      auto words = bit_cast<Vec<u32, sizeof(Part) / 4>>(whole);
      KL_UNROLL for (u32& word : words.at) word = shuffle_xor_word(word, mask);
      whole.join(a, bit_cast<Part>(words));
    }
    if (!row.is_real || first_split) return;

    if (column == 0) whole.total.store_lse(a, batch, row);
    Element* const first = a.template at<Element>(a.OUT, batch, row.head, row.query);
    KL_UNROLL for (int e = 0; e < 4; ++e) {
      const f32 average = where(whole.total.is_hidden(), 0.f, whole.total.average(whole.weighted.at[e]));
      if (column + e < Config::VALUE_SIZE) first[(column + e) * a.stride[a.OUT][COLUMN]] = convert<Element>(average);
    }
  }
};

}  // namespace kl::attention
