"""Works out a kernel's wrapper and record, as pieces of Python for the template to lay out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernloom.generator.body.calls import positional_names
from kernloom.generator.body.primitives import Fold, Primitive
from kernloom.generator.kernels import Kernel
from kernloom.generator.models import KernelSpec, OptionSpec
from kernloom.generator.selection import SelectedKernel
from kernloom.runtime.dtypes import DTYPES
from kernloom.runtime.patterns import PATTERNS
from kernloom.runtime.records import Case, Folds, Input, Option

_WORD_BYTES = 8


class Parameter(NamedTuple):
    name: str
    annotation: str = ""
    default: str = ""

    @property
    def plain(self) -> str:
        return f"{self.name}={self.default}" if self.default else self.name

    def __str__(self) -> str:
        annotated = f"{self.name}: {self.annotation}" if self.annotation else self.name
        return f"{annotated} = {self.default}" if self.default else annotated


_KEYWORDS_FOLLOW = Parameter("*")


@dataclass(frozen=True)
class Wrapper:
    parameters: Sequence[Parameter]
    returns: str
    inputs: str
    settings: str
    record: Mapping[str, Any]  # the Record's fields, but for the family


def literal(value: Any) -> str:
    """Python source for plain data and the runtime's named tuples. Text stays text."""
    if isinstance(value, float) and not math.isfinite(value):
        return f"{'-' * (value < 0)}_rt.{abs(value)}"
    if isinstance(value, str):
        return f'"{value}"' if repr(value) == f"'{value}'" and '"' not in value else repr(value)
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
        )
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        fields = [
            f"{name}={literal(item)}"
            if name in defaults or isinstance(item, int)
            else literal(item)
            for name, item in value._asdict().items()
            if name not in defaults or item != defaults[name]
        ]
        return f"_rt.{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, tuple | list):
        return _tuple([literal(item) for item in value])
    return repr(value)


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def wrapper(selected: SelectedKernel) -> Wrapper:
    kernel, spec = selected.kernel, selected.kernel.spec
    results = len(kernel.body.results)
    returns = "_rt.Array" if results == 1 else f"_rt.Tuple[{', '.join(['_rt.Array'] * results)}]"
    own = _own_parameters(spec)
    parameters = [own.pop(name) for name in positional_names(spec)]
    if spec.pattern == "reduce":
        parameters += [Parameter("dim", "_rt.Dim", "None"), _KEYWORDS_FOLLOW, *own.values()]
        parameters.append(Parameter("keepdim", "_rt.Flag", "False"))
        parameters += [Parameter(name, "_rt.DTypeLike", "None") for name in ("acc", "dtype")]
    else:
        parameters.append(_KEYWORDS_FOLLOW)
    parameters.append(Parameter("out", f"{returns} | None", "None"))
    parameters.append(Parameter("variant", f"{_one_of(selected.variants)} | None", "None"))
    settings = [*PATTERNS[spec.pattern].settings, *spec.options]
    return Wrapper(
        parameters, returns, _tuple(list(kernel.body.inputs)), _tuple(settings), _record(selected)
    )


def _one_of(choices: Sequence[object]) -> str:
    return f"Literal[{', '.join(map(literal, choices))}]"


def _own_parameters(spec: KernelSpec) -> dict[str, Parameter]:
    either = "_rt.Array | _rt.Number"
    parameters = [
        Parameter(name, f"{either} | None", "None")
        if each.optional
        else Parameter(name, either if len(spec.inputs) > 1 else "_rt.Array")
        for name, each in spec.inputs.items()
    ]
    parameters += [
        Parameter(name, either + " | None" * (param.default is None), literal(param.default))
        for name, param in spec.params.items()
    ]
    parameters += [_option_parameter(name, option) for name, option in spec.options.items()]
    return {parameter.name: parameter for parameter in parameters}


def _option_parameter(name: str, option: OptionSpec) -> Parameter:
    if option.choices is None:
        return Parameter(name, "_rt.DTypeLike", literal(option.dtype) if option.dtype else "")
    annotation = "_rt.Flag" if isinstance(option.default, bool) else _one_of(option.choices)
    return Parameter(name, annotation, literal(option.default))


def _record(selected: SelectedKernel) -> dict[str, Any]:
    kernel, spec, body = selected.kernel, selected.kernel.spec, selected.kernel.body
    inputs = [
        Input(
            name,
            body.inputs[name].type if each.dtype else None,
            each.optional,
            False,
            body.only_compares(name),
        )
        for name, each in spec.inputs.items()
    ]
    inputs += [
        Input(name, body.inputs[name].type, param.default is None, True)
        for name, param in spec.params.items()
    ]
    is_reduce = spec.pattern == "reduce"
    promoted = [each for each in inputs if each.type is None]
    mixes_integers = len(promoted) > 1 and not all(
        DTYPES[name].is_float for name in selected.dtypes
    )
    fields = {
        "pattern": spec.pattern,
        "inputs": inputs,
        "results": [node.type for node in body.results],
        "dtypes": selected.dtypes,
        "variants": selected.variants,
        "operations": max(1, sum(_is_per_element(node.op, node.varies) for node in body.nodes)),
        "options": [
            Option(name, tuple(option.choices) if option.choices else None)
            for name, option in spec.options.items()
        ],
        "relaxed": kernel.relaxed,
        "may_widen": mixes_integers and not is_reduce and body.ignores_integer_width,
        "precision": is_reduce and {dtype: kernel.precision[dtype] for dtype in selected.dtypes},
        "folds": is_reduce and _folds(kernel),
        "cases": [
            Case({name: tuple(shape) for name, shape in case.shapes.items()}, case.settings)
            for case in spec.cases
        ],
        "left_out": selected.left_out,
    }
    return {name: value for name, value in fields.items() if value}


def _is_per_element(op: object, varies: bool) -> bool:
    return isinstance(op, Fold) or (isinstance(op, Primitive) and varies)


def _folds(kernel: Kernel) -> Folds:
    passes = [
        [node.op for node in nodes if isinstance(node.op, Fold)] for nodes in kernel.body.passes
    ]
    every = [fold for folds in passes for fold in folds]
    state_words = max(sum(fold.state_words for fold in folds) for folds in passes)
    carried_words = 1 + len(every) if len(passes) > 1 else 0  # the count, and every result
    return Folds(
        len(passes),
        _WORD_BYTES * max(state_words, carried_words),
        any(fold.gives_index for fold in every),
        any(fold.needs_elements for fold in every),
    )
