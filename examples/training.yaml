version: 1
family: training
doc: Four kernels of a training step, none of which has any CUDA written for it.
dtypes: [f16, bf16, f32]
kernels:
  cross_entropy:
    doc: The loss of each row of `logits` against its label. A label of -100 is ignored.
    pattern: reduce
    dim: -1
    inputs: [logits, label: per_row integers]
    results: [loss: f32]
    body: |
      top = max(logits)
      0 if label == -100 else top - logits[label] + log(sum(exp(logits - top)))
  adamw:
    doc: One step of AdamW with f32 state. To update in place, pass `out=(weight, m, v)`.
    pattern: map
    inputs: [weight, grad: floats, m: f32, v: f32]
    params: {lr: 1e-3, beta1: 0.9, beta2: 0.999, eps: 1e-8, weight_decay: 0.01, step: {default: 1.0, min: 1}}
    results: [weight, m: f32, v: f32]
    body: |
      m = lerp(m, grad, 1 - beta1)
      v = lerp(v, grad * grad, 1 - beta2)
      step_size = lr / -expm1(step * log(beta1))  # over 1 - beta1 ** step
      spread = sqrt(v) * rsqrt(-expm1(step * log(beta2))) + eps
      return cast(weight * (1 - lr * weight_decay) - step_size * m / spread, T), m, v
  dropout_add_layer_norm:
    doc: The layer norm of dropout(x) + residual, and that sum.
    pattern: row
    inputs: [x, residual, weight: floats, bias: floats]
    params: {p: {default: 0.1, min: 0, max: 1}, eps: 1e-5}
    results: [normed, total]
    body: |
      h = dropout(x, p) + residual
      return layer_norm(h, weight, bias, eps=eps), h
  rms_norm_fp8:
    doc: The RMS norm in fp8, and the scale that each row was divided by.
    pattern: row
    inputs: [x, weight: floats]
    params: {eps: 1e-6}
    results: [values: f8e4m3, scale: f32]
    body: |
      # The row's factor stands outside max, so that both folds share a pass.
      factor = rsqrt(mean(x * x) + eps)
      scale = maximum(max(abs(x * weight)) * factor / largest(f8e4m3), smallest_normal(f32))
      return x * weight * factor * (1 / scale), scale
