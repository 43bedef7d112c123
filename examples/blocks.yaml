version: 1
family: blocks
dtypes: [f16, bf16, f32]
kernels:
  leaky_gate:
    doc: Gate `x` with a leaky ReLU of `g`.
    pattern: map
    inputs: [x, g]
    params: {slope: 0.01}
    body: x * where(g > 0, g, slope * g)
  gated_residual:
    doc: Add a gated, biased update to a residual stream.
    pattern: map
    inputs: [residual, x, g, bias]
    body: residual + gelu(x + bias) * sigmoid(g)
  l2_norm:
    doc: The Euclidean length along `dim`.
    pattern: reduce
    inputs: [x]
    body: sqrt(sum(x * x))
  cosine:
    doc: The cosine similarity of `a` and `b` along `dim`, in one pass over both.
    pattern: reduce
    inputs: [a, b]
    params: {eps: 1e-8}
    body: sum(a * b) / maximum(l2_norm(a) * l2_norm(b), eps)
