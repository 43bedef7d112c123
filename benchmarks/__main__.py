"""Runs the benchmarks that this machine and the chosen features allow."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

import click
from tqdm import tqdm

import kernloom
from benchmarks import first_call, report
from kernloom.generator.tables import BUILT_IN

ROOT = Path(__file__).parents[1]


def _has_gpu() -> bool:
    if not find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available()


@click.command()
@click.option("--features", default="", help="Only the cases that these flags allow.")
@click.option("--match", default="", help="Only the cases whose name contains this.")
@click.option("--cpu", is_flag=True, help="Race NumPy even if there is a GPU.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="Default: docs/results, or build/results for a subset.",
)
def main(features: str, match: str, cpu: bool, out: Path | None) -> None:
    """Race kernloom against PyTorch eager and torch.compile, or against NumPy without a GPU."""
    on_gpu = not cpu and _has_gpu()
    if on_gpu:
        from benchmarks import gpu as suite
    else:
        from benchmarks import cpu as suite
    try:
        kl = kernloom.load(BUILT_IN, features=features) if features else kernloom
    except kernloom.KernloomError as error:
        raise click.ClickException(str(error)) from None

    jobs = [job for job in (*suite.jobs(kl), *first_call.jobs(kl, on_gpu)) if match in job[0]]
    results = []
    for name, measure in (progress := tqdm(jobs, unit="case")):
        progress.set_description(name)
        try:
            results.append(measure())
        except kernloom.KernloomError as error:
            if "was left out" not in str(error):
                raise
    is_whole = len(results) == len(jobs) and not features and not match
    folder = out or ROOT / ("docs" if is_whole else "build") / "results"
    click.echo(report.write(folder, "gpu" if on_gpu else "cpu", suite.describe(), results))
    click.echo(f"\nWritten to {folder}.")


main()
