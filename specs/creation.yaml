version: 1
family: creation
doc: New arrays, of the kind and on the device of `like` or `out`; with neither, NumPy's.
dtypes: [all]
kernels:
  full:
    doc: One value everywhere.
    pattern: map
    rule: creation.full
    inputs: [fill_value]
    aliases: [fill]
    cases: &square
      - {shapes: {}, settings: {shape: [4096, 4096]}}
    body: fill_value
  zeros:
    doc: 0 everywhere.
    pattern: map
    rule: creation.shaped
    inputs: []
    cases: *square
    body: cast(0, T)
  ones:
    doc: 1 everywhere.
    pattern: map
    rule: creation.shaped
    inputs: []
    cases: *square
    body: cast(1, T)
  arange:
    doc: From `start` in steps, up to but without `end`. It computes in i64 or f64, and rounds once.
    pattern: map
    rule: creation.arange
    helpers: [whole_steps]
    inputs: [first: f64, increment: f64]
    options: {dtype: dtype}
    dtypes: [floats, integers]
    cases:
      - {shapes: {}, settings: {start: 100}}
    body: cast(fma(increment, index(), first), dtype)
  whole_steps:
    private: true
    pattern: map
    inputs: [first: i64, increment: i64]
    options: {dtype: dtype}
    body: cast(first + increment * index(), dtype)
  linspace:
    doc: "`steps` evenly spaced values from `start` to `end`. It computes in f64, and rounds once."
    pattern: map
    rule: creation.linspace
    inputs: [first: f64, last: f64]
    options: {dtype: dtype}
    dtypes: [floats, integers]
    cases:
      - {shapes: {}, settings: {start: 0, end: 1, steps: 4096}}
    body: |
      remaining = size(0) - 1 - index()
      step = (last - first) / maximum(size(0) - 1, 1)
      # Counting from the nearer end makes both ends exact.
      cast(fma(step, index(), first) if index() <= remaining else fma(-step, remaining, last), dtype)
