"""How scripts/sanitize.py orders its tests, and when it fails."""

from scripts import sanitize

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
