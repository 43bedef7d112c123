"""The benchmark's decoder, at a tiny size, and its plans at the real one."""

from dataclasses import replace

import pytest
import torch

import kernloom as kl
from benchmarks import gpu_decoder as decoder
from kernloom.runtime.backends.host import HostBackend
from kernloom.runtime.kernel import forget_all_calls
from tests.backends import HAS_GPU

TINY = decoder.Sizes(layers=2, width=256, hidden=512, key_heads=2, vocabulary=512, context=96)
DEVICE = "cuda" if HAS_GPU else "cpu"


@pytest.mark.parametrize("weights", ["bf16", "q4"])
def test_the_logits_are_pytorchs(weights):
    own, dense = decoder.prepared(kl, decoder.random_model(TINY, DEVICE), weights)
    decoder.check({"kernloom": decoder.ours(kl, own)}, dense)


@pytest.mark.parametrize("fault", ["rope", "gain", "cache"])
def test_the_check_finds(fault):
    model = decoder.random_model(TINY, DEVICE)
    own, dense = decoder.prepared(kl, model, "bf16")
    wrong = {"rope": own._replace(sin=-own.sin), "gain": model.to(torch.bfloat16), "cache": own}
    if fault == "cache":
        own.layers[-1].values[:, TINY.context // 2 :] = 0
    with pytest.raises(AssertionError, match="kernloom's error is"):
        decoder.check({"kernloom": decoder.ours(kl, wrong[fault])}, dense)


@pytest.mark.parametrize("weights", ["bf16", "q4"])
def test_an_h100_copies_nothing_in_a_step(weights, monkeypatch, request):
    """Launches are only noted, so nothing is compiled, and no weight is read."""
    launched = []

    def write_note(backend, script, launch):
        script.add("$note($kernel)", note=launched.append, kernel=launch.program.kernel)

    request.addfinalizer(forget_all_calls)
    forget_all_calls()
    monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    monkeypatch.setattr(HostBackend, "function", lambda *_: None)
    monkeypatch.setattr(HostBackend, "write_launch", write_note)
    monkeypatch.setattr(torch, "randn", torch.empty)
    model = decoder.random_model(replace(decoder.LLAMA_1B, layers=1, vocabulary=4096), "cpu")
    decode = decoder.ours(kl, decoder.prepared(kl, model, weights)[0])
    launched.clear()
    decode(torch.tensor([0]), torch.tensor([1]))
    layer = [
        "rms_norm",
        "linear",
        "rotate_and_store",
        "linear",
        "linear",
        "normed_swiglu",
        "linear",
    ]
    others = [name for name in launched if name != "attention"]
    assert others == ["embedding", *layer, "rms_norm", "linear"]
    assert len(launched) - len(others) in (1, 2)  # the keys may be split, and then merged
