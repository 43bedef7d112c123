"""Kernels under torch.compile. Nothing here imports PyTorch before the caller has.

watch      tells whether a call is being traced
calls      is what Dynamo traces: it parts a call into tensors, numbers and constants
operators  declares a kernel's operators, which put the call together again
fakes      works out their results without memory, for `sizes` that may be symbols
"""

from importlib import import_module
from sys import modules
from typing import Any

watch: Any = None  # the module, once `has_dynamo`


def has_dynamo() -> bool:
    """`import torch` leaves it out, so most programs need ask no more."""
    if watch is None and "torch._dynamo" in modules:
        import_module(f"{__name__}.watch")
    return watch is not None


# As `torch.compiler.assume_constant_result` would. Dynamo is slow to search the modules itself.
vars(has_dynamo)["_dynamo_marked_constant"] = True
