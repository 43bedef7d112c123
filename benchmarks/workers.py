"""Runs the GPU's jobs in worker processes, which compile side by side and then time in turn.

A job is timed by the worker that rehearsed it, since tracing, cuDNN's plans and loaded code are
kept in no disk cache. A worker that a job has spoilt is replaced.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from multiprocessing import get_context

from tqdm import tqdm

from benchmarks.results import Job
from benchmarks.running import Outcome, Selection, attempt

_MOST_WORKERS = 16
_REHEARSAL_BYTES = 3 << 30  # of GPU memory, for each worker's arrays
_WORKER_BYTES = 4 << 30  # with its context and libraries
_JOBS_PER_WORKER = 4  # fewer would not repay its start


def default_count() -> int:
    import torch

    memory = torch.cuda.get_device_properties().total_memory
    return max(1, min(_MOST_WORKERS, len(os.sched_getaffinity(0)), memory // _WORKER_BYTES))


def outcomes(selection: Selection, jobs: Sequence[Job], count: int) -> Iterator[Outcome]:
    """Rehearses every job, and returns what then times them in order."""
    numbers = [number for number, job in enumerate(jobs) if job.rehearse]
    crew = [_Worker(selection, True) for _ in numbers[::_JOBS_PER_WORKER][:count]]
    owners = [_Worker(selection, False)] * len(jobs)
    waiting = iter(numbers)

    def rehearse_some(worker: _Worker) -> None:
        for number in waiting:
            owners[number] = worker
            worker.run(number, is_rehearsal=True)  # an error will come again when it is timed
            progress.update()

    with (
        tqdm(total=len(numbers), desc="compiling", unit="case") as progress,
        ThreadPoolExecutor(max(1, len(crew))) as threads,
    ):
        list(threads.map(rehearse_some, crew))

    def timed() -> Iterator[Outcome]:
        for number, worker in enumerate(owners):
            yield worker.run(number, is_rehearsal=False)
        with ThreadPoolExecutor(_MOST_WORKERS) as threads:
            list(threads.map(_Worker.stop, {*owners}))

    return timed()


class _Worker:
    """Its process starts with its first job."""

    def __init__(self, selection: Selection, shares_cores: bool) -> None:
        self._selection, self._shares_cores = selection, shares_cores
        self._process: ProcessPoolExecutor | None = None

    def run(self, number: int, is_rehearsal: bool) -> Outcome:
        self._process = self._process or ProcessPoolExecutor(
            1, get_context("spawn"), _compile_on_one_core if self._shares_cores else None
        )
        try:
            future = self._process.submit(_run, self._selection, number, is_rehearsal)
            outcome, is_sound = future.result()
        except BrokenProcessPool:
            outcome, is_sound = Outcome(error="its process died"), False
        if not is_sound:
            self.stop()
        return outcome

    def stop(self) -> None:
        if self._process:
            self._process.shutdown()
        self._process = None


def _compile_on_one_core() -> None:
    """Or each worker's Inductor would start a process for every core. PyTorch is not loaded yet."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"


_jobs_of = cache(Selection.jobs)


def _run(selection: Selection, number: int, is_rehearsal: bool) -> tuple[Outcome, bool]:
    """In a worker. Says also whether that can go on."""
    import torch

    from benchmarks.gpu_timing import is_sound

    job, memory = _jobs_of(selection)[number], torch.cuda.get_device_properties().total_memory
    share = min(1.0, _REHEARSAL_BYTES / memory) if is_rehearsal else 1.0
    torch.cuda.set_per_process_memory_fraction(share)
    outcome = attempt(job.rehearse if is_rehearsal and job.rehearse else job.measure)
    if outcome.error and not is_sound():
        return outcome, False
    # The next worker needs the GPU idle and its memory free. What survives is never scanned again.
    gc.collect()
    gc.freeze()
    ending = attempt(lambda: torch.cuda.synchronize() or torch.cuda.empty_cache())
    return (ending, False) if ending.error else (outcome, True)
