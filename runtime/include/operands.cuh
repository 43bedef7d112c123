// How a schedule finds and moves its operands. patterns/operands.py is the Python side.
#pragma once
#include "convert.cuh"
#include "tuple.cuh"

namespace kl {

// How an operand's elements lie along the direction that a thread's vector runs in.
enum class Access {
  absent,      // an optional input that was not given
  number,      // passed by value
  uniform,     // a single element in memory
  flat,        // aligned, and its offset is the flat index: needs no coordinates
  dense,       // neighbours, aligned for a vector load
  streamed,    // dense, and not worth a place in the cache
  broadcast,   // one element for the whole vector
  strided,     // anything else: element by element
  transposed,  // dense along the second dimension: staged through shared memory
  paired,      // every other element, and its partner has those between: they move together
  partner,     // the operand after a paired one
  per_row,     // lane by lane, with one offset for each of the two rows that a map's vector may touch
};

// Where an operand's elements come from. Every other source is derived: it needs the values of
// the operands before it, which the body's `key` turns into an index or a seed.
struct Stored {};
struct Coordinate {};  // an element is its own offset

// A set of operands, with a bit for each one's slot.
using Mask = u32;
constexpr Mask EVERY = ~0u;

template <int SLOT_, class Element_, Access ACCESS_, class Source_ = Stored>
struct Operand {
  static constexpr int SLOT = SLOT_;
  static constexpr Access ACCESS = ACCESS_;
  static constexpr bool IS_CONSTANT = ACCESS <= Access::uniform;
  static constexpr bool IS_CONTIGUOUS = Access::flat <= ACCESS && ACCESS <= Access::streamed;
  static constexpr bool IS_DERIVED = !IS_ONE_OF<Source_, Stored, Coordinate>;
  static constexpr Mask BIT = 1u << SLOT;
  using Element = Element_;
  using Source = Source_;
};

// A pointer, or a number in the low bytes.
union Slot {
  void* pointer;
  u8 bytes[8];

  template <class T> KL_FN T* as_pointer() const { return static_cast<T*>(pointer); }
  template <class T> KL_FN T as_number() const { return bit_cast<Vec<T, 8 / sizeof(T)>>(*this).at[0]; }
};

// What a schedule's Arguments derive from, if they hold no tensor maps.
struct NoMaps {};

// Division of a non-negative index by a run-time constant, as a multiplication (Granlund and Montgomery).
template <class Index>
struct Divisor {
  using Magic = Unsigned<sizeof(Index)>;
  Index value;
  Magic magic;
  Index shift;

  KL_FN Index divide(Index n) const { return Index((mul_high(Magic(n), magic) + Magic(n)) >> shift); }
};

// Merged dimensions, the innermost first, and every operand's strides along them, in elements.
template <class Index, int RANK, int OPERANDS>
struct Dimensions {
  using Point = Vec<Index, RANK>;

  Divisor<Index> extent[RANK];
  Index stride[OPERANDS][RANK];

  // The coordinates of a flat index over the dimensions from FIRST on.
  template <int FIRST = 0>
  KL_FN Point locate(Index flat) const {
    Point point{};
    KL_UNROLL for (int d = FIRST; d < RANK - 1; ++d) {
      const Index outer = extent[d].divide(flat);
      point.at[d] = flat - outer * extent[d].value;
      flat = outer;
    }
    if constexpr (FIRST < RANK) point.at[RANK - 1] = flat;
    return point;
  }

  template <class Op>
  KL_FN Index offset(const Point& point) const {
    Index sum = 0;
    KL_UNROLL for (int d = 0; d < RANK; ++d) sum += point.at[d] * stride[Op::SLOT][d];
    return sum;
  }
};

// N elements of one input, as they were stored.
template <class Op, int N>
struct Lanes {
  using Element = typename Op::Element;
  static constexpr bool IS_SINGLE = Op::IS_CONSTANT || Op::ACCESS == Access::broadcast;
  static constexpr int CODES = PACKING<Element>, COUNT = IS_SINGLE ? 1 : N / CODES;

