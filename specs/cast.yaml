version: 1
family: cast
doc: Conversion between any two dtypes.
dtypes: [all]
kernels:
  cast:
    doc: "`x` as `dtype`. Floats round to nearest even, and f8e4m3 saturates at 448. Float to integer truncates and saturates, NaN giving 0. Integer to integer wraps."
    pattern: map
    inputs: [x]
    options: {dtype: dtype}
    cases:
      - {shapes: {x: [4096, 4096]}, settings: {dtype: bf16}}
    body: cast(x, dtype)
