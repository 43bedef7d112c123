"""The `kernloom` command. Each subcommand imports what it needs, to keep the others quick."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import kernloom
from kernloom.runtime.errors import KernloomError, SpecError

if TYPE_CHECKING:
    from kernloom.generator.selection import Selection
    from kernloom.runtime.dtypes import DType

_specs = click.option(
    "--specs",
    type=click.Path(path_type=Path),
    help="A spec file or a folder of them. Default: the built-in specs.",
)
_features = click.option("--features", metavar='"FLAG ..."', help="Feature flags. Default: full.")
_dtype = click.option("--dtype", help="Default: f32, or else the kernel's first.")
_cases = click.option(
    "--case",
    "cases",
    multiple=True,
    metavar='"KERNEL SHAPE..."',
    help="A call, in the words of `kernloom tune`. Repeatable. Default: every kernel's own cases.",
)
_jobs = click.option(
    "--jobs", "-j", type=click.IntRange(1), help="Compiles at once. Default: one for each core."
)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except SpecError as error:
            click.echo(error, err=True)
            context.exit(1)
        except KernloomError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(kernloom.__version__)
def main() -> None:
    """GPU kernels from a few lines of YAML."""
    # A spec's docs and path may hold characters that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _select(specs: Path | None, features: str | None) -> Selection:
    from kernloom.generator import catalog, tables
    from kernloom.generator.selection import select

    return select(catalog.load([specs or tables.BUILT_IN]), features)


def _kernel_and_dtype(
    name: str, specs: Path | None, dtype: str | None
) -> tuple[Callable[..., Any], DType]:
    from kernloom.runtime.dtypes import as_dtype
    from kernloom.runtime.inspection import record_of

    kernels = kernloom.load(specs) if specs else kernloom.generated
    # A module has other attributes too; its hook words the error for a name that is no kernel.
    function = getattr(kernels, name) if name in kernels.__all__ else kernels.__getattr__(name)
    offered = record_of(function).dtypes
    return function, as_dtype(dtype or ("f32" if "f32" in offered else offered[0]))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


@main.command()
@_specs
@_features
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The package to write. Default: kernloom's own kernels, or ./generated with --specs.",
)
@click.option(
    "--check", is_flag=True, help="Write nothing, and fail if the package is out of date."
)
def generate(specs: Path | None, features: str | None, out: Path | None, check: bool) -> None:
    """Generate CUDA sources and Python wrappers from specs."""
    from kernloom.generator import output, render, tables

    own = tables.BUILT_IN.parent / "generated"
    if out is None:
        out = Path("generated") if specs else own
        if specs and out.resolve() == own and specs.resolve() != tables.BUILT_IN:
            raise click.UsageError("these specs would replace kernloom's own kernels; give --out")
    selection = _select(specs, features)
    files = render.package(selection)
    summary = _count(sum(len(family.kernels) for family in selection.families), "kernel")
    if not selection.families:
        click.echo(
            "warning: these features select no kernel; add a kernel-* flag or kernels-all", err=True
        )
    if not check:
        click.echo(f"{out}: {summary}, {_count(len(output.write(files, out)), 'file')} changed")
    elif changes := output.differences(files, out):
        listed = "".join(f"\n  {name}: {reason}" for name, reason in changes.items())
        raise click.ClickException(f"{out} is out of date; generate it again{listed}")
    else:
        click.echo(f"{out}: {summary}, up to date")


@main.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
def check(paths: tuple[Path, ...]) -> None:
    """Validate spec files or folders as one set, and plan their cases. A problem exits with 1."""
    from kernloom import _check

    families = _check.check(paths).families
    kernels = sum(len(family.kernels) for family in families)
    click.echo(f"ok: {_count(kernels, 'kernel')} in {_count(len(families), 'file')}")


@main.command()
@_specs
@_features
def features(specs: Path | None, features: str | None) -> None:
    """List the feature flags, marking those that a selection turns on."""
    from kernloom.generator import catalog, tables
    from kernloom.generator.features import resolve

    implications = catalog.load([specs or tables.BUILT_IN]).implications
    enabled = resolve(implications, features)
    for flag, implied in implications.items():
        shown = " ".join(tables.features().implies.get(flag, implied))
        mark = "x" if flag in enabled else " "
        click.echo(f"[{mark}] {flag:20} implies {shown}" if shown else f"[{mark}] {flag}")


@main.command("list")
@_specs
@_features
def list_kernels(specs: Path | None, features: str | None) -> None:
    """List the kernels, with their family, pattern and dtypes."""
    from kernloom.generator.render import dtype_list

    for family in _select(specs, features).families:
        for selected in family.kernels:
            kernel, dtypes = selected.kernel, dtype_list(selected.dtypes)
            click.echo(f"{kernel.name:22} {family.name:12} {kernel.spec.pattern:7} {dtypes}")


@main.command()
def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    from kernloom.generator.models import FamilySpec

    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    click.echo(json.dumps(dialect | FamilySpec.model_json_schema(), indent=2))


@main.command()
@click.argument("kernel")
@_specs
@_dtype
@click.option("--arch", default="sm_90a", show_default=True, help="The GPU to compile PTX for.")
@click.option("--emit", type=click.Choice(["cuda", "ptx"]), default="cuda", show_default=True)
def show(kernel: str, specs: Path | None, dtype: str | None, arch: str, emit: str) -> None:
    """Print a kernel's source, as planned for its first example case."""
    from kernloom.runtime.backends import nvrtc
    from kernloom.runtime.device import like_h100
    from kernloom.runtime.example_calls import example_plans

    if emit == "ptx":
        nvrtc.check_arch(arch)
    function, chosen = _kernel_and_dtype(kernel, specs, dtype)
    for launch in example_plans(function, chosen, like_h100(arch))[0].launches:
        click.echo(
            launch.program.source
            if emit == "cuda"
            else nvrtc.compile_program(launch.program, arch).ptx
        )


