version: 1
family: mask
doc: Logic on any dtype, where all but zero is true, and the usual masks.
dtypes: [all]
kernels:
  logical_and:
    doc: Whether both are true.
    pattern: map
    inputs: [a, b]
    body: a and b
  logical_or:
    doc: Whether either is true.
    pattern: map
    inputs: [a, b]
    body: a or b
  logical_xor:
    doc: Whether exactly one is true.
    pattern: map
    inputs: [a, b]
    body: (not a) != (not b)
  logical_not:
    doc: Whether `x` is false.
    pattern: map
    inputs: [x]
    body: not x
  any:
    doc: Whether some element along `dim` is true.
    pattern: reduce
    inputs: [x]
    body: any(x)
  all:
    doc: Whether every element along `dim` is true.
    pattern: reduce
    inputs: [x]
    body: all(x)
  count_nonzero:
    doc: How many elements along `dim` are true.
    pattern: reduce
    inputs: [x]
    body: sum(x != 0)
  tril:
    doc: Each matrix with zeros above its `diagonal`.
    pattern: map
    inputs: [x]
    params: &diagonal {diagonal: {default: 0, dtype: i64}}
    body: where(index(-1) - index(-2) <= diagonal, x, False)
  triu:
    doc: Each matrix with zeros below its `diagonal`.
    pattern: map
    inputs: [x]
    params: *diagonal
    body: where(index(-1) - index(-2) >= diagonal, x, False)
  causal_mask:
    doc: True where the column is at most the row plus `diagonal`.
    pattern: map
    rule: creation.causal_mask
    inputs: []
    params: *diagonal
    cases:
      - {shapes: {}, settings: {shape: [4096, 4096]}}
    body: index(-1) - index(-2) <= diagonal
  sequence_mask:
    doc: For each of `lengths`, a row of `max_length` that is true before it.
    pattern: map
    rule: creation.sequence_mask
    inputs: [lengths: integers]
    cases:
      - {shapes: {lengths: [64]}, settings: {max_length: 4096}}
    body: index(-1) < lengths
