// The reduce pattern: each result element folds one row, that is, the inputs over the folded
// dimensions. patterns/reduce.py chooses the Config and fills the Arguments.
//
// A team of LANES threads shares a row. A team of one is the variant per_unit; one within a warp,
// which merges by shuffles, per_plane; a larger one, which also needs shared memory, per_cube.
// multi_cube splits the row between blocks, and a second launch merges their states in order.
//
// Vectors follow memory. They run along the row when its elements are neighbours; otherwise they
// run across rows, and COLUMNS neighbouring threads work on neighbouring vectors.
// In a step each lane loads UNROLL vectors. Only RAGGED rows end within a step, and need code for it.
#pragma once
#include "folds.cuh"
#include "operands.cuh"

namespace kl::reduce {

enum class Phase {
  whole,  // every pass over whole rows
  split,  // pass PASS over part of each row, leaving states in the workspace
  merge,  // merges those states
  write,  // of the row pattern: its elements, once the last pass is merged
};

template <class T>
KL_FN T shuffle_xor(const T& value, int mask) {
  if constexpr (sizeof(T) % 4 != 0) {
    struct alignas(4) Padded { T value; };
    return shuffle_xor(Padded{value}, mask).value;
  } else {
    auto words = bit_cast<Vec<u32, sizeof(T) / 4>>(value);
    KL_UNROLL for (u32& word : words.at) word = shuffle_xor_word(word, mask);
    return bit_cast<T>(words);
  }
}

template <class Config, class Inputs = typename Config::Inputs, class Results = typename Config::Results>
struct Schedule;

template <class Config, class... Inputs, class... Results>
struct Schedule<Config, List<Inputs...>, List<Results...>> {
  using Index = typename Config::Index;
  static constexpr int THREADS = Config::THREADS, RESIDENT = Config::RESIDENT;
  static constexpr int LANES = Config::LANES, COLUMNS = Config::COLUMNS, VEC = Config::VEC, UNROLL = Config::UNROLL;
  static constexpr int OPERANDS = sizeof...(Inputs) + sizeof...(Results);
  static constexpr Phase PHASE = Config::PHASE;
  static constexpr Mask IN_TERMS = Config::IN_TERMS, IN_FINISH = Config::IN_FINISH;  // the inputs that each reads
  static_assert(THREADS % (LANES * COLUMNS) == 0, "a block holds whole teams");

  struct Arguments {
    Slot slots[Config::SLOTS];
    Slot states;   // [splits][rows], from the split phase to the merge phase
    Slot carried;  // [rows], from one split pass to the next
    Dimensions<Index, Config::KEPT_RANK, OPERANDS> kept;
    Dimensions<Index, Config::FOLDED_RANK, OPERANDS> folded;
    Index rows, length;
    Index splits, share;             // blocks to a row, and the elements that each takes of it
    Divisor<Index> blocks_per_split;
    Divisor<Index> vectors_per_line;  // across the innermost kept dimension
  };

  template <class Body>
  static KL_FN void run(const Arguments& a) {
    await_previous_kernel();
    const Seat seat = take_seat(a, Index(block_index()));
    typename Body::Row rows[WIDTH] = {};
    recall(a, seat, rows);
    run_pass<Body, Config::PASS>(a, seat, rows);
  }

 protected:
  static constexpr int WIDTH = Config::ACROSS ? VEC : 1;  // rows to a thread
  static constexpr int TEAM_SPAN = LANES * COLUMNS;       // threads that hold COLUMNS interleaved teams

  // A thread's part of the work.
  struct Seat {
    Index row;  // the first of its WIDTH rows
    Vec<Index, Config::KEPT_RANK> point;
    Index split, begin, end;
    int lane;
    bool has_row, writes;
  };

