import pytest


def pytest_configure(config):
    # langchain-tests uses these, whose plugins are switched off.
    for marker in ("benchmark", "vcr"):
        config.addinivalue_line("markers", marker)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def hostile_names():
    """Any of these, pasted into a shell line, makes /tmp/pwned or names another file."""
    run = "cd $TMPDIR && touch pwned"
    return [f"$({run})", f"`{run}`", f"'; {run}; '", f'"; {run}; "', f"a\n{run}", "-rf", r"*\x80"]
