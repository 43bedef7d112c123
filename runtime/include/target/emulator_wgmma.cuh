// wgmma.cuh in the emulator. A product reads shared memory only when it is waited for, and after the
// block's other warps have had their turn, so a stage that was handed back too early is already spoilt.
#pragma once

namespace kl {
namespace emulator {

struct Product {
  void (*run)(const Product&);
  void* sums;
  const Vec<u32, 4>* held;  // the left operand, if it is in registers
  Descriptor left, right;
  bool adds;
  int group;
};

struct GroupCores {
  static constexpr int NUMBER = 2;
  struct Thread { Queue<Product, 16> products; int groups; } threads[MAX_THREADS];

  void reset(int count) {
    for (int t = 0; t < count; ++t) threads[t].products.clear(), threads[t].groups = 0;
  }
};

inline GroupCores::Thread& own_products() { return state_of<GroupCores>().threads[thread_index()]; }

// The 32 bytes of depth of one row or column.
template <class D, bool ACROSS>
void read_matrix(f32 (&values)[32 / sizeof(D)], Descriptor matrix, int outer) {
  const u32 width = 256 >> (matrix.high >> 30), start = (matrix.low & 0x3fff) * 16;
  const u32 to_next_box = (matrix.low >> 16 & 0x3fff) * 16, to_next_eight = (matrix.high & 0x3fff) * 16;
  for (u32 k = 0; k < 32 / sizeof(D); ++k) {
    const u32 slice = ACROSS ? k : outer, byte = (ACROSS ? outer : k) * sizeof(D);
    const u32 along = ACROSS ? byte / width * to_next_box + byte % width : byte;
    const Address plain = start + slice / 8 * to_next_eight + slice % 8 * width + along;
    if (k == 0) shared_bytes(plain, sizeof(D), sizeof(D));
    values[k] = operand_value(*reinterpret_cast<D*>(block->shared + (plain ^ (plain >> 3 & (width - 16)))));
  }
}

// A thread's two rows, which the four lanes of its group hold between them.
template <class D, int DEPTH>
void read_held(f32 (&rows)[2][DEPTH], const Vec<u32, 4>& held) {
  const int g = thread_index() % WARP / 4, t = thread_index() % 4;
  const auto own = bit_cast<Vec<D, DEPTH / 2>>(held);
  auto& table = state_of<TensorCores>().next();
  constexpr int RUN = DEPTH / 8;  // the elements of a word
  for (int i = 0; i < DEPTH / 2; ++i)
    table.left[g + i / RUN % 2 * 8][(i / RUN / 2 * 4 + t) * RUN + i % RUN] = operand_value(own.at[i]);
  sync_warp();
  for (int i = 0; i < 2 * DEPTH; ++i) rows[i / DEPTH][i % DEPTH] = f32(table.left[g + i / DEPTH * 8][i % DEPTH]);
}

template <class Left, class Right, bool LEFT_ACROSS, bool RIGHT_ACROSS, int WORDS>
void run_product(const Product& product) {
  constexpr int DEPTH = 32 / sizeof(Left);
  using Sum = If<IS_ONE_OF<Left, i8, u8>, i32, f32>;
  Sum* const sums = static_cast<Sum*>(product.sums);
  const int warp = thread_index() / WARP % 4, g = thread_index() % WARP / 4, t = thread_index() % 4;
  f32 rows[2][DEPTH], column[DEPTH];
  if (product.held) read_held<Left>(rows, *product.held);
  else for (int h = 0; h < 2; ++h) read_matrix<Left, LEFT_ACROSS>(rows[h], product.left, 16 * warp + g + 8 * h);
  for (int i = 0; i < WORDS / 2; ++i) {
    read_matrix<Right, RIGHT_ACROSS>(column, product.right, i / 2 * 8 + 2 * t + i % 2);
    for (int h = 0; h < 2; ++h) {
      f64 products = 0;
      for (int k = 0; k < DEPTH; ++k) products += f64(rows[h][k]) * column[k];
      Sum& sum = sums[i / 2 * 4 + 2 * h + i % 2];
      sum = accumulated(product.adds ? sum : 0, products);
    }
  }
}

__attribute__((noinline)) inline void start(Product product) {
  auto& own = own_products();
  if (own.products.is_full()) own.products.front().run(own.products.front()), own.products.pop();
  product.group = own.groups;
  own.products.push(product);
}

// Runs the next warp that can run, if there is one.
inline void give_way() {
  Block& b = *block;
  const int me = b.running;
  for (int step = 0; step < b.threads - WARP; ++step) {
    const int next = (me - me % WARP + WARP + step) % b.threads;
    if (!b.fibers[next].runnable()) continue;
    b.running = next;
    return kl_switch_stack(&b.fibers[me].stack_pointer, b.fibers[next].stack_pointer);
  }
}

}  // namespace emulator

template <class Left, class Right, bool LEFT_ACROSS, bool RIGHT_ACROSS, int WORDS>
KL_FN void multiply_matrices(Vec<u32, WORDS>& sums, Descriptor left, Descriptor right, bool adds) {
  static_assert(sizeof(Left) == 2 || !(LEFT_ACROSS || RIGHT_ACROSS), "only 16-bit operands may lie across");
  emulator::start(
      {emulator::run_product<Left, Right, LEFT_ACROSS, RIGHT_ACROSS, WORDS>, &sums, nullptr, left, right, adds});
}

template <class Element, bool RIGHT_ACROSS, int WORDS>
KL_FN void multiply_held(Vec<u32, WORDS>& sums, const Vec<u32, 4>& left, Descriptor right, bool adds) {
  emulator::start({emulator::run_product<Element, Element, false, RIGHT_ACROSS, WORDS>, &sums, &left, {}, right, adds});
}

KL_FN void begin_products() {}
KL_FN void commit_products() { ++emulator::own_products().groups; }
template <int N> KL_FN void pin(Vec<u32, N>&) {}

template <int PENDING>
__attribute__((noinline)) void await_products() {
  auto& own = emulator::own_products();
  sync_warp();
  if (elect_lane()) emulator::give_way();
  sync_warp();
  while (own.products.size() && own.products.front().group < own.groups - PENDING)
    own.products.front().run(own.products.front()), own.products.pop();
  sync_warp();
}

}  // namespace kl
