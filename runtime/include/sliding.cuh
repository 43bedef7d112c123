// The direct schedule of contractions that have projections or coordinates: pooling, resampling, depthwise
// convolution, and any semiring or fold. patterns/contract/sliding.py plans it.
//
// A thread has VEC neighbouring results at each of RUN places, and folds their windows by itself. What two of those
// windows share, it loads once. Other overlaps are left to the caches.
#pragma once
#include "folds.cuh"
#include "operands.cuh"

namespace kl::sliding {

// The first dimensions of the space. After them come the other taps, and then the result's other dimensions.
enum Dimension { LANE, TAP, PLACE, OTHERS };

enum class Boundary { never_reached, zero, clamp, identity };

// A coordinate. Since its steps are constants, so are the distances within a window.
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

// A projected dimension of an array: a Whole coordinate, and a quotient that moves along the DIVIDED dimensions.
template <int NUMBER, Boundary BOUNDARY, bool IS_DENSE, class Whole, Mask DIVIDED, bool HAS_QUOTIENT>
struct Position {};

// The sources of operands, beside Linear. An array has strides along the dimensions that it MOVES in. One of its
// elements comes again so many PLACES further on, and so many taps BACK.
template <Mask MOVES, int PLACES, int BACK, class... Positions>
struct Array {};
template <int NUMBER, Mask DIVIDED> struct Phase {};  // what a position's division leaves

template <class Config>
struct Arguments {
  using Index = typename Config::Index;
  using Point = Vec<Index, Config::RANK>;

  Slot slots[Config::SLOTS];
  // Its extents count threads, or taps. The numerators' strides follow the operands'.
  Dimensions<Index, Config::RANK, Config::SLOTS + Config::POSITIONS> space;
  Index threads, terms, last_lane, last_place;
  struct { Divisor<Index> divisor; Index offset, shift, size, pitch; } positions[Config::POSITIONS + 1];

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

template <class Config, class Body, class Inputs = typename Config::Inputs, class Results = typename Config::Results>
struct Thread;

template <class Config, class Body, class... Inputs, class... Results>
struct Thread<Config, Body, List<Inputs...>, List<Results...>> {
  using Index = typename Config::Index;
  using Point = typename Arguments<Config>::Point;
  static constexpr int VEC = Config::VEC, RUN = Config::RUN, TAPS = Config::TAPS;
  static constexpr int MASKS = Config::MASKS;  // how many lanes can differ in which terms count: 0, 1 or VEC
  using Strips = typename Config::Strips;

  const Arguments<Config>& a;
  Point origin{};

  // The last threads move back until they fit, and repeat a little of their neighbours' work.
  template <int... ORDER>
  KL_FN Thread(const Arguments<Config>& a, Index flat, Indices<ORDER...>) : a(a) {
    constexpr int order[] = {ORDER...};
    KL_UNROLL for (int n = 0; n < int(sizeof...(ORDER)); ++n) {
      const Divisor<Index>& extent = a.space.extent[order[n]];
      const Index outer = n + 1 < int(sizeof...(ORDER)) ? extent.divide(flat) : 0;
      origin.at[order[n]] = flat - outer * extent.value, flat = outer;
    }
    origin.at[LANE] = lesser<Index>(origin.at[LANE] * VEC, a.last_lane);
    origin.at[PLACE] = lesser<Index>(origin.at[PLACE] * RUN, a.last_place);
  }

  KL_FN void run() const {
    typename Body::Row rows[RUN][VEC];
    count_terms(rows);
    run_pass<0>(rows);
    // A load cannot pass a store that may alias it, so everything is read first.
    Operands operands[RUN];
    KL_STEPS for (int u = 0; u < RUN; ++u)
      (read<Inputs, Config::IN_FINISH>(operands[u], moved(origin, PLACE, u)), ...);
    KL_STEPS for (int u = 0; u < RUN; ++u)
      write(u, [&](int j) KL_LAMBDA { return Body::finish(rows[u][j], lane<Inputs>(operands[u], j)...); });
  }