  // Threads past the last row read nothing, but stay for the shuffles and barriers.
  static KL_FN Seat take_seat(const Arguments& a, Index block) {
    const unsigned thread = thread_index();
    Seat seat{};
    seat.lane = thread / COLUMNS % LANES;
    seat.end = PHASE == Phase::merge ? a.splits : a.length;
    if constexpr (PHASE == Phase::split || PHASE == Phase::write) {
      seat.split = a.blocks_per_split.divide(block);
      block -= seat.split * a.blocks_per_split.value;
      seat.begin = Index(lesser<i64>(i64(seat.split) * a.share, a.length));
      seat.end = seat.begin + lesser(a.share, a.length - seat.begin);
    }
    seat.row = block * (THREADS / LANES) + Index(thread / TEAM_SPAN * COLUMNS + thread % COLUMNS);
    if constexpr (WIDTH > 1) {
      // Where vectors need no alignment, a line's last one steps back to end at the edge.
      const Index width = a.kept.extent[0].value, line = a.vectors_per_line.divide(seat.row);
      seat.row = line * width + lesser((seat.row - line * a.vectors_per_line.value) * WIDTH, width - WIDTH);
    }
    seat.has_row = seat.row < a.rows, seat.writes = seat.has_row && seat.lane == 0;
    if (!seat.has_row) seat.row = 0, seat.end = seat.begin;
    seat.point = a.kept.locate(seat.row);
    return seat;
  }

  // What earlier launches found.
  template <class Row>
  static KL_FN void recall(const Arguments& a, const Seat& seat, Row (&rows)[WIDTH]) {
    static_assert(Config::PASS == 0 || sizeof(Row) <= Config::STATE_BYTES, "the workspace is too small");
    KL_LANES for (int j = 0; j < WIDTH; ++j) {
      if constexpr (Config::PASS > 0) rows[j] = a.carried.template as_pointer<Row>()[seat.row + j];
      rows[j].count = a.length;
    }
  }

  // Runs `round` on fresh states: once, or until every fold of the block has settled.
  template <class Fold, class States, class Round>
  static KL_FN void until_settled(States& states, Round round) {
    KL_LANES for (int j = 0; j < WIDTH; ++j) states.at[j] = Fold::identity();
    for (States starts = states;; states = starts) {
      round();
      bool goes_on = false;
      if constexpr (Fold::REPEATS) {
        KL_UNROLL for (int j = 0; j < WIDTH; ++j) goes_on |= Fold::goes_on(starts.at[j], states.at[j]);
        goes_on = any_in_block(goes_on);
      }
      if (!goes_on) return;
    }
  }

  template <class Body, int PASS, class Row>
  static KL_FN void run_pass(const Arguments& a, const Seat& seat, Row (&rows)[WIDTH]) {
    using Fold = typename Row::template Pass<PASS>;
    using State = typename Fold::State;
    static_assert(sizeof(State) <= Config::STATE_BYTES, "the workspace is too small");
    State* const saved = a.states.template as_pointer<State>() + seat.row;

    Vec<State, WIDTH> team_states;
    auto& states = team_states.at;
    constexpr bool IS_LAST = PASS + 1 == Row::PASSES, IS_USED_AGAIN = !IS_LAST || Config::SPREAD || Fold::REPEATS;
    until_settled<Fold>(team_states, [&]() KL_LAMBDA {
      if constexpr (PHASE == Phase::merge) merge_saved<Fold>(a, seat, saved, states[0]);
      else if constexpr (Config::ACROSS) fold_across<Body, PASS, Fold>(a, seat, rows, states);
      else fold_along<Body, PASS, Fold>(a, seat, rows[0], states[0]);
      if constexpr (LANES > 1) merge_team<Fold, PHASE == Phase::whole && IS_USED_AGAIN>(team_states);
    });

    if constexpr (PHASE == Phase::split) {
      if (seat.writes) KL_LANES for (int j = 0; j < WIDTH; ++j) saved[i64(seat.split) * a.rows + j] = states[j];
    } else {
      KL_LANES for (int j = 0; j < WIDTH; ++j) get<PASS>(rows[j].results) = Fold::result(states[j], a.length);
      if constexpr (IS_LAST) {
        if (seat.writes) write_rows(a, seat, finisher<Body>(a, seat, rows));
      } else if constexpr (PHASE == Phase::whole) {
        run_pass<Body, PASS + 1>(a, seat, rows);
      }
      if constexpr (PHASE == Phase::merge && IS_USED_AGAIN)
        if (seat.writes) a.carried.template as_pointer<Row>()[seat.row] = rows[0];
    }
  }

  using Point = Vec<Index, Config::FOLDED_RANK>;

