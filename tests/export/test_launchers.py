"""The C launch functions, on a mock driver."""

import ctypes
import os
import struct
import subprocess

import numpy as np
import pytest

import kernloom as kl
from kernloom.runtime import inspection
from kernloom.runtime.backends import host
from kernloom.runtime.binding import plan_untuned
from kernloom.runtime.device import EMULATOR, like_h100
from kernloom.runtime.layout import View
from kernloom.runtime.plan import Alarm, Mailbox
from kernloom.runtime.script import Script, listed, value_names
from tests.export import support
from tests.export.support import MOCK_DRIVER, Library, MockDriver, mocked
from tests.generator.support import BLOCKS, kernel, quoted
from tests.numerics import assert_same, small_integers

STREAM, WORKSPACE = 0x5150, 1 << 47


def f16(*shape):
    """Its pages are never touched."""
    return np.empty(shape, np.float16)


def channels_last(n, channels, side):
    return f16(n, side, side, channels).transpose(0, 3, 1, 2)


def q4(rows, columns):
    values, scales = np.empty((rows, columns // 2), "u1"), np.empty((rows, columns // 128), "f4")
    layout = {"format": "q4", "block": 128, "shape": (rows, columns), "dtype": "f16"}
    return kl.Quantized(values=values, scales=scales, **layout)


# Each function's case; the same call in Python; and sizes at which the runtime picks the same code.
CALLS = {
    "add_f16": ("add 64x1001 1001", lambda n: (f16(n, 1001), f16(1001)), {}, (1, 2, 64, 9001)),
    "sum_f16": ("sum 32x100000", lambda n: (f16(n, 100000),), {"dim": 1}, (5, 32, 57)),
    "softmax_f16": ("softmax 256x50257", lambda n: (f16(n, 50257),), {}, (1, 199, 256, 1031)),
    "topk_f16": ("topk 16x4096", lambda n: (f16(n, 4096),), {"k": 5}, (1, 2, 16, 77)),
    "concat_f16": (
        "concat 8x64 8x32",
        lambda n: ([f16(n, 64), f16(n, 32)],),
        {"dim": 1},
        (2, 8, 99),
    ),
    "embedding_f16": (
        "embedding 64 100x256",
        lambda n: (np.empty(n, np.int64), f16(100, 256)),
        {},
        (1, 2, 64, 70001),
    ),
    "matmul_f16": (
        "matmul 4096x256 256x512",
        lambda n: (f16(n, 256), f16(256, 512)),
        {},
        (1, 2, 127, 129, 4096, 4353, 100_001),
    ),
    "linear_f16": (
        "linear 16x1024 256x1024:q4/128",
        lambda n: (f16(n, 1024), q4(256, 1024)),
        {"activation": "relu"},
        (1, 2, 16, 17, 300),
    ),
    "conv2d_f16": (
        "conv2d 64x64x14x14.CL 64x64x3x3.CL",
        lambda n: (channels_last(n, 64, 14), channels_last(64, 64, 3)),
        {"padding": 1, "stride": 2, "variant": "specialized"},
        (2, 3, 64, 1001),
    ),
    "attention_f16": (
        "attention 16x8x512x64 16x2x512x64 16x2x512x64",
        lambda n: (f16(n, 8, 512, 64), f16(n, 2, 512, 64), f16(n, 2, 512, 64)),
        {"causal": True},
        (9, 16, 33),
    ),
}


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    cases = [
        " ".join([case, *(f"--set {name}={value}" for name, value in settings.items())])
        for case, _, settings, _ in CALLS.values()
    ]
    out = tmp_path_factory.mktemp("built_in")
    return mocked(out, "--features", "kernels-all dtype-f16", cases=cases)


def runtime_plan(name, arguments, settings, choice=None):
    """For an H100. `choice` is a plan whose variant and tiling to keep, as tuning would."""
    record, found, _ = inspection.described(getattr(kl, name), arguments, settings)
    request = found.request._replace(device=like_h100("sm_90a"), is_regular=True)
    if choice and choice.tiling:
        forced = {**request.settings, "variant": choice.variant}
        request = request._replace(settings=forced, tiling=choice.tiling)
    plan = plan_untuned(record, request)
    return request, plan_untuned(record, request._replace(outs=plan.results))


def assert_launched(recorded, program, launch, values):
    assert program._replace(family=None) == launch.program._replace(family=None)
    assert recorded[1:5] == (launch.blocks, launch.threads, launch.cluster, launch.shared_bytes)
    assert (recorded.overlaps, recorded.stream) == (1, STREAM)
    assert recorded.maps == [each._replace(slot=0) for each in launch.maps]
    script = Script()
    formats, expressions = host.backend(EMULATOR).argument_expressions(script, launch)
    script.add(f"{value_names(len(values))} = values")
    script.add(f"return {listed(expressions)}")
    slots = script.function("values")(values)
    expected = bytearray(struct.pack(f"<{formats}", *slots) + launch.geometry)
    for number, slot in enumerate(launch.slots):
        if isinstance(slot, Mailbox | Alarm):  # each library has its own
            place = slice(start := 128 * len(launch.maps) + 8 * number, start + 8)
            expected[place] = recorded.argument[place]
    assert (
        recorded.argument == expected.ljust(len(recorded.argument), b"\0")[: len(recorded.argument)]
    )
    assert len(expected) - len(recorded.argument) in range(-127, 8)


@pytest.mark.parametrize("name", CALLS)
def test_launches_are_those_of_the_runtime(built_in, name):
    (library, driver), (case, arguments, settings, sizes) = built_in, CALLS[name]
    kernel_name, first_shape = case.split()[:2]
    _, own = runtime_plan(kernel_name, arguments(int(first_shape.split("x")[0])), settings)
    for n in sizes:
        request, plan = runtime_plan(kernel_name, arguments(n), settings, own if n > 1 else None)
        given = (*request.inputs, *plan.results)
        values = [(k + 1) << 40 if isinstance(each, View) else 0 for k, each in enumerate(given)]
        rounded = [-(-size // 256) * 256 for size in plan.workspaces]
        assert library.workspace(name, n) == sum(rounded)

        queue = library.queue
        queue.stream, queue.workspace, queue.workspace_bytes = STREAM, WORKSPACE, sum(rounded)
        driver.launches.clear()
        assert library.call(name, n, *filter(None, values)) == 0
        values += [WORKSPACE + sum(rounded[:k]) for k in range(len(rounded))]
        for recorded, launch in zip(driver.launches, plan.launches, strict=True):
            assert_launched(recorded, driver.programs[recorded.symbol], launch, values)


A, B, OUT = (k << 40 for k in (1, 2, 3))


@pytest.mark.parametrize(
    ("name", "n", "values", "workspace", "status"),
    [
        ("add_f16", 0, (A, B, OUT), (0, 0), support.SIZE),
        ("add_f16", -4, (A, B, OUT), (0, 0), support.SIZE),
        ("add_f16", 2**31 // 1001, (A, B, OUT), (0, 0), support.SIZE),
        ("add_f16", 2**63 - 1, (A, B, OUT), (0, 0), support.SIZE),
        ("add_f16", 8, (A, 0, OUT), (0, 0), support.NULL),
        ("add_f16", 8, (A, B, 0), (0, 0), support.NULL),
        ("add_f16", 8, (A + 2, B, OUT), (0, 0), support.ALIGNMENT),
        ("add_f16", 8, (A, B, OUT + 8), (0, 0), support.ALIGNMENT),
        ("add_f16", 8, (A, B, A), (0, 0), 0),
        ("add_f16", 8, (A, A, OUT), (0, 0), 0),
        ("add_f16", 8, (A, B, B), (0, 0), support.OVERLAP),
        ("add_f16", 8, (A, B, A + 16016), (0, 0), 0),
        ("add_f16", 8, (A, B, A + 16000), (0, 0), support.OVERLAP),
        ("add_f16", 8, (A, B, A - 16000), (0, 0), support.OVERLAP),
        ("matmul_f16", 8, (A, B, A), (0, 0), support.OVERLAP),
        ("sum_f16", 8, (A, OUT), (WORKSPACE, 1 << 20), 0),
        ("sum_f16", 8, (A, OUT), (WORKSPACE, 16), support.WORKSPACE),
        ("sum_f16", 8, (A, OUT), (0, 1 << 20), support.NULL),
        ("sum_f16", 8, (A, OUT), (WORKSPACE + 4, 1 << 20), support.ALIGNMENT),
        ("sum_f16", 8, (A, OUT), (A + 256, 1 << 20), support.OVERLAP),
    ],
)
def test_a_failed_precondition_launches_nothing(built_in, name, n, values, workspace, status):
    library, driver = built_in
    library.queue.workspace, library.queue.workspace_bytes = workspace
    driver.launches.clear()
    assert library.call(name, n, *values) == status
    assert bool(driver.launches) == (status == 0)


def test_the_drivers_errors_are_passed_on(built_in, monkeypatch):
    library, driver = built_in
    for call, status in (("encode", 1), ("launch", 719)):
        monkeypatch.setattr(driver, "failures", {call: status})
        assert library.call("matmul_f16", 8, A, B, OUT) == status
    assert library.c.kl_describe(719) == b"the driver's words"
    assert len({library.c.kl_describe(status) for status in range(-9, 1)}) == 10


MESSAGE = 'no "negative" x??/ \\ */ é'
MINE = "".join(
    [
        kernel("x * int + n", name="f", params="{int: {default: 0.05, min: 0, max: 0.1}, n: 0.0}"),
        kernel("x + k", name="narrow", dtypes="[i8]", params="{k: {default: 0, dtype: i8}}"),
        kernel(f"assert x >= 0, {quoted(MESSAGE)}\nx + 1", name="checked"),
    ]
)


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    out = tmp_path_factory.mktemp("mine")
    spec = "".join(f"  {line}\n" for line in MINE.splitlines())
    (out / "mine.yaml").write_text(f"version: 1\nfamily: mine\ndtypes: [f32, i8]\nkernels:\n{spec}")
    features = "kernel-mine kernel-random kernel-gather kernel-shape dtype-f32 dtype-i8"
    cases = [
        "narrow 64",
        *(f"{name} 64 --dtype f32" for name in ("f", "checked")),
        "uniform --dtype f32 --set shape=64,4 --set low=0.1 --set high=2",
        "bernoulli --dtype f32 --set shape=1024 --set p=0.5",
        "index_copy 64x8 4 4x8 --dtype f32 --set dim=0",
        "transpose 4096x4096 --dtype f32 --set dim0=0 --set dim1=1",
    ]
    archs = ("--arch", "sm_80", "--arch", "sm_90a")
    return mocked(out, "--specs", out / "mine.yaml", "--features", features, *archs, cases=cases)


def test_numbers_must_be_within_their_bounds_and_dtypes(mine):
    library, _ = mine
    for slope, status in {0: 0, 0.1: 0, 0.11: -7, -1: -7, np.nan: -7}.items():
        assert library.call("f_f32", 8, A, slope, 1.0, OUT) == status
    for k, status in {-128: 0, 127: 0, -129: -7, 128: -7, 2**40: -7}.items():
        assert library.call("narrow_i8", 8, A, k, OUT) == status
    assert library.c.kl_describe(support.NUMBER) == b"a number is out of its range"


def test_a_size_may_have_to_be_a_multiple(mine):
    library, _ = mine
    assert "n is a multiple of 4 from" in (library.out / "kernloom.h").read_text()
    statuses = [library.call("transpose_f32", n, A, OUT) for n in range(1000, 1005)]
    assert statuses == [0, *[support.SIZE] * 3, 0]


@pytest.mark.parametrize(
    ("case", "sizes"),
    [
        ("transpose 1001x1001", "n is from 33 to"),
        ("transpose 64x1000", "n is a multiple of 4 from 36 to"),
        ("sum 300000x64 --set dim=0", " to 300000."),
    ],
)
def test_code_that_a_size_would_choose_still_serves_a_range(tmp_path, case, sizes):
    library, _ = mocked(tmp_path, "--features", "kernels-all dtype-f32", cases=[case])
    assert sizes in (library.out / "kernloom.h").read_text()


def test_a_shape_that_is_one_integer_is_the_leading_size(mine):
    header = (mine[0].out / "kernloom.h").read_text()
    assert "out: f32 [n]" in header.partition("// bernoulli in f32")[2].partition("_workspace")[0]


def test_a_result_that_is_its_input_is_not_copied(mine):
    library, driver = mine
    for out, launches in ((OUT, 2), (A, 1)):
        driver.launches.clear()
        assert library.call("index_copy_f32", 64, A, B, 4 << 40, out) == 0
        assert len(driver.launches) == launches


def test_numbers_that_python_rounds_are_fixed_by_the_case(mine, monkeypatch):
    library, driver = mine
    monkeypatch.setattr(driver, "emulates", True)
    assert [each["name"] for each in library.functions["uniform_f32"]["parameters"]] == [
        *("seed", "offset", "out")
    ]
    expected = kl.uniform((9, 4), 0.1, 2, seed=2**64 - 1, offset=5, dtype="f32")
    assert_same(library.run("uniform_f32", 9, 2**64 - 1, 5), expected)


def test_a_kernels_alarm_is_reported_once(mine, monkeypatch):
    library, driver = mine
    monkeypatch.setattr(driver, "emulates", True)
    x = abs(small_integers(9))
    assert_same(library.run("checked_f32", 9, x), x + 1)
    assert library.synchronize() == (0, None)
    library.run("checked_f32", 9, -1 - x)
    assert library.synchronize() == (support.KERNEL, f"checked: {MESSAGE}".encode())
    assert library.synchronize() == (0, None)


def test_each_gpu_gets_its_own_cubins(mine):
    library, driver = mine
    library.close()
    try:
        driver.capability.value = 86
        assert library.open() == support.DEVICE
        assert library.call("narrow_i8", 8, A, 0, OUT) == support.NULL
        driver.capability.value, driver.failures = 80, {"find": 500}
        assert (library.open(), library.queue.library, driver.modules) == (500, None, {})
        driver.failures = {}
        assert library.open() == 0
        assert {path.name.split(".")[1] for path in driver.modules.values()} == {"sm_80"}
        assert library.call("narrow_i8", 8, A, 0, OUT) == 0
        assert not driver.launches[-1].overlaps  # only Hopper's kernels wait for themselves
    finally:
        library.close()
        driver.capability.value = 90
        assert library.open() == 0


def test_blackwell_has_a_bit_cleared_in_maps_under_128_kib(tmp_path):
    support.cuda_home()
    options = ("--features", "kernel-matmul dtype-f16", "--arch", "sm_100a")
    cases = ["matmul 4096x256 256x512 --set variant=tma"]
    programs = support.export(tmp_path, *options, cases=cases)
    library = Library(tmp_path, MOCK_DRIVER)
    driver = MockDriver(library, programs)
    driver.capability.value = 100
    driver._encode = lambda place, *layout: ctypes.memset(place, 0xFF, 128) and None
    assert library.open() == 0
    for n, cleared in ((255, 1 << 21), (256, 0)):  # rows of 512 bytes
        assert library.call("matmul_f16", n, A, B, OUT) == 0
        words = struct.unpack_from("<32Q", driver.launches[-1].argument)
        assert [2**64 - 1 - word for word in words] == [0, cleared, *[0] * 30]


def test_the_launch_functions_compile_as_cpp(mine, built_in):
    for library, _ in (mine, built_in):
        source = library.out / "kernloom.c"
        support.cc("-x", "c++", *support.STRICT, "-fsyntax-only", source, compiler="c++")


def test_the_example_builds_and_checks_its_results(tmp_path, capfd):
    libcuda = tmp_path / "libcuda.so.1"
    support.cc("-shared", MOCK_DRIVER, "-Wl,-soname,libcuda.so.1", "-o", libcuda)
    example = support.build_example(tmp_path, libcuda)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    idle = subprocess.run([example], env=environment, capture_output=True, text=True, check=False)
    assert (idle.returncode, idle.stdout.count("are wrong"), " 0 of" in idle.stdout) == (
        1,
        3,
        False,
    )

    # The same again, with a driver that runs the kernels in the emulator.
    features = "kernel-softmax kernel-matmul kernel-blocks dtype-bf16"
    cases = ["softmax 4096x1000", "matmul 4096x512 512x256", "leaky_gate 4096x256 4096x256"]
    out = tmp_path / "kernels"
    programs = support.export(out, "--specs", BLOCKS, "--features", features, cases=cases)
    sources = ("-x", "c", MOCK_DRIVER, "-x", "c++", support.EXAMPLE / "main.cpp")
    library = Library(out, *sources, compiler="c++")
    driver = MockDriver(library, programs)
    driver.emulates = True
    assert library.c.main() == 0
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out.count(" 0 of ") == 3
