"""Asks what Dynamo is doing. Every call does once it is loaded, so the names are at hand."""

from __future__ import annotations

from collections.abc import Callable

import torch

# Whether Dynamo is reading this code, rather than Python running it.
is_traced: Callable[[], bool] = torch.compiler.is_dynamo_compiling

_callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)


def is_watched() -> bool:
    """Whether it is traced, or runs after a graph break, where Dynamo compiles what it calls."""
    return is_traced() or _callback() not in (None, False)
