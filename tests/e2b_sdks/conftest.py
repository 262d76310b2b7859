import os

import pytest

from e2b_sdks.kit import Endpoint


@pytest.fixture(scope="package")
def endpoint(server):
    with Endpoint(server.home, server.address) as running:
        yield running
    # No test has made it fail, and its log holds no secret.
    assert "failed with" not in running.log.read_text(), running.log.read_text()
    assert "Task " not in running.log.read_text(), running.log.read_text()
    assert "oxios_cap_" not in running.log.read_text()


@pytest.fixture(autouse=True)
def pointed_at_loopback(endpoint, monkeypatch):
    for name in [*os.environ]:
        if name.startswith("E2B_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in endpoint.variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def key(kernel, monkeypatch):
    """A handle with the default policy, whose token is the SDKs' API key."""
    monkeypatch.setenv("E2B_API_KEY", kernel.token.reveal())
    return kernel


@pytest.fixture
def box(key):
    from e2b import Sandbox

    return Sandbox.create()
