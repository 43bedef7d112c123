version: 1
family: activation
doc: Activation functions, with the names and defaults that PyTorch gives them.
dtypes: [floats]
kernels:
  # Piecewise linear
  relu:
    doc: max(x, 0).
    pattern: map
    inputs: [x]
    body: maximum(x, 0)
  relu6:
    doc: "`x` clamped to [0, 6]."
    pattern: map
    inputs: [x]
    body: clamp(x, 0, 6)
  leaky_relu:
    doc: "`x`, scaled where it is negative."
    pattern: map
    inputs: [x]
    params: {negative_slope: 0.01}
    body: where(x > 0, x, negative_slope * x)
  hardtanh:
    doc: "`x` clamped to [min_val, max_val]."
    pattern: map
    inputs: [x]
    params: {min_val: -1.0, max_val: 1.0}
    body: clamp(x, min_val, max_val)
  hardsigmoid:
    doc: A straight line from 0 at -3 to 1 at 3.
    pattern: map
    inputs: [x]
    aliases: [hard_sigmoid]
    body: relu6(x + 3) * (1 / 6)
  hardswish:
    doc: x * hardsigmoid(x).
    pattern: map
    inputs: [x]
    aliases: [hard_swish]
    body: x * hardsigmoid(x)
  hardshrink:
    doc: "`x`, or 0 within `lambd` of zero."
    pattern: map
    inputs: [x]
    params: {lambd: 0.5}
    body: where(abs(x) <= cast(lambd, x.dtype), 0, x)
  softshrink:
    doc: "`x` moved towards zero by `lambd`, and no further."
    pattern: map
    inputs: [x]
    params: {lambd: 0.5}
    body: x - clamp(x, -lambd, lambd)
  threshold:
    doc: "`x`, or `value` where it is at most `threshold`."
    pattern: map
    inputs: [x, threshold, value]
    body: where(x <= threshold, value, x)

  # Smooth
  sigmoid:
    doc: The logistic function.
    pattern: map
    inputs: [x]
    body: |
      small = exp(-abs(x))  # cannot overflow, so the lower tail keeps its digits
      where(x < 0, small, 1) * reciprocal(1 + small)
  logsigmoid:
    doc: log(sigmoid(x)).
    pattern: map
    inputs: [x]
    aliases: [log_sigmoid]
    body: minimum(x, 0) - log1p(exp(-abs(x)))
  silu:
    doc: x * sigmoid(x), also called swish.
    pattern: map
    inputs: [x]
    body: x * sigmoid(x)
  gelu:
    doc: "`x` times the normal distribution function, or its approximation by tanh."
    pattern: map
    inputs: [x]
    options: {approximate: [none, tanh]}
    body: |
      if approximate == "tanh":
          return gelu_tanh(x)
      return x * normal_cdf(x)
  gelu_tanh:
    doc: The approximation of gelu by tanh.
    pattern: map
    inputs: [x]
    body: |
      scale = 2 * sqrt(2 / pi)
      x * sigmoid(x * (scale + scale * 0.044715 * (x * x)))  # (1 + tanh(u)) / 2 = sigmoid(2 u)
  softplus:
    doc: log(1 + exp(beta * x)) / beta, and `x` itself once beta * x passes `threshold`.
    pattern: map
    inputs: [x]
    params: {beta: 1.0, threshold: 20.0}
    body: |
      z = beta * x
      where(z > threshold, x, (maximum(z, 0) + log1p(exp(-abs(z)))) * reciprocal(beta))
  mish:
    doc: x * tanh(softplus(x)).
    pattern: map
    inputs: [x]
    body: |
      e = exp(minimum(x, 20))
      n = e * (e + 2)
      x * (n * reciprocal(n + 2))  # tanh(log(1 + e)), without either function
  elu:
    doc: "`x`, or alpha * (exp(x) - 1) where it is negative."
    pattern: map
    inputs: [x]
    params: {alpha: 1.0}
    body: where(x > 0, x, alpha * expm1(x))
  celu:
    doc: "`x`, or alpha * (exp(x / alpha) - 1) where it is negative."
    pattern: map
    inputs: [x]
    params: {alpha: 1.0}
    body: where(x > 0, x, alpha * expm1(x * reciprocal(alpha)))
  selu:
    doc: The self-normalising elu.
    pattern: map
    inputs: [x]
    body: 1.0507009873554805 * elu(x, 1.6732632423543772)
  softsign:
    doc: x / (1 + abs(x)).
    pattern: map
    inputs: [x]
    body: x * reciprocal(1 + abs(x))
  tanhshrink:
    doc: x - tanh(x).
    pattern: map
    inputs: [x]
    body: |
      s = x * x
      # Near zero the difference cancels, so it is taken in Lambert's continued fraction for tanh.
      above = s * (11486475 + s * (810810 + s * (12870 + s * 44)))
      below = 34459425 + s * (16216200 + s * (945945 + s * (13860 + s * 45)))
      where(s < 1, x * (above * reciprocal(below)), x - tanh(x))

  # Gated
  swiglu:
    doc: silu(gate) * up.
    pattern: map
    inputs: [gate, up]
    body: silu(gate) * up
