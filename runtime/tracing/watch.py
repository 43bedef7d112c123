"""Asks what Dynamo is doing. Every call does once it is loaded, so the names are at hand."""

from __future__ import annotations

from collections.abc import Callable

import torch

# Whether Dynamo is reading this code, rather than Python running it.
is_traced: Callable[[], bool] = torch.compiler.is_dynamo_compiling

# Something true after a graph break too, where Dynamo compiles what the code calls.
callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)
