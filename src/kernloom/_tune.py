"""`kl.tune`: the tuner, with a progress bar."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

from tqdm import tqdm

from kernloom.runtime import inspection, intake
from kernloom.runtime.tuning import tuner
from kernloom.runtime.tuning.outcome import Tuning


def tune(kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Tuning:
    """Times every variant that can run `kernel(*args, **kwargs)`, and stores the fastest.

    Later calls with the same layouts and settings use it, in any process on this kind of device.
    Each variant's result is checked first. No argument is changed, and `out` is ignored.
    """
    record, found, inputs = inspection.described(kernel, args, {**kwargs, "out": None})

    def progress(step: str, items: Collection[Any]) -> Iterable[Any]:
        bar: Iterable[Any] = tqdm(items, f"{record.name}: {step}", leave=False, unit="")
        return bar

    with intake.blaming(record.name):
        return tuner.tune(record, found, inputs, progress)
