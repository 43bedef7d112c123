"""`time` on an H100, and then `fit` anywhere."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean
from types import ModuleType
from typing import NamedTuple, TextIO

import click
from tqdm import tqdm

from benchmarks.calibration import Case, Heads, Layer, Shape, candidates, fit, heads, layers, shapes
from benchmarks.calibration.samples import AttentionSample, ContractionSample, Sample
from kernloom.runtime.patterns.attention import costs as attention_costs
from kernloom.runtime.patterns.contract import costs


class Kind(NamedTuple):
    case: Callable[..., Case]
    seeded: Callable[[int], Sequence[Case]]
    peer: str
    names: Sequence[str]  # of the costs that its times set
    module: ModuleType = costs  # which holds them
    sample: Callable[..., Sample] = ContractionSample


_PROJECTED = ("window_", "strip_", "patch_")
_WINDOWS = [name for name in costs.Costs._fields if name.startswith(_PROJECTED)]
_PATCHES = [name for name in costs.Costs._fields if name.startswith("patch_")]
_OTHERS = [name for name in costs.Costs._fields if not name.startswith((*_PROJECTED, "cpu_"))]
KINDS = {
    "products": Kind(Shape, shapes.seeded, "cuBLAS", _OTHERS),
    "convolutions": Kind(Layer, layers.seeded, "cuDNN", _WINDOWS),
    "groups": Kind(Layer, layers.seeded_groups, "cuDNN", _PATCHES),
    "attention": Kind(
        Heads,
        heads.seeded,
        "cuDNN",
        attention_costs.Costs._fields,
        attention_costs,
        AttentionSample,
    ),
}


@click.group()
@click.option("--kind", type=click.Choice(list(KINDS)), default="products", show_default=True)
@click.pass_context
def main(context: click.Context, kind: str) -> None:
    """Fit the costs that pick a call's variant and tiling."""
    context.obj = KINDS[kind]


@main.command("time")
@click.argument("times", type=click.File("w"))
@click.option("--seed", default=0, help="Of the shapes.")
@click.option("--also", multiple=True, help="A further shape's fields, as a JSON list. Repeatable.")
@click.pass_obj
def time_plans(kind: Kind, times: TextIO, seed: int, also: tuple[str, ...]) -> None:
    """Time the likeliest plans of the seeded shapes, and the peer, into a file of JSON lines."""
    cases = [*(kind.case(*json.loads(each)) for each in also), *kind.seeded(seed)]
    prepared = candidates.prepared(cases)
    from benchmarks.calibration import timing

    for shape, plans in zip(tqdm(cases, disable=None), prepared, strict=True):
        peer, *ours = timing.microseconds(shape, plans)
        rows = [[plan.variant, plan.tiling, each] for plan, each in zip(plans, ours, strict=True)]
        print(json.dumps([shape, peer, rows]), file=times, flush=True)


@main.command("fit")
@click.argument("files", type=click.File(), nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Only report how today's costs choose.")
@click.pass_obj
def fit_costs(kind: Kind, files: tuple[TextIO, ...], check: bool) -> None:
    """Rewrite costs.py from such files, and report how the choices compare."""
    lines = [json.loads(line) for file in files for line in file]
    samples = [
        kind.sample(kind.case(*shape), {(variant, tiling): time for variant, tiling, time in rows})
        for shape, _, rows in lines
    ]
    found = kind.module.FITTED
    if not check:
        found, path = fit.fitted(samples, found, kind.names), Path(str(kind.module.__file__))
        text = path.read_text(encoding="utf-8")
        for name, value in found._asdict().items():
            text = re.sub(rf"(?<= {name}: float = )\S+", str(value), text)
        path.write_text(text, encoding="utf-8")

    rows = []
    for sample, (_, peer, _) in zip(samples, lines, strict=True):
        picked = sample.estimates(fit.side_by_side(found)).argmin()
        time = sample.times[picked]
        rows.append((peer / time, sample.times.min() / time, sample.shape, sample.names[picked]))
    for ratio, share, shape, name in sorted(rows)[:30]:
        click.echo(
            f"{ratio:.2f} of {kind.peer}, {share:.2f} of the best: {shape}, {' '.join(name)}"
        )
    ratio, share = (geometric_mean(row[n] for row in rows) for n in (0, 1))
    click.echo(f"Over {len(rows)} shapes, {ratio:.3f} of {kind.peer} and {share:.3f} of the best.")


if __name__ == "__main__":
    main()
