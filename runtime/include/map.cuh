// The map pattern: every result element is a function of the inputs' elements at its position.
// patterns/map.py chooses the Config and fills the Arguments.
#pragma once
#include "math_policies.cuh"
#include "operands.cuh"

namespace kl::map {

template <class Config, class Inputs = typename Config::Inputs, class Results = typename Config::Results>
struct Schedule;

template <class Config, class... Inputs, class... Results>
struct Schedule<Config, List<Inputs...>, List<Results...>> {
  using Index = typename Config::Index;
  static constexpr int THREADS = Config::THREADS, RESIDENT = Config::RESIDENT, RANK = Config::RANK, VEC = Config::VEC;
  static constexpr int OPERANDS = sizeof...(Inputs) + sizeof...(Results);

  using Point = Vec<Index, RANK>;
  template <int N> using Elements = Loaded<N, Inputs...>;

  struct Arguments {
    Slot slots[Config::SLOTS];
    Dimensions<Index, RANK, OPERANDS> dimensions;
    Index count;
    Divisor<Index> tiles[2];  // across and down
  };

  template <class Body>
  static KL_FN void run(const Arguments& a) {
    await_previous_kernel();
    if constexpr (Config::WIDTH == 0) run_linear<Body>(a);
    else run_tiled<Body>(a);
  }

 private:
  // Where a vector starts. The compiler drops whichever form no operand uses.
  struct Place {
    Index flat;
    Point point;
  };

  static KL_FN Place place_of(const Arguments& a, Index flat) { return {flat, a.dimensions.locate(flat)}; }

  template <class Op>
  static KL_FN Index offset(const Arguments& a, const Place& place) {
    return Op::ACCESS == Access::flat ? place.flat : a.dimensions.template offset<Op>(place.point);
  }

  // With ragged rows a vector may run on into the next row. Flat operands do not notice.
  template <class Op, int N>
  static constexpr bool MAY_STRADDLE =
      Config::RAGGED && N > 1 && !Op::IS_CONSTANT && Op::ACCESS != Access::flat && IS_SAME<typename Op::Source, Stored>;

  template <int N>
  static KL_FN bool straddles(const Arguments& a, const Place& place) {
    return place.point.at[0] + N > a.dimensions.extent[0].value;
  }

  template <class Op>
  static KL_FN auto& element(const Arguments& a, Index flat) {
    return a.slots[Op::SLOT].template as_pointer<typename Op::Element>()[offset<Op>(a, place_of(a, flat))];
  }

  // A walk by lanes gives these operands an offset for each lane, without a branch.
  template <class Op>
  static constexpr bool IS_BY_LANE = Config::BY_LANE && !Op::IS_CONSTANT && Op::ACCESS != Access::flat &&
                                     (Config::RAGGED || (Op::IS_DERIVED && Op::ACCESS >= Access::strided));

  // Such a vector touches two rows at most, so each lane is in the row of the first or of the last.
  template <class Op, int N>
  static KL_FN Vec<Index, N> lane_offsets(const Arguments& a, const Place& place) {
    const Index step = Op::ACCESS == Access::per_row ? 0 : Op::IS_CONTIGUOUS ? 1 : a.dimensions.stride[Op::SLOT][0];
    const auto offset_at = [&](const Point& point) KL_LAMBDA {
      constexpr u32 ALONG = Config::ALONG.at[Op::SLOT];  // a bit for each dimension with a stride
      Index sum = point.at[0] * step;
      KL_UNROLL for (int d = 1; d < RANK; ++d) sum += ALONG >> d & 1 ? point.at[d] * a.dimensions.stride[Op::SLOT][d] : 0;
      return sum;
    };
    const Index first = offset_at(place.point), room = a.dimensions.extent[0].value - place.point.at[0];
    const Index next = Config::RAGGED ? offset_at(a.dimensions.locate(place.flat + (N - 1))) - (N - 1) * step : first;
    Vec<Index, N> offsets;
    KL_LANES for (int j = 0; j < N; ++j) offsets.at[j] = (j == 0 || (j < N - 1 && j < room) ? first : next) + j * step;
    return offsets;
  }

