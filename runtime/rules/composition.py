"""Plans a kernel that has a rule: each run that the rule asks for is planned by its pattern."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, cast

from kernloom.runtime import rules, signature
from kernloom.runtime.arrays import INSPECTORS
from kernloom.runtime.checks import check_flag, checked_shape, checked_size
from kernloom.runtime.device import Device
from kernloom.runtime.dtypes import DType
from kernloom.runtime.errors import ArgumentTypeError
from kernloom.runtime.intake import names_of
from kernloom.runtime.layout import Shape, View, dense_view, memory_order
from kernloom.runtime.patterns import PATTERNS
from kernloom.runtime.patterns.map import plan_copy
from kernloom.runtime.patterns.operands import allowed_variants, result_view
from kernloom.runtime.plan import Argument, Constant, Fitter, Launch, Plan, Request, Slot
from kernloom.runtime.records import Input, Record
from kernloom.runtime.rules.windows import Bundle, Given, Scalar, Window

Order = Sequence[int] | None  # of dimensions in memory, innermost first

_UNSET = {"dim": None, "keepdim": False, "acc": None, "dtype": None, "tf32": False}


def plan(record: Record, request: Request) -> Plan:
    rule = rules.find(record.ruled.rule if record.ruled else None)
    assert rule
    call = Call(record, request)
    for name in rule.parameters:
        _check_kind(name, call.arguments[name], rule.arrange.__annotations__[name])
    rule.arrange(call, **{name: call.arguments[name] for name in rule.parameters})
    return call.plan()


def _check_kind(name: str, value: object, annotation: str) -> None:
    if annotation == "bool" or (annotation == "bool | None" and value is not None):
        check_flag(name, value)
    if annotation in ("Window", "Given") and value is None:
        raise ArgumentTypeError(f"{name} must be given, but is None")
    if "Window" in annotation and isinstance(value, Scalar):
        raise ArgumentTypeError(f"{name} must be an array, not a number")


class Call:
    """What a rule is given, and what it tells."""

    def __init__(self, record: Record, request: Request) -> None:
        self._record, self._request = record, request
        self._variants = allowed_variants(record, request.settings["variant"])
        self._names = names_of(record, len(request.inputs), 0)
        self.arguments = _by_name(record, request)
        self.assemble: Callable[[Any], Any] | None = None
        self._results: list[View] = []
        self._launches: list[Launch] = []
        self._workspaces: list[int] = []
        self._fitters: dict[tuple[int, int], Fitter] = {}
        self._in_place: set[tuple[int, int]] = set()
        self._runs: list[Plan] = []

    @property
    def out(self) -> View | None:
        """The caller's first `out`."""
        outs = self._request.outs or self._request.replaced
        return outs[0] if outs else None

    @property
    def index_dtype(self) -> DType:
        return self._request.conventions.index_dtype

    @property
    def device(self) -> Device:
        return self._request.device

    def offered(self, name: str, dtype: Any) -> DType:
        """The dtype that an argument names or has, if the kernel has it."""
        return signature.offered(self._record, name, signature.named_dtype(name, dtype))

    def result_dtype(self, **given: Any) -> DType:
        """What a contraction would give if it were `run` with these."""
        from kernloom.runtime.patterns import contract

        record, request, _ = self._part(self._record, (), {**self.arguments, **given})
        return contract.typed(record, request).signature.results[0]

    def result(
        self, dtype: DType, shape: Shape, like: Window | None = None, order: Order = None
    ) -> Window:
        """The next result: row-major, or laid out `like` an input, or in an `order`."""
        if like and like.shape == shape:
            order = memory_order(shape, [like.view])
        shape = checked_size(checked_shape("the result", shape), dtype.size)
        view = result_view(self._request, len(self._results), dtype, shape, order)
        self._results.append(view)
        return Window.of(len(self._request.inputs) + len(self._results) - 1, view)

    def result_over(self, *inputs: Window) -> Window:
        """A result like the first input. It may be any of them: none is read once it is written."""
        self._in_place |= {(each.position, len(self._results)) for each in inputs}
        return self.result(inputs[0].dtype, inputs[0].shape, inputs[0])

    def temporary(self, dtype: DType, shape: Shape, order: Order = None) -> Window:
        view = dense_view(dtype, shape, order)
        return Window.of(self._workspace(view.size * dtype.size), view)

    def fit(self, number: Scalar, fit: Callable[[Any, Any], Any], other: Scalar) -> None:
        """On every call, `fit` checks two numbers, and gives what stands for the first."""
        self._fitters[number.position, -1] = Fitter(number.position, fit, other.position)

    def copy(self, source: Window, target: Window) -> None:
        if target.view.size:
            slots = (source.slot, target.slot)
            self._launches.append(plan_copy(source.view, target.view, slots, self._request.device))

    def run(self, *results: Window, **given: Any) -> None:
        """Runs the kernel's body. An input or setting that is not `given` is the caller's.

        `T` settles the dtype that the inputs would promote to. `packed` says which input of a
        contraction holds codes, and `scales` goes with it.
        """
        self._add(self._record, results, {**self.arguments, **given})

    def run_helper(self, name: str, *results: Window, **given: Any) -> None:
        (record,) = (each for each in self._record.helpers if each.name == name)
        self._add(record, results, {**self.arguments, "variant": None, **given})

    def plan(self) -> Plan:
        """Its variant is that of the largest run."""
        runs = [run for run in self._runs if run.variant in self._variants]
        largest = max(runs, key=lambda run: run.flops, default=None)
        return Plan(
            largest.variant if largest else self._variants[0],
            tuple(self._results),
            tuple(self._launches),
            tuple(self._workspaces),
            tuple(self._fitters.values()),
            sum(run.flops for run in self._runs),
            frozenset(self._in_place),
            self.assemble,
            largest.tiling if largest else "",
            largest.tilings if largest else (),
        )

    def _part(
        self, record: Record, results: Sequence[Window], arguments: dict[str, Any]
    ) -> tuple[Record, Request, list[Any]]:
        """One run as its pattern sees it, and its inputs."""
        inputs = [arguments.get(spec.name) for spec in record.inputs]
        named = record._replace(inputs=tuple(map(self._public, record.inputs, inputs)))
        if packed := arguments.get("packed"):
            inputs.append(arguments["scales"])
        is_whole = results and record.pattern != "reduce" and not record.scatters
        request = self._request._replace(
            inputs=tuple(map(_argument, inputs, [*inputs[1:], None])),
            settings=_UNSET | arguments,
            outs=tuple(map(_view, results, [*results[1:], None])),
            dtype=arguments.get("T"),
            shape=results[0].shape if is_whole else None,
            packed=packed,
        )
        return named, request, inputs

    def _add(self, record: Record, results: Sequence[Window], arguments: dict[str, Any]) -> None:
        named, request, inputs = self._part(record, results, arguments)
        part = PATTERNS[record.pattern].plan(named, request)

        slots = [*map(_slot, (*inputs, *results)), *map(self._workspace, part.workspaces)]
        for number, (position, fit, other) in enumerate(part.fitters):
            if isinstance(slot := slots[position], Constant):
                slots[position] = Constant(fit(slot.value))
            elif isinstance(slot, int):
                moved = None if other is None else cast(int, slots[other])
                self._fitters[slot, number] = Fitter(slot, fit, moved)
        self._launches += [launch.renumbered(slots.__getitem__) for launch in part.launches]
        self._runs.append(part)

    def _workspace(self, size: int) -> int:
        self._workspaces.append(size)
        return len(self._request.inputs) + self._record.result_count + len(self._workspaces) - 1

    def _public(self, spec: Input, value: Any) -> Input:
        """So that errors name the caller's argument."""
        if isinstance(value, Given) and value.position < len(self._names):
            return spec._replace(name=self._names[value.position])
        return spec


