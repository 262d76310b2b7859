import pytest


def _imported(server, tar, name):
    list(server.owner.images.load(source=str(tar), name=name))
    return name


@pytest.fixture(scope="session")
def small(server, small_tar):
    return _imported(server, small_tar, "environments/small")


@pytest.fixture(scope="session")
def debian(server, debian_tar):
    return _imported(server, debian_tar, "environments/debian")


@pytest.fixture
def admin(mint):
    """A handle that holds the images, and root."""
    return mint(images=["environments/*"], root=True)


@pytest.fixture
def sh():
    """Runs a line that must succeed, and gives its output."""

    def run(handle, line, **options):
        result = handle.exec.run(shell=line, **options)
        assert result.exit_code == 0, (result.stdout, result.stderr, result.message)
        return result.stdout.decode().strip()

    return run
