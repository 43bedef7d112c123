"""Writes a Python function line by line, so that a warm call runs no loop and few frames."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

_STORED_TEXTS = 512
_INDENT = "    "
_MENTION = re.compile(r"\$(\w+)")


class Script:
    """In a line, `$name` stands for the object that is given under that name.

    Only positions are ever written out. Sizes and all that comes from a caller or a spec stay
    objects, so they cannot become code, and most layouts share one compiled text.

    `x2` is a call's operand at position 2, and `v2` its value: an address, or a number.
    """

    def __init__(self, ending: Script | None = None) -> None:
        """The lines of `ending` will follow this script's own."""
        self._objects: dict[str, Any] = dict(ending._objects) if ending else {}
        self._ending: list[str] = ending._lines + ending._ending if ending else []
        self._lines: list[str] = []
        self._depth = 2

    def expression(self, text: str, /, **objects: Any) -> str:
        names = {}
        for word, value in objects.items():
            names[word] = f"{word}_{len(self._objects)}"
            self._objects[names[word]] = value
        return _MENTION.sub(lambda mention: names[mention[1]], text)

    def add(self, line: str, /, **objects: Any) -> None:
        self._lines.append(_INDENT * self._depth + self.expression(line, **objects))

    def require(self, condition: str, /, **objects: Any) -> None:
        self.add(f"if not ({condition}): return None", **objects)

    @contextmanager
    def block(self, head: str, /, **objects: Any) -> Iterator[None]:
        self.add(head, **objects)
        self._depth += 1
        yield
        self._depth -= 1

    def function(self, parameters: str) -> Callable[..., Any]:
        head = [f"def close_over({', '.join(self._objects)}):", f"{_INDENT}def call({parameters}):"]
        text = "\n".join([*head, *self._lines, *self._ending, f"{_INDENT}return call"])
        return _compiled(text)(*self._objects.values())


def listed(names: Iterable[str]) -> str:
    """A tuple, to read or to assign to."""
    return f"({''.join(f'{name}, ' for name in names)})"


def value_names(count: int) -> str:
    return listed(f"v{position}" for position in range(count))


@lru_cache(_STORED_TEXTS)
def _compiled(text: str) -> Callable[..., Callable[..., Any]]:
    names: dict[str, Callable[..., Callable[..., Any]]] = {}
    exec(compile(text, "<kernloom call>", "exec"), {"__name__": __name__}, names)
    return names["close_over"]
