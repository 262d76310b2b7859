import os

import pytest


def pytest_configure(config):
    # langchain-tests uses these, whose plugins are switched off.
    for marker in ("benchmark", "vcr"):
        config.addinivalue_line("markers", marker)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def debian_kernel(request, tmp_path_factory):
    """An address and a token, with a space between. The outer run lends its own, which saves time
    if its other tests have imported the same layer."""
    if lent := os.environ.get("LENT_DEBIAN_KERNEL"):
        return lent
    server, tar = map(request.getfixturevalue, ("server", "debian_tar"))
    assert server.cli("image", "import", tar, "--name", "frameworks/debian").returncode == 0
    held = server.mint(workspace=tmp_path_factory.mktemp("w"), images=["frameworks/*"], root=True)
    return f"{server.address} {held.token.reveal()}"


@pytest.fixture
def hostile_names():
    """Any of these, pasted into a shell line, makes /tmp/pwned or names another file."""
    run = "cd $TMPDIR && touch pwned"
    return [f"$({run})", f"`{run}`", f"'; {run}; '", f'"; {run}; "', f"a\n{run}", "-rf", r"*\x80"]
