version: 1
family: quantization
doc: Symmetric quantization, where x is about code * scale, and affine quantization to 8 bits.
dtypes: [floats, i8, u8]
kernels:
  quantize:
    doc: Codes and a scale for each block, as a `kl.Quantized`.
    pattern: row
    rule: quantization.quantize
    helpers: [move_codes]
    inputs: [x, scale: {dtype: floats, optional: true, per_row: true, min: 0}]
    options:
      format: &formats [q8, q4, q2, fp4, f8e4m3, f8e5m2]
      scale_dtype: [f32, f16, bf16, e4m3, e8m0]
      full_range: false
      stored: dtype
    dtypes: [floats]
    cases:
      - {shapes: {x: [16384, 8192]}, settings: {format: q8, block: 32}}
      - {shapes: {x: [16384, 8192]}, settings: {format: fp4, block: 16, scale_dtype: e4m3}}
      - {shapes: {x: [16384, 8192]}, settings: {format: f8e4m3, block: [128, 128]}}
    body: |
      x = cast(x, f32)
      top = max(abs(x))
      most = largest_code(format)
      wanted = top / most if scale is None else cast(scale, f32)
      if scale_dtype == "e8m0":
          exponent = where(wanted <= 2**-127, 0, (to_bits(wanted, f32) + 0x7fffff) >> 23)
          step = power_of_two(exponent)
      else:
          exponent, step = 0, cast(ceil_to(wanted, stored), f32)
      if not (top < inf and abs(step) < inf and wanted >= 0):
          exponent, step = 255, nan

      divisor = where(step == 0, 1, step)
      q = quotient(x, divisor) if scale is None else x / divisor
      return encode(q, format, full_range), cast(exponent if scale_dtype == "e8m0" else step, stored)
  dequantize:
    doc: code * scale, in `dtype` or else the original's.
    pattern: map
    rule: quantization.dequantize
    helpers: [move_codes]
    inputs: [code: u8, scale: optional f32, exponent: optional u8]
    options: {format: *formats, saturates: false}
    dtypes: [floats]
    cases:
      - {shapes: {q: [16384, 8192]}, settings: {format: q4, block: 32}}
    body: |
      step = cast(1, T)
      if scale is not None:
          step = step * scale
      if exponent is not None:
          step = step * power_of_two(exponent)
      value = decode(code, format)
      y = value * step
      # A scale that was rounded up can carry the original's largest values past its dtype's.
      if saturates and abs(step) < inf and (format != "f8e5m2" or abs(value) < inf):
          y = clamp(y, lowest(T), largest(T))
      cast(y, T)

  quantize_affine:
    doc: round(x / scale) + zero_point, clamped to i8 or u8. A value that is not finite is an error.
    pattern: map
    rule: quantization.quantize_affine
    inputs: [x, scale: {dtype: floats, min: 0}, zero_point: integers]
    options: {dtype: dtype}
    dtypes: [floats]
    cases:
      - {shapes: {x: [4096, 4096]}, settings: {dtype: i8}}
    body: |
      assert abs(x) < inf, "x holds a value that is not finite"
      assert 0 < scale < inf, "scale must be positive and finite"
      cast(round(x / scale) + zero_point, dtype)
  dequantize_affine:
    doc: (x - zero_point) * scale.
    pattern: map
    rule: quantization.dequantize_affine
    inputs: [x: i32, scale: floats, zero_point: integers]
    dtypes: [floats]
    cases:
      - {shapes: {x: [4096, 4096]}}
    body: (x - cast(zero_point, i32)) * scale
  unpack_nibbles:
    doc: Each byte as two values of four bits, which are signed in i8.
    pattern: map
    rule: quantization.nibbles
    inputs: [x]
    options: {high_first: false}
    dtypes: [i8, u8]
    body: |
      low, high = x << 4 >> 4, x >> 4
      return where(high_first, high, low), where(high_first, low, high)

  largest_code:
    private: true
    pattern: map
    inputs: []
    options: {format: *formats}
    body: |
      if format == "f8e4m3" or format == "f8e5m2":
          return largest(f8e4m3) if format == "f8e4m3" else largest(f8e5m2)
      cast(127 if format == "q8" else 7 if format == "q4" else 1 if format == "q2" else 6, f32)
  encode:
    doc: The code of the nearest value that the format has, ties going to the even one.
    private: true
    pattern: map
    inputs: [q: f32]
    options: {format: *formats, full_range: false}
    body: |
      most = largest_code(format)
      if format == "f8e4m3":
          return to_bits(q, f8e4m3)  # which saturates
      if format == "f8e5m2":
          return to_bits(clamp(q, -most, most), f8e5m2)
      if format == "fp4":
          # Its values lie 1/2, 1 and then 2 apart. In a sum with 2**23, the low bits are a whole number.
          size = minimum(abs(q), most)
          rounded = minimum(minimum(fma(size, 2, 2**23), size + (2**23 + 2)), fma(size, 0.5, 2**23 + 4))
          return cast(to_bits(rounded, f32) & 7 | to_bits(q, f32) >> 28 & 8, u8)
      cast(cast(round(clamp(q, -most - full_range, most)), i32), u8)
  decode:
    private: true
    pattern: map
    inputs: [code: u8]
    options: {format: *formats}
    body: |
      if format == "f8e4m3" or format == "f8e5m2":
          return from_bits(code, f8e4m3) if format == "f8e4m3" else from_bits(code, f8e5m2)
      bits = cast(code, u32)
      if format == "fp4":
          return from_bits((bits & 7) << 9 | (bits & 8) << 12, f16) * 2**14
      spare = cast(24 if format == "q8" else 28 if format == "q4" else 30, u32)
      cast(cast(bits << spare, i32) >> cast(spare, i32), f32)
  power_of_two:
    doc: The value of an e8m0 scale.
    private: true
    pattern: map
    inputs: [exponent: u32]
    body: where(exponent == 255, nan, from_bits(where(exponent == 0, 0x400000, exponent << 23), f32))
  quotient:
    doc: x / divisor, correctly rounded where that is of a code's size, in four steps that need no branch.
    private: true
    pattern: map
    inputs: [x: f32, divisor: f32]
    body: |
      boost = where(divisor < 2**-60, 2.0**64, cast(1, f32))  # keeps the reciprocal finite
      n, d = x * boost, divisor * boost
      guess = n * (1 / d)
      fma(-fma(guess, d, -n), 1 / d, guess)
  move_codes:
    doc: Packs or unpacks, as its arrays are.
    private: true
    pattern: map
    inputs: [code: u8]
    body: code
