version: 1
family: softmax
doc: Rows along `dim` turned into probabilities. A row that is all -inf gives NaN.
dtypes: [floats]
kernels:
  softmax:
    doc: exp(x) over its sum.
    pattern: row
    inputs: [x]
    cases: &short_long_columns
      - {shapes: {x: [131072, 1024]}}
      - {shapes: {x: [4096, 50257]}}
      - {shapes: {x: [512, 16384]}, settings: {dim: 0}}
    body: |
      e = exp(x - max(x))
      e * (1 / sum(e))
  log_softmax:
    doc: log(softmax(x)).
    pattern: row
    inputs: [x]
    cases: *short_long_columns
    body: |
      shifted = x - max(x)
      shifted - log(sum(exp(shifted)))
  softmin:
    doc: softmax(-x).
    pattern: row
    inputs: [x]
    body: softmax(-x)
  softmax_lse:
    doc: The softmax, and the row's log-sum-exp in f32, which has size 1 along `dim`.
    pattern: row
    inputs: [x]
    results: [probabilities, lse: f32]
    body: return softmax(x), logsumexp(x)
  sparsemax:
    doc: The nearest point of the probability simplex, most of whose elements are exactly 0.
    pattern: row
    inputs: [x]
    body: |
      z = x - max(x)
      maximum(z - simplex_shift(where(z <= -1, -inf, z)), 0)  # what lies 1 below the top gets nothing
