version: 1
family: fused
doc: Common chains of operations, in one pass over memory.
dtypes: [floats]
kernels:
  add_rms_norm:
    doc: The RMS norm of x + residual, and that sum.
    pattern: row
    rule: networks.residual_features
    inputs: [x, residual: floats, weight: optional floats]
    params: {eps: {default: 1e-6, min: 0}}
    results: [normed, total]
    cases:
      - {shapes: {x: [16384, 4096], residual: [16384, 4096], weight: [4096]}}
    body: |
      h = x + residual
      y = h * rsqrt(mean(h * h) + eps)
      return y if weight is None else y * weight, h
  geglu:
    doc: gelu(gate) * up.
    pattern: map
    inputs: [gate, up]
    options: {approximate: [none, tanh]}
    body: gelu(gate, approximate) * up
  bias_gelu:
    doc: gelu(x + bias).
    pattern: map
    inputs: [x, bias]
    options: {approximate: [none, tanh]}
    body: gelu(x + bias, approximate)
  dropout:
    doc: Each element zeroed with probability `p`, and the others scaled by 1 / (1 - p).
    pattern: map
    inputs: [x]
    params: {p: {default: 0.5, min: 0, max: 1}}
    body: x * where(unit_uniform() >= p, 1 / (1 - p), 0)
  cross_entropy:
    doc: The loss of the logits [batch, classes, ...] against integer targets.
    pattern: reduce
    rule: networks.classes
    helpers: [smoothed_loss, total_loss]
    inputs: &logits [x, target: per_row integers, weight: optional floats]
    params:
      ignore_index: &ignored {default: -100, dtype: i64}
    options: {stored: dtype}
    cases:
      - {shapes: {x: [4096, 32000], target: [4096]}}
    body: |
      if target == ignore_index:
          return cast(0, stored), cast(0, stored)
      top = max(x)
      share = 1 if weight is None else weight[target]
      loss = share * (top - x[target] + log(sum(exp(x - top))))
      return cast(loss, stored), cast(share, stored)
  smoothed_loss:  # it takes a second pass, since a mean of large logits would lose their differences
    private: true
    pattern: reduce
    inputs: *logits
    params:
      ignore_index: *ignored
      label_smoothing: {default: 0.0, min: 0, max: 1}
    options: {stored: dtype}
    body: |
      if target == ignore_index:
          return cast(0, stored), cast(0, stored)
      top = max(x)
      log_total = log(sum(exp(x - top)))
      share, losses = 1, top - x + log_total
      if weight is not None:
          share, losses = weight[target], weight * losses
      loss = share * (top - x[target] + log_total)
      if label_smoothing > 0:
          loss = (1 - label_smoothing) * loss + label_smoothing * mean(losses)
      return cast(loss, stored), cast(share, stored)
  total_loss:
    private: true
    pattern: reduce
    inputs: [loss, share: optional]
    options: {stored: dtype}
    body: cast(sum(loss) if share is None else sum(loss) / sum(share), stored)