  Vec<Element, COUNT> stored;

  template <class Index>
  KL_FN void load(const Slot& slot, Index offset, Index stride) {
    static_assert(CODES == 1 || (Op::IS_CONTIGUOUS && N % CODES == 0), "codes move as whole bytes");
    const Element* base = slot.as_pointer<Element>();
    if constexpr (Op::IS_DERIVED) return;
    else if constexpr (IS_SAME<typename Op::Source, Coordinate>)
      KL_LANES for (int j = 0; j < COUNT; ++j) stored.at[j] = offset + (Op::IS_CONTIGUOUS ? j : j * stride);
    else if constexpr (Op::ACCESS == Access::absent) stored.at[0] = {};
    else if constexpr (Op::ACCESS == Access::number) stored.at[0] = slot.as_number<Element>();
    else if constexpr (Op::ACCESS == Access::uniform) stored.at[0] = *base;
    else if constexpr (IS_SINGLE || N == 1) stored.at[0] = base[offset];
    else if constexpr (Op::ACCESS == Access::streamed) load_streamed(stored, base + offset);
    else if constexpr (Op::IS_CONTIGUOUS) load_vector(stored, base + offset / CODES);
    else KL_LANES for (int j = 0; j < N; ++j) stored.at[j] = base[offset + j * stride];
  }

  KL_FN Compute<Element> operator[](int j) const {
    if constexpr (CODES > 1) return stored.at[j / CODES].bits >> (j % CODES * (8 / CODES)) & ((1 << 8 / CODES) - 1);
    else return widen(stored.at[IS_SINGLE ? 0 : j]);
  }
};

// N elements of every input. Those outside a mask of what was LOADED read as zero.
template <int N, class... Inputs>
struct Loaded : Lanes<Inputs, N>... {
  template <class Op> KL_FN Lanes<Op, N>& of() { return *this; }

  template <class Op, Mask LOADED = EVERY>
  KL_FN Compute<typename Op::Element> at(int j) const {
    if constexpr ((LOADED & Op::BIT) != 0) return static_cast<const Lanes<Op, N>&>(*this)[j];
    else return 0;
  }

  // What gives a derived operand's key for each lane.
  template <class Body, class Op, Mask LOADED = EVERY>
  KL_FN auto keys() const {
    return [this](int j) KL_LAMBDA {
      return Body::key(Constant<Op::SLOT>{}, this->template at<Inputs, LOADED & (Op::BIT - 1)>(j)...);
    };
  }

  template <class Body, class Op, Mask LOADED = EVERY, class Index>
  KL_FN void derive(const Slot* slots, Index offset, Index stride) {
    if constexpr (Op::IS_DERIVED)
      Op::Source::template read<Op>(of<Op>().stored, slots, offset, stride, keys<Body, Op, LOADED>());
  }
};

// Rounds N values to a result's dtype and writes them.
template <class Op, class Index, class T, int N>
KL_FN void store(const Slot& slot, Index offset, Index stride, const Vec<T, N>& values) {
  using Element = typename Op::Element;
  constexpr int CODES = PACKING<Element>;
  static_assert(CODES == 1 || Op::IS_CONTIGUOUS, "codes move as whole bytes");
  Vec<Element, N / CODES> rounded;
  if constexpr (CODES == 1) convert_vector(rounded, values);
  else pack_vector(rounded, values);
  Element* base = slot.as_pointer<Element>();
  if constexpr (N > 1 && Op::IS_CONTIGUOUS) store_vector(base + offset / CODES, rounded);
  else KL_LANES for (int j = 0; j < N; ++j) base[offset + j * stride] = rounded.at[j];
}

template <class T> KL_FN T lesser(T a, T b) { return a < b ? a : b; }
template <class T> KL_FN T larger(T a, T b) { return a > b ? a : b; }

}  // namespace kl
