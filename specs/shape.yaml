version: 1
family: shape
doc: Rearrangements that keep every bit. Results are new, and row-major except for `copy`.
dtypes: [all]
kernels:
  copy:
    doc: A copy in the same layout.
    pattern: map
    inputs: [x]
    body: x
  contiguous:
    <<: &moves {pattern: map, inputs: [x], body: x}
    doc: A row-major copy.
    rule: shape.contiguous
    aliases: [materialize]
  permute:
    <<: *moves
    doc: The dimensions in the order `dims`.
    rule: shape.permute
    cases:
      - {shapes: {x: [128, 256, 56, 56]}, settings: {dims: [0, 2, 3, 1]}}
  transpose:
    <<: *moves
    doc: Two dimensions swapped.
    rule: shape.transpose
  slice:
    <<: *moves
    doc: What `start:end:step` takes along `dim`.
    rule: shape.sliced
  pad:
    doc: Amounts added before and after each dimension, from the last. Negative ones crop.
    pattern: map
    rule: padding.pad
    helpers: [moved]
    inputs:
      [x, value, left: i64, last_column: i64, column_step: i64, top: i64, last_row: i64, row_step: i64,
       front: i64, last_plane: i64, plane_step: i64, origin: i64]
    options:
      mode: &modes [constant, reflect, replicate, circular]
      padded: [1, 2, 3]
      whole: dtype  # the narrowest integers that hold every place, with a sign and without
      word: dtype
    cases:
      - {shapes: {x: [64, 64, 112, 112]}, settings: {pad: [1, 1, 1, 1]}}
    body: |
      column, is_inside = source_of(index(-1), left, last_column, whole, word, mode)
      place = cast(origin, word) + column * cast(column_step, word)
      if padded > 1:
          row, has_row = source_of(index(-2), top, last_row, whole, word, mode)
          place, is_inside = place + row * cast(row_step, word), is_inside and has_row
      if padded > 2:
          plane, has_plane = source_of(index(-3), front, last_plane, whole, word, mode)
          place, is_inside = place + plane * cast(plane_step, word), is_inside and has_plane
      x[cast(place, i64)] if is_inside else value
  source_of:
    doc: Where a position along a padded dimension comes from, and whether that is in the input.
    private: true
    pattern: map
    inputs: [position: i64, before: i64, end: i64]
    options: {whole: dtype, word: dtype, mode: *modes}
    body: |
      place, last = cast(position, whole) - cast(before, whole), cast(end, whole)
      if mode == "reflect":
          place = last - abs(last - abs(place))
      elif mode == "circular":
          place += where(place < 0, last + 1, where(place > last, -last - 1, 0))
      elif mode == "replicate":
          place = clamp(place, 0, last)
      return cast(place, word), mode != "constant" or cast(place, word) <= cast(end, word)
  moved:
    <<: *moves
    private: true
  concat:
    <<: *moves
    doc: Arrays joined along `dim`. On a GPU, up to four small ones share a launch.
    rule: shape.concat
    helpers: [joined]
    aliases: [cat]
    cases:
      - {shapes: {arrays: [4096, 4096]}, settings: {dim: 1}}
      - {shapes: {arrays: [16, 64, 8, 8]}, settings: {dim: 1}}
  joined:
    private: true
    pattern: map
    inputs: [a, b, b_start: u32, c_start: u32, d_start: u32, c: optional, d: optional]
    body: |
      place = cast(index(), u32)
      if d is not None and place >= d_start:
          return d[place - d_start]
      if c is not None and place >= c_start:
          return c[place - c_start]
      b[place - b_start] if place >= b_start else a[place]
  repeat_kv:
    <<: *moves
    doc: Each head of [batch, heads, seq, d] repeated, for grouped queries.
    rule: shape.repeat_kv
    cases:
      - {shapes: {x: [8, 8, 4096, 128]}, settings: {repeats: 4}}
  pixel_unshuffle:
    <<: *moves
    doc: Squares of pixels of [..., channels, height, width] packed into channels.
    rule: shape.pixel_unshuffle
    cases:
      - {shapes: {x: [8, 64, 256, 256]}, settings: {downscale_factor: 2}}
