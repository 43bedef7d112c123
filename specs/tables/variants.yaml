# The variants of every contract kernel, composed from the pieces in runtime/include/tile. docs/tiles.md
# describes the pieces. A size is a stage's rows, columns, and depth in bytes; a call picks one of the tilings.
variants:
  blocked: {pipeline: blocked, loader: packing, instruction: registers, tilings: [
    {size: [256, 256, 512], warps: [1, 1]}, {size: [64, 16, 1024], warps: [1, 1]}]}

  # Without tensor cores.
  unit: {pipeline: simple, loader: strided, instruction: registers, tilings: [
    {size: [64, 64, 64], warps: [4, 2]}, {size: [16, 64, 128], warps: [2, 2]}]}
  unit_multi_stage: {pipeline: multi_stage, loader: async, instruction: registers, tilings: [
    {size: [128, 128, 128], warps: [2, 2], stages: 2},
    {size: [128, 64, 128], warps: [4, 2], stages: 3},
    {size: [64, 64, 128], warps: [2, 2], stages: 3},
    {size: [32, 64, 128], warps: [2, 2], stages: 3},
    {size: [32, 32, 128], warps: [2, 2], stages: 3},
    {size: [16, 64, 128], warps: [2, 2], stages: 4},
    {size: [4, 64, 128], warps: [1, 4], stages: 4},
    {size: [16, 16, 64], warps: [1, 1], stages: 2}]}
  unit_specialized: {pipeline: specialized, loader: tma, instruction: registers, scheduler: persistent, tilings: [
    {size: [128, 256, 128], warps: [4, 2], stages: 4},
    {size: [256, 128, 128], warps: [4, 2], stages: 4},
    {size: [128, 128, 128], warps: [4, 2], stages: 6},
    {size: [192, 128, 128], warps: [6, 2], stages: 5},
    {size: [64, 128, 128], warps: [4, 2], stages: 4},
    {size: [64, 64, 128], warps: [4, 2], stages: 6}]}

  # True f32 on the tensor cores of f64.
  f64_multi_stage: {pipeline: multi_stage, loader: unaligned, instruction: f64_mma, tilings: [
    {size: [128, 64, 128], warps: [2, 2], stages: 3},
    {size: [64, 64, 128], warps: [2, 2], stages: 3},
    {size: [64, 32, 128], warps: [2, 2], stages: 3},
    {size: [32, 32, 128], warps: [2, 2], stages: 3}]}
  f64_specialized: {pipeline: specialized, loader: tma, instruction: f64_mma, scheduler: persistent, store: staged, tilings: [
    {size: [128, 128, 128], warps: [4, 2], stages: 6},
    {size: [128, 96, 128], warps: [4, 2], stages: 6},
    {size: [128, 64, 128], warps: [4, 2], stages: 6},
    {size: [64, 96, 128], warps: [4, 2], stages: 6},
    {size: [64, 64, 128], warps: [4, 2], stages: 5}]}

  # One stage.
  mma:        {pipeline: simple, loader: strided, instruction: mma, tilings: [{size: [64, 64, 128], warps: [4, 4]}]}
  multi_rows: {pipeline: simple, loader: cyclic, order: [column, row], instruction: mma, tilings: [
    {size: [128, 128, 64], warps: [2, 2]}, &small {size: [64, 64, 64], warps: [2, 2]}]}
  tma:        {pipeline: simple, loader: tma, instruction: mma, tilings: [{size: [128, 128, 128], warps: [2, 4]}, *small]}
  simple_cyclic:   {pipeline: simple, loader: cyclic, order: [column, row], instruction: mma, tilings: &one_row [
    {size: [128, 128, 64], warps: [8, 1]}, {size: [64, 64, 64], warps: [4, 1]}]}
  simple_strided:  {pipeline: simple, loader: strided, instruction: mma, tilings: *one_row}
  simple_tilewise: {pipeline: simple, loader: tilewise, order: [row, column], instruction: mma, tilings: *one_row}
  simple_barrier_cooperative: {pipeline: simple, loader: barrier_cooperative, instruction: mma, tilings: [*small]}
  simple_barrier_cyclic:      {pipeline: simple, loader: barrier_cyclic, order: column, instruction: mma, tilings: *one_row}
  simple_barrier_maximize_slice_length: {pipeline: simple, loader: barrier_slices, instruction: mma, tilings: *one_row}
  simple_barrier_maximize_unit_count:   {pipeline: simple, loader: barrier_segments, instruction: mma, tilings: *one_row}

  # Two stages.
  double_buffering_cyclic:   {pipeline: double_buffering, loader: cyclic, instruction: mma, tilings: &halves [
    {size: [128, 128, 64], warps: [4, 2], stages: 2}, {size: [64, 64, 64], warps: [2, 2], stages: 2}]}
  double_buffering_tilewise: {pipeline: double_buffering, loader: tilewise, order: [row, column], instruction: mma, tilings: *halves}
  double_buffering_hybrid:   {pipeline: double_buffering, loader: [tilewise, cyclic], instruction: mma, tilings: *halves}
  ordered_double_buffering:  {pipeline: ordered, loader: [tilewise, cyclic], instruction: mma, tilings: [
    {size: [128, 128, 64], warps: [4, 1], stages: 2}, {size: [64, 64, 64], warps: [4, 1], stages: 2}]}

  # A ring of stages.
  multi_stage: {pipeline: multi_stage, loader: async, instruction: mma, tilings: [
    {size: [128, 128, 128], warps: [2, 2], stages: 3},
    {size: [128, 64, 128], warps: [4, 2], stages: 3},
    {size: [64, 64, 128], warps: [2, 2], stages: 3},
    {size: [32, 32, 128], warps: [2, 2], stages: 4},
    {size: [16, 64, 128], warps: [1, 4], stages: 4},
    {size: [16, 16, 64], warps: [1, 1], stages: 2}]}
  unaligned: {pipeline: multi_stage, loader: unaligned, instruction: mma, store: staged, tilings: [
    {size: [128, 64, 64], warps: [4, 2], stages: 3},
    {size: [64, 48, 64], warps: [4, 1], stages: 3},
    {size: [64, 64, 128], warps: [4, 2], stages: 3},
    {size: [64, 64, 64], warps: [2, 2], stages: 3},
    {size: [64, 32, 128], warps: [4, 1], stages: 3},
    {size: [32, 32, 256], warps: [2, 2], stages: 3},
    {size: [16, 64, 128], warps: [1, 4], stages: 3}]}
  specialized_mma: {pipeline: specialized, loader: tma, instruction: mma, scheduler: persistent, store: staged, tilings: [
    {size: [128, 128, 128], warps: [4, 2], stages: 6},
    {size: [128, 96, 128], warps: [4, 2], stages: 7},
    {size: [128, 64, 128], warps: [4, 2], stages: 8},
    {size: [128, 64, 128], warps: [4, 2], stages: 3},
    {size: [64, 96, 128], warps: [4, 2], stages: 8},
    {size: [64, 80, 128], warps: [4, 1], stages: 8},
    {size: [64, 64, 128], warps: [4, 2], stages: 5},
    {size: [64, 64, 256], warps: [2, 2], stages: 6},
    {size: [64, 48, 256], warps: [4, 1], stages: 6},
    {size: [64, 32, 128], warps: [4, 2], stages: 8},
    {size: [64, 32, 256], warps: [2, 2], stages: 8},
    {size: [32, 32, 256], warps: [2, 2], stages: 6}]}
  specialized: {pipeline: specialized, loader: tma, instruction: wgmma, scheduler: persistent, store: staged, tilings: [
    {size: [256, 176, 128], warps: [8, 1], stages: 4, cluster: [1, 2]},
    {size: [256, 160, 128], warps: [8, 1], stages: 4, cluster: [1, 2]},
    {size: [256, 144, 128], warps: [8, 1], stages: 4, cluster: [1, 2]},
    {size: [256, 128, 128], warps: [8, 1], stages: 4},
    {size: [256, 128, 128], warps: [8, 1], stages: 4, cluster: [1, 2]},
    {size: [256, 128, 128], warps: [8, 1], stages: 4, cluster: [2, 1]},
    {size: [256, 96, 128], warps: [8, 1], stages: 4, cluster: [1, 2]},
    {size: [256, 64, 128], warps: [8, 1], stages: 5},
    {size: [192, 192, 128], warps: [12, 1], stages: 4, cluster: [1, 2]},
    {size: [192, 160, 128], warps: [12, 1], stages: 4},
    {size: [192, 160, 128], warps: [12, 1], stages: 4, cluster: [1, 2]},
    {size: [192, 128, 128], warps: [12, 1], stages: 5, cluster: [1, 2]},
    {size: [192, 128, 128], warps: [12, 1], stages: 5, cluster: [2, 1]},
    {size: [192, 112, 128], warps: [12, 1], stages: 5, cluster: [1, 4]},
    {size: [192, 96, 128], warps: [12, 1], stages: 5, cluster: [1, 2]},
    {size: [192, 80, 128], warps: [12, 1], stages: 6, cluster: [1, 4]},
    {size: [192, 64, 128], warps: [12, 1], stages: 6, cluster: [1, 4]},
    {size: [128, 256, 128], warps: [8, 1], stages: 4},
    {size: [128, 256, 128], warps: [8, 1], stages: 4, cluster: [2, 1]},
    {size: [128, 224, 128], warps: [8, 1], stages: 4, cluster: [2, 1]},
    {size: [128, 208, 128], warps: [8, 1], stages: 5, cluster: [2, 1]},
    {size: [128, 192, 128], warps: [8, 1], stages: 5, cluster: [2, 1]},
    {size: [128, 176, 128], warps: [8, 1], stages: 5, cluster: [2, 1]},
    {size: [128, 160, 128], warps: [8, 1], stages: 5},
    {size: [128, 160, 128], warps: [8, 1], stages: 5, cluster: [2, 1]},
    {size: [128, 160, 128], warps: [8, 1], stages: 5, cluster: [4, 1]},
    {size: [128, 144, 128], warps: [8, 1], stages: 6, cluster: [1, 2]},
    {size: [128, 144, 128], warps: [8, 1], stages: 6, cluster: [2, 1]},
    {size: [128, 144, 128], warps: [8, 1], stages: 6, cluster: [1, 4]},
    {size: [128, 144, 128], warps: [8, 1], stages: 6, cluster: [2, 2]},
    {size: [128, 128, 128], warps: [8, 1], stages: 6},
    {size: [128, 128, 128], warps: [8, 1], stages: 6, cluster: [1, 2]},
    {size: [128, 128, 128], warps: [8, 1], stages: 6, cluster: [1, 4]},
    {size: [128, 128, 128], warps: [8, 1], stages: 6, cluster: [4, 1]},
    {size: [128, 128, 128], warps: [8, 1], stages: 6, cluster: [2, 4]},
    {size: [128, 128, 256], warps: [8, 1], stages: 3, cluster: [1, 2]},
    {size: [128, 112, 128], warps: [8, 1], stages: 7, cluster: [1, 4]},
    {size: [128, 96, 128], warps: [8, 1], stages: 7, cluster: [1, 2]},
    {size: [128, 96, 128], warps: [8, 1], stages: 7, cluster: [2, 1]},
    {size: [128, 96, 128], warps: [8, 1], stages: 7, cluster: [1, 4]},
    {size: [128, 96, 128], warps: [8, 1], stages: 7, cluster: [2, 4]},
    {size: [128, 96, 128], warps: [8, 1], stages: 7, cluster: [4, 2]},
    {size: [128, 80, 128], warps: [8, 1], stages: 8, cluster: [1, 4]},
    {size: [128, 64, 128], warps: [8, 1], stages: 8},
    {size: [128, 64, 128], warps: [8, 1], stages: 8, cluster: [1, 2]},
    {size: [128, 64, 128], warps: [8, 1], stages: 8, cluster: [1, 4]},
    {size: [128, 64, 128], warps: [8, 1], stages: 8, cluster: [4, 2]},
    {size: [128, 48, 128], warps: [8, 1], stages: 10, cluster: [1, 4]},
    {size: [128, 32, 128], warps: [8, 1], stages: 10},
    {size: [64, 128, 128], warps: [4, 1], stages: 8, cluster: [1, 2]},
    {size: [64, 96, 128], warps: [4, 1], stages: 10},
    {size: [64, 96, 128], warps: [4, 1], stages: 10, cluster: [1, 4]},
    {size: [64, 96, 128], warps: [4, 1], stages: 10, cluster: [4, 1]},
    {size: [64, 96, 128], warps: [4, 1], stages: 10, cluster: [4, 2]},
    {size: [64, 80, 128], warps: [4, 1], stages: 12},
    {size: [64, 64, 128], warps: [4, 1], stages: 12},
    {size: [64, 64, 128], warps: [4, 1], stages: 12, cluster: [1, 4]},
    {size: [64, 64, 128], warps: [4, 1], stages: 12, cluster: [4, 2]},
    {size: [64, 48, 256], warps: [4, 1], stages: 7},
    {size: [64, 32, 256], warps: [4, 1], stages: 8},
    {size: [64, 32, 256], warps: [4, 1], stages: 8, cluster: [1, 4]},
    {size: [64, 32, 256], warps: [4, 1], stages: 4},
    {size: [64, 16, 256], warps: [4, 1], stages: 5}]}
  ping_pong: {pipeline: specialized, loader: tma, instruction: wgmma, scheduler: persistent, store: staged, tilings: [
    {size: [128, 128, 128], warps: [4, 1], stages: 6, cluster: [2, 1], teams: 2}]}
  # Only for projected inputs. The copy engine takes as long for a few channels of a window as for 32.
  gathering: {pipeline: specialized, loader: windows, instruction: wgmma, scheduler: persistent, store: staged, tilings: [
    {size: [256, 128, 128], warps: [8, 1], stages: 3},
    {size: [256, 96, 128], warps: [8, 1], stages: 3},
    {size: [256, 64, 128], warps: [8, 1], stages: 4},
    {size: [256, 64, 64], warps: [8, 1], stages: 6},
    {size: [256, 32, 128], warps: [8, 1], stages: 3},
    {size: [256, 32, 64], warps: [8, 1], stages: 6},
    {size: [256, 16, 128], warps: [8, 1], stages: 3},
    {size: [128, 128, 128], warps: [8, 1], stages: 4},
    {size: [128, 64, 64], warps: [4, 1], stages: 5},
    {size: [64, 256, 128], warps: [4, 1], stages: 4},
    {size: [64, 128, 128], warps: [4, 1], stages: 3}]}
  # Only for projected inputs too. A stage has a row of taps, and its depth is that of one.
  strips: {pipeline: specialized, loader: strips, instruction: wgmma, scheduler: persistent, store: staged, tilings: [
    {size: [256, 128, 64], warps: [8, 1], stages: 4},
    {size: [256, 64, 64], warps: [4, 1], stages: 4, teams: 2},
    {size: [256, 48, 128], warps: [4, 1], stages: 4, teams: 2},
    {size: [256, 32, 128], warps: [4, 1], stages: 4, teams: 2},
    {size: [256, 32, 64], warps: [4, 1], stages: 4, teams: 2},
    {size: [192, 128, 64], warps: [12, 1], stages: 5},
    {size: [192, 96, 64], warps: [4, 1], stages: 5, teams: 2},
    {size: [192, 64, 128], warps: [4, 1], stages: 3, teams: 2},
    {size: [128, 160, 64], warps: [4, 1], stages: 5, cluster: [2, 1], teams: 2},
    {size: [128, 128, 128], warps: [4, 1], stages: 3, teams: 2},
    {size: [128, 128, 64], warps: [4, 1], stages: 4, teams: 2},
    {size: [128, 96, 128], warps: [4, 1], stages: 3, teams: 2},
    {size: [128, 96, 64], warps: [4, 1], stages: 6, teams: 2},
    {size: [128, 80, 128], warps: [4, 1], stages: 4, teams: 2},
    {size: [128, 64, 128], warps: [4, 1], stages: 4, teams: 2},
    {size: [128, 64, 64], warps: [4, 1], stages: 5, teams: 2},
    {size: [128, 32, 128], warps: [8, 1], stages: 4},
    {size: [64, 64, 128], warps: [4, 1], stages: 5},
    {size: [64, 32, 128], warps: [4, 1], stages: 6}]}
  # Only for projected inputs too. A stage's rows are the pixels of a patch, and its depth their channels.
  grouped: {pipeline: grouped, loader: async, instruction: mma, tilings: [
    {size: [448, 64, 128], warps: [4, 2], stages: 3},
    {size: [320, 64, 128], warps: [4, 2], stages: 2},
    {size: [352, 64, 128], warps: [2, 2], stages: 2},
    {size: [224, 64, 128], warps: [2, 2], stages: 2},
    {size: [144, 64, 128], warps: [2, 2], stages: 3},
    {size: [176, 128, 256], warps: [2, 4], stages: 2},
    {size: [288, 32, 64], warps: [4, 1], stages: 2},
    {size: [160, 64, 128], warps: [2, 2], stages: 2}]}
  streaming: {pipeline: streaming, loader: async, instruction: mma, tilings: [
    {size: [32, 8, 256], warps: [1, 1, 8], stages: 3},
    {size: [48, 8, 256], warps: [1, 1, 8], stages: 3},
    {size: [16, 8, 256], warps: [1, 1, 16], stages: 1},
    {size: [16, 8, 128], warps: [1, 1, 4], stages: 2},
    {size: [48, 8, 128], warps: [1, 1, 4], stages: 2},
    {size: [16, 8, 128], warps: [1, 1, 8], stages: 4},
    {size: [32, 8, 128], warps: [1, 1, 8], stages: 4},
    {size: [48, 8, 128], warps: [1, 1, 8], stages: 4},
    {size: [112, 8, 128], warps: [1, 1, 8], stages: 4},
    {size: [16, 16, 256], warps: [1, 1, 8], stages: 3},
    {size: [112, 16, 256], warps: [1, 1, 8], stages: 3},
    {size: [32, 16, 128], warps: [1, 1, 8], stages: 4},
    {size: [48, 16, 128], warps: [1, 1, 8], stages: 4},
    {size: [64, 16, 64], warps: [1, 1, 8], stages: 4},
    {size: [96, 16, 64], warps: [1, 1, 8], stages: 4},
    {size: [112, 16, 64], warps: [1, 1, 8], stages: 4},
    {size: [48, 32, 64], warps: [1, 1, 8], stages: 4},
    {size: [64, 32, 64], warps: [1, 1, 8], stages: 4}]}
