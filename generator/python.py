"""Works out a kernel's wrapper, as pieces of Python for the template to lay out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kernloom.generator.literals import literal, tuple_of
from kernloom.generator.parameters import Parameter, one_of, parameters
from kernloom.generator.records import public_operands, public_settings, result_count
from kernloom.generator.selection import SelectedKernel
from kernloom.runtime import rules

_KEYWORDS_FOLLOW = Parameter("*")
_PAIR = "_rt.Tuple[_rt.Array, _rt.Array]"


@dataclass(frozen=True)
class Wrapper:
    parameters: Sequence[Parameter]
    returns: str
    inputs: str
    settings: str
    overloads: Sequence[tuple[Sequence[Parameter], str]]  # parameters, and what they return


def wrapper(selected: SelectedKernel) -> Wrapper:
    kernel = selected.kernel
    count, rule = result_count(kernel), rules.find(kernel.spec.rule)
    returns = "_rt.Array" if count == 1 else f"_rt.Tuple[{', '.join(['_rt.Array'] * count)}]"
    if rule and rule.returns:
        returns = f"_rt.{rule.returns}"
    has_lse = kernel.spec.pattern == "attention"
    if has_lse:
        returns = f"_rt.Array | {_PAIR}"
    own = parameters(kernel.spec, kernel.body)
    listed = [
        *(each for each in own if not each.by_keyword),
        _KEYWORDS_FOLLOW,
        *(each for each in own if each.by_keyword),
        Parameter("out", f"{returns} | None", "None"),
        Parameter("variant", f"{one_of(selected.variants)} | None", "None"),
    ]
    bundles = [each.name for each in own if each.is_bundle]
    inputs = [
        f"*_rt.arrays_of({name}, {literal(kernel.name)}, {literal(name)})"
        if name in bundles
        else name
        for name in (each.removeprefix("*") for each in public_operands(kernel))
    ]
    readers = dict.fromkeys((*bundles, "out"), "layout_of")
    readers |= dict.fromkeys(kernel.spec.functions, "function_of")
    settings = [
        f"_rt.{readers[name]}({name})" if name in readers else name
        for name in public_settings(kernel)
    ]
    overloads = _by_return_lse(listed, returns) if has_lse else []
    return Wrapper(listed, returns, tuple_of(inputs), tuple_of(settings), overloads)


def _by_return_lse(listed: list[Parameter], either: str) -> list[tuple[list[Parameter], str]]:
    """So that a type checker knows whether a call gives a pair."""
    overloads = []
    for flag, default, returns in (
        ("Literal[False]", "False", "_rt.Array"),
        ("Literal[True]", "", _PAIR),
        ("_rt.Flag", "", either),
    ):
        changed = {
            "return_lse": Parameter("return_lse", flag, default),
            "out": Parameter("out", f"{returns} | None", "None"),
        }
        overloads.append(([changed.get(each.name, each) for each in listed], returns))
    return overloads
