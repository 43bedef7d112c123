"""Streams, graphs, threads, forks and array libraries, on a real GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import kernloom as kl
from kernloom.runtime.backends import driver
from kernloom.runtime.kernel import forget_all_calls
from kernloom.runtime.shortcuts import MISSES_PER_SHORTCUT
from tests.backends import DLPackOnly, run_python
from tests.numerics import assert_close, assert_same, small_integers

pytestmark = pytest.mark.gpu

SLOW_CYCLES = 100_000_000


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def test_work_goes_on_the_current_stream():
    x = torch.zeros(1 << 16, device="cuda")
    kl.add(x, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW_CYCLES)
        x.fill_(1)
        result = kl.add(x, 1)
        assert not torch.cuda.current_stream().query(), "the call waited for the GPU"
        assert result.unique().tolist() == [2]


def test_work_goes_on_cupys_current_stream(cupy):
    x = cupy.zeros(1 << 16, "f4")
    kl.add(x, 1), x.fill(0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(SLOW_CYCLES)
        x.fill(1)
        assert set(kl.add(x, 1).get()) == {2}


def test_a_chain_of_launches_sees_each_ones_writes():
    """Kernels start before their predecessor ends, and must wait for it by themselves."""
    x = torch.zeros(1 << 22, device="cuda")
    y = torch.empty_like(x)
    for _ in range(200):
        kl.add(x, 1, out=y)
        kl.maximum(kl.min(y), y[-1:].expand_as(x), out=x)
    assert x.unique().tolist() == [200]


def test_a_graph_replays_on_new_values():
    x = torch.ones(1 << 21, device="cuda")
    assert kl.explain(kl.sum, x).workspace_bytes
    kl.sum(kl.add(x, 1))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = kl.sum(kl.add(x, 1))
    for value in (5, 3):
        x.fill_(value)
        graph.replay()
        assert total.item() == (value + 1) << 21


def test_a_cupy_graph_owns_its_workspace(cupy):
    x, total = cupy.ones(1 << 21, "f4"), cupy.empty((), "f4")
    workspace_bytes = kl.explain(kl.sum, x).workspace_bytes
    with cupy.cuda.Stream() as stream:
        kl.sum(x, out=total)
        stream.begin_capture()
        kl.sum(x, out=total)
        graph = stream.end_capture()
        bystanders = [cupy.zeros(workspace_bytes, "u1") for _ in range(4)]
        for value in (5, 3):
            x.fill(value)
            graph.launch()
            assert total.item() == value << 21
        assert not any(bystander.any() for bystander in bystanders)


def test_a_frequent_call_follows_the_stream_and_is_captured():
    x = torch.ones(1000, device="cuda")
    for _ in range(2 * MISSES_PER_SHORTCUT):
        kl.add(x, 1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kl.add(x, 1)
    x.fill_(5)
    graph.replay()
    assert result.unique().tolist() == [6]


def test_a_fresh_thread_needs_no_context():
    x, out = torch.ones(1000, device="cuda"), torch.empty(1000, device="cuda")
    kl.add(x, 1, out=out)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kl.add, x, 2, out=out).result()
    assert out.unique().tolist() == [3]


def mixed_calls(seed, rows):
    """Calls on data of their own, each with its exact result and a tolerance."""
    generator = torch.Generator().manual_seed(seed)
    x, y, weight, long = (
        torch.randint(-2, 3, shape, generator=generator).double()
        for shape in ((rows, 256), (rows, 256), (512, 256), (rows << 13,))
    )
    q, k, v = torch.randn(3, 1, 2, rows, 64, generator=generator).half().double()
    weights = torch.softmax(q @ k.mT / 8, -1)

    def on_gpu(kernel, dtype, *tensors):
        return partial(kernel, *(tensor.to("cuda", dtype) for tensor in tensors))

    total = on_gpu(kl.sum, torch.float32, long)
    assert kl.explain(kl.sum, *total.args).launches == 2
    return [
        (on_gpu(kl.add, torch.float16, x, y), x + y, 0),
        (total, long.sum(), 0),
        (on_gpu(kl.linear, torch.float16, x, weight), x @ weight.T, 0),
        (on_gpu(kl.attention, torch.float16, q, k, v), weights @ v, 2**-10 * weights @ v.abs()),
    ]


def test_threads_on_their_own_streams():
    threads, rounds = 8, 40
    # Each has a shape that all share, and one of its own.
    work = [mixed_calls(n, 256) + mixed_calls(threads + n, 264 + 8 * n) for n in range(threads)]
    torch.cuda.synchronize()
    forget_all_calls()
    together = Barrier(threads, timeout=120)

    def run(calls):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            together.wait()
            results = [[call() for call, _, _ in calls] for _ in range(rounds)]
            stream.synchronize()
        return results

    with ThreadPoolExecutor(threads) as pool:
        for calls, results in zip(work, list(pool.map(run, work)), strict=True):
            for (_, expected, tolerance), first, *repeats in zip(calls, *results, strict=True):
                assert_close(first.cpu().numpy(), expected.numpy(), np.asarray(tolerance))
                assert all(repeat.equal(first) for repeat in repeats)


def test_a_lenders_stream_waits_for_the_call():
    x, out = torch.ones(1 << 16, device="cuda"), torch.zeros(1 << 16, device="cuda")
    side = torch.cuda.Stream()
    lent, lent_out = (
        SimpleNamespace(
            __cuda_array_interface__={
                **each.__cuda_array_interface__,
                "version": 3,
                "stream": side.cuda_stream,
            }
        )
        for each in (x, out)
    )
    kl.add(lent, 0, out=lent_out), x.fill_(1)
    torch.cuda.synchronize()
    torch.cuda._sleep(SLOW_CYCLES)
    kl.add(lent, 1, out=lent_out)
    with torch.cuda.stream(side):
        x.fill_(5)
    torch.cuda.synchronize()
    assert out.unique().tolist() == [2]


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_another_context_may_be_current(on_side_stream):
    """As when the arrays are on another GPU than the current one."""
    x, out = torch.ones(1000, device="cuda"), torch.zeros(1000, device="cuda")
    stream = torch.cuda.Stream() if on_side_stream else torch.cuda.current_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        kl.add(x, 1, out=out)
        arguments = (0, 0) if hasattr(driver.library(), "cuCtxCreate_v4") else (None, 0, 0)
        other = driver.call("cuCtxCreate", *arguments)
        try:
            kl.add(x, 2, out=out)
            assert int(driver.call("cuCtxGetCurrent")) == int(other)
        finally:
            driver.call("cuCtxDestroy", other)
        assert out.unique().tolist() == [3]


def test_forks():
    pytest.importorskip("cupy")
    script = """
        import os, cupy, kernloom
        def in_child(work):
            if os.fork() == 0:
                try:
                    print(work(), flush=True)
                except kernloom.KernloomError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
        kernloom.add
        in_child(lambda: kernloom.add(cupy.ones(2), 1))
        x = cupy.ones(2)
        kernloom.add(x, 1, out=x)
        in_child(lambda: kernloom.add(x, 1, out=x))
    """
    before, after = run_python(script, PYTHONWARNINGS="ignore").splitlines()
    assert before == "[2. 2.]"
    assert "'spawn'" in after


def test_more_than_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 10 << 30:
        pytest.skip("needs 10 GiB of GPU memory")
    rows = 2**23 + 16
    x = torch.zeros(rows, 256, dtype=torch.int8, device="cuda")
    x[-1], x[-1, 200] = 1, 5
    last = x[-1].clone()
    for result in (kl.add(x, x), kl.add(x, x[0]) * 2, kl.add(x.T, x.T).T):
        assert torch.equal(result[-1], 2 * last)
        assert not result[:-1].any()
    del result
    assert kl.sum(x).item() == 260
    assert kl.argmax(x).item() == rows * 256 - 56
    assert torch.equal(kl.max(x, 0), last)
    assert kl.sum(x, 1).nonzero().tolist() == [[rows - 1]]
    transposed = kl.cast(x.T, "i8", out=x.new_empty(256, rows))
    assert torch.equal(transposed[:, -1], last)
    assert not transposed[:, :-1].any()


def test_a_row_past_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 10 << 30:
        pytest.skip("needs 10 GiB of GPU memory")
    x = torch.zeros(2**23 + 16, 256, dtype=torch.bfloat16, device="cuda")
    x[-1] = 1
    kl.rms_norm(x, out=x)
    assert x[-1].unique().tolist() == [1]
    assert not x[:-1].view(torch.int64).any()
    q = kl.quantize(x, "q4", block=32)
    assert q.values[-1].unique().tolist() == [0x77]
    assert not q.values[:-1].view(torch.int64).any()
    x[-1, 200] = 2
    assert kl.topk(x.view(-1), 2)[1].tolist() == [x.numel() - 56, x.numel() - 256]


def test_a_bad_index_is_raised_once_by_any_later_call():
    table, ids = torch.ones(3, 8, device="cuda"), torch.full((1 << 20,), 3, device="cuda")
    kl.neg(table)
    result = kl.embedding(ids, table)
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match=r"^embedding: an index into table is out of range"):
        kl.neg(table)
    assert kl.neg(table).unique().tolist() == [-1]
    kl.synchronize()
    assert not result.any()


def test_a_bad_index_in_a_graph_is_raised_and_does_not_break_a_capture():
    table, ids = torch.ones(3, 8, device="cuda"), torch.zeros(4, dtype=torch.int32, device="cuda")
    kl.embedding(ids, table), kl.embedding(ids - 1, table)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kl.embedding(ids, table)
    for index in (None, 7):
        with pytest.raises(IndexError, match="embedding"):
            if index:
                ids.fill_(index), graph.replay()
            kl.synchronize()
    ids.fill_(2), graph.replay(), kl.synchronize()
    assert result.all()


def test_clusters_and_calls_of_several_launches_replay_in_a_graph():
    def work(x):
        restored = kl.dequantize(kl.quantize(kl.softmax(x), "q4", block=33))
        return kl.topk(kl.pad(restored, (1, 2)), 5)[0]

    x = torch.randn(4, 100_001, device="cuda")
    assert kl.explain(kl.softmax, x).variant == "per_cluster"
    work(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work(x)
    x.normal_()
    graph.replay()
    assert torch.equal(result, work(x))


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_kernels_with_rules_give_the_callers_kind(library):
    xp = pytest.importorskip(library)
    x = small_integers((6, 64))
    array = xp.asarray(x)
    results = [
        kl.dequantize(kl.quantize(array, "q8", block=32, scale=1.0)),
        kl.embedding(kl.arange(6, like=array), array),
        kl.slice(kl.concat([kl.zeros((1, 64), like=array), array]), 0, 1),
    ]
    for result in results:
        assert type(result) is type(array)
        assert_same(np.array(result.tolist(), np.float32), x)


def test_cupy_gives_cupy(cupy):
    x = small_integers((300, 500))
    result = kl.gelu(cupy.asarray(x).T)
    assert isinstance(result, cupy.ndarray)
    assert result.flags.f_contiguous
    expected = torch.nn.functional.gelu(torch.from_numpy(x.T).double())
    np.testing.assert_allclose(result.get(), expected, rtol=1e-5, atol=1e-14)
    assert_same(kl.sum(cupy.asarray(x), dim=0).get(), x.sum(0))


@pytest.mark.parametrize("protocol", ["DLPack", "CUDA array interface"])
def test_other_producers_get_a_dlpack_array(cupy, protocol):
    x = small_integers((3000, 40), np.float16)
    view = torch.from_numpy(x).cuda().T
    interface = SimpleNamespace(__cuda_array_interface__=view.__cuda_array_interface__)
    foreign = DLPackOnly(view) if protocol == "DLPack" else interface
    doubled = kl.add(foreign, foreign)
    total = kl.sum(doubled, 1, dtype="f32")
    with torch.cuda.stream(torch.cuda.Stream()):
        shared = torch.from_dlpack(doubled)
    del doubled
    gc.collect()
    kl.neg(foreign)  # would reuse the memory, had it been freed
    assert_same(shared.cpu().numpy(), 2 * x.T)
    assert_same(cupy.asarray(total).get(), 2 * x.astype(np.float32).sum(0))


def test_mixed_devices_and_kinds_are_refused(cupy):
    x = torch.ones(2, device="cuda")
    with pytest.raises(ValueError, match=r"a is a PyTorch array on cuda:0 and b .* on the CPU"):
        kl.add(x, x.cpu())
    with pytest.raises(TypeError, match="b is a CuPy array"):
        kl.add(x, cupy.ones(2))
