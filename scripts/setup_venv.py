"""Creates .venv and installs what a make target needs on this machine. Needs only Python itself."""

from __future__ import annotations

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"

# The PyTorch that the tests are run with, and the last whose default build is for CUDA 12.
TORCH = {13: "torch==2.13.0", 12: "torch==2.10.0"}


def driver_cuda() -> int | None:
    """The newest major version of CUDA that the driver runs, or None without a usable GPU."""
    version = ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return min(version.value // 1000, max(TORCH)) if version.value >= 12000 else None


def requirements(target: str, cuda: int | None, has_compiler: bool) -> list[str]:
    """Arguments for `pip install`."""
    extras = [target] if target in ("test", "bench", "lint") else []
    packages = []
    if target in ("demo", "test", "bench"):
        if not has_compiler:
            extras.append("cc")
        # Without a GPU, the tests still compile for one.
        if cuda or (target == "test" and sys.platform != "darwin"):
            extras.append(f"cu{cuda or 13}")
        if target == "test" or (cuda and target == "bench"):
            packages.append(TORCH[cuda or 13])
        if cuda and target != "bench":
            packages.append(f"cupy-cuda{cuda}x")
    return ["--editable", f".[{','.join(extras)}]" if extras else ".", *packages]


def main(target: str = "") -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("kernloom needs Python 3.10 or later as `python3`; or pass PYTHON=... to make")
    has_compiler = bool(os.environ.get("CXX") or shutil.which("g++") or shutil.which("clang++"))
    wanted = requirements(target, driver_cuda(), has_compiler)
    recipe = repr((str(ROOT), wanted)).encode() + (ROOT / "pyproject.toml").read_bytes()
    stamp = VENV / f"installed-{hashlib.sha256(recipe).hexdigest()[:16]}"
    if stamp.exists():
        return
    print(f"Installing {' '.join(wanted[1:])} into .venv", flush=True)
    if not (VENV / "bin" / "pip").exists() and subprocess.call(
        [sys.executable, "-m", "venv", VENV]
    ):
        sys.exit("could not create .venv; on Debian and Ubuntu, install python3-venv")
    if subprocess.call(
        [VENV / "bin" / "python", "-m", "pip", "install", "--quiet", *wanted], cwd=ROOT
    ):
        sys.exit("pip failed; its messages are above")
    stamp.touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
