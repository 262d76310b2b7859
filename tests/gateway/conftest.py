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


@pytest.fixture(scope="module")
def trees_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gateway")


@pytest.fixture
def tmp_path(trees_folder):
    (folder := trees_folder / uuid.uuid4().hex[:12]).mkdir()
    return folder


@pytest.fixture(scope="module")
def tree(server, trees_folder):
    """A tree has a helper for each server's name, which is slow to start. So tests share both."""
    handle = server.mint(workspace=trees_folder, mcp=["*"])
    yield handle, f"s{uuid.uuid4().hex[:12]}"
    server.owner.tokens.revoke(id=handle.token.id)


@pytest.fixture
def name(configure, tree):
    handle, name = tree
    # A revocation ends a helper that nobody else uses, so the tree's own token keeps a server.
    configure(name, command=PYTHON, args=[MOCK], toolchains=[MOCK])
    handle.mcp.list(server=name)
    return configure(name)


@pytest.fixture
def narrowed(tree, workspace):
    """Like `mint`, for a token of that tree."""
    handle, made = tree[0], []

    def make(**terms):
        made.append(handle.narrow(**{"workspace": workspace, "write": ["."], **terms}))
        return made[-1]

    yield make
    for each in made:
        handle.tokens.revoke(id=each.token.id)


@pytest.fixture
def user(narrowed, name):
    return narrowed(mcp=[name])
