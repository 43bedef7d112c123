"""The axes of a contract kernel: which inputs name them, and where each gets its size from."""

from __future__ import annotations

from functools import cached_property

from kernloom.generator.documents import KeyPath, Report
from kernloom.generator.models import KernelSpec
from kernloom.runtime.errors import suggest
from kernloom.runtime.patterns.contract.expressions import (
    EXTENT,
    ExpressionError,
    Uses,
    names,
    uses,
)


class Axes:
    """Of a spec whose expressions are valid."""

    def __init__(self, spec: KernelSpec) -> None:
        self._spec, self.output = spec, spec.output or []
        self.required = {name: each for name, each in spec.inputs.items() if not each.optional}
        self.projections = [
            self.uses(text) for each in self.required.values() for text in each.projections
        ]
        self.projected = {axis for each in self.projections for axis in each.axes}

    def uses(self, text: str) -> Uses:
        return uses(text, (*self._spec.geometry, EXTENT))

    def plain(self, is_folded: bool = False) -> list[str]:
        """Those that are a whole dimension of a required input, or of one that is folded."""
        inputs = (
            each for name, each in self.required.items() if self._spec.varies(name) >= is_folded
        )
        return [axis for each in inputs for axis in each.axes or () if axis.isidentifier()]

    @cached_property
    def named(self) -> list[str]:
        return list(dict.fromkeys([*self.plain(), *sorted(self.projected)]))

    @cached_property
    def divided(self) -> dict[str, frozenset[str]]:
        """For each axis under a //, all that are under the first such."""
        return {axis: each.divided for each in self.projections[::-1] for axis in each.divided}

    @cached_property
    def computed(self) -> dict[str, str]:
        """An input that is not folded may be broadcast, so it gives no projected axis a size."""
        given = {*self.plain(is_folded=True), *self._spec.sizes}
        fitted = [axis for axis in self.output if axis in self.projected - given]
        return self._spec.sizes | dict.fromkeys(fitted, "")


def check(spec: KernelSpec, report: Report) -> None:
    if _check_keys(spec, report) and _check_expressions(spec, report):
        axes = Axes(spec)
        _check_output(spec, axes, report)
        _check_sizes(spec, axes, report)


def _check_keys(spec: KernelSpec, report: Report) -> bool:
    """Whether there are axes to check."""
    for name, each in spec.inputs.items():
        if each.boundary and not each.projections:
            message = "only an input with a projection has a boundary"
            report(("inputs", name, "boundary"), message, "remove it")
        if each.optional and each.projections:
            report(("inputs", name), "an input with a projection cannot be optional", "require it")
    for key in ("geometry", "sizes"):
        if getattr(spec, key) and not spec.directions:
            report((key,), "no input has a projection", "write one, as in `x: [i * stride + r]`")

    axes = {name: each.axes for name, each in spec.inputs.items()}
    if spec.pattern != "contract":
        paths = [("inputs", name) for name, each in axes.items() if each is not None]
        for path in [*paths, *[("output",)] * (spec.output is not None)]:
            report(path, f"a {spec.pattern} kernel has no axes", "use `pattern: contract`")
        return False
    for name in (name for name, each in axes.items() if each is None):
        report(("inputs", name), "it needs its axes", f"write `{name}: [m, k]`, or `[]` for none")
    if spec.output is None:
        report(
            ("pattern",), "a contract kernel needs an `output`", "list its axes: `output: [m, n]`"
        )
    return spec.output is not None and None not in axes.values()


def _expressions(spec: KernelSpec) -> dict[KeyPath, str]:
    found: dict[KeyPath, str] = {("sizes", axis): text for axis, text in spec.sizes.items()}
    for name, each in spec.inputs.items():
        for position, text in enumerate(each.axes or ()):
            if not text.isidentifier():
                found["inputs", name, "axes", position] = text
    return found


def _check_expressions(spec: KernelSpec, report: Report) -> bool:
    """Whether they are all valid."""
    plain = {axis for each in spec.inputs.values() for axis in each.axes or ()}
    plain |= {*(spec.output or ()), *spec.sizes}
    numbers, is_valid = [*spec.geometry, EXTENT], True
    for name in plain.intersection(numbers) if spec.directions else ():
        report(("inputs",), f"'{name}' is both an axis and a number", "rename the axis")
    if EXTENT in spec.geometry:
        report(("geometry", EXTENT), f"'{EXTENT}' is the input's own size", "rename it")
    for path, text in _expressions(spec).items():
        try:
            # First as if every name were a number, or a misspelt one would be taken for an axis.
            sized = uses(text, names(text)).sized
            if unknown := sorted((names(text).difference(numbers) | sized) - plain):
                known = [*filter(str.isidentifier, sorted(plain)), *numbers]
                hint = f"give an axis a size in `sizes`, or {suggest(unknown[0], known)}"
                raise ExpressionError(f"unknown name '{unknown[0][:40]}'", hint)
            found = uses(text, numbers)
            if found.axes and path[0] == "sizes":
                raise ExpressionError("a size cannot vary", f"write `size({min(found.axes)})`")
            if not found.axes and path[0] == "inputs":
                raise ExpressionError(f"{text[:40]!r} has no axis", "name the dimension, as in `k`")
        except ExpressionError as error:
            report(path, *error.args)
            is_valid = False
    return is_valid


def _check_output(spec: KernelSpec, axes: Axes, report: Report) -> None:
    for position, axis in enumerate(axes.output):
        if axis in axes.output[:position]:
            report(("output", position), f"the axis '{axis}' is listed twice", "keep one")
        elif axis not in axes.named:
            message = f"no required input has the axis '{axis}'"
            report(("output", position), message, suggest(axis, axes.named))
    if set(axes.named) <= set(axes.output) and not spec.directions:
        report(("output",), "no axis is left to fold", "leave one out, or use `pattern: map`")


def _check_sizes(spec: KernelSpec, axes: Axes, report: Report) -> None:
    """Each needs only those before it."""
    known = set(axes.plain()) - set(axes.computed)
    for axis, text in axes.computed.items():
        if axis not in axes.projected or axis in axes.plain(is_folded=True):
            message = f"only an axis of projections alone has a size of its own, not '{axis}'"
            report(("sizes", axis), message, "remove it")
        else:
            used = axes.uses(text) if text else next(p for p in axes.projections if axis in p.axes)
            if missing := sorted(((used.axes - {axis}) | used.sized) - known):
                message = f"the size of '{axis}' needs that of '{missing[0]}'"
                path = ("sizes", axis) if text else ("output",)
                report(path, message, f"give it first: `sizes: {{{missing[0]}: ...}}`")
        known.add(axis)
    for used in axes.projections:
        for axis in sorted((used.axes | used.sized) - known):
            report(("inputs",), f"the axis '{axis}' has no size", "give it one in `sizes`")
