version: 1
family: positional
doc: Rotary position embeddings.
dtypes: [floats]
kernels:
  rope:
    doc: >-
      Rotates pairs of [batch, heads, seq, d] by the tables' row for `start` + `positions`, which default
      to 0, 1, ... A pair is neighbours if `interleaved`, and otherwise half the rotated part apart.
    pattern: map
    rule: indexing.rope
    inputs: [first, second, cos: floats, sin: floats, positions: optional integers]
    params: {start: {default: 0, dtype: i64}}
    cases:
      - {shapes: &llama {x: [8, 32, 4096, 128], cos: [4096, 64], sin: [4096, 64]}}
      - {shapes: *llama, settings: {interleaved: true}}
    body: |
      position = start + (index(2) if positions is None else positions)
      c, s = cos[position], sin[position]
      return first * c - second * s, second * c + first * s
