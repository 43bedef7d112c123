version: 1
family: matmul
doc: Matrix products. Floats are added in f32 or f64, and f32 is true f32 unless `tf32=True`.
dtypes: [floats, i8, u8, i32, i64]
kernels:
  matmul:
    doc: a @ b, for vectors, matrices and batches of them. i8 gives i32.
    pattern: contract
    rule: products.matmul
    inputs: {a: [m, k], b: [k, n]}
    output: [m, n]
    cases:
      - {shapes: {a: [4096, 4096], b: [4096, 4096]}}
    body: sum(a * b)
  linear:
    doc: activation(x @ weight.T + bias + residual), rounded once. `weight` may be a `kl.Quantized`.
    pattern: contract
    rule: products.linear
    inputs:
      x: [k]
      weight: [n, k]
      bias: {axes: [n], optional: true}
      residual: {axes: [n], optional: true}
    output: [n]
    functions: [activation]
    cases:
      - {shapes: {x: [4096, 4096], weight: [4096, 4096], bias: [4096]}}
      - {shapes: {x: [16, 4096], weight: [14336, 4096]}}
    body: |
      y = sum(x * weight)
      if bias is not None:
          y += bias
      if residual is not None:
          y += residual
      activation(y)
  scaled_matmul:
    doc: (a @ b) * a_scale * b_scale, with one scale for all, or one for each row of `a` and column of `b`.
    pattern: contract
    rule: products.scaled_matmul
    inputs:
      a: [m, k]
      b: [k, n]
      a_scale: {axes: [m], dtype: f32}
      b_scale: {axes: [n], dtype: f32}
    output: [m, n]
    dtypes: [f8e4m3, f8e5m2, i8]
    cases:
      - {shapes: {a: [4096, 4096], b: [4096, 4096], a_scale: [4096], b_scale: [4096]}, settings: {dtype: bf16}}
    body: cast(sum(a * b), f32) * a_scale * b_scale
