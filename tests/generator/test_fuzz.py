"""Random specs and bodies. KERNLOOM_FUZZ=50 tries 50 times as many, and on a GPU too."""

import os
from random import Random

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

import kernloom as kl
from kernloom.runtime.backends import cxx, nvrtc
from kernloom.runtime.binding import plan_untuned
from kernloom.runtime.device import FAST_CPU, H100
from kernloom.runtime.dtypes import DTYPES
from kernloom.runtime.example_calls import example_plans
from kernloom.runtime.inspection import described, record_of
from tests.backends import HAS_GPU
from tests.generator import intervals, mutants
from tests.generator.support import files_of, skip_without_nvrtc
from tests.generator.trials import Contraction, Trial
from tests.numerics import is_float

SCALE = int(os.environ.get("KERNLOOM_FUZZ", "1"))
PATTERNS = ["map", "reduce", "row", "contract"]
TARGETS = ["cpu", *["emulator", *["gpu"] * HAS_GPU] * (SCALE > 1)]


def with_seeds(count):
    """A smaller seed is no simpler a case, so there is nothing to shrink."""
    limited = settings(max_examples=count * SCALE, phases=[Phase.generate])
    return lambda test: limited(given(seed=st.integers(0, 2**64))(test))


def saved(folder, text):
    note(text)
    (folder / "spec.yaml").write_text(text, encoding="utf-8")
    return folder / "spec.yaml"


def programs_of(path, rng, device):
    """None unless the spec is accepted, and has a call that is."""
    try:
        module = kl.load(path)
    except kl.SpecError as error:
        lines = len(path.read_text(encoding="utf-8").splitlines())
        assert all(1 <= each.line <= lines + 1 and each.suggestion for each in error.problems)
        return []
    compile(files_of(path)["__init__.py"], "__init__.py", "exec")
    for kernel in (getattr(module, name) for name in module.__all__):
        try:
            plans = example_plans(kernel, DTYPES[rng.choice(record_of(kernel).dtypes)], device)
        except kl.KernloomError:
            continue
        return [launch.program for launch in plans[0].launches]
    return []


@with_seeds(150)
def test_a_mutant_gives_a_spec_error_or_can_be_planned(tmp_path, seed):
    rng = Random(seed)
    programs_of(saved(tmp_path, mutants.mutant(rng)), rng, H100)


@pytest.mark.parametrize("device", [FAST_CPU, H100], ids=["cpu", "nvrtc"])
@with_seeds(2)
def test_a_mutant_that_is_accepted_compiles(tmp_path, device, seed):
    rng, programs = Random(seed), []
    if device is H100:
        skip_without_nvrtc()
    while not programs:
        programs = programs_of(saved(tmp_path, mutants.mutant(rng)), rng, device)
    for program in programs:
        assert (nvrtc.cubin if device is H100 else cxx.shared_library)(program, device.arch)


def trial_of(pattern, seed):
    return (Contraction if pattern == "contract" else Trial)(Random(f"{pattern} {seed}"), pattern)


def kernel_of(trial, folder):
    """With as many results as there is room for."""
    while True:
        try:
            return kl.load(saved(folder, trial.spec())).f
        except kl.SpecError as error:
            if "more than 24" not in str(error):
                raise
        trial.results.pop()


def check_results(trial, results):
    results = results if isinstance(results, tuple) else (results,)
    is_cheap = all(is_float(each.dtype) and each.itemsize < 4 for each in results)
    for text, result, wanted in zip(trial.results, results, trial.expected(is_cheap), strict=True):
        # The interpreter knows only that a fold of floats gives a float.
        if trial.pattern == "map" or not (is_float(result.dtype) and is_float(wanted.dtype)):
            assert result.dtype == wanted.dtype, text
        with np.errstate(all="ignore"):
            bounds = intervals.converted(wanted.bounds, wanted.dtype, result.dtype)
            misses = intervals.misses(result.reshape(trial.shape[0], -1), bounds)
        assert not misses.any(), f"{text} is wrong at {np.argwhere(misses)[0]}"


@pytest.mark.parametrize("backend", TARGETS, indirect=True)
@pytest.mark.parametrize("pattern", PATTERNS)
@with_seeds(2)
def test_a_body_gives_what_the_interpreter_does(tmp_path, backend, pattern, seed):
    trial = trial_of(pattern, seed)
    check_results(trial, backend.call(kernel_of(trial, tmp_path), **trial.arguments))


@pytest.mark.parametrize("pattern", PATTERNS)
@with_seeds(1)
def test_a_body_compiles_for_a_gpu(tmp_path, pattern, seed):
    skip_without_nvrtc()
    trial = trial_of(pattern, seed)
    record, found, _ = described(kernel_of(trial, tmp_path), (), trial.arguments)
    for launch in plan_untuned(record, found.request._replace(device=H100)).launches:
        assert nvrtc.cubin(launch.program, H100.arch).image


@with_seeds(10)
def test_a_body_that_the_interpreter_refuses_is_refused(tmp_path, seed):
    trial = trial_of("map", seed)
    for body in trial.near_misses:
        with pytest.raises(kl.SpecError):
            kl.load(saved(tmp_path, trial.spec(body)))


def test_a_slightly_wrong_result_is_found(tmp_path):
    trial = trial_of("map", 0)
    trial.dtypes, trial.statements, trial.results = ["f32"], [], ["exp(x) / (y * y + 1)"]
    x, y = np.linspace(-3, 3, 16, dtype=np.float32).reshape(2, 8, 1)
    trial.given = trial.given | {"x": x, "y": y}
    right = (np.exp(x.astype(np.float64)) / (y.astype(np.float64) ** 2 + 1)).astype(np.float32)
    check_results(trial, right)
    with pytest.raises(AssertionError, match="is wrong at"):
        check_results(trial, right * np.float32(1 + 2e-6))