  template <class Op, int N>
  static KL_FN void load(Elements<N>& elements, const Arguments& a, const Place& place) {
    auto& lanes = elements.template of<Op>();
    if constexpr (IS_BY_LANE<Op> && !Op::IS_DERIVED) {
      const auto offsets = lane_offsets<Op, N>(a, place);
      KL_LANES for (int j = 0; j < N; ++j) {
        if constexpr (IS_SAME<typename Op::Source, Coordinate>) lanes.stored.at[j] = offsets.at[j];
        else lanes.stored.at[j] = a.slots[Op::SLOT].template as_pointer<typename Op::Element>()[offsets.at[j]];
      }
      return;
    } else if constexpr (MAY_STRADDLE<Op, N>) {
      if (straddles<N>(a, place)) {
        KL_LANES for (int j = 0; j < N; ++j) lanes.stored.at[j] = element<Op>(a, place.flat + j);
        return;
      }
    }
    if constexpr (Op::ACCESS == Access::paired) {
      using Element = typename Op::Element;
      auto& partner = elements.template of<Operand<Op::SLOT + 1, Element, Access::partner>>();
      Vec<Element, 2 * N> both;
      load_vector(both, a.slots[Op::SLOT].template as_pointer<Element>() + offset<Op>(a, place));
      KL_LANES for (int j = 0; j < N; ++j)
        lanes.stored.at[j] = both.at[2 * j], partner.stored.at[j] = both.at[2 * j + 1];
    } else if constexpr (Op::ACCESS != Access::partner) {
      lanes.load(a.slots[Op::SLOT], offset<Op>(a, place), a.dimensions.stride[Op::SLOT][0]);
    }
  }

  template <class Body, class Op, int N>
  static KL_FN void derive_one(Elements<N>& elements, const Arguments& a, const Place& place) {
    if constexpr (Op::IS_DERIVED && IS_BY_LANE<Op>)
      Op::Source::template read_lanes<Op>(elements.template of<Op>().stored, a.slots, lane_offsets<Op, N>(a, place),
                                          elements.template keys<Body, Op>());
    else elements.template derive<Body, Op>(a.slots, offset<Op>(a, place), a.dimensions.stride[Op::SLOT][0]);
  }

  template <class Body, int N>
  static KL_FN void derive(Elements<N>& elements, const Arguments& a, const Place& place) {
    if constexpr ((Inputs::IS_DERIVED || ...)) (derive_one<Body, Inputs>(elements, a, place), ...);
  }

  template <class Body, class Op, int N, class Values>
  static KL_FN void write(const Values& all, const Elements<N>& elements, const Arguments& a, const Place& place) {
    constexpr int RESULT = Op::SLOT - sizeof...(Inputs);
    const auto& values = get<RESULT>(all);
    const Index start = offset<Op>(a, place), stride = a.dimensions.stride[Op::SLOT][0];
    if constexpr (Op::IS_DERIVED) {
      Op::Source::template write<Body, Op>(values, elements, a.slots, start, stride);
    } else if constexpr (Op::ACCESS == Access::paired) {
      Vec<typename Op::Element, 2 * N> both;
      convert_vector(both, interleave(values, get<RESULT + 1>(all)));
      store_vector(a.slots[Op::SLOT].template as_pointer<typename Op::Element>() + start, both);
    } else if constexpr (Op::ACCESS != Access::partner) {
      if constexpr (MAY_STRADDLE<Op, N>) {
        if (straddles<N>(a, place)) {
          KL_LANES for (int j = 0; j < N; ++j)
            element<Op>(a, place.flat + j) = convert<typename Op::Element>(values.at[j]);
          return;
        }
      }
      store<Op>(a.slots[Op::SLOT], start, stride, values);
    }
  }

  template <class A, class B, int N>
  static KL_FN auto interleave(const Vec<A, N>& even, const Vec<B, N>& odd) {
    Vec<Common<A, B>, 2 * N> both;
    KL_LANES for (int j = 0; j < N; ++j) both.at[2 * j] = even.at[j], both.at[2 * j + 1] = odd.at[j];
    return both;
  }

  // What a body works out from its params alone.
  template <class Body, int N>
  static KL_FN auto common(const Elements<N>& elements) {
    if constexpr (Config::HOISTS) return Body::common(elements.template at<Inputs>(0)...);
    else return 0;
  }

  template <class Body, class Known, int N>
  static KL_FN void apply(const Known& known, const Elements<N>& elements, const Arguments& a, const Place& place) {
    const auto values = for_lanes<N>([&](int j) KL_LAMBDA {
      if constexpr (Config::HOISTS) return Body::apply(known, elements.template at<Inputs>(j)...);
      else return Body::apply(elements.template at<Inputs>(j)...);
    });
    (write<Body, Results>(values, elements, a, place), ...);
  }

