"""Reads and writes a device's file of winners. docs/tuning.md is its contract."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from kernloom.runtime.backends import cache as disk_cache
from kernloom.runtime.tuning import Choice
from kernloom.runtime.tuning.naming import key_of

VERSION = 1

Entry = dict[str, Any]

_FIELDS: dict[str, Any] = {
    "kernel": str,
    "inputs": list,
    "settings": dict,
    "variant": str | None,
    "tiling": str,
}


def load(path: Path) -> dict[str, Choice]:
    entries = _read(path) if disk_cache.usable_directory() else None
    return {key: Choice(each["variant"], each["tiling"]) for key, each in (entries or {}).items()}


def save(path: Path, device: str, entry: Entry) -> None:
    """Adds to what the file holds by now, which may be more than this process has read."""
    if not disk_cache.usable_directory():
        raise OSError("the cache's folder cannot be used")
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with _locked(path.with_suffix(".lock")):
        if (entries := _read(path)) is None:
            places = (path.with_name(f"{path.name}.ignored-{n}") for n in count(1))
            path.rename(next(place for place in places if not os.path.lexists(place)))
        entries = {**(entries or {}), key_of(entry): entry}
        lines = ",\n".join(f"    {json.dumps(entries[key])}" for key in sorted(entries))
        head = f'  "version": {VERSION},\n  "device": {json.dumps(device)},\n'
        _replace(path, f'{{\n{head}  "entries": [\n{lines}\n  ]\n}}\n')


def _read(path: Path) -> dict[str, Entry] | None:
    """None for a file that cannot be used."""
    try:
        return _entries(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except OSError as error:
        _warn(path, f"it cannot be read ({error.strerror})")
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        _warn(path, f"it is damaged ({error})")
    except ValueError as error:
        _warn(path, str(error))
    return None


def _entries(content: Any) -> dict[str, Entry]:
    if not isinstance(content, dict) or "version" not in content:
        raise ValueError("it is damaged (it has no version)")
    if content["version"] != VERSION:
        raise ValueError(f"its version is {content['version']!r}, and only {VERSION} is known")
    if not isinstance(entries := content.get("entries"), list):
        raise ValueError("it is damaged (it has no list of entries)")
    for number, entry in enumerate(entries, 1):
        for name, kind in _FIELDS.items():
            if not (isinstance(entry, dict) and isinstance(entry.get(name, ...), kind)):
                raise ValueError(f"it is damaged (entry {number} has no valid '{name}')")
    return {key_of(entry): entry for entry in entries}


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system releases the lock when the file closes, even if its holder was killed."""
    with path.open("ab") as file:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _replace(path: Path, text: str) -> None:
    """By renaming, so that readers need no lock and a crash leaves the old file."""
    partial = path.with_suffix(".partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@cache
def _warn(path: Path, reason: str) -> None:
    """Once for each file and reason."""
    warnings.warn(
        f"kernloom is ignoring the tuning file {path}: {reason}. "
        f"Tuning again moves it to {path.name}.ignored-N and starts a new one.",
        RuntimeWarning,
        stacklevel=2,
    )
