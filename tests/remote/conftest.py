import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

import oxios
from remote.kit import Authority, tls_server


@pytest.fixture(scope="session")
def authority():
    folder = Path(tempfile.mkdtemp(prefix="oxios-test-")).resolve()
    yield Authority(folder)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def alice(authority):
    return authority.issue("alice")


@pytest.fixture(scope="session")
def bob(authority):
    return authority.issue("bob")


@pytest.fixture(scope="session")
def server(authority):
    """In this folder, the shared kernel also serves mutual TLS."""
    with tls_server(authority.folder / "home", authority, mutual=True) as running:
        yield running


@pytest.fixture
def dial(server):
    """`dial(handle, connection)` gives a handle with the same token, over TLS."""
    with ExitStack() as stack:
        yield lambda handle, connection, address=server.tls: stack.enter_context(
            oxios.connect(address, handle.token, **connection)
        )
