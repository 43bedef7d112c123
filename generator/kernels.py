"""Checks the parts of one kernel's spec against each other, and parses its body."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

from kernloom.generator import attention, axes, tables, variants
from kernloom.generator.body import parser
from kernloom.generator.body.builder import Builder
from kernloom.generator.body.calls import Library, param_type
from kernloom.generator.body.graph import Body, BodyError, Op
from kernloom.generator.documents import Document, KeyPath, Report
from kernloom.generator.models import MAX_OPERANDS, KernelSpec
from kernloom.generator.names import DTYPE_GROUPS, RELAXED_F32
from kernloom.generator.parameters import pattern_parameters
from kernloom.runtime.dtypes import DTYPES, SPELLINGS
from kernloom.runtime.errors import KernloomError, suggest
from kernloom.runtime.layout import broadcast
from kernloom.runtime.patterns.attention_names import CORNERS, OWN_INPUTS
from kernloom.runtime.patterns.inputs import folded_dimensions
from kernloom.runtime.records import Precision

MAX_FOLDS = 8  # their states must fit in registers and shared memory
_OF_REDUCTIONS = ("dim", "keepdim", "acc")


@dataclass(frozen=True)
class Kernel:
    name: str
    spec: KernelSpec
    precision: Mapping[str, Precision]  # for each of its dtypes
    relaxed: bool
    body: Body
    helpers: Sequence[Kernel] = ()

    @property
    def dtypes(self) -> list[str]:
        return list(self.precision)


def check_kernel(
    name: str,
    spec: KernelSpec,
    family_dtypes: Sequence[str],
    library: Library,
    document: Document,
) -> Kernel | None:
    """None once a problem is in `document`. Without `family_dtypes`, no check needs them."""

    def report(path: KeyPath, message: str, suggestion: str) -> None:
        document.report(("kernels", name, *path), message, suggestion)

    if not (spec.rule or spec.private) and all(each.per_row for each in spec.inputs.values()):
        report(("inputs",), "it is empty, or has only inputs per row", "name an array, as in [x]")
        return None
    before = len(document.problems)
    (attention if spec.pattern == "attention" else axes).check(spec, report)
    if len(document.problems) > before:
        return None
    words = _dtype_words(spec, family_dtypes, report) if family_dtypes else []
    precision = _precision(spec, words, report) if words else {}
    if spec.pattern == "attention":
        attention.check_dtypes(spec, precision, report)
    accumulators = {dtype: row.accumulator for dtype, row in precision.items()}
    body = None
    try:
        body = parser.parse(name, spec, accumulators, library)
        _check_body(spec, body)
    except BodyError as error:
        document.report(("kernels", name, "body"), error.message, error.suggestion, error.line)
    settings = [each.name for each in pattern_parameters(spec, body)]
    _check_arguments(spec, settings, accumulators, report)
    variants.check(spec, report)
    if not spec.rule:
        _check_cases(spec, settings, report)
    if body is None or len(document.problems) > before:
        return None
    return Kernel(name, spec, precision, RELAXED_F32 in words, body)


def _expand(words: Iterable[str]) -> list[str]:
    return [name for word in words for name in DTYPE_GROUPS.get(word, [word])]


def _stored(word: str) -> str:
    return tables.precision()[word].input


def _dtype_words(spec: KernelSpec, family_dtypes: Sequence[str], report: Report) -> list[str]:
    """The kernel's dtypes, with groups expanded and flex32 kept."""
    offered = _expand(family_dtypes)
    if spec.dtypes is None:
        return offered
    stored = {_stored(word) for word in offered}
    words = []
    for position, word in enumerate(spec.dtypes):
        if word in DTYPE_GROUPS:
            members = [each for each in offered if _stored(each) in DTYPE_GROUPS[word]]
        else:
            members = [word] * (_stored(word) in stored)
        if not members:
            report(
                ("dtypes", position),
                f"the family does not have {word}",
                "add it to the family's `dtypes`",
            )
        words += members
    return words


