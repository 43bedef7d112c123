// The direct schedule of contractions that have projections or coordinates: pooling, resampling, depthwise
// convolution, and any semiring or fold. patterns/contract/sliding.py plans it.
//
// A thread has VEC neighbouring results at each of RUN places, and folds their windows by itself, a patch of taps at a
// time. What its windows share within a patch, it loads once. Other overlaps are left to the caches.
#pragma once
#include "folds.cuh"
#include "sliding_operands.cuh"

namespace kl::sliding {

template <class Config, class Body, class Inputs = typename Config::Inputs, class Results = typename Config::Results>
struct Thread;

template <class Config, class Body, class... Inputs, class... Results>
struct Thread<Config, Body, List<Inputs...>, List<Results...>> : Reader<Config> {
  using Base = Reader<Config>;
  using Base::Base, Base::a, Base::origin, Base::find, Base::moved;
  using Index = typename Config::Index;
  using Point = typename Arguments<Config>::Point;
  using Patches = typename Config::Patches;
  static constexpr int VEC = Config::VEC, RUN = Config::RUN, WIDTH = Config::WIDTH, HEIGHT = Config::HEIGHT;
  static constexpr int MASKS = Config::MASKS;  // how many lanes can differ in which terms count: 0, 1 or VEC
  static constexpr Mask BY_LANE = Config::BY_LANE;  // the positions that make them differ, with a bit for each

  // Unless the body needs `count()`, the compiler drops the counting.
  KL_FN void fold() const {
    Index totals[RUN][MASKS + !MASKS] = {};
    if constexpr (MASKS > 0)
      each_patch(origin, Patches{}, [&](const Point& corner) KL_LAMBDA {
        each_line(corner, [&](const Point& line, int u, int, const LaneMasks& lanes) KL_LAMBDA {
          KL_STEPS for (int w = 0; w < WIDTH; ++w) {
            const bool tap_counts = counts<~BY_LANE>(moved(line, ACROSS, w));
            KL_LANES for (int j = 0; j < MASKS; ++j) totals[u][j] += tap_counts & lanes[w][j];
          }
        });
      });
    run_pass<0>([&](int u, int j) KL_LAMBDA {
      return typename Body::Row{MASKS ? totals[u][MASKS > 1 ? j : 0] : a.terms, {}};
    });
  }

  KL_FN void copy() const { write<EVERY>([](int, int, auto element) KL_LAMBDA { return element; }); }

 private:
  template <int TAPS> struct Operands : Values<Inputs, TAPS, VEC>... {};

  template <class Op, int TAPS>
  static KL_FN auto at(const Values<Op, TAPS, VEC>& values, int w, int j) {
    return values.at[w][values.LANES > 1 ? j : 0];
  }

  // Visits the corner of each patch. A dimension is unrolled if its COUNT is not 0.
  template <class Visit, int COUNT, int... INNER>
  KL_FN void each_patch(const Point& point, Indices<COUNT, INNER...>, Visit visit) const {
    constexpr int OWN = OTHERS + sizeof...(INNER);
    const auto next = [&](Index t) KL_LAMBDA { each_patch(moved(point, OWN, t), Indices<INNER...>{}, visit); };
    if constexpr (COUNT > 0)
      KL_STEPS for (int t = 0; t < COUNT; ++t) next(t);
    else if constexpr (WIDTH * HEIGHT > 1 || sizeof...(INNER) > 0)
      KL_ROLLED for (Index t = 0; t < a.space.extent[OWN].value; ++t) next(t);
    else  // with one load to a turn, the compiler may unroll it a little
      for (Index t = 0; t < a.space.extent[OWN].value; ++t) next(t);
  }
  template <class Visit> KL_FN void each_patch(const Point& point, Indices<>, Visit visit) const { visit(point); }

