"""`kernloom warm`: compiles what calls would, into the cache."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import kernloom
from kernloom import _calls
from kernloom._compiling import compile_all
from kernloom._tune_arguments import has_gpu
from kernloom.runtime.backends import cache, cxx, driver, nvrtc
from kernloom.runtime.binding import plan_call
from kernloom.runtime.device import EMULATOR, FAST_CPU, Device, like_h100
from kernloom.runtime.errors import OutputError
from kernloom.runtime.intake import is_emulating
from kernloom.runtime.plan import Plan, Program


def device_for(arch: str | None, cpu: bool) -> Device:
    if arch:
        nvrtc.check_arch(arch)
        return like_h100(arch)
    if not cpu and has_gpu():
        return driver.describe(0)
    return EMULATOR if is_emulating() else FAST_CPU


def warm(
    specs: Path | None, features: str | None, cases: Sequence[str], device: Device, jobs: int | None
) -> int:
    """Returns the number of programs that are now in the cache."""
    if cache.usable_directory() is None:
        raise OutputError(f"{cache.directory()} cannot be the cache; set KERNLOOM_CACHE_DIR")
    selected = _calls.selected(specs, features)
    # Flags change a family's source, and so the cache's keys: take the kernels as a program would.
    own = kernloom.load(specs) if specs else kernloom.generated
    kernels = {
        name: getattr(own if name in own.__all__ else kernloom.generated, name) for name in selected
    }

    def plan(call: _calls.Call) -> Plan:
        return plan_call(call.record, call.request(device))

    plans = _calls.planned(_calls.calls(kernels, cases, _calls.dtypes_of(selected)), plan)
    programs = dict.fromkeys(launch.program for each in plans for launch in each.launches)
    compile_all([partial(_compile, program, device.arch) for program in programs], jobs)
    return len(programs)


def _compile(program: Program, arch: str) -> None:
    (nvrtc.cubin if arch.startswith("sm_") else cxx.shared_library)(program, arch)
