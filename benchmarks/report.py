"""Writes results as JSON, as a Markdown table and as charts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from statistics import geometric_mean

from benchmarks import charts
from benchmarks.results import OURS, Race, Result, SweptRace, VariantTimes, Wait

_MISSED = " **missed**"


def write(folder: Path, name: str, machine: str, results: Sequence[Result]) -> str:
    """Returns the table."""
    races = [result for result in results if isinstance(result, Race)]
    waits = [result for result in results if isinstance(result, Wait)]
    tables = [result for result in results if isinstance(result, VariantTimes)]
    swept = [result for result in results if isinstance(result, SweptRace)]
    lines = [*_race_lines(races), *_sweep_lines(swept)]
    for kernel, group in groupby(tables, attrgetter("kernel")):
        lines += _variant_lines(kernel, list(group))
    table = "\n".join([f"{machine}.", *lines, *_wait_lines(waits)])
    data = {
        "machine": machine,
        "races": list(map(asdict, races)),
        "sweep": [{"seed": row.seed, "family": row.family, **asdict(row.race)} for row in swept],
        "variants": list(map(asdict, tables)),
        "waits": list(map(asdict, waits)),
    }

    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps(data, indent=1) + "\n", encoding="utf-8")
    head = f"<!-- Written by `make bench`. -->\n# {name.upper()} results\n\n"
    (folder / f"{name}.md").write_text(f"{head}{table}\n", encoding="utf-8")
    if races:
        charts.draw_all(races, machine, folder / f"{name}.svg")
    charts.draw_headlines(races, machine, folder / "headlines.svg")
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


def _sweep_lines(swept: Sequence[SweptRace]) -> list[str]:
    def summary(family: str, races: Sequence[Race]) -> str:
        ratios = [race.ratio for race in races]
        missed = sum(not race.meets_target for race in races)
        figures = (f"{geometric_mean(ratios):.2f}", f"{min(ratios):.2f}")
        return _row(family, str(len(races)), *figures, str(missed))

    if not swept:
        return []
    families: dict[str, list[Race]] = {}
    for row in swept:
        families.setdefault(row.family, []).append(row.race)
    every = [row.race for row in swept]
    losses = sorted((race for race in every if not race.meets_target), key=attrgetter("ratio"))
    return [
        "",
        f"The sweep of shapes from seed {swept[0].seed}.",
        "",
        _row("family", "shapes", "geometric mean", "the worst", f"under {every[0].floor}"),
        _row("---", *["--:"] * 4),
        *(summary(family, races) for family, races in {**families, "all": every}.items()),
        *_race_lines(losses),
    ]


def _variant_lines(kernel: str, tables: Sequence[VariantTimes]) -> list[str]:
    def cell(times: VariantTimes, name: str) -> str:
        if seconds := times.seconds[name]:
            return _rate(times.flops, seconds)
        return "**failed**" if name in times.failures else "-"

    return [
        "",
        f"The variants of {kernel}, in TFLOP/s. A dash means that it refuses those sizes.",
        "",
        _row("variant", *(times.case for times in tables)),
        _row("---", *["--:"] * len(tables)),
        *(_row(name, *(cell(times, name) for times in tables)) for name in tables[0].seconds),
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
