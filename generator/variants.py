"""A kernel's variants: its pattern's, the table's for a contraction, and those that it composes."""

from __future__ import annotations

from kernloom.generator import tables
from kernloom.generator.documents import Report
from kernloom.generator.models import GateSpec, KernelSpec, VariantSpec
from kernloom.runtime.device import CPU_VARIANT
from kernloom.runtime.errors import TilingError, suggest
from kernloom.runtime.patterns import PATTERNS, attention_names
from kernloom.runtime.patterns.contract import pieces
from kernloom.runtime.records import Recipe, Tiling
from kernloom.runtime.tile.instructions import Instruction

_ORDERS = ("row", "column")


def _offered(spec: KernelSpec) -> dict[str, VariantSpec]:
    own = dict.fromkeys(PATTERNS[spec.pattern].variants, VariantSpec())
    if spec.pattern == "attention":
        return own | {name: _gated_by(flag) for name, flag in attention_names.FLAGS.items()}
    if spec.pattern != "contract":
        return own
    table = tables.variants()
    if not spec.directions:
        return own | {name: each for name, each in table.items() if not _needs_windows(each)}
    return {**own, **table, pieces.IM2COL: _gated_by(pieces.IM2COL_FLAG)}


def _needs_windows(variant: VariantSpec) -> bool:
    has_own_loader = not {pieces.WINDOWS, pieces.STRIPS}.isdisjoint(variant.loader or ())
    return has_own_loader or variant.pipeline == pieces.GROUPED


def _gated_by(flag: str) -> VariantSpec:
    return VariantSpec.model_construct(when=GateSpec.model_construct(flag=flag))


def of(spec: KernelSpec) -> dict[str, VariantSpec]:
    """A contraction keeps the one that can run any call, and any tiled kernel the CPU's."""
    offered = _offered(spec)
    if not spec.variants:
        return offered
    kept = ["direct", *[CPU_VARIANT] * (list(spec.variants) != ["direct"])]
    kept = {"contract": kept, "attention": [CPU_VARIANT]}.get(spec.pattern, [])
    return {name: offered[name] for name in kept} | {
        name: offered[name].model_copy(update={"when": each.when or offered[name].when})
        if name in offered
        else each
        for name, each in spec.variants.items()
    }


def flags(variant: VariantSpec) -> list[str]:
    """Its pipeline's and its loaders'."""
    if not variant.pipeline:
        return []
    loaders = (pieces.LOADERS[name].flag for name in variant.loader or ())
    return list(dict.fromkeys(filter(None, (pieces.PIPELINES[variant.pipeline].flag, *loaders))))


def recipe(variant: VariantSpec) -> Recipe:
    assert variant.pipeline and variant.loader and variant.instruction and variant.tilings
    tilings = (
        Tiling(tuple(each.size), (*each.warps, 1)[:3], each.stages, tuple(each.cluster), each.teams)
        for each in variant.tilings
    )
    return Recipe(
        variant.pipeline,
        tuple(variant.loader),
        variant.instruction,
        tuple(tilings),
        tuple(variant.order),
        variant.scheduler,
        variant.store,
    )


def check(spec: KernelSpec, report: Report) -> None:
    offered = _offered(spec)
    for name, variant in spec.variants.items():
        path = ("variants", name)
        if not variant.is_composed:
            if name not in offered:
                message = f"the {spec.pattern} pattern has no variant {name[:40]!r}"
                report(path, message, suggest(name, offered))
        elif spec.pattern != "contract":
            report(path, "only a contract kernel can compose a variant", "keep only `when`")
        elif name in offered or not (name.isascii() and name.isidentifier()):
            report(path, f"{name[:40]!r} is taken, or is not a name", "choose another")
        elif problem := _problem(variant):
            report((*path, *problem[0]), *problem[1:])


def _problem(variant: VariantSpec) -> tuple[tuple[str, ...], str, str] | None:
    for key in ("pipeline", "loader", "instruction", "tilings"):
        if getattr(variant, key) is None:
            return (), f"the key '{key}' is missing", "add it"
    for key, words, known in (
        ("pipeline", [variant.pipeline], list(pieces.PIPELINES)),
        ("loader", variant.loader or [], list(pieces.LOADERS)),
        ("instruction", [variant.instruction], [each.value for each in Instruction]),
        ("order", variant.order, list(_ORDERS)),
    ):
        if unknown := [str(word) for word in words if word not in known]:
            return (key,), f"there is no {key} {unknown[0][:40]!r}", suggest(unknown[0], known)
    try:
        pieces.check(recipe(variant))
    except TilingError as error:
        return (), str(error), "see the table of pieces in docs/tiles.md"
    return None