def _precision(spec: KernelSpec, words: Sequence[str], report: Report) -> dict[str, Precision]:
    rows = {_stored(word): tables.precision()[word] for word in words}
    precision = {
        name: Precision(rows[name].accumulator or name, rows[name].vector)
        for name in DTYPES
        if name in rows
    }
    for position, row in enumerate(spec.precision):
        path = ("precision", position)
        if not spec.folds:
            report(path, "only reductions have a precision", "remove it")
        elif row.input not in precision:
            report(
                (*path, "input"),
                f"the kernel does not take {row.input}",
                suggest(row.input, precision),
            )
        elif any(earlier.input == row.input for earlier in spec.precision[:position]):
            report((*path, "input"), f"{row.input} already has a row", "keep one")
        elif row.accumulator == "bool":
            report((*path, "accumulator"), "bool cannot accumulate", "use an integer or a float")
        else:
            precision[row.input] = Precision(
                row.accumulator or precision[row.input].accumulator, row.vector
            )
    return precision


def _check_arguments(
    spec: KernelSpec, settings: Sequence[str], accumulators: Mapping[str, str], report: Report
) -> None:
    owners = dict.fromkeys(settings, f"an argument of every {spec.pattern} kernel")
    for section in ("inputs", "geometry", "params", "options", "functions"):
        for name in getattr(spec, section):
            if name in owners:
                report((section, name), f"'{name}' is already {owners[name]}", "rename it")
            owners[name] = f"in `{section}`"
    for section in ("options", "functions") if spec.pattern == "contract" else ():
        for name in (name for name in getattr(spec, section) if name in _OF_REDUCTIONS):
            message = f"'{name}' is a setting of the reduction that a contraction may run as"
            report((section, name), message, "rename it")

    optional = [each.optional for each in spec.inputs.values()]
    if not spec.rule and (optional != sorted(optional) or optional[:1] == [True]):
        report(
            ("inputs",), "optional inputs must follow a required one, and come last", "reorder them"
        )
    if spec.dim is not None and "dim" not in settings:
        report(("dim",), "the kernel has no `dim`", "remove it")
    for name, each in spec.inputs.items():
        if each.per_row and spec.pattern not in ("reduce", "row"):
            report(("inputs", name), f"a {spec.pattern} kernel has no rows", "remove `per_row`")
    numbers = {**spec.operands, **spec.params}
    for name, bounded in numbers.items():
        for key, bound in (("min", bounded.min), ("max", bounded.max)):
            if isinstance(bound, str) and bound not in numbers:
                path = ("inputs" if name in spec.inputs else "params", name, key)
                report(path, f"there is no input or param {bound[:40]!r}", suggest(bound, numbers))

    build = Builder(accumulators)
    for name, param in spec.params.items():
        try:
            if param.default is not None:
                build.check_fits(build.literal(param.default).value, param_type(build, param))
        except BodyError as error:
            report(
                ("params", name),
                error.message,
                "give it a dtype that holds it: {default: ..., dtype: ...}",
            )


