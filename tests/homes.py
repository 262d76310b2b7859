"""For tests that open and close a home many times, which is quicker in their own process."""

import pytest

import oxios
from oxios_server.app import Kernel
from oxios_server.cli import main
from oxios_server.cli.grants import first_link
from oxios_server.core.home import Home


@pytest.fixture
def command(home, monkeypatch, capsys):
    """Runs a command in this process, and gives its exit code and all that it printed."""

    def run(*words, home=home):
        monkeypatch.setenv("OXIOS_HOME", str(home))
        return main(list(map(str, words))), "".join(capsys.readouterr())

    return run


class Opened:
    def __init__(self, home):
        self.kernel = Kernel(Home(str(home)))
        self.owner = oxios.connect(self.kernel.address, self.kernel.owner)

    def __enter__(self):
        return self.owner

    def __exit__(self, *_):
        self.owner.close()
        self.kernel.close()


def mint(owner, policy="readonly", **terms):
    return owner.tokens.mint(grant=first_link(policy, {"workspace": "/usr", **terms})).token


def use(owner, token):
    try:
        owner.with_token(token).files.ls()
    except oxios.OxiosError as error:
        return error.reason
    return "OK"
