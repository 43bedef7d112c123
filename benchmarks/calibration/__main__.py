"""`time` on an H100, and then `fit` anywhere."""

from __future__ import annotations

import json
import re
from pathlib import Path
from statistics import geometric_mean
from typing import TextIO

import click
from tqdm import tqdm

from benchmarks.calibration import candidates, fit
from benchmarks.calibration.shapes import Shape, seeded
from kernloom.runtime.patterns.contract import costs


@click.group()
def main() -> None:
    """Fit the costs that pick a product's variant and tiling."""


@main.command("time")
@click.argument("times", type=click.File("w"))
@click.option("--seed", default=0, help="Of the shapes.")
@click.option("--also", multiple=True, help="A further shape's fields, as a JSON list. Repeatable.")
def time_plans(times: TextIO, seed: int, also: tuple[str, ...]) -> None:
    """Time the likeliest plans of about 400 shapes, and cuBLAS, into a file of JSON lines."""
    shapes = [*(Shape(*json.loads(each)) for each in also), *seeded(seed)]
    prepared = candidates.prepared(shapes)
    from benchmarks.calibration import timing

    for shape, plans in zip(tqdm(shapes, disable=None), prepared, strict=True):
        peer, *ours = timing.microseconds(shape, plans)
        rows = [[plan.variant, plan.tiling, each] for plan, each in zip(plans, ours, strict=True)]
        print(json.dumps([shape, peer, rows]), file=times, flush=True)


@main.command("fit")
@click.argument("files", type=click.File(), nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Only report how today's costs choose.")
def fit_costs(files: tuple[TextIO, ...], check: bool) -> None:
    """Rewrite costs.py from such files, and report how the choices compare."""
    lines = [json.loads(line) for file in files for line in file]
    samples = [
        fit.Sample(Shape(*shape), {(variant, tiling): time for variant, tiling, time in rows})
        for shape, _, rows in lines
    ]
    found = costs.FITTED if check else fit.fitted(samples)
    if not check:
        path = Path(costs.__file__)
        text = path.read_text(encoding="utf-8")
        for name, value in found._asdict().items():
            text = re.sub(rf"(?<= {name}: float = )\S+", str(value), text)
        path.write_text(text, encoding="utf-8")

    rows = []
    for sample, (_, peer, _) in zip(samples, lines, strict=True):
        picked = sample.estimates(fit.as_sets(found)).argmin()
        time = sample.times[picked]
        rows.append((peer / time, sample.times.min() / time, sample.shape, sample.names[picked]))
    for ratio, share, shape, name in sorted(rows)[:30]:
        click.echo(f"{ratio:.2f} of cuBLAS, {share:.2f} of the best: {shape}, {' '.join(name)}")
    ratio, share = (geometric_mean(row[n] for row in rows) for n in (0, 1))
    click.echo(f"Over {len(rows)} shapes, {ratio:.3f} of cuBLAS and {share:.3f} of the best.")


if __name__ == "__main__":
    main()
