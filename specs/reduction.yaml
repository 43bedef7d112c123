version: 1
family: reduction
doc: Folds over `dim`, which is one dimension, a tuple of them, or None for all.
dtypes: [all]
kernels:
  sum:
    doc: The sum. Integers give their accumulator (32 bits, unless they have 64) and wrap in it, unlike in PyTorch; pass `dtype="i64"` for more room.
    pattern: reduce
    inputs: [x]
    cases: &rows_columns_all
      - {shapes: {x: [16384, 8192]}, settings: {dim: 1}}
      - {shapes: {x: [16384, 8192]}, settings: {dim: 0}}
      - {shapes: {x: [16384, 8192]}}
    body: sum(x)
  prod:
    doc: The product. Integers give their accumulator and wrap in it, as in `sum`.
    pattern: reduce
    inputs: [x]
    aliases: [product]
    cases: *rows_columns_all
    body: prod(x)
  mean:
    doc: The mean. Integers are summed in f64, so they never wrap, and give f32.
    pattern: reduce
    inputs: [x]
    cases: *rows_columns_all
    body: mean(x)
  max:
    doc: The largest value, or NaN if there is one.
    pattern: reduce
    inputs: [x]
    cases: *rows_columns_all
    body: max(x)
  min:
    doc: The smallest value, or NaN if there is one.
    pattern: reduce
    inputs: [x]
    cases: *rows_columns_all
    body: min(x)
  maxabs:
    doc: The largest magnitude. That of the lowest signed integer is given as the highest.
    pattern: reduce
    inputs: [x]
    dtypes: [floats, integers]
    cases: *rows_columns_all
    body: |
      magnitude = abs(x)
      max(where(magnitude < 0, -(x + 1), magnitude))
  argmax:
    doc: The first index of the largest value or of NaN, row-major over the folded dimensions.
    pattern: reduce
    inputs: [x]
    cases: *rows_columns_all
    body: argmax(x)
  argmin:
    doc: The first index of the smallest value or of NaN, row-major over the folded dimensions.
    pattern: reduce
    inputs: [x]
    cases: *rows_columns_all
    body: argmin(x)
  var:
    doc: The variance, over count - correction.
    pattern: reduce
    inputs: [x]
    params: {correction: 1.0}
    aliases: [variance]
    cases: *rows_columns_all
    body: squared_deviations(x) / maximum(count() - correction, 0)
  std:
    doc: The square root of `var`.
    pattern: reduce
    inputs: [x]
    params: {correction: 1.0}
    cases: *rows_columns_all
    body: sqrt(var(x, correction=correction))
  logsumexp:
    doc: log(sum(exp(x))), in one pass and without overflow.
    pattern: reduce
    inputs: [x]
    cases: *rows_columns_all
    body: logsumexp(x)
  topk:
    doc: The `k` largest values along one `dim`, in order, and their indices. NaN is the largest.
    pattern: top
    inputs: [x]
    cases:
      - {shapes: {x: [256, 128256]}, settings: {k: 50}}
      - {shapes: {x: [16, 4096]}, settings: {k: 1000}}
    body: x
