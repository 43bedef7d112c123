"""Writes results as JSON, as a Markdown table and as a chart."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from benchmarks.results import OURS, Race, Result, Sweep, Wait

_MISSED = " **missed**"


def write(folder: Path, name: str, machine: str, results: Sequence[Result]) -> str:
    """Returns the table."""
    races = [result for result in results if isinstance(result, Race)]
    waits = [result for result in results if isinstance(result, Wait)]
    sweeps = [result for result in results if isinstance(result, Sweep)]
    lines = _race_lines(races)
    for kernel, group in groupby(sweeps, attrgetter("kernel")):
        lines += _sweep_lines(kernel, list(group))
    table = "\n".join([f"{machine}.", *lines, *_wait_lines(waits)])
    data = {
        "machine": machine,
        "races": list(map(asdict, races)),
        "sweeps": list(map(asdict, sweeps)),
        "waits": list(map(asdict, waits)),
    }

    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps(data, indent=1) + "\n", encoding="utf-8")
    head = f"<!-- Written by `make bench`. -->\n# {name.upper()} results\n\n"
    (folder / f"{name}.md").write_text(f"{head}{table}\n", encoding="utf-8")
    if races:
        _draw(races, machine, folder / f"{name}.svg")
    return table


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 5e-4 else f"{seconds * 1e3:.2f} ms"


def _rate(amount: int, seconds: float) -> str:
    rate = amount / seconds / 1e12
    return f"{rate:.{(rate < 10) + (rate < 100)}f}" if amount else ""


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _race_lines(races: Sequence[Race]) -> list[str]:
    names = list(dict.fromkeys(name for race in races for name in race.seconds))
    amounts = {"TB/s": attrgetter("bytes"), "TFLOP/s": attrgetter("flops")}
    amounts = {unit: amount for unit, amount in amounts.items() if any(map(amount, races))}
    columns = ["case", *names, *(f"kernloom {unit}" for unit in amounts), "ratio", "floor"]
    lines = ["", _row(*columns), _row("---", *["--:"] * (len(columns) - 1))]
    for race in races:
        times = [_duration(race.seconds[name]) if name in race.seconds else "" for name in names]
        rates = [_rate(amount(race), race.seconds[OURS]) for amount in amounts.values()]
        floor = f"{race.floor:.2f}{_MISSED * (not race.meets_target)}"
        lines.append(_row(race.case, *times, *rates, f"{race.ratio:.2f}", floor))
    return lines if races else []


def _sweep_lines(kernel: str, sweeps: Sequence[Sweep]) -> list[str]:
    def cell(sweep: Sweep, name: str) -> str:
        if seconds := sweep.seconds[name]:
            return _rate(sweep.flops, seconds)
        return "**failed**" if name in sweep.failures else "-"

    return [
        "",
        f"The variants of {kernel}, in TFLOP/s. A dash means that it refuses those sizes.",
        "",
        _row("variant", *(sweep.case for sweep in sweeps)),
        _row("---", *["--:"] * len(sweeps)),
        *(_row(name, *(cell(sweep, name) for sweep in sweeps)) for name in sweeps[0].seconds),
    ]


def _wait_lines(waits: Sequence[Wait]) -> list[str]:
    rows = [
        _row(
            wait.case, f"{wait.seconds:.3f} s", f"{wait.limit} s{_MISSED * (not wait.meets_target)}"
        )
        for wait in waits
    ]
    return (
        ["", _row("case", "kernloom", "limit"), _row("---", "--:", "--:"), *rows] if waits else []
    )


def _draw(races: Sequence[Race], machine: str, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    ratios = [race.ratio for race in races]
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "svg.hashsalt": "kernloom", "font.size": 9}
    ):
        figure = Figure(figsize=(8, 1 + 0.24 * len(races)), layout="constrained")
        axes = figure.subplots()
        colours = ["#2a78b5" if ratio >= 1 else "#9aa5b1" for ratio in ratios]
        axes.bar_label(
            axes.barh([race.case for race in races], ratios, color=colours), fmt="%.2f", padding=3
        )
        axes.axvline(1, color="#222", linewidth=0.8)
        axes.set(
            title=machine,
            xlabel="the fastest peer's time over kernloom's (above 1, kernloom is faster)",
        )
        axes.set_ylim(len(races) - 0.4, -0.6)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
