# For each dtype that a spec may name: what is stored, and what reductions accumulate in.
# A row may also set `vector`, the elements to a load; without it the planner picks the widest.
# A kernel overrides rows with `precision`, and a call overrides the accumulator with `acc=`.
reductions:
  f64:    {input: f64,    accumulator: f64}
  f32:    {input: f32,    accumulator: f32}
  flex32: {input: f32,    accumulator: f32}   # f32 that may use the cheap maths of 16-bit results
  f16:    {input: f16,    accumulator: f32}
  bf16:   {input: bf16,   accumulator: f32}
  f8e4m3: {input: f8e4m3, accumulator: f32}
  f8e5m2: {input: f8e5m2, accumulator: f32}
  i64:    {input: i64,    accumulator: i64}
  i32:    {input: i32,    accumulator: i32}
  i16:    {input: i16,    accumulator: i32}
  i8:     {input: i8,     accumulator: i32}
  u64:    {input: u64,    accumulator: u64}
  u32:    {input: u32,    accumulator: u32}
  u16:    {input: u16,    accumulator: u32}
  u8:     {input: u8,     accumulator: u32}
  bool:   {input: bool,   accumulator: i64}
