"""The disk cache of compiled kernels: private to its user, keyed by content, and verified.

An entry is the compiled bytes followed by a SHA-256 of its key and those bytes. Trouble with the
cache costs a warning and a compile, never the call.
"""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import stat
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

logger = logging.getLogger("kernloom")

INCLUDE = Path(__file__).resolve().parent.parent / "include"
MAX_BYTES = 1 << 30

_DIGEST_BYTES = 32
_KEY_DIGITS = 40
_ENTRY_PATTERN = "[0-9a-f]" * _KEY_DIGITS + ".*"


def directory() -> Path:
    if chosen := os.environ.get("KERNLOOM_CACHE_DIR"):
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("kernloom")


def entries() -> list[Path]:
    """The files that kernloom wrote. The folder may hold others."""
    return sorted(directory().glob(_ENTRY_PATTERN))


def clear() -> int:
    found = entries()
    for entry in found:
        entry.unlink(missing_ok=True)
    return len(found)


def fetch(label: str, suffix: str, ingredients: Iterable[str], build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from the cache if the ingredients and headers are the same."""
    recipe = "\0".join([_headers_digest(), *ingredients])
    key = hashlib.sha256(recipe.encode()).hexdigest()[:_KEY_DIGITS]
    folder = usable_directory()
    if folder and (payload := _read(folder / f"{key}{suffix}", key)):
        return payload
    start = time.perf_counter()
    payload = build()
    logger.info("compiled %s in %.0f ms", label, (time.perf_counter() - start) * 1e3)
    if folder:
        _write(folder / f"{key}{suffix}", payload + _seal(key, payload))
        if key.startswith("00"):  # one write in 256
            prune(MAX_BYTES)
    return payload


def prune(max_bytes: int) -> None:
    """Removes the entries that were used longest ago until the rest fit."""
    with contextlib.suppress(OSError):
        newest_first = sorted(
            ((entry.stat(), entry) for entry in entries()), key=lambda e: -e[0].st_atime
        )
        for status, entry in newest_first:
            max_bytes -= status.st_size
            if max_bytes < 0:
                entry.unlink(missing_ok=True)


def usable_directory() -> Path | None:
    """The folder, unless it cannot be made or someone else could plant code in it."""
    folder = directory()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        _warn(folder, f"it cannot be created ({error.strerror})")
        return None
    if hasattr(os, "getuid") and (
        status.st_uid not in (os.getuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    ):
        _warn(folder, "others can write to it")
        return None
    return folder


@cache
def _headers_digest() -> str:
    digest = hashlib.sha256()
    for header in sorted(INCLUDE.rglob("*.cuh")):
        digest.update(header.name.encode() + b"\0" + header.read_bytes())
    return digest.hexdigest()


def _seal(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _read(path: Path, key: str) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    payload = stored[:-_DIGEST_BYTES]
    if stored[-_DIGEST_BYTES:] == _seal(key, payload):
        return payload
    logger.warning("%s is damaged, and will be compiled again", path)
    return None


def _write(path: Path, content: bytes) -> None:
    """By renaming, so that no reader sees part of a file."""
    partial = None
    try:
        descriptor, partial = tempfile.mkstemp(".partial", path.stem + ".", path.parent)
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    except OSError as error:
        _warn(path.parent, f"it cannot be written ({error.strerror})")
        if partial:
            with contextlib.suppress(OSError):
                os.unlink(partial)


@cache
def _warn(folder: Path, reason: str) -> None:
    """Once for each folder and reason."""
    warnings.warn(
        f"kernloom is not caching kernels in {folder}: {reason}. "
        "Set KERNLOOM_CACHE_DIR to a folder that only you can write to.",
        RuntimeWarning,
        stacklevel=2,
    )
