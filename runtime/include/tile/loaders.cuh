// Loaders fill one input's part of a stage, with zeros past its edges. Each is made for one piece of work, and has
//   fetch(step)                      reads what must pass through registers
//   start(fetched, stage, barrier)   writes the stage, or starts the copies that will
//   signal(barrier)                  counts on the barrier, ARRIVALS times in all, once the stage is full.
// Those whose threads take lines also `put` each of their JOBS by itself.
#pragma once
#include "tile/codes.cuh"
#include "tile/storage.cuh"

namespace kl::contract {

enum class Delivery { sync, async, tma };

// Who takes which of a stage's lines, as its storage numbers them. `line` is LINES or more for no line.

// Threads take runs of RUN lines in turn.
template <int LINES, int THREADS, int RUN>
struct InTurn {
  static constexpr int JOBS = (LINES / RUN + THREADS - 1) / THREADS * RUN;
  static constexpr bool IS_EVEN = JOBS * THREADS == LINES;
  static KL_FN u32 line(u32 thread, int job) { return (thread + job / RUN * THREADS) * RUN + job % RUN; }
};

// Each warp takes one run of whole tiles.
template <int LINES, int THREADS>
struct Tilewise {
  static constexpr int JOBS = LINES / THREADS;
  static constexpr bool IS_EVEN = true;
  static KL_FN u32 line(u32 thread, int job) { return (thread / WARP * JOBS + job) * WARP + thread % WARP; }
};

// The whole block joins in one slice after another.
template <int LINES, int THREADS, int PER_SLICE>
struct Cooperative {
  static constexpr int ROUNDS = (PER_SLICE + THREADS - 1) / THREADS, JOBS = LINES / PER_SLICE * ROUNDS;
  static constexpr bool IS_EVEN = false;
  static KL_FN u32 line(u32 thread, int job) {
    const u32 along = job % ROUNDS * THREADS + thread;
    return along < PER_SLICE ? job / ROUNDS * PER_SLICE + along : LINES;
  }
};

// An input in global memory, from where a piece of work begins.
template <class Config, class Side>
struct Window {
  using Source = typename Side::Source;
  using Stored = typename Source::Element;
  static constexpr Role SLICED = Side::ALONG_DEPTH ? Side::ROLE : DEPTH, ALONG = Side::ALONG_DEPTH ? DEPTH : Side::ROLE;

  const Arguments<Config>& a;
  const Stored* array;
  i64 start = 0;
  i32 outer, depth;

  KL_FN Window(const Arguments<Config>& a, const typename Arguments<Config>::Work& work)
      : a(a), array(a.slots[Source::SLOT].template as_pointer<Stored>()),
        outer(work.origin[Side::ROLE]), depth(work.origin[DEPTH]) {
    if constexpr (Side::IS_UNFOLDED) array = settled(array + a.batch_offset(Source::SLOT, work));
    else start = a.batch_offset(Source::SLOT, work) + outer * stride(Side::ROLE) + depth * stride(DEPTH);
  }

  KL_FN i64 stride(Role role) const {
    return role == ALONG && Source::IS_CONTIGUOUS ? 1 : a.stride[Source::SLOT][role];
  }

  KL_FN i64 offset(i32 step, u32 slice, u32 along) const {
    return start + slice * stride(SLICED) + along * stride(ALONG) + step * Config::DEPTH * stride(DEPTH);
  }

  // How many elements are inside from there on, in a slice or one that is `further` on. It may be negative.
  KL_FN i32 inside(i32 step, i32 slice, i32 along, i32 further = 0) const {
    const i32 across = a.extent[Side::ROLE] - outer, deep = a.extent[DEPTH] - depth - step * Config::DEPTH;
    return further < (Side::ALONG_DEPTH ? across : deep) - slice ? (Side::ALONG_DEPTH ? deep : across) - along : 0;
  }
};

// What the loaders share whose threads take lines, of Side::LINE elements.
template <class Self, class Config, class Side, class Share>
struct ByLines {
  using Element = typename Side::Element;
  static constexpr int JOBS = Share::JOBS, ARRIVALS = Config::LOADING_THREADS, LINE = Side::LINE;
  static constexpr int LENGTH = Side::ALONG_DEPTH ? Config::DEPTH : Side::EXTENT;

  Window<Config, Side> window;

  KL_FN ByLines(const Arguments<Config>& a, const typename Arguments<Config>::Work& work) : window(a, work) {}

  static KL_FN u32 line(int job) { return Share::line(u32(thread_index()) % Config::LOADING_THREADS, job); }
  static KL_FN bool has(int job) { return Share::IS_EVEN || line(job) < Side::EXTENT * Config::DEPTH / LINE; }

