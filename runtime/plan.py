"""What goes into a planner, and what comes out. Neither holds an address or owns memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, cast

from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import I64, Category, DType
from kernloom.runtime.errors import KernloomError
from kernloom.runtime.layout import Shape, View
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


class Packed(NamedTuple):
    """An input that holds codes. Its view counts them; its scales follow the record's inputs."""

    position: int
    format: str
    block: Shape  # the elements that share a scale, along each of the input's dimensions
    was_f16: bool = False  # before it was quantized


class Request(NamedTuple):
    """A call, described."""

    inputs: tuple[Argument, ...]
    settings: Mapping[str, Any]  # options, `variant`, and the pattern's own such as `dim`
    outs: tuple[View, ...] | None
    device: Device
    conventions: Conventions = Conventions()
    # A rule may settle these, where the inputs would not.
    dtype: DType | None = None
    shape: Shape | None = None
    replaced: tuple[View, ...] | None = None  # outs that overlap an input, so cannot be written yet
    packed: Packed | None = None
    tiling: str | None = None  # one of an earlier plan's `tilings`, to be used with its variant
    is_regular: bool = False  # for export, its numbers must follow the sizes by simple formulas
    on_result: Callable[[View], None] | None = None  # is told of each new result, in order


Members = tuple[tuple[str, str], ...]  # of a C++ struct: each one's declaration and value


class Program(NamedTuple):
    """One instantiation of an entry point: all that selects compiled code, and no size."""

    pattern: str
    family: Family | None  # None for a pattern's own helper
    kernel: str
    template_arguments: str
    config: Members  # of the schedule's Config
    definitions: str = ""  # what the template arguments and the Config name beyond the family

    @property
    def entry(self) -> str:
        namespace = f"family_{self.family.name}" if self.family else self.pattern
        schedule = f"kl::{self.pattern}::Schedule<kl::Config>"
        return f"kl::{namespace}::{self.kernel}_kernel<{schedule}, {self.template_arguments}>"

    @property
    def source(self) -> str:
        head = (
            self.family.source(self.kernel, self.pattern)
            if self.family
            else f'#include "{self.pattern}.cuh"\n'
        )
        config = structure("Config", self.config)
        return f"{head}\n{self.definitions}{config}\nKL_EXPORT({self.entry})\n"


def structure(name: str, members: Iterable[tuple[str, str]]) -> str:
    lines = "".join(f"  {declaration} = {value};\n" for declaration, value in members)
    return f"namespace kl {{\nstruct {name} {{\n{lines}}};\n}}  // namespace kl\n"


class Shifted(NamedTuple):
    """An address some bytes into an array of the call."""

    position: int
    bytes: int


class Constant(NamedTuple):
    value: float


class Mailbox(NamedTuple):
    """The address at which a kernel leaves an alarm's number."""


class Alarm(NamedTuple):
    """An error that only the running kernel can find."""

    error: type[KernloomError]
    kernel: str
    message: str


# What fills eight bytes of a launch's argument. An integer is a position among the call's
# values: its inputs, then its results, then its workspaces.
Slot = int | Shifted | Constant | Mailbox | Alarm


class Traversal(NamedTuple):
    """Where windows start along each dimension between the channels and the images."""

    lower: Shape  # the first position
    upper: Shape  # the last, from the dimension's own last
    strides: Shape


MAP_STRIDE_LIMIT, MAP_COORDINATE_LIMIT = 1 << 40, 1 << 31  # which a tensor map stays below


class TensorMap(NamedTuple):
    """An array as the copy engine sees it. Dimensions are innermost first."""

    slot: int  # among its launch's
    element: str  # an unsigned integer, or tf32, to which loads round
    sizes: Shape
    strides: Shape  # in bytes, without the innermost
    box: Shape
    swizzle: int  # bytes
    traversal: Traversal | None = None  # then a box is of so many channels of so many windows
    fetched: int = 128  # the bytes that L2 reads from memory at once


class Launch(NamedTuple):
    """One kernel launch. Its argument is `maps`, then `slots`, then `geometry`."""

    program: Program
    blocks: int
    threads: int
    slots: tuple[Slot, ...]
    slot_format: str  # for `struct`
    geometry: bytes
    elements: int  # how much work it is
    traffic: int = 0  # its part of the bytes that the call cannot avoid moving
    cluster: int = 1
    is_plain_copy: bool = False  # between equal strides, so needless if the addresses are equal too
    shared_bytes: int = 0  # beyond those that the kernel declares
    maps: tuple[TensorMap, ...] = ()

    def renumbered(self, slot_of: Callable[[int], Slot]) -> Launch:
        """The same launch in another call, whose values lie elsewhere."""

        def moved(slot: Slot) -> Slot:
            if isinstance(slot, Shifted):
                return Shifted(cast(int, slot_of(slot.position)), slot.bytes)
            return slot_of(slot) if isinstance(slot, int) else slot

        return self._replace(slots=tuple(map(moved, self.slots)))


class Fitter(NamedTuple):
    """Checks a number, or brings it into its slot's range. `fit` may take one `other` too."""

    position: int
    fit: Callable[..., Any]
    other: int | None = None


class Plan(NamedTuple):
    variant: str
    results: tuple[View, ...]
    launches: tuple[Launch, ...]
    workspaces: tuple[int, ...]  # bytes
    fitters: tuple[Fitter, ...]
    flops: int
    in_place: frozenset[tuple[int, int]] = frozenset()  # an input, and a result that may be it
    assemble: Callable[[Any], Any] | None = None  # what the caller gets, from the results
    tiling: str = ""  # names the sizes that the variant runs with, if it has a choice
    tilings: tuple[str, ...] = ()  # those that are worth timing, the chosen one first

    @property
    def positions(self) -> set[int]:
        """Of the values that some launch takes."""
        slots = [slot for launch in self.launches for slot in launch.slots]
        shifted = {slot.position for slot in slots if isinstance(slot, Shifted)}
        return shifted | {slot for slot in slots if isinstance(slot, int)}
