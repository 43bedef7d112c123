"""What goes into a planner, and what comes out. Neither holds an address or owns memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import I64, Category, DType
from kernloom.runtime.layout import View
from kernloom.runtime.records import Family


class Number(NamedTuple):
    """A Python or NumPy number, without its value."""

    category: Category
    magnitude: int = 0  # for an integer: the one furthest from zero that has as many bits


Argument = View | Number | None


class Conventions(NamedTuple):
    """What an array library asks of results."""

    index_dtype: DType = I64
    row_major: bool = False  # it cannot make arrays with other strides


class Request(NamedTuple):
    """A call, described."""

    inputs: tuple[Argument, ...]
    settings: Mapping[str, Any]  # options, `variant`, and the pattern's own such as `dim`
    outs: tuple[View, ...] | None
    device: Device
    conventions: Conventions = Conventions()


class Program(NamedTuple):
    """One instantiation of an entry point: all that selects compiled code, and no size."""

    pattern: str
    family: Family | None  # None for a pattern's own helper
    kernel: str
    template_arguments: str
    config: tuple[tuple[str, str], ...]  # the members of the schedule's Config: declaration, value

    @property
    def entry(self) -> str:
        namespace = f"family_{self.family.name}" if self.family else self.pattern
        schedule = f"kl::{self.pattern}::Schedule<kl::Config>"
        return f"kl::{namespace}::{self.kernel}_kernel<{schedule}, {self.template_arguments}>"

    @property
    def source(self) -> str:
        head = (
            self.family.source(self.kernel) if self.family else f'#include "{self.pattern}.cuh"\n'
        )
        members = "".join(f"  {declaration} = {value};\n" for declaration, value in self.config)
        config = f"namespace kl {{\nstruct Config {{\n{members}}};\n}}  // namespace kl\n"
        return f"{head}\n{config}\nKL_EXPORT({self.entry})\n"


class Launch(NamedTuple):
    """One kernel launch. Its argument is the call's values in `slots`, then `geometry`."""

    program: Program
    blocks: int
    threads: int
    slots: tuple[int, ...]  # positions among the call's inputs, results and workspaces
    slot_format: str  # for `struct`
    geometry: bytes
    elements: int  # how much work it is


# A number's position among the inputs, and what brings its value into the slot's range.
Fitter = tuple[int, Callable[[Any], Any]]


class Plan(NamedTuple):
    variant: str
    results: tuple[View, ...]
    launches: tuple[Launch, ...]
    workspaces: tuple[int, ...]  # bytes
    fitters: tuple[Fitter, ...]
    flops: int
    works_in_place: bool  # a result may be exactly an input
