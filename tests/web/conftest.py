import json
import tempfile
from pathlib import Path

import pytest

from harness import Server
from mocks.search import KEY
from mocks.web import MockCA


@pytest.fixture(scope="session")
def web_ca():
    return MockCA()


@pytest.fixture(scope="session")
def web_server(web_ca):
    """A kernel that trusts the mock CA, and whose settings the tests may change."""
    with tempfile.TemporaryDirectory(prefix="oxios-test-") as folder:
        roots = Path(folder, "roots.pem")
        roots.write_bytes(web_ca.pem)
        env = {"SSL_CERT_FILE": str(roots), "SEARCH_KEY": KEY}
        with Server(Path(folder).resolve() / "home", env=env) as running:
            yield running


@pytest.fixture
def reaching(web_server, workspace):
    """`reaching(*mocks, **terms)` gives a new token that holds those mocks."""
    minted = []

    def make(*mocks, **terms):
        net = [f"127.0.0.1:{mock.port}" for mock in mocks]
        minted.append(web_server.mint(**{"workspace": workspace, "net": net, **terms}))
        return minted[-1]

    yield make
    for handle in minted:
        web_server.owner.tokens.revoke(id=handle.token.id)


@pytest.fixture
def configure(web_server):
    path = web_server.home / "web.json"
    yield lambda **settings: path.write_text(json.dumps({"version": 1, **settings}))
    path.unlink(missing_ok=True)
