version: 1
family: elementwise
doc: Functions of several arrays, which broadcast. A number may stand for any of them.
dtypes: [all]
kernels:
  # Arithmetic. Integers wrap, and dividing one by zero gives 0.
  add:
    doc: The sum.
    pattern: map
    inputs: [a, b]
    cases:
      - shapes: {a: [4096, 4096], b: [4096, 4096]}
      - shapes: {a: [4096, 4096], b: [4096]}
    body: a + b
  sub:
    doc: The difference.
    pattern: map
    inputs: [a, b]
    dtypes: [floats, integers]
    body: a - b
  mul:
    doc: The product.
    pattern: map
    inputs: [a, b]
    body: a * b
  div:
    doc: The true quotient, which is f32 for integers.
    pattern: map
    inputs: [a, b]
    body: a / b
  floor_divide:
    doc: The quotient, rounded down.
    pattern: map
    inputs: [a, b]
    dtypes: [floats, integers]
    body: a // b
  trunc_divide:
    doc: The quotient, rounded towards zero.
    pattern: map
    inputs: [a, b]
    dtypes: [floats, integers]
    body: trunc_divide(a, b)
  remainder:
    doc: What `floor_divide` leaves. It has the sign of `b`.
    pattern: map
    inputs: [a, b]
    dtypes: [floats, integers]
    aliases: [modulo]
    body: a % b
  fmod:
    doc: What `trunc_divide` leaves. It has the sign of `a`.
    pattern: map
    inputs: [a, b]
    dtypes: [floats, integers]
    body: fmod(a, b)
  pow:
    doc: "`a` to the power `b`. A negative power of an integer is truncated."
    pattern: map
    inputs: [a, b]
    dtypes: [floats, integers]
    body: a ** b
  squared_difference:
    doc: The square of a - b.
    pattern: map
    inputs: [a, b]
    dtypes: [floats, integers]
    body: (a - b) ** 2
  fma:
    doc: a * b + c, rounded once.
    pattern: map
    inputs: [a, b, c]
    dtypes: [floats]
    body: fma(a, b, c)
  lerp:
    doc: The point `weight` of the way from `start` to `end`.
    pattern: map
    inputs: [start, end, weight]
    dtypes: [floats]
    body: |
      gap = end - start
      where(abs(weight) < 0.5, start + weight * gap, end - (1 - weight) * gap)  # exact at both ends
  hypot:
    doc: sqrt(a * a + b * b), without overflow.
    pattern: map
    inputs: [a, b]
    body: hypot(a, b)
  atan2:
    doc: The angle of the point (b, a).
    pattern: map
    inputs: [a, b]
    body: atan2(a, b)
  copysign:
    doc: "`a` with the sign of `b`."
    pattern: map
    inputs: [a, b]
    body: copysign(a, b)
  logaddexp:
    doc: log(exp(a) + exp(b)), without overflow.
    pattern: map
    inputs: [a, b]
    dtypes: [floats]
    body: |
      gap = where(a == b, 0, abs(a - b))  # equal infinities have no difference
      maximum(a, b) + log1p(exp(-gap))
  xlogy:
    doc: a * log(b), and 0 where `a` is 0 and `b` is not NaN.
    pattern: map
    inputs: [a, b]
    body: where(a == 0 and b == b, 0, a * log(b))

  # Selection. NaN wins every minimum and maximum.
  maximum:
    doc: The larger.
    pattern: map
    inputs: [a, b]
    body: maximum(a, b)
  minimum:
    doc: The smaller.
    pattern: map
    inputs: [a, b]
    body: minimum(a, b)
  clamp:
    doc: "`x` held between `min` and `max`. If they cross, `max` wins."
    pattern: map
    inputs: [x, min: optional, max: optional]
    dtypes: [floats, integers]
    body: |
      if min is not None:
          x = maximum(x, min)
      if max is not None:
          x = minimum(x, max)
      return x
  where:
    doc: "`a` where the bool `cond` is true, and `b` elsewhere."
    pattern: map
    inputs: [cond: bool, a, b]
    aliases: [where_bool]
    body: where(cond, a, b)
  where_nonzero:
    doc: "`a` where the number `cond` is not zero, and `b` elsewhere."
    pattern: map
    inputs: [cond, a, b]
    dtypes: [floats, integers]
    body: where(cond != 0, a, b)
  masked_fill:
    doc: "`x`, with `value` where `mask` is true. Unlike in PyTorch, `value` may promote `x`."
    pattern: map
    inputs: [x, mask: bool, value]
    body: where(mask, value, x)

  # Comparisons
  eq:
    doc: Whether `a` equals `b`, as a bool or as 0 and 1 of `dtype`.
    pattern: map
    inputs: [a, b]
    options: {dtype: {dtype: bool}}
    body: cast(a == b, dtype)
  ne:
    doc: Whether `a` differs from `b`, as a bool or as 0 and 1 of `dtype`.
    pattern: map
    inputs: [a, b]
    options: {dtype: {dtype: bool}}
    body: cast(a != b, dtype)
  lt:
    doc: Whether `a` is below `b`, as a bool or as 0 and 1 of `dtype`.
    pattern: map
    inputs: [a, b]
    options: {dtype: {dtype: bool}}
    body: cast(a < b, dtype)
  le:
    doc: Whether `a` is at most `b`, as a bool or as 0 and 1 of `dtype`.
    pattern: map
    inputs: [a, b]
    options: {dtype: {dtype: bool}}
    body: cast(a <= b, dtype)
  gt:
    doc: Whether `a` is above `b`, as a bool or as 0 and 1 of `dtype`.
    pattern: map
    inputs: [a, b]
    options: {dtype: {dtype: bool}}
    body: cast(a > b, dtype)
  ge:
    doc: Whether `a` is at least `b`, as a bool or as 0 and 1 of `dtype`.
    pattern: map
    inputs: [a, b]
    options: {dtype: {dtype: bool}}
    body: cast(a >= b, dtype)

  # Bits
  bitwise_and:
    doc: The bits that are set in both.
    pattern: map
    inputs: [a, b]
    dtypes: [integers, bool]
    body: a & b
  bitwise_or:
    doc: The bits that are set in either.
    pattern: map
    inputs: [a, b]
    dtypes: [integers, bool]
    body: a | b
  bitwise_xor:
    doc: The bits that are set in one.
    pattern: map
    inputs: [a, b]
    dtypes: [integers, bool]
    body: a ^ b
  bitwise_left_shift:
    doc: "`a` shifted left. A count outside the width gives 0."
    pattern: map
    inputs: [a, b]
    dtypes: [integers]
    aliases: [shift_left]
    body: a << b
  bitwise_right_shift:
    doc: "`a` shifted right, keeping its sign. A count outside the width leaves only the sign."
    pattern: map
    inputs: [a, b]
    dtypes: [integers]
    aliases: [shift_right]
    body: a >> b
