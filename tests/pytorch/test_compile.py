"""torch.compile, as a model uses it."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.exc import TorchDynamoException
from torch._dynamo.utils import counters
from torch._inductor.utils import run_and_get_code

import kernloom as kl
from kernloom.runtime.tracing import operators
from tests.backends import run_python
from tests.generator.support import kernel
from tests.pytorch.calls import NAMES, Maker, assert_same, example, tensors_of

whole = partial(torch.compile, fullgraph=True, backend="aot_eager")
X = Maker().matrix()


class Block(torch.nn.Module):
    """A step of decoding, with a quantized weight, a user's activation and a cache."""

    def __init__(self, activation, device, dtype=torch.float32):
        super().__init__()
        maker = Maker(device)
        self.activation = activation
        self.weight = kl.quantize(maker.floats(64, 64) - 0.625, "q4", block=32)
        self.bias = torch.nn.Parameter(maker.floats(64).to(dtype))
        self.register_buffer("cache", torch.zeros(2, 4, 32, 16, device=device, dtype=dtype))

    def forward(self, x, positions, seed):
        hidden = kl.linear(x, self.weight, self.bias, activation=self.activation)
        heads = hidden.unflatten(-1, (4, 16)).transpose(1, 2)
        keys = kl.index_copy(self.cache, 2, positions, heads, out=self.cache)
        return kl.dropout(kl.attention(heads, keys, keys), 0.25, seed=seed)


def step_of(n, tokens, device, dtype=torch.float32):
    x = Maker(device, n).floats(2, tokens, 64).to(dtype)
    return x, torch.arange(n, n + tokens, device=device), torch.tensor(n, device=device)


@pytest.fixture
def mine(write_spec):
    return kl.load(write_spec(kernel("x + 1")))


@torch.no_grad()
def test_inductor_compiles_a_block_once_and_updates_its_cache_in_place(mine, device):
    eager, block = Block(mine.f, device), Block(mine.f, device)
    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    result, (code,) = run_and_get_code(compiled, *step_of(1, 5, device))
    assert_same(result, eager(*step_of(1, 5, device)))
    assert "empty_strided" not in code.partition("def call(")[2]
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_same(compiled(*step_of(6, 7, device)), eager(*step_of(6, 7, device)))
    assert_same(block.cache, eager.cache)


@pytest.mark.gpu
@torch.no_grad()
def test_reduce_overhead_replays_a_cuda_graph(mine, monkeypatch):
    eager, block = (Block(mine.f, "cuda", torch.bfloat16) for _ in range(2))
    compiled = torch.compile(
        lambda x, *others: block(x * 2, *others) * 2, fullgraph=True, mode="reduce-overhead"
    )
    counters.clear()
    for n in range(8):
        if n == 4:  # by now, no operator's Python is to run
            monkeypatch.setattr(operators, "_arguments", None)
        x, *others = step_of(n, 3, "cuda", torch.bfloat16)
        torch.compiler.cudagraph_mark_step_begin()
        assert_same(compiled(x, *others).contiguous(), (eager(x * 2, *others) * 2).contiguous())
    assert not counters["inductor"]["cudagraph_skips"]
    assert_same(block.cache, eager.cache)


@pytest.mark.gpu
@pytest.mark.parametrize("part", range(8))
def test_every_kernel_under_reduce_overhead(part):
    names = NAMES[part::8]
    kernels = [getattr(kl, name) for name in names]

    def run_all(calls):
        pairs = zip(kernels, calls, strict=True)
        return [kernel(*args, **kwargs) for kernel, (args, kwargs) in pairs]

    compiled = torch.compile(run_all, fullgraph=True, mode="reduce-overhead")
    calls = [example(name, Maker("cuda")) for name in names]
    counters.clear()
    for _ in range(3):  # a warm-up, a recording and a replay
        torch.compiler.cudagraph_mark_step_begin()
        for result, expected in zip(compiled(calls), run_all(calls), strict=True):
            torch.testing.assert_close(
                tensors_of(result), tensors_of(expected), rtol=0, atol=0, equal_nan=True
            )
    assert not counters["inductor"]["cudagraph_skips"]


@pytest.mark.gpu
def test_inductor_keeps_the_layout_that_was_traced():
    def between(x, weight):
        images = F.conv2d(x, weight)  # for which Inductor would like channels-last
        return kl.relu(images * 2).flatten(1) + kl.relu(images.mT + 1).flatten(1)

    maker = Maker("cuda")
    x, weight = maker.below(4, 2, 128, 9, 9).float(), maker.below(4, 128, 128, 1, 1).float()
    torch.testing.assert_close(
        torch.compile(between, fullgraph=True)(x, weight), between(x, weight)
    )


