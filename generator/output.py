"""Writes generated files: all of them or none, and never over a file that is not its own.

A process that is killed cannot undo its work. It may leave files missing, but never old ones beside
new ones, which could run and give wrong answers. The next run completes the folder.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from kernloom.generator.render import BANNER
from kernloom.runtime.errors import OutputError

# What marks a file as generated. It must not change, or earlier output would be disowned.
_MARK = BANNER.partition(".")[0].encode()
_STAGING = ".kernloom-staging"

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
        with _folders_for([folder / _STAGING]), _alone_in(folder):
            _refuse_foreign(files, folder, own(folder))
            shutil.rmtree(folder / _STAGING, ignore_errors=True)
            if changes := differences(files, folder, own):
                with _folders_for(folder / name for name in changes), _staging(folder) as staging:
                    _swap_in({name: files.get(name) for name in changes}, folder, staging)
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"nothing was written to {folder}: {error}") from error
    return changes


def _refuse_foreign(files: Files, folder: Path, known: set[str]) -> None:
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
                folder.mkdir(exist_ok=True)  # another writer may be making it too
                undo.callback(folder.rmdir)
        yield
        undo.pop_all()


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Other writers wait, wherever a folder can be locked. The lock ends with its process."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    (staging := folder / _STAGING).mkdir()
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _swap_in(changes: Mapping[str, str | bytes | None], folder: Path, staging: Path) -> None:
    """Writes everything aside first, so that only renames remain, and undoes them on failure.

    Old files leave in order and new ones come in reverse. So one that cannot be marked is never
    there without the marked one that follows it.
    """
    leaving, coming = [], []
    for number, (name, content) in enumerate(changes.items()):
        path, new = folder / name, staging / f"{number}.new"
        if path.exists():
            leaving.append((path, staging / f"{number}.old"))
        if content is not None:
            new.write_bytes(content.encode() if isinstance(content, str) else content)
            coming.append((new, path))
        _drop_bytecode(path)
    with contextlib.ExitStack() as undo:
        for source, target in (*leaving, *reversed(coming)):
            undo.callback(_move_back, source, target)
            os.replace(source, target)
        undo.pop_all()


def _move_back(source: Path, target: Path) -> None:
    if not source.exists():
        target.rename(source)


def _drop_bytecode(path: Path) -> None:
    """Python would trust that of a file of the same size that was written in the same second."""
    for bytecode in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
        with contextlib.suppress(OSError):
            bytecode.unlink()
