// Zeroes the counter from which the next launch's blocks draw their work. A plan owns no memory, so the counter is a
// workspace, and holds anything at first.
#pragma once
#include "operands.cuh"

namespace kl::tickets {

template <class Config>
struct Schedule {
  static constexpr int THREADS = WARP, RESIDENT = 0;
  using Arguments = Slot;
};

template <class Schedule, class Ticket>
KL_KERNEL(Schedule) reset_kernel(KL_ARGUMENTS typename Schedule::Arguments counter) {
  admit_next_kernel();
  await_previous_kernel();
  if (thread_index() == 0) *counter.template as_pointer<Ticket>() = 0;
}

}  // namespace kl::tickets