  // Takes DEPTH vectors, a block's width apart. Those from `end` on repeat the first, and are not written.
  template <class Body, int N, int DEPTH>
  static KL_FN void run_vectors(const Arguments& a, Index first, Index end) {
    Place places[DEPTH];
    Elements<N> elements[DEPTH];
    KL_UNROLL for (int u = 0; u < DEPTH; ++u) {
      const Index flat = first + u * THREADS * N;
      places[u] = place_of(a, u == 0 || flat < end ? flat : first);
      (load<Inputs>(elements[u], a, places[u]), ...);
    }
    KL_UNROLL for (int u = 0; u < DEPTH; ++u) derive<Body>(elements[u], a, places[u]);
    const auto known = common<Body>(elements[0]);
    KL_UNROLL for (int u = 0; u < DEPTH; ++u)
      if (u == 0 || first + u * THREADS * N < end) apply<Body>(known, elements[u], a, places[u]);
  }

  template <class Body>
  static KL_FN void run_linear(const Arguments& a) {
    const Index start = Index(block_index()) * (THREADS * VEC * Config::UNROLL), whole = a.count & -VEC;
    if (const Index flat = start + thread_index() * VEC; flat < whole)
      run_vectors<Body, VEC, Config::UNROLL>(a, flat, whole);

    // The first block also takes the few elements that do not fill a vector.
    if constexpr (Config::HAS_TAIL) {
      if (start != 0) return;
      KL_ROLLED for (Index flat = whole + thread_index(); flat < a.count; flat += THREADS)
        run_vectors<Body, 1, 1>(a, flat, a.count);
    }
  }

  // A block takes a tile of the two innermost dimensions. Transposed inputs are read along
  // their own dense direction into shared memory, so both sides of the map are coalesced.
  // Their vectors have DOWN_VEC elements, so one side's odd size does not narrow the other's.
  static constexpr int WIDTH = Config::WIDTH ? Config::WIDTH : VEC, HEIGHT = Config::HEIGHT ? Config::HEIGHT : VEC;
  static constexpr int DOWN_VEC = Config::DOWN_VEC, SHARE = WIDTH * HEIGHT / THREADS;
  static constexpr int STEPS = SHARE / VEC, DOWN_STEPS = SHARE / DOWN_VEC;

  // It has a line for each column of the tile.
  template <class Op>
  struct Stage {
    // The banks must be kept apart both along lines and across them. Padding costs no instructions,
    // but would misalign vectors, so each line's vectors are permuted by the line instead.
    static constexpr int BANK = (4 + sizeof(typename Op::Element) - 1) / sizeof(typename Op::Element);
    static constexpr bool IS_PADDED = VEC == 1 && DOWN_VEC == 1;
    static constexpr int PITCH = HEIGHT + (IS_PADDED ? BANK : 0);
    // What stays together: a vector, a bank, and the rows that a warp reads at once.
    static constexpr int ROWS = WIDTH < 32 * VEC ? 32 * VEC / WIDTH : 1, RUN = DOWN_VEC < ROWS ? ROWS : DOWN_VEC;
    static constexpr int UNIT = RUN < BANK ? BANK : RUN;
    // Lines that are shorter than the banks are permuted together.
    static constexpr int SPAN = HEIGHT < 32 * BANK ? 32 * BANK : HEIGHT;
    static constexpr int LINES = VEC * HEIGHT < SPAN ? SPAN / HEIGHT : VEC;
    alignas(16) typename Op::Element cells[Op::ACCESS == Access::transposed ? WIDTH * PITCH : 1];

    KL_FN auto* cell(int line, int place) {
      const int turn = WARP > 1 && !IS_PADDED ? unsigned(line) / LINES * UNIT % SPAN : 0;
      return cells + (SPAN == HEIGHT ? line * PITCH + (place ^ turn) : (line * PITCH + place) ^ turn);
    }
  };
  struct Stages : Stage<Inputs>... {};

  // This thread's vector of one step, in rows of LENGTH elements.
  struct Cell { int row, column; };
  template <int LENGTH, int N>
  static KL_FN Cell cell_of(int step) {
    // Both are divided separately, which powers of two allow, so that a step is a constant offset.
    constexpr unsigned VECTORS = LENGTH / N;
    const unsigned thread = thread_index(), first = step * THREADS;
    return {int(thread / VECTORS + first / VECTORS), int((thread % VECTORS + first % VECTORS) * N)};
  }

