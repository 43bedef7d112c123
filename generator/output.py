"""Writes generated files: all of them or none, and never over a file that is not its own."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from kernloom.generator.render import BANNER
from kernloom.runtime.errors import OutputError

# What marks a file as generated. It must not change, or earlier output would be disowned.
_MARK = BANNER.partition(".")[0].encode()

Files = Mapping[str, str | bytes]
# The paths in a folder that an earlier run left there. Those that are no longer wanted are removed.
Inventory = Callable[[Path], set[str]]


def is_marked(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK in file.readline(200)


def _package_files(folder: Path) -> set[str]:
    candidates = [*folder.glob("*.py"), *folder.glob("cuda/*.cu")]
    return {path.relative_to(folder).as_posix() for path in candidates if is_marked(path)}


def differences(files: Files, folder: Path, own: Inventory = _package_files) -> dict[str, str]:
    """The paths that `write` would touch, and why."""
    try:
        found = dict.fromkeys(sorted(own(folder) - files.keys()), "stale")
        for name, content in files.items():
            path = folder / name
            if not path.is_file():
                found[name] = "missing"
            elif not _holds(path, content):
                found[name] = "differs"
    except OSError as error:
        raise OutputError(f"{folder} cannot be read: {error}") from error
    return found


def write(files: Files, folder: Path, own: Inventory = _package_files) -> dict[str, str]:
    """Returns what it changed."""
    try:
        known = own(folder)
        foreign = [
            name
            for name in files
            if name not in known and os.path.lexists(folder / name) and not is_marked(folder / name)
        ]
        if foreign:
            raise OutputError(
                f"nothing was written, because kernloom did not generate {', '.join(foreign)} "
                f"in {folder}; choose another folder, or move them away"
            )
        changes = differences(files, folder, own)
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


def _holds(path: Path, content: str | bytes) -> bool:
    if isinstance(content, bytes):
        return path.read_bytes() == content
    return path.read_bytes().replace(b"\r\n", b"\n") == content.encode()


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


def _swap_in(changes: Mapping[str, str | bytes | None], folder: Path, staging: Path) -> None:
    """Writes everything aside first, so that only renames remain, and undoes them on failure."""
    for number, content in enumerate(changes.values()):
        if content is not None:
            encoded = content.encode() if isinstance(content, str) else content
            (staging / f"{number}.new").write_bytes(encoded)
    undo: list[tuple[Path, Path]] = []
    try:
        for number, (name, content) in enumerate(changes.items()):
            path, old = folder / name, staging / f"{number}.old"
            if path.exists():
                os.replace(path, old)
            undo.append((path, old))
            if content is not None:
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