  // Lines of another length than the storage's, such as those of codes, go slice by slice.
  static KL_FN Spot of_line(u32 line) {
    if constexpr (LINE * sizeof(Element) == LINE_BYTES) return Side::Storage::of_line(line);
    else return {line / (LENGTH / LINE), u32(line % (LENGTH / LINE) * LINE * sizeof(Element))};
  }

  // Where all sizes are powers of two, a job's line is a constant away from the thread's first.
  struct Place {
    Spot spot;
    i64 offset;
    i32 inside;  // elements of its slice, from there on
  };
  KL_FN Place place(i32 step, int job) const {
    constexpr u32 SIZE = sizeof(Element);
    const Spot own = of_line(line(Side::IS_REGULAR ? 0 : job));
    const Spot on = Side::IS_REGULAR ? of_line(Share::line(0, job)) : Spot{};
    const Spot spot{own.slice | on.slice, own.byte | on.byte};
    if constexpr (Side::IS_UNFOLDED) {
      // A line lies within one tap. Rows past the edge are never stored, so they may repeat the last.
      const auto& a = window.a;
      const i32 row = lesser<i32>(window.outer + spot.slice, a.extent[Side::ROLE] - 1);
      const i32 depth = window.depth + step * Config::DEPTH + spot.byte / SIZE;
      const auto [offset, is_inside, channels] = a.unfolding.source(row, depth, depth < a.extent[DEPTH]);
      return {spot, offset, is_inside ? (Side::ENDS_ON_LINE ? LINE : channels) : 0};
    } else {
      const i64 further = on.slice * window.stride(window.SLICED) + on.byte / SIZE * window.stride(window.ALONG);
      return {spot, window.offset(step, own.slice, own.byte / SIZE) + further,
              window.inside(step, own.slice, own.byte / SIZE, on.slice) - i32(on.byte / SIZE)};
    }
  }

  template <class Fetched>
  KL_FN void start(const Fetched& fetched, Address stage, Mbarrier = {}) const {
    const Self& self = *static_cast<const Self*>(this);
    if constexpr (Self::DELIVERY == Delivery::async && JOBS > 16)  // or every address would keep its registers
      KL_ROLLED for (int job = 0; job < JOBS; ++job) self.put(fetched, stage, job);
    else
      KL_UNROLL for (int job = 0; job < JOBS; ++job) self.put(fetched, stage, job);
  }
};

// Through registers, so it can take any strides, convert, and decode.
template <class Config, class Side, class Share>
struct Sync : ByLines<Sync<Config, Side, Share>, Config, Side, Share> {
  using Base = ByLines<Sync, Config, Side, Share>;
  using Base::Base, Base::JOBS, Base::LINE, Base::has, Base::place, Base::window;
  using Element = typename Side::Element;
  using Stored = typename Side::Source::Element;
  using Codes = typename Side::Codes;
  static constexpr Delivery DELIVERY = Delivery::sync;
  static constexpr bool IS_PACKED = !IS_SAME<Codes, Unpacked>, IS_WHOLE = Side::Source::IS_CONTIGUOUS;

  // A line that is whole, aligned and of one scale is held as it is stored, so that nothing waits for it yet.
  static constexpr int BYTES = IS_WHOLE ? LINE * sizeof(Stored) / PACKING<Stored> : LINE_BYTES;
  using Word = Unsigned<(BYTES < 4 ? BYTES : 4)>;
  struct Line {
    Vec<Word, BYTES / sizeof(Word)> words;
    typename Side::Scale scale;
  };
  using Fetched = Vec<Line, JOBS>;

  KL_FN Fetched fetch(i32 step) const {
    Fetched fetched{};
    KL_UNROLL for (int job = 0; job < JOBS; ++job) {
      const auto [spot, offset, in_slice] = place(step, job);
      const u32 slice = spot.slice, along = spot.byte / sizeof(Element);
      const i32 inside = has(job) ? in_slice : 0;
      auto& [words, scale] = fetched.at[job];
      if constexpr (IS_WHOLE) {
        const auto* from = reinterpret_cast<const Word*>(window.array + (offset >> PACKING<Stored> / 2));
        if constexpr (BYTES < 4) load_eagerly(inside > 0, words, from);
        else load_if(inside > 0, words, from);
        if constexpr (IS_PACKED) scale = scale_at(step, slice, along);
      } else {
        Vec<Element, LINE> elements{};
        KL_UNROLL for (int j = 0; j < LINE; ++j)
          if (j < inside) elements.at[j] = element(step, slice, along + j);
        words = bit_cast<decltype(Line::words)>(elements);
      }
    }
    return fetched;
  }

