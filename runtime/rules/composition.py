"""Plans a kernel that has a rule: each run that the rule asks for is planned by its pattern."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kernloom.runtime import rules, signature
from kernloom.runtime.arrays import INSPECTORS
from kernloom.runtime.dtypes import DType
from kernloom.runtime.errors import ArgumentTypeError, ArgumentValueError
from kernloom.runtime.layout import Shape, View, dense_view, memory_order
from kernloom.runtime.patterns import PATTERNS
from kernloom.runtime.patterns.map import plan_copy
from kernloom.runtime.patterns.operands import allowed_variants, result_view
from kernloom.runtime.plan import Alarm, Argument, Constant, Fitter, Launch, Plan, Request, Slot
from kernloom.runtime.records import Record
from kernloom.runtime.rules.windows import Bundle, Given, Scalar, Window, checked_shape

_MAX_BYTES = 1 << 48


def plan(record: Record, request: Request) -> Plan:
    assert record.ruled
    rule = rules.find(record.ruled.rule)
    assert rule
    call = Call(record, request)
    code = rule.arrange.__code__
    own = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    for name in own:
        value, annotation = call.arguments[name], rule.arrange.__annotations__[name]
        takes = {"Window": Window, "Window | None": Window | None, "Given": Given}.get(annotation)
        if takes and not isinstance(value, takes):  # type: ignore[arg-type]
            kind = "None" if value is None else "a number"
            raise ArgumentTypeError(f"{name} must be an array, not {kind}")
    rule.arrange(call, **{name: call.arguments[name] for name in own})
    return call.plan()


class Call:
    """What a rule is given, and what it tells."""

    def __init__(self, record: Record, request: Request) -> None:
        self._record, self._request = record, request
        self._variant = allowed_variants(record, request.settings["variant"])[0]
        self.arguments = _by_name(record, request)
        self.assemble: Callable[[Any], Any] | None = None
        self._results: list[View] = []
        self._launches: list[Launch] = []
        self._workspaces: list[int] = []
        self._fitters: dict[tuple[int, int], Fitter] = {}
        self._in_place: set[tuple[int, int]] = set()
        self._flops = 0

    @property
    def out(self) -> View | None:
        """The caller's first `out`."""
        outs = self._request.outs or self._request.replaced
        return outs[0] if outs else None

    @property
    def index_dtype(self) -> DType:
        return self._request.conventions.index_dtype

    def offered(self, name: str, dtype: Any) -> DType:
        """The dtype that an argument names or has, if the kernel has it."""
        return signature.offered(self._record, name, signature.named_dtype(name, dtype))

    def result(self, dtype: DType, shape: Shape, like: Window | None = None) -> Window:
        """The next result: row-major, or laid out `like` an input."""
        order = memory_order(shape, [like.view]) if like and like.shape == shape else None
        view = result_view(
            self._request, len(self._results), dtype, checked_shape("the result", shape), order
        )
        if view.size * dtype.size >= _MAX_BYTES:
            raise ArgumentValueError(f"a result of shape {shape} is too large")
        self._results.append(view)
        return Window.of(len(self._request.inputs) + len(self._results) - 1, view)

    def result_over(self, *inputs: Window) -> Window:
        """A result like the first input. It may be any of them: none is read once it is written."""
        self._in_place |= {(each.position, len(self._results)) for each in inputs}
        return self.result(inputs[0].dtype, inputs[0].shape, inputs[0])

    def temporary(self, dtype: DType, shape: Shape) -> Window:
        view = dense_view(dtype, shape)
        return Window.of(self._workspace(view.size * dtype.size), view)

    def fit(self, number: Scalar, fit: Callable[[Any, Any], Any], other: Scalar) -> None:
        """On every call, `fit` checks two numbers, and gives what stands for the first."""
        self._fitters[number.position, -1] = Fitter(number.position, fit, (other.position,))

    def copy(self, source: Window, target: Window) -> None:
        if target.view.size:
            slots = (source.slot, target.slot)
            self._launches.append(plan_copy(source.view, target.view, slots, self._request.device))

    def run(self, *results: Window, helper: str = "", T: DType | None = None, **given: Any) -> None:
        """Runs the kernel's body, or a helper's. What is not `given` is the caller's argument."""
        record = next((each for each in self._record.helpers if each.name == helper), self._record)
        arguments = {**self.arguments, **({"variant": None} if helper else {}), **given}
        inputs = [arguments.get(spec.name) for spec in record.inputs]
        is_whole = record.pattern != "reduce" and not record.scatters
        request = self._request._replace(
            inputs=tuple(_described(inputs)),
            settings={"dim": None, "keepdim": False, "acc": None, "dtype": None, **arguments},
            outs=tuple(_described(results)),  # type: ignore[arg-type]
            dtype=T,
            shape=results[0].shape if is_whole else None,
        )
        part = PATTERNS[record.pattern].plan(record, request)

        slots = [_slot(each) for each in (*inputs, *results)]
        slots += map(self._workspace, part.workspaces)
        for number, (position, fit, others) in enumerate(part.fitters):
            if isinstance(slot := slots[position], Constant):
                slots[position] = Constant(fit(slot.value))
            elif isinstance(slot, int):
                moved = tuple(inputs[other].position for other in others)  # type: ignore[union-attr]
                self._fitters[slot, number] = Fitter(slot, fit, moved)
        self._launches += [
            self._own(launch.renumbered(slots.__getitem__)) for launch in part.launches
        ]
        if not helper and not self._flops:
            self._variant = part.variant
        self._flops += part.flops

    def plan(self) -> Plan:
        return Plan(
            self._variant,
            tuple(self._results),
            tuple(self._launches),
            tuple(self._workspaces),
            tuple(self._fitters.values()),
            self._flops,
            frozenset(self._in_place),
            self.assemble,
        )

    def _workspace(self, size: int) -> int:
        self._workspaces.append(size)
        return len(self._request.inputs) + self._record.result_count + len(self._workspaces) - 1

    def _own(self, launch: Launch) -> Launch:
        """A helper's errors carry the name that the caller knows."""
        name = self._record.name
        slots = (s._replace(kernel=name) if isinstance(s, Alarm) else s for s in launch.slots)
        return launch._replace(slots=tuple(slots))


def _by_name(record: Record, request: Request) -> dict[str, Any]:
    given = [
        Window.of(position, each) if isinstance(each, View) else each and Scalar(position, each)
        for position, each in enumerate(request.inputs)
    ]
    arguments = dict(request.settings)
    bundled = len(given) - len(record.arguments) + 1
    for name in record.arguments:
        if name[0] != "*":
            arguments[name] = given.pop(0)
            continue
        arrays, given = given[:bundled], given[bundled:]
        if not all(isinstance(array, Window) for array in arrays):
            raise ArgumentTypeError(f"{name[1:]} must hold only arrays")
        arguments[name[1:]] = Bundle(tuple(arrays), arguments[name[1:]])  # type: ignore[arg-type]
    return arguments


def _described(values: Any) -> list[Argument]:
    described: list[Argument] = []
    for value, following in zip(values, [*values[1:], None], strict=False):
        if isinstance(value, Window):
            has_partner = following == value._replace(offset=value.offset + 1)
            described.append(value.view._replace(has_partner=has_partner))
        elif isinstance(value, Scalar):
            described.append(value.number)
        else:
            described.append(INSPECTORS[type(value)](value)[0])  # type: ignore[arg-type]
    return described


def _slot(value: Given | float | None) -> Slot:
    if isinstance(value, Window):
        return value.slot
    return value.position if isinstance(value, Scalar) else Constant(0 if value is None else value)
