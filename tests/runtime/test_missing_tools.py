"""A missing driver or compiler says what to install."""

import runpy
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import kernloom as kl
from kernloom.runtime.backends import cuda, driver, nvrtc
from tests.backends import HAS_GPU, run_python


def error_of(setup, statement, **environment):
    script = f"""
        import sys, numpy, kernloom
        from kernloom.runtime.backends import driver, nvrtc
        {setup}
        try:
            {statement}
        except kernloom.KernloomError as error:
            print(error)
    """
    return run_python(script, **environment)


def test_no_compiler(tmp_path):
    call = "kernloom.neg(numpy.ones(2))"
    printed = error_of("sys.modules['ziglang'] = None", call, PATH=tmp_path, CXX="")
    assert "neg: no C++ compiler was found" in printed
    assert "pip install ziglang" in printed
    assert "CXX is set to 'g+-', which was not found" in error_of("", call, CXX="g+-")


def test_a_compiler_that_fails(write_spec, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    same = kl.load(write_spec("same: {pattern: map, inputs: [x], body: x}")).same
    with pytest.raises(kl.KernloomError, match="false could not compile same"):
        same(np.ones(2, np.float32))


def test_no_cuda_python():
    assert "pip install 'cuda-bindings" in error_of(
        "sys.modules['cuda'] = None", "driver.library()"
    )


def test_a_pytorch_that_is_too_old(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.4.1+cu121")
    with pytest.raises(kl.KernloomError, match=r"PyTorch 2\.5 or later, but this is 2\.4\.1"):
        runpy.run_path(find_spec("kernloom.runtime.arrays.torch").origin)


def test_no_nvrtc():
    setup = "import cuda.bindings.nvrtc as real; real.nvrtcVersion = lambda: open('libnvrtc.so')"
    printed = error_of(setup, "nvrtc.version()")
    assert "NVRTC was not found" in printed
    assert "nvidia-cuda-nvrtc" in printed


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_no_driver():
    with pytest.raises(kl.KernloomError, match="the NVIDIA driver"):
        driver.library()


def test_an_nvrtc_that_is_too_new_for_the_driver(monkeypatch):
    monkeypatch.setattr(nvrtc, "version", lambda: (13, 0))
    monkeypatch.setattr(driver, "version", lambda: (12, 9))
    with pytest.raises(kl.KernloomError, match=r"NVRTC 13 was loaded.*driver 580.*nvrtc-cu12"):
        cuda._check_nvrtc_suits_driver()