  KL_FN void put(const Fetched& fetched, Address stage, int job) const {
    constexpr int PIECES = LINE * sizeof(Element) / LINE_BYTES;
    const auto line = staged(fetched.at[job]);
    const Spot spot = place(0, job).spot;
    if (!has(job)) return;
    if constexpr (PIECES == 0) {
      store_shared(stage + Side::Storage::offset(spot), line);
    } else {
      const auto pieces = bit_cast<Vec<Vec<u32, 4>, PIECES>>(line);
      KL_UNROLL for (int i = 0; i < PIECES; ++i)
        store_shared(stage + Side::Storage::offset({spot.slice, spot.byte + i * LINE_BYTES}), pieces.at[i]);
    }
  }

  KL_FN void signal(Mbarrier barrier) const { publish_shared(), barrier.arrive(); }

 private:
  KL_FN auto scale_at(i32 step, u32 slice, u32 along) const {
    return stored_scale<Side>(window.a, window.outer + slice, window.depth + step * Config::DEPTH + along);
  }

  KL_FN Element element(i32 step, u32 slice, u32 along) const {
    const i64 offset = window.offset(step, slice, along);
    if constexpr (IS_PACKED) {
      const u32 byte = bit_cast<u8>(window.array[offset >> PACKING<Stored> / 2]);
      const f32 value = Codes::value(byte >> (offset & (PACKING<Stored> - 1)) * Codes::BITS);
      return convert<Element>(scaled<Side>(value, scale_value(scale_at(step, slice, along))));
    } else if constexpr (IS_SAME<Stored, Element>) {
      return window.array[offset];
    } else {
      return convert<Element>(widen(window.array[offset]));
    }
  }

  static KL_FN auto staged(const Line& line) {
    if constexpr (!IS_WHOLE || (IS_SAME<Stored, Element> && !IS_PACKED)) {
      return line.words;
    } else {
      Vec<If<IS_PACKED, f32, Compute<Stored>>, LINE> values;
      KL_UNROLL for (int j = 0; j < LINE; ++j) {
        if constexpr (IS_PACKED) {
          const u32 word = line.words.at[j * Codes::BITS / 32];
          values.at[j] = scaled<Side>(Codes::value(word >> j * Codes::BITS % 32), scale_value(line.scale));
        } else {
          values.at[j] = widen(bit_cast<Vec<Stored, LINE>>(line.words).at[j]);
        }
      }
      Vec<Element, LINE> elements;
      convert_vector(elements, values);
      return elements;
    }
  }
};

// Each thread's copies go straight to shared memory.
template <class Config, class Side, class Share>
struct Async : ByLines<Async<Config, Side, Share>, Config, Side, Share> {
  using Base = ByLines<Async, Config, Side, Share>;
  using Base::Base, Base::LINE, Base::has, Base::place, Base::window;
  static constexpr Delivery DELIVERY = Delivery::async;
  static constexpr int SIZE = sizeof(typename Side::Element);

  KL_FN i32 fetch(i32 step) const { return step; }

  KL_FN void put(i32 step, Address stage, int job) const {
    if (!has(job)) return;
    const auto [spot, offset, inside] = place(step, job);
    const i32 count = inside <= 0 ? 0 : Side::ENDS_ON_LINE ? LINE : lesser(inside, LINE);
    // Windows overlap, so their lines are worth a place in L1.
    copy_async<LINE * SIZE, Side::IS_UNFOLDED>(stage + Side::Storage::offset(spot), window.array + offset, count * SIZE);
  }

  KL_FN void signal(Mbarrier barrier) const { barrier.arrive_after_copies(); }
};

// The blocks of a cluster that need the same stage of a Side each fetch some of it for all. Ranks go down the rows.
template <class Config, class Side>
struct Sharers {
  static constexpr u32 DOWN = Config::CLUSTER_ROWS, ACROSS = Config::CLUSTER_COLUMNS;
  static constexpr u32 COUNT = Side::ROLE == ROW ? ACROSS : DOWN, SPACING = Side::ROLE == ROW ? DOWN : 1;
  static constexpr u32 FROM_FIRST = ((1 << COUNT * SPACING) - 1) / ((1 << SPACING) - 1);  // a bit for each