  template <class Body>
  static KL_FN void run_tiled(const Arguments& a) {
    constexpr int FAST = Config::DOWN_FIRST, SLOW = 1 - FAST;  // the order in which blocks take tiles
    const Index block = Index(block_index()), band = a.tiles[FAST].divide(block), batch = a.tiles[SLOW].divide(band);
    Point corner = a.dimensions.template locate<2>(batch);
    corner.at[FAST] = (block - band * a.tiles[FAST].value) * (FAST ? HEIGHT : WIDTH);
    corner.at[SLOW] = (band - batch * a.tiles[SLOW].value) * (SLOW ? HEIGHT : WIDTH);

    // Cells past the edge load the nearest vector instead: behind a branch, each load would be awaited.
    const Index width = a.dimensions.extent[0].value, height = a.dimensions.extent[1].value;
    const auto nearest = [&](int across, int down, int across_span, int down_span) KL_LAMBDA {
      Place place{0, corner};
      place.point.at[0] = lesser(corner.at[0] + across, width - across_span);
      place.point.at[1] = lesser(corner.at[1] + down, height - down_span);
      return place;
    };

    const auto fetch_down = [&](auto op, auto& lanes, Cell cell) KL_LAMBDA {
      using Op = decltype(op);
      if constexpr (Op::ACCESS == Access::transposed) {
        const auto* base = a.slots[Op::SLOT].template as_pointer<typename Op::Element>();
        load_vector(lanes.stored, base + offset<Op>(a, nearest(cell.row, cell.column, 1, DOWN_VEC)));
      }
    };
    const auto fetch = [&](auto op, auto& elements, Cell cell) KL_LAMBDA {
      using Op = decltype(op);
      if constexpr (Op::ACCESS != Access::transposed) load<Op>(elements, a, nearest(cell.column, cell.row, VEC, 1));
    };
    Stages& stages = shared<Stages>();
    const auto stage = [&](auto op, const auto& lanes, Cell cell) KL_LAMBDA {
      using Op = decltype(op);
      if constexpr (Op::ACCESS == Access::transposed)
        store_vector(static_cast<Stage<Op>&>(stages).cell(cell.row, cell.column), lanes.stored);
    };
    const auto unstage = [&](auto op, auto& lanes, Cell cell) KL_LAMBDA {
      using Op = decltype(op);
      if constexpr (Op::ACCESS == Access::transposed)
        KL_LANES for (int j = 0; j < VEC; ++j)
          lanes.stored.at[j] = *static_cast<Stage<Op>&>(stages).cell(cell.column + j, cell.row);
    };

    // Every load starts before any is awaited.
    Elements<DOWN_VEC> crossing[DOWN_STEPS];
    Elements<VEC> elements[STEPS];
    KL_STEPS for (int s = 0; s < DOWN_STEPS; ++s)
      (fetch_down(Inputs{}, crossing[s].template of<Inputs>(), cell_of<HEIGHT, DOWN_VEC>(s)), ...);
    KL_STEPS for (int s = 0; s < STEPS; ++s) (fetch(Inputs{}, elements[s], cell_of<WIDTH, VEC>(s)), ...);
    KL_STEPS for (int s = 0; s < DOWN_STEPS; ++s)
      (stage(Inputs{}, crossing[s].template of<Inputs>(), cell_of<HEIGHT, DOWN_VEC>(s)), ...);
    sync_block();  // the tiles are whole
    KL_STEPS for (int s = 0; s < STEPS; ++s) {
      const Cell cell = cell_of<WIDTH, VEC>(s);
      (unstage(Inputs{}, elements[s].template of<Inputs>(), cell), ...);
      Place place{0, corner};
      place.point.at[0] += cell.column, place.point.at[1] += cell.row;
      const bool is_inside = place.point.at[0] < width && place.point.at[1] < height;
      // Inside, both are the same place. The first needs fewer registers, but pairs run 10% faster with this.
      if constexpr (VEC == 2) place = nearest(cell.column, cell.row, VEC, 1);
      if (is_inside) apply<Body>(common<Body>(elements[s]), elements[s], a, place);
    }
  }
};

// Moves an array into or out of a temporary.
template <class D>
struct Copy {
  static KL_FN Compute<D> apply(Compute<D> x) { return x; }
};

template <class Schedule, class D>
KL_KERNEL(Schedule) copy_kernel(KL_ARGUMENTS typename Schedule::Arguments arguments) {
  Schedule::template run<Copy<D>>(arguments);
}

}  // namespace kl::map