  // A term is left out of the fold where it would read past an `identity` boundary, here of some POSITIONS.
  template <Mask POSITIONS>
  KL_FN bool counts(const Point& point) const {
    return ((!(Config::IN_TERMS & Inputs::BIT) | this->template is_within<POSITIONS>(point, typename Inputs::Source{})) & ...);
  }

  // Visits a patch's lines of taps. Their lanes' masks are mostly alike, and to work out each line's would make the
  // time to compile grow with the square of the terms.
  using LaneMasks = If<WARP == 1, i32, bool>[WIDTH][MASKS + !MASKS];  // a CPU vectorises no bools
  template <class Visit>
  KL_FN void each_line(const Point& corner, Visit visit) const {
    LaneMasks lanes;
    KL_STEPS for (int u = 0; u < RUN; ++u)
      KL_STEPS for (int h = 0; h < HEIGHT; ++h) {
        const Point line = moved(moved(corner, PLACE, u), DOWN, h);
        if (u + h == 0 || !Config::LINES_ARE_ALIKE)
          KL_STEPS for (int w = 0; w < WIDTH; ++w)
            KL_LANES for (int j = 0; j < MASKS; ++j)
              lanes[w][j] = counts<BY_LANE>(moved(moved(line, ACROSS, w), LANE, j));
        visit(line, u, h, lanes);
      }
  }

  // `earlier` puts together what is known of a result. An array of those would not be vectorised.
  template <int PASS, class Earlier>
  KL_FN void run_pass(Earlier earlier) const {
    using Fold = typename Body::Row::template Pass<PASS>;
    typename Fold::State starts[RUN][VEC], states[RUN][VEC];
    decltype(Fold::result(Fold::identity(), 0)) results[RUN][VEC];
    const auto each = [](auto visit) KL_LAMBDA {
      KL_STEPS for (int u = 0; u < RUN; ++u)
        KL_LANES for (int j = 0; j < VEC; ++j) visit(u, j);
    };
    each([&](int u, int j) KL_LAMBDA { starts[u][j] = Fold::identity(); });
    for (bool goes_on = true; goes_on;) {
      each([&](int u, int j) KL_LAMBDA { states[u][j] = starts[u][j]; });
      each_patch(origin, Patches{}, [&](const Point& corner) KL_LAMBDA { fold_patch<PASS>(earlier, states, corner); });
      goes_on = false;
      if constexpr (Fold::REPEATS)
        KL_STEPS for (int u = 0; u < RUN; ++u)
          KL_STEPS for (int j = 0; j < VEC; ++j) goes_on |= Fold::goes_on(starts[u][j], states[u][j]);
    }
    each([&](int u, int j) KL_LAMBDA { results[u][j] = Fold::result(states[u][j], earlier(u, j).count); });

    const auto known = [&](int u, int j) KL_LAMBDA {
      auto row = earlier(u, j);
      return get<PASS>(row.results) = results[u][j], row;
    };
    if constexpr (PASS + 1 < Body::Row::PASSES) run_pass<PASS + 1>(known);
    else
      write<Config::IN_FINISH>([&](int u, int j, auto... operands) KL_LAMBDA {
        return Body::finish(known(u, j), operands...);
      });
  }

  template <int PASS, class Earlier, class State>
  KL_FN void fold_patch(Earlier earlier, State (&states)[RUN][VEC], const Point& corner) const {
    Operands<WIDTH> patch[RUN][HEIGHT];
    each_line(corner, [&](const Point& line, int u, int h, const LaneMasks& lanes) KL_LAMBDA {
      (recall<Inputs>(patch, u, h, line), ...);
      KL_STEPS for (int w = 0; w < WIDTH; ++w) {
        const Point point = moved(line, ACROSS, w);
        const bool tap_counts = MASKS == 0 || counts<~BY_LANE>(point);
        if (MASKS == 1 && !tap_counts) continue;
        KL_LANES for (int j = 0; j < VEC; ++j) {
          const auto terms = Body::terms(Constant<PASS>{}, earlier(u, j), at<Inputs>(patch[u][h], w, j)...);
          State state = states[u][j];
          Body::Row::template Pass<PASS>::absorb(state, singly(as_tuple(terms)), Config::TapNumber::at(point), 0);
          if (MASKS <= 1 || (tap_counts & lanes[w][j])) states[u][j] = state;
        }
      }
    });
  }

