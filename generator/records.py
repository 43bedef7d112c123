"""Works out the record that tells the runtime about a kernel."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from kernloom.generator import attention, contractions, tables, variants
from kernloom.generator.body.graph import Body, Node, Op, reachable
from kernloom.generator.body.primitives import Fold, Primitive
from kernloom.generator.kernels import Kernel
from kernloom.generator.literals import Code, literal
from kernloom.generator.models import Bounded
from kernloom.generator.parameters import parameters
from kernloom.generator.selection import SelectedFamily, SelectedKernel
from kernloom.runtime import rules
from kernloom.runtime.dtypes import DTYPES, F32, F64, I64
from kernloom.runtime.records import Case, Demand, Derived, Folds, Input, Option, Recipe, Ruled

_WORD_BYTES = 8
_KINDS = {op: op.name.lower() for op in (Op.COORDINATE, Op.SIZE, Op.PHASE, Op.SCORE, Op.DRAW)}


def public_operands(kernel: Kernel) -> list[str]:
    """The arguments that are read at run time."""
    if not kernel.spec.rule:
        return [*(each.name for each in _own_inputs(kernel)), *kernel.body.inputs]
    listed = parameters(kernel.spec, kernel.body)
    return ["*" * each.is_bundle + each.name for each in listed if each.is_operand]


def public_settings(kernel: Kernel) -> list[str]:
    listed = parameters(kernel.spec, kernel.body)
    own = [each.name for each in listed if each.is_bundle or not each.is_operand]
    rule = rules.find(kernel.spec.rule)
    return ["variant", *own, *["out"] * bool(rule and rule.returns)]  # a Quantized's layout


def result_count(kernel: Kernel) -> int:
    rule = rules.find(kernel.spec.rule)
    return (rule and rule.results) or len(kernel.body.results) + (kernel.spec.pattern == "top")


def record(selected: SelectedKernel) -> dict[str, Any]:
    """The fields that differ from their defaults, but for the name and the family."""
    kernel, spec, body = selected.kernel, selected.kernel.spec, selected.kernel.body
    inputs, is_map = [_input(kernel, name) for name in body.inputs], spec.pattern == "map"
    mixes_integers = sum(each.type is None for each in inputs) > 1 and not all(
        DTYPES[name].is_float for name in selected.dtypes
    )
    settings, is_attention = public_settings(kernel), spec.pattern == "attention"
    fields = {
        "results": [node.type for node in body.results],
        "dtypes": selected.dtypes,
        "variants": selected.variants,
        "operations": max(1, sum(_is_per_element(node) for node in body.nodes)),
        "settings": settings != ["variant"] and settings,
        "options": [
            Option(name, tuple(option.choices) if option.choices else None)
            for name, option in spec.options.items()
        ],
        "derived": [_derived(body, node) for node in body.operands[len(inputs) :]],
        "scatters": {
            number: _derived(body, node)
            for number, node in enumerate(body.results)
            if node.op is Op.SCATTER
        },
        "assertions": list(body.assertions.values()),
        "demands": _demands(body),
        "ruled": spec.rule
        and Ruled(spec.rule, tuple(public_operands(kernel)), result_count(kernel)),
        "helpers": [Code(f"_{each.name}_record") for each in kernel.helpers],
        "only_moves": is_map
        and body.only_moves
        and all("T" not in each.type.bases for each in inputs if each.type),
        "hoists": (is_map or is_attention) and bool(body.common),
        "relaxed": kernel.relaxed,
        "may_widen": mixes_integers and is_map and body.ignores_integer_width,
        "precision": spec.folds and {dtype: kernel.precision[dtype] for dtype in selected.dtypes},
        "folds": spec.folds and _folds(body),
        "contraction": spec.pattern == "contract" and contractions.describe(spec, body),
        "scoring": is_attention and attention.describe(spec, body),
        "recipes": spec.pattern == "contract" and _recipes(selected),
        "functions": {
            name: [node.type for node in body.nodes if node.op is Op.CALL and node.value == name]
            for name in spec.functions
        },
        "cases": [
            Case({name: tuple(shape) for name, shape in case.shapes.items()}, case.settings)
            for case in spec.cases
        ],
        "left_out": selected.left_out,
    }
    present = {name: value for name, value in fields.items() if value}
    return {"pattern": spec.pattern, "inputs": _own_inputs(kernel) + inputs, **present}


def _own_inputs(kernel: Kernel) -> list[Input]:
    """The pattern's."""
    return attention.own_inputs(kernel.spec) if kernel.spec.pattern == "attention" else []


