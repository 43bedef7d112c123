// How a thread of sliding.cuh finds and reads its operands. Windows have constant steps, so once the loops over them
// are unrolled, the compiler knows every distance within one.
#pragma once
#include "operands.cuh"

namespace kl::sliding {

// The first dimensions of the space: a thread's lanes, a patch's taps that go with those and with its places, and the
// places. After them come the other taps, and then the result's other dimensions.
enum Dimension { LANE, ACROSS, DOWN, PLACE, OTHERS };

enum class Boundary { never_reached, clamp, zero, identity };

// A coordinate.
template <i64... STEPS>
struct Linear {
  template <class Index, int RANK>
  static KL_FN Index at(const Vec<Index, RANK>& point) {
    constexpr Index steps[] = {STEPS...};
    Index sum = 0;
    KL_UNROLL for (int d = RANK - 1; d >= 0; --d) sum += point.at[d] * steps[d];
    return sum;
  }
};

// Where lanes run along a projection, a line of taps reads some of COUNT aligned chunks of SIZE elements: those whose
// bit is in USED. The first lane's first tap is at START in them.
template <int COUNT_, int SIZE_, int START_, u64 USED_>
struct Chunks {
  static constexpr int COUNT = COUNT_, SIZE = SIZE_, START = START_;
  static constexpr u64 USED = USED_;
};

// A projected dimension of an array: a Whole coordinate, and any quotient, which moves along the DIVIDED dimensions.
template <int NUMBER_, Boundary BOUNDARY_, bool IS_DENSE_, class Whole_, bool HAS_QUOTIENT_, Mask DIVIDED_, class Line_>
struct Position {
  using Whole = Whole_;
  using Line = Line_;
  static constexpr int NUMBER = NUMBER_;
  static constexpr Boundary BOUNDARY = BOUNDARY_;
  static constexpr bool IS_DENSE = IS_DENSE_, HAS_QUOTIENT = HAS_QUOTIENT_;
  static constexpr Mask DIVIDED = DIVIDED_;
};

template <class... Positions> struct FirstChunked { using Type = void; };
template <class P, class... Others>
struct FirstChunked<P, Others...> { using Type = If<(P::Line::COUNT > 0), P, typename FirstChunked<Others...>::Type>; };

// The sources of operands, beside Linear and Stored numbers. An array has strides along the dimensions that it MOVES
// in. Unless PLACES is 0, its elements come again so many places further on, and so many taps BACK.
template <Mask MOVES, int PLACES, int BACK, class... Positions> struct Array {};
template <int NUMBER, Mask DIVIDED> struct Phase {};  // what a position's division leaves

template <class Source> struct Repetition { static constexpr int PLACES = 0, BACK = 0; };
template <Mask MOVES, int PLACES_, int BACK_, class... Positions>
struct Repetition<Array<MOVES, PLACES_, BACK_, Positions...>> { static constexpr int PLACES = PLACES_, BACK = BACK_; };

template <class Config>
struct Arguments {
  using Index = typename Config::Index;
  using Point = Vec<Index, Config::RANK>;

  Slot slots[Config::SLOTS];
  // Its extents count threads, or taps. The numerators' strides follow the operands'.
  Dimensions<Index, Config::RANK, Config::SLOTS + Config::POSITIONS> space;
  Index threads, terms, last_lane, last_place;
  struct { Divisor<Index> divisor; Index offset, shift, size, pitch; } positions[Config::POSITIONS + !Config::POSITIONS];

  template <Mask MOVES>
  KL_FN Index offset(int row, const Point& point) const {
    Index sum = 0;
    KL_UNROLL for (int d = Config::RANK - 1; d >= 0; --d)
      if (MOVES >> d & 1) sum += point.at[d] * space.stride[row][d];
    return sum;
  }

  // It is never negative: the position's `shift` makes up for that.
  template <int NUMBER, Mask DIVIDED>
  KL_FN Index numerator(const Point& point) const {
    return positions[NUMBER].offset + offset<DIVIDED>(Config::SLOTS + NUMBER, point);
  }
};

// An operand in each of a line's TAPS, for each lane that can differ.
template <class Op, int TAPS, int VEC>
struct Values {
  static constexpr int LANES = Lanes<Op, VEC>::COUNT;
  Compute<typename Op::Element> at[TAPS][LANES];
};

template <class Config>
struct Reader {
  using Index = typename Config::Index;
  using Point = typename Arguments<Config>::Point;
  static constexpr int VEC = Config::VEC;

