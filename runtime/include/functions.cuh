// Lets one kernel's body call another's that the caller chose, as with `activation=`.
#pragma once
#include "tuple.cuh"

namespace kl {

struct Unchanged {
  template <class M, class T> static KL_FN T of(T value) { return value; }
};

template <class Body, bool HOISTS, class... Operands>
KL_FN auto apply_map(Operands... operands) {
  if constexpr (HOISTS) return Body::apply(Body::common(operands...), operands...);
  else return Body::apply(operands...);
}

}  // namespace kl
