version: 1
family: gather
doc: Reading and writing at indices along `dim`. With `out=x`, a write touches only the indexed elements.
dtypes: [all]
kernels:
  gather:
    doc: For each element of `index`, that of `x` at the same place but for `dim`.
    pattern: map
    rule: indexing.gather
    inputs: [x, index: integers]
    cases:
      - {shapes: {x: [4096, 4096], index: [4096, 1024]}, settings: {dim: 1}}
    body: x[index]
  index_select:
    doc: The slices of `x` that the vector `index` lists.
    pattern: map
    rule: indexing.index_select
    inputs: [x, index: integers]
    cases:
      - {shapes: {x: [4096, 4096], index: [1024]}, settings: {dim: 0}}
    body: x[index]
  scatter:
    doc: "`x` with the elements of `src` written where `gather` would read. Of duplicates, any one wins."
    pattern: map
    rule: indexing.scatter
    inputs: [x, index: integers, src]
    cases:
      - {shapes: {x: [4096, 4096], index: [4096, 1024], src: [4096, 1024]}, settings: {dim: 1}}
    body: |
      x[index] = src
      return x
  index_copy:
    doc: "`x` with the slices of `source` written where the vector `index` lists."
    pattern: map
    rule: indexing.index_copy
    inputs: [x, index: integers, source]
    cases:
      - {shapes: {x: [4096, 4096], index: [1024], source: [1024, 4096]}, settings: {dim: 0}}
    body: |
      x[index] = source
      return x