def test_kernels_of_one_name_are_told_apart(mine, write_spec):
    other = kl.load(write_spec(kernel("x + 2")))
    called, passed = whole(lambda f: f(X)), whole(lambda f: kl.linear(X, X, activation=f))
    for f, added in ((mine.f, 1), (other.f, 2), (mine.f, 1)):
        assert_same(called(f), X + added)
        torch.testing.assert_close(passed(f), X @ X.T + added)
    torch.testing.assert_close(passed("f"), X @ X.T + 2)


def test_quantized_arrays_are_made_and_read_in_a_graph():
    @whole
    def round_trip(x):
        q = kl.quantize(x, "q4", block=8, scale_dtype=torch.float16)
        again = kl.Quantized(
            values=q.values, scales=q.scales, format="q4", block=8, shape=x.shape, dtype=x.dtype
        )
        return q, kl.dequantize(again)

    q, restored = round_trip(X)
    assert_same(q, kl.quantize(X, "q4", block=8, scale_dtype=torch.float16))
    torch.testing.assert_close(restored, X, rtol=0, atol=1 / 7 / 2 * 1.001)


def test_seeds_of_any_size_do_not_compile_again_and_again():
    compiled = whole(lambda seed: kl.uniform((11, 5), like=X, seed=seed))
    with torch._dynamo.config.patch(recompile_limit=3):
        for seed in (1, 2, 2**63 - 1, 2**63, 2**64 - 1, 2**63 + 2**31 + 5):
            assert_same(compiled(seed), kl.uniform((11, 5), like=X, seed=seed))


def test_a_float_that_pytorch_uses_too_is_never_stale(device):
    compiled = torch.compile(lambda x, s: kl.mul(x * s, s), fullgraph=True)
    ones = torch.ones(1, device=device)
    assert [compiled(ones, s).item() for s in (2.0, 3.0, 4.0)] == [4, 9, 16]


def test_an_activation_may_be_a_global(mine):
    names = {"kl": kl, "mine": mine, "f": mine.f}
    layer = eval(
        "lambda x: kl.linear(x, x, activation=f) + kl.linear(x, x, activation=mine.f)", names
    )
    torch.testing.assert_close(whole(layer)(X), 2 * (X @ X.T + 1))


def test_a_flag_may_compare_sizes():
    compiled = whole(lambda x: kl.sum(x, 1, keepdim=len(x) > 5), dynamic=True)
    torch.testing.assert_close(compiled(X), X.sum(1, keepdim=True))
    torch.testing.assert_close(compiled(X[:3]), X[:3].sum(1))


@pytest.mark.skipif(torch.__version__ < "2.11", reason="its Dynamo needs `mine` to be a global")
def test_kernels_in_an_autograd_function(mine):
    class Shifted(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return mine.f(x)

        @staticmethod
        def backward(context, gradient):
            return mine.f(gradient)

    x = X.clone().requires_grad_()
    whole(lambda x: Shifted.apply(x * 3).sum())(x).backward()
    assert_same(x.grad, torch.full_like(X, 6))


def test_other_arguments_break_the_graph_and_run_eagerly(mine):
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def mixed(x):
        made = kl.uniform((11, 5), seed=1)
        return made, kl.linear(x, x, np.float32(2), activation="f")

    made, product = mixed(X)
    np.testing.assert_array_equal(made, kl.uniform((11, 5), seed=1))
    torch.testing.assert_close(product, X @ X.T + 3)
    sources = [node.stack_trace or "" for graph in graphs for node in graph.graph.nodes]
    assert not [each for each in sources if "runtime/arrays" in each]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: kl.add(X, X.T), r"add: the shapes of a \(11, 16\) and b \(16, 11\) do not"),
        (lambda: kl.sum(X, dim=2), "sum: dim must be from -2 to 1"),
        (lambda: kl.exp(X, out=X.T.clone()), r"exp: out must have shape \(11, 16\)"),
        (lambda: kl.zeros(3), "needs like= or out="),
        (lambda: kl.linear(X, X, activation=partial(kl.elu, alpha=2)), "traced only on tensors"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises((TorchDynamoException, kl.KernloomError), match=words):
        whole(call)()


@pytest.mark.parametrize("fullgraph", [True, False])
def test_a_gradient_is_not_dropped(fullgraph):
    compiled = torch.compile(lambda x: kl.exp(x * 2), fullgraph=fullgraph, backend="eager")
    with pytest.raises((TorchDynamoException, kl.KernloomError), match="requires a gradient"):
        compiled(X.clone().requires_grad_())


def test_eager_calls_pass_the_dispatcher_by(mine, monkeypatch):
    compiled = whole(lambda: mine.f(X))
    compiled()
    monkeypatch.setattr(operators, "_arguments", None)
    assert_same(mine.f(X), X + 1)
    with pytest.raises(TypeError, match="not callable"):
        compiled()


@pytest.mark.gpu
def test_the_first_use_of_kernloom_may_be_in_a_graph():
    script = """
        import torch, kernloom as kl
        print(torch.compile(lambda x: kl.neg(x), fullgraph=True)(torch.ones(1).cuda()).item())
    """
    assert run_python(script).endswith("-1.0\n")
