// The top pattern: the k elements of each row for which the body is greatest, in order, with their
// indices. patterns/top.py chooses the Config and fills the Arguments.
//
// An element's value and index make one key. Keys are distinct, so the result cannot depend on the
// order of the work. Each launch leaves lists of the best keys, sorted, and padded with zero.
#pragma once
#include "folds.cuh"
#include "operands.cuh"

namespace kl::top {

enum class Phase {
  heap,    // a thread passes its row through a heap
  filter,  // a team keeps the best of a chunk: of the row, or of an earlier launch's lists
  merge,   // joins lists two by two
};

struct WideKey {
  u64 order, position;
  KL_FN bool operator>(const WideKey& other) const {
    return order != other.order ? order > other.order : position > other.position;
  }
};

KL_FN u32 upper(u64 key) { return u32(key >> 32); }
KL_FN u64 upper(WideKey key) { return key.order; }

// An unsigned integer that sorts as the value does, with NaN the greatest and both zeros equal.
template <class T>
KL_FN auto order_of(T value) {
  using Order = Unsigned<sizeof(T) == 8 ? 8 : 4>;
  constexpr Order SIGN = Order(1) << (8 * sizeof(Order) - 1);
  if constexpr (IS_FLOAT<T>) {
    const Order bits = bit_cast<Order>(value + T(0));
    return where(value != value, ~Order(0), bits ^ (Order(Signed<sizeof(T)>(bits) >> (8 * sizeof(T) - 1)) | SIGN));
  } else {
    return IS_SIGNED<T> ? Order(value) ^ SIGN : Order(value);
  }
}

template <class Config, class Inputs = typename Config::Inputs, class Results = typename Config::Results>
struct Schedule;

template <class Config, class... Inputs, class Values, class Positions>
struct Schedule<Config, List<Inputs...>, List<Values, Positions>> {
  using Index = typename Config::Index;
  using Key = If<Config::WIDE, WideKey, u64>;
  static constexpr int THREADS = Config::THREADS, RESIDENT = 0, LANES = Config::LANES, UNROLL = Config::UNROLL;
  static constexpr int OPERANDS = sizeof...(Inputs) + 2;

  struct Arguments {
    Slot slots[Config::SLOTS];
    Slot source, target;  // [rows][lists][keys]
    Dimensions<Index, Config::KEPT_RANK, OPERANDS> kept;
    Index stride[OPERANDS];  // along a row
    Index rows, length;      // of the source
    Index keys;              // in each of the target's lists
    Divisor<Index> lists;    // of the target, for each row
    Divisor<Index> joined;   // merge: the keys in two of the source's lists
  };

  template <class Body>
  static KL_FN void run(const Arguments& a) {
    await_previous_kernel();
    if constexpr (Config::PHASE == Phase::heap) run_heap<Body>(a);
    else if constexpr (Config::PHASE == Phase::filter) run_filter<Body>(a);
    else run_merge<Body>(a);
  }

 private:
  using Point = Vec<Index, Config::KEPT_RANK>;

  template <class Op>
  static KL_FN Index offset(const Arguments& a, const Point& row, Index index) {
    return a.kept.template offset<Op>(row) + index * a.stride[Op::SLOT];
  }

  template <class Body>
  static KL_FN auto value_at(const Arguments& a, const Point& row, Index index) {
    Loaded<1, Inputs...> element;
    (element.template of<Inputs>().load(a.slots[Inputs::SLOT], offset<Inputs>(a, row, index), Index(0)), ...);
    (element.template derive<Body, Inputs>(a.slots, offset<Inputs>(a, row, index), Index(0)), ...);
    return Body::apply(element.template at<Inputs>(0)...);
  }

  // Of equal values, the one with the lowest index has the greatest key.
  template <class Body>
  static KL_FN Key key_at(const Arguments& a, const Point& row, Index index) {
    const auto order = order_of(value_at<Body>(a, row, index));
    const auto wanted = Config::LARGEST ? order : ~order;
    static_assert(Config::WIDE || sizeof order == 4, "the key is too narrow");
    if constexpr (Config::WIDE) return {wanted, ~u64(index)};
    else return u64(wanted) << 32 | ~u32(index);
  }

  // The value is computed again, since a key has lost a zero's sign.
  template <class Body>
  static KL_FN void emit(const Arguments& a, Index row, Index list, Index place, Key key) {
    if constexpr (Config::IS_LAST) {
      Index index;
      if constexpr (Config::WIDE) index = Index(~key.position);
      else index = Index(~u32(key));
      const Point point = a.kept.locate(row);
      using T = decltype(value_at<Body>(a, point, index));
      store<Values>(a.slots[Values::SLOT], offset<Values>(a, point, place), Index(0),
                    Vec<T, 1>{{value_at<Body>(a, point, index)}});
      store<Positions>(a.slots[Positions::SLOT], offset<Positions>(a, point, place), Index(0), Vec<Index, 1>{{index}});
    } else {
      a.target.template as_pointer<Key>()[(i64(row) * a.lists.value + list) * a.keys + place] = key;
    }
  }

  // Puts a key in place of a heap's root, which is its least.
  static KL_FN void sift(Key* heap, i64 size, Key key) {
    i64 hole = 0;
    for (i64 child = 1; child < size; hole = child, child = 2 * child + 1) {
      child += child + 1 < size && heap[child] > heap[child + 1];
      if (heap[child] > key) break;
      heap[hole] = heap[child];
    }
    heap[hole] = key;
  }