  // A stride that is known to be 1 lets the compiler fold a thread's steps into its loads.
  template <class Op>
  static KL_FN Index offset(const Arguments& a, const Seat& seat, const Point& point) {
    constexpr bool IS_UNIT = !Config::ACROSS && Config::FOLDED_RANK == 1 && Op::IS_CONTIGUOUS;
    return a.kept.template offset<Op>(seat.point) + (IS_UNIT ? point.at[0] : a.folded.template offset<Op>(point));
  }

  // Between a vector's elements.
  template <class Op>
  static KL_FN Index stride(const Arguments& a) {
    return Config::ACROSS ? a.kept.stride[Op::SLOT][0] : a.folded.stride[Op::SLOT][0];
  }

  // Loads N elements of the WANTED inputs, from element `index` of the seat's first row on.
  template <Mask WANTED, int N>
  static KL_FN void load(Loaded<N, Inputs...>& elements, const Arguments& a, const Seat& seat, Index index) {
    const Point point = a.folded.locate(index);
    ((WANTED & Inputs::BIT ? elements.template of<Inputs>().load(a.slots[Inputs::SLOT], offset<Inputs>(a, seat, point),
                                                                 stride<Inputs>(a))
                           : void()),
     ...);
  }

  // Fills in the WANTED derived inputs. It comes after a step's loads, since it waits for them.
  template <class Body, Mask WANTED, Mask LOADED = WANTED, int N>
  static KL_FN void derive(Loaded<N, Inputs...>& elements, const Arguments& a, const Seat& seat, Index index) {
    if constexpr (((Inputs::IS_DERIVED && (WANTED & Inputs::BIT)) || ...)) {
      const Point point = a.folded.locate(index);
      ((WANTED & Inputs::BIT ? elements.template derive<Body, Inputs, LOADED>(a.slots, offset<Inputs>(a, seat, point),
                                                                              stride<Inputs>(a))
                             : void()),
       ...);
    }
  }

  // How many elements precede the first aligned vector. The planner makes the dense inputs agree.
  // The CPU needs none, and its wide vectors would make the bits depend on where an array lies.
  static KL_FN Index misaligned_head(const Arguments& a, const Seat& seat) {
    if constexpr (!Config::PEEL || WARP == 1) return 0;
    Index head = 0;
    const auto measure = [&](auto op) KL_LAMBDA {
      using Op = decltype(op);
      if constexpr (Op::IS_CONTIGUOUS && IS_SAME<typename Op::Source, Stored>) {
        const auto* start = a.slots[Op::SLOT].template as_pointer<typename Op::Element>();
        start += a.kept.template offset<Op>(seat.point) + seat.begin;
        head = Index((0 - reinterpret_cast<u64>(start) / sizeof *start) % VEC);
      }
    };
    (measure(Inputs{}), ...);
    return lesser(head, seat.end - seat.begin);
  }

  template <class Body, int PASS, class Fold, class Row, int N>
  static KL_FN void absorb(typename Fold::State& state, const Row& row, const Loaded<N, Inputs...>& elements,
                           Index index) {
    const auto terms = for_lanes<N>([&](int j) KL_LAMBDA {
      return Body::terms(Constant<PASS>{}, row, elements.template at<Inputs, IN_TERMS>(j)...);
    });
    Fold::absorb(state, terms, index, 1);
  }

  // Into a state of its own, since single elements would be rounded away in that of a long row.
  template <class Body, int PASS, class Fold, class Row>
  static KL_FN auto fold_singly(const Arguments& a, const Seat& seat, const Row& row, typename Fold::State state,
                                Index begin, Index end) {
    KL_ROLLED for (Index index = begin + seat.lane; index < end; index += LANES) {
      Loaded<1, Inputs...> element;
      load<IN_TERMS>(element, a, seat, index);
      derive<Body, IN_TERMS>(element, a, seat, index);
      absorb<Body, PASS, Fold>(state, row, element, index);
    }
    return state;
  }

