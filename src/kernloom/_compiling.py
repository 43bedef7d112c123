"""Runs many compiles at once, with a progress bar."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from typing import TypeVar

from tqdm import tqdm

from kernloom.runtime.backends.host import thread_count
from kernloom.runtime.errors import BackendError

Result = TypeVar("Result")


def compile_all(tasks: Sequence[Callable[[], Result]], jobs: int | None) -> list[Result]:
    """The results, in order. The first failure ends it."""
    pool = _pool(min(jobs or thread_count(), len(tasks)))
    try:
        futures = [pool.submit(task) for task in tasks]
        for future in tqdm(as_completed(futures), "compiling", len(futures), unit=""):
            future.result()
    except BrokenProcessPool:
        raise BackendError("a compiler died, perhaps for lack of memory; lower --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def _pool(workers: int) -> Executor:
    """Processes, since NVRTC parses one program at a time. A fork would inherit CUDA's state."""
    if workers > 1:
        return ProcessPoolExecutor(workers, get_context("spawn"))
    return ThreadPoolExecutor(1)
