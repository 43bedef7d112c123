version: 1
family: unary
doc: Functions of one array. Those with fractional values give f32 for integers and bools.
dtypes: [all]
kernels:
  # Sign and rounding
  neg:
    doc: The negation.
    pattern: map
    inputs: [x]
    dtypes: [floats, integers]
    body: -x
  abs:
    doc: The magnitude. The lowest signed integer wraps to itself.
    pattern: map
    inputs: [x]
    dtypes: [floats, integers]
    body: abs(x)
  sign:
    doc: One with the sign of `x`; zero and NaN stay as they are.
    pattern: map
    inputs: [x]
    dtypes: [floats, integers]
    body: where(x != x, x, (x > 0) - (x < 0))
  ceil:
    doc: Rounds up.
    pattern: map
    inputs: [x]
    dtypes: [floats, integers]
    body: ceil(x)
  floor:
    doc: Rounds down.
    pattern: map
    inputs: [x]
    dtypes: [floats, integers]
    body: floor(x)
  trunc:
    doc: Rounds towards zero.
    pattern: map
    inputs: [x]
    dtypes: [floats, integers]
    body: trunc(x)
  round:
    doc: Rounds to the nearest integer, ties to even.
    pattern: map
    inputs: [x]
    dtypes: [floats, integers]
    body: round(x)
  frac:
    doc: The fractional part, with the sign of `x`.
    pattern: map
    inputs: [x]
    dtypes: [floats]
    body: x - trunc(x)
  bitwise_not:
    doc: Flips every bit, or negates a bool.
    pattern: map
    inputs: [x]
    dtypes: [integers, bool]
    body: ~x
  nan_to_num:
    doc: Replaces NaN and the infinities, by default with 0 and the dtype's extremes.
    pattern: map
    inputs: [x]
    params: {nan: 0.0, posinf: null, neginf: null}
    dtypes: [floats]
    body: |
      high = largest(x.dtype) if posinf is None else posinf
      low = lowest(x.dtype) if neginf is None else neginf
      where(x != x, nan, where(x == inf, high, where(x == -inf, low, x)))

  # Powers and logarithms
  square:
    doc: The square.
    pattern: map
    inputs: [x]
    dtypes: [floats, integers]
    body: x * x
  sqrt:
    doc: The square root.
    pattern: map
    inputs: [x]
    body: sqrt(x)
  rsqrt:
    doc: One over the square root.
    pattern: map
    inputs: [x]
    body: rsqrt(x)
  cbrt:
    doc: The cube root.
    pattern: map
    inputs: [x]
    body: cbrt(x)
  reciprocal:
    doc: One over `x`.
    pattern: map
    inputs: [x]
    body: reciprocal(x)
  exp:
    doc: e to the power `x`.
    pattern: map
    inputs: [x]
    body: exp(x)
  exp2:
    doc: Two to the power `x`.
    pattern: map
    inputs: [x]
    body: exp2(x)
  expm1:
    doc: exp(x) - 1, accurate near zero.
    pattern: map
    inputs: [x]
    body: expm1(x)
  log:
    doc: The natural logarithm.
    pattern: map
    inputs: [x]
    body: log(x)
  log2:
    doc: The logarithm to base two.
    pattern: map
    inputs: [x]
    body: log2(x)
  log10:
    doc: The logarithm to base ten.
    pattern: map
    inputs: [x]
    body: log10(x)
  log1p:
    doc: log(1 + x), accurate near zero.
    pattern: map
    inputs: [x]
    body: log1p(x)
  erf:
    doc: The error function.
    pattern: map
    inputs: [x]
    body: erf(x)
  erfc:
    doc: 1 - erf(x), accurate in the tail.
    pattern: map
    inputs: [x]
    body: erfc(x)

  # Angles
  deg2rad:
    doc: Degrees to radians.
    pattern: map
    inputs: [x]
    body: x * (pi / 180)
  rad2deg:
    doc: Radians to degrees.
    pattern: map
    inputs: [x]
    body: x * (180 / pi)
  sin:
    doc: The sine.
    pattern: map
    inputs: [x]
    body: sin(x)
  cos:
    doc: The cosine.
    pattern: map
    inputs: [x]
    body: cos(x)
  tan:
    doc: The tangent.
    pattern: map
    inputs: [x]
    body: tan(x)
  asin:
    doc: The inverse sine.
    pattern: map
    inputs: [x]
    body: asin(x)
  acos:
    doc: The inverse cosine.
    pattern: map
    inputs: [x]
    body: acos(x)
  atan:
    doc: The inverse tangent.
    pattern: map
    inputs: [x]
    body: atan(x)
  sinh:
    doc: The hyperbolic sine.
    pattern: map
    inputs: [x]
    body: sinh(x)
  cosh:
    doc: The hyperbolic cosine.
    pattern: map
    inputs: [x]
    body: cosh(x)
  tanh:
    doc: The hyperbolic tangent.
    pattern: map
    inputs: [x]
    body: tanh(x)
  asinh:
    doc: The inverse hyperbolic sine.
    pattern: map
    inputs: [x]
    body: asinh(x)
  acosh:
    doc: The inverse hyperbolic cosine.
    pattern: map
    inputs: [x]
    body: acosh(x)
  atanh:
    doc: The inverse hyperbolic tangent.
    pattern: map
    inputs: [x]
    body: atanh(x)

  # Predicates, which give bool
  isnan:
    doc: Whether `x` is NaN.
    pattern: map
    inputs: [x]
    aliases: [is_nan]
    body: x != x
  isinf:
    doc: Whether `x` is infinite.
    pattern: map
    inputs: [x]
    aliases: [is_inf]
    body: abs(x) == inf
  isposinf:
    doc: Whether `x` is positive infinity.
    pattern: map
    inputs: [x]
    aliases: [is_pos_inf]
    body: x == inf
  isneginf:
    doc: Whether `x` is negative infinity.
    pattern: map
    inputs: [x]
    aliases: [is_neg_inf]
    body: x == -inf
  isfinite:
    doc: Whether `x` is neither infinite nor NaN.
    pattern: map
    inputs: [x]
    aliases: [is_finite]
    body: abs(x) < inf
  is_normal:
    doc: Whether `x` is finite, and neither zero nor subnormal in its dtype.
    pattern: map
    inputs: [x]
    dtypes: [floats]
    body: smallest_normal(x.dtype) <= abs(x) < inf
  is_subnormal:
    doc: Whether `x` is subnormal in its dtype.
    pattern: map
    inputs: [x]
    dtypes: [floats]
    body: 0 < abs(x) < smallest_normal(x.dtype)
  is_zero:
    doc: Whether `x` is zero.
    pattern: map
    inputs: [x]
    body: x == 0
  is_nonzero:
    doc: Whether `x` is not zero. NaN is not.
    pattern: map
    inputs: [x]
    body: x != 0
  is_positive:
    doc: Whether `x` is above zero.
    pattern: map
    inputs: [x]
    dtypes: [floats, integers]
    body: x > 0
  is_negative:
    doc: Whether `x` is below zero.
    pattern: map
    inputs: [x]
    dtypes: [floats, integers]
    body: x < 0