def _check_cases(spec: KernelSpec, settings: Sequence[str], report: Report) -> None:
    dtypes = list(SPELLINGS)
    choices: dict[str, Sequence[object]] = {
        "variant": list(variants.of(spec)),
        **(
            {"keepdim": [False, True], "acc": dtypes, "dtype": dtypes}
            if spec.pattern == "reduce"
            else {"largest": [False, True]}
            if spec.pattern == "top"
            else {"tf32": [False, True], "dtype": dtypes}
            if spec.pattern == "contract"
            else {"causal": [False, True, *CORNERS], "return_lse": [False, True]}
            if spec.pattern == "attention"
            else {}
        ),
        **{name: option.choices or dtypes for name, option in spec.options.items()},
    }
    for position, case in enumerate(spec.cases):
        path = ("cases", position)
        for name in case.shapes:
            if name not in (*spec.inputs, *OWN_INPUTS[3:] * (spec.pattern == "attention")):
                report(
                    (*path, "shapes", name),
                    f"there is no input {name[:40]!r}",
                    suggest(name, spec.inputs),
                )
        for name, value in case.settings.items():
            if name not in (*settings, "variant", *spec.options, *spec.geometry):
                report(
                    (*path, "settings", name),
                    f"there is no setting {name[:40]!r}",
                    suggest(name, choices),
                )
            elif name in choices and value not in choices[name]:
                report(
                    (*path, "settings", name),
                    f"{value!r} is not offered",
                    suggest(value, map(str, choices[name])),
                )
        try:
            # What has its own size along `dim` is checked when the case is planned.
            is_plain = "[" not in spec.body and not any(
                each.per_row or each.axes for each in spec.inputs.values()
            )
            is_plain &= spec.pattern != "attention"
            shapes = {name: tuple(shape) for name, shape in case.shapes.items()}
            shape = broadcast(shapes) if is_plain else max(shapes.values(), key=len, default=())
            dim = case.settings.get("dim") if "dim" in settings else None
            folded_dimensions(tuple(dim) if isinstance(dim, list) else dim, len(shape))
        except KernloomError as error:
            report(path, str(error), "correct the case")
        else:
            if not case.shapes or prod(shape) >= 2**38:
                report(
                    (*path, "shapes"),
                    "a case needs a shape, of fewer than 2^38 elements",
                    "correct the case",
                )


def _check_body(spec: KernelSpec, body: Body) -> None:
    # An index or an assertion takes further slots.
    dearer = sum(node.op in (Op.LOOKUP, Op.SCATTER) for node in body.nodes)
    if len(body.operands) + len(body.results) + 2 * len(body.assertions) + dearer > MAX_OPERANDS:
        raise BodyError(
            f"there are more than {MAX_OPERANDS} inputs, params and results", "split the kernel"
        )
    if any(arg.op is Op.SCATTER for node in body.nodes for arg in node.args):
        raise BodyError(
            "an input that was assigned into can only be returned", "use it before the assignment"
        )
    if body.assertions and spec.pattern != "map":
        raise BodyError("only a map kernel can `assert`", "give NaN with `where` instead")
    if spec.pattern == "top" and len(body.results) != 1:
        raise BodyError("a top kernel gives one value, by which it ranks", "return only that")
    if spec.pattern == "contract" and (dearer or body.draws):
        raise BodyError(
            "a contract kernel has no subscripts or random numbers", "pass an array that holds them"
        )
    if spec.pattern == "attention":
        attention.check_body(body)
    if not spec.folds:
        return
    folds = sum(map(len, body.passes))
    if not 1 <= folds <= MAX_FOLDS:
        instead = "with max(x) for just one element" if spec.directions else "use `pattern: map`"
        hint = "split the kernel" if folds else f"fold with sum, mean, max, ..., or {instead}"
        raise BodyError(
            f"a {spec.pattern} kernel has 1 to {MAX_FOLDS} folds, and this has {folds}", hint
        )
    outside = [body.operands[slot] for slot in body.slots_under(body.results)]
    if spec.pattern != "row" and (node := next((each for each in outside if each.varies), None)):
        axis = node.value if isinstance(node.value, str) else ""
        calls: dict[object, str] = {
            Op.INPUT: axis,
            Op.COORDINATE: f"index({axis})",
            Op.PHASE: f"phase({axis})",
        }
        name = calls.get(node.op, "random_bits()")
        if node.op is Op.INPUT and spec.inputs[name].projections:
            hint = "an input with a projection is read only within one"
        else:
            instead = (
                "use `pattern: row`" if spec.pattern == "reduce" else "add its axes to `output`"
            )
            hint = f"fold it, as in sum({name}), or {instead}"
        raise BodyError(f"the result uses `{name}` outside a fold", hint)
