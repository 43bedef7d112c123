// How the threads that hold a row merge their states, so that every one of them has the result.
//
// Within a warp they shuffle. Beyond it each block has a board in shared memory for each pass.
// In a cluster every block pushes its parts to all the boards: nobody reads remotely, so a block may
// leave as soon as its own board is full.
#pragma once
#include "reduce.cuh"
#include "target/cluster.cuh"

namespace kl::row {

template <class Config, class Row> struct Team;

template <class Config, class... Passes>
struct Team<Config, fold::Row<Passes...>> {
  static constexpr int LANES = Config::LANES, CLUSTER = Config::CLUSTER;

  static KL_FN int rank() { return unsigned(block_index()) % CLUSTER; }

  // Early, so that the whole cluster has long been running by the first exchange.
  static KL_FN void assemble() {
    if constexpr (CLUSTER > 1) {
      Boards& boards = shared<Boards>();
      if (thread_index() == 0) open(boards);
      announce_to_cluster();
    }
  }

  template <int PASS, class Fold, class States>
  static KL_FN void merge(States& states) {
    if constexpr (Config::ACROSS && LANES > 1) merge_across<PASS, Fold>(states, get<PASS>(shared<Boards>()));
    else if constexpr (!Config::ACROSS) merge_along<PASS, Fold>(states.at[0]);
  }

 private:
  // Along a row each warp has a part. Across rows, a block has one for each row.
  static constexpr int WARPS = (LANES + WARP - 1) / WARP, ROWS = Config::ACROSS ? Config::COLUMNS * Config::VEC : 1;
  static constexpr int PARTS = Config::ACROSS ? CLUSTER * ROWS : CLUSTER * Config::THREADS / WARP;
  static_assert(CLUSTER == 1 || (LANES > 1 && LANES * Config::COLUMNS == Config::THREADS),
                "a cluster's blocks each hold one team");

  template <class State> struct alignas(4) alignas(State) Part { State state; };  // whole words, to be sent

  template <class State>
  struct Board {
    Inbox inbox;
    Part<State> parts[PARTS], posted[Config::ACROSS ? LANES : 1][ROWS];
  };
  using Boards = Tuple<Board<typename Passes::State>...>;

  template <int... I, class... Each>
  static KL_FN void open(Items<Indices<I...>, Each...>& boards) {
    (get<I>(boards).inbox.open(), ...);
  }

  template <int PASS, class Board>
  static KL_FN void begin_exchange(Board& board) {
    if constexpr (PASS == 0) await_cluster();
    if (thread_index() == 0) board.inbox.expect(sizeof board.parts);
  }

  template <class State, class Inbox>
  static KL_FN void send(const State& state, Part<State>& place, Inbox& inbox, int peer) {
    const auto words = bit_cast<Vec<u32, sizeof place / 4>>(Part<State>{state});
    KL_UNROLL for (int i = 0; i < int(sizeof place / 4); ++i)
      send_word(words.at[i], reinterpret_cast<u32*>(&place) + i, inbox, peer);
  }

  template <class Fold, int COUNT, class State>
  static KL_FN void merge_by_shuffles(State& state) {
    KL_UNROLL for (int mask = 1; mask < COUNT; mask *= 2) state = Fold::merge(state, reduce::shuffle_xor(state, mask));
  }

  template <int PASS, class Fold, class State>
  static KL_FN void merge_along(State& state) {
    merge_by_shuffles<Fold, LANES < WARP ? LANES : WARP>(state);
    if constexpr (constexpr int COUNT = CLUSTER * WARPS; COUNT > 1) {
      auto& board = get<PASS>(shared<Boards>());
      const unsigned warp = unsigned(thread_index()) / WARP, lane = unsigned(thread_index()) % WARP;
      if constexpr (CLUSTER == 1) {
        if (lane == 0) board.parts[warp].state = state;
        sync_block();  // every warp has posted
      } else {
        begin_exchange<PASS>(board);
        if (lane < CLUSTER) send(state, board.parts[rank() * WARPS + warp], board.inbox, lane);
        board.inbox.await();
      }
      // A team need not be a power of two of warps: the lanes past its parts add nothing.
      constexpr int READERS = COUNT > 16 ? 32 : COUNT > 8 ? 16 : COUNT > 4 ? 8 : COUNT > 2 ? 4 : 2;
      const auto* parts = board.parts + warp / WARPS * WARPS;
      state = lane % READERS < COUNT ? parts[lane % READERS].state : Fold::identity();
      KL_UNROLL for (int first = WARP; first < COUNT; first += WARP)
        if (first + lane < COUNT) state = Fold::merge(state, parts[first + lane].state);
      merge_by_shuffles<Fold, READERS>(state);
    }
  }

  // COUNT states that lie a row of the board apart, merged pairwise.
  template <class Fold, int COUNT, class State>
  static KL_FN State merge_column(const Part<State>* column) {
    if constexpr (COUNT == 1) {
      return column->state;
    } else if constexpr (COUNT <= 8) {
      constexpr int HALF = COUNT / 2;
      return Fold::merge(merge_column<Fold, HALF>(column), merge_column<Fold, HALF>(column + HALF * ROWS));
    } else {
      State state = Fold::identity();
      KL_ROLLED for (int i = 0; i < COUNT; i += 8) state = Fold::merge(state, merge_column<Fold, 8>(column + i * ROWS));
      return state;
    }
  }

  // A thread has a state for each of VEC rows. They are turned over, so that one thread merges each row.
  template <int PASS, class Fold, class States, class Board>
  static KL_FN void merge_across(States& states, Board& board) {
    static_assert(LANES * Config::COLUMNS == Config::THREADS && ROWS <= Config::THREADS, "a thread merges each row");
    const unsigned thread = thread_index(), first = thread % Config::COLUMNS * Config::VEC;
    auto* const own = board.posted[thread / Config::COLUMNS] + first;
    KL_LANES for (int j = 0; j < Config::VEC; ++j) own[j].state = states.at[j];
    sync_block();  // every lane has posted
    if constexpr (CLUSTER > 1) begin_exchange<PASS>(board);
    if (thread < ROWS) {
      auto state = merge_column<Fold, LANES>(&board.posted[0][thread]);
      if constexpr (CLUSTER > 1) {
        KL_ROLLED for (int peer = 0; peer < CLUSTER; ++peer)
          send(state, board.parts[rank() * ROWS + thread], board.inbox, peer);
        board.inbox.await();
        state = merge_column<Fold, CLUSTER>(board.parts + thread);
      }
      board.posted[0][thread].state = state;
    }
    sync_block();  // every row is merged
    KL_LANES for (int j = 0; j < Config::VEC; ++j) states.at[j] = board.posted[0][first + j].state;
  }
};

}  // namespace kl::row
