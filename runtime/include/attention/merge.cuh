// Joins what a row's splits left, always in the same order. A thread takes four columns of every LANES-th split.
#pragma once
#include "attention/weights.cuh"

namespace kl::attention {

template <class Config, int LANES>
struct Merge {
  using Element = typename Config::Element;
  static constexpr int IN_FLIGHT = 4, QUADS = Config::VALUES / 4;

  template <class Sum>
  struct Part {
    f32 peak = -infinity<f32>();
    Sum sum = 0;
    Vec<Sum, 4> weighted{};

    template <class Other>
    KL_FN void join(const Arguments<Config>& a, const Other& other) {
      const f32 higher = maximum(peak, other.peak), base = base_of(higher);
      const Sum own = relative(a, peak, base), theirs = relative(a, other.peak, base);
      peak = higher, sum = sum * own + other.sum * theirs;
      KL_UNROLL for (int e = 0; e < 4; ++e) weighted.at[e] = weighted.at[e] * own + other.weighted.at[e] * theirs;
    }
  };
  using Whole = Part<Wide<Config>>;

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

    Whole whole;
    KL_ROLLED for (i32 start = first_split; row.is_real && start < a.splits.value; start += LANES * IN_FLIGHT) {
      Part<f32> parts[IN_FLIGHT];
      KL_UNROLL for (int s = 0; s < IN_FLIGHT; ++s)
        if (const i32 split = start + s * LANES; split < a.splits.value) {
          const Total<Config> total = partials[split].total;
          parts[s].peak = total.peak, parts[s].sum = total.sum;
          load_vector(parts[s].weighted, partials[split].weighted + column);
        }
      KL_UNROLL for (const auto& part : parts) whole.join(a, part);
    }
    KL_UNROLL for (int mask = ACROSS; mask < WARP; mask *= 2) {
      auto words = bit_cast<Vec<u32, sizeof(Whole) / 4>>(whole);
      KL_UNROLL for (u32& word : words.at) word = shuffle_xor_word(word, mask);
      whole.join(a, bit_cast<Whole>(words));
    }
    if (!row.is_real || first_split) return;

    const Total<Config> total{whole.peak, f32(whole.sum)};
    if (column == 0) total.store_lse(a, batch, row);
    Element* const first = a.template at<Element>(a.OUT, batch, row.head, row.query);
    KL_UNROLL for (int e = 0; e < 4; ++e) {
      const f32 average = where(total.is_hidden(), 0.f, total.average(whole.weighted.at[e]));
      if (column + e < Config::VALUE_SIZE) first[(column + e) * a.stride[a.OUT][COLUMN]] = convert<Element>(average);
    }
  }
};

}  // namespace kl::attention
