"""Times a shape's plans, and cuBLAS or cuDNN. The tests check the results; nothing here does."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.calibration import Case, Heads, Layer, Shape
from benchmarks.gpu_timing import Graph, replay
from kernloom.runtime.backends import cuda
from kernloom.runtime.dtypes import F32
from kernloom.runtime.layout import View, round_up
from kernloom.runtime.plan import Plan

_ARENA_BYTES = 2 << 30
_ROUNDS, _MOST_CALLS, _GRAPH_SECONDS = 5, 16, 2e-4


class _Arena:
    """Gives out its parts in turn, so that none is in L2 when it is used."""

    def __init__(self, dtype: torch.dtype) -> None:
        values = torch.randn(_ARENA_BYTES // dtype.itemsize, device="cuda", dtype=torch.float16)
        self._values = (values if dtype.is_floating_point else 40 * values).to(dtype)
        self._next = 0

    def take(self, count: int) -> Any:
        start = self._next if self._next + count <= len(self._values) else 0
        self._next = start + round_up(count, 1024)
        return self._values[start : start + count]


@cache
def _arena(dtype: str, purpose: str = "inputs") -> _Arena:
    return _Arena(getattr(torch, dtype))


def _tensor(view: View, purpose: str = "inputs") -> Any:
    memory = _arena(view.dtype.numpy.name, purpose).take(view.stored_size // view.packing)
    return memory if view.packing > 1 else memory.as_strided(view.shape, view.strides)


def _ours(shape: Case, plan: Plan) -> Callable[[], None]:
    launchers = [cuda.backend(0).launcher(launch) for launch in plan.launches]
    views = shape.request().inputs
    workspaces = [_arena("uint8", "workspaces").take(size).data_ptr() for size in plan.workspaces]

    def call() -> None:
        values = [_tensor(each).data_ptr() if isinstance(each, View) else 0 for each in views]
        values += [_tensor(plan.results[0], "results").data_ptr(), *workspaces]
        for start in launchers:
            start(values, torch.cuda.current_stream().cuda_stream)

    return call


def _cublas(shape: Shape, result: View) -> Callable[[], None]:
    """With a dense weight."""
    views = [each for each in shape._replace(format="").request().inputs if isinstance(each, View)]
    one = _tensor(View(F32, (), ()))

    def call() -> None:
        x, weight, *bias = map(_tensor, views)
        out = _tensor(result, "results")
        torch.set_float32_matmul_precision("high" if shape.precision == "tf32" else "highest")
        if shape.batch > 1:
            torch.bmm(x, weight[:, 0].mT, out=out)
            return
        x, weight, out = x[0], weight[0, 0].T, out[0]
        if bias:
            torch._addmm_activation(bias[0], x, weight, use_gelu=True, out=out)
        elif shape.precision == "f8e4m3":
            torch._scaled_mm(x, weight, one, one, out_dtype=out.dtype, out=out)
        elif shape.precision == "i8":
            torch._int_mm(x, weight, out=out)
        else:
            torch.mm(x, weight, out=out)

    return call


def _cudnn(layer: Layer) -> Callable[[], None]:
    x, weight = (each for each in layer.request().inputs if isinstance(each, View))
    options = (None, layer.stride, layer.taps // 2, 1, layer.groups)
    results: deque[Any] = deque(maxlen=_MOST_CALLS)  # kept alive, so that they rotate too

    def call() -> None:
        arrays = _tensor(x).flatten(1, 2), _tensor(weight).flatten(0, 1)
        with torch.backends.cudnn.flags(True, True, allow_tf32=layer.precision == "tf32"):
            results.append(torch.conv2d(*arrays, *options))

    return call


def _fused_attention(case: Heads) -> Callable[[], None]:
    views = [each for each in case.request().inputs if isinstance(each, View)]
    backend = SDPBackend.EFFICIENT_ATTENTION if case.dtype == "f32" else SDPBackend.CUDNN_ATTENTION
    results: deque[Any] = deque(maxlen=_MOST_CALLS)

    def call() -> None:
        q, k, v = map(_tensor, views)
        if case.dtype == "f32":  # whose kernel cannot share keys
            k, v = (each.repeat_interleave(case.heads // case.key_heads, 1) for each in (k, v))
        with sdpa_kernel(backend):
            results.append(
                F.scaled_dot_product_attention(q, k, v, is_causal=case.causal, enable_gqa=True)
            )

    return call


def _peer(shape: Case, result: View) -> Callable[[], None]:
    if isinstance(shape, Heads):
        return _fused_attention(shape)
    return _cudnn(shape) if isinstance(shape, Layer) else _cublas(shape, result)


def _capture(call: Callable[[], None], calls: int) -> Graph:
    """Without `torch.cuda.graph`, whose garbage collection would take most of the time."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(calls):
        call()
    graph.capture_end()
    return Graph(graph.replay, calls)


def microseconds(shape: Case, plans: Sequence[Plan]) -> list[float]:
    """Of the peer, and then of each plan."""
    torch.cuda.empty_cache()  # the last shape's graphs, which a capture could not free
    with torch.cuda.stream(_stream()):
        contenders = [_peer(shape, plans[0].results[0]), *(_ours(shape, plan) for plan in plans)]
        for call in contenders[:2]:
            call()  # so that every arena exists
        (seconds,) = replay({"": _capture(contenders[1], 1)}, 1, 1)[""]
        calls = min(max(round(_GRAPH_SECONDS / seconds), 2), _MOST_CALLS)
        graphs = {str(n): _capture(call, calls) for n, call in enumerate(contenders)}
        flush = Graph(_arena("int64", "flushing L2").take(1 << 25).max, 1)

        # Clocks depend on what ran before, so each round has an order of its own.
        rng, rounds = random.Random(0), []
        for _ in range(1 + _ROUNDS):
            order = dict(rng.sample(list(graphs.items()), len(graphs)))
            rounds.append(replay({"flush": flush, **order}, 1, 0))
    return [round(1e6 * median(each[name][0] for each in rounds[1:]), 3) for name in graphs]


_stream = cache(torch.cuda.Stream)  # the default one cannot be captured