  const Arguments<Config>& a;
  Point origin{};

  // The last threads move back until they fit, and repeat a little of their neighbours' work.
  template <int... ORDER>
  KL_FN Reader(const Arguments<Config>& a, Index flat, Indices<ORDER...>) : a(a) {
    constexpr int order[] = {ORDER...}, COUNT = sizeof...(ORDER);
    KL_UNROLL for (int n = 0; n < COUNT; ++n) {
      const Divisor<Index>& extent = a.space.extent[order[n]];
      const Index outer = n + 1 < COUNT ? extent.divide(flat) : 0;
      origin.at[order[n]] = flat - outer * extent.value, flat = outer;
    }
    origin.at[LANE] = lesser<Index>(origin.at[LANE] * VEC, a.last_lane);
    origin.at[PLACE] = lesser<Index>(origin.at[PLACE] * Config::RUN, a.last_place);
  }

  static KL_FN Point moved(Point point, int dimension, Index by) { return point.at[dimension] += by, point; }

  struct Found { Index offset = 0; bool is_inside = true, counts = true; };

  // With chunks, it finds the element's chunk, or the one that is so many `chunks` further on.
  template <Mask MOVES, int PLACES, int BACK, class... Positions>
  KL_FN Found find(int slot, const Point& point, Array<MOVES, PLACES, BACK, Positions...>, int chunks = 0) const {
    Found found{a.template offset<MOVES>(slot, point)};
    (add<Positions>(found, point, chunks), ...);
    return found;
  }
  template <class Other> KL_FN Found find(int, const Point&, Other) const { return {}; }

  // Whether a point is inside the `identity` boundaries of an array's positions, those that are WANTED.
  template <Mask WANTED, Mask MOVES, int PLACES, int BACK, class... Positions>
  KL_FN bool is_within(const Point& point, Array<MOVES, PLACES, BACK, Positions...>) const {
    Found found;
    ((WANTED >> Positions::NUMBER & 1 ? add<Positions>(found, point, 0) : void()), ...);
    return found.counts;
  }
  template <Mask WANTED, class Other> KL_FN bool is_within(const Point&, Other) const { return true; }

  template <class Op, Mask WANTED, int TAPS>
  KL_FN void read(Values<Op, TAPS, VEC>& values, const Point& line) const {
    if constexpr (WANTED & Op::BIT) read(values, line, typename Op::Source{});
    else values = {};
  }

 private:
  template <class P>
  static KL_FN u32 in_chunks(Index lane, Index tap) { return P::Line::START + P::Whole::at(Point{lane, tap}); }

  template <class P>
  KL_FN void add(Found& found, const Point& point, int chunks) const {
    const auto& own = a.positions[P::NUMBER];
    Index at = own.shift + P::Whole::at(point);
    if constexpr (P::HAS_QUOTIENT) at += own.divisor.divide(a.template numerator<P::NUMBER, P::DIVIDED>(point));
    if constexpr (constexpr int SIZE = P::Line::SIZE; P::Line::COUNT > 0)
      at += chunks * SIZE - int(in_chunks<P>(point.at[LANE] - origin.at[LANE], point.at[ACROSS]) % SIZE);
    const bool is_inside = Unsigned<sizeof(Index)>(at) < Unsigned<sizeof(Index)>(own.size);
    if constexpr (P::BOUNDARY == Boundary::clamp) at = lesser<Index>(at < 0 ? 0 : at, own.size - 1);
    if constexpr (P::BOUNDARY >= Boundary::zero) found.is_inside &= is_inside;
    if constexpr (P::BOUNDARY == Boundary::identity) found.counts &= is_inside;
    found.offset += P::IS_DENSE ? at : at * own.pitch;
  }

