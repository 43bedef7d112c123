version: 1
family: resample
doc: Resizing of [batch, channels, height, width]. A channels-last input gives such a result.
dtypes: [floats, u8]
kernels:
  interpolate:
    doc: The image at another `size`, or by a `scale_factor`. Its edges repeat; u8 is rounded and saturates.
    pattern: contract
    rule: resampling.interpolate
    helpers: [nearest_pixel]
    # A result lies at (i * step + start) / divisor in the input.
    geometry: &grid {step: 1, start: 0, divisor: 1, taps: 1}
    options: {is_cubic: false}
    inputs:
      x:
        axes:
          - (i * step + start) // divisor + r - (taps - 1) // 2
          - (j * step + start) // divisor + s - (taps - 1) // 2
        boundary: clamp
    output: [i, j]
    sizes: {r: taps, s: taps}
    precision: [{input: u8, accumulator: f32}]
    variants: [direct]
    cases:
      - {shapes: {x: [16, 256, 64, 64]}, settings: {scale_factor: 2, mode: nearest}}
      - {shapes: {x: [16, 3, 480, 640]}, settings: {size: 224, mode: bilinear}}
      - {shapes: {x: [16, 3, 480, 640]}, settings: {size: 224, mode: bicubic}}
    body: |
      down = phase(i) * (1 / cast(divisor[0], acc))
      across = phase(j) * (1 / cast(divisor[1], acc))
      if is_cubic:
          weight = cubic_filter(index(r) - 1 - down) * cubic_filter(index(s) - 1 - across)
      else:
          weight = linear_filter(index(r) - down) * linear_filter(index(s) - across)
      y = sum(x * weight)
      cast(round(y) if T == u8 else y, T)
  linear_filter:
    private: true
    pattern: map
    inputs: [distance]
    body: 1 - abs(distance)
  cubic_filter:
    doc: Keys's filter with a = -0.75, as in PyTorch and OpenCV.
    private: true
    pattern: map
    inputs: [distance]
    body: |
      d = abs(distance)
      (d - 1) * ((1.25 * d - 1) * d - 1) if d <= 1 else -0.75 * (d - 1) * (d - 2) ** 2
  nearest_pixel:
    private: true
    pattern: contract
    geometry: *grid
    inputs:
      x: {axes: [(i * step + start) // divisor, (j * step + start) // divisor], boundary: clamp}
    output: [i, j]
    variants: [direct]
    body: cast(max(x), T)  # of one element, since no axis is folded
