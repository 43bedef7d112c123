"""Generates kernels in memory, from the same files that `kernloom generate` would write."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial, update_wrapper
from importlib.abc import SourceLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from kernloom.generator import catalog, render
from kernloom.generator.selection import select
from kernloom.runtime import functions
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


class _Shared:
    """As with any function or module, a copy is the thing itself."""

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self


class _Kernels(_Shared, ModuleType):
    """A module that is pickled as the text of its specs, which outlasts generated code."""

    def __init__(
        self, name: str, doc: str, specs: catalog.Catalog, features: str | tuple[str, ...]
    ) -> None:
        super().__init__(name, doc)
        self.__origin = name, specs.texts, features
        selection = select(specs, features)
        loader = _MemoryLoader(render.package(selection))
        for family in selection.families:
            wrappers = _executed(family.name, loader)
            for selected in family.kernels:
                own, aliases = selected.kernel.name, selected.kernel.spec.aliases
                kernel = _Kernel.of(wrappers[own], self)
                vars(self).update(dict.fromkeys((own, *aliases), kernel))
        names = selection.public_names
        vars(self).update(__all__=names, __getattr__=missing_kernel_hook(names, selection.left_out))

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle, self.__origin


class _Kernel(_Shared, partial[Any]):
    """Stands in for a wrapper, since a function can only be pickled by a name that imports it.

    A `partial` passes a call on faster than a method would, and torch.compile sees through it.
    """

    _module: _Kernels

    @classmethod
    def of(cls, wrapper: Callable[..., Any], module: _Kernels) -> _Kernel:
        kernel = cls(wrapper)
        update_wrapper(kernel, wrapper)
        kernel._module = module
        return kernel

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._module, self.func.__name__)

    def __repr__(self) -> str:
        return f"<kernel {self._module.__name__}.{self.func.__name__}>"


def _executed(family: str, loader: _MemoryLoader) -> dict[str, Any]:
    spec = spec_from_loader(f"kernloom.loaded.{family}", loader)
    assert spec is not None
    module = module_from_spec(spec)
    loader.exec_module(module)
    del module.__name__  # or torch.compile would try to import it
    return vars(module)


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
    flags = features if isinstance(features, str) else tuple(features or ())
    specs = catalog.load([Path(os.path.expanduser(path))])
    return _Kernels(Path(path).stem or "kernels", f"The kernels of {path}.", specs, flags)


def module_of(specs: catalog.Catalog) -> ModuleType:
    return _Kernels("kernels", "", specs, ())


@lru_cache(maxsize=32)
def unpickle(name: str, texts: tuple[str, ...], features: str | tuple[str, ...]) -> ModuleType:
    """Stored pickles name this function, and hold its arguments: neither may change."""
    loaded = dict(functions.by_name)
    kernels = _Kernels(name, f"The kernels of {name}.", catalog.parse(texts), features)
    functions.by_name.update(loaded)  # a name in `activation=` goes on meaning what it did
    return kernels
