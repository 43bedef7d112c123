"""Writes a generated package: all of it or none, and never over a file that is not its own."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kernloom.generator.render import BANNER
from kernloom.runtime.errors import OutputError

# What marks a file as generated. It must not change, or earlier output would be disowned.
_MARK = BANNER.partition(".")[0].encode()


def differences(files: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The paths that `write` would touch, and why."""
    try:
        found = dict.fromkeys(sorted(_own_files(folder) - files.keys()), "stale")
        for name, text in files.items():
            path = folder / name
            if not path.is_file():
                found[name] = "missing"
            elif path.read_bytes().replace(b"\r\n", b"\n") != text.encode():
                found[name] = "differs"
    except OSError as error:
        raise OutputError(f"{folder} cannot be read: {error}") from error
    return found


def write(files: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Returns what it changed."""
    try:
        foreign = [
            name for name in files if os.path.lexists(folder / name) and not _is_own(folder / name)
        ]
        if foreign:
            raise OutputError(
                f"nothing was written, because kernloom did not generate {', '.join(foreign)} "
                f"in {folder}; choose another folder, or move them away"
            )
        changes = differences(files, folder)
        if changes:
            with (
                _folders_for(folder / name for name in changes),
                tempfile.TemporaryDirectory(prefix=".kernloom-", dir=folder) as staging,
            ):
                _swap_in({name: files.get(name) for name in changes}, folder, Path(staging))
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"nothing was written to {folder}: {error}") from error
    return changes


@contextlib.contextmanager
def _folders_for(paths: Iterable[Path]) -> Iterator[None]:
    """Makes the folders that are missing, and removes them again on failure."""
    with contextlib.ExitStack() as undo:
        for folder in sorted({parent for path in paths for parent in path.parents}):
            if not folder.is_dir():
                folder.mkdir()
                undo.callback(folder.rmdir)
        yield
        undo.pop_all()


def _swap_in(changes: Mapping[str, str | None], folder: Path, staging: Path) -> None:
    """Writes everything aside first, so that only renames remain, and undoes them on failure."""
    for number, text in enumerate(changes.values()):
        if text is not None:
            (staging / f"{number}.new").write_bytes(text.encode())
    undo: list[tuple[Path, Path]] = []
    try:
        for number, (name, text) in enumerate(changes.items()):
            path, old = folder / name, staging / f"{number}.old"
            if path.exists():
                os.replace(path, old)
            undo.append((path, old))
            if text is not None:
                os.replace(staging / f"{number}.new", path)
    except BaseException:
        for path, old in undo:
            if old.exists():
                old.replace(path)
            else:
                path.unlink(missing_ok=True)
        raise
    # Python would trust bytecode from a file of the same size that was written in the same second.
    for name in changes:
        for bytecode in folder.glob(f"__pycache__/{Path(name).stem}.*.pyc"):
            with contextlib.suppress(OSError):
                bytecode.unlink()


def _own_files(folder: Path) -> set[str]:
    candidates = [*folder.glob("*.py"), *folder.glob("cuda/*.cu")]
    return {path.relative_to(folder).as_posix() for path in candidates if _is_own(path)}


def _is_own(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK in file.readline(200)
