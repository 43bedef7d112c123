// An input with projections, as a matrix that is never stored. A row is a window, and the depth runs through the
// channels of each tap in turn. patterns/contract/unfolding.py works out the numbers.
#pragma once
#include "operands.cuh"

namespace kl::contract {

// Offset is wide enough for the elements of one batch.
template <int SWEEPS_, class Offset>
struct Unfolding {
  static constexpr int SWEEPS = SWEEPS_;

  // A projected dimension, innermost first: position = start + output * stride + tap * dilation.
  struct { i64 pitch; Divisor<i32> outputs, taps; i32 size, stride, dilation, start; } sweeps[SWEEPS];
  i64 image_pitch;
  Divisor<i32> span;  // the depth of one tap
  i32 channels;       // of that, those that are there
  i32 beyond;         // a channel that a tensor map has only zeros for

  struct Corner { Vec<i32, SWEEPS> position; i32 image; };
  struct Tap { Vec<i32, SWEEPS> distance; i32 channel; };
  struct Source { Offset offset; bool is_inside; i32 channels; };  // from there on

  KL_FN Corner corner(i32 row) const {
    Corner corner;
    KL_UNROLL for (int d = 0; d < SWEEPS; ++d) {
      const i32 outer = sweeps[d].outputs.divide(row);
      corner.position.at[d] = sweeps[d].start + (row - outer * sweeps[d].outputs.value) * sweeps[d].stride;
      row = outer;
    }
    return corner.image = row, corner;
  }

  KL_FN Tap tap(i32 depth) const {
    Tap tap;
    i32 rest = span.divide(depth);
    tap.channel = depth - rest * span.value;
    KL_UNROLL for (int d = 0; d < SWEEPS; ++d) {
      const i32 outer = d + 1 < SWEEPS ? sweeps[d].taps.divide(rest) : 0;
      tap.distance.at[d] = (rest - outer * sweeps[d].taps.value) * sweeps[d].dilation;
      rest = outer;
    }
    return tap;
  }

  // A loader keeps its rows while the depth moves on, so what depends on only one of them is kept apart. Outside the
  // input, offsets may wrap.
  KL_FN Source source(i32 row, i32 depth, bool has_depth = true) const {
    using Wrapping = Unsigned<sizeof(Offset)>;
    const Corner window = corner(row);
    const Tap within = tap(depth);
    Wrapping of_window = window.image * Wrapping(image_pitch), of_tap = within.channel;
    bool is_inside = true;
    KL_UNROLL for (int d = 0; d < SWEEPS; ++d) {
      const i32 start = window.position.at[d], distance = within.distance.at[d];
      of_window += start * Wrapping(sweeps[d].pitch), of_tap += distance * Wrapping(sweeps[d].pitch);
      is_inside &= u32(start) + u32(distance) < u32(d || has_depth ? sweeps[d].size : 0);
    }
    return {Offset(of_window + of_tap), is_inside, channels - within.channel};
  }
};

}  // namespace kl::contract
