// The pipeline in which four warps only load and the others only multiply. They pass a ring of stages between them,
// and go on from one piece of work to the next without draining it.
// With two teams, each takes every other piece, so that one's epilogue runs beside the other's products.
#pragma once
#include "tile/loaders.cuh"
#include "tile/ring.cuh"
#include "tile/stores.cuh"

namespace kl::contract {

template <class Config, class Body>
struct Specialized {
  using Left = typename Config::LeftLoader;
  using Right = typename Config::RightLoader;
  static constexpr int STAGES = Config::STAGES, TEAMS = Config::TEAMS;
  static constexpr int TEAM_WARPS = Config::WARP_ROWS * Config::WARP_COLUMNS;
  static constexpr int CLUSTER = Config::CLUSTER_ROWS * Config::CLUSTER_COLUMNS;
  static constexpr int PREFETCHED = 2;  // stages; with 8, a product of 1024 cubed is 17% slower than with none

  struct Ring : kl::Ring<STAGES, Config::BARRIERS> {
    KL_FN Stage<Config> stage() const { return {this->shared, this->number}; }
    KL_FN Mbarrier turn(u32 team) const { return barrier_at<Config>(this->shared, 2 * STAGES + team); }
  };

  static KL_FN void run(const Arguments<Config>& a) {
    const Ring ring{{dynamic_shared<Config::SHARED_BYTES>()}};
    const u32 warp = uniform_warp();
    if (warp == 0 && elect_lane()) open(ring);
    if constexpr (!IS_SAME<typename Config::Maps, NoMaps>)
      if (warp == 1 && elect_lane())
        KL_UNROLL for (const TensorMap& map : a.maps) map.prefetch();
    if constexpr (Config::LOADING_THREADS == 1)
      if (warp == 2 && elect_lane()) prefetch(a);
    sync_block();  // the barriers are open
    if constexpr (CLUSTER > 1) announce_to_cluster(), await_cluster();
    await_previous_kernel();

    if (warp >= TEAMS * TEAM_WARPS) {
      if constexpr (Config::LOADING_REGISTERS > 0) limit_registers<Config::LOADING_REGISTERS, false>();
      if (Config::LOADING_THREADS > 1 || (warp == TEAMS * TEAM_WARPS && elect_lane())) load(a, ring);
    } else {
      if constexpr (Config::LOADING_REGISTERS > 0) limit_registers<Config::COMPUTING_REGISTERS, true>();
      compute(a, ring, warp);
    }
  }

 private:
  static KL_FN i32 first_item() { return u32(block_index()) / CLUSTER; }

  static KL_FN void open(Ring ring) {
    ring.open(Left::ARRIVALS + Right::ARRIVALS, TEAM_WARPS * CLUSTER);
    if constexpr (TEAMS > 1) ring.turn(0).open(TEAM_WARPS), ring.turn(1).open(TEAM_WARPS);
    Mbarrier::publish_opened();
  }

  // Memory is idle while the previous kernel ends, so the first stages can make their way to L2.
  static KL_FN void prefetch(const Arguments<Config>& a) {
    const auto work = a.work(first_item());
    KL_ROLLED for (i32 step = 0; step < lesser(PREFETCHED, a.steps); ++step)
      Left(a, work).prefetch(step), Right(a, work).prefetch(step);
  }

  static KL_FN void load(const Arguments<Config>& a, Ring ring) {
    KL_ROLLED for (i32 item = first_item(); item < a.items; item += a.workers) {
      const auto work = a.work(item);
      const Left left(a, work);
      const Right right(a, work);
      auto rows = left.fetch(0);
      auto columns = right.fetch(0);
      KL_ROLLED for (i32 step = 0; step < a.steps; ++step, ring.advance()) {
        const auto next_rows = left.fetch(step + 1);
        const auto next_columns = right.fetch(step + 1);
        ring.await_empty();
        left.start(rows, ring.stage().left, ring.full()), left.signal(ring.full());
        right.start(columns, ring.stage().right, ring.full()), right.signal(ring.full());
        rows = next_rows, columns = next_columns;
      }
    }
    // The cluster's other blocks arrive on this one's barriers until they have read every stage.
    if constexpr (CLUSTER > 1)
      KL_ROLLED for (int stage = 0; stage < STAGES; ++stage, ring.advance()) ring.await_empty();
  }

  // One arrival for the warp, in every block that fills the stage.
  static KL_FN void hand_back(Mbarrier empty) {
    const u32 lane = thread_index() % WARP;
    sync_warp();
    if constexpr (CLUSTER > 1) { if (lane < CLUSTER) empty.arrive_in(lane); }
    else if (elect_lane()) empty.arrive();
  }

  // If a branch came between products that read registers, ptxas would serialise them.
  static KL_FN void hand_back_if(bool is_held, Mbarrier empty) {
    const u32 lane = thread_index() % WARP;
    sync_warp();
    empty.arrive_in(lane, is_held & (lane < CLUSTER));
  }

  static KL_FN void compute(const Arguments<Config>& a, Ring ring, u32 warp) {
    const u32 team = TEAMS > 1 ? warp / TEAM_WARPS : 0;
    typename Config::template Instruction<Body> instruction(a, warp % TEAM_WARPS);
    typename Config::template Store<Body> store(ring.shared, warp);
    u32 turns = team ^ 1;  // the first team's first wait returns at once
    if (team) ring.skip(a.steps);

    KL_ROLLED for (i32 item = first_item() + team * a.workers; item < a.items; item += TEAMS * a.workers) {
      const auto work = a.work(item);
      if constexpr (Config::HAS_STRIPS) instruction.locate(a, work.origin[ROW]);
      if constexpr (TEAMS > 1) ring.turn(team).await(turns++ % 2);
      instruction.clear();
      Mbarrier previous{};
      KL_ROLLED for (i32 step = 0; step < a.steps; ++step, ring.advance()) {
        ring.await_full();
        // The threads that copied lines did not wait for them.
        if constexpr (Config::IS_PUBLISHED_LATE) publish_shared();
        instruction.multiply(ring.stage(), a.depth_from(work, step), [](int) KL_LAMBDA {});
        if constexpr (Config::IS_DEFERRED) {
          instruction.template await<1>();
          if constexpr (Config::HAS_STRIPS) hand_back_if(step, previous), instruction.multiply_rest(ring.stage());
          else if (step) hand_back(previous);
          previous = ring.empty();
        } else {
          if constexpr (Config::FENCES_READS) publish_shared();
          hand_back(ring.empty());
        }
      }
      if constexpr (TEAMS > 1) {
        sync_warp();
        if (elect_lane()) ring.turn(team ^ 1).arrive();
        ring.skip(a.steps);
      }
      if constexpr (Config::IS_DEFERRED) instruction.template await<0>(), hand_back(previous);
      instruction.finish();
      store.drain({a, work}, instruction);
    }
    store.close();
  }
};

}  // namespace kl::contract
