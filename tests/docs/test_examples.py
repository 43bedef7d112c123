"""The manual's examples run as they are written, on the arrays that they take for granted."""

import re
import shlex
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import kernloom as kl
from kernloom._cli import main
from tests import attention
from tests.backends import ROOT
from tests.docs.pages import PAGES, blocks, every_block, text_of
from tests.generator.support import BLOCKS, command, skip_without_nvrtc
from tests.numerics import assert_same, gaussian, small_integers

PYTHON, YAML = every_block("python"), every_block("yaml")
CHECKS = {}


def checks(place):
    return lambda check: CHECKS.setdefault(place, check)


def double(array):
    return torch.as_tensor(array).double()


def assert_near(result, expected):
    torch.testing.assert_close(double(result), expected, rtol=1e-4, atol=1e-4)


@checks("README.md:1")
def first_steps(run, folder):
    (folder / "blocks.yaml").write_text(YAML["README.md:1"], encoding="utf-8")
    np.random.seed(0)
    names = run()
    y = double(names["x"]) * F.leaky_relu(double(names["g"]), 0.2)
    assert_near(names["total"], F.gelu(y).sum(0))


@checks("docs/attention.md:1")
def attending(run, folder):
    q, k, v = attention.arrays("f32", 2, 2, 5, 5, 16)
    names = run(q=q, k=k, v=v, keys=k, values=v, lengths=np.int32([3, 5]))
    settings = {"window": (1024, 0), "softcap": 30, "return_lse": True}
    attention.assert_close((names["y"], names["lse"]), q, k, v, **settings)


@checks("docs/images.md:1")
def images(run, folder):
    x, weight, bias = gaussian((1, 4, 8, 8)), gaussian((4, 4, 3, 3), seed=1), gaussian(4, seed=2)
    y = F.relu(F.conv2d(*map(double, (x, weight, bias)), padding=1) + double(x))
    y = F.interpolate(F.max_pool2d(y, 3, 2, 1), scale_factor=2, mode="bilinear")
    assert_near(run(x=x, weight=weight, bias=bias)["y"], y)


@checks("docs/pytorch.md:1")
def compiling(run, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    torch.manual_seed(0)
    names, x = run(), torch.randn(8, 128)
    weight = double(kl.dequantize(names["weight"]))
    gate, up = (F.rms_norm(double(x), (128,), eps=1e-6) @ weight.T).chunk(2, dim=-1)
    expected = x + up * F.leaky_relu(gate, 0.2)
    torch.testing.assert_close(double(names["layer"](x)), expected, rtol=1e-4, atol=1e-3)


@checks("docs/pytorch.md:2")
def sharded_dropout(run, folder):
    x = gaussian((8, 64))
    assert_same(run(x=x, start=2, end=6, seed=7)["part"], kl.dropout(x, 0.1, seed=7)[2:6])


@checks("docs/quantization.md:1")
def quantizing(run, folder):
    x, weight = gaussian((8, 128)), np.clip(small_integers((16, 128)), -7, 7)
    weight[:, 0] = 7  # so that the scales are 1
    names = run(x=x, weight=weight)
    np.testing.assert_array_equal(names["restored"], weight)
    assert_near(names["y"], double(x) @ double(weight).T)


@checks("docs/tiles.md:1")
def partitioning(run, folder):
    assert run()["launcher"].blocks == 16 * 4


@checks("docs/tuning.md:1")
def tuning(run, folder):
    x, weight = gaussian((8, 32)), gaussian((16, 32), seed=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNLOOM_CACHE_DIR", str(folder / "cache"))
        assert_near(run(x=x, weight=weight)["y"], F.gelu(double(x) @ double(weight).T))
    assert (folder / "cache" / "tuning" / "cpu.json").exists()


@pytest.mark.parametrize("place", sorted({*PYTHON, *CHECKS}))
def test_python(place, tmp_path, monkeypatch, forgetful_compiler):
    def run(**names):
        names |= {"kl": kl, "__name__": "__main__"}
        exec(compile(PYTHON[place], place, "exec"), names)
        return names

    monkeypatch.chdir(tmp_path)
    CHECKS[place](run, tmp_path)


def as_a_file(code):
    """A part of a spec is indented as it would be in one."""
    head = "version: 1\nfamily: mine\ndtypes: [f16]\nkernels:\n"
    product = "  product:\n    pattern: contract\n    inputs: {a: [m, k], b: [k, n]}\n"
    product += "    output: [m, n]\n    body: sum(a * b)\n"
    return head * code.startswith("  ") + product * code.startswith("    ") + code


@pytest.mark.parametrize("place", YAML)
def test_yaml(place, tmp_path):
    (tmp_path / "spec.yaml").write_text(as_a_file(YAML[place]), encoding="utf-8")
    assert command("check", tmp_path / "spec.yaml").startswith("ok: ")


def commands_in(page):
    """Those of the blocks, and those in the prose that are whole."""
    text = text_of(page)
    lines = re.findall(r"^ {4}(kernloom .*)", text, re.MULTILINE)
    lines += re.findall(r"`(kernloom \w+ [^`]*\.yaml[^`]*)`", text)
    lines += re.findall(r"^\S*kernloom .*", "".join(blocks(page, "sh")), re.MULTILINE)
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.mark.parametrize(
    "words", [words for page in PAGES for words in commands_in(page)], ids=" ".join
)
def test_command(words, tmp_path, monkeypatch):
    """Those that would compile or time many kernels are only parsed."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(BLOCKS, "blocks.yaml")
    if words[0] in ("export", "tune", "warm"):
        assert main.commands[words[0]].make_context(words[0], words[1:]).params
    else:
        if "ptx" in words:
            skip_without_nvrtc()
        assert command(*words)
