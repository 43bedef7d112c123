version: 1
family: scores
dtypes: [f32]
kernels:
  offset_attention:
    doc: For FlexAttention's cases that add to the scores.
    pattern: attention
    inputs: [q, k, v]
    params: {bias: 0.0, slope: 0.0}
    body: score + bias + slope * (index(query) - index(key))
