"""What the CUDA back end asks of the driver, with a stand-in for it that only listens."""

import ctypes
import struct
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace

import numpy as np
import pytest

import kernloom as kl
from kernloom.runtime import kernel
from kernloom.runtime.backends import cuda, driver, nvrtc
from kernloom.runtime.device import H100, like_h100
from kernloom.runtime.plan import TensorMap

bindings = pytest.importorskip("cuda.bindings.driver")

A, B, OUT = (k << 40 for k in (1, 2, 3))
LEGACY, SIDE = 1, 0x5150  # streams


class Driver:
    """cuda-python's types. Its functions succeed, and are listed in `calls`."""

    def __init__(self):
        self.calls = []

    def __getattr__(self, name):
        if not name.startswith("cu") or name.endswith("_t"):
            return getattr(bindings, name)
        return lambda *arguments: self.calls.append((name, *arguments)) or (0, 0)

    def cuMemAllocAsync(self, size, stream):
        return 0, OUT

    def cuTensorMapEncodeTiled(self, *arguments):
        self.encoded = ctypes.create_string_buffer(b"\xff" * 128)
        return 0, SimpleNamespace(getPtr=lambda: ctypes.addressof(self.encoded))

    def cuLaunchKernelEx(self, config, function, arguments, extra):
        self.calls.append(("launch", int(config.hStream), *addresses_in(arguments)))
        return (0,)

    def orderings(self):
        """Launches, and the streams on which events are recorded and waited for."""
        places = {"launch": 1, "cuEventRecord": 2, "cuStreamWaitEvent": 1}
        return [(call[0], call[places[call[0]]]) for call in self.calls if call[0] in places]


def addresses_in(arguments):
    """Of a map of two inputs."""
    return struct.unpack("3Q", ctypes.string_at(ctypes.c_void_p.from_address(arguments).value, 24))


@pytest.fixture
def listener(monkeypatch):
    listener = Driver()
    monkeypatch.setattr(driver, "library", lambda: listener)
    monkeypatch.setattr(driver, "describe", lambda ordinal: H100)
    monkeypatch.setattr(driver, "primary_context", lambda ordinal: 0)
    monkeypatch.setattr(nvrtc, "cubin", lambda *_: SimpleNamespace(image=b"", symbol=b""))
    monkeypatch.setattr(cuda, "_check_nvrtc_suits_driver", lambda: None)
    monkeypatch.setattr(cuda, "started", {})
    kernel.forget_all_calls()
    yield listener
    kernel.forget_all_calls()


def lent(address, shape=(64,), typestr="<f4", stream=None):
    interface = {"shape": shape, "typestr": typestr, "data": (address, False), "stream": stream}
    return SimpleNamespace(__cuda_array_interface__={"version": 3, **interface})


def test_threads_do_not_share_the_arguments_of_a_launch(listener):
    together, launch = Barrier(2, timeout=30), listener.cuLaunchKernelEx

    def launch_once_both_are_packed(*arguments):
        together.wait()
        return launch(*arguments)

    listener.cuLaunchKernelEx = launch_once_both_are_packed
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda a, b: kl.add(lent(a), lent(b), out=lent(OUT)), (A, B), (B, A)))
    launches = {call[2:] for call in listener.calls if call[0] == "launch"}
    assert launches == {(A, B, OUT), (B, A, OUT)}


def test_a_refused_launch_is_tried_once_more_in_the_context(listener):
    statuses = [bindings.CUresult.CUDA_ERROR_INVALID_CONTEXT, bindings.CUresult.CUDA_SUCCESS]
    statuses += [bindings.CUresult.CUDA_ERROR_INVALID_VALUE] * 2
    listener.cuLaunchKernelEx = lambda *arguments: (statuses.pop(0),)
    kl.add(lent(A), lent(B), out=lent(OUT))
    with pytest.raises(kl.KernloomError, match=r"add: cuLaunchKernelEx failed .*INVALID_VALUE"):
        kl.add(lent(A), lent(B), out=lent(OUT))
    assert not statuses


@pytest.mark.parametrize("position", range(3))
def test_a_lenders_stream_is_ordered_before_the_launch_and_after_it(listener, position):
    a, b, out = (
        lent(at, stream=SIDE if n == position else None) for n, at in enumerate((A, B, OUT))
    )
    kl.add(a, b, out=out)
    assert listener.orderings() == [
        ("cuEventRecord", SIDE),
        ("cuStreamWaitEvent", LEGACY),
        ("launch", 0),
        ("cuEventRecord", LEGACY),
        ("cuStreamWaitEvent", SIDE),
    ]


@pytest.mark.parametrize(("shape", "address"), [((64,), OUT), ((0, 64), 0)])
def test_only_an_empty_result_exports_a_null_pointer(listener, shape, address):
    assert kl.neg(lent(A, shape)).__cuda_array_interface__["data"] == (address, False)


@pytest.mark.parametrize(("dtype", "size"), [("f16", 2), ("bf16", 2), ("f8e4m3", 1), ("f8e5m2", 1)])
def test_a_result_has_a_typestr_that_numpy_reads(listener, dtype, size):
    assert np.dtype(kl.cast(lent(A), dtype).__cuda_array_interface__["typestr"]).itemsize == size


def test_typestrs_that_numpy_cannot_read(listener):
    assert kl.neg(lent(A, typestr="<f1")).dtype.name == "float8_e5m2"
    with pytest.raises(TypeError, match="neg: x: its typestr '<f3' names no dtype"):
        kl.neg(lent(A, typestr="<f3"))


@pytest.mark.parametrize(
    ("arch", "rows", "is_cleared"),
    [
        ("sm_100a", 127, True),
        ("sm_120", 127, True),
        ("sm_100a", 128, False),
        ("sm_90a", 127, False),
    ],
)
def test_blackwell_has_a_bit_cleared_in_maps_under_128_kib(listener, arch, rows, is_cleared):
    backend = cuda.backend(0)
    backend.device = like_h100(arch)
    tensor_map = TensorMap(0, "u16", (512, rows, 1), (1024, 1 << 20), (64, 8, 1), 128)
    words = struct.unpack("<16Q", backend._encoder(tensor_map)(A))
    assert [2**64 - 1 - word for word in words] == [0, is_cleared << 21, *[0] * 14]