  template <class Body>
  static KL_FN void run_heap(const Arguments& a) {
    const Index row = Index(block_index()) * THREADS + thread_index();
    if (row >= a.rows) return;
    const Point point = a.kept.locate(row);
    Key* const heap = a.target.template as_pointer<Key>() + i64(row) * a.keys;
    for (Index place = 0; place < a.keys; ++place) heap[place] = {};
    Key least{};
    for (Index index = 0; index < a.length; ++index)
      if (const Key key = key_at<Body>(a, point, index); key > least) sift(heap, a.keys, key), least = heap[0];
    for (Index size = a.keys - 1; size >= 0; --size) {
      emit<Body>(a, row, 0, size, heap[0]);
      sift(heap, size, heap[size]);
    }
  }

  static KL_FN int count_greater(const Key* keys, int count, Key key) {
    int greater = 0;
    for (int i = 0; i < count; ++i) greater += keys[i] > key;
    return greater;
  }

  // The k-th greatest of the lanes' own greatest keys is a floor for the chunk's best k. Only k lanes
  // can have keys that reach it, and on most data few keys do. Those are then ranked by counting.
  struct Board {
    Key greatest[LANES], floor, candidates[UNROLL == 1 ? LANES : LANES / 2 * UNROLL];
    u32 count;
  };

  template <class Body>
  static KL_FN void run_filter(const Arguments& a) {
    const int lane = unsigned(thread_index()) % LANES, team = unsigned(thread_index()) / LANES;
    const Index chunk = Index(block_index()) * (THREADS / LANES) + team;
    const Index row = lesser(a.lists.divide(chunk), a.rows - 1), list = chunk - row * a.lists.value;
    const bool has_chunk = list < a.lists.value;
    const Point point = a.kept.locate(row);

    // Places past the end read the last key, and count as zero: behind a branch, each load would be awaited.
    const Index first = (has_chunk ? list : 0) * (LANES * UNROLL) + lane;
    const auto key_of = [&](int u) KL_LAMBDA {
      const Index index = first + u * LANES, nearest = lesser(index, a.length - 1);
      Key key;
      if constexpr (Config::IS_FIRST) key = key_at<Body>(a, point, nearest);
      else key = a.source.template as_pointer<Key>()[i64(row) * a.length + nearest];
      return where(index == nearest, key, Key{});
    };

    // Only the keys' upper halves are held. A lane meets equal values in order, so its first is the greatest.
    Vec<decltype(upper(Key{})), UNROLL> orders;
    KL_UNROLL for (int u = 0; u < UNROLL; ++u) orders.at[u] = upper(key_of(u));
    const auto highest = fold::tree(orders, [](auto x, auto y) KL_LAMBDA { return x > y ? x : y; });
    const Key greatest = key_of(fold::first_where<UNROLL>([&](int u) KL_LAMBDA { return orders.at[u] == highest; }));

    Board& board = shared<Board[THREADS / LANES]>()[team];
    board.greatest[lane] = greatest;
    if (lane == 0) board.floor = {}, board.count = 0;
    sync_block();  // every lane has posted
    if constexpr (UNROLL > 1) {
      if (greatest > Key{} && count_greater(board.greatest, LANES, greatest) == a.keys - 1) board.floor = greatest;
      sync_block();  // the floor is known
    }
    const Key floor = board.floor;
    u32 hopeful = 0;
    KL_UNROLL for (int u = 0; u < UNROLL; ++u) hopeful |= u32(orders.at[u] >= upper(floor)) << u;
    KL_ROLLED for (; hopeful; hopeful &= hopeful - 1)
      if (const Key key = key_of(lowest_bit(hopeful)); !(floor > key) && key > Key{})
        board.candidates[take_ticket(board.count)] = key;
    sync_block();  // the candidates are all there

    if (!has_chunk) return;
    const int count = board.count;
    for (int i = lane; i < count || i < a.keys; i += LANES) {
      const Key key = i < count ? board.candidates[i] : Key{};
      const int place = i < count ? count_greater(board.candidates, count, key) : i;
      if (place < a.keys) emit<Body>(a, row, list, place, key);
    }
  }

  // A thread moves one key, past those of the other list that come first. A last list may have no other.
  template <class Body>
  static KL_FN void run_merge(const Arguments& a) {
    const Index thread = Index(block_index()) * THREADS + thread_index(), pair = a.joined.divide(thread);
    const Index row = a.lists.divide(pair), list = pair - row * a.lists.value, half = a.joined.value / 2;
    if (row >= a.rows) return;
    const Index own = thread - pair * a.joined.value, start = list * a.joined.value;
    const Key* const both = a.source.template as_pointer<Key>() + i64(row) * a.length + start;
    const auto key_of = [&](Index place) KL_LAMBDA { return start + place < a.length ? both[place] : Key{}; };

    const bool is_first = own < half;
    const Key key = key_of(own);
    Index low = 0, high = half;
    while (low < high) {
      const Index middle = (low + high) / 2;
      const bool comes_first = is_first ? key_of(half + middle) > key : !(key > key_of(middle));
      if (comes_first) low = middle + 1;
      else high = middle;
    }
    if (const Index place = (is_first ? own : own - half) + low; place < a.keys) emit<Body>(a, row, list, place, key);
  }
};

}  // namespace kl::top
