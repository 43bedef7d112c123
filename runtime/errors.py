"""Every error is a `KernloomError` and also the built-in that a caller would expect."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class KernloomError(Exception):
    """The base of every error that kernloom raises."""

    _names_its_kernel = False


class ArgumentTypeError(KernloomError, TypeError):
    """An argument is of the wrong kind or dtype."""


class ArgumentValueError(KernloomError, ValueError):
    """An argument has the wrong shape or value."""


class DimensionError(KernloomError, IndexError, ValueError):
    """A `dim` is out of range, or has no elements to pick from."""


class TilingError(ArgumentValueError):
    """A partitioning does not fit its space, or the device cannot run it."""


class BadIndexError(KernloomError, IndexError):
    """An array of indices holds one that is out of range."""


class MissingKernelError(KernloomError, AttributeError):
    """A kernel does not exist, or the feature flags left it out."""


class FeatureError(KernloomError, ValueError):
    """A selection names a flag that does not exist."""


class OutputError(KernloomError, OSError):
    """Generated files cannot be written where they were asked for."""


class BackendError(KernloomError, RuntimeError):
    """A driver or compiler is missing, or has failed."""


class SpecProblem(NamedTuple):
    """One thing that is wrong in a spec."""

    file: str
    line: int
    key: str
    message: str
    suggestion: str = ""

    def __str__(self) -> str:
        key = f" {self.key}:" if self.key else ""
        suggestion = f"; {self.suggestion}" if self.suggestion else ""
        return f"{self.file}:{self.line}:{key} {self.message}{suggestion}"


class SpecError(KernloomError, ValueError):
    """Specs are broken. `problems` lists them all; the other attributes are the first's."""

    def __init__(self, problems: Iterable[SpecProblem]) -> None:
        self.problems = tuple(sorted(dict.fromkeys(problems), key=lambda problem: problem[:2]))
        self.file, self.line, self.key, _, self.suggestion = self.problems[0]
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def suggest(word: object, choices: Iterable[str]) -> str:
    """A hint for a misspelt name: the closest choice, or else what there is to choose from."""
    from difflib import get_close_matches

    options = list(choices)
    if close := get_close_matches(str(word).lower()[:80], options, n=1):
        return f"did you mean '{close[0]}'?"
    if not options:
        return "there is none to choose from"
    return f"choose from {', '.join(options[:20])}{', ...' if len(options) > 20 else ''}"
