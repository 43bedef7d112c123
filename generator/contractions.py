"""The axes of a contract kernel, and the semiring that its body is read as."""

from __future__ import annotations

from kernloom.generator.body.graph import Body, Node, Op, reachable
from kernloom.generator.body.primitives import Fold, Primitive
from kernloom.generator.documents import Report
from kernloom.generator.models import KernelSpec
from kernloom.runtime.errors import suggest
from kernloom.runtime.records import Contraction

# The folds whose state is a single number, and the monoid of each.
_MONOIDS = {"Sum": "sum", "Mean": "sum", "Prod": "prod", "Max": "max", "Min": "min"}


def check_axes(spec: KernelSpec, report: Report) -> None:
    axes = {name: each.axes for name, each in spec.inputs.items()}
    if spec.pattern != "contract":
        paths = [("inputs", name) for name, each in axes.items() if each is not None]
        for path in [*paths, *[("output",)] * (spec.output is not None)]:
            report(path, f"a {spec.pattern} kernel has no axes", "use `pattern: contract`")
        return

    for name in (name for name, each in axes.items() if each is None):
        report(("inputs", name), "it needs its axes", f"write `{name}: [m, k]`, or `[]` for none")
    if spec.output is None:
        report(
            ("pattern",), "a contract kernel needs an `output`", "list its axes: `output: [m, n]`"
        )
    if spec.output is None or None in axes.values():
        return
    required = [
        axis for each in spec.inputs.values() if not each.optional for axis in each.axes or ()
    ]
    for position, axis in enumerate(spec.output):
        if axis in spec.output[:position]:
            report(("output", position), f"the axis '{axis}' is listed twice", "keep one")
        elif axis not in required:
            report(
                ("output", position),
                f"no required input has the axis '{axis}'",
                suggest(axis, dict.fromkeys(required)),
            )
    if set(required) <= set(spec.output):
        report(("output",), "no axis is left to fold", "leave one out, or use `pattern: map`")


def describe(spec: KernelSpec, body: Body) -> Contraction:
    inputs = [
        tuple(spec.inputs[name].axes or ()) if name in spec.inputs else () for name in body.inputs
    ]
    plain = Contraction(tuple(inputs), tuple(spec.output or ()))
    (fold, *others), *later_passes = body.passes
    assert isinstance(fold.op, Fold)
    monoid, term = _MONOIDS.get(fold.op.monoid.partition("<")[0]), fold.args[0]
    read = reachable([term])
    arrays = [node for node in read if node.op is Op.INPUT and node.value in spec.inputs]
    if (
        others
        or later_passes
        or not monoid
        or [node.varies for node in arrays] != [True, True]
        or any(node.op is Op.COUNT for node in read)
    ):
        return plain

    is_plain = isinstance(term.op, Primitive) and {*map(_unpromoted, term.args)} == {*arrays}
    operator = term.op.name if is_plain and term.op.name in ("*", "+") else ""
    left, right = (list(body.inputs).index(node.value) for node in arrays)
    state = fold.type if fold.op.name == "mean" else fold.value
    return plain._replace(pair=(left, right), monoid=monoid, operator=operator, state=state)


def _unpromoted(node: Node) -> Node:
    return node.args[0] if node.op is Op.PROMOTE else node
