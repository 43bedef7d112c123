"""The built-in specs' folder, and the tables in it."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from kernloom import specs
from kernloom.generator import documents
from kernloom.generator.models import (
    FeatureTable,
    PrecisionSpec,
    PrecisionTable,
    VariantSpec,
    VariantTable,
)
from kernloom.generator.validation import M, validate
from kernloom.runtime.errors import SpecError

BUILT_IN = Path(specs.__file__).resolve().parent


def _table(model: type[M], name: str) -> M:
    document = documents.read(BUILT_IN / "tables" / name)
    table = validate(model, document.root.value, document)
    if table is None or document.problems:
        raise SpecError(document.problems)
    return table


@cache
def features() -> FeatureTable:
    return _table(FeatureTable, "features.yaml")


@cache
def precision() -> dict[str, PrecisionSpec]:
    return _table(PrecisionTable, "precision.yaml").reductions


@cache
def variants() -> dict[str, VariantSpec]:
    return _table(VariantTable, "variants.yaml").variants


def accumulator(dtype: str) -> str:
    return precision()[dtype].accumulator or dtype
