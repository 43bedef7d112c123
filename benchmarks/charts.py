"""Draws ratios. `python -m benchmarks.charts docs/results/gpu.json` redraws stored ones."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from benchmarks.results import Race

# A case, and what the README calls it.
HEADLINES = {
    "attention b2 h32/8 8192 d128, causal": "causal attention, 8192 tokens",
    "attention b4 h16 4096 d128": "attention, 4096 tokens",
    "attention b32 h32/8 1x8192 d128": "attention, decoding at batch 32",
    "a token of a 1B decoder": "a token of a 1B decoder",
    "linear 4096x4096x4096": "linear 4096³",
    "linear 1x4096x4096": "linear, one row of 4096",
    "fp8 scaled_matmul 4096x4096x4096": "fp8 matmul 4096³",
    "f32 linear 4096x4096x4096": "f32 linear 4096³",
    "conv2d 64x256x14x14 to 256, 3x3": "f16 3x3 convolution, 256 channels",
    "conv2d 64x256x28x28 to 256, 3x3, 32 groups": "f16 3x3 convolution, 32 groups",
    "add 16384x8192": "add",
    "sum of rows 16384x8192": "sum of rows",
    "softmax 16384x8192": "softmax",
    "quantize q4, blocks of 128, 16384x8192": "quantize to q4",
    "user's dropout_add_layer_norm 32768x4096": "a spec of dropout, add, layer norm",
    "host time of a warm add": "host time of a call",
}
_FASTER, _SLOWER, _INK = "#2a78b5", "#d9631e", "#222"
_AXIS = "the fastest peer's time over kernloom's (above 1, kernloom is faster)"


def draw_all(races: Sequence[Race], machine: str, path: Path) -> None:
    ratios = [race.ratio for race in races]
    with _axes(len(races), machine, path) as axes:
        bars = axes.barh([race.case for race in races], ratios, color=_colours(ratios))
        axes.bar_label(bars, fmt="%.2f", padding=3)


def draw_headlines(races: Sequence[Race], machine: str, path: Path) -> None:
    """Only if all were run. On its scale, half the speed is as long a bar as twice the speed."""
    by_case = {race.case: race.ratio for race in races}
    if not by_case.keys() >= HEADLINES.keys():
        return
    ratios, names = zip(
        *sorted(((by_case[case], name) for case, name in HEADLINES.items()), reverse=True),
        strict=True,
    )
    reach = 1.2 * max(2, ratios[0], 1 / ratios[-1])
    with _axes(len(names), machine, path) as axes:
        bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=_colours(ratios))
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=3)
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks([0.5, 0.75, 1, 1.5, 2], ["0.5", "0.75", "1", "1.5", "2"])
        axes.set_xlim(1 / reach, reach)


def _colours(ratios: Sequence[float]) -> list[str]:
    return [_FASTER if ratio >= 1 else _SLOWER for ratio in ratios]


@contextmanager
def _axes(rows: int, machine: str, path: Path) -> Iterator[Any]:
    """On a white ground of its own, so that it can be read on a dark page too."""
    import matplotlib
    from matplotlib.figure import Figure

    style = {"svg.fonttype": "none", "svg.hashsalt": "kernloom", "font.size": 9}
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(8, 1 + 0.24 * rows), layout="constrained", facecolor="white")
        axes = figure.subplots()
        yield axes
        axes.axvline(1, color=_INK, linewidth=0.8)
        axes.set(title=machine, xlabel=_AXIS, ylim=(rows - 0.4, -0.6))
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


@click.command()
@click.argument("results", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(results: Path) -> None:
    """Redraw the charts beside a JSON file of results."""
    data = json.loads(results.read_text(encoding="utf-8"))
    races = [Race(**race) for race in data["races"]]
    draw_all(races, data["machine"], results.with_suffix(".svg"))
    draw_headlines(races, data["machine"], results.with_name("headlines.svg"))


if __name__ == "__main__":
    main()
