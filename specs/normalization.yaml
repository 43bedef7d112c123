version: 1
family: normalization
doc: Results have the dtype of `x`, and weights may have any float dtype.
dtypes: [floats]
kernels:
  layer_norm:
    doc: The last dimension brought to mean 0 and variance 1, then scaled and shifted.
    pattern: row
    rule: networks.features
    inputs: &affine [x, weight: optional floats, bias: optional floats]
    params: &eps {eps: {default: 1e-5, min: 0}}
    cases:
      - {shapes: {x: [131072, 768], weight: [768], bias: [768]}}
    body: |
      centred = x - mean(x)
      scale_and_shift(centred * rsqrt(mean(centred * centred) + eps), weight, bias)
  rms_norm:
    doc: The last dimension over its root mean square, times weight + weight_offset.
    pattern: row
    rule: networks.features
    inputs: [x, weight: optional floats]
    params: {eps: {default: 1e-6, min: 0}, weight_offset: 0.0}
    cases:
      - {shapes: {x: [32768, 4096], weight: [4096]}}
    body: |
      y = x * rsqrt(mean(x * x) + eps)
      y if weight is None else y * (weight + weight_offset)
  group_norm:
    doc: "`layer_norm` over each group of channels of [batch, channels, ...], with weights for each channel."
    pattern: row
    rule: networks.groups
    helpers: [channel_moments, group_moments, normalised]
    inputs: *affine
    params: *eps
    cases:
      - {shapes: {x: [8, 320, 64, 64], weight: [320], bias: [320]}, settings: {num_groups: 32}}
    body: scale_and_shift((x - mean(x)) * rsqrt(var(x, correction=0) + eps), weight, bias)
  batch_norm:
    doc: Each channel of [batch, channels, ...] normalised by given statistics, as at inference.
    pattern: map
    rule: networks.channels
    inputs: [x, running_mean: floats, running_var: floats, weight: optional floats, bias: optional floats]
    params: *eps
    cases:
      - {shapes: {x: [128, 256, 56, 56], running_mean: [256], running_var: [256]}}
    body: scale_and_shift((x - running_mean) * rsqrt(running_var + eps), weight, bias)

  # group_norm in steps, for channels-last arrays.
  channel_moments:
    private: true
    pattern: reduce
    inputs: [x]
    options: {stored: dtype}
    body: return cast(mean(x), stored), cast(var(x, correction=0), stored)
  group_moments:
    private: true
    pattern: row
    inputs: [centre, spread]
    params: *eps
    body: |
      # Adding 0 * centre gives each channel a copy of its group's.
      return mean(centre) + 0 * centre, rsqrt(mean(spread) + var(centre, correction=0) + eps) + 0 * centre
  normalised:
    private: true
    pattern: map
    inputs: [x, centre: floats, factor: floats, weight: optional floats, bias: optional floats]
    body: scale_and_shift((x - centre) * factor, weight, bias)

  scale_and_shift:
    private: true
    pattern: map
    inputs: *affine
    body: |
      if weight is not None and bias is not None:
          return fma(x, weight, bias)
      if weight is not None:
          return x * weight
      x if bias is None else x + bias
