"""Builds an export, and calls it through ctypes: with the real driver, or with a mock."""

import ctypes
import json
import os
import re
import shutil
import site
import subprocess
import sys
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from kernloom.generator.export import folder
from kernloom.runtime.backends import host
from kernloom.runtime.device import EMULATOR
from kernloom.runtime.plan import Launch, TensorMap, Traversal
from tests.backends import ROOT
from tests.generator.support import command, skip_without_nvrtc
from tests.numerics import NUMPY

MOCK_DRIVER = Path(__file__).with_name("mock_driver.c")
EXAMPLE = ROOT / "examples" / "cpp"
STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")
NULL, DEVICE, SIZE, ALIGNMENT, OVERLAP, WORKSPACE, NUMBER, KERNEL = range(-1, -9, -1)

_C_TYPES = {
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "int64_t": c_int64,
    "uint64_t": c_uint64,
}
# From cuda.h.
_ELEMENTS = {0: "u8", 1: "u16", 2: "u32", 4: "u64", 11: "tf32"}
_MAX_DYNAMIC_SHARED, _NON_PORTABLE_CLUSTER = 8, 14


def cuda_home():
    """A folder with include/cuda.h: a toolkit's, or that of the wheel which PyTorch brings."""
    homes = [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    homes += [each for path in site.getsitepackages() for each in Path(path).glob("nvidia/*")]
    found = (Path(home) for home in homes if home and Path(home, "include", "cuda.h").exists())
    if not (home := next(found, None)) or not shutil.which("c++"):
        pytest.skip("needs cuda.h and a C++ compiler")
    return home


def cc(*arguments, compiler="cc"):
    words = [compiler, "-fPIC", f"-I{cuda_home() / 'include'}", *map(str, arguments)]
    run = subprocess.run(words, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr


def real_driver():
    """The path of libcuda."""
    ctypes.CDLL("libcuda.so.1")
    return re.search(r"/\S+/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0]


def build_example(out, driver):
    """Runs build.sh with `driver` for -lcuda."""
    (out / "lib").mkdir()
    (out / "lib" / "libcuda.so").symlink_to(driver)
    environment = os.environ | {
        "CUDA_HOME": str(cuda_home()),
        "LIBRARY_PATH": _before("LIBRARY_PATH", out / "lib"),
        "PYTHON": sys.executable,
        "PYTHONPATH": _before("PYTHONPATH", ROOT / "src"),
    }
    words = ["bash", EXAMPLE / "build.sh", out]
    run = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return out / "example"


def _before(variable, path):
    return os.pathsep.join([str(path), *filter(None, [os.environ.get(variable)])])


def export(out, *arguments, cases=()):
    """Runs the command. Returns the program behind each symbol."""
    skip_without_nvrtc()
    words = [word for case in cases for word in ("--case", case)]
    with mock.patch.object(folder, "files", wraps=folder.files) as files:
        command("export", *arguments, *words, "--out", out, "--jobs", 1)
    modules = files.call_args.args[1]
    return {symbol: program for each in modules for program, symbol in each.symbols.items()}


class Queue(ctypes.Structure):
    _fields_ = (
        ("library", c_void_p),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
    )


class Library:
    """An export, compiled with `others`, which must provide the driver."""

    def __init__(self, out, *others, compiler="cc"):
        cc("-std=c11", *STRICT, "-c", out / "kernloom.c", "-o", out / "kernloom.o")
        linked = (out / "kernloom.o", *others, "-Wl,-Bsymbolic", "-o", out / "library.so")
        cc("-shared", f"-I{out}", *linked, compiler=compiler)
        self.out, self.c, self.queue = out, ctypes.CDLL(str(out / "library.so")), Queue()
        self.c.kl_describe.restype = c_char_p
        self.manifest = json.loads((out / "manifest.json").read_text())
        self.functions = {each["name"][3:]: each for each in self.manifest["functions"]}

    def open(self):
        library = c_void_p()
        status = self.c.kl_open(byref(library))
        self.queue = Queue(library)
        return status

    def close(self):
        self.c.kl_close(c_void_p(self.queue.library))

    def workspace(self, name, n):
        function = getattr(self.c, f"kl_{name}_workspace")
        function.restype = c_size_t
        return function(c_void_p(self.queue.library), c_int64(n))

    def call(self, name, n, *values):
        """With addresses and numbers."""
        described = self.functions[name]
        typed = [
            _C_TYPES.get(parameter["type"], c_void_p)(value)
            for parameter, value in zip(described["parameters"], values, strict=True)
        ]
        sizes = [c_int64(n)] * described["takes_n"]
        return getattr(self.c, f"kl_{name}")(byref(self.queue), *sizes, *typed)

    def synchronize(self):
        message = c_char_p()
        return self.c.kl_synchronize(byref(self.queue), byref(message)), message.value

    def run(self, name, n, *inputs):
        """From NumPy arrays that lie as the manifest says, to the results."""
        parameters = self.functions[name]["parameters"]
        results = [_blank(each, n) for each in parameters[len(inputs) :]]
        self.queue.workspace_bytes = self.workspace(name, n)
        workspace = np.full(self.queue.workspace_bytes + 1, 0xFF, np.uint8)
        values = [workspace, *inputs, *results]
        placed = [self._upload(each) if isinstance(each, np.ndarray) else each for each in values]
        self.queue.workspace = placed[0]
        assert self.call(name, n, *placed[1:]) == 0
        assert self.c.cuStreamSynchronize(None) == 0
        for array, address in zip(values, placed, strict=True):
            if isinstance(array, np.ndarray):
                memory = c_void_p(array.ctypes.data), c_uint64(address), c_size_t(array.nbytes)
                assert self.c.cuMemcpyDtoH_v2(*memory) == 0
                assert self.c.cuMemFree_v2(c_uint64(address)) == 0
        return results[0] if len(results) == 1 else results

    def _upload(self, array):
        address, size = c_uint64(), c_size_t(array.nbytes)
        assert self.c.cuMemAlloc_v2(byref(address), size) == 0
        assert self.c.cuMemcpyHtoD_v2(address, c_void_p(array.ctypes.data), size) == 0
        return address.value


def _blank(parameter, n):
    dtype = NUMPY[parameter["dtype"]]
    shape, strides = (
        [eval(str(each), {"n": n}) for each in parameter[key]] for key in ("shape", "strides")
    )
    memory = np.full(int(np.prod(shape)) * dtype.itemsize, 0xFF, np.uint8)
    return np.ndarray(shape, dtype, memory, strides=[each * dtype.itemsize for each in strides])


class Recorded(NamedTuple):
    symbol: str
    blocks: int
    threads: int
    cluster: int
    shared_bytes: int
    overlaps: int  # with the launch before it
    stream: int
    maps: list
    argument: bytes


class MockDriver:
    """Listens to mock_driver.c. It refuses what the driver would, and records the launches.

    If `emulates` is set, it also runs them.
    """

    def __init__(self, library, programs):
        self.programs, self.emulates = programs, False
        self.launches, self.failures, self.modules = [], {}, {}
        self.capability = ctypes.c_int.in_dll(library.c, "mock_capability")
        self._out, self._maps, self._allowed, self._sizes = library.out, [], {}, {}
        self._listener = ctypes.CFUNCTYPE(ctypes.c_int, c_char_p)(self._listen)
        c_void_p.in_dll(library.c, "mock_listener").value = ctypes.cast(
            self._listener, c_void_p
        ).value

    def _listen(self, call):
        name, *arguments = json.loads(call)
        try:
            return self.failures.get(name) or getattr(self, f"_{name}")(*arguments) or 0
        except Exception as error:  # it cannot pass through C
            print(f"{call}: {error!r}")
            return 999

    def _load(self, image):
        cubins = self._out.glob(f"*/*.sm_{self.capability.value}*.cubin")
        (self.modules[image],) = (each for each in cubins if _starts_with(image, each.read_bytes()))

    def _unload(self, module):
        del self.modules[module]

    def _find(self, module, symbol):
        ptx = self.modules[module].with_suffix(".ptx").read_text()
        self._sizes[symbol] = int(re.search(rf"\.b8 {symbol}_param_0\[(\d+)\]", ptx)[1])

    def _allow(self, symbol, attribute, value):
        self._allowed[symbol, attribute] = value

    def _encode(self, place, address, element, swizzle, promotion, *lists):
        sizes, strides, box, steps, *corners = map(tuple, lists)
        assert place % 64 == 0
        assert {steps[0], steps[-1], *(() if corners else steps)} == {1}
        traversal = Traversal(*corners, steps[1:-1]) if corners else None
        layout = (sizes, strides, box, 16 << swizzle, traversal, 32 << promotion)
        self._maps.append(TensorMap(0, _ELEMENTS[element], *layout))
        encoded = host.backend(EMULATOR)._encoder(self._maps[-1])(address)
        ctypes.memmove(place, encoded, len(encoded))

    def _launch(self, symbol, blocks, threads, cluster, shared_bytes, overlaps, stream, address):
        assert blocks > 0
        assert blocks % cluster == 0
        assert shared_bytes <= self._allowed.get((symbol, _MAX_DYNAMIC_SHARED), 0)
        assert cluster <= 8 or self._allowed[symbol, _NON_PORTABLE_CLUSTER]
        argument, maps, self._maps = ctypes.string_at(address, self._sizes[symbol]), self._maps, []
        grid = (blocks, threads, cluster, shared_bytes)
        self.launches.append(Recorded(symbol, *grid, overlaps, stream, maps, argument))
        if self.emulates:
            launch = Launch(self.programs[symbol], blocks, threads, (), "", argument, 0, 0, cluster)
            host.backend(EMULATOR).launcher(launch)([], 0)


def _starts_with(address, content):
    """Piece by piece, so as not to read far past a shorter image."""
    pieces = ((start, content[start : start + 64]) for start in range(0, len(content), 64))
    return all(ctypes.string_at(address + start, len(piece)) == piece for start, piece in pieces)


def mocked(out, *arguments, cases=()):
    """An export, opened on the mock driver."""
    cuda_home()
    programs = export(out, *arguments, cases=cases)
    library = Library(out, MOCK_DRIVER)
    driver = MockDriver(library, programs)
    assert library.open() == 0
    return library, driver
