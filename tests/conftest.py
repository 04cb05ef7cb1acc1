import pytest

pytest_plugins = ["tests.clock", "tests.standins", "tests.shapes", "tests.parts"]


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