  static KL_FN u32 place() { return u32(block_index()) / SPACING % COUNT; }
  static KL_FN u16 ranks() { return FROM_FIRST << (u32(block_index()) % (DOWN * ACROSS) - place() * SPACING); }
};

// One thread asks the copy engine for boxes, each cut into PARTS.
template <class Config, class Side, int MAP, int PARTS>
struct Tma {
  using Storage = typename Side::Storage;
  using Sharers = contract::Sharers<Config, Side>;
  static constexpr Delivery DELIVERY = Delivery::tma;
  static constexpr int ARRIVALS = 1, SIZE = sizeof(typename Side::Element), BYTES = Side::EXTENT * Config::DEPTH * SIZE;
  static constexpr int PIECE_BYTES = Storage::BOX_BYTES / PARTS, PIECES = BYTES / PIECE_BYTES / Sharers::COUNT;

  const TensorMap& map;
  i32 outer, depth, batch;

  KL_FN Tma(const Arguments<Config>& a, const typename Arguments<Config>::Work& work)
      : map(a.maps[MAP]), outer(work.origin[Side::ROLE]), depth(work.origin[DEPTH]),
        batch(i32(a.batch_offset(Side::Source::SLOT, work))) {}

  KL_FN i32 fetch(i32 step) const { return depth + step * Config::DEPTH; }

  KL_FN void start(i32 deep, Address stage, Mbarrier barrier) const {
    if (Config::LOADING_THREADS > 1 && thread_index() % Config::LOADING_THREADS) return;
    barrier.arrive_expecting(BYTES);
    KL_UNROLL for (int i = 0; i < PIECES; ++i)
      load_box<(Sharers::COUNT > 1)>(stage + piece(i) * PIECE_BYTES, map, corner(deep, i), barrier, Sharers::ranks());
  }

  KL_FN void signal(Mbarrier) const {}

  KL_FN void prefetch(i32 step) const {
    KL_UNROLL for (int i = 0; i < PIECES; ++i) prefetch_box(map, corner(fetch(step), i));
  }

 private:
  static KL_FN u32 piece(int i) { return Sharers::place() * PIECES + i; }

  KL_FN Vec<i32, 3> corner(i32 deep, int i) const {
    const i32 along = (Side::ALONG_DEPTH ? deep : outer) + piece(i) / PARTS * (Storage::WIDTH / SIZE);
    return {along, (Side::ALONG_DEPTH ? outer : deep) + i32(piece(i) % PARTS * (PIECE_BYTES / Storage::WIDTH)), batch};
  }
};

// The copy engine again, for an unfolded input. A box is one tap's channels, or some of them, of a stage's windows.
template <class Config, class Side, int MAP>
struct TmaWindows {
  using Storage = typename Side::Storage;
  using Sharers = contract::Sharers<Config, Side>;
  static constexpr Delivery DELIVERY = Delivery::tma;
  static constexpr int ARRIVALS = 1, CHANNELS = Storage::WIDTH / sizeof(typename Side::Element);
  static constexpr int BOXES = Config::DEPTH / CHANNELS, BYTES = BOXES * Storage::BOX_BYTES;
  static constexpr int WINDOWS = Side::EXTENT / Sharers::COUNT;

  const Arguments<Config>& a;
  typename Config::Unfolding::Corner corner;
  i32 depth, first_channel;

  KL_FN TmaWindows(const Arguments<Config>& a, const typename Arguments<Config>::Work& work)
      : a(a), corner(a.unfolding.corner(work.origin[Side::ROLE] + first_window())), depth(work.origin[DEPTH]) {
    const i64 images_and_channels = a.batch_offset(Side::Source::SLOT, work);
    corner.image += i32(images_and_channels >> 32), first_channel = i32(images_and_channels);
  }

  KL_FN i32 fetch(i32 step) const { return depth + step * Config::DEPTH; }

  KL_FN void start(i32 deep, Address stage, Mbarrier barrier) const {
    if (Config::LOADING_THREADS > 1 && thread_index() % Config::LOADING_THREADS) return;
    barrier.arrive_expecting(BYTES);
    stage += first_window() * Storage::WIDTH;
    KL_UNROLL for (int box = 0; box < BOXES; ++box, deep += CHANNELS) {
      const bool is_there = deep < a.extent[DEPTH];
      const auto tap = a.unfolding.tap(is_there ? deep : 0);
      const i32 channel = is_there ? first_channel + tap.channel : a.unfolding.beyond;
      load_windows<(Sharers::COUNT > 1)>(stage + box * Storage::BOX_BYTES, a.maps[MAP], channel, corner.position,
                                         corner.image, tap.distance, barrier, Sharers::ranks());
    }
  }

  KL_FN void signal(Mbarrier) const {}
  KL_FN void prefetch(i32) const {}

 private:
  static KL_FN u32 first_window() { return Sharers::place() * WINDOWS; }
};

}  // namespace kl::contract