  template <class Body, int PASS, class Fold, class Row>
  static KL_FN void fold_along(const Arguments& a, const Seat& seat, const Row& row, typename Fold::State& state) {
    const Index begin = seat.begin + misaligned_head(a, seat), end = begin + ((seat.end - begin) & -VEC);
    const auto fresh = state;
    if constexpr (Config::PEEL) state = fold_singly<Body, PASS, Fold>(a, seat, row, fresh, seat.begin, begin);

    constexpr int STEP = LANES * VEC;
    KL_ROLLED for (Index first = begin + seat.lane * VEC; first < end; first += UNROLL * STEP) {
      // Steps past the end repeat the first and are discarded: behind a branch, each load would be awaited.
      const auto is_past = [&](int u) KL_LAMBDA { return Config::RAGGED && u > 0 && first + u * STEP >= end; };
      Loaded<VEC, Inputs...> elements[UNROLL];
      KL_UNROLL for (int u = 0; u < UNROLL; ++u)
        load<IN_TERMS>(elements[u], a, seat, is_past(u) ? first : first + u * STEP);
      KL_UNROLL for (int u = 0; u < UNROLL; ++u) {
        derive<Body, IN_TERMS>(elements[u], a, seat, is_past(u) ? first : first + u * STEP);
        const auto before = state;
        absorb<Body, PASS, Fold>(state, row, elements[u], first + u * STEP);
        if (is_past(u)) state = before;
      }
    }
    if constexpr (Config::PEEL)
      state = Fold::merge(state, fold_singly<Body, PASS, Fold>(a, seat, row, fresh, end, seat.end));
  }

  template <class Body, int PASS, class Fold, class Row>
  static KL_FN void fold_across(const Arguments& a, const Seat& seat, const Row (&rows)[WIDTH],
                                typename Fold::State (&states)[WIDTH]) {
    // Absorbs `count` elements into row j. They lie a team apart, from `first` on.
    const auto absorb_some = [&](auto count, int j, const auto* elements, Index first) KL_LAMBDA {
      const auto terms = for_lanes<decltype(count)::VALUE>([&](int u) KL_LAMBDA {
        return Body::terms(Constant<PASS>{}, rows[j], elements[u].template at<Inputs, IN_TERMS>(j)...);
      });
      Fold::absorb(states[j], terms, first, LANES);
    };

    Index index = seat.begin + seat.lane;
    KL_ROLLED for (; index + (UNROLL - 1) * LANES < seat.end; index += UNROLL * LANES) {
      Loaded<VEC, Inputs...> elements[UNROLL];
      KL_UNROLL for (int u = 0; u < UNROLL; ++u) load<IN_TERMS>(elements[u], a, seat, index + u * LANES);
      KL_UNROLL for (int u = 0; u < UNROLL; ++u) derive<Body, IN_TERMS>(elements[u], a, seat, index + u * LANES);
      KL_LANES for (int j = 0; j < WIDTH; ++j) absorb_some(Constant<UNROLL>{}, j, elements, index);
    }

    // The rest are absorbed singly, but loaded a few at a time. As in fold_along, those past the end are discarded.
    constexpr int FEW = WARP == 1 ? 1 : UNROLL > 4 ? 4 : UNROLL - 1;
    if constexpr (Config::RAGGED && UNROLL > 1)
      KL_ROLLED for (; index < seat.end; index += FEW * LANES) {
        const auto is_past = [&](int u) KL_LAMBDA { return u > 0 && index + u * LANES >= seat.end; };
        const auto place = [&](int u) KL_LAMBDA { return is_past(u) ? index : index + u * LANES; };
        Loaded<VEC, Inputs...> elements[FEW];
        KL_UNROLL for (int u = 0; u < FEW; ++u) load<IN_TERMS>(elements[u], a, seat, place(u));
        KL_UNROLL for (int u = 0; u < FEW; ++u) {
          derive<Body, IN_TERMS>(elements[u], a, seat, place(u));
          KL_LANES for (int j = 0; j < WIDTH; ++j) {
            const auto before = states[j];
            absorb_some(Constant<1>{}, j, elements + u, place(u));
            if (is_past(u)) states[j] = before;
          }
        }
      }
  }

