"""The pytest plugin of scripts/sanitize.py. Processes that share a folder share out the tests.

Each test that is taken leaves a file there, which says how it went and what it launched on a GPU.
"""

import json
import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import pytest
import torch

from kernloom.runtime import kernel
from kernloom.runtime.binding import plan_call

_FLOPS_PER_BYTE = 100  # that take a sanitizer about as long
_CALL_BYTES = 50_000  # likewise, for the cost of any call


def _digest(item):
    return sha256(item.nodeid.encode()).hexdigest()


def _one_case_for_each_variant(items):
    """Of each test function. Hashes pick them, so that the variants get different cases."""
    chosen = {}
    for item in sorted(items, key=_digest):
        variant = item.callspec.params.get("variant") if hasattr(item, "callspec") else None
        chosen.setdefault((item.path, item.originalname, variant), item)
    return list(chosen.values())


def note_launches(notes):
    bind = kernel.bind

    def bind_noting(record, request, kind, gpu, backend):
        bound, plan = bind(record, request, kind, gpu, backend), plan_call(record, request)
        work = sum(max(launch.traffic, launch.elements) for launch in plan.launches)
        is_own = any(launch.program.kernel == record.name for launch in plan.launches)

        def call_noting(*arguments):
            result = bound.call(*arguments)
            notes["work"] += work + plan.flops // _FLOPS_PER_BYTE + _CALL_BYTES
            if is_own and gpu is not None:
                notes["launched"].add((record.pattern, plan.variant))
            return result

        return bound._replace(call=call_noting)

    kernel.bind = bind_noting


def _is_taken(path):
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        return False
    return True


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    folder = Path(os.environ["SANITIZING_FOLDER"])
    orders = json.loads((folder / "orders.json").read_text())
    items = session.items
    if orders["tests"] is not None:
        by_name = {item.nodeid: item for item in items}
        items = [by_name[name] for name in orders["tests"]]
    elif not orders["is_whole"]:
        items = _one_case_for_each_variant(items)

    notes = {}
    note_launches(notes)
    for position, item in enumerate(items):
        if position >= orders["required"] and time.time() > orders["deadline"]:
            break
        if _is_taken(path := folder / f"{_digest(item)}.test"):
            continue
        notes.update(test=item.nodeid, has_passed=False, work=0, launched=set())
        path.write_text(json.dumps(notes, default=sorted))  # in case the process dies
        failures = session.testsfailed
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        notes["has_passed"] = session.testsfailed == failures
        path.write_text(json.dumps(notes, default=sorted))
        try:
            torch.cuda.synchronize()
        except RuntimeError:  # every later test would fail, so they are left to other processes
            session.testsfailed += 1
            break
    return True
