version: 1
family: contractions
dtypes: [f16, bf16, f32]
kernels:
  shortest_paths:
    doc: The shortest way from i to j over one edge of `a` and one of `b`. A missing edge is inf.
    pattern: contract
    inputs: {a: [i, via], b: [via, j]}
    output: [i, j]
    body: min(a + b)
  rbf:
    doc: The Gaussian kernel between two sets of points, given their squared norms.
    pattern: contract
    inputs: {x: [i, d], y: [j, d], x_norm: [i], y_norm: [j]}
    output: [i, j]
    params: {gamma: 1.0}
    body: exp(-gamma * maximum(x_norm + y_norm - 2 * sum(x * y), 0))
  head_scores:
    doc: Capped attention scores, from queries and keys that lie as [position, head, channel].
    pattern: contract
    inputs: {q: [s, h, d], k: [t, h, d]}
    output: [h, s, t]
    params: {cap: 30.0}
    body: cap * tanh(sum(q * k) * rsqrt(count()) / cap)
