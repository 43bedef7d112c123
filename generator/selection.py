"""Applies feature flags to a catalog: what is generated, and how to get what is not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kernloom.generator import features, variants
from kernloom.generator.catalog import Catalog
from kernloom.generator.kernels import Kernel
from kernloom.generator.models import FamilySpec, GateSpec
from kernloom.runtime.dtypes import DTYPES


@dataclass(frozen=True)
class SelectedKernel:
    kernel: Kernel
    dtypes: Sequence[str]
    variants: Sequence[str]
    left_out: Mapping[str, str]

    @property
    def public_names(self) -> list[str]:
        return [self.kernel.name, *self.kernel.spec.aliases]

    @property
    def helpers(self) -> list[SelectedKernel]:
        """No flag narrows them."""
        return [
            SelectedKernel(each, each.dtypes, list(_variant_gates(each)), {})
            for each in self.kernel.helpers
        ]


@dataclass(frozen=True)
class SelectedFamily:
    spec: FamilySpec
    kernels: Sequence[SelectedKernel]

    @property
    def name(self) -> str:
        return self.spec.family

    @property
    def public_names(self) -> list[str]:
        return sorted(name for kernel in self.kernels for name in kernel.public_names)

    @property
    def helpers(self) -> list[SelectedKernel]:
        found = {each.kernel.name: each for kernel in self.kernels for each in kernel.helpers}
        return list(found.values())


@dataclass(frozen=True)
class Selection:
    flags: frozenset[str]
    families: Sequence[SelectedFamily]
    left_out: Mapping[str, str]  # a kernel, and how to get it

    @property
    def public_names(self) -> list[str]:
        return sorted(name for family in self.families for name in family.public_names)


def select(catalog: Catalog, chosen: str | Iterable[str] | None) -> Selection:
    flags = features.resolve(catalog.implications, chosen)
    families = []
    left_out: dict[str, str] = {}
    for family in catalog.families:
        kernels = []
        for kernel in family.kernels:
            if kernel.spec.private:
                continue
            if (gate := _gate(family.spec, kernel)).holds(flags):
                kernels.append(_narrow(kernel, flags))
            else:
                left_out |= dict.fromkeys((kernel.name, *kernel.spec.aliases), _remedy(gate, flags))
        if kernels:
            families.append(SelectedFamily(family.spec, kernels))
    return Selection(flags, families, left_out)


def _flag(name: str) -> GateSpec:
    return GateSpec.model_construct(flag=name)


def _variant_gates(kernel: Kernel) -> dict[str, GateSpec]:
    return {
        name: GateSpec.model_construct(
            all=[*map(_flag, variants.flags(variant)), *filter(None, [variant.when])]
        )
        for name, variant in variants.of(kernel.spec).items()
    }


def _gate(family: FamilySpec, kernel: Kernel) -> GateSpec:
    """A kernel needs its family, its own conditions, and at least one dtype and one variant."""
    parts = [
        _flag(features.family_flag(family.family)),
        family.when,
        kernel.spec.when,
        GateSpec.model_construct(
            any=[_flag(features.dtype_flag(dtype)) for dtype in kernel.dtypes]
        ),
        GateSpec.model_construct(any=list(_variant_gates(kernel).values())),
    ]
    return GateSpec.model_construct(all=[part for part in parts if part])


def _narrow(kernel: Kernel, flags: frozenset[str]) -> SelectedKernel:
    has_dtype_option = any(option.choices is None for option in kernel.spec.options.values())
    variant_gates = _variant_gates(kernel)
    gates = {
        name: _flag(features.dtype_flag(name))
        for name in (DTYPES if has_dtype_option else kernel.dtypes)
    }
    left_out = {
        name: _remedy(gate, flags)
        for name, gate in (gates | variant_gates).items()
        if not gate.holds(flags)
    }
    return SelectedKernel(
        kernel,
        [dtype for dtype in kernel.dtypes if dtype not in left_out],
        [variant for variant in variant_gates if variant not in left_out],
        left_out,
    )


def _remedy(gate: GateSpec, flags: frozenset[str]) -> str:
    return f"generate again with other features: {features.remedy(gate, flags)}"
