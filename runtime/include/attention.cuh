// The attention pattern: softmax(body(q k^T scale) + mask) v, a block of keys at a time, so that no score reaches
// memory. patterns/attention composes the Config from the pieces in attention/.
//
// A tile has up to ROWS rows: queries, each in PACK heads that share their keys. Its blocks of KEYS keys are visited
// last to first, so those that a causal mask cuts come at the start.
#pragma once
#include "math_policies.cuh"
#include "indexing.cuh"

namespace kl::attention {

// Of the scores. In q, k, v and the result, the third is the position and the fourth the column.
enum Axis { BATCH, HEAD, QUERY, KEY, POSITION = QUERY, COLUMN = KEY };

// A tile, or one split of its keys.
struct Work {
  i32 batch, head, query;  // of its first row
  i32 length;              // of the batch's keys
  i32 key, stop;           // its blocks start at key, key - KEYS, ..., as long as that is above stop
  i32 split;
  i32 queries;             // none in what follows a worker's last
};

// Rows past the queries stand for the nearest one, and are never stored.
struct Row {
  i32 head, query;
  bool is_real;
};

// Keys, from the first to the one past the last.
struct Span {
  i32 from, to;
};

// What consecutive rows see.
struct Sight {
  Span by_any, by_all;

  template <int KEYS> KL_FN bool misses(i32 key) const { return key >= by_any.to || key + KEYS <= by_any.from; }
  template <int KEYS> KL_FN bool cuts_end(i32 key) const { return key + KEYS > by_all.to; }
  KL_FN bool cuts_start(i32 key) const { return key < by_all.from; }
};

// Packs of heads that are tiled alike; patterns/attention/order.py says how. Tiles go from the last queries, which
// see the most, to the first: pack by pack, or if `is_longest_first`, in all packs at once.
struct Part {
  struct Place { i32 pack, query; };

  i32 packs;
  i32 queries, end;  // it is the first queries' tile that is short, so it may start before them
  i32 is_longest_first;
  Divisor<i32> inner;

  KL_FN Place place_of(i32 tile) const {
    const i32 slow = inner.divide(tile), fast = tile - slow * inner.value;
    return {is_longest_first ? fast : slow, end - (1 + (is_longest_first ? slow : fast)) * queries};
  }
};

template <class Config>
struct Arguments : Config::Maps {
  // The body's inputs come first.
  enum { Q = Config::INPUTS, K, V, MASK, LENGTHS, OUT, LSE, PARTIALS, COUNTER, ALARM, SLOTS = ALARM + 2 };
  static constexpr i32 NEVER = -(1 << 30);
  static constexpr bool HAS_LENGTHS = Config::Lengths::ACCESS != Access::absent;

  Slot slots[SLOTS];
  i64 stride[PARTIALS][4];
  f32 scale;
  f32 slope, natural_slope;  // from what the softmax is given to exponents of 2, and of e
  f32 headroom, unit;        // a row's greatest score has the weight unit = 2^-headroom
  i32 extent[4];
  i32 left, right, is_aligned_to_end;  // of the window
  i32 items, workers;
  Part all, tail;  // the last packs of all are the tail's
  Divisor<i32> splits, packs, group;

  KL_FN Work work(i32 item) const {
    const i32 tile = splits.divide(item), packs_before = all.packs - tail.packs;
    const i32 tiles_before = packs_before * all.inner.value;
    const bool is_tail = tile >= tiles_before;
    const Part& own = is_tail ? tail : all;
    const Part::Place place = own.place_of(tile - is_tail * tiles_before);
    const i32 pack = place.pack + is_tail * packs_before;

    Work work;
    work.batch = packs.divide(pack);
    work.head = (pack - work.batch * packs.value) * Config::PACK;
    work.query = place.query, work.queries = own.queries;
    work.length = length_of(work.batch);
    work.split = item - tile * splits.value;

    // With lengths, blocks end where the keys do, since the copy engine would bring whatever lies beyond.
    const Span keys = sight(work, 0, Config::ROWS).by_any;
    const i32 end = HAS_LENGTHS ? keys.to : blocks_of(keys.to) * Config::KEYS;
    const i32 blocks = blocks_of(end - keys.from);
    const i32 each = Config::IS_SPLIT ? splits.divide(blocks + splits.value - 1) : blocks;
    work.key = end - (1 + lesser(work.split * each, blocks)) * Config::KEYS;
    work.stop = end - (1 + lesser(work.split * each + each, blocks)) * Config::KEYS;
    return work;
  }

  KL_FN Row row(const Work& work, u32 number) const {
    const i32 own = number / Config::PACK, query = work.query + own;
    return {work.head + i32(number % Config::PACK), larger(lesser(query, extent[QUERY] - 1), 0),
            own < work.queries && u32(query) < u32(extent[QUERY])};
  }

  KL_FN Span visible(const Work& work, i32 query) const {
    const i32 own_key = query + (is_aligned_to_end ? work.length - extent[QUERY] : 0);
    return {larger(own_key - left, 0), lesser(own_key + right + 1, work.length)};
  }

  KL_FN Sight sight(const Work& work, u32 first_row, u32 rows) const {
    const i32 first = larger(work.query + i32(first_row / Config::PACK), 0);
    const i32 past = lesser<i32>((first_row + rows - 1) / Config::PACK + 1, work.queries);
    const i32 last = lesser(work.query + past, extent[QUERY]) - 1;
    const Span top = visible(work, first), bottom = visible(work, last);
    const bool sees_any = first <= last && top.from < bottom.to;
    return {{top.from, sees_any ? bottom.to : NEVER}, {bottom.from, top.to}};
  }

  template <class Element>
  KL_FN Element* at(int slot, i32 batch, i32 head, i32 position) const {
    const i64* const step = stride[slot];
    return slots[slot].template as_pointer<Element>() + batch * step[BATCH] + head * step[HEAD] +
           position * step[POSITION];
  }

 private:
  static KL_FN i32 blocks_of(i32 keys) { return u32(larger(keys, 0) + Config::KEYS - 1) / Config::KEYS; }

  KL_FN i32 length_of(i32 batch) const {
    if constexpr (!HAS_LENGTHS) return extent[KEY];
    const i64 given = widen(*at<const typename Config::Lengths::Element>(LENGTHS, batch, 0, 0));
    if (u64(given) > u64(extent[KEY])) raise_alarm(slots + ALARM);
    return i32(larger<i64>(lesser<i64>(given, extent[KEY]), 0));
  }
};

template <class Config>
struct Schedule {
  static constexpr int THREADS = Config::THREADS, RESIDENT = Config::RESIDENT;
  using Arguments = attention::Arguments<Config>;

  template <class Body>
  static KL_FN void run(const Arguments& a) { Config::template Pipeline<Body>::run(a); }
};

}  // namespace kl::attention
