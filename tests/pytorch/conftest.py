import pytest

from tests.backends import HAS_GPU


@pytest.fixture(autouse=True)
def fresh_start(forgetful_compiler):
    """For every test in this folder."""


@pytest.fixture(params=["cpu", *[pytest.param("cuda", marks=pytest.mark.gpu)] * HAS_GPU])
def device(request):
    return request.param
