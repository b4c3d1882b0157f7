import pytest


@pytest.fixture(autouse=True, scope="session")
def shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOSAC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """The folder of its models."""
    monkeypatch.setenv("TOSAC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/models"
