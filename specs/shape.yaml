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
    doc: Amounts added before and after each dimension, from the last. Negative ones crop, before anything is added.
    pattern: map
    rule: padding.pad
    helpers: [moved]
    inputs: [x, value, before: i64, last: i64]
    options: {mode: [constant, reflect, replicate, circular]}
    cases:
      - {shapes: {x: [64, 64, 112, 112]}, settings: {pad: [1, 1, 1, 1]}}
    body: |
      place = index(-1) - before
      if mode == "reflect":
          place = last - abs(last - abs(place))
      elif mode == "circular":
          place += where(place < 0, last + 1, where(place > last, -last - 1, 0))
      elif mode == "replicate":
          place = clamp(place, 0, last)
      x[place] if mode != "constant" or cast(place, u64) <= cast(last, u64) else value
  moved:
    <<: *moves
    private: true
  concat:
    <<: *moves
    doc: Arrays joined along `dim`, in a launch for each.
    rule: shape.concat
    aliases: [cat]
    cases:
      - {shapes: {arrays: [4096, 4096]}, settings: {dim: 1}}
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
