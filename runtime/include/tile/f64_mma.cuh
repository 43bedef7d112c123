// True f32 on the tensor cores of f64. Factors are widened as they are read, and the sums are rounded once.
#pragma once
#include "tile/mma.cuh"

namespace kl::contract {

template <class Config, class Body, int DOWN, int ACROSS>
using F64Mma = Mma<Config, Body, DOWN, ACROSS, f64>;

}  // namespace kl::contract