  template <class Op, int TAPS, class Value>
  static KL_FN void fill(Values<Op, TAPS, VEC>& values, const Point& line, Value value) {
    KL_STEPS for (int w = 0; w < TAPS; ++w)
      KL_LANES for (int j = 0; j < values.LANES; ++j) values.at[w][j] = value(moved(moved(line, ACROSS, w), LANE, j));
  }

  template <class Op, int TAPS>
  KL_FN void read(Values<Op, TAPS, VEC>& values, const Point& line, Stored) const {
    Lanes<Op, 1> number;
    number.load(a.slots[Op::SLOT], 0, 0);
    fill(values, line, [&](const Point&) KL_LAMBDA { return number[0]; });
  }

  template <class Op, int TAPS, i64... STEPS>
  KL_FN void read(Values<Op, TAPS, VEC>& values, const Point& line, Linear<STEPS...>) const {
    fill(values, line, [](const Point& point) KL_LAMBDA { return Linear<STEPS...>::at(point); });
  }

  template <class Op, int TAPS, int NUMBER, Mask DIVIDED>
  KL_FN void read(Values<Op, TAPS, VEC>& values, const Point& line, Phase<NUMBER, DIVIDED>) const {
    const Divisor<Index>& divisor = a.positions[NUMBER].divisor;
    fill(values, line, [&](const Point& point) KL_LAMBDA {
      const Index numerator = a.template numerator<NUMBER, DIVIDED>(point);
      return numerator - divisor.divide(numerator) * divisor.value;
    });
  }

  template <class Op, int TAPS, Mask MOVES, int PLACES, int BACK, class... Positions>
  KL_FN void read(Values<Op, TAPS, VEC>& values, const Point& line,
                  Array<MOVES, PLACES, BACK, Positions...> array) const {
    using Element = typename Op::Element;
    const Element* const base = a.slots[Op::SLOT].template as_pointer<Element>();
    const auto load = [&](auto& vector, const Found& found) KL_LAMBDA {
      if constexpr (((Positions::BOUNDARY < Boundary::zero) && ...)) load_vector(vector, base + found.offset);
      else load_unbranched(found.is_inside, vector, base + found.offset);
    };

    if constexpr (((Positions::Line::COUNT > 0) || ...)) {
      using Chunked = typename FirstChunked<Positions...>::Type;
      using Line = typename Chunked::Line;
      Compute<Element> elements[Line::COUNT * Line::SIZE];
      KL_STEPS for (int n = 0; n < Line::COUNT; ++n) {
        Vec<Element, Line::SIZE> chunk{};
        if (Line::USED >> n & 1) load(chunk, find(Op::SLOT, line, array, n - Line::START / Line::SIZE));
        KL_STEPS for (int e = 0; e < Line::SIZE; ++e) elements[n * Line::SIZE + e] = widen(chunk.at[e]);
      }
      KL_STEPS for (int w = 0; w < TAPS; ++w)
        KL_STEPS for (int j = 0; j < VEC; ++j) values.at[w][j] = elements[in_chunks<Chunked>(j, w)];
    } else if constexpr (Op::ACCESS == Access::strided) {
      KL_STEPS for (int w = 0; w < TAPS; ++w) {
        const Point tap = moved(line, ACROSS, w);
        const auto lane = [&](int j) KL_LAMBDA { return find(Op::SLOT, moved(tap, LANE, j), array); };
        if (WARP == 1 && lane(0).is_inside && lane(VEC - 1).is_inside)  // a CPU vectorises only unconditional loads
          KL_LANES for (int j = 0; j < VEC; ++j) values.at[w][j] = widen(base[lane(j).offset]);
        else
          KL_STEPS for (int j = 0; j < VEC; ++j)
            values.at[w][j] = widen(lane(j).is_inside ? base[lane(j).offset] : Element{});
      }
    } else {
      KL_STEPS for (int w = 0; w < TAPS; ++w) {
        Lanes<Op, VEC> lanes;
        load(lanes.stored, find(Op::SLOT, moved(line, ACROSS, w), array));
        KL_LANES for (int j = 0; j < values.LANES; ++j) values.at[w][j] = lanes[j];
      }
    }
  }
};

}  // namespace kl::sliding
