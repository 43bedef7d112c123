// copies.cuh in the emulator. A copy spoils its target as soon as it is issued, and arrives only
// when it is waited for, so reading either too late or too early gives NaN.
#pragma once

namespace kl {

// backends/host.py packs it.
struct alignas(64) TensorMap {
  u8* base;
  i64 size[5], stride[5];
  i32 box[3];
  i16 lower[3], upper[3];
  u8 step[3], sweeps;  // with none, a box is a plain one
  bool rounds_to_tf32;

  void prefetch() const {}
  int row_bytes() const { return box[0] * stride[0]; }
  int rows() const { return box[1] * box[2]; }
  int bytes() const { return row_bytes() * rows(); }
};

namespace emulator {

struct Line { Address to; int size, bytes, group; const void* from; };
struct Box { const TensorMap* map; Address place; i32 corner[5], distance[5]; };

// First in, first out.
template <class T, int CAPACITY>
struct Queue {
  u32 first, last;
  T items[CAPACITY];

  void clear() { first = last = 0; }
  int size() const { return last - first; }
  T& front() { return items[first % CAPACITY]; }
  void push(const T& item, Block& owner = *block) { items[last++ % CAPACITY] = item, ++owner.unfinished; }
  T& pop(Block& owner = *block) { return --owner.unfinished, items[first++ % CAPACITY]; }
  bool is_full() const { return size() == CAPACITY; }
};

struct Phases {
  Barrier changes;  // its round counts whatever a waiting thread must look at
  int members, missing, bytes, phase;
  Queue<Box, 32> boxes;
  Queue<short, MAX_THREADS> copiers;  // threads that arrive once their lines have

  void count(int arrivals, int expected_bytes) {
    missing -= arrivals, bytes += expected_bytes;
    if (missing == 0 && bytes == 0) missing = members, ++phase, ++changes.round;
  }
};

struct CopyEngine {
  static constexpr int NUMBER = 0;
  struct Thread { Queue<Line, 16> lines; Queue<Box, 4> stores; int groups; } threads[MAX_THREADS];
  Phases barriers[80];
  int opened, shared_bytes;

