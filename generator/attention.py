"""The checks of an attention kernel's spec, and what the runtime is told of its body."""

from __future__ import annotations

from collections.abc import Iterable

from kernloom.generator.body.graph import Body, BodyError, Node, Op
from kernloom.generator.body.primitives import OPERATORS, WHERE
from kernloom.generator.documents import Report
from kernloom.generator.models import InputSpec, KernelSpec
from kernloom.runtime.dtypes import TypeTerm
from kernloom.runtime.errors import suggest
from kernloom.runtime.patterns.attention_names import AXES, DTYPES, OWN_INPUTS
from kernloom.runtime.records import Input, Scoring


def check(spec: KernelSpec, report: Report) -> None:
    if len(spec.inputs) < 3:
        message = "an attention kernel starts with its queries, keys and values"
        report(("inputs",), message, "write [q, k, v]")
    for name in list(spec.inputs)[:3]:
        if spec.inputs[name] != InputSpec.model_validate({}):
            report(("inputs", name), "queries, keys and values take no settings", "only name it")
    for name, each in spec.operands.items():
        for position, axis in enumerate(each.axes or ()):
            path = ("inputs", name, "axes", position)
            if axis not in AXES:
                report(path, f"the scores have no axis {axis[:40]!r}", suggest(axis, AXES))
            elif axis in (each.axes or ())[:position]:
                report(path, f"the axis '{axis}' is listed twice", "keep one")
        if each.boundary:
            report(("inputs", name, "boundary"), "only a projection has a boundary", "remove it")
    for key in ("output", "geometry", "sizes", "results"):
        if getattr(spec, key):
            report((key,), f"an attention kernel has no `{key}`", "remove it")
    for section in ("inputs", "params", "options", "functions"):
        if "score" in getattr(spec, section):
            report((section, "score"), "'score' is what the body is given", "rename it")


def check_dtypes(spec: KernelSpec, dtypes: Iterable[str], report: Report) -> None:
    if others := [name for name in dtypes if name not in DTYPES]:
        message = f"an attention kernel cannot take {others[0]}"
        hint = f"narrow it with `dtypes: [{', '.join(DTYPES)}]`"
        report(("dtypes" if spec.dtypes else "pattern",), message, hint)


def check_body(body: Body) -> None:
    if len(body.results) != 1:
        raise BodyError("an attention kernel gives one value, the new score", "return only that")
    if any(node.op in (Op.LOOKUP, Op.SCATTER, Op.DRAW) for node in body.nodes):
        raise BodyError(
            "an attention kernel has no subscripts or random numbers",
            "pass an array that holds them",
        )


def own_inputs(spec: KernelSpec) -> list[Input]:
    """Those of the record that the body does not see."""
    mask, lengths = OWN_INPUTS[3:]
    return [
        *map(Input, list(spec.inputs)[:3]),
        Input(mask, optional=True),
        Input(lengths, TypeTerm(("i64",)), optional=True, is_loose=True),
    ]


def describe(spec: KernelSpec, body: Body) -> Scoring:
    listed = (spec.inputs[name].axes if name in spec.inputs else None for name in body.inputs)
    axes = tuple(None if each is None else tuple(each) for each in listed)
    return Scoring(axes, _idle_without(body.results[0]))


def _idle_without(node: Node) -> tuple[str, ...] | None:
    """Follows the branches that a call takes if it has no optional inputs."""
    absent = []
    while node.op is WHERE:
        condition, yes, no = node.args
        if condition.op is OPERATORS["not"]:
            condition, no = condition.args[0], yes
        if condition.op is not Op.PRESENT:
            return None
        absent.append(condition.value)
        node = no
    return tuple(absent) if node.op is Op.SCORE else None
