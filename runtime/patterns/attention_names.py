"""What the generator must know of the attention pattern. Other kernels' calls load only this."""

from kernloom.runtime.device import CPU_VARIANT

AXES = ("batch", "head", "query", "key")  # of the scores
CORNERS = ("top_left", "bottom_right")  # that a causal mask may start from
DTYPES = ("f16", "bf16", "f32")
# A record's first inputs, which its body does not see. A spec names the first three as it likes.
OWN_INPUTS = ("q", "k", "v", "mask", "kv_lengths")

VARIANTS = (CPU_VARIANT, "unit", "mma", "multi_rows", "f64_mma", "specialized")
FLAGS = {name: f"attention-{name.replace('_', '-')}" for name in VARIANTS[1:]}
