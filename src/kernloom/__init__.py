"""GPU kernels from a few lines of YAML, for PyTorch, CuPy, JAX and NumPy arrays.

Names load when they are first used, so the generator runs even if `generated/` is broken.
"""

import typing as _typing
from importlib import import_module as _import_module

__version__ = "0.1.0"

_HOMES = {
    "load": "kernloom._load",
    "tune": "kernloom._tune",
    "explain": "kernloom.runtime.inspection",
    "variants": "kernloom.runtime.inspection",
    "synchronize": "kernloom.runtime.backends.cuda",
    "Quantized": "kernloom.runtime.quantized",
    "KernloomError": "kernloom.runtime.errors",
    "SpecError": "kernloom.runtime.errors",
}
_SUBMODULES = ("generated", "generator", "runtime", "specs", "tile")

if _typing.TYPE_CHECKING:
    from kernloom._load import load as load
    from kernloom._tune import tune as tune
    from kernloom.generated import *  # noqa: F403
    from kernloom.runtime.backends.cuda import synchronize as synchronize
    from kernloom.runtime.errors import KernloomError as KernloomError
    from kernloom.runtime.errors import SpecError as SpecError
    from kernloom.runtime.inspection import explain as explain
    from kernloom.runtime.inspection import variants as variants
    from kernloom.runtime.quantized import Quantized as Quantized
else:

    def __getattr__(name):
        if name in _SUBMODULES:
            return _import_module(f"kernloom.{name}")
        if name == "__all__":
            return [*_HOMES, *_import_module("kernloom.generated").__all__]
        if name.startswith("_"):
            raise AttributeError(f"module 'kernloom' has no attribute '{name}'")
        value = globals()[name] = getattr(
            _import_module(_HOMES.get(name, "kernloom.generated")), name
        )
        return value

    def __dir__():
        return [*__getattr__("__all__"), "tile"]
