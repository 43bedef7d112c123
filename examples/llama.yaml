version: 1
family: llama
doc: What lies between the products of a Llama's decoding step, in two launches for each layer.
dtypes: [f16, bf16, f32]
kernels:
  rotate_and_store:
    doc: >-
      Rotates one token's queries and keys, and stores its keys and values as the last of `length`.
      Arrays are [key head, n, half, pair]. n counts a group's queries, or the positions of a cache or
      table; `q1` and `q2` are the halves of the queries, and `k1` and `k2` those of the keys.
    pattern: map
    dim: -3
    inputs: [q1, q2, k1, k2, v, keys, values, cos: f32, sin: f32, length: integers]
    results: [q, keys, values]
    body: |
      position = length - 1
      c, s = cos[position], sin[position]
      is_first = index(-2) == 0
      a, b = where(is_first, c, s), where(is_first, -s, c)
      keys[position] = cast(a * k1 + b * k2, T)
      values[position] = v
      return cast(a * q1 + b * q2, T), keys, values
  normed_swiglu:
    doc: >-
      The SwiGLU of two products of `x`, as if they were of its RMS norm. They are cut into rows as
      long as `x`.
    pattern: row
    inputs: [gate, up, x]
    params: {eps: 1e-5}
    body: |
      factor = rsqrt(mean(x * x) + eps)
      swiglu(gate * factor, up * factor)
