version: 1
family: embedding
doc: Table lookup.
dtypes: [all]
kernels:
  embedding:
    doc: The row of `table` for each of `ids`.
    pattern: map
    rule: indexing.embedding
    inputs: [ids: integers, table]
    cases:
      - {shapes: {ids: [8, 4096], table: [128256, 4096]}}
    body: table[ids]
