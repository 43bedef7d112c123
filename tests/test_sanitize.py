"""How scripts/sanitize.py orders its tests, and when it fails."""

from pathlib import Path

import numpy as np

import kernloom as kl
from kernloom.runtime import kernel
from scripts import sanitize
from tests import sanitizing

LINEAR, TILED = ("map", "linear"), ("map", "tiled")


def passed(name, work, *launched):
    return sanitize.Test(name, True, work, frozenset(launched))


def test_the_first_round_launches_every_pair_even_if_only_large_tests_do():
    tests = [
        *(passed(f"linear {work}", work, LINEAR) for work in (1, 9, 11)),
        *(passed(f"tiled {work}", work, TILED) for work in (30, 20)),
        passed("idle", 0),
    ]
    rounds = [[test.name for test in each] for each in sanitize.in_rounds(tests, 10)]
    assert rounds == [["linear 9", "tiled 20"], ["linear 1"]]


def test_a_pair_that_one_tool_missed_is_a_failure():
    runs = dict.fromkeys(sanitize.TOOLS, sanitize.Run(True, [passed("both", 1, LINEAR, TILED)]))
    assert sanitize.problems_of(runs, [LINEAR, TILED]) == []
    runs["racecheck"] = sanitize.Run(True, [passed("one", 1, LINEAR)])
    assert sanitize.problems_of(runs, [LINEAR, TILED]) == [
        "map tiled was never launched under racecheck"
    ]


def test_every_pattern_is_required():
    pairs = sanitize.every_pair()
    assert {*dict(pairs)} == {"map", "reduce", "row", "top", "contract", "attention"}
    assert {TILED, ("contract", "im2col"), ("row", "per_cluster")} <= {*pairs}


def test_calls_are_noted_but_count_as_launches_only_on_a_gpu(monkeypatch):
    monkeypatch.setattr(kernel, "bind", kernel.bind)  # to be put back
    sanitizing.note_launches(notes := {"work": 0, "launched": set()})
    x = np.arange(123_457, dtype=np.float32)
    np.testing.assert_array_equal(kl.add(x, x), 2 * x)
    vars(kl.add)["_kernel"].forget_calls()
    assert notes["work"] >= 3 * x.nbytes
    assert not notes["launched"]


def test_it_names_files_that_exist():
    root = Path(sanitize.__file__).parents[1]
    assert [name for name in sanitize.TESTS if not (root / name).is_file()] == []