  KL_FN void copy() const {
    Operands operands[RUN];
    KL_STEPS for (int u = 0; u < RUN; ++u) (read<Inputs, EVERY>(operands[u], moved(origin, PLACE, u)), ...);
    KL_STEPS for (int u = 0; u < RUN; ++u)
      write(u, [&](int j) KL_LAMBDA { return (lane<Inputs>(operands[u], j), ...); });
  }

 private:
  template <class Op> struct Values { Compute<typename Op::Element> lanes[VEC]; };
  struct Operands : Values<Inputs>... {};
  struct Found { Index offset; bool is_inside, counts; };

  template <class Op> static KL_FN auto lane(const Values<Op>& values, int j) { return values.lanes[j]; }
  static KL_FN Point moved(Point point, int dimension, Index by) { return point.at[dimension] += by, point; }
  static KL_FN Point within(const Point& strip, int u, int s) { return moved(moved(strip, PLACE, u), TAP, s); }

  template <int NUMBER, Boundary BOUNDARY, bool IS_DENSE, class Whole, Mask DIVIDED, bool HAS_QUOTIENT>
  KL_FN void add(Found& found, const Point& point,
                 Position<NUMBER, BOUNDARY, IS_DENSE, Whole, DIVIDED, HAS_QUOTIENT>) const {
    const auto& own = a.positions[NUMBER];
    Index at = own.shift + Whole::at(point);
    if constexpr (HAS_QUOTIENT) at += own.divisor.divide(a.template numerator<NUMBER, DIVIDED>(point));
    const bool is_inside = Unsigned<sizeof(Index)>(at) < Unsigned<sizeof(Index)>(own.size);
    if constexpr (BOUNDARY == Boundary::clamp) at = lesser<Index>(at < 0 ? 0 : at, own.size - 1);
    else if constexpr (BOUNDARY != Boundary::never_reached) found.is_inside &= is_inside;
    if constexpr (BOUNDARY == Boundary::identity) found.counts &= is_inside;
    found.offset += IS_DENSE ? at : at * own.pitch;
  }

  template <Mask MOVES, int PLACES, int BACK, class... Positions>
  KL_FN Found find(int slot, const Point& point, Array<MOVES, PLACES, BACK, Positions...>) const {
    Found found{a.template offset<MOVES>(slot, point), true, true};
    (add(found, point, Positions{}), ...);
    return found;
  }
  template <class Other> KL_FN Found find(int, const Point&, Other) const { return {0, true, true}; }

  // A term is left out of the fold where it would read past an `identity` boundary.
  KL_FN bool counts(const Point& point) const {
    return ((!(Config::IN_TERMS & Inputs::BIT) | find(Inputs::SLOT, point, typename Inputs::Source{}).counts) & ...);
  }

  template <class Op, Mask WANTED>
  KL_FN void read(Values<Op>& values, const Point& point) const {
    if constexpr (WANTED & Op::BIT) read(values, point, typename Op::Source{});
    else values = {};
  }

  template <class Op>
  KL_FN void read(Values<Op>& values, const Point&, Stored) const {
    Lanes<Op, 1> number;
    number.load(a.slots[Op::SLOT], 0, 0);
    KL_LANES for (int j = 0; j < VEC; ++j) values.lanes[j] = number[0];
  }

  template <class Op, i64... STEPS>
  KL_FN void read(Values<Op>& values, const Point& point, Linear<STEPS...> coordinate) const {
    KL_LANES for (int j = 0; j < VEC; ++j) values.lanes[j] = coordinate.at(moved(point, LANE, j));
  }

