version: 1
family: random
doc: Philox4x32-10. An element depends only on `seed` and on `offset` plus its row-major position.
dtypes: [all]
kernels:
  random_bits:
    doc: Words of 32 random bits.
    pattern: map
    rule: creation.words
    inputs: []
    cases: &square
      - {shapes: {}, settings: {shape: [4096, 4096]}}
    body: random_bits()
  uniform:
    doc: Evenly spread over [low, high), after rounding too.
    pattern: map
    rule: creation.interval
    inputs: []
    params: {low: 0.0, high: 1.0}
    options: {dtype: {dtype: f32}}
    dtypes: [floats]
    cases: *square
    body: |
      coarse = unit_uniform()
      start = low
      if dtype == f64:
          start = fma(unit_uniform() * 2**-24, high - low, low)
      nearest = cast(high, dtype)
      top = where(nearest < high, nearest, -next_up(-nearest, dtype))
      cast(maximum(minimum(fma(coarse, high - low, start), top), ceil_to(low, dtype)), dtype)
  normal:
    doc: The normal distribution's quantile of one word, so within 6.34 `std` of `mean`, and of f32's precision.
    pattern: map
    rule: creation.shaped
    inputs: []
    params: {mean: 0.0, std: {default: 1.0, min: 0}}
    options: {dtype: {dtype: f32}}
    dtypes: [floats]
    cases: *square
    body: cast(fma(std, normal_quantile(random_bits()), mean), dtype)
  bernoulli:
    doc: 1 with probability `p`, which may be an array, and otherwise 0.
    pattern: map
    rule: creation.chances
    inputs: [p: {dtype: floats, min: 0, max: 1}]
    options: {dtype: {dtype: bool}}
    cases: *square
    body: cast(unit_uniform() < p, dtype)
  unit_uniform:
    private: true
    pattern: map
    inputs: []
    body: cast(random_bits() >> 8, f32) * 2**-24
  ceil_to:
    doc: The least value of `dtype` that is not below `x`.
    private: true
    pattern: map
    inputs: [x]
    options: {dtype: dtype}
    body: where(cast(x, dtype) < x, next_up(x, dtype), cast(x, dtype))
