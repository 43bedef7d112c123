from __future__ import annotations
from kernloom.runtime.layout import ceil_div

def estimate(b) -> float:
    p, t = b.problem, b.tiling
    steps = p.mean_seen(b.queries) / t.keys / b.splits + 3
    rate = {"blocked": 1, "unit": 0.05, "mma": 0.4, "multi_rows": 0.45, "specialized": 1}[t.variant]
    rate *= min(t.warps * b.resident / 12, 1) ** 0.5
    return ceil_div(b.items, p.device.multiprocessors * b.resident) * b.resident * steps * t.rows * (t.keys + 16) / rate + 30000 * (b.splits > 1)
