"""A kernel's Python parameters: its spec's, its pattern's, and its rule's."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernloom.generator.body.calls import positional_names
from kernloom.generator.body.graph import Body
from kernloom.generator.literals import literal
from kernloom.generator.models import KernelSpec, OptionSpec
from kernloom.runtime import rules
from kernloom.runtime.intake import QUANTIZED, WEIGHTS

_EITHER = "_rt.Array | _rt.Number"
_BUNDLES = {QUANTIZED: "_rt.Quantized", WEIGHTS: "_rt.Array | _rt.Quantized"}
_LIST = "_rt.Sequence[_rt.Array]"

# How a wrapper spells a rule's annotations. A spec may shadow any built-in name.
_SPELLINGS = {
    "Window": "_rt.Array",
    "Given": _EITHER,
    "Sequence": "_rt.Sequence",
    "int": "_rt.Integer",
    "float": "_rt.Number",
    "bool": "_rt.Flag",
    "object": "_rt.DTypeLike",
    "Function": "_rt.Function",
}


class Parameter(NamedTuple):
    name: str
    annotation: str = ""
    default: str = ""
    by_keyword: bool = False

    @property
    def is_bundle(self) -> bool:
        return self.annotation in (*_BUNDLES.values(), _LIST)

    @property
    def is_operand(self) -> bool:
        """Whether it is read at run time. Any other is a setting, which a plan may depend on."""
        return "_rt.Array" in self.annotation or self.is_bundle

    @property
    def plain(self) -> str:
        return f"{self.name}={self.default}" if self.default else self.name

    def __str__(self) -> str:
        annotated = f"{self.name}: {self.annotation}" if self.annotation else self.name
        return f"{annotated} = {self.default}" if self.default else annotated


def one_of(choices: Sequence[object]) -> str:
    return f"Literal[{', '.join(map(literal, choices))}]"


def parameters(spec: KernelSpec, body: Body) -> list[Parameter]:
    """All but `out` and `variant`, in order."""
    own = {each.name: each for each in _spec_parameters(spec, body)}
    positional = [own.pop(name) for name in positional_names(spec)]
    listed = [*positional, *(each._replace(by_keyword=True) for each in own.values())]
    if rule := rules.find(spec.rule):
        first = list(_rule_parameters(rule))
        taken = {*rule.supplies, *(each.name for each in first)}
        listed = [*first, *(each for each in listed if each.name not in taken)]
    else:
        added = pattern_parameters(spec, body)
        listed += added
        if spec.pattern == "top":  # k has no default, so it precedes the optional inputs
            listed.sort(key=lambda each: bool(each.default))
    return sorted(listed, key=lambda each: each.by_keyword)


def pattern_parameters(spec: KernelSpec, body: Body | None) -> list[Parameter]:
    """Those that the pattern adds. A rule takes their place."""
    if spec.rule:
        return []
    dim = Parameter("dim", "_rt.Integer", str(-1 if spec.dim is None else spec.dim))
    match spec.pattern:
        case "reduce":
            return [
                Parameter("dim", "_rt.Dim", str(spec.dim)),
                Parameter("keepdim", "_rt.Flag", "False", True),
                *(Parameter(name, "_rt.DTypeLike", "None", True) for name in ("acc", "dtype")),
            ]
        case "row":
            return [dim._replace(annotation="_rt.Dim")]
        case "contract":
            return [
                Parameter("dtype", "_rt.DTypeLike", "None", True),
                Parameter("tf32", "_rt.Flag", "False", True),
            ]
        case "attention":
            return [
                Parameter("causal", "_rt.Causal", "False", True),
                Parameter("mask", "_rt.Array | None", "None", True),
                Parameter("scale", "_rt.Number | None", "None", True),
                Parameter("window", "_rt.Window", "None", True),
                Parameter("kv_lengths", "_rt.Array | None", "None", True),
                Parameter("return_lse", "_rt.Flag", "False", True),
            ]
        case "top":
            return [
                Parameter("k", "_rt.Integer"),
                dim,
                Parameter("largest", "_rt.Flag", "True", True),
            ]
    indexes = any(map(body.indexes, spec.inputs)) if body else spec.dim is not None
    return [dim._replace(by_keyword=True)] if indexes else []


def _spec_parameters(spec: KernelSpec, body: Body) -> Iterator[Parameter]:
    for name, each in spec.inputs.items():
        if each.optional:
            yield Parameter(name, f"{_EITHER} | None", "None")
        else:
            may_be_number = len(spec.inputs) > 1 and name in spec.operands
            yield Parameter(name, _EITHER if may_be_number else "_rt.Array")
    for name, default in spec.geometry.items():
        integers = "_rt.Integer | _rt.Sequence[_rt.Integer]"
        yield Parameter(name, integers, "" if default is None else literal(default))
    for name, param in spec.params.items():
        yield Parameter(name, _EITHER + " | None" * (param.default is None), literal(param.default))
    for name, option in spec.options.items():
        yield _option_parameter(name, option)
    yield from (Parameter(name, "_rt.Function", "None") for name in spec.functions)
    if body.draws:
        yield from (Parameter("seed", _EITHER), Parameter("offset", _EITHER, "0"))


def _option_parameter(name: str, option: OptionSpec) -> Parameter:
    if option.choices is None:
        return Parameter(name, "_rt.DTypeLike", literal(option.dtype) if option.dtype else "")
    annotation = "_rt.Flag" if isinstance(option.default, bool) else one_of(option.choices)
    return Parameter(name, annotation, literal(option.default))


def _rule_parameters(rule: rules.Rule) -> Iterator[Parameter]:
    for name, each in list(inspect.signature(rule.arrange).parameters.items())[1:]:
        annotation = re.sub(r"\w+", lambda word: _SPELLINGS.get(word[0], word[0]), each.annotation)
        if annotation == "Bundle":
            annotation = _BUNDLES.get(name, _LIST)
        default = "" if each.default is each.empty else literal(each.default)
        yield Parameter(name, annotation.replace("'", '"'), default, each.kind is each.KEYWORD_ONLY)
