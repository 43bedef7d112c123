"""What the runtime knows of a kernel. The generator writes one record beside each wrapper."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cached_property
from importlib.machinery import ModuleSpec
from types import MappingProxyType
from typing import Any, NamedTuple

from kernloom.runtime.dtypes import TypeTerm

_NOTHING: Mapping[Any, Any] = MappingProxyType({})

# In a family's CUDA file, each kernel's section starts with this and the kernel's name.
SECTION_MARK = "\n// ==== "
# And this follows the inclusion of a pattern's header.
PATTERN_MARK = "  // schedule"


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

    def source(self, kernel: str, pattern: str) -> str:
        """The CUDA file without other kernels and patterns, which would only slow the compiler."""
        others = rf'#include "(?!{pattern}\.)\w+\.cuh"{PATTERN_MARK}\n'
        return re.sub(others, "", self._sections[kernel])


class Input(NamedTuple):
    """An input or a param: what a body reads at run time."""

    name: str
    type: TypeTerm | None = None  # None takes part in promotion
    optional: bool = False
    is_param: bool = False
    only_compared: bool = False
    is_loose: bool = False  # an array may have any dtype of the type's category
    per_row: bool = False  # it lacks `dim`
    only_indexed: bool = False  # so its size along `dim` is its own
    bounds: tuple[float | str | None, float | str | None] | None = None  # a name is an input's


class Derived(NamedTuple):
    """An operand that is no argument, or a result that is written at an index.

    kind        value
    coordinate  a dimension, or None for the position along `dim`
    size        a dimension
    draw        the number of its stream of random words
    indexed     the position of the input

    A contraction's have a `name` instead: an axis for coordinate, size and phase. Its kind
    geometry has both, the value being which of the projected dimensions is meant. An
    attention kernel's name their axes too, and it has the kind score.
    """

    kind: str
    value: int | None
    depends: tuple[int, ...] = ()  # the operands that an index is computed from
    name: str = ""


class Option(NamedTuple):
    """A compile-time choice."""

    name: str
    choices: tuple[str | int | bool, ...] | None  # None is a choice of dtype


class Demand(NamedTuple):
    """What a body needs of a type that the call has a say in, by its accumulator or an option."""

    type: TypeTerm
    of: str | int  # an operation that takes no floats, or a literal that it must hold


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
    # Sets of operands, with a bit for each.
    in_terms: int  # what the folds read
    in_finish: int = 0  # what the results with an element for each row read
    in_spread: int = 0  # what the other results read
    spread: int = 0  # those other results
    narrow_bytes: int = 0  # of all passes' states, if they are in f32 whenever the inputs are
    repeats: bool = False


class Contraction(NamedTuple):
    """The axes of a contract kernel. Only a simple fold over two inputs can be tiled."""

    inputs: tuple[tuple[str, ...], ...]  # a dimension that is no plain name is a projection
    output: tuple[str, ...]
    pair: tuple[int, int] | None = None  # the positions of those two
    monoid: str = ""
    operator: str = ""  # the whole of the fold's term, if that is one operator on the two
    state: TypeTerm | None = None
    weight: int = 1  # of the folds' terms: about as many instructions as they take
    boundaries: Mapping[int, str] = _NOTHING  # of the inputs that have projections
    geometry: tuple[str, ...] = ()  # the settings that projections and sizes name
    # The axes that get no size from an input, in order. An empty one is as long as fits.
    sizes: Mapping[str, str] = _NOTHING


class Scoring(NamedTuple):
    """What the body of an attention kernel reads, and when it does nothing."""

    axes: tuple[tuple[str, ...] | None, ...]  # of its inputs; None broadcasts against the scores
    idle_without: tuple[str, ...] | None  # with these inputs absent, it leaves a score as it is


class Tiling(NamedTuple):
    """The sizes that a variant can run with."""

    size: tuple[int, ...]  # of a stage: rows, columns, and depth in bytes
    warps: tuple[int, ...]  # that share it: along the rows, the columns and the depth
    stages: int = 1
    cluster: tuple[int, ...] = (1, 1)  # blocks along the rows and the columns
    teams: int = 1  # of those warps, which take tiles in turn


class Recipe(NamedTuple):
    """A variant of a contract kernel. A pair has an item for each of the fold's inputs."""

    pipeline: str
    loaders: tuple[str, ...]
    instruction: str
    tilings: tuple[Tiling, ...]
    orders: tuple[str, ...] = ("row", "row")
    scheduler: str = "grid"
    store: str = "direct"


class Ruled(NamedTuple):
    """How a kernel is called, when a rule stands between its arguments and its body."""

    rule: str
    arguments: tuple[str, ...]  # the arrays and numbers; a bundle of arrays starts with *
    results: int = 1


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
    settings: tuple[str, ...] = ("variant",)  # the arguments that are neither inputs nor `out`
    options: tuple[Option, ...] = ()
    derived: tuple[Derived, ...] = ()  # they follow the inputs
    scatters: Mapping[int, Derived] = _NOTHING  # by the result's number
    assertions: tuple[str, ...] = ()
    demands: tuple[Demand, ...] = ()
    ruled: Ruled | None = None
    helpers: tuple[Record, ...] = ()  # further kernels that the rule runs
    only_moves: bool = False  # it computes nothing in T, so the bits of its inputs would do
    hoists: bool = False  # its functor computes once what a map's elements have in common
    relaxed: bool = False  # f32 may use the cheap maths
    may_widen: bool = False  # integer inputs may compute in i64, for no result would change
    precision: Mapping[str, Precision] = _NOTHING
    folds: Folds | None = None
    contraction: Contraction | None = None
    scoring: Scoring | None = None
    recipes: Mapping[str, Recipe] = _NOTHING
    functions: Mapping[str, tuple[TypeTerm, ...]] = _NOTHING  # and the types that each is called on
    cases: tuple[Case, ...] = ()
    left_out: Mapping[str, str] = _NOTHING  # a dtype or variant, and how to get it

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.ruled.arguments if self.ruled else tuple(spec.name for spec in self.inputs)

    @property
    def looked_up(self) -> set[int | None]:
        """The positions of the inputs that the body reads at an index."""
        return {each.value for each in self.derived if each.kind == "indexed"}

    @property
    def takes_dim(self) -> bool:
        """Whether `dim` is the pattern's. Otherwise the name is free for a map's options."""
        return self.pattern != "map" or bool(self.scatters or self.looked_up)

    @property
    def result_count(self) -> int:
        """An attention kernel gives one more with `return_lse`."""
        return count_results(self)


def count_results(record: Record) -> int:
    """For traced code: PyTorch 2.10's Dynamo cannot follow a NamedTuple's property."""
    return record.ruled.results if record.ruled else len(record.results) + (record.pattern == "top")