  template <class Op, int NUMBER, Mask DIVIDED>
  KL_FN void read(Values<Op>& values, const Point& point, Phase<NUMBER, DIVIDED>) const {
    const Divisor<Index>& divisor = a.positions[NUMBER].divisor;
    KL_LANES for (int j = 0; j < VEC; ++j) {
      const Index numerator = a.template numerator<NUMBER, DIVIDED>(moved(point, LANE, j));
      values.lanes[j] = numerator - divisor.divide(numerator) * divisor.value;
    }
  }

  template <class Op, Mask MOVES, int PLACES, int BACK, class... Positions>
  KL_FN void read(Values<Op>& values, const Point& point, Array<MOVES, PLACES, BACK, Positions...> array) const {
    using Element = typename Op::Element;
    const Element* const base = a.slots[Op::SLOT].template as_pointer<Element>();
    if constexpr (Op::ACCESS == Access::strided) {
      KL_LANES for (int j = 0; j < VEC; ++j) {
        const Found found = find(Op::SLOT, moved(point, LANE, j), array);
        Element element{};
        if (found.is_inside) element = base[found.offset];
        values.lanes[j] = widen(element);
      }
    } else {
      const Found found = find(Op::SLOT, point, array);
      Lanes<Op, VEC> loaded;
      load_unbranched(found.is_inside, loaded.stored, base + found.offset);
      KL_LANES for (int j = 0; j < VEC; ++j) values.lanes[j] = loaded[j];
    }
  }

  template <class Op, Mask MOVES, int PLACES, int BACK, class... Positions>
  KL_FN void recall(Operands (&strip)[RUN][TAPS], int u, int s, const Point& point,
                    Array<MOVES, PLACES, BACK, Positions...>) const {
    Values<Op>& values = strip[u][s];
    if (u >= PLACES && u32(s + BACK) < TAPS) values = strip[u - PLACES][s + BACK];
    else read<Op, Config::IN_TERMS>(values, point);
  }
  template <class Op, class Other>
  KL_FN void recall(Operands (&strip)[RUN][TAPS], int u, int s, const Point& point, Other) const {
    read<Op, Config::IN_TERMS>(strip[u][s], point);
  }

  // Visits the start of each strip of TAPS. A dimension is unrolled if its COUNT is not 0.
  template <class Visit, int COUNT, int... INNER>
  KL_FN void each_strip(const Point& point, Visit visit, Indices<COUNT, INNER...>) const {
    constexpr int OWN = OTHERS + sizeof...(INNER);
    const auto next = [&](Index t) KL_LAMBDA { each_strip(moved(point, OWN, t), visit, Indices<INNER...>{}); };
    if constexpr (COUNT > 0)
      KL_STEPS for (int t = 0; t < COUNT; ++t) next(t);
    else if constexpr (TAPS > 1 || sizeof...(INNER) > 0)
      KL_ROLLED for (Index t = 0; t < a.space.extent[OWN].value; ++t) next(t);
    else  // with one load to a turn, the compiler may unroll it a little
      for (Index t = 0; t < a.space.extent[OWN].value; ++t) next(t);
  }
  template <class Visit> KL_FN void each_strip(const Point& point, Visit visit, Indices<>) const { visit(point); }

  // Unless the body needs `count()`, the compiler drops this.
  template <class Row>
  KL_FN void count_terms(Row (&rows)[RUN][VEC]) const {
    Index totals[RUN][MASKS + !MASKS] = {};
    if constexpr (MASKS > 0)
      each_strip(origin, [&](const Point& start) KL_LAMBDA {
        KL_STEPS for (int u = 0; u < RUN; ++u)
          KL_STEPS for (int s = 0; s < TAPS; ++s)
            KL_LANES for (int j = 0; j < MASKS; ++j) totals[u][j] += counts(moved(within(start, u, s), LANE, j));
      }, Strips{});
    KL_STEPS for (int u = 0; u < RUN; ++u)
      KL_LANES for (int j = 0; j < VEC; ++j) rows[u][j] = {MASKS ? totals[u][j * (MASKS > 1)] : a.terms, {}};
  }