def _by_name(record: Record, request: Request) -> dict[str, Any]:
    given = (_given(position, argument) for position, argument in enumerate(request.inputs))
    arguments = dict(request.settings)
    for name in record.arguments:
        if name[0] != "*":
            arguments[name] = next(given)
            continue
        bundled = list(islice(given, len(request.inputs) - len(record.arguments) + 1))
        arrays = tuple(each for each in bundled if isinstance(each, Window))
        if len(arrays) < len(bundled):
            raise ArgumentTypeError(f"{name[1:]} must be an array, or hold only arrays")
        arguments[name[1:]] = Bundle(arrays, arguments[name[1:]])
    return arguments


def _given(position: int, argument: Argument) -> Given | None:
    if isinstance(argument, View):
        return Window.of(position, argument)
    return None if argument is None else Scalar(position, argument)


def _view(window: Window, following: object) -> View:
    has_partner = following == window._replace(offset=window.offset + 1)
    return window.view._replace(has_partner=has_partner)


def _argument(value: Given | float | None, following: object) -> Argument:
    if isinstance(value, Window):
        return _view(value, following)
    if isinstance(value, Scalar):
        return value.number
    return cast(Argument, INSPECTORS[type(value)](value)[0])


def _slot(value: Given | float | None) -> Slot:
    if isinstance(value, Window):
        return value.slot
    return value.position if isinstance(value, Scalar) else Constant(0 if value is None else value)
