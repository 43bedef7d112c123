// The pipelines in which every warp both loads and multiplies, and a block has one piece of work.
#pragma once
#include "tile/loaders.cuh"
#include "tile/stores.cuh"

namespace kl::contract {

// What they do around their own `loop`.
template <class Self, class Config, class Body>
struct Uniform {
  using Left = typename Config::LeftLoader;
  using Right = typename Config::RightLoader;
  using Instruction = typename Config::template Instruction<Body>;

  const Arguments<Config>& a;
  const typename Arguments<Config>::Work work = a.work(i32(block_index()));
  const Address shared = dynamic_shared<Config::SHARED_BYTES>();
  const u32 warp = uniform_warp();
  const Left left{a, work};
  const Right right{a, work};
  Instruction instruction{a, warp};

  KL_FN Uniform(const Arguments<Config>& a) : a(a) {}

  static KL_FN void run(const Arguments<Config>& a) {
    await_previous_kernel();
    Self self(a);
    self.instruction.clear();
    self.loop();
    self.instruction.finish();
    typename Config::template Store<Body> store(self.shared, self.warp);
    store.drain({a, self.work}, self.instruction);
    store.close();
  }

  KL_FN Stage<Config> stage(u32 number) const { return {shared, number}; }

  template <class Between>
  KL_FN void multiply(Stage<Config> stage, i32 step, Between between) {
    instruction.multiply(stage, a.depth_from(work, step), between);
    instruction.template await<0>();
  }
  KL_FN void multiply(Stage<Config> stage, i32 step) { multiply(stage, step, [](int) KL_LAMBDA {}); }

  // Does one of the JOBS after each of the last multiplies, of which there are SLOTS, and the rest afterwards.
  template <int JOBS, int SLOTS, class Job>
  KL_FN void multiply_among(Stage<Config> stage, i32 step, Job job) {
    constexpr int SLOTTED = JOBS < SLOTS ? JOBS : SLOTS, FIRST = Instruction::MULTIPLIES - SLOTTED;
    multiply(stage, step, [&](int n) KL_LAMBDA { if (n >= FIRST) job(n - FIRST); });
    KL_UNROLL for (int n = SLOTTED; n < JOBS; ++n) job(n);
  }
};

// One stage: barrier, load, barrier, multiply. An input that is copied has a barrier of its own.
template <class Config, class Body>
struct Simple : Uniform<Simple<Config, Body>, Config, Body> {
  using Base = Uniform<Simple, Config, Body>;
  using Base::Base, Base::a, Base::left, Base::right, Base::shared, Base::stage;
  static constexpr bool COPIES_LEFT = Base::Left::DELIVERY != Delivery::sync;
  static constexpr bool COPIES_RIGHT = Base::Right::DELIVERY != Delivery::sync;

  KL_FN void loop() {
    const Mbarrier left_full = barrier_at<Config>(shared, 0), right_full = barrier_at<Config>(shared, 1);
    if constexpr (COPIES_LEFT || COPIES_RIGHT)
      if (thread_index() == 0)
        left_full.open(left.ARRIVALS), right_full.open(right.ARRIVALS), Mbarrier::publish_opened();

    KL_ROLLED for (i32 step = 0; step < a.steps; ++step) {
      const auto rows = left.fetch(step);
      const auto columns = right.fetch(step);
      sync_block();  // the stage has been read
      left.start(rows, stage(0).left, left_full);
      if constexpr (COPIES_LEFT) left.signal(left_full);
      right.start(columns, stage(0).right, right_full);
      if constexpr (COPIES_RIGHT) right.signal(right_full);

      if constexpr (!COPIES_LEFT || !COPIES_RIGHT) publish_shared(), sync_block();  // the stage is full
      if constexpr (COPIES_LEFT) left_full.await(step % 2);
      if constexpr (COPIES_RIGHT) right_full.await(step % 2);
      this->multiply(stage(0), step);
      if constexpr (Config::FENCES_READS) publish_shared();
    }
  }
};

// Two stages: one is multiplied while the other is filled. There is an even number of steps.
template <class Config, class Body>
struct DoubleBuffering : Uniform<DoubleBuffering<Config, Body>, Config, Body> {
  using Base = Uniform<DoubleBuffering, Config, Body>;
  using Base::Base, Base::a, Base::left, Base::right, Base::stage;

