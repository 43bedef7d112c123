"""What the runtime knows of a kernel. The generator writes one record beside each wrapper."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from importlib.machinery import ModuleSpec
from types import MappingProxyType
from typing import Any, NamedTuple

from kernloom.runtime.dtypes import TypeTerm

_NOTHING: Mapping[str, Any] = MappingProxyType({})

# In a family's CUDA file, each kernel's section starts with this and the kernel's name.
SECTION_MARK = "\n// ==== "


class Family:
    """A generated module, and the CUDA file that goes with it."""

    def __init__(self, name: str, module: ModuleSpec | None) -> None:
        self.name = name
        self._module: Any = module

    @cached_property
    def _sections(self) -> dict[str, str]:
        path = os.path.join(os.path.dirname(self._module.origin), "cuda", f"{self.name}.cu")
        text = self._module.loader.get_data(path).decode().replace("\r\n", "\n")
        head, *kernels, tail = text.split(SECTION_MARK)
        closing = tail.partition("\n")[2]
        named = (section.partition("\n") for section in kernels)
        return {name: f"{head}\n{code}{closing}" for name, _, code in named}

    def source(self, kernel: str) -> str:
        """The CUDA file without the other kernels, which would only slow the compiler."""
        return self._sections[kernel]


class Input(NamedTuple):
    """An input or a param: what a body reads at run time."""

    name: str
    type: TypeTerm | None = None  # None takes part in promotion
    optional: bool = False
    is_param: bool = False
    only_compared: bool = False


class Option(NamedTuple):
    """A compile-time choice."""

    name: str
    choices: tuple[str | int | bool, ...] | None  # None is a choice of dtype


class Precision(NamedTuple):
    """How a reduction treats one input dtype."""

    accumulator: str
    vector: int | None = None  # None leaves the width to the planner


class Folds(NamedTuple):
    """What a planner needs to know of a body's folds."""

    passes: int
    state_bytes: int  # an upper bound, for one pass's state and for all passes' results
    gives_indices: bool
    needs_elements: bool


class Case(NamedTuple):
    """An example call."""

    shapes: Mapping[str, tuple[int, ...]]
    settings: Mapping[str, Any] = _NOTHING


class Record(NamedTuple):
    """A kernel, as the feature flags left it."""

    name: str
    family: Family
    pattern: str
    inputs: tuple[Input, ...]
    results: tuple[TypeTerm, ...]
    dtypes: tuple[str, ...]
    variants: tuple[str, ...]
    operations: int  # per element, counting a primitive as one
    options: tuple[Option, ...] = ()
    relaxed: bool = False  # f32 may use the cheap maths
    may_widen: bool = False  # integer inputs may compute in i64, for no result would change
    precision: Mapping[str, Precision] = _NOTHING
    folds: Folds | None = None
    cases: tuple[Case, ...] = ()
    left_out: Mapping[str, str] = _NOTHING  # a dtype or variant, and how to get it