  template <int PASS, class Row>
  KL_FN void run_pass(Row (&rows)[RUN][VEC]) const {
    using Fold = typename Row::template Pass<PASS>;
    typename Fold::State starts[RUN][VEC], states[RUN][VEC];
    const auto each = [](auto visit) KL_LAMBDA {
      KL_STEPS for (int u = 0; u < RUN; ++u)
        KL_LANES for (int j = 0; j < VEC; ++j) visit(u, j);
    };
    each([&](int u, int j) KL_LAMBDA { starts[u][j] = Fold::identity(); });
    for (bool goes_on = true; goes_on;) {
      each([&](int u, int j) KL_LAMBDA { states[u][j] = starts[u][j]; });
      each_strip(origin, [&](const Point& start) KL_LAMBDA { fold_strip<PASS>(rows, states, start); }, Strips{});
      goes_on = false;
      if constexpr (Fold::REPEATS)
        KL_STEPS for (int u = 0; u < RUN; ++u)
          KL_STEPS for (int j = 0; j < VEC; ++j) goes_on |= Fold::goes_on(starts[u][j], states[u][j]);
    }
    each([&](int u, int j) KL_LAMBDA { get<PASS>(rows[u][j].results) = Fold::result(states[u][j], rows[u][j].count); });
    if constexpr (PASS + 1 < Row::PASSES) run_pass<PASS + 1>(rows);
  }

  template <int PASS, class Row, class State>
  KL_FN void fold_strip(const Row (&rows)[RUN][VEC], State (&states)[RUN][VEC], const Point& start) const {
    using Fold = typename Row::template Pass<PASS>;
    Operands strip[RUN][TAPS];
    KL_STEPS for (int u = 0; u < RUN; ++u)
      KL_STEPS for (int s = 0; s < TAPS; ++s) {
        const Point point = within(start, u, s);
        (recall<Inputs>(strip, u, s, point, typename Inputs::Source{}), ...);
        if (MASKS == 1 && !counts(point)) continue;
        KL_LANES for (int j = 0; j < VEC; ++j) {
          const auto terms = Body::terms(Constant<PASS>{}, rows[u][j], lane<Inputs>(strip[u][s], j)...);
          State state = states[u][j];
          Fold::absorb(state, singly(as_tuple(terms)), Config::TapNumber::at(point), 0);
          if (MASKS <= 1 || counts(moved(point, LANE, j))) states[u][j] = state;
        }
      }
  }

  template <int... I, class... Types>
  static KL_FN auto singly(const Items<Indices<I...>, Types...>& terms) {
    return tuple(Vec<Types, 1>{get<I>(terms)}...);
  }

  template <class Lane>
  KL_FN void write(int u, Lane results) const {
    const auto values = for_lanes<VEC>(results);
    const Point point = moved(origin, PLACE, u);
    (store<Results>(a.slots[Results::SLOT], find(Results::SLOT, point, typename Results::Source{}).offset,
                    a.space.stride[Results::SLOT][LANE], get<Results::SLOT - sizeof...(Inputs)>(values)), ...);
  }
};

struct Copy {};

template <class Config>
struct Schedule {
  static constexpr int THREADS = Config::THREADS;
  using Arguments = sliding::Arguments<Config>;

  template <class Body>
  static KL_FN void run(const Arguments& a) {
    const auto flat = typename Config::Index(block_index() * THREADS + thread_index());
    const Thread<Config, Body> thread(a, flat, typename Config::Order{});
    await_previous_kernel();
    if (flat >= a.threads) return;
    if constexpr (IS_SAME<Body, Copy>) thread.copy();
    else thread.run();
  }
};

// Pads an array with zeros, or lays out its windows.
template <class Schedule, class Body>
KL_KERNEL(Schedule) copy_kernel(KL_ARGUMENTS typename Schedule::Arguments arguments) {
  Schedule::template run<Body>(arguments);
}

}  // namespace kl::sliding
