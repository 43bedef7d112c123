"""The CPU's threads and forks, and the emulator's checks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernloom as kl
from kernloom.runtime.backends import host
from kernloom.runtime.device import EMULATOR
from kernloom.runtime.plan import Launch
from tests.backends import run_python
from tests.numerics import assert_same, small_integers


def test_the_bits_do_not_depend_on_the_number_of_threads(monkeypatch):
    x = np.random.default_rng(0).standard_normal((1500, 1500), np.float32)
    runs = set()
    for threads in ("1", "2", "7"):
        monkeypatch.setenv("KERNLOOM_NUM_THREADS", threads)
        results = [kl.gelu(x), *(kl.var(x, dim) for dim in (0, 1, None))]
        runs.add(b"".join(result.tobytes() for result in results))
    assert len(runs) == 1


def test_the_bits_do_not_depend_on_where_an_array_lies():
    x, memory = (
        np.random.default_rng(0).standard_normal(5003, np.float32),
        np.empty(6000, np.float32),
    )
    runs = set()
    for offset in range(0, 256, 12):
        memory[offset : offset + x.size] = x
        runs.add(
            kl.var(memory[offset : offset + x.size]).tobytes()
            + kl.sum(memory[offset : offset + x.size]).tobytes()
        )
    assert len(runs) == 1


def test_a_bad_number_of_threads(monkeypatch):
    monkeypatch.setenv("KERNLOOM_NUM_THREADS", "many")
    with pytest.raises(kl.KernloomError, match="must be a positive integer, not 'many'"):
        kl.neg(np.ones(1 << 20, np.float32))


def test_calls_from_many_threads(backend):
    def work(seed):
        for size in range(2000, 2010):
            x = small_integers((9, size), seed=seed)
            assert_same(backend.call(kl.add, x, seed), x + seed)
            assert_same(backend.call(kl.sum, x, 1), x.sum(1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_forked_child_and_an_exiting_parent_still_compute():
    script = """
        import atexit, os, numpy, kernloom
        x = numpy.ones(1 << 21, "f4")
        report = lambda: print(int(kernloom.add(x, x).sum()), flush=True)
        report()
        if os.fork() == 0:
            report()
            os._exit(0)
        os.wait()
        atexit.register(report)
    """
    printed = run_python(script, KERNLOOM_NUM_THREADS=4, PYTHONWARNINGS="ignore")
    assert printed.split() == [str(1 << 22)] * 3


def test_host_arrays_use_the_emulator_when_asked(monkeypatch):
    x = np.ones((4, 4), np.float32)
    assert kl.explain(kl.sum, x).device == "CPU"
    assert kl.explain(kl.sum, x, variant="per_cube").device == "emulated H100"
    monkeypatch.setenv("KERNLOOM_EMULATE", "1")
    assert kl.explain(kl.sum, x).device == "emulated H100"


def emulate(statements):
    """Runs C++ as one block of 64 threads, each with `t` and a pointer to 64 floats, `data`."""
    source = f"""
        #include "target/target.cuh"
        #include "target/wgmma.cuh"
        using namespace kl;
        struct Arguments {{ f32* data; i64 unused; }};
        KL_KERNEL(64) probe(KL_ARGUMENTS Arguments arguments) {{
          f32* data = arguments.data;
          const int t = thread_index();
          {statements}
        }}
        KL_EXPORT(probe)
    """
    program = type("Probe", (), {"source": source, "kernel": "probe"})
    data = np.zeros(64, np.float32)
    launch = Launch(program, 1, 64, (0, 0), "QQ", b"", 64)
    host.backend(EMULATOR).launcher(launch)([data.ctypes.data], 0)
    return data


def test_the_emulator_exposes_a_missing_barrier():
    exchange = "auto& board = shared<f32[64]>(); board[t] = t; {} data[t] = board[63 - t];"
    assert emulate(exchange.format("sync_block();")).tolist() == list(range(63, -1, -1))
    assert np.isnan(emulate(exchange.format(""))[:32]).all()


READ_BACK = "Vec<f32, 1> v; load_shared(v, own); data[t] = v.at[0];"


def test_the_emulator_exposes_a_copy_that_is_read_too_early():
    copy = """
        const Address own = dynamic_shared<1024>() + 16 * t;
        alignas(16) const f32 line[4] = {f32(t)};
        copy_async(own, line, 16), commit_copies();
    """
    assert emulate(f"{copy} await_copies<0>(); {READ_BACK}").tolist() == list(range(64))
    assert np.isnan(emulate(f"{copy} await_copies<1>(); {READ_BACK} await_copies<0>();")).all()


def test_the_emulator_exposes_a_stage_that_is_refilled_under_a_product():
    """Ones times ones over a depth of 16 give 16, unless twos replace them too soon."""
    program = """
        const Address stage = dynamic_shared<2048>();
        const auto fill = [&](u16 bits) {{
          for (int i = t; i < 1024; i += 64) store_shared(stage + 2 * i, Vec<u16, 1>{{bits}});
          sync_block();
        }};
        const auto matrix = Descriptor::of<32, 0>(stage);
        Vec<u32, 4> sums;
        fill(0x3f80), begin_products();
        multiply_matrices<bf16, bf16, false, false>(sums, matrix, matrix, false), commit_products();
        {}, sync_block(), {};
        data[t] = bit_cast<f32>(sums.at[0]);
    """
    steps = ["await_products<0>()", "fill(0x4000)"]
    assert set(emulate(program.format(*steps))) == {16}
    assert set(emulate(program.format(*reversed(steps)))) == {64}


@pytest.mark.parametrize(
    ("statements", "finding"),
    [
        (
            "if (t % 2) shuffle_xor_word(t, 2);",
            "a barrier or shuffle that some threads never reach",
        ),
        ("Vec<f32, 4> v; load_vector(v, data + 1);", "a vector access that is not aligned"),
        ("store_shared(dynamic_shared<252>() + 4 * t, Vec<f32, 1>{});", "outside the block's"),
        ("copy_async(dynamic_shared<1024>() + 16 * t, data, 0);", "never waited for"),
        (
            """const Mbarrier barrier{dynamic_shared<8>()};
               if (t == 0) barrier.open(65);
               sync_block(), barrier.arrive(), barrier.await(0);""",
            "a barrier or shuffle that some threads never reach",
        ),
    ],
)
def test_the_emulator_reports_what_a_gpu_would_not_survive(statements, finding):
    with pytest.raises(kl.KernloomError, match=finding):
        emulate(statements)
