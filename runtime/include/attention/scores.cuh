// From the product of a query and a key to what the softmax is given: the scale, the spec's body, and the mask.
#pragma once
#include "attention.cuh"
#include "functions.cuh"

namespace kl::attention {

// What a body reads beside its inputs.
struct Score {};
template <Axis> struct Position {};
template <Axis> struct Size {};

template <class Config, class Body, class Inputs = typename Config::Inputs, class Derived = typename Config::Derived>
struct Scoring;

template <class Config, class Body, class... Inputs, class... Derived>
struct Scoring<Config, Body, List<Inputs...>, List<Derived...>> {
  using Mask = typename Config::Mask;
  static constexpr int RUN = Config::RUN;  // keys that are read at once
  static constexpr bool HAS_MASK = Mask::ACCESS != Access::absent, HIDES = IS_SAME<typename Mask::Element, b8>;
  static constexpr bool DOES_NOTHING = Config::KEEPS_PRODUCTS && !HAS_MASK;
  using Operands = Loaded<RUN, Inputs..., Mask>;

  const Arguments<Config>& a;
  const Work& work;

  // For the RUN keys from `key`. Those past the length get zeros, and must be hidden.
  KL_FN Operands read(Row row, i32 key) const {
    Operands operands{};
    (read_one<Inputs>(operands, row, key), ..., read_one<Mask>(operands, row, key));
    return operands;
  }

  // For the key that is `further` on from there. If it KEEPS_PRODUCTS, the softmax applies the scale at no cost.
  KL_FN f32 of(f32 product, const Operands& operands, Row row, i32 key, int further) const {
    f32 score = product;
    if constexpr (!Config::KEEPS_PRODUCTS)
      score = f32(apply_map<Body, Config::HOISTS>(operands.template at<Inputs>(further)...,
                                                  derived(Derived{}, product * a.scale, row, key + further)...));
    if constexpr (!HAS_MASK) return score;
    else if constexpr (HIDES) return where(operands.template at<Mask>(further), score, -infinity<f32>());
    else return score + f32(operands.template at<Mask>(further));
  }

 private:
  template <class Op>
  KL_FN void read_one(Operands& operands, Row row, i32 key) const {
    const i64* const step = a.stride[Op::SLOT];
    auto& lanes = operands.template of<Op>();
    const auto* const first = a.template at<const typename Op::Element>(Op::SLOT, work.batch, row.head, row.query);
    const bool is_there = u32(key) < u32(work.length);
    if constexpr (Op::IS_CONSTANT) lanes.load(a.slots[Op::SLOT], 0, 0);
    else if constexpr (Lanes<Op, RUN>::IS_SINGLE) lanes.stored.at[0] = *first;
    else if constexpr (Op::IS_CONTIGUOUS) load_if(is_there, lanes.stored, first + key);
    else
      KL_UNROLL for (int j = 0; j < RUN; ++j)
        if (u32(key + j) < u32(work.length)) lanes.stored.at[j] = first[(key + j) * step[KEY]];
  }

  KL_FN f32 derived(Score, f32 score, Row, i32) const { return score; }

  template <Axis AXIS>
  KL_FN i32 derived(Position<AXIS>, f32, Row row, i32 key) const {
    return AXIS == BATCH ? work.batch : AXIS == HEAD ? row.head : AXIS == QUERY ? row.query : key;
  }

  template <Axis AXIS>
  KL_FN i32 derived(Size<AXIS>, f32, Row, i32) const { return AXIS == KEY ? work.length : a.extent[AXIS]; }
};

}  // namespace kl::attention
