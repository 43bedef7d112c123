version: 1
family: pooling
doc: Folds over windows of [batch, channels, height, width]. A channels-last input gives such a result.
dtypes: [floats, integers]
kernels:
  max_pool2d:
    doc: The largest value in each window, or NaN if there is one. Padding never wins.
    pattern: contract
    rule: pooling.maximum
    geometry: {kernel_size: null, stride: 1, padding: 0, dilation: 1}
    inputs: &windows
      x:
        axes: [i * stride + r * dilation - padding, j * stride + s * dilation - padding]
        boundary: identity
    output: [i, j]
    sizes: &taps {r: kernel_size, s: kernel_size}
    precision: [{input: i8, accumulator: i8}, {input: i16, accumulator: i16}]
    variants: [direct]
    cases: &halving
      - {shapes: {x: [128, 64, 112, 112]}, settings: {kernel_size: 3, stride: 2, padding: 1}}
    body: cast(max(x), T)
  avg_pool2d:
    doc: The mean of each window. Padding counts as zeros with `count_include_pad`; what lies past it never counts.
    pattern: contract
    rule: pooling.average
    geometry: {kernel_size: null, stride: 1, padding: 0, dilation: 1, padded: 0}
    options: {count_include_pad: true, ceil_mode: false}
    inputs: *windows
    output: [i, j]
    sizes: *taps
    dtypes: [floats]
    variants: [direct]
    cases: *halving
    body: |
      if not count_include_pad:
          return mean(x)
      rows, columns = size(r), size(s)
      if ceil_mode:
          rows = minimum(rows, (padded[0] - 1 - index(i) * stride[0]) // dilation[0] + 1)
          columns = minimum(columns, (padded[1] - 1 - index(j) * stride[1]) // dilation[1] + 1)
      sum(x) / (rows * columns)
  adaptive_avg_pool2d:
    doc: The means of `output_size` windows that cover the image, and overlap where they cannot divide it.
    pattern: contract
    rule: pooling.adaptive_average
    helpers: [even_windows]
    geometry: {output_size: null, longest: null}
    inputs:
      x: [i * extent // size(i) + r, j * extent // size(j) + s]
    output: [i, j]
    sizes: {i: output_size, j: output_size, r: longest, s: longest}
    dtypes: [floats]
    variants: [direct]
    cases:
      - {shapes: {x: [64, 512, 17, 17]}, settings: {output_size: 7}}
      - {shapes: {x: [64, 2048, 7, 7]}, settings: {output_size: 1}}
    body: |
      inside = index(r) * size(i) < phase(i) + extent[0] and index(s) * size(j) < phase(j) + extent[1]
      sum(where(inside, x, 0)) / sum(cast(inside, acc))
  even_windows:
    private: true
    pattern: reduce
    inputs: [x]
    dtypes: [floats]
    body: mean(x)