def shared_recipes(family: SelectedFamily) -> dict[str, Recipe]:
    """Those of the table that the family's kernels use. Its module states them once."""
    every = (*family.helpers, *family.kernels)
    kernels = [each for each in every if each.kernel.spec.pattern == "contract"]
    names = {name for selected in kernels for name in selected.variants}
    return {
        name: variants.recipe(each) for name, each in tables.variants().items() if name in names
    }


def _recipes(selected: SelectedKernel) -> Code:
    declared = selected.kernel.spec.variants.items()
    own = {name: variants.recipe(each) for name, each in declared if each.is_composed}
    is_shared = not tables.variants().keys().isdisjoint(selected.variants)
    return Code(" | ".join(["_recipes"] * is_shared + [literal(own)] * bool(own)))


def _input(kernel: Kernel, name: str) -> Input:
    spec, body, node = kernel.spec, kernel.body, kernel.body.inputs[name]
    if param := spec.params.get(name):
        return Input(name, node.type, param.default is None, is_param=True, bounds=_bounds(param))
    if not (each := spec.operands.get(name)):
        return Input(name, node.type, is_param=True, is_loose=True)  # the seed or the offset
    return Input(
        name,
        node.type if each.dtype else None,
        each.optional,
        only_compared=body.only_compares(name),
        is_loose=each.is_loose,
        per_row=each.per_row,
        only_indexed=body.indexes(name) and node not in body.nodes,
        bounds=_bounds(each),
    )


def _bounds(spec: Bounded) -> tuple[float | str | None, float | str | None] | None:
    return None if spec.min is None and spec.max is None else (spec.min, spec.max)


def _derived(body: Body, node: Node) -> Derived:
    if node.op is Op.GEOMETRY:
        return Derived("geometry", node.value[1], name=node.value[0])
    if node.op in _KINDS and isinstance(node.value, str):
        return Derived(_KINDS[node.op], None, name=node.value)
    if node.op in _KINDS:
        return Derived(_KINDS[node.op], node.value)
    depends = tuple(body.slots_under(node.args[node.op is Op.SCATTER :]))
    return Derived("indexed", list(body.inputs).index(node.value), depends)


def _demands(body: Body) -> list[Demand]:
    """The builder has checked these for the kernel's own dtypes, but a call can choose others."""
    found = []
    for node in body.nodes:
        if isinstance(node.op, Primitive) and node.op.refuses_floats:
            found.append(Demand(node.type, node.op.name))
        elif node.op is Op.CONVERT and node.value[0] == "from_bits":
            found.append(Demand(node.args[0].type, "from_bits"))
        elif node.op is Op.LITERAL and not (body.is_float(node.type) or 0 <= node.value < 128):
            found.append(Demand(node.type, node.value))
    return [each for each in dict.fromkeys(found) if any(b[0] in "A?" for b in each.type.bases)]


def _is_per_element(node: Node) -> bool:
    return isinstance(node.op, Fold) or (isinstance(node.op, Primitive) and node.varies)


def _mask(slots: Iterable[int]) -> int:
    return sum(1 << slot for slot in slots)


def _folds(body: Body) -> Folds:
    passes = [
        [(node.op, node) for node in nodes if isinstance(node.op, Fold)] for nodes in body.passes
    ]
    every = [each for folds in passes for each in folds]
    spread = [node for node in body.results if node.varies]
    finished = [*(node for node in body.results if not node.varies), *body.common]
    under_whole_rows = reachable(node for node in body.results if not node.varies)
    state_words = max(sum(fold.state_words for fold, _ in folds) for folds in passes)
    carried_words = (
        1 + len(every) if len(passes) > 1 or spread else 0
    )  # the count, and every result

    def is_narrow(fold: Fold, node: Node) -> bool:
        options = {base: F64 for base in node.value.bases if base.startswith("?")}
        element = node.value.resolve({"T": F32, "A": F32, "I": I64, **options})
        return element is F32 and not fold.gives_index

    all_narrow = all(is_narrow(*each) for each in every)
    return Folds(
        len(passes),
        _WORD_BYTES * max(state_words, carried_words),
        any(fold.gives_index for fold, _ in every),
        any(fold.needs_elements for fold, node in every if node in under_whole_rows),
        in_terms=_mask(body.slots_under(node.args[0] for _, node in every)),
        in_finish=_mask(body.slots_under(finished)),
        in_spread=_mask(body.slots_under(spread, body.common)),
        spread=_mask(n for n, node in enumerate(body.results, len(body.operands)) if node.varies),
        narrow_bytes=4 * sum(fold.state_words for fold, _ in every) if spread and all_narrow else 0,
        repeats=any(fold.repeats for fold, _ in every),
    )
