# Flags beyond each dtype's `dtype-<name>` and each family's `kernel-<name>`, those of the
# pipelines and loaders that variants.yaml composes, and those of attention's variants.
# A family adds implications with `implies`, and flags of its own with `features`.
default: [full]             # only what is called gets compiled, so everything is on
default_dtype: dtype-f32    # for a selection that names none
all_unless_named: [pipeline-*, loader-*, attention-*]  # a selection that names none of a kind gets them all
implies:
  dtype-f8: [dtype-f8e4m3, dtype-f8e5m2]
  dtypes-all: [dtype-*]
  kernels-all: [kernel-*]
  full: ["*"]
