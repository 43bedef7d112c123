version: 1
family: conv
doc: Convolutions, with PyTorch's shapes. They are fastest when `x` and `weight` lie channels-last.
dtypes: [f16, bf16, f32, f64]
kernels:
  conv1d: &convolution
    doc: activation(conv + bias + residual) over [batch, channels, length], rounded once.
    pattern: contract
    rule: convolution.conv1d
    geometry: {stride: 1, padding: 0, dilation: 1}
    inputs:
      x: [group, c, i * stride + r * dilation - padding]
      weight: [group, o, c, r]
      bias: &bias {axes: [group, o], optional: true}
      residual: {axes: [group, o, i], optional: true}
    output: [group, o, i]
    functions: [activation]
    variants: [unit, unit_multi_stage, unit_specialized, f64_multi_stage, f64_specialized,
               mma, tma, multi_stage, specialized_mma,
               specialized, ping_pong, gathering, strips, grouped, im2col]
    cases:
      - {shapes: {x: [8, 384, 3000], weight: [384, 384, 3]}, settings: {stride: 2, padding: 1}}
    body: |
      y = sum(x * weight)
      if bias is not None:
          y += bias
      if residual is not None:
          y += residual
      activation(y)
  conv2d:
    <<: *convolution
    doc: activation(conv + bias + residual) over [batch, channels, height, width], rounded once.
    rule: convolution.conv2d
    inputs:
      x: [group, c, i * stride + r * dilation - padding, j * stride + s * dilation - padding]
      weight: [group, o, c, r, s]
      bias: *bias
      residual: {axes: [group, o, i, j], optional: true}
    output: [group, o, i, j]
    cases:
      - {shapes: {x: [64, 128, 28, 28], weight: [128, 128, 3, 3], bias: [128]}, settings: {padding: 1}}
      - {shapes: {x: [64, 96, 56, 56], weight: [96, 1, 3, 3]}, settings: {padding: 1, groups: 96}}
  conv3d:
    <<: *convolution
    doc: activation(conv + bias + residual) over [batch, channels, depth, height, width], rounded once.
    rule: convolution.conv3d
    inputs:
      x:
        - group
        - c
        - i * stride + r * dilation - padding
        - j * stride + s * dilation - padding
        - k * stride + t * dilation - padding
      weight: [group, o, c, r, s, t]
      bias: *bias
      residual: {axes: [group, o, i, j, k], optional: true}
    output: [group, o, i, j, k]
    cases:
      - {shapes: {x: [4, 64, 16, 56, 56], weight: [64, 64, 3, 3, 3]}, settings: {padding: 1}}
  im2col:
    doc: Each window of an image as a column of [batch, channels * taps, windows], as `unfold` gives it.
    pattern: contract
    rule: convolution.im2col
    geometry: {kernel_size: null, stride: 1, padding: 0, dilation: 1}
    inputs:
      x: [i * stride + r * dilation - padding, j * stride + s * dilation - padding]
    output: [r, s, i, j]
    sizes: {r: kernel_size, s: kernel_size}
    variants: [direct]
    cases:
      - {shapes: {x: [16, 64, 56, 56]}, settings: {kernel_size: 3, padding: 1}}
    body: max(x)  # of one element, since no axis is folded
