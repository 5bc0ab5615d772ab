import pytest

from tests.qnn import nets


@pytest.fixture(scope="package", autouse=True)
def no_own_sdk(tmp_path_factory):
    """The extra's libraries, and a known-answer program that this run has lowered."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QNN_SDK_ROOT", "")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="package")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="package")
def healthy(cache):
    with nets.build(cache) as build:
        yield build
