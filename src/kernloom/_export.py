"""`kernloom export`: plans, compiles, and writes all of the files or none."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kernloom import _calls
from kernloom._compiling import compile_all
from kernloom.generator import output
from kernloom.generator.export import folder, units
from kernloom.generator.export.functions import Function, function_for
from kernloom.runtime.backends import nvrtc
from kernloom.runtime.device import Device, largest_cluster, like_h100
from kernloom.runtime.errors import ArgumentValueError


def export(
    specs: Path | None,
    features: str | None,
    cases: Sequence[str],
    archs: Sequence[str],
    multiprocessors: int | None,
    out: Path,
    jobs: int | None,
) -> tuple[int, int]:
    """Returns the numbers of functions, and of files that changed."""
    devices = _devices(archs, multiprocessors)
    kernels = _calls.selected(specs, features)

    def plan(call: _calls.Call) -> Function:
        return function_for(call.name, call.record, call.dtype, list(map(call.request, devices)))

    functions = _calls.planned(_calls.calls(kernels, cases, _calls.dtypes_of(kernels)), plan)
    modules = units.modules_of(functions)
    tasks = [
        partial(nvrtc.standalone, each.source, each.stem, each.device.arch) for each in modules
    ]
    files = folder.files(functions, modules, compile_all(tasks, jobs))
    return len(functions), len(output.write(files, out, folder.exported_files))


def _devices(archs: Sequence[str], multiprocessors: int | None) -> list[Device]:
    devices: dict[int, Device] = {}
    for arch in archs:
        nvrtc.check_arch(arch)
        device = like_h100(arch)
        count = multiprocessors or device.multiprocessors
        device = device._replace(multiprocessors=count, cluster=largest_cluster(arch, count))
        if (first := devices.setdefault(device.capability, device)).arch != arch:
            raise ArgumentValueError(f"arch: {first.arch} and {arch} are the same GPU; choose one")
    return list(devices.values())