  void reset(int count) {
    opened = 0;
    for (int t = 0; t < count; ++t) threads[t].lines.clear(), threads[t].stores.clear(), threads[t].groups = 0;
  }
};

inline CopyEngine::Thread& own_copies() { return state_of<CopyEngine>().threads[thread_index()]; }

inline u8* shared_bytes(Address address, int count, int alignment, Block& b = *block) {
  if (u64(address) + count > state_of<CopyEngine>(b).shared_bytes) fail(OUTSIDE_SHARED);
  if (address % alignment) fail(MISALIGNED_VECTOR);
  return b.shared + address;
}

inline void land(const Line& line) {
  __builtin_memset(block->shared + line.to, 0, line.size);
  __builtin_memcpy(block->shared + line.to, line.from, line.bytes);
}

// From one row of a box to the next. Windows go on from line to line, and from image to image.
inline void advance(const TensorMap& map, i32 (&corner)[5], int row) {
  if (!map.sweeps && (row + 1) % map.box[1] == 0) corner[1] -= map.box[1], ++corner[2];
  for (int d = 0; d < map.sweeps; ++d) {
    if ((corner[1 + d] += map.step[d]) < map.size[1 + d] + map.upper[d]) return;
    corner[1 + d] = map.lower[d];
  }
  ++corner[1 + map.sweeps];
}

// Moves a box between shared and global memory.
inline void move(Box box, bool is_load, Block& b = *block) {
  const TensorMap& map = *box.map;
  const int size = map.stride[0], width = map.row_bytes();
  for (int y = 0; y < map.rows(); advance(map, box.corner, y++)) {
    i64 row = 0;
    bool has_row = true;
    for (int d = 1; d < 5; ++d) {
      const i64 position = box.corner[d] + box.distance[d];
      row += position * map.stride[d], has_row &= u64(position) < map.size[d];
    }
    for (int x = 0; x < map.box[0]; ++x) {
      const Address plain = box.place + y * width + x * size;
      u8* const near = b.shared + (plain ^ (plain >> 3 & (width - 16)));
      const i64 far = row + i64(box.corner[0] + x) * size;
      const bool is_inside = has_row && u64(box.corner[0] + x) < map.size[0];
      for (int i = 0; i < size; ++i)
        if (is_load) near[i] = is_inside ? map.base[far + i] : 0;
        else if (is_inside) map.base[far + i] = near[i];
      u32& word = *reinterpret_cast<u32*>(near);
      if (map.rounds_to_tf32 && (word << 1) < 0xff000000) word = (word + 0xfff + (word >> 13 & 1)) & ~0x1fffu;
    }
  }
}

inline void land_box(Phases& phases, Block& b = *block) {
  const Box& box = phases.boxes.pop(b);
  move(box, true, b), phases.count(0, -box.map->bytes());
}

}  // namespace emulator

template <int BYTES>
KL_FN Address dynamic_shared() {
  static_assert(BYTES <= emulator::SHARED_BYTES, "a block has 227 KiB of shared memory");
  emulator::Block& b = *emulator::block;
  if (!b.shared_poisoned) __builtin_memset(b.shared, 0xff, BYTES), b.shared_poisoned = true;
  emulator::state_of<emulator::CopyEngine>().shared_bytes = BYTES;
  return 0;
}

template <class T, int N>
KL_FN void load_shared(Vec<T, N>& to, Address from) {
  __builtin_memcpy(&to, emulator::shared_bytes(from, sizeof to, sizeof to < 16 ? sizeof to : 16), sizeof to);
}

template <class T, int N>
KL_FN void store_shared(Address to, const Vec<T, N>& from) {
  __builtin_memcpy(emulator::shared_bytes(to, sizeof from, sizeof from < 16 ? sizeof from : 16), &from, sizeof from);
}

KL_FN u32 uniform_warp() { return thread_index() / WARP; }
KL_FN bool elect_lane() { return thread_index() % WARP == 0; }
KL_FN void prefetch_to_l2(const void*) {}
KL_FN void prefetch_box(const TensorMap&, Vec<i32, 3>) {}
KL_FN void prefetch_box_4d(const TensorMap&, Vec<i32, 4>) {}
KL_FN void publish_shared() {}
template <int COUNT, bool IS_MORE> KL_FN void limit_registers() {}

template <int SIZE = 16, bool THROUGH_L1 = false>
void copy_async(Address to, const void* from, int bytes) {
  auto& own = emulator::own_copies();
  if (bytes) emulator::check_alignment<SIZE>(from);
  __builtin_memset(emulator::shared_bytes(to, SIZE, SIZE), 0xff, SIZE);
  if (own.lines.is_full()) land(own.lines.pop());
  own.lines.push({to, SIZE, bytes, own.groups, from});
}

KL_FN void commit_copies() { ++emulator::own_copies().groups; }

template <int PENDING>
KL_FN void await_copies() {
  auto& own = emulator::own_copies();
  while (own.lines.size() && own.lines.front().group < own.groups - PENDING) land(own.lines.pop());
}

// Its eight bytes hold the number of its state.
struct Mbarrier {
  Address address;

  emulator::Phases& state(emulator::Block& b = *emulator::block) const {
    if (!b.shared_poisoned || b.whole.members == 0) emulator::fail(ABSENT_PEER);
    auto& engine = emulator::state_of<emulator::CopyEngine>(b);
    const u64 number = *reinterpret_cast<u64*>(emulator::shared_bytes(address, 8, 8, b));
    if (number >= engine.opened) emulator::fail(DEADLOCK);
    return engine.barriers[number];
  }
  static emulator::Block& peer(u32 rank) { return emulator::block[int(rank) - emulator::block->rank]; }

