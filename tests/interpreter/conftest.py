import pytest


@pytest.fixture(scope="module")
def shared(server, tmp_path_factory):
    """For tests that leave its interpreter running, since one takes a moment to start."""
    handle = server.mint(workspace=tmp_path_factory.mktemp("proj"))
    yield handle
    server.owner.tokens.revoke(id=handle.token.id)


@pytest.fixture
def value():
    """Runs a cell that must succeed, and gives its last value."""

    def run(handle, code, **options):
        result = handle.code.run(code=code, **options)
        assert not result.HasField("error"), (result.error, result.stderr)
        return result.value

    return run
