"""Runs the benchmarks that this machine and the chosen features allow."""

from __future__ import annotations

import traceback
from importlib.util import find_spec
from pathlib import Path

import click
from tqdm import tqdm

import kernloom
from benchmarks import first_call, report
from benchmarks.results import Sweep
from kernloom.generator.tables import BUILT_IN

ROOT = Path(__file__).parents[1]


def _has_gpu() -> bool:
    if not find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available()


@click.command()
@click.option("--features", default="", help="Only the cases that these flags allow.")
@click.option("--match", multiple=True, help="Only the cases whose name contains this. Repeatable.")
@click.option("--cpu", is_flag=True, help="Race NumPy even if there is a GPU.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="Default: docs/results, or build/results for a subset.",
)
def main(features: str, match: tuple[str, ...], cpu: bool, out: Path | None) -> None:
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

    jobs = [
        (name, measure)
        for name, measure in (*suite.jobs(kl), *first_call.jobs(kl, on_gpu))
        if not match or any(word in name for word in match)
    ]
    results, failures = [], []
    for name, measure in (progress := tqdm(jobs, unit="case")):
        progress.set_description(name)
        try:
            results.append(result := measure())
        except Exception as error:  # one broken case must not cost the others' results
            if "was left out" not in str(error):
                failures.append(f"{name}: {type(error).__name__}: {error}")
                progress.write(traceback.format_exc())
            continue
        if isinstance(result, Sweep):
            failures += [f"{name}, {each}: {why}" for each, why in result.failures.items()]
    is_whole = len(results) == len(jobs) and not (features or match or failures)
    folder = out or ROOT / ("docs" if is_whole else "build") / "results"
    click.echo(report.write(folder, "gpu" if on_gpu else "cpu", suite.describe(), results))
    click.echo(f"\nWritten to {folder}.")
    if failures:
        raise click.ClickException("\n".join(["these cases failed:", *failures]))


main()
