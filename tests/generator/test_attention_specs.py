"""Users' attention kernels, whose bodies change the scores."""

import numpy as np
import pytest
import torch

import kernloom as kl
from tests.attention import arrays, assert_close
from tests.backends import ROOT
from tests.generator.support import command, kernel, only_problem, skip_without_nvrtc
from tests.sampling import sampled

SCORES = ROOT / "examples" / "scores.yaml"


@pytest.fixture(scope="module")
def examples():
    return kl.load(SCORES)


@sampled("dtype", ["f32", "bf16", "f16"], on_hosts=["f32", "bf16"])
def test_alibi_follows_each_length(backend, examples, dtype):
    q, k, v = arrays(dtype, 2, 4, 20, 200, 32, key_heads=2)
    slopes, lengths = 2.0 ** -np.arange(1, 5, dtype=np.float32), np.array([200, 77])

    def alibi(scores):
        own = torch.arange(20)[:, None] + torch.from_numpy(lengths).view(2, 1, 1, 1) - 20
        bias = torch.from_numpy(slopes).view(4, 1, 1) * (torch.arange(200) - own).abs()
        return scores - bias.to(scores.dtype)

    settings = {"causal": True, "kv_lengths": lengths, "return_lse": True}
    result = backend.call(examples.alibi, q, k, v, slopes, **settings)
    assert result[0].dtype == q.dtype  # the slopes' is not promoted with it
    assert_close(result, q, k, v, change=alibi, **settings)


def test_packed_documents_see_only_themselves(backend, examples):
    q, k, v = arrays("f16", 2, 2, 150, 150, 32)
    documents = np.sort(np.random.default_rng(0).integers(0, 4, (2, 150), np.int32))
    result = backend.call(examples.packed_attention, q, k, v, documents, documents)
    assert_close(result, q, k, v, mask=documents[:, None, :, None] == documents[:, None, None])


def test_a_body_has_every_coordinate_and_kind_of_argument(backend, write_spec):
    body = """\
place = index(batch) * size(head) - index(head) + index(query) % 3 * (index(key) % size(batch))
if bias is not None:
    score += bias
squash(score) * gain + (place / 4 if placed else 0) + turned"""
    keys = {"params": "{gain: 1.0}", "options": "{placed: true}", "functions": "[squash]"}
    inputs = "[a, b, c, turned: [key, head], bias: optional]"
    f = kl.load(write_spec(kernel(body, inputs, pattern="attention", **keys))).f
    q, k, v = arrays("f32", 3, 2, 9, 70, 8)
    turned, bias = arrays("f32", 1, 1, 70, 9, 2, value_size=70)[::2]

    def change(scores):
        batch, head, query, key = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
        place = (batch * 2 - head + query % 3 * (key % 3)).to(scores.dtype)
        squashed = torch.tanh(scores + torch.from_numpy(bias)) * 2.5
        return squashed + place / 4 + torch.from_numpy(turned[0, 0].T)[:, None]

    result = backend.call(f, q, k, v, turned[0, 0], bias[0, 0], gain=2.5, squash="tanh")
    assert_close(result, q, k, v, change=change)
    with pytest.raises(ValueError, match=r"turned must broadcast to \[key, head\], here \(70, 2\)"):
        backend.call(f, q, k, v, turned[0, 0].T)


def test_a_kernel_without_cases_can_be_shown():
    skip_without_nvrtc()
    shown = command("show", "alibi", "--specs", SCORES, "--dtype", "bf16", "--emit", "ptx")
    assert "wgmma" in shown


@pytest.mark.parametrize(
    ("changes", "key", "words"),
    [
        ({"inputs": "[q, k]"}, "inputs", "queries, keys and values"),
        ({"inputs": "[q, k: f16, v]"}, "inputs.k", "no settings"),
        ({"inputs": "[q, k, v, s: [heads]]"}, "inputs.s.axes", "no axis"),
        ({"inputs": "[q, k, v, s: [key, key]]"}, "inputs.s.axes", "twice"),
        ({"inputs": "[q, k, v, s: [key + 1]]"}, "inputs.s.axes", "no axis"),
        ({"inputs": "[q, k, v, s: per_row]"}, "inputs.s", "no rows"),
        ({"inputs": "[q, k, v, mask]"}, "inputs.mask", "every attention kernel"),
        ({"params": "{score: 1}"}, "params.score", "is given"),
        ({"output": "[query]"}, "output", "no `output`"),
        ({"body": "score * q"}, "body", "only the pattern reads `q`"),
        ({"body": "score, score"}, "body", "one value"),
        ({"body": "score - max(score)"}, "body", "folds"),
        ({"body": "score + index(0)"}, "body", "name of an axis"),
        ({"body": "score + s[0]", "inputs": "[q, k, v, s]"}, "body", "subscripts"),
        ({"body": "score + uniform()"}, "body", "random"),
        ({"variants": "[tma]"}, "variants", "no variant"),
        ({"cases": "[{shapes: {q: [1]}, settings: {causal: up}}]"}, "cases", "not offered"),
    ],
)
def test_mistakes_are_named(write_spec, changes, key, words):
    keys = {"body": "score", "inputs": "[q, k, v]", "pattern": "attention"} | changes
    problem = only_problem(write_spec(kernel(**keys)))
    assert problem.key.startswith(f"kernels.f.{key}")
    assert words in problem.message


def test_other_dtypes_and_calls_from_bodies_are_refused(write_spec):
    spec = kernel("score", "[q, k, v]", pattern="attention")
    assert "f64" in only_problem(write_spec(spec, dtypes="[f32, f64]")).message
    assert "cannot call" in only_problem(write_spec(kernel("attention(x, x, x)"))).message
