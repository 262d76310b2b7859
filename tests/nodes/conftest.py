import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from nodes.rig import postgres, two_nodes  # noqa: F401


@pytest.fixture(scope="session")
def pair(postgres):  # noqa: F811
    """Two nodes, for all tests that do them no harm."""
    folder, url = Path(tempfile.mkdtemp(prefix="oxios-test-")), postgres.database()
    with two_nodes(folder / "a", folder / "b", url, storage=folder / "storage") as (a, b):
        yield SimpleNamespace(a=a, b=b, url=url)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def both(pair, workspace):
    """`both(policy, **terms)` mints a token, and gives a handle on each node."""
    minted = []

    def make(policy="worker", **terms):
        minted.append(pair.a.mint(policy, workspace=workspace, **terms))
        return minted[-1], pair.b.owner.with_token(minted[-1].token)

    yield make
    for handle in minted:
        pair.a.owner.tokens.revoke(id=handle.token.id)


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(8)
    yield pool
    pool.shutdown(wait=False)
