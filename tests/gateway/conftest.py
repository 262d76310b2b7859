import shutil
import uuid
from pathlib import Path

import pytest

from clients.supplies import once, run
from harness import PYTHON
from mocks import mcp_stdio
from oxios_server.core.home import Home
from oxios_server.domains.mcp.config import Configuration

MOCK = str(Path(mcp_stdio.__file__).resolve())


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    """A copy of the folder npm, with its packages installed."""
    if not shutil.which("npm"):
        pytest.skip("needs npm")

    def install(folder):
        source = Path(__file__).with_name("npm")
        shutil.copytree(source, folder, ignore=shutil.ignore_patterns("node_modules"))
        run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)

    return once(tmp_path_factory, "mcp-packages", install)


@pytest.fixture
def configure(server):
    """`configure(**entry)` adds a server, by default the stdio mock, and returns its name."""
    configuration, names = Configuration(Home(str(server.home))), []

    def add(name=None, **entry):
        name = name or f"s{uuid.uuid4().hex[:12]}"
        if not entry.keys() & {"url", "command"}:
            # Its name is an argument, so that its processes can be found.
            entry |= {"command": PYTHON, "args": [MOCK, name], "toolchains": [MOCK]}
        configuration.add(name, entry, replace=True)
        names.append(name)
        return name

    yield add
    for name in set(names):
        configuration.remove(name)