  KL_FN void loop() {
    left.start(left.fetch(0), stage(0).left), right.start(right.fetch(0), stage(0).right);
    sync_block();
    KL_ROLLED for (i32 step = 0;; step += 2) {
      multiply_and_fill(0, step);
      if (step + 2 >= a.steps) return this->multiply(stage(1), step + 1);
      multiply_and_fill(1, step + 1);
    }
  }

  KL_FN void multiply_and_fill(u32 half, i32 step) {
    constexpr int LEFT_JOBS = Base::Left::JOBS;
    const auto rows = left.fetch(step + 1);
    const auto columns = right.fetch(step + 1);
    const auto job = [&](int n) KL_LAMBDA {
      if (n < LEFT_JOBS) left.put(rows, stage(1 - half).left, n);
      else right.put(columns, stage(1 - half).right, n - LEFT_JOBS);
    };
    this->template multiply_among<LEFT_JOBS + Base::Right::JOBS, Base::Instruction::MULTIPLIES>(stage(half), step, job);
    sync_block();  // one half has been read, and the other is full
  }
};

// The right input is double-buffered. The left has one stage, of which each warp loads just the rows that it
// multiplies, and overwrites them once it holds their last fragments. So they need no barrier of the block's.
template <class Config, class Body>
struct Ordered : Uniform<Ordered<Config, Body>, Config, Body> {
  using Base = Uniform<Ordered, Config, Body>;
  using Base::Base, Base::a, Base::left, Base::right, Base::stage;

  KL_FN void loop() {
    constexpr int RIGHT_JOBS = Base::Right::JOBS;
    left.start(left.fetch(0), stage(0).left), right.start(right.fetch(0), stage(0).right);
    sync_block();
    KL_ROLLED for (i32 step = 0; step + 1 < a.steps; ++step) {
      const auto rows = left.fetch(step + 1);
      const auto columns = right.fetch(step + 1);
      const auto job = [&](int n) KL_LAMBDA {
        if (n == RIGHT_JOBS) sync_warp();  // every lane has its fragments
        if (n < RIGHT_JOBS) right.put(columns, stage(1 - step % 2).right, n);
        else left.put(rows, stage(0).left, n - RIGHT_JOBS);
      };
      constexpr int SAFE = RIGHT_JOBS + Base::Instruction::LAST, ALL = Base::Instruction::MULTIPLIES;
      this->template multiply_among<RIGHT_JOBS + Base::Left::JOBS, SAFE < ALL ? SAFE : ALL>(stage(step % 2), step, job);
      sync_block();  // one half of the right input has been read, and the other is full
    }
    this->multiply(stage((a.steps - 1) % 2), a.steps - 1);
  }
};

// A ring of stages, all but one of them being copied.
template <class Config, class Body>
struct MultiStage : Uniform<MultiStage<Config, Body>, Config, Body> {
  using Base = Uniform<MultiStage, Config, Body>;
  using Base::Base, Base::a, Base::left, Base::right, Base::stage;
  static constexpr int STAGES = Config::STAGES, AHEAD = STAGES - 1;

  KL_FN void loop() {
    KL_ROLLED for (i32 step = 0; step < AHEAD; ++step) {
      if (step < a.steps)
        left.start(left.fetch(step), stage(step).left), right.start(right.fetch(step), stage(step).right);
      commit_copies();
    }
    u32 full = 0, empty = AHEAD;
    KL_ROLLED for (i32 step = 0; step < a.steps; ++step) {
      await_copies<AHEAD - 1>();
      sync_block();  // this step's stage is full, and the last one's has been read
      const auto rows = left.fetch(step + AHEAD);
      const auto columns = right.fetch(step + AHEAD);
      const auto fill = [&](Delivery delivery) KL_LAMBDA {
        if (step + AHEAD >= a.steps) return;
        if (left.DELIVERY == delivery) left.start(rows, stage(empty).left);
        if (right.DELIVERY == delivery) right.start(columns, stage(empty).right);
      };
      fill(Delivery::async), commit_copies();
      this->multiply(stage(full), step);
      fill(Delivery::sync);
      empty = full, full = full + 1 == STAGES ? 0 : full + 1;
    }
  }
};

}  // namespace kl::contract
