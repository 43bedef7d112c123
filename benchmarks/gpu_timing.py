"""Times contenders on the GPU: each is captured in a CUDA graph, and they are replayed in turn."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import torch

ROUNDS, WARM_UP_ROUNDS = 41, 3
LEAST_CALLS = 6  # in one graph
ROTATED_L2S = 6
MOST_SETS = 64  # or a tiny case would need a graph of thousands of calls

Sets = Sequence[Sequence[Any]]


class Graph(NamedTuple):
    replay: Callable[[], None]
    calls: int
    owner: object = None  # of arrays that the graph reads, which must outlive it


def rotation(first: Sequence[Any], make: Callable[[], Sequence[Any]], moved: int) -> Sets:
    """So many sets of inputs that none is still in L2 when its turn comes again, unless tiny."""
    cache_bytes = torch.cuda.get_device_properties().L2_cache_size
    others = min(max(1, ROTATED_L2S * cache_bytes // moved), MOST_SETS - 1)
    return [first, *(make() for _ in range(others))]


@contextmanager
def without_collecting() -> Iterator[None]:
    """Garbage may hold an earlier case's graph, and destroying one spoils a capture."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def capture(contender: Callable[..., Any], sets: Sets) -> Graph:
    contender(*sets[0])
    calls = -(-LEAST_CALLS // len(sets)) * len(sets)  # the next graph starts with the oldest set
    graph = torch.cuda.CUDAGraph()
    recent: deque[Any] = deque(maxlen=len(sets) - 1)  # kept alive, so that results rotate too
    with without_collecting(), torch.cuda.graph(graph):
        recent.extend(contender(*sets[call % len(sets)]) for call in range(calls))
    return Graph(graph.replay, calls, (contender, sets))


def is_sound() -> bool:
    """Whether this process can go on. A fault spoils CUDA, and a failed capture spoils PyTorch."""
    try:
        if torch.cuda.current_stream() != torch.cuda.default_stream():
            return False  # a capture that cannot end leaves its own stream current
        capture(torch.rand_like, [[torch.empty(1, device="cuda")]] * 2).replay()
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def replay(
    graphs: Mapping[str, Graph], rounds: int = ROUNDS, warm_up: int = WARM_UP_ROUNDS
) -> dict[str, list[float]]:
    """For each graph, the seconds of one call in each round."""
    turns = [*graphs.values()] * (warm_up + rounds)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(turns) + 1)]
    marks[0].record()
    for graph, mark in zip(turns, marks[1:], strict=True):
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    seconds = [
        start.elapsed_time(end) / 1e3 / graph.calls
        for graph, (start, end) in zip(turns, pairwise(marks), strict=True)
    ]
    timed = seconds[warm_up * len(graphs) :]
    return {name: timed[turn :: len(graphs)] for turn, name in enumerate(graphs)}
