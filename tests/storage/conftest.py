import pytest

from tests.support.servers import KeyValueServer


@pytest.fixture(scope="module", params=["sqlite", "valkey-server", "redis-server"])
def _server(request):
    if request.param == "sqlite":
        yield None
    else:
        with KeyValueServer(request.param) as server:
            yield server


@pytest.fixture
def server(_server):
    """An empty key-value server, or None for the embedded back end."""
    if _server:
        _server.client.flushall()
    return _server
