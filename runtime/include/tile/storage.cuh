// Where an input's part of a stage is, and where an element is within it.
#pragma once
#include "contract.cuh"
#include "tile/boxes.cuh"

namespace kl::contract {

// A Side is the Config's Left or Right.
template <class Side>
KL_FN Spot spot_of(u32 outer, u32 depth) {
  constexpr u32 SIZE = sizeof(typename Side::Element);
  return Side::ALONG_DEPTH ? Spot{outer, depth * SIZE} : Spot{depth, outer * SIZE};
}

template <class Side>
KL_FN u32 offset_of(u32 outer, u32 depth) { return Side::Storage::offset(spot_of<Side>(outer, depth)); }

// Where one stage of each input is.
template <class Config>
struct Stage {
  Address left, right;

  KL_FN Stage(Address shared, u32 number)
      : left(shared + Config::Left::OFFSET + number * Config::Left::PITCH),
        right(shared + Config::Right::OFFSET + number * Config::Right::PITCH) {}
};

template <class Config>
KL_FN Mbarrier barrier_at(Address shared, u32 number) { return {shared + Config::BARRIERS + 8 * number}; }

}  // namespace kl::contract
