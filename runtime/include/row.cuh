// The row pattern: a reduction whose SPREAD results have an element for each of the row's.
// patterns/row.py chooses the Config. The Arguments, seats and loads are those of reduce.cuh.
//
// A row that fits is HELD in the registers of LANES threads in each of CLUSTER blocks, UNROLL vectors
// to a thread, and memory is read once. Any other row is folded as a reduction's is, and read again.
#pragma once
#include "reduce.cuh"
#include "row_team.cuh"

namespace kl::row {

using reduce::Phase;

template <class Config, class Inputs = typename Config::Inputs, class Results = typename Config::Results>
struct Schedule;

template <class Config, class... Inputs, class... Results>
struct Schedule<Config, List<Inputs...>, List<Results...>>
    : reduce::Schedule<Config, List<Inputs...>, List<Results...>> {
  using Base = reduce::Schedule<Config, List<Inputs...>, List<Results...>>;
  using Arguments = typename Base::Arguments;
  using Index = typename Base::Index;

  template <class Body>
  static KL_FN void run(const Arguments& a) {
    constexpr bool SPREADS = Config::SPREAD != 0 && (Config::PHASE == Phase::whole || Config::PHASE == Phase::write);
    if constexpr (Config::HELD != 0) run_held<Body>(a);
    else if constexpr (SPREADS) reread<Body>(a);
    else Base::template run<Body>(a);
  }

 private:
  using Seat = typename Base::Seat;
  template <int N> using Elements = Loaded<N, Inputs...>;

  static constexpr int VEC = Config::VEC, UNROLL = Config::UNROLL, WIDTH = Base::WIDTH;
  static constexpr int LANES = Config::LANES * Config::CLUSTER;
  static constexpr int SPAN = Config::ACROSS ? 1 : VEC;  // the elements of one row in a vector
  static constexpr Mask IN_TERMS = Config::IN_TERMS, IN_SPREAD = Config::IN_SPREAD;

  template <class Body, class Row>
  static KL_FN auto finish(const Arguments& a, const Seat& seat, const Row (&rows)[WIDTH]) {
    const auto finished = Base::template finisher<Body>(a, seat, rows);
    Vec<decltype(finished(0)), WIDTH> known;
    KL_LANES for (int j = 0; j < WIDTH; ++j) known.at[j] = finished(j);
    return known;
  }

  template <class Body, class Known, int N>
  static KL_FN void spread(const Arguments& a, const Seat& seat, const Known& known, const Elements<N>& elements,
                           Index index) {
    const auto values = for_lanes<N>([&](int j) KL_LAMBDA {
      return Body::spread(known.at[Config::ACROSS ? j : 0], elements.template at<Inputs, IN_SPREAD>(j)...);
    });
    (Base::template write<Config::SPREAD, Results>(values, a, seat, a.folded.locate(index)), ...);
  }

  // The whole vectors of a seat's share. With PEEL, single elements precede and follow them.
  struct Stretch { Index begin, end; };

  static KL_FN Stretch vectors_of(const Arguments& a, const Seat& seat) {
    const Index begin = seat.begin + Base::misaligned_head(a, seat);
    return {begin, begin + ((seat.end - begin) & -SPAN)};
  }

  // Rows that are read again

  template <class Body>
  static KL_FN void reread(const Arguments& a) {
    await_previous_kernel();
    const Seat seat = Base::take_seat(a, Index(block_index()));
    typename Body::Row rows[WIDTH] = {};
    Base::recall(a, seat, rows);
    if constexpr (Config::PHASE == Phase::whole) Base::template run_pass<Body, 0>(a, seat, rows);

    const auto known = finish<Body>(a, seat, rows);
    const Stretch vectors = vectors_of(a, seat);
    spread_stretch<Body, VEC, UNROLL>(a, seat, known, vectors);
    if constexpr (Config::PEEL) {
      spread_stretch<Body, 1, 1>(a, seat, known, {seat.begin, vectors.begin});
      spread_stretch<Body, 1, 1>(a, seat, known, {vectors.end, seat.end});
    }
  }

  template <class Body, int N, int DEPTH, class Known>
  static KL_FN void spread_stretch(const Arguments& a, const Seat& seat, const Known& known, Stretch stretch) {
    constexpr int OWN = Config::ACROSS ? 1 : N, STEP = LANES * OWN;
    KL_ROLLED for (Index first = stretch.begin + seat.lane * OWN; first < stretch.end; first += DEPTH * STEP) {
      const auto is_inside = [&](int u) KL_LAMBDA { return u == 0 || first + u * STEP < stretch.end; };
      Elements<N> elements[DEPTH];
      KL_UNROLL for (int u = 0; u < DEPTH; ++u)
        Base::template load<IN_SPREAD>(elements[u], a, seat, is_inside(u) ? first + u * STEP : first);
      KL_UNROLL for (int u = 0; u < DEPTH; ++u) {
        if (!is_inside(u)) break;
        Base::template derive<Body, IN_SPREAD>(elements[u], a, seat, first + u * STEP);
        spread<Body>(a, seat, known, elements[u], first + u * STEP);
      }
    }
  }

  // Rows that are held

  // Inputs that all rows share, such as weights, are not HELD: they are fetched from the cache when needed.
  static constexpr Mask HELD = Config::HELD;
  static constexpr int EDGES = Config::PEEL ? (2 * (VEC - 1) + LANES - 1) / LANES : 0;

  // A thread's part of a row. Places past the row's end hold its first vector again, and do not count:
  // behind a branch, each load would be awaited.
  template <int N>
  struct Holding {
    Elements<N> elements;
    Index index;
    bool counts;
  };
  struct Hand {
    Holding<VEC> vectors[UNROLL];
    Holding<1> edges[EDGES + !EDGES];

    template <class Visit>
    KL_FN void each(Visit visit) {
      KL_UNROLL for (int u = 0; u < UNROLL; ++u) visit(vectors[u]);
      if constexpr (EDGES > 0) KL_UNROLL for (int e = 0; e < EDGES; ++e) visit(edges[e]);
    }
  };

  static KL_FN void deal(Hand& hand, const Arguments& a, const Seat& seat) {
    const Stretch vectors = vectors_of(a, seat);
    KL_UNROLL for (int u = 0; u < UNROLL; ++u) {
      const Index index = vectors.begin + (u * LANES + seat.lane) * SPAN;
      hand.vectors[u].counts = u < Config::FULL_STEPS || index < vectors.end;
      hand.vectors[u].index = hand.vectors[u].counts ? index : vectors.begin;
    }
    if constexpr (EDGES > 0) KL_UNROLL for (int e = 0; e < EDGES; ++e) {
      const Index number = e * LANES + seat.lane;
      const Index index = number < vectors.begin ? number : vectors.end + (number - vectors.begin);
      hand.edges[e].counts = index < a.length;
      hand.edges[e].index = hand.edges[e].counts ? index : 0;
    }
  }

  // What is held, with the rest of the WANTED inputs.
  template <class Body, Mask WANTED, int N>
  static KL_FN Elements<N> complete(const Holding<N>& held, const Arguments& a, const Seat& seat) {
    Elements<N> elements = held.elements;
    Base::template load<WANTED & ~HELD>(elements, a, seat, held.index);
    Base::template derive<Body, WANTED & ~HELD, WANTED>(elements, a, seat, held.index);
    return elements;
  }

  template <class Body>
  static KL_FN void run_held(const Arguments& a) {
    using Row = typename Body::Row;
    using Team = row::Team<Config, Row>;
    Team::assemble();
    await_previous_kernel();

    // Threads without a row go through the first one's motions, for the shuffles and barriers.
    Seat seat = Base::take_seat(a, Index(unsigned(block_index()) / Config::CLUSTER));
    seat.end = a.length, seat.lane += Team::rank() * Config::LANES;

    Hand hand = {};
    deal(hand, a, seat);
    hand.each([&](auto& held) KL_LAMBDA { Base::template load<HELD>(held.elements, a, seat, held.index); });
    hand.each([&](auto& held) KL_LAMBDA { Base::template derive<Body, HELD>(held.elements, a, seat, held.index); });

    Row rows[WIDTH] = {};
    Base::recall(a, seat, rows);
    fold_held<Body, 0>(hand, a, seat, rows);

    if (!seat.has_row) return;
    const auto known = finish<Body>(a, seat, rows);
    if constexpr (Config::SPREAD != 0) {
      hand.each([&](auto& held) KL_LAMBDA {
        const auto elements = complete<Body, IN_SPREAD>(held, a, seat);
        if (held.counts) spread<Body>(a, seat, known, elements, held.index);
      });
    }
    if (seat.lane == 0) Base::write_rows(a, seat, [&](int j) KL_LAMBDA { return known.at[j]; });
  }

  template <class Body, int PASS, class Row>
  static KL_FN void fold_held(const Hand& hand, const Arguments& a, const Seat& seat, Row (&rows)[WIDTH]) {
    using Fold = typename Row::template Pass<PASS>;
    using States = Vec<typename Fold::State, WIDTH>;

    const auto absorb = [&](States& states, const auto& held) KL_LAMBDA {
      const auto elements = complete<Body, IN_TERMS>(held, a, seat);
      const States before = states;
      if constexpr (Config::ACROSS) {
        KL_LANES for (int j = 0; j < WIDTH; ++j) {
          const auto terms = for_lanes<1>([&](int) KL_LAMBDA {
            return Body::terms(Constant<PASS>{}, rows[j], elements.template at<Inputs, IN_TERMS>(j)...);
          });
          Fold::absorb(states.at[j], terms, held.index, 1);
        }
      } else {
        Base::template absorb<Body, PASS, Fold>(states.at[0], rows[0], elements, held.index);
      }
      if (!held.counts) states = before;
    };

    States states;
    Base::template until_settled<Fold>(states, [&]() KL_LAMBDA {
      States edges = states;  // apart, since a state must meet its indices in rising order
      KL_UNROLL for (int u = 0; u < UNROLL; ++u) absorb(states, hand.vectors[u]);
      if constexpr (EDGES > 0) {
        KL_UNROLL for (int e = 0; e < EDGES; ++e) absorb(edges, hand.edges[e]);
        states.at[0] = Fold::merge(states.at[0], edges.at[0]);
      }
      Team<Config, Row>::template merge<PASS, Fold>(states);
    });
    KL_LANES for (int j = 0; j < WIDTH; ++j) get<PASS>(rows[j].results) = Fold::result(states.at[j], a.length);
    if constexpr (PASS + 1 < Row::PASSES) fold_held<Body, PASS + 1>(hand, a, seat, rows);
  }
};

}  // namespace kl::row
