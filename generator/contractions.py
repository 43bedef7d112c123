"""What the runtime is told of a contract kernel: its axes, and the semiring of its body."""

from __future__ import annotations

from kernloom.generator.axes import Axes
from kernloom.generator.body.graph import Body, Node, Op, reachable
from kernloom.generator.body.primitives import Fold, Primitive
from kernloom.generator.models import KernelSpec
from kernloom.runtime.dtypes import Category
from kernloom.runtime.records import Contraction

# The folds whose state is a single number, and the monoid of each.
_MONOIDS = {"Sum": "sum", "Mean": "sum", "Prod": "prod", "Max": "max", "Min": "min"}
_BRANCHING = ("//", "%", "**", "pow", "fmod", "trunc_divide")


def describe(spec: KernelSpec, body: Body) -> Contraction:
    inputs = [
        tuple(spec.inputs[name].axes or ()) if name in spec.inputs else () for name in body.inputs
    ]
    plain = Contraction(
        tuple(inputs),
        tuple(spec.output or ()),
        weight=_weight(body),
        boundaries={
            position: each.boundary or "zero"
            for position, each in enumerate(spec.inputs.values())
            if each.projections
        },
        geometry=tuple(spec.geometry),
        sizes=Axes(spec).computed,
    )
    (fold, *others), *later_passes = body.passes
    assert isinstance(fold.op, Fold)
    monoid, term = _MONOIDS.get(fold.op.monoid.partition("<")[0]), fold.args[0]
    read = reachable([term])
    arrays = [node for node in read if node.op is Op.INPUT and node.value in spec.inputs]
    if (
        others
        or later_passes
        or len(body.operands) > len(body.inputs)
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


def _weight(body: Body) -> int:
    terms = reachable(fold.args[0] for folds in body.passes for fold in folds)
    total = 0
    for op in (node.op for node in terms):
        if isinstance(op, Primitive):
            is_function = op.lifts_to is Category.FLOAT and not op.symbol
            total += 60 if op.name in _BRANCHING else 10 if is_function else 1
        total += 10 * (op is Op.CALL)
    return max(total, 1)


def _unpromoted(node: Node) -> Node:
    return node.args[0] if node.op is Op.PROMOTE else node
