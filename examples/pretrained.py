"""What the models share: their options, their weights, and the check against transformers."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread
from typing import Any

import click
import huggingface_hub
import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
ALLOWED_ERROR = 3  # times that of transformers itself, in the same dtype
HUB_PATIENCE_SECONDS = 5


def command(main: Callable[..., None]) -> click.Command:
    options = (
        click.option(
            "--weights", default="", help="Another checkpoint: its folder, or its name on the hub."
        ),
        click.option("--seeded", is_flag=True, help="Use random weights, and download nothing."),
        click.option(
            "--dtype",
            type=click.Choice([*DTYPES]),
            default="f16" if DEVICE == "cuda" else "f32",
            callback=lambda _, __, name: DTYPES[name],
            help="Default: f16 on a GPU, and f32 on the CPU.",
        ),
    )
    for option in options:
        main = option(main)
    return click.command()(main)


def load(
    architecture: Any, config: Any, published: str, fixed: list[str], weights: str, seeded: bool
) -> Any:
    """A model of transformers, in f32 on the CPU. A checkpoint must have the `fixed` settings of
    `config`. If the published one cannot be had, the weights are random."""
    if seeded and weights:
        raise click.UsageError("--seeded and --weights exclude each other")
    if seeded:
        return with_random_weights(architecture(config))
    name = weights or published
    transformers.logging.disable_progress_bar()
    try:
        found = fetch(transformers.AutoConfig, name)
        for key in ("model_type", *fixed):
            if (theirs := getattr(found, key)) != (needed := getattr(config, key)):
                raise click.ClickException(f"{name} has {key} {theirs!r}, not {needed!r}")
        return fetch(architecture, name, dtype=torch.float32).requires_grad_(False)
    except (ImportError, OSError, ValueError) as error:
        if weights:
            raise click.ClickException(f"cannot load {name}: {error}") from None
        cause = str(error).partition("\n")[0]
        click.echo(f"Cannot load {name}, so the weights are seeded and random. {cause}", err=True)
        return with_random_weights(architecture(config))


def fetch(kind: Any, name: str, **settings: Any) -> Any:
    is_local = Path(name).is_dir() or not hub_has(name)
    return kind.from_pretrained(name, local_files_only=is_local, **settings)


@cache
def hub_has(name: str) -> bool:
    """Asks once. Without a network, the hub's own client tries again for half a minute."""
    answers = []

    def ask() -> None:
        with suppress(Exception):  # its kind depends on the client's HTTP library
            url = huggingface_hub.hf_hub_url(name, "config.json")
            answers.append(huggingface_hub.get_hf_file_metadata(url))

    asking = Thread(target=ask, daemon=True)  # since no timeout covers a host's lookup
    asking.start()
    asking.join(HUB_PATIENCE_SECONDS)
    return bool(answers)


def with_random_weights(model: Any) -> Any:
    """A new model has biases of 0, gains of 1 and even attention, which would hide faults."""
    generator = torch.Generator().manual_seed(0)
    for array in model.state_dict().values():
        if array.ndim > 1:
            array.normal_(0, array[0].numel() ** -0.5, generator=generator)
        elif array.is_floating_point():
            centre = array.mean().round().item()
            array.uniform_(centre - 0.2, centre + 0.2, generator=generator)
    return model.eval().requires_grad_(False)


def arrays_of(model: Any, dtype: torch.dtype) -> dict[str, Any]:
    """Copies, since a checkpoint's own may lie misaligned in its file, which slows every call."""
    return {name: each.to(DEVICE, dtype, copy=True) for name, each in model.state_dict().items()}


def tokenizer_of(model: Any) -> Any:
    """Random weights come with no vocabulary, so theirs is of bytes."""
    if model.name_or_path:
        return fetch(transformers.AutoTokenizer, model.name_or_path)
    return transformers.ByT5Tokenizer()


def check(result: Any, reference: Any, run: Callable[[Any], Any], dtype: torch.dtype) -> None:
    """Holds every element of `result` to what `run` gives for the reference model in f64."""
    exact, plain = (run(copy.deepcopy(reference).to(each)) for each in (torch.float64, dtype))
    error, theirs = ((each.cpu() - exact).abs().max().item() for each in (result, plain))
    report = (
        f"the largest error against transformers in f64 is {error:.1e}, in values up to "
        f"{exact.abs().max():.3g}; its own in {str(dtype).removeprefix('torch.')} is {theirs:.1e}"
    )
    if not error <= ALLOWED_ERROR * theirs:
        raise click.ClickException(report)
    origin = reference.name_or_path or "random weights"
    click.echo(f"\nok on {DEVICE}, with {origin}: {report}")
