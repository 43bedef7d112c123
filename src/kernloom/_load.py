"""Generates kernels in memory, from the same files that `kernloom generate` would write."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from importlib.abc import SourceLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path, PurePath
from types import ModuleType

from kernloom.generator import catalog, render
from kernloom.generator.selection import select
from kernloom.runtime.errors import ArgumentTypeError
from kernloom.runtime.wrappers import missing_kernel_hook

_ROOT = "<kernloom.load>"


class _MemoryLoader(SourceLoader):
    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files

    def get_filename(self, fullname: str) -> str:
        return os.path.join(_ROOT, f"{fullname.rpartition('.')[2]}.py")

    def get_data(self, path: str) -> bytes:
        return self._files[PurePath(path).as_posix().rpartition(f"{_ROOT}/")[2]].encode()


def load(
    path: str | os.PathLike[str], *, features: str | Iterable[str] | None = None
) -> ModuleType:
    """A module with a function for each kernel in a spec file, or in a folder of them.

    `features` selects a subset, as for `kernloom generate`. Nothing is written to disk, and a
    kernel is compiled when it is first called. Raises `SpecError` if a spec is broken.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(
            f"load: path must name a file or a folder, not be a {type(path).__name__}"
        )
    if not isinstance(features, Iterable | None):
        raise ArgumentTypeError(
            f"load: features must be a string or a list of flags, not a {type(features).__name__}"
        )
    selection = select(catalog.load([Path(os.path.expanduser(path))]), features)
    loader = _MemoryLoader(render.package(selection))
    kernels = ModuleType(Path(path).stem or "kernels", f"The kernels of {path}.")
    for family in selection.families:
        spec = spec_from_loader(f"kernloom.loaded.{family.name}", loader)
        assert spec is not None
        module = module_from_spec(spec)
        loader.exec_module(module)
        vars(kernels).update({name: getattr(module, name) for name in family.public_names})
    names = selection.public_names
    vars(kernels).update(__all__=names, __getattr__=missing_kernel_hook(names, selection.left_out))
    return kernels
