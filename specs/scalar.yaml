version: 1
family: scalar
doc: An array against a number, with the number first. For the usual order, pass a number to an elementwise kernel.
dtypes: [floats, integers]
implies: [kernel-elementwise]
kernels:
  scale:
    doc: x * scalar.
    pattern: map
    inputs: [x, scalar]
    body: x * scalar
  rsub:
    doc: scalar - x.
    pattern: map
    inputs: [x, scalar]
    body: scalar - x
  rdiv:
    doc: scalar / x.
    pattern: map
    inputs: [x, scalar]
    body: scalar / x
  rmodulo:
    doc: remainder(scalar, x).
    pattern: map
    inputs: [x, scalar]
    body: remainder(scalar, x)
  rpow:
    doc: "`scalar` to the power `x`."
    pattern: map
    inputs: [x, scalar]
    body: scalar ** x
  ratan2:
    doc: atan2(scalar, x).
    pattern: map
    inputs: [x, scalar]
    body: atan2(scalar, x)
  rxlogy:
    doc: xlogy(scalar, x).
    pattern: map
    inputs: [x, scalar]
    body: xlogy(scalar, x)
