import pytest
import torch

from tests.backends import HAS_GPU


@pytest.fixture(autouse=True)
def forgetful_compiler(monkeypatch, tmp_path_factory):
    """Inductor's cache would outlive a change to a planner."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    torch.compiler.reset()


@pytest.fixture(params=["cpu", *[pytest.param("cuda", marks=pytest.mark.gpu)] * HAS_GPU])
def device(request):
    return request.param
