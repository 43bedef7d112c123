// How a box lies in shared memory. It is made of slices, each of them neighbours in global memory, and it is filled in
// lines of 16 bytes. runtime/tile/stages.py works out the numbers.
#pragma once
#include "target/copies.cuh"

namespace kl {

constexpr int LINE_BYTES = 16;

struct Spot { u32 slice, byte; };

// The box as in global memory, its slices PITCH bytes apart.
template <int LENGTH, int PITCH>
struct Strided {
  static KL_FN u32 offset(Spot spot) { return spot.slice * PITCH + spot.byte; }
  static KL_FN Spot of_line(u32 line) {
    return {line / (LENGTH / LINE_BYTES), line % (LENGTH / LINE_BYTES) * LINE_BYTES};
  }
};

// As the copy engine writes and wgmma reads: boxes side by side, each of them WIDTH bytes of every slice.
template <int SLICES, int LENGTH, int WIDTH_>
struct Swizzled : Strided<LENGTH, LENGTH> {
  static constexpr int WIDTH = WIDTH_, BOX_BYTES = SLICES * WIDTH;

  static KL_FN u32 plain_offset(Spot spot) {
    return spot.byte / WIDTH * BOX_BYTES + spot.slice * WIDTH + spot.byte % WIDTH;
  }

  // In this form the compiler sees that eight slices further on is a constant further on.
  static KL_FN u32 offset(Spot spot) {
    return plain_offset({spot.slice, spot.byte ^ (spot.slice / (128 / WIDTH) % (WIDTH / LINE_BYTES) * LINE_BYTES)});
  }
};

// Each tile of SLICES by LENGTH bytes is contiguous. Tiles are numbered across a GROUP of rows or columns, then
// along the depth, then from group to group. With several STAGES, they share one grid that is as many times deeper.
template <int SLICES, int LENGTH, bool ALONG_DEPTH, int GROUP, int DEPTH_TILES, int STAGES>
struct Tiled {
  static constexpr int LINES = SLICES * LENGTH / LINE_BYTES;

  static KL_FN u32 offset(Spot spot) {
    const u32 down = spot.slice / SLICES, along = spot.byte / LENGTH;
    const u32 outer = ALONG_DEPTH ? down : along, deep = ALONG_DEPTH ? along : down;
    const u32 tile = (outer / GROUP * DEPTH_TILES * STAGES + deep) * GROUP + outer % GROUP;
    return (tile * SLICES + spot.slice % SLICES) * LENGTH + spot.byte % LENGTH;
  }

  static KL_FN Spot of_line(u32 line) {
    const u32 tile = line / LINES, deep = tile / GROUP % DEPTH_TILES;
    const u32 outer = tile / (GROUP * DEPTH_TILES) * GROUP + tile % GROUP;
    const Spot within = Strided<LENGTH, LENGTH>::of_line(line % LINES);
    return {(ALONG_DEPTH ? outer : deep) * SLICES + within.slice, (ALONG_DEPTH ? deep : outer) * LENGTH + within.byte};
  }
};

template <int COUNT> struct Maps { TensorMap maps[COUNT]; };

}  // namespace kl