  template <class Fold, class State>
  static KL_FN void merge_saved(const Arguments& a, const Seat& seat, const State* saved, State& state) {
    KL_ROLLED for (Index first = seat.lane; first < seat.end; first += UNROLL * LANES) {
      State parts[UNROLL];
      KL_UNROLL for (int u = 0; u < UNROLL; ++u)
        parts[u] = first + u * LANES < seat.end ? saved[i64(first + u * LANES) * a.rows] : Fold::identity();
      // Among themselves first, since each would lose digits to a large state.
      KL_UNROLL for (int u = 1; u < UNROLL; ++u) parts[0] = Fold::merge(parts[0], parts[u]);
      state = Fold::merge(state, parts[0]);
    }
  }

  template <class Fold, class States>
  static KL_FN void merge_into(States& states, const States& others) {
    KL_LANES for (int j = 0; j < WIDTH; ++j) states.at[j] = Fold::merge(states.at[j], others.at[j]);
  }

  // Merges the states of the lanes that are FIRST, 2 FIRST, ... apart, up to LAST.
  template <class Fold, int FIRST, int LAST, class States>
  static KL_FN void merge_by_shuffles(States& states) {
    KL_UNROLL for (int mask = FIRST; mask < LAST; mask *= 2) merge_into<Fold>(states, shuffle_xor(states, mask));
  }

  // Leaves the merged states in the team's first lane, or in every lane if they will be used AGAIN.
  template <class Fold, bool AGAIN, class States>
  static KL_FN void merge_team(States& states) {
    // A group merges by shuffles, and groups through shared memory. Shuffling a vector of states
    // is much code for the compiler, which a single round of it does not repay.
    constexpr int GROUP = TEAM_SPAN <= WARP ? TEAM_SPAN : WIDTH > 1 && 2 * COLUMNS == WARP ? COLUMNS : WARP;
    constexpr int GROUPS = TEAM_SPAN / GROUP;
    static_assert(COLUMNS <= WARP, "a warp holds a lane of every interleaved team");
    if constexpr (COLUMNS < GROUP) merge_by_shuffles<Fold, COLUMNS, GROUP>(states);

    if constexpr (GROUPS > 1) {
      auto& board = shared<States[THREADS / GROUP][COLUMNS]>();
      const unsigned thread = thread_index(), group = thread / GROUP, lane = thread % GROUP;
      if (lane < COLUMNS) board[group][lane] = states;
      sync_block();  // every group has posted
      if (!AGAIN && group % GROUPS != 0) return;

      constexpr int READERS = WIDTH > 1 ? 1 : GROUP / COLUMNS < GROUPS ? GROUP / COLUMNS : GROUPS;
      const unsigned reader = group - group % GROUPS + lane / COLUMNS % READERS, column = lane % COLUMNS;
      states = board[reader][column];
      KL_ROLLED for (int g = READERS; g < GROUPS; g += READERS) merge_into<Fold>(states, board[reader + g][column]);
      if constexpr (READERS > 1) merge_by_shuffles<Fold, COLUMNS, COLUMNS * READERS>(states);
      if (AGAIN) sync_block();  // the board may be written again
    }
  }

  // `values` has an entry for each of the WANTED results.
  template <Mask WANTED, class Op, class Values>
  static KL_FN void write(const Values& values, const Arguments& a, const Seat& seat, const Point& point) {
    constexpr int PLACE = ((Results::SLOT < Op::SLOT && (WANTED & Results::BIT)) + ...);
    if constexpr ((WANTED & Op::BIT) != 0)
      store<Op>(a.slots[Op::SLOT], offset<Op>(a, seat, point), stride<Op>(a), get<PLACE>(values));
  }

  // The results that have one element for a row, then what the SPREAD ones have in common.
  template <class Body, class Row>
  static KL_FN auto finisher(const Arguments& a, const Seat& seat, const Row (&rows)[WIDTH]) {
    Loaded<WIDTH, Inputs...> elements;
    load<IN_FINISH>(elements, a, seat, 0);
    derive<Body, IN_FINISH>(elements, a, seat, 0);
    return [&rows, elements](int j) KL_LAMBDA {
      return Body::finish(rows[j], elements.template at<Inputs, IN_FINISH>(j)...);
    };
  }

  template <class Finished>
  static KL_FN void write_rows(const Arguments& a, const Seat& seat, Finished finished) {
    const auto values = for_lanes<WIDTH>(finished);
    (write<~Mask(Config::SPREAD), Results>(values, a, seat, {}), ...);
  }
};

}  // namespace kl::reduce
