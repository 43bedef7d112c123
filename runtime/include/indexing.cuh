// Operands that a body reads or writes at an index of its own, and the alarm for a bad one.
#pragma once
#include "operands.cuh"

namespace kl {

// Leaves a number in host memory, which backends/alarms.py turns into an error. A trap would kill the context.
KL_FN void raise_alarm(const Slot* mailbox_and_number) {
  *mailbox_and_number[0].as_pointer<u32>() = mailbox_and_number[1].as_number<u32>();
}

// The slots from FIRST on hold the stride and extent of the indexed dimension, then the alarm.
// A vector that is not strided has one index for all its lanes.
template <int FIRST>
struct Indexed {
  template <class Op, class Element, int N, class Index, class Key>
  static KL_FN void read(Vec<Element, N>& lanes, const Slot* slots, Index offset, Index stride, Key key) {
    lanes = {};
    each<Op, N>(slots, offset, stride, key, [&](const Element* place, int j) KL_LAMBDA {
      if constexpr (N > 1 && Op::IS_CONTIGUOUS) load_vector(lanes, place);
      else lanes.at[j] = *place;
    });
  }

  // Each lane from an offset of its own. Index holds every offset into the array, which is not empty.
  // A lane that is not wanted reads at index 0: that takes fewer instructions than to skip it.
  template <class Op, class Element, int N, class Index, class Key>
  static KL_FN void read_lanes(Vec<Element, N>& lanes, const Slot* slots, const Vec<Index, N>& offsets, Key key) {
    using Word = Unsigned<sizeof(Index)>;
    const Word pitch = slots[FIRST].as_number<Word>(), extent = slots[FIRST + 1].as_number<Word>();
    Word indices[N], highest = 0;
    KL_STEPS for (int j = 0; j < N; ++j) {
      const auto [index, is_wanted] = guarded(key(j));
      const Word narrowed = u64(index) > HIGHEST<Word> ? HIGHEST<Word> : Word(index);
      indices[j] = is_wanted ? narrowed : 0;
      highest = larger(highest, indices[j]);
    }
    const Element* const base = slots[Op::SLOT].template as_pointer<Element>();
    const auto at = [&](int j) KL_LAMBDA { return base[Index(offsets.at[j] + indices[j] * pitch)]; };
    if (highest < extent) {
      KL_STEPS for (int j = 0; j < N; ++j) lanes.at[j] = at(j);
    } else {
      KL_STEPS for (int j = 0; j < N; ++j) lanes.at[j] = indices[j] < extent ? at(j) : Element{};
      raise_alarm(slots + FIRST + 2);
    }
  }

  template <class Body, class Op, class T, int N, class Inputs, class Index>
  static KL_FN void write(const Vec<T, N>& values, const Inputs& inputs, const Slot* slots, Index offset,
                          Index stride) {
    const auto key = inputs.template keys<Body, Op>();
    Vec<typename Op::Element, N> lanes;
    convert_vector(lanes, values);
    each<Op, N>(slots, offset, stride, key, [&](typename Op::Element* place, int j) KL_LAMBDA {
      if constexpr (N > 1 && Op::IS_CONTIGUOUS) store_vector(place, lanes);
      else *place = lanes.at[j];
    });
  }

 private:
  // Within a branch of the body, a key also says whether that is taken.
  struct Guarded { i64 index; bool is_wanted; };
  static KL_FN Guarded guarded(i64 index) { return {index, true}; }
  static KL_FN Guarded guarded(const Tuple<i64, bool>& key) { return {get<0>(key), get<1>(key)}; }

  template <class Op, int N, class Index, class Key, class Move>
  static KL_FN void each(const Slot* slots, Index offset, Index stride, Key key, Move move) {
    auto* const base = slots[Op::SLOT].template as_pointer<typename Op::Element>();
    bool has_bad_index = false;
    KL_STEPS for (int j = 0; j < (Op::IS_CONTIGUOUS ? 1 : N); ++j) {
      const auto [index, is_wanted] = guarded(key(j));
      const bool is_inside = u64(index) < slots[FIRST + 1].as_number<u64>();
      if (is_wanted & is_inside) move(base + (offset + j * stride) + index * slots[FIRST].as_number<i64>(), j);
      has_bad_index |= is_wanted & !is_inside;
    }
    if (has_bad_index) raise_alarm(slots + FIRST + 2);
  }
};

// A body's `assert`, as a result that is never stored. The slots from FIRST on hold the alarm.
template <int FIRST>
struct Asserted {
  template <class Body, class Op, int N, class Inputs, class Index>
  static KL_FN void write(const Vec<bool, N>& holds, const Inputs&, const Slot* slots, Index, Index) {
    u8 all_hold = true;
    KL_STEPS for (int j = 0; j < N; ++j) all_hold &= holds.at[j];
    if (!all_hold) raise_alarm(slots + FIRST);
  }
};

}  // namespace kl