  // A line of taps, from an earlier place's window if that had it.
  template <class Op>
  KL_FN void recall(Operands<WIDTH> (&patch)[RUN][HEIGHT], int u, int h, const Point& line) const {
    using Repeat = Repetition<typename Op::Source>;
    Values<Op, WIDTH, VEC>& values = patch[u][h];
    if (Repeat::PLACES > 0 && u >= Repeat::PLACES && u32(h + Repeat::BACK) < HEIGHT)
      values = patch[u - Repeat::PLACES][h + Repeat::BACK];
    else
      this->template read<Op, Config::IN_TERMS>(values, line);
  }

  template <int... I, class... Types>
  static KL_FN auto singly(const Items<Indices<I...>, Types...>& terms) {
    return tuple(Vec<Types, 1>{get<I>(terms)}...);
  }

  // A load cannot pass a store that may alias it, so all that is WANTED is read first.
  template <Mask WANTED, class Finish>
  KL_FN void write(Finish finish) const {
    Operands<1> operands[RUN];
    KL_STEPS for (int u = 0; u < RUN; ++u)
      (this->template read<Inputs, WANTED>(operands[u], moved(origin, PLACE, u)), ...);
    KL_STEPS for (int u = 0; u < RUN; ++u) {
      const auto lane = [&](int j) KL_LAMBDA { return finish(u, j, at<Inputs>(operands[u], 0, j)...); };
      const auto values = for_lanes<VEC>(lane);
      const Point point = moved(origin, PLACE, u);
      (store<Results>(a.slots[Results::SLOT], find(Results::SLOT, point, typename Results::Source{}).offset,
                      a.space.stride[Results::SLOT][LANE], get<Results::SLOT - sizeof...(Inputs)>(values)), ...);
    }
  }
};

struct Copy {};

template <class Config, class = void>
struct Schedule {
  static constexpr int THREADS = Config::THREADS, RESIDENT = Config::RESIDENT;
  using Arguments = sliding::Arguments<Config>;

  template <class Body>
  static KL_FN void run(const Arguments& a, i64 first_block = 0) {
    const auto flat = typename Config::Index((block_index() - first_block) * THREADS + thread_index());
    const Thread<Config, Body> thread(a, flat, typename Config::Order{});
    await_previous_kernel();
    if (flat >= a.threads) return;
    if constexpr (IS_SAME<Body, Copy>) thread.copy();
    else thread.fold();
  }
};

// Two copies in one launch, since a small one takes no longer than to start.
template <class Config>
struct Schedule<Config, typename Config::IsPair> {
  using First = Schedule<typename Config::First>;
  using Second = Schedule<typename Config::Second>;
  static constexpr int THREADS = First::THREADS, RESIDENT = 0;

  struct Arguments {
    Slot second_slots[2];  // a launch has all its slots in front
    typename First::Arguments first;
    typename Second::Arguments second;
    i64 first_blocks;
  };

  template <class Body>
  static KL_FN void run(const Arguments& a) {
    if (block_index() < a.first_blocks) return First::template run<Body>(a.first);
    auto second = a.second;
    second.slots[0] = a.second_slots[0], second.slots[1] = a.second_slots[1];
    Second::template run<Body>(second, a.first_blocks);
  }
};

// Pads an array with zeros, or lays out its windows.
template <class Schedule, class Body>
KL_KERNEL(Schedule) copy_kernel(KL_ARGUMENTS typename Schedule::Arguments arguments) {
  Schedule::template run<Body>(arguments);
}

}  // namespace kl::sliding
