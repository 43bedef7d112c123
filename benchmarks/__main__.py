"""Runs the benchmarks that this machine and the chosen features allow."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

import click
from tqdm import tqdm

import kernloom
from benchmarks import report, workers
from benchmarks.results import VariantTimes
from benchmarks.running import Selection, attempt

ROOT = Path(__file__).parents[1]


def _has_gpu() -> bool:
    if not find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available()


@click.command()
@click.option("--features", default="", help="Only the cases that these flags allow.")
@click.option("--match", multiple=True, help="Only the cases whose name contains this. Repeatable.")
@click.option("--seed", default=0, show_default=True, help="Draws the shapes of the GPU's sweep.")
@click.option(
    "--workers",
    "worker_count",
    type=click.IntRange(min=0),
    help="Processes that compile the GPU's cases. 0 runs all in this one. Default: one to a core.",
)
@click.option("--cpu", is_flag=True, help="Race NumPy even if there is a GPU.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="Default: docs/results, or build/results for a subset.",
)
def main(
    features: str,
    match: tuple[str, ...],
    seed: int,
    worker_count: int | None,
    cpu: bool,
    out: Path | None,
) -> None:
    """Race kernloom against PyTorch eager and torch.compile, or against NumPy without a GPU."""
    on_gpu = not cpu and _has_gpu()
    if on_gpu:
        from benchmarks import gpu as suite
    else:
        from benchmarks import cpu as suite
    selection = Selection(on_gpu, features, match, seed)
    try:
        jobs = selection.jobs()
    except kernloom.KernloomError as error:
        raise click.ClickException(str(error)) from None

    if on_gpu and worker_count != 0:
        outcomes = workers.outcomes(selection, jobs, worker_count or workers.default_count())
    else:
        outcomes = (attempt(job.measure) for job in jobs)
    results, failures = [], []
    progress = tqdm(jobs, unit="case")
    for (name, *_), (result, failure, trace) in zip(progress, outcomes, strict=True):
        progress.set_description(name, refresh=False)
        if result:
            results.append(result)
        elif "was left out" not in failure:
            failures.append(f"{name}: {failure}")
            progress.write(f"{name}\n{trace}")
        if isinstance(result, VariantTimes):
            failures += [f"{name}, {each}: {why}" for each, why in result.failures.items()]
    is_whole = len(results) == len(jobs) and not (features or match or seed or failures)
    folder = out or ROOT / ("docs" if is_whole else "build") / "results"
    click.echo(report.write(folder, "gpu" if on_gpu else "cpu", suite.describe(), results))
    click.echo(f"\nWritten to {folder}.")
    if failures:
        raise click.ClickException("\n".join(["these cases failed:", *failures]))


main()
