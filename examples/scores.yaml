version: 1
family: scores
doc: Attention whose scores are changed before the softmax.
dtypes: [f16, bf16, f32]
kernels:
  alibi:
    doc: Each head's scores fall with the distance from the query's own key.
    pattern: attention
    inputs: [q, k, v, slopes: [head]]
    body: |
      own_key = index(query) + size(key) - size(query)
      score - slopes * abs(index(key) - own_key)
  packed_attention:
    doc: For documents that are packed into one sequence, each of which sees only itself.
    pattern: attention
    inputs:
      q:
      k:
      v:
      query_document: {axes: [batch, query], dtype: i32}
      key_document: {axes: [batch, key], dtype: i32}
    body: where(query_document == key_document, score, -inf)
