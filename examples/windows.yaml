version: 1
family: windows
dtypes: [f16, bf16, f32]
kernels:
  dilate:
    doc: Grey-scale dilation by a structuring element, whose origin is its centre.
    pattern: contract
    inputs:
      image: {axes: [i - r + size(r) // 2, j - s + size(s) // 2], boundary: identity}
      element: [r, s]
    output: [i, j]
    sizes: {i: extent, j: extent}
    cases: [{shapes: {image: [16, 1024, 1024], element: [5, 5]}}]
    body: max(image + element)
  gaussian_blur:
    doc: A blur whose weights come from the taps' coordinates. The image's edges repeat.
    pattern: contract
    geometry: {radius: 2}
    params: {sigma: 1.0}
    inputs:
      image: {axes: [i + r - radius, j + s - radius], boundary: clamp}
    output: [i, j]
    sizes: {r: 2 * radius + 1, s: 2 * radius + 1}
    body: |
      squared = (index(r) - radius[0]) ** 2 + (index(s) - radius[1]) ** 2
      weight = exp(-0.5 * squared / sigma ** 2)
      sum(image * weight) / sum(weight)
  causal_conv:
    doc: A convolution over [time, channels] that sees no later step. It runs on tensor cores.
    pattern: contract
    geometry: {dilation: 1}
    inputs: {x: [t + (r + 1 - size(r)) * dilation, c], weight: [o, r, c]}
    output: [t, o]
    sizes: {t: extent}
    cases: [{shapes: {x: [8, 4096, 256], weight: [256, 3, 256]}, settings: {dilation: 4}}]
    body: sum(x * weight)