  void open(int arrivals) const {
    store_shared(address, Vec<u64, 1>{u64(emulator::state_of<emulator::CopyEngine>().opened++)});
    emulator::Phases& phases = state();
    phases.changes = {}, phases.members = phases.missing = arrivals, phases.bytes = phases.phase = 0;
    phases.boxes.clear(), phases.copiers.clear();
  }
  static void publish_opened() {}
  void arrive() const { state().count(1, 0); }
  void arrive_in(u32 rank, bool is_wanted = true) const { if (is_wanted) state(peer(rank)).count(1, 0); }
  void arrive_expecting(int bytes) const { state().count(1, bytes); }
  void arrive_after_copies() const { state().copiers.push(thread_index()), ++state().changes.round; }

  __attribute__((noinline)) void await(u32 parity) const {
    emulator::Phases& phases = state();
    while (phases.phase % 2 == parity) {
      if (phases.boxes.size()) {
        land_box(phases);
      } else if (phases.copiers.size()) {
        auto& lines = emulator::state_of<emulator::CopyEngine>().threads[phases.copiers.pop()].lines;
        while (lines.size()) land(lines.pop());
        phases.count(1, 0);
      } else {
        emulator::wait_out(phases.changes, phases.changes.round);
      }
    }
  }
};

namespace emulator {

inline u32 own_rank() { return 1 << block->rank; }

__attribute__((noinline)) inline void request(const Box& box, u32 ranks, Mbarrier barrier) {
  for (; ranks; ranks &= ranks - 1) {
    Block& b = Mbarrier::peer(__builtin_ctz(ranks));
    Phases& phases = barrier.state(b);
    __builtin_memset(shared_bytes(box.place, box.map->bytes(), 128, b), 0xff, box.map->bytes());
    if (phases.boxes.is_full()) land_box(phases, b);
    phases.boxes.push(box, b), ++phases.changes.round;
  }
}

}  // namespace emulator

template <bool IS_SHARED>
KL_FN void load_box(Address to, const TensorMap& map, Vec<i32, 3> corner, Mbarrier barrier, u16 ranks) {
  const emulator::Box box{&map, to, {corner.at[0], corner.at[1], corner.at[2]}};
  emulator::request(box, IS_SHARED ? ranks : emulator::own_rank(), barrier);
}

template <bool IS_STREAMED>
KL_FN void load_box_4d(Address to, const TensorMap& map, Vec<i32, 4> corner, Mbarrier barrier) {
  emulator::request({&map, to, {corner.at[0], corner.at[1], corner.at[2], corner.at[3]}}, emulator::own_rank(), barrier);
}

template <bool IS_SHARED, int SWEEPS>
KL_FN void load_windows(Address to, const TensorMap& map, i32 channel, Vec<i32, SWEEPS> position, i32 image,
                        Vec<i32, SWEEPS> distance, Mbarrier barrier, u16 ranks) {
  emulator::Box box{&map, to, {channel}};
  for (int d = 0; d < SWEEPS; ++d)
    box.corner[1 + d] = position.at[d], box.distance[1 + d] = distance.at[d] & ((1 << 16 / SWEEPS) - 1);
  box.corner[1 + SWEEPS] = image;
  emulator::request(box, IS_SHARED ? ranks : emulator::own_rank(), barrier);
}

template <int PENDING>
KL_FN void await_box_reads() {
  auto& stores = emulator::own_copies().stores;
  while (stores.size() > PENDING) move(stores.pop(), false);
}

inline void store_box(const TensorMap& map, Vec<i32, 3> corner, Address from) {
  emulator::shared_bytes(from, map.bytes(), 128);
  await_box_reads<3>();
  emulator::own_copies().stores.push({&map, from, {corner.at[0], corner.at[1], corner.at[2]}});
}

}  // namespace kl
