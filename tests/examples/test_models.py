"""The examples' commands on the published weights, and on a tiny checkpoint for the rest."""

import importlib
import re
from itertools import islice
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click import ClickException
from click.testing import CliRunner
from PIL import Image, ImageDraw

import kernloom as kl
from tests.backends import ROOT

MODELS = ("gpt2", "minilm", "resnet")
TINY = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2, "vocab_size": 384}


@pytest.fixture(scope="module")
def examples():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        names = ("pretrained", *MODELS)
        yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})


@pytest.fixture(scope="module")
def tiny_gpt2(examples, tmp_path_factory):
    """The folder of a checkpoint."""
    folder = tmp_path_factory.mktemp("gpt2")
    config = examples.gpt2.GPT2Config(**TINY, n_positions=48, bos_token_id=1, eos_token_id=1)
    model = examples.pretrained.with_random_weights(examples.gpt2.GPT2LMHeadModel(config))
    model.transformer.wpe.weight *= 8  # or it would repeat one token
    model.save_pretrained(folder)
    examples.pretrained.tokenizer_of(model).save_pretrained(folder)
    return folder


@pytest.fixture
def run(examples):
    def run(name, *arguments, status=0):
        command = getattr(examples, name).main
        result = CliRunner().invoke(command, [*map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def run_published(run):
    """The command checks itself on any weights. What it prints means something only on those."""

    def run_published(name, *arguments):
        printed = run(name, *arguments)
        assert "\nok on" in printed
        if "with random weights" in printed:
            pytest.skip("the check passed on random weights, since the published cannot be had")
        return printed

    return run_published


def test_gpt2_writes_what_it_is_known_to(run_published):
    """As transformers' own `generate` does."""
    printed = run_published("gpt2", "--tokens", 8, "--dtype", "f32")
    assert "one day become the most powerful machines on the planet.\n" in printed


def test_minilm_pairs_sentences_by_meaning(run_published):
    rows = re.findall(r"^((?:[ -]\d\.\d\d ){4}) ", run_published("minilm"), re.MULTILINE)
    cosines = np.loadtxt(rows)
    assert cosines.diagonal().tolist() == [1] * 4
    assert (cosines - np.eye(4)).argmax(1).tolist() == [1, 0, 3, 2]


def test_resnet_recognises_a_drawing(run_published, tmp_path):
    """Its alpha channel and its shape are not what the model takes."""
    web = Image.new("RGBA", (500, 400), "black")
    pen = ImageDraw.Draw(web)
    for turn in np.exp(2j * np.pi * np.arange(12) / 12 + 1j * np.pi / 12):
        pen.line([250, 200, 250 + 400 * turn.real, 200 + 400 * turn.imag], "white", 2)
    for radius in range(20, 300, 20):
        pen.regular_polygon((250, 200, radius), 12, outline="white")
    web.save(tmp_path / "web.png")
    assert re.search(r" [5-9]\d\.\d%  spider web", run_published("resnet", tmp_path / "web.png"))


def test_quantized_gpt2_agrees_to_the_end_of_its_cache(run, tiny_gpt2):
    tiny = ("--weights", tiny_gpt2)
    assert "\nok on" in run("gpt2", "A", "--tokens", 47, "--quantize", "q4", *tiny)


def test_gpt2_picks_the_tokens_of_transformers(examples, tiny_gpt2):
    reference = examples.gpt2.GPT2LMHeadModel.from_pretrained(tiny_gpt2)
    prompt, count = [5, 80, 3, 200, 17, 9], 20
    expected = reference.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    steps = examples.gpt2.generate(examples.gpt2.GPT2(reference, torch.float32), prompt)
    tokens = [token for token, _ in islice(steps, count)]
    assert prompt + tokens == expected[0].tolist()
    assert len({*tokens}) > 3


@pytest.mark.gpu
@pytest.mark.parametrize(
    "command",
    [
        *(f"{name} --dtype {dtype}" for name in MODELS for dtype in ("f16", "f32")),
        "gpt2 --dtype bf16 --quantize q8",
        "gpt2 --quantize q4",
    ],
)
def test_the_real_sizes_agree_on_random_weights(run, command):
    assert "ok on cuda, with random weights" in run(*command.split(), "--seeded")


@pytest.mark.parametrize("hub", ["refusing", "silent"])
def test_without_the_hub_the_weights_are_seeded(examples, hub, monkeypatch, request, capsys):
    pretrained, over = examples.pretrained, Event()
    request.addfinalizer(over.set)

    def ask(url):
        if hub == "silent":
            over.wait()
        raise ConnectionError

    def download(*_, **__):
        pytest.fail("the client was left to try again")

    monkeypatch.setattr(pretrained, "HUB_PATIENCE_SECONDS", 0.1 if hub == "silent" else None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", ask)
    monkeypatch.setattr("huggingface_hub.file_download.get_hf_file_metadata", download)
    architecture = examples.minilm.BertModel
    config = architecture.config_class(**TINY)
    found, seeded = (
        pretrained.load(architecture, config, f"kernloom/{hub}", [], weights="", seeded=seeded)
        for seeded in (False, True)
    )
    assert f"Cannot load kernloom/{hub}, so the weights are seeded" in capsys.readouterr().err
    torch.testing.assert_close(found.state_dict(), seeded.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("change", [1e-4, torch.nan])
def test_the_check_finds_one_wrong_element(examples, change):
    reference = examples.pretrained.with_random_weights(torch.nn.Linear(64, 64))
    x = torch.linspace(-1, 1, 64)
    result = reference(x)
    result[7] += change
    with pytest.raises(ClickException, match="the largest error"):
        examples.pretrained.check(
            result, reference, lambda model: model(x.to(model.bias.dtype)), torch.float32
        )


def test_the_check_finds_a_wrong_quantizer(run, tiny_gpt2, monkeypatch):
    quantize = kl.quantize
    monkeypatch.setattr(kl, "quantize", lambda x, *how, **more: quantize(x * 1.02, *how, **more))
    tiny = ("--weights", tiny_gpt2, "--dtype", "f32")
    assert "the largest error" in run("gpt2", "A", "--quantize", "q4", *tiny, status=1)


def test_bad_input_is_named(run, tiny_gpt2, tmp_path):
    gpt2 = ("--weights", tiny_gpt2)
    assert "6 tokens and 43 more" in run("gpt2", "A loom", "--tokens", 43, *gpt2, status=2)
    assert "exclude each other" in run("gpt2", "--seeded", *gpt2, status=2)
    assert "model_type 'gpt2', not 'bert'" in run("minilm", *gpt2, status=1)
    assert f"cannot load {tmp_path}" in run("resnet", "--weights", tmp_path, status=1)
    assert "cannot read" in run("resnet", tiny_gpt2 / "config.json", status=1)