@main.command()
@click.argument("kernel")
@click.argument("shapes", nargs=-1, required=True, metavar="SHAPE...")
@_specs
@_dtype
@click.option(
    "--set", "settings", multiple=True, metavar="NAME=VALUE", help="Another argument. Repeatable."
)
@click.option("--cpu", is_flag=True, help="Tune for the CPU even if there is a GPU.")
def tune(
    kernel: str,
    shapes: tuple[str, ...],
    specs: Path | None,
    dtype: str | None,
    settings: tuple[str, ...],
    cpu: bool,
) -> None:
    """Time a kernel's variants on random arrays, and store the fastest for later calls.

    There is a SHAPE for each array, in order. Exits with 1 if no winner was stored.

    \b
      16x4096            row-major, of --dtype
      4096x1024.T        the transpose of that array
      8x64x56x56.CL      channels-last
      4096:f32           with a dtype of its own; scalar:f32 is 0-d
      14336x4096:q4/128  quantized, in blocks of 128
      residual=16x4096   for the argument of that name
    """
    from kernloom._tune_arguments import arguments, has_gpu
    from kernloom.runtime.inspection import record_of

    function, chosen = _kernel_and_dtype(kernel, specs, dtype)
    given = arguments(record_of(function), shapes, settings, chosen, not cpu and has_gpu())
    click.echo(tuning := kernloom.tune(function, **given))
    if not tuning.path:
        sys.exit(1)


@main.command()
@_specs
@_features
@_cases
@click.option(
    "--arch",
    "archs",
    multiple=True,
    default=["sm_90a"],
    show_default=True,
    help="A GPU to compile for. Repeatable.",
)
@click.option(
    "--multiprocessors", type=click.IntRange(1), help="Of the GPU to plan for. Default: an H100's."
)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The folder to write.")
@_jobs
def export(
    specs: Path | None,
    features: str | None,
    cases: tuple[str, ...],
    archs: tuple[str, ...],
    multiprocessors: int | None,
    out: Path,
    jobs: int | None,
) -> None:
    """Write CUDA sources, PTX, cubins and C launch functions, for programs without Python.

    With --specs, a built-in family is exported too if --features names it.
    """
    from kernloom import _export

    functions, changed = _export.export(specs, features, cases, archs, multiprocessors, out, jobs)
    click.echo(f"{out}: {_count(functions, 'function')}, {_count(changed, 'file')} changed")


@main.command()
@_specs
@_features
@_cases
@click.option("--arch", help="Compile for a GPU that is not here, planning as for an H100.")
@click.option("--cpu", is_flag=True, help="Compile for the CPU even if there is a GPU.")
@_jobs
def warm(
    specs: Path | None,
    features: str | None,
    cases: tuple[str, ...],
    arch: str | None,
    cpu: bool,
    jobs: int | None,
) -> None:
    """Compile kernels into the cache ahead of time, so that first calls need not."""
    from kernloom import _warm
    from kernloom.runtime.backends import cache as disk_cache

    if arch and cpu:
        raise click.UsageError("give --arch or --cpu, not both")
    device = _warm.device_for(arch, cpu)
    ready = _count(_warm.warm(specs, features, cases, device, jobs), "kernel")
    click.echo(f"{disk_cache.directory()}: {ready} ready for {device.arch}")


@main.command()
@click.argument("action", type=click.Choice(["info", "clear"]), default="info")
def cache(action: str) -> None:
    """Show the cache of compiled kernels, or clear it. Tuning files are kept."""
    from kernloom.runtime.backends import cache as disk_cache

    try:
        if action == "clear":
            click.echo(f"{disk_cache.directory()}: removed {_count(disk_cache.clear(), 'kernel')}")
        else:
            sizes = [entry.stat().st_size for entry in disk_cache.entries()]
            summary = f"{_count(len(sizes), 'kernel')}, {sum(sizes) / 2**20:.1f} MiB"
            click.echo(f"{disk_cache.directory()}: {summary}")
    except OSError as error:
        raise click.ClickException(str(error)) from None


@main.command()
def doctor() -> None:
    """Report drivers and compilers, and what to install. Exits with 1 if no kernel can run."""
    from kernloom._doctor import examine

    findings, can_run = examine()
    for finding in findings:
        click.echo(f"{'ok' if finding.ok else '--'}  {finding.subject:13} {finding.detail}")
    if not can_run:
        raise click.ClickException("neither the CPU nor a GPU can run kernels")
