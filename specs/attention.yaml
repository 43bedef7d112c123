version: 1
family: attention
doc: Fused forward attention on [batch, heads, seq, dim].
dtypes: [f16, bf16, f32]
kernels:
  attention:
    doc: softmax(q @ k.T * scale + mask) @ v, without storing the scores. Query heads may share key heads.
    pattern: attention
    inputs: [q, k, v]
    params:
      softcap: {default: null, min: 1e-30, max: 1e30}
    cases:
      - {shapes: {q: &prompt [2, 32, 4096, 128], k: *prompt, v: *prompt}, settings: {causal: true}}
      - {shapes: {q: [1, 32, 1, 128], k: &cache [1, 8, 8192, 128], v: *cache, kv_lengths: [1]}}
    body: score if softcap is None else softcap * tanh(score * (1 / softcap))
