"""The benchmark's sweep, as far as it goes without a GPU."""

import json
from unittest.mock import Mock

import pytest
import torch
from torch.overrides import TorchFunctionMode

import kernloom as kl
from benchmarks import gpu_attention, report, sweep
from benchmarks.gpu_attention import Attention
from benchmarks.results import OURS, Race, SweptRace
from kernloom.runtime.binding import plan_untuned
from kernloom.runtime.device import H100
from kernloom.runtime.inspection import described


class Unwritten(TorchFunctionMode):
    """Arrays for the GPU are made on the host and never filled, so they cost nothing."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if kwargs.get("device") == "cuda":
            is_index = function is torch.randint
            dtype = torch.int64 if is_index else kwargs.get("dtype")
            return torch.empty(*args[is_index:], dtype=dtype)
        if function is torch.Tensor.contiguous:
            return torch.empty(args[0].shape, dtype=args[0].dtype)
        return args[0] if function is torch.Tensor.mul_ else function(*args, **kwargs)


class Planner:
    """Stands for kernloom, and plans each call for an H100."""

    def __init__(self):
        self.plans = []

    def __getattr__(self, name):
        def plan(*args, **kwargs):
            record, found, _ = described(getattr(kl, name), args, kwargs)
            self.plans.append(plan_untuned(record, found.request._replace(device=H100)))
            return Mock()

        return plan


@pytest.mark.parametrize("family", sweep.FAMILIES)
def test_every_case_is_planned_for_an_h100(family):
    planner = Planner()
    cases = [case for own, case in sweep.cases(planner, 0) if own == family]
    for case in cases:
        with Unwritten():
            arrays = case.inputs()
        (gpu_attention.ours(planner, case) if isinstance(case, Attention) else case.ours)(*arrays)
    assert len(planner.plans) == len(cases) == sweep.FAMILIES[family][0]
    assert all(plan.launches for plan in planner.plans)


def test_the_seed_decides_the_cases():
    first, again, other = ([job.name for job in sweep.jobs(kl, seed)] for seed in (0, 0, 1))
    assert first == again
    assert len({*first}) >= 200
    assert len({*first} - {*other}) > 190


def test_the_check_of_attention_lets_more_queries_than_keys_see_them_all():
    case = Attention(1, 1, 1, queries=9, keys=2, size=8)
    assert case.sees(torch.arange(9)[:, None], torch.arange(2)).all()


def test_the_table_sums_the_sweep_up_and_the_json_keeps_every_row(tmp_path):
    ratios = {"won": ("maps", 2.0), "lost": ("maps", 0.5), "level": ("rope", 0.8)}
    rows = [
        SweptRace(3, family, Race(case, {OURS: 1e-6, "eager": ratio * 1e-6}, ratio, sweep.FLOOR))
        for case, (family, ratio) in ratios.items()
    ]
    table = report.write(tmp_path, "gpu", "A GPU", rows)
    assert "| maps | 2 | 1.00 | 0.50 | 1 |\n| rope | 1 | 0.80 | 0.80 | 0 |" in table
    assert "| all | 3 | 0.93 | 0.50 | 1 |" in table
    assert [case for case in ratios if f"| {case} |" in table] == ["lost"]
    data = json.loads((tmp_path / "gpu.json").read_text())
    assert ([row["case"] for row in data["sweep"]], data["races"]) == ([*ratios], [])
